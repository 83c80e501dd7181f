//! Analyzes one invocation of a program, using the catalogue.

use countersign_types::Class;

use super::builtin::{program_name, resolve_folders};
use super::expansion::split_name;
use super::options::ParsedArguments;
use super::part_builder::PartBuilder;
use super::program_spec::{OperandRole, ProgramTraits};
use super::state::{ExitStates, ShellState};
use super::word::{Word, WordForm};
use super::{InvalidArguments, ShellAnalyzer};
use crate::diagnostic::excerpt;
use crate::resource::{Access, CallPart, PathReach};

impl ShellAnalyzer<'_> {
    /// Adds the part for the command `words`. If the program is a wrapper, the command that it runs
    /// is analyzed too.
    pub(super) fn analyze_program(
        &mut self,
        words: &[Word],
        state: ShellState,
    ) -> Result<ExitStates, InvalidArguments> {
        let Some((program, arguments)) = words.split_first() else { return Ok(state.into()) };
        let program_text = program.display();
        let mut parsed = ParsedArguments::parse(
            self.catalogue,
            program.as_literal().map_or(&program_text, program_name),
            arguments,
        );
        let others = parsed
            .other_words
            .iter()
            .map(|word| word.as_literal().map_or_else(|| word.display().into(), str::to_owned));
        let canonical: Vec<_> = parsed.name.iter().cloned().chain(others).collect();

        // A class from the policy wins, unless the catalogue has a definite entry for a longer
        // name.
        let mut traits = parsed.spec.traits;
        let without_flags = || {
            let operands = parsed.operands.iter().map(|word| word.display().into_owned());
            let words: Vec<_> = parsed.name.iter().cloned().chain(operands).collect();
            self.catalogue.class_of(&words).filter(|_| parsed.unlisted_flag.is_none())
        };
        if let Some((length, class)) = self.catalogue.class_of(&canonical).or_else(without_flags)
            && (length >= parsed.name.len() || (traits.is_undetermined && traits.class.is_none()))
        {
            (traits.class, traits.is_undetermined) = (Some(class), false);
        }
        let is_opaque = traits.is_undetermined;
        traits.merge(parsed.flag_traits);

        let mut builder = PartBuilder::new(
            CallPart::new(traits.class.unwrap_or(Class::Read), Vec::new()),
            &state,
            self.root,
        );
        let is_wrapper = parsed.spec.repeated_role().is_none();
        builder.set_command(words, is_wrapper && !traits.is_undetermined);
        if traits.is_undetermined
            || (is_wrapper
                && parsed.wrapped_command.is_empty()
                && !traits.appends_stdin
                && parsed.name != ["exec"])
        {
            let name = excerpt(&parsed.name.join(" "));
            let with = if traits.is_undetermined && !is_opaque { " with these flags" } else { "" };
            builder.mark_undetermined(|| format!("the gate cannot tell what `{name}` does{with}"));
            // The same words can do something different with different standard input.
            builder.is_unrepeatable |= state.has_stdin;
        }
        if let Some(reason) = parsed.undetermined.take() {
            builder.mark_undetermined(|| reason);
        }
        if program_text.contains('/') {
            builder.add_mention(program);
        }
        self.add_operands(&parsed, traits, &mut builder, &state);
        self.push_part(builder.finish(canonical))?;

        let inner = self.wrapped_command(&parsed, traits)?;
        let flow = self.nested(|this| this.analyze_words(&inner, state.clone()))?;
        // Only some wrappers let their command change the shell's state, so allow for both cases.
        Ok(state.merge(&flow.merged()).into())
    }

    /// Adds to `builder` whatever the command's operands and flag values touch.
    fn add_operands(
        &self,
        parsed: &ParsedArguments<'_>,
        traits: ProgramTraits,
        builder: &mut PartBuilder<'_>,
        state: &ShellState,
    ) {
        for (_, folder) in
            parsed.flag_values.iter().filter(|(role, _)| *role == OperandRole::Folder)
        {
            builder.working_dirs = resolve_folders(&builder.working_dirs, folder).into();
        }
        let roles =
            parsed.spec.operands.get(usize::from(traits.skips_first_operand)..).unwrap_or_default();
        let repeated = parsed.spec.repeated_role();
        // BSD's `sed -i` takes an empty backup suffix as a separate word.
        let is_suffix = |word: &&&Word| traits.is_in_place && word.as_literal() == Some("");
        let mut operands: Vec<_> = parsed.operands.iter().skip_while(is_suffix).copied().collect();
        let named = parsed
            .flag_values
            .iter()
            .find(|(role, _)| *role == OperandRole::Destination)
            .map(|(_, word)| word);
        let destination = named.or_else(|| {
            roles.contains(&OperandRole::Destination).then(|| operands.pop()).flatten()
        });

        let fixed = roles.iter().copied().take_while(|role| *role != OperandRole::Destination);
        let operand_roles =
            fixed.chain(std::iter::repeat(repeated.unwrap_or(OperandRole::Undetermined)));
        for (role, word) in operand_roles.zip(&operands) {
            builder.add_operand(role, word, traits);
            for (_, suffix) in parsed.flag_values.iter().filter(|(value_role, _)| {
                traits.is_in_place && (*value_role, role) == (OperandRole::Name, OperandRole::Read)
            }) {
                builder.add_backup(word, suffix);
            }
            // A glob or a word that splits may supply the later operands too.
            if (word.form == WordForm::Glob || word.may_split()) && Some(role) != repeated {
                builder.add_operand(repeated.unwrap_or(OperandRole::Undetermined), word, traits);
            }
        }
        parsed.flag_values.iter().for_each(|(role, word)| {
            builder.add_operand(
                *role,
                word,
                ProgramTraits { is_in_place: false, is_recursive: false, ..traits },
            )
        });
        if let Some(destination) = destination {
            let may_be_folders = traits.is_recursive || repeated == Some(OperandRole::Source);
            builder.add_destination(destination, named.is_some(), &operands, may_be_folders);
        }
        if traits.is_in_place || (traits.writes_with_operands && !operands.is_empty()) {
            builder.raise_class(Class::ReversibleWrite);
        }

        let has_no_path = operands.len() < roles.len().max(1) + parsed.possible_flag_values;
        let here = Word::literal(".");
        if traits.defaults_to_cwd && has_no_path && !(traits.prefers_stdin && state.has_stdin) {
            builder.add_operand(repeated.unwrap_or(OperandRole::List), &here, traits);
        } else if matches!(
            repeated,
            Some(OperandRole::Mention | OperandRole::Revision | OperandRole::Name)
        ) || parsed.name.len() > 1
        {
            // Such a program works on whichever project is in its working directory.
            if !traits.is_undetermined && !builder.is_at_root() {
                builder.add_path(&here, Access::List, PathReach::Itself);
            }
        }
    }

    /// Returns the command that a wrapper runs. The result is empty for any other program.
    fn wrapped_command(
        &mut self,
        parsed: &ParsedArguments<'_>,
        traits: ProgramTraits,
    ) -> Result<Vec<Word>, InvalidArguments> {
        let mut inner = parsed.wrapped_command;
        while let [first, rest @ ..] = inner
            && let Some((name, _)) = split_name(&first.text)
                .filter(|(_, rest)| rest.starts_with('=') && !first.may_split())
        {
            self.check_variable(name, true)?;
            inner = rest;
        }
        if inner.is_empty() && !parsed.wrapped_command.is_empty() {
            self.push_undetermined(
                &parsed.name.join(" "),
                "has no command, and may print the environment",
            )?;
        }
        self.consume_fuel_for_words(inner)?;
        if !traits.appends_stdin || inner.is_empty() {
            return Ok(inner.to_vec());
        }
        let placeholders =
            parsed.flag_values.iter().filter(|(role, _)| *role == OperandRole::Placeholder);
        let placeholders: Vec<_> =
            placeholders.map(|(_, word)| word.text.as_str()).chain(["{}"]).collect();
        let filled = |word: &Word| {
            if placeholders.iter().take(8).any(|placeholder| word.text.contains(placeholder))
                || placeholders.len() > 8
            {
                Word::unknown(&word.display(), false)
            } else {
                word.clone()
            }
        };
        Ok(inner.iter().map(filled).chain([Word::unknown("…", true)]).collect())
    }
}
