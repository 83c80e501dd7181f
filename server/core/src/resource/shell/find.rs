//! `find`, whose flags are an expression, and which runs commands on what it finds.

use countersign_types::Class;

use super::builtin::resolve;
use super::catalogue::{Role, Traits, UNKNOWN};
use super::operand::Draft;
use super::state::{Flow, State};
use super::word::{Form, Word};
use super::{Analysis, Invalid};
use crate::mistake::excerpt;
use crate::resource::{Access, Part, Reach};

impl Analysis<'_> {
    pub(super) fn find(&mut self, words: &[Word], state: State) -> Result<Flow, Invalid> {
        let entry = self.catalogue.entry("find").unwrap_or(&UNKNOWN);
        let mut draft = Draft::new(Part::of(Class::Read, Vec::new()), &state, self.root);
        draft.name(words, false);

        let is_option = |word: &&Word| matches!(word.known(), Some("-H" | "-L" | "-P" | "-E"));
        let mut rest = words.iter().skip(1).skip_while(is_option).peekable();
        let is_start =
            |word: &&Word| !word.text.starts_with('-') && !matches!(word.known(), Some("(" | "!"));
        let mut starts: Vec<_> = std::iter::from_fn(|| rest.next_if(is_start)).cloned().collect();
        if starts.is_empty() {
            starts.push(Word::plain("."));
        }
        let (mut traits, mut filters, mut commands) = (Traits::default(), Vec::new(), Vec::new());
        while let Some(word) = rest.next() {
            match (word.known(), entry.flags.get(&word.text)) {
                (Some("(" | ")" | "!" | ","), _) => {}
                (Some(flag @ ("-exec" | "-execdir" | "-ok" | "-okdir")), _) => {
                    let mut command: Vec<&Word> = Vec::new();
                    for word in rest.by_ref() {
                        let follows_braces =
                            command.last().is_some_and(|last| last.text.contains("{}"));
                        if word.known() == Some(";")
                            || (word.known() == Some("+") && follows_braces)
                        {
                            break;
                        }
                        // It may be the `;` that ends the command.
                        traits.is_unsure |= word.known().is_none();
                        command.push(word);
                    }
                    commands.push((command, flag.ends_with("dir")));
                }
                (Some(_), Some(flag)) => {
                    traits.add(flag.traits);
                    for (role, value) in flag.values.iter().zip(rest.by_ref()) {
                        traits.is_unsure |= may_be_several(value);
                        match role {
                            Role::Filter => filters.push(value),
                            role => draft.apply(*role, value, Traits::default()),
                        }
                    }
                }
                _ => draft.doubt(|| {
                    format!("`{}` is not a test that the gate knows", excerpt(&word.shown()))
                }),
            }
        }
        if traits.is_unsure || starts.iter().any(may_be_several) {
            draft.doubt(|| "the gate cannot tell what `find` does with these words".to_owned());
        }
        draft.raise(traits.class.unwrap_or(Class::Read));
        let access = if traits.is_in_place { Access::Write } else { Access::List };
        starts.iter().for_each(|start| draft.path(start, access, Reach::Tree));
        if traits.is_in_place || !commands.is_empty() {
            filters.into_iter().for_each(|filter| draft.filter(filter));
            draft.is_once = true;
        }
        let canonical = ["find".to_owned()]
            .into_iter()
            .chain(words.iter().skip(1).map(|word| word.text.clone()));
        self.push(draft.finish(canonical.collect()))?;

        for ((command, moves), start) in
            commands.iter().flat_map(|command| starts.iter().map(move |start| (command, start)))
        {
            let found = match (start.as_match(), resolve(&state.folders, start).as_slice()) {
                (_, [folder]) if *moves => {
                    Word { text: folder.as_str().to_owned(), form: Form::Found }
                }
                (Some(_), _) => Word { text: start.text.clone(), form: Form::Found },
                (None, _) => Word::unknown("{}", false),
            };
            let fill = |word: &&Word| match word.known() {
                Some("{}") => found.clone(),
                _ if word.text.contains("{}") => Word::unknown(&word.shown(), false),
                _ => (*word).clone(),
            };
            let inner: Vec<_> = command.iter().map(fill).collect();
            self.spend(super::FUEL_PER_WORD)?;
            self.spend_on(&inner)?;
            let state =
                if *moves { state.for_child().moved(Vec::new()) } else { state.for_child() };
            self.nested(|this| this.invoke(&inner, state))?;
        }
        Ok(state.into())
    }
}

/// No test of `find` has a dot or a slash in it, so a glob with one cannot become a test.
fn may_be_several(word: &Word) -> bool {
    word.splits()
        || (word.form == Form::Glob
            && word.text.starts_with(['*', '?', '[', '-'])
            && !word.text.contains(['.', '/']))
}
