//! The wording of denials for people: which role may not do what to which resource, and why.
//!
//! Agents never see these sentences, because they quote the policy.

use std::fmt;

use crate::diagnostic::excerpt;
use crate::resource::{Access, CallPart, NormalizedPath, ShellCommand, TouchedResource};

/// What a role tried to do, as a verb and its object, such as "read `path:.env`".
pub(super) struct Attempt(String);

impl Attempt {
    /// Names only the program, because the operands may be content for a forbidden path. The
    /// denial's resource has the whole command, and is redacted in that case.
    pub fn command(command: &ShellCommand) -> Self {
        match command.words.first().filter(|program| is_short(program)) {
            Some(program) => Self(format!("run this `{program}` command")),
            None => Self("run this command".to_owned()),
        }
    }

    /// `root` is the folder that a path is shown relative to.
    pub fn touch(touch: &TouchedResource, root: &NormalizedPath) -> Self {
        let verb = match touch.access {
            Access::Mention => "refer to",
            Access::List => "list",
            Access::Read => "read",
            Access::Write => "write",
        };
        let name = touch.name(root);
        if is_short(&name) {
            Self(format!("{verb} `{name}`"))
        } else {
            Self(format!("{verb} this {}", touch.kind.as_str()))
        }
    }

    /// Describes a whole call part by its command, or else by its strongest access.
    pub fn part(part: &CallPart, root: &NormalizedPath) -> Self {
        let named = part.touches.iter().filter(|touch| !touch.is_swept);
        match (&part.command, named.rev().max_by_key(|touch| touch.access)) {
            (Some(command), _) => Self::command(command),
            (None, Some(touch)) => Self::touch(touch, root),
            (None, None) => Self::unnamed(),
        }
    }

    /// Describes a call that names no resource.
    pub fn unnamed() -> Self {
        Self("make this call".to_owned())
    }

    /// Returns the sentence that denies the attempt to `role`.
    pub fn denied(&self, role: &str, cause: impl fmt::Display) -> String {
        format!("role `{role}` may not {}: {cause}", self.0)
    }
}

/// Returns whether `name` fits in a message. A longer name is left out, not cut: a secret that is
/// cut in two is no longer recognised, so its start would be stored unmasked.
fn is_short(name: &str) -> bool {
    excerpt(name) == name
}
