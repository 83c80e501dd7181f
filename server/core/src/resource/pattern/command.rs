//! How a pattern meets a command.

use std::borrow::Cow;

use super::{Pattern, Step};
use crate::resource::glob::fold;
use crate::resource::{Command, Glob, Kind};

impl Pattern {
    /// Whether `command` starts with this pattern's words.
    pub fn covers_command(&self, command: &Command) -> bool {
        let mut words = command.words.iter();
        self.kind == Kind::Command
            && self.globs().all(|glob| words.next().is_some_and(|word| glob.matches(word)))
    }

    /// Like `covers_command`, but flags may stand anywhere and the program in any folder.
    pub fn hits_command(&self, command: &Command) -> bool {
        if self.kind != Kind::Command {
            return false;
        }
        let mut words = command.words.iter().map(|word| fold(word));
        let program = words.next().unwrap_or_default();
        let (flags, operands): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('-'));
        let (mut operands, mut globs, mut is_first) = (operands.iter(), self.globs(), true);
        let named = |glob: &Glob| {
            glob.matches(&program) || program.rsplit('/').next().is_some_and(|p| glob.matches(p))
        };
        globs.next().is_some_and(named)
            && globs.all(|glob| match glob {
                Glob::Literal(flag) if flag.starts_with('-') => has_flag(&flags, flag),
                // The subcommand comes first. A flag's value may stand between the later words.
                _ if std::mem::take(&mut is_first) => {
                    operands.next().is_some_and(|word| glob.matches(word))
                }
                _ => operands.any(|word| glob.matches(word)),
            })
    }

    fn globs(&self) -> impl Iterator<Item = &Glob> {
        self.ways.iter().flatten().filter_map(|step| match step {
            Step::One(glob) => Some(glob),
            Step::AnyDepth => None,
        })
    }
}

/// `-rf` is also `-fr` and `-r -f`. A long flag goes by its first letter or any start of it too.
fn has_flag(flags: &[Cow<'_, str>], wanted: &str) -> bool {
    let long =
        || flags.iter().filter_map(|flag| flag.strip_prefix("--")).filter(|name| !name.is_empty());
    let is_short =
        |letter| flags.iter().any(|flag| !flag.starts_with("--") && flag.contains(letter));
    match wanted.strip_prefix("--") {
        Some(name) => {
            long().any(|given| name.starts_with(given.split('=').next().unwrap_or(given)))
                || name.chars().next().is_some_and(is_short)
        }
        None => wanted
            .chars()
            .skip(1)
            .all(|letter| is_short(letter) || long().any(|name| name.starts_with(letter))),
    }
}
