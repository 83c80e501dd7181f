//! Builds the part for one command. `operands` has the methods that add what its words touch.

use std::rc::Rc;

use countersign_types::{Class, Digest};

use super::builtin::program_name;
use super::state::ShellState;
use super::word::Word;
use crate::diagnostic::excerpt;
use crate::resource::{CallPart, NormalizedPath, ResourceKind, ShellCommand};

/// Builds one `CallPart` from the words of a command.
pub(super) struct PartBuilder<'a> {
    pub part: CallPart,
    /// Each directory in which the command may run. Empty if the directory is unknown.
    pub working_dirs: Rc<[NormalizedPath]>,
    pub root: &'a NormalizedPath,
    /// The same words may do something different next time, so no grant can cover them.
    pub is_unrepeatable: bool,
}

impl<'a> PartBuilder<'a> {
    pub fn new(part: CallPart, state: &ShellState, root: &'a NormalizedPath) -> Self {
        Self {
            part,
            root,
            working_dirs: Rc::clone(&state.working_dirs),
            is_unrepeatable: state.working_dirs.is_empty(),
        }
    }

    /// Sets the part's command to `words`. Its display text names the working directory, unless
    /// that is the root.
    pub fn set_command(&mut self, words: &[Word], is_auxiliary: bool) {
        let mut display = words.iter().map(Word::display).collect::<Vec<_>>().join(" ");
        if !self.is_at_root() {
            let folders: Vec<_> =
                self.working_dirs.iter().map(|folder| self.root.shorten(folder.as_str())).collect();
            let folders = if folders.is_empty() {
                "an unknown folder".to_owned()
            } else {
                folders.join(" or ")
            };
            display = format!("{display} (in {folders})");
        }
        self.is_unrepeatable |= words.iter().any(|word| word.as_literal().is_none());
        let name = |(index, word): (usize, &Word)| {
            if index == 0 { program_name(&word.text).to_owned() } else { word.text.clone() }
        };
        let words = words.iter().enumerate().map(name).collect();
        self.part.command = Some(ShellCommand {
            words,
            display,
            is_repeatable: !self.is_unrepeatable,
            environment_hash: Digest::default(),
            is_auxiliary,
        });
    }

    /// Returns the finished part. `words` must have the program and its subcommands first.
    pub fn finish(mut self, words: Vec<String>) -> CallPart {
        self.part.command = self.part.command.map(|command| ShellCommand {
            words,
            is_repeatable: !self.is_unrepeatable,
            ..command
        });
        self.part
    }

    pub fn is_at_root(&self) -> bool {
        matches!(&*self.working_dirs, [folder] if folder == self.root)
    }

    pub fn raise_class(&mut self, class: Class) {
        self.part.class = self.part.class.max(class);
    }

    pub fn mark_undetermined(&mut self, reason: impl FnOnce() -> String) {
        self.part.mark_undetermined(ResourceKind::Command, reason);
    }

    /// Marks the part as undetermined because of `word`. `problem` completes a sentence that starts
    /// with the word.
    pub fn mark_word_undetermined(&mut self, word: &Word, problem: &str) {
        self.mark_undetermined(|| format!("`{}` {problem}", excerpt(&word.display())));
    }
}
