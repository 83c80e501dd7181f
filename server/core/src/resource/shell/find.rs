//! Analyzes `find`. It needs its own code, because its flags form an expression and it can run
//! commands on the files that it finds.

use countersign_types::Class;

use super::builtin::resolve_folders;
use super::part_builder::PartBuilder;
use super::program_spec::{OperandRole, ProgramTraits, UNKNOWN_PROGRAM};
use super::state::{ExitStates, ShellState};
use super::word::{Word, WordForm};
use super::{InvalidArguments, ShellAnalyzer};
use crate::diagnostic::excerpt;
use crate::resource::{Access, CallPart, PathReach};

impl ShellAnalyzer<'_> {
    /// Analyzes a `find` command, and each command that it runs through `-exec` or a similar
    /// action.
    pub(super) fn analyze_find(
        &mut self,
        words: &[Word],
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let spec = self.catalogue.program("find").unwrap_or(&UNKNOWN_PROGRAM);
        let mut builder =
            PartBuilder::new(CallPart::new(Class::Read, Vec::new()), &state, self.root);
        builder.set_command(words, false);

        let is_option = |word: &&Word| matches!(word.as_literal(), Some("-H" | "-L" | "-P" | "-E"));
        let mut rest = words.iter().skip(1).skip_while(is_option).peekable();
        let is_start = |word: &&Word| {
            !word.text.starts_with('-') && !matches!(word.as_literal(), Some("(" | "!"))
        };
        let mut starts: Vec<_> = std::iter::from_fn(|| rest.next_if(is_start)).cloned().collect();
        if starts.is_empty() {
            starts.push(Word::literal("."));
        }
        let mut traits = ProgramTraits::default();
        let mut filters = Vec::new();
        let mut commands = Vec::new();
        while let Some(word) = rest.next() {
            match (word.as_literal(), spec.flags.get(&word.text)) {
                (Some("(" | ")" | "!" | ","), _) => {}
                (Some(flag @ ("-exec" | "-execdir" | "-ok" | "-okdir")), _) => {
                    let mut command: Vec<&Word> = Vec::new();
                    for word in rest.by_ref() {
                        let follows_braces =
                            command.last().is_some_and(|last| last.text.contains("{}"));
                        if word.as_literal() == Some(";")
                            || (word.as_literal() == Some("+") && follows_braces)
                        {
                            break;
                        }
                        // An unknown word could be the `;` that ends the command.
                        traits.is_undetermined |= word.as_literal().is_none();
                        command.push(word);
                    }
                    commands.push((command, flag.ends_with("dir")));
                }
                (Some(_), Some(flag)) => {
                    traits.merge(flag.traits);
                    for (role, value) in flag.values.iter().zip(rest.by_ref()) {
                        traits.is_undetermined |= may_expand_to_tests(value);
                        match role {
                            OperandRole::Filter => filters.push(value),
                            role => builder.add_operand(*role, value, ProgramTraits::default()),
                        }
                    }
                }
                _ => builder.mark_undetermined(|| {
                    format!(
                        "`{}` is not a `find` test that the gate knows",
                        excerpt(&word.display())
                    )
                }),
            }
        }
        if traits.is_undetermined || starts.iter().any(may_expand_to_tests) {
            builder.mark_undetermined(|| {
                "the gate cannot tell what `find` does with these arguments".to_owned()
            });
        }
        builder.raise_class(traits.class.unwrap_or(Class::Read));
        let access = if traits.is_in_place { Access::Write } else { Access::List };
        starts.iter().for_each(|start| builder.add_path(start, access, PathReach::Tree));
        if traits.is_in_place || !commands.is_empty() {
            filters.into_iter().for_each(|filter| builder.add_filter(filter));
            builder.is_unrepeatable = true;
        }
        let canonical = ["find".to_owned()]
            .into_iter()
            .chain(words.iter().skip(1).map(|word| word.text.clone()));
        self.push_part(builder.finish(canonical.collect()))?;

        for ((command, changes_directory), start) in
            commands.iter().flat_map(|command| starts.iter().map(move |start| (command, start)))
        {
            let found = match (
                start.to_variable_value(),
                resolve_folders(&state.working_dirs, start).as_slice(),
            ) {
                (_, [folder]) if *changes_directory => {
                    Word { text: folder.as_str().to_owned(), form: WordForm::FindResult }
                }
                (Some(_), _) => Word { text: start.text.clone(), form: WordForm::FindResult },
                (None, _) => Word::unknown("{}", false),
            };
            let fill = |word: &&Word| match word.as_literal() {
                Some("{}") => found.clone(),
                _ if word.text.contains("{}") => Word::unknown(&word.display(), false),
                _ => (*word).clone(),
            };
            let inner: Vec<_> = command.iter().map(fill).collect();
            self.consume_fuel(super::FUEL_PER_WORD)?;
            self.consume_fuel_for_words(&inner)?;
            let state = if *changes_directory {
                state.for_child().with_working_dirs(Vec::new())
            } else {
                state.for_child()
            };
            self.nested(|this| this.analyze_words(&inner, state))?;
        }
        Ok(state.into())
    }
}

/// Returns whether `word` may expand to further tests or actions of `find`. No test contains a dot
/// or a slash, so a glob that has one is safe.
fn may_expand_to_tests(word: &Word) -> bool {
    word.may_split()
        || (word.form == WordForm::Glob
            && word.text.starts_with(['*', '?', '[', '-'])
            && !word.text.contains(['.', '/']))
}
