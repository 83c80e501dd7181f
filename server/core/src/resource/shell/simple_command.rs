//! Analyzes one simple command: its assignments, redirections and words.

use brush_parser::ast::{
    Assignment, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item,
    IoFileRedirectKind, IoFileRedirectTarget, IoHereDocument, IoRedirect, SimpleCommand,
};
use countersign_types::Class;

use super::expansion::split_name;
use super::part_builder::PartBuilder;
use super::state::{ExitStates, ShellState};
use super::word::Word;
use super::{InvalidArguments, ShellAnalyzer};
use crate::resource::{Access, CallPart, PathReach};

impl ShellAnalyzer<'_> {
    pub(super) fn analyze_simple_command(
        &mut self,
        command: &SimpleCommand,
        mut state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let mut assignments = Vec::new();
        let mut redirects = Vec::new();
        let mut words = Vec::new();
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
                    // A quoted `~` is analyzed as the home folder too, but must not share grants
                    // with an unquoted one. Hashing the spelling keeps them apart.
                    if word.value.contains('~') {
                        self.record_environment_change(Some(&word.value));
                    }
                    // In a POSIX shell, `&>` ends the command, and the words after it are a new
                    // command.
                    if redirects
                        .iter()
                        .any(|redirect| matches!(redirect, IoRedirect::OutputAndError(..)))
                    {
                        self.push_undetermined(
                            &word.value,
                            "follows `&>`, which different shells interpret differently",
                        )?;
                    }
                    words.extend(self.expand(&word.value, &mut state)?);
                }
                Item::ProcessSubstitution(_, subshell) => {
                    self.analyze_list(&subshell.list, state.clone().with_stdin(true))?;
                    words.push(Word::literal("/dev/stdin"));
                }
            }
        }
        // `{name}>file` stores the number of a file descriptor in the variable `name`.
        let is_descriptor = |word: &&Word| {
            word.text
                .strip_prefix('{')
                .and_then(split_name)
                .is_some_and(|(_, rest)| rest == "}" || rest.starts_with('['))
        };
        if let Some(word) = words.iter().find(is_descriptor).filter(|_| !redirects.is_empty()) {
            self.push_undetermined(&word.text, "may set a variable")?;
        }
        // Shells differ on whether a redirection sees the assignments of the same command.
        let before = state.clone();
        let mut assigned = state.clone();
        for (assignment, word) in assignments {
            self.analyze_assignment(assignment, &word.value, !words.is_empty(), &mut assigned)?;
        }
        state = state.merge(&assigned);
        redirects.iter().try_for_each(|redirect| self.analyze_redirect(redirect, &mut state))?;

        let flow =
            if words.is_empty() { assigned.into() } else { self.analyze_words(&words, state)? };
        // If a redirection fails, the command does not run.
        Ok(if redirects.is_empty() {
            flow
        } else {
            ExitStates { failed: flow.failed.merge(&before), ..flow }
        })
    }

    fn analyze_assignment(
        &mut self,
        assignment: &Assignment,
        source: &str,
        is_exported: bool,
        state: &mut ShellState,
    ) -> Result<(), InvalidArguments> {
        let (AssignmentName::VariableName(name), AssignmentValue::Scalar(value)) =
            (&assignment.name, &assignment.value)
        else {
            return self
                .push_undetermined(source, "assigns to an array, which the gate cannot analyze");
        };
        self.check_variable(name, is_exported)?;
        let value = self.expand_assigned_value(&value.value, state)?;
        self.record_environment_change(value.as_ref().map(|_| source));
        state.set(name, value.filter(|_| !assignment.append));
        Ok(())
    }

    /// Adds an undetermined part if it is not safe to set the variable `name`.
    ///
    /// Environment variables can change what many programs do, and a few variables change what the
    /// shell does.
    pub(super) fn check_variable(
        &mut self,
        name: &str,
        is_exported: bool,
    ) -> Result<(), InvalidArguments> {
        if self.catalogue.is_safe_to_set(name, is_exported) {
            return Ok(());
        }
        self.push_undetermined(&format!("{name}="), "may change what a program does")
    }

    /// Adds a part for the file that a redirection reads or writes.
    pub(super) fn analyze_redirect(
        &mut self,
        redirect: &IoRedirect,
        state: &mut ShellState,
    ) -> Result<(), InvalidArguments> {
        use IoFileRedirectKind::*;
        let (target, access) = match redirect {
            IoRedirect::HereDocument(_, document) => {
                state.has_stdin = true;
                if !has_unambiguous_end(document) {
                    self.push_undetermined(
                        &document.here_end.value,
                        "may end the here-document at a different line in some shells",
                    )?;
                }
                return if document.requires_expansion {
                    self.analyze_here_document(&document.doc.value, state)
                } else {
                    Ok(())
                };
            }
            IoRedirect::HereString(_, word) => {
                state.has_stdin = true;
                return self.expand(&word.value, state).map(drop);
            }
            IoRedirect::OutputAndError(word, _) => (word, Access::Write),
            IoRedirect::File(_, kind, target) => {
                state.has_stdin |= matches!(kind, Read | ReadAndWrite | DuplicateInput);
                let access = if matches!(kind, Read | DuplicateInput) {
                    Access::Read
                } else {
                    Access::Write
                };
                match target {
                    IoFileRedirectTarget::Fd(_) => return Ok(()),
                    IoFileRedirectTarget::ProcessSubstitution(_, subshell) => {
                        return self
                            .analyze_list(&subshell.list, state.clone().with_stdin(true))
                            .map(drop);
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
                        self.push_undetermined(&word.value, "names a file that cannot be known")?;
                        (word, access)
                    }
                    IoFileRedirectTarget::Duplicate(word)
                    | IoFileRedirectTarget::Filename(word) => (word, access),
                }
            }
        };
        for word in self.expand(&target.value, state)? {
            // Bash opens a network connection for these paths.
            let is_socket =
                word.text.starts_with("/dev/tcp/") || word.text.starts_with("/dev/udp/");
            let class = if is_socket { Class::External } else { Class::Read };
            let mut builder = PartBuilder::new(CallPart::new(class, Vec::new()), state, self.root);
            builder.add_path(&word, access, PathReach::Itself);
            if builder.part.undetermined.is_some() {
                self.push_undetermined(&target.value, "names a file that cannot be known")?;
            } else if !builder.part.touches.is_empty() {
                self.push_part(builder.part)?;
            }
        }
        Ok(())
    }
}

/// Returns whether every shell ends the here-document at the same line as the parser does.
///
/// Shells remove quotes from an unusual delimiter in different ways. Inside `$(…)`, bash also stops
/// at `EOF)`.
fn has_unambiguous_end(document: &IoHereDocument) -> bool {
    let written = document.here_end.value.as_str();
    let quoted = |quote| written.strip_prefix(quote)?.strip_suffix(quote);
    let end = quoted('\'').or(quoted('"')).or(written.strip_prefix('\\')).unwrap_or(written);
    let may_end = |line: &str| line.trim_start_matches('\t').starts_with(end) && line.contains(')');
    !end.is_empty()
        && end.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        && !document.doc.value.lines().any(may_end)
}
