//! One simple command: its assignments, redirections and words.

use brush_parser::ast::{
    Assignment, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item,
    IoFileRedirectKind, IoFileRedirectTarget, IoHereDocument, IoRedirect, SimpleCommand,
};
use countersign_types::Class;

use super::expansion::split_name;
use super::operand::Draft;
use super::state::{Flow, State};
use super::word::Word;
use super::{Analysis, Invalid};
use crate::resource::{Access, Part, Reach};

impl Analysis<'_> {
    pub(super) fn simple(
        &mut self,
        command: &SimpleCommand,
        mut state: State,
    ) -> Result<Flow, Invalid> {
        let (mut assignments, mut redirects, mut words) = (Vec::new(), Vec::new(), Vec::new());
        let name = command.word_or_name.clone().map(Item::Word);
        let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0).map(|item| (item, true));
        let rest = name.iter().chain(command.suffix.iter().flat_map(|suffix| &suffix.0));
        for (item, is_prefix) in prefix.chain(rest.map(|item| (item, false))) {
            match item {
                Item::IoRedirect(redirect) => redirects.push(redirect),
                Item::AssignmentWord(assignment, word) if is_prefix => {
                    assignments.push((assignment, word))
                }
                Item::AssignmentWord(_, word) | Item::Word(word) => {
                    // A quoted `~` is judged as the home folder too, but must not share its grants.
                    if word.value.contains('~') {
                        self.change_environment(Some(&word.value));
                    }
                    // To a POSIX shell, `&>` ends the command, and these words are another.
                    if redirects
                        .iter()
                        .any(|redirect| matches!(redirect, IoRedirect::OutputAndError(..)))
                    {
                        self.unsure(&word.value, "follows `&>`, which shells read in two ways")?;
                    }
                    words.extend(self.expand(&word.value, &mut state)?);
                }
                Item::ProcessSubstitution(_, subshell) => {
                    self.list(&subshell.list, state.clone().fed(true))?;
                    words.push(Word::plain("/dev/stdin"));
                }
            }
        }
        // `{name}>file` puts the number of a descriptor into that variable.
        let is_descriptor = |word: &&Word| {
            word.text
                .strip_prefix('{')
                .and_then(split_name)
                .is_some_and(|(_, rest)| rest == "}" || rest.starts_with('['))
        };
        if let Some(word) = words.iter().find(is_descriptor).filter(|_| !redirects.is_empty()) {
            self.unsure(&word.text, "may set a variable")?;
        }
        // Shells differ on whether a redirection sees the assignments beside it.
        let before = state.clone();
        let mut assigned = state.clone();
        for (assignment, word) in assignments {
            self.assign(assignment, &word.value, !words.is_empty(), &mut assigned)?;
        }
        state = state.or(&assigned);
        redirects.iter().try_for_each(|redirect| self.redirect(redirect, &mut state))?;

        let flow = if words.is_empty() { assigned.into() } else { self.invoke(&words, state)? };
        // A redirection that fails skips the command.
        Ok(if redirects.is_empty() {
            flow
        } else {
            Flow { failed: flow.failed.or(&before), ..flow }
        })
    }

    fn assign(
        &mut self,
        assignment: &Assignment,
        source: &str,
        is_exported: bool,
        state: &mut State,
    ) -> Result<(), Invalid> {
        let (AssignmentName::VariableName(name), AssignmentValue::Scalar(value)) =
            (&assignment.name, &assignment.value)
        else {
            return self.unsure(source, "is an array, which the gate does not follow");
        };
        self.check_variable(name, is_exported)?;
        let value = self.value(&value.value, state)?;
        self.change_environment(value.as_ref().map(|_| source));
        state.set(name, value.filter(|_| !assignment.append));
        Ok(())
    }

    /// Many programs take orders from their environment, and the shell from a few of its variables.
    pub(super) fn check_variable(&mut self, name: &str, is_exported: bool) -> Result<(), Invalid> {
        match self.catalogue.may_set(name, is_exported) {
            true => Ok(()),
            false => self.unsure(&format!("{name}="), "may change what a program does"),
        }
    }

    pub(super) fn redirect(
        &mut self,
        redirect: &IoRedirect,
        state: &mut State,
    ) -> Result<(), Invalid> {
        use IoFileRedirectKind::*;
        let (target, access) = match redirect {
            IoRedirect::HereDocument(_, document) => {
                state.is_fed = true;
                if !ends_plainly(document) {
                    self.unsure(
                        &document.here_end.value,
                        "may not end the here-document where it seems to",
                    )?;
                }
                return if document.requires_expansion {
                    self.here_document(&document.doc.value, state)
                } else {
                    Ok(())
                };
            }
            IoRedirect::HereString(_, word) => {
                state.is_fed = true;
                return self.expand(&word.value, state).map(drop);
            }
            IoRedirect::OutputAndError(word, _) => (word, Access::Write),
            IoRedirect::File(_, kind, target) => {
                state.is_fed |= matches!(kind, Read | ReadAndWrite | DuplicateInput);
                let access = if matches!(kind, Read | DuplicateInput) {
                    Access::Read
                } else {
                    Access::Write
                };
                match target {
                    IoFileRedirectTarget::Fd(_) => return Ok(()),
                    IoFileRedirectTarget::ProcessSubstitution(_, subshell) => {
                        return self.list(&subshell.list, state.clone().fed(true)).map(drop);
                    }
                    IoFileRedirectTarget::Duplicate(word)
                        if word.value == "-" || word.value.chars().all(|c| c.is_ascii_digit()) =>
                    {
                        return Ok(());
                    }
                    // Bash expands this word twice.
                    IoFileRedirectTarget::Duplicate(word)
                        if word.value.contains(['$', '`', '\\', '*', '?']) =>
                    {
                        self.unsure(&word.value, "is a file that cannot be known")?;
                        (word, access)
                    }
                    IoFileRedirectTarget::Duplicate(word)
                    | IoFileRedirectTarget::Filename(word) => (word, access),
                }
            }
        };
        for word in self.expand(&target.value, state)? {
            // Bash opens a network connection for these.
            let is_socket =
                word.text.starts_with("/dev/tcp/") || word.text.starts_with("/dev/udp/");
            let class = if is_socket { Class::External } else { Class::Read };
            let mut draft = Draft::new(Part::of(class, Vec::new()), state, self.root);
            draft.path(&word, access, Reach::Itself);
            if draft.part.doubt.is_some() {
                self.unsure(&target.value, "is a file that cannot be known")?;
            } else if !draft.part.touches.is_empty() {
                self.push(draft.part)?;
            }
        }
        Ok(())
    }
}

/// Whether every shell ends the here-document where the library does.
///
/// They take quotes out of an odd delimiter differently, and inside `$(…)` bash also stops at `EOF)`.
fn ends_plainly(document: &IoHereDocument) -> bool {
    let written = document.here_end.value.as_str();
    let quoted = |quote| written.strip_prefix(quote)?.strip_suffix(quote);
    let end = quoted('\'').or(quoted('"')).or(written.strip_prefix('\\')).unwrap_or(written);
    let may_end = |line: &str| line.trim_start_matches('\t').starts_with(end) && line.contains(')');
    !end.is_empty()
        && end.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        && !document.doc.value.lines().any(may_end)
}
