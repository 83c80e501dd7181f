//! Works out what a shell command would run and touch, without running it or reading the disk.
//!
//! `syntax` parses the script, and `control_flow` follows every path through it while tracking a
//! `state`. `expansion` produces each `word`. `simple_command` and `builtin` handle what the shell
//! does itself, and `program` looks up everything else in the `catalogue`.

mod builtin;
mod catalogue;
mod control_flow;
mod expansion;
mod filter_scripts;
mod find;
mod operands;
mod options;
mod part_builder;
mod program;
mod program_spec;
mod simple_command;
mod state;
mod syntax;
mod word;

use countersign_types::{Class, Digest};

pub(super) use self::builtin::program_name;
pub use self::catalogue::Catalogue;
pub use self::program_spec::CatalogueEntry;
use self::state::ShellState;
use self::word::Word;
use super::{CallPart, InvalidArguments, NormalizedPath, PathContext, ResourceKind, ShellCommand};
use crate::diagnostic::excerpt;

const MAX_COMMAND_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
/// The work that any analysis may do, before the allowance for the command's length is added.
///
/// Loops, variables and nested scripts multiply the work, so all of it is charged to one supply of
/// fuel.
const BASE_FUEL: usize = 1 << 20;
const FUEL_PER_BYTE: usize = 8;
const FUEL_PER_WORD: usize = 8;
const FUEL_PER_PART: usize = 256;

/// Returns the parts of the shell script `text`. No part gets a lower class than `min_class`.
pub(super) fn analyze(
    text: &str,
    min_class: Class,
    context: &PathContext,
    catalogue: &Catalogue,
) -> Result<Vec<CallPart>, InvalidArguments> {
    if text.len() > MAX_COMMAND_BYTES || text.contains('\0') {
        return Err(InvalidArguments::new("a command can have at most 1 MiB, and no NUL byte"));
    }
    let mut analyzer = ShellAnalyzer {
        catalogue,
        root: &context.root,
        min_class,
        parts: Vec::new(),
        fuel: BASE_FUEL + FUEL_PER_BYTE * text.len(),
        depth: 0,
        is_posix_sh: false,
        loop_exit_state: None,
        environment_hash: Some(Digest::default()),
    };
    analyzer.analyze_script(text, ShellState::new(context.cwd.clone()))?;
    Ok(analyzer.parts)
}

/// Walks one shell script and collects its parts. The other files of this module add its methods.
struct ShellAnalyzer<'a> {
    catalogue: &'a Catalogue,
    root: &'a NormalizedPath,
    /// The class of the tool itself. No part gets a lower class.
    min_class: Class,
    parts: Vec<CallPart>,
    /// How much more work the analysis may do before it refuses the command as too complex.
    fuel: usize,
    depth: usize,
    /// The walk is inside `sh -c`, where bash's extensions may mean something else.
    is_posix_sh: bool,
    /// The merged states in which `break` or `continue` may have left a loop's body.
    loop_exit_state: Option<ShellState>,
    /// A hash of the script's changes to its variables so far. `None` once a variable has been
    /// given a value that cannot be known.
    environment_hash: Option<Digest>,
}

fn too_complex() -> InvalidArguments {
    InvalidArguments::new("the command is too complex to analyze; split it into smaller commands")
}

impl ShellAnalyzer<'_> {
    fn consume_fuel(&mut self, fuel: usize) -> Result<(), InvalidArguments> {
        self.fuel = self.fuel.checked_sub(fuel).ok_or_else(too_complex)?;
        Ok(())
    }

    fn consume_fuel_for_words(&mut self, words: &[Word]) -> Result<(), InvalidArguments> {
        self.consume_fuel(words.iter().map(|word| FUEL_PER_WORD + word.text.len()).sum())
    }

    /// Runs `analyze` one nesting level deeper. This enforces `MAX_DEPTH`, and grows the stack if
    /// necessary.
    fn nested<T>(
        &mut self,
        analyze: impl FnOnce(&mut Self) -> Result<T, InvalidArguments>,
    ) -> Result<T, InvalidArguments> {
        if self.depth == MAX_DEPTH {
            return Err(too_complex());
        }
        self.depth += 1;
        let result = stacker::maybe_grow(128 << 10, 1 << 20, || analyze(self));
        self.depth -= 1;
        result
    }

    /// Adds a finished part to the result, and stamps its command with the current environment
    /// hash.
    fn push_part(&mut self, mut part: CallPart) -> Result<(), InvalidArguments> {
        let touched: usize = part.touches.iter().map(|touch| 32 + touch.text.len()).sum();
        self.consume_fuel(FUEL_PER_PART + touched)?;
        part.class = part.class.max(self.min_class);
        if let Some(command) = &mut part.command {
            command.is_repeatable &= self.environment_hash.is_some();
            command.environment_hash = self.environment_hash.unwrap_or(command.environment_hash);
        }
        self.parts.push(part);
        Ok(())
    }

    /// Mixes `change` into the environment hash. A `change` of `None` cannot be known, and makes
    /// the environment unknown from here on.
    fn record_environment_change(&mut self, change: Option<&str>) {
        let so_far = self.environment_hash.zip(change);
        self.environment_hash = so_far
            .map(|(hash, change)| crate::hash::sha256_of_parts(&[&hash.0, change.as_bytes()]));
    }

    /// Adds a part for a piece of syntax whose effect cannot be determined. `problem` completes a
    /// sentence that starts with `text`.
    fn push_undetermined(&mut self, text: &str, problem: &str) -> Result<(), InvalidArguments> {
        self.push_part(undetermined_part(text, problem))
    }
}

fn undetermined_part(text: &str, problem: &str) -> CallPart {
    let command = ShellCommand {
        words: Vec::new(),
        display: excerpt(text),
        is_repeatable: false,
        environment_hash: Digest::default(),
        is_auxiliary: true,
    };
    let mut part = CallPart { command: Some(command), ..CallPart::new(Class::Read, Vec::new()) };
    part.mark_undetermined(ResourceKind::Command, || format!("`{}` {problem}", excerpt(text)));
    part
}
