//! Applies the catalogue to one run of a program.

use countersign_types::Class;

use super::builtin::{program_name, resolve};
use super::catalogue::{Role, Traits};
use super::expansion::split_name;
use super::operand::Draft;
use super::options::Sorted;
use super::state::{Flow, State};
use super::word::{Form, Word};
use super::{Analysis, Invalid};
use crate::mistake::excerpt;
use crate::resource::{Access, Part, Reach};

impl Analysis<'_> {
    pub(super) fn program(&mut self, words: &[Word], state: State) -> Result<Flow, Invalid> {
        let Some((program, arguments)) = words.split_first() else { return Ok(state.into()) };
        let shown = program.shown();
        let mut sorted =
            Sorted::new(self.catalogue, program.known().map_or(&shown, program_name), arguments);
        let others = sorted
            .others
            .iter()
            .map(|word| word.known().map_or_else(|| word.shown().into(), str::to_owned));
        let canonical: Vec<_> = sorted.name.iter().cloned().chain(others).collect();

        // The policy's word stands, unless the catalogue knows a longer name for sure.
        let mut traits = sorted.entry.traits;
        let without_flags = || {
            let operands = sorted.operands.iter().map(|word| word.shown().into_owned());
            let words: Vec<_> = sorted.name.iter().cloned().chain(operands).collect();
            self.catalogue.class_of(&words).filter(|_| sorted.unlisted.is_none())
        };
        if let Some((length, class)) = self.catalogue.class_of(&canonical).or_else(without_flags)
            && (length >= sorted.name.len() || (traits.is_unsure && traits.class.is_none()))
        {
            (traits.class, traits.is_unsure) = (Some(class), false);
        }
        let is_opaque = traits.is_unsure;
        traits.add(sorted.traits);

        let mut draft = Draft::new(
            Part::of(traits.class.unwrap_or(Class::Read), Vec::new()),
            &state,
            self.root,
        );
        let is_wrapper = sorted.entry.repeated().is_none();
        draft.name(words, is_wrapper && !traits.is_unsure);
        if traits.is_unsure
            || (is_wrapper && sorted.inner.is_empty() && !traits.appends && sorted.name != ["exec"])
        {
            let name = excerpt(&sorted.name.join(" "));
            let with = if traits.is_unsure && !is_opaque { " with these flags" } else { "" };
            draft.doubt(|| format!("the gate cannot tell what `{name}` does{with}"));
            // The same words do something else with other input.
            draft.is_once |= state.is_fed;
        }
        sorted.doubt.take().inspect(|doubt| draft.doubt(|| doubt.clone()));
        if shown.contains('/') {
            draft.mention(program);
        }
        self.use_operands(&sorted, traits, &mut draft, &state);
        self.push(draft.finish(canonical))?;

        let inner = self.wrapped(&sorted, traits)?;
        let flow = self.nested(|this| this.invoke(&inner, state.clone()))?;
        // Only some wrappers let their command change the shell.
        Ok(state.or(&flow.either()).into())
    }

    fn use_operands(
        &self,
        sorted: &Sorted<'_>,
        traits: Traits,
        draft: &mut Draft<'_>,
        state: &State,
    ) {
        for (_, folder) in sorted.values.iter().filter(|(role, _)| *role == Role::Folder) {
            draft.folders = resolve(&draft.folders, folder).into();
        }
        let roles =
            sorted.entry.operands.get(usize::from(traits.skips_first)..).unwrap_or_default();
        let repeated = sorted.entry.repeated();
        // BSD's `sed -i` takes an empty suffix as a word of its own.
        let is_suffix = |word: &&&Word| traits.is_in_place && word.known() == Some("");
        let mut operands: Vec<_> = sorted.operands.iter().skip_while(is_suffix).copied().collect();
        let named =
            sorted.values.iter().find(|(role, _)| *role == Role::Destination).map(|(_, word)| word);
        let destination =
            named.or_else(|| roles.contains(&Role::Destination).then(|| operands.pop()).flatten());

        let fixed = roles.iter().copied().take_while(|role| *role != Role::Destination);
        let operand_roles = fixed.chain(std::iter::repeat(repeated.unwrap_or(Role::Unsure)));
        for (role, word) in operand_roles.zip(&operands) {
            draft.apply(role, word, traits);
            for (_, suffix) in sorted
                .values
                .iter()
                .filter(|(it, _)| traits.is_in_place && (*it, role) == (Role::Name, Role::Read))
            {
                draft.backup(word, suffix);
            }
            // A glob or a split word may fill the later places too.
            if (word.form == Form::Glob || word.splits()) && Some(role) != repeated {
                draft.apply(repeated.unwrap_or(Role::Unsure), word, traits);
            }
        }
        sorted.values.iter().for_each(|(role, word)| {
            draft.apply(*role, word, Traits { is_in_place: false, is_recursive: false, ..traits })
        });
        if let Some(destination) = destination {
            let may_be_folders = traits.is_recursive || repeated == Some(Role::Source);
            draft.destination(destination, named.is_some(), &operands, may_be_folders);
        }
        if traits.is_in_place || (traits.writes_with_operands && !operands.is_empty()) {
            draft.raise(Class::ReversibleWrite);
        }

        let has_no_path = operands.len() < roles.len().max(1) + sorted.maybe_values;
        let here = Word::plain(".");
        if traits.works_here && has_no_path && !(traits.prefers_input && state.is_fed) {
            draft.apply(repeated.unwrap_or(Role::List), &here, traits);
        } else if matches!(repeated, Some(Role::Mention | Role::Revision | Role::Name))
            || sorted.name.len() > 1
        {
            // Such a program works on the project that it finds itself in.
            if !traits.is_unsure && !draft.is_at_root() {
                draft.path(&here, Access::List, Reach::Itself);
            }
        }
    }

    /// The command that a wrapper runs; empty for any other program.
    fn wrapped(&mut self, sorted: &Sorted<'_>, traits: Traits) -> Result<Vec<Word>, Invalid> {
        let mut inner = sorted.inner;
        while let [first, rest @ ..] = inner
            && let Some((name, _)) =
                split_name(&first.text).filter(|(_, rest)| rest.starts_with('=') && !first.splits())
        {
            self.check_variable(name, true)?;
            inner = rest;
        }
        if inner.is_empty() && !sorted.inner.is_empty() {
            self.unsure(&sorted.name.join(" "), "has no command, and may print the environment")?;
        }
        self.spend_on(inner)?;
        if !traits.appends || inner.is_empty() {
            return Ok(inner.to_vec());
        }
        let marks = sorted.values.iter().filter(|(role, _)| *role == Role::Placeholder);
        let marks: Vec<_> = marks.map(|(_, word)| word.text.as_str()).chain(["{}"]).collect();
        let filled = |word: &Word| match marks.iter().take(8).any(|mark| word.text.contains(mark))
            || marks.len() > 8
        {
            true => Word::unknown(&word.shown(), false),
            false => word.clone(),
        };
        Ok(inner.iter().map(filled).chain([Word::unknown("…", true)]).collect())
    }
}
