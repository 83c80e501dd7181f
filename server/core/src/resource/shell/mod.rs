//! What a shell command would run and touch. Nothing is executed, and no disk is looked at.
//!
//! `syntax` parses, `walk` follows the control flow with a `state`, `expansion` makes each `word`,
//! `simple` and
//! `builtin` handle what the shell does itself, and `program` applies the `catalogue`.

mod builtin;
mod catalogue;
mod expansion;
mod find;
mod operand;
mod options;
mod program;
mod script;
mod simple;
mod state;
mod syntax;
mod walk;
mod word;

use countersign_types::{Class, Digest};

pub(super) use self::builtin::program_name;
pub use self::catalogue::{Catalogue, Listing};
use self::state::State;
use self::word::Word;
use super::{Command, Invalid, Kind, Location, Part, Place};
use crate::mistake::excerpt;

const MAX_COMMAND_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
/// Loops, variables and nested scripts multiply the work, so all of it draws on one allowance.
const FUEL: usize = 1 << 20;
const FUEL_PER_BYTE: usize = 8;
const FUEL_PER_WORD: usize = 8;
const FUEL_PER_PART: usize = 256;

pub(super) fn read(
    text: &str,
    floor: Class,
    place: &Place,
    catalogue: &Catalogue,
) -> Result<Vec<Part>, Invalid> {
    if text.len() > MAX_COMMAND_BYTES || text.contains('\0') {
        return Err(Invalid::new("a command has at most 1 MiB, and no NUL"));
    }
    let mut analysis = Analysis {
        catalogue,
        root: &place.root,
        floor,
        parts: Vec::new(),
        fuel: FUEL + FUEL_PER_BYTE * text.len(),
        depth: 0,
        is_plain_sh: false,
        jumped: None,
        environment: Some(Digest::default()),
    };
    analysis.script(text, State::at(place.cwd.clone()))?;
    Ok(analysis.parts)
}

struct Analysis<'a> {
    catalogue: &'a Catalogue,
    root: &'a Location,
    /// The class of the tool itself.
    floor: Class,
    parts: Vec<Part>,
    fuel: usize,
    depth: usize,
    /// Inside `sh -c`, where bash's extensions may mean something else.
    is_plain_sh: bool,
    /// The states in which `break` or `continue` may have left a loop's body.
    jumped: Option<State>,
    /// `None` once a variable has been given a value that cannot be known.
    environment: Option<Digest>,
}

fn too_complex() -> Invalid {
    Invalid::new("the command is too complex to judge; split it up")
}

impl Analysis<'_> {
    fn spend(&mut self, fuel: usize) -> Result<(), Invalid> {
        self.fuel = self.fuel.checked_sub(fuel).ok_or_else(too_complex)?;
        Ok(())
    }

    fn spend_on(&mut self, words: &[Word]) -> Result<(), Invalid> {
        self.spend(words.iter().map(|word| FUEL_PER_WORD + word.text.len()).sum())
    }

    fn nested<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        if self.depth == MAX_DEPTH {
            return Err(too_complex());
        }
        self.depth += 1;
        let result = stacker::maybe_grow(128 << 10, 1 << 20, || step(self));
        self.depth -= 1;
        result
    }

    fn push(&mut self, mut part: Part) -> Result<(), Invalid> {
        let touched: usize = part.touches.iter().map(|touch| 32 + touch.text.len()).sum();
        self.spend(FUEL_PER_PART + touched)?;
        part.class = part.class.max(self.floor);
        if let Some(command) = &mut part.command {
            command.is_repeatable &= self.environment.is_some();
            command.environment = self.environment.unwrap_or(command.environment);
        }
        self.parts.push(part);
        Ok(())
    }

    fn change_environment(&mut self, by: Option<&str>) {
        let so_far = self.environment.zip(by);
        self.environment =
            so_far.map(|(hash, by)| crate::hash::sha256_of_parts(&[&hash.0, by.as_bytes()]));
    }

    /// Records a piece of syntax whose effect cannot be determined.
    fn unsure(&mut self, text: &str, what: &str) -> Result<(), Invalid> {
        self.push(unsure_part(text, what))
    }
}

fn unsure_part(text: &str, what: &str) -> Part {
    let command = Command {
        words: Vec::new(),
        shown: excerpt(text),
        is_repeatable: false,
        environment: Digest::default(),
        is_scaffold: true,
    };
    let mut part = Part { command: Some(command), ..Part::of(Class::Read, Vec::new()) };
    part.doubt(Kind::Command, || format!("`{}` {what}", excerpt(text)));
    part
}
