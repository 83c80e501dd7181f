//! Matches a pattern against a shell command.

use std::borrow::Cow;

use super::{Pattern, Segment};
use crate::resource::glob::fold_name;
use crate::resource::{Glob, ResourceKind, ShellCommand};

impl Pattern {
    /// Returns whether this allowing pattern covers `command`, which must start with the pattern's
    /// words.
    pub fn covers_command(&self, command: &ShellCommand) -> bool {
        let mut words = command.words.iter();
        self.kind == ResourceKind::Command
            && self.globs().all(|glob| words.next().is_some_and(|word| glob.matches(word)))
    }

    /// Returns whether this restricting pattern applies to `command`.
    ///
    /// This matches more broadly than `covers_command`: flags may be in any position, and the
    /// program may be in any folder.
    pub fn restricts_command(&self, command: &ShellCommand) -> bool {
        if self.kind != ResourceKind::Command {
            return false;
        }
        let mut words = command.words.iter().map(|word| fold_name(word));
        let program = words.next().unwrap_or_default();
        let (flags, operands): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('-'));
        let mut operands = operands.iter();
        let mut globs = self.globs();
        let mut is_first = true;
        let names_program = |glob: &Glob| {
            glob.matches(&program)
                || program.rsplit('/').next().is_some_and(|name| glob.matches(name))
        };
        globs.next().is_some_and(names_program)
            && globs.all(|glob| match glob {
                Glob::Literal(flag) if flag.starts_with('-') => has_flag(&flags, flag),
                // The subcommand must be the first operand. Later words may have a flag's value
                // between them.
                _ if std::mem::take(&mut is_first) => {
                    operands.next().is_some_and(|word| glob.matches(word))
                }
                _ => operands.any(|word| glob.matches(word)),
            })
    }

    fn globs(&self) -> impl Iterator<Item = &Glob> {
        self.alternatives.iter().flatten().filter_map(|segment| match segment {
            Segment::One(glob) => Some(glob),
            Segment::AnyDepth => None,
        })
    }
}

/// Returns whether `flags` include `wanted` in any spelling.
///
/// `-rf` also matches `-fr` and `-r -f`. A long flag also matches its first letter, and any prefix
/// of its name.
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
