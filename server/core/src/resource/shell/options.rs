//! Sorts a command's words into subcommands, flags and operands, as `getopt` would.

use std::ops::Bound;

use super::catalogue::{Catalogue, Entry, Flag, Role, Traits, UNKNOWN};
use super::word::{Form, Word};
use crate::mistake::excerpt;

pub(super) struct Sorted<'a> {
    /// The program and its subcommands.
    pub name: Vec<String>,
    pub entry: &'a Entry,
    /// What the flags add to the entry's own traits.
    pub traits: Traits,
    pub values: Vec<(Role, Word)>,
    pub operands: Vec<&'a Word>,
    /// The words that are not part of the name, with those before the last subcommand at the end.
    pub others: Vec<&'a Word>,
    /// The command that a wrapper runs.
    pub inner: &'a [Word],
    pub doubt: Option<String>,
    /// How many operands follow a long flag that is not listed, and so may be its value.
    pub maybe_values: usize,
    rest: &'a [Word],
    /// A flag that is not listed may have taken the next word as its value.
    pub unlisted: Option<&'a Word>,
}

impl<'a> Sorted<'a> {
    pub fn new(catalogue: &'a Catalogue, program: &str, arguments: &'a [Word]) -> Self {
        let mut sorted = Self {
            name: vec![program.to_owned()],
            entry: catalogue.entry(program).unwrap_or(&UNKNOWN),
            traits: Traits::default(),
            values: Vec::new(),
            operands: Vec::new(),
            others: Vec::new(),
            inner: &[],
            doubt: None,
            maybe_values: 0,
            rest: arguments,
            unlisted: None,
        };
        let (mut early, mut has_flags) = (Vec::new(), true);
        let mut parent = Some(program.to_owned()).filter(|name| catalogue.is_parent(name));
        while let [word, rest @ ..] = sorted.rest {
            let from_here = std::mem::replace(&mut sorted.rest, rest);
            let longer =
                parent.as_ref().zip(word.known()).map(|(parent, word)| format!("{parent} {word}"));
            if let Some(name) =
                longer.filter(|name| catalogue.entry(name).is_some() || catalogue.is_parent(name))
            {
                sorted
                    .unlisted
                    .take()
                    .inspect(|flag| sorted.unsure(flag, "is not a flag that the gate knows there"));
                sorted.name.push(word.text.clone());
                sorted.entry = catalogue.entry(&name).unwrap_or(&UNKNOWN);
                early.append(&mut sorted.others);
                parent = Some(name).filter(|name| catalogue.is_parent(name));
                continue;
            }
            sorted.others.push(word);
            if has_flags && sorted.may_be_any_flag(word, parent.is_some()) {
                sorted.unsure(word, "cannot be known, and may be a flag");
            }
            if has_flags && word.known() == Some("--") {
                (has_flags, parent) = (false, None);
            } else if has_flags && word.text.len() > 1 && word.text.starts_with('-') {
                sorted.flag(word);
            } else if sorted.entry.operands.get(sorted.operands.len()) == Some(&Role::Command) {
                (sorted.inner, sorted.rest) = (from_here, &[]);
                sorted.others.extend(rest);
            } else {
                sorted.operands.push(word);
                has_flags &= !sorted.entry.traits.is_ordered;
                parent = None;
            }
        }
        sorted.others.append(&mut early);
        sorted
    }

    fn unsure(&mut self, word: &Word, what: &str) {
        self.doubt.get_or_insert_with(|| format!("`{}` {what}", excerpt(&word.shown())));
    }

    /// Whether `word` may turn out to be a flag that matters.
    fn may_be_any_flag(&self, word: &Word, has_subcommands: bool) -> bool {
        let mut flags = self.entry.flags.values();
        match word.form {
            Form::Plain | Form::Found => false,
            // A file can be named like a flag. That matters where a flag can run or write things.
            Form::Glob => {
                let is_risky = |flag: &Flag| {
                    flag.traits.is_unsure
                        || flag.traits.is_in_place
                        || flag.traits.class.is_some()
                        || flag
                            .values
                            .iter()
                            .any(|role| matches!(role, Role::Write | Role::Sed | Role::Awk))
                };
                word.text.starts_with(['*', '?', '[', '-'])
                    && !word.text.contains('/')
                    && flags.any(is_risky)
            }
            Form::Unknown { splits, .. } => {
                let is_settled =
                    word.text.strip_prefix('-').map_or(!word.text.is_empty(), |flag| {
                        flag.starts_with('-') && flag.contains('=')
                    });
                let is_inert = !has_subcommands
                    && !self.entry.traits.is_strict
                    && self.entry.operands == [Role::Text]
                    && flags.all(Flag::is_harmless);
                (splits || !is_settled) && !is_inert
            }
        }
    }

    fn flag(&mut self, word: &'a Word) {
        let entry = self.entry;
        let (name, has_value) =
            word.text.split_once('=').map_or((&*word.text, false), |(name, _)| (name, true));
        let value = has_value.then(|| word.after(name).after("="));
        match entry.flags.get(name) {
            Some(flag) if name.len() > 2 => self.take(flag, value),
            _ if name.starts_with("--") => {
                // Many programs take any unambiguous start of a long flag.
                let longer = entry.flags.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
                if longer
                    .take_while(|(known, _)| known.starts_with(name))
                    .any(|(_, flag)| !flag.is_harmless())
                {
                    self.unsure(word, "may be short for a flag that matters");
                }
                self.not_listed(word);
                let next =
                    self.rest.first().filter(|next| !has_value && !next.text.starts_with('-'));
                self.maybe_values += usize::from(next.is_some());
                self.values.extend(value.map(|value| (Role::Mention, value)));
            }
            _ => self.cluster(word),
        }
    }

    /// `-abc`, where the first letter that takes a value takes the rest.
    fn cluster(&mut self, word: &'a Word) {
        let entry = self.entry;
        for (index, letter) in word.text.char_indices().skip(1) {
            match entry.flags.get(&format!("-{letter}")) {
                Some(flag) if flag.values.is_empty() => self.traits.add(flag.traits),
                Some(flag) => {
                    let value =
                        word.after(word.text.get(..index + letter.len_utf8()).unwrap_or_default());
                    return self.take(flag, Some(value).filter(|value| value.known() != Some("")));
                }
                None if letter.is_ascii_digit() => {}
                None => self.not_listed(word),
            }
        }
        // An unlisted letter may have a path joined to it.
        if let Some(at) = word.text.find(['/', '.', '~', '=']).and_then(|at| word.text.get(..at)) {
            self.values.push((Role::Mention, word.after(at)));
        }
    }

    fn not_listed(&mut self, word: &'a Word) {
        self.unlisted = Some(word);
        if self.entry.traits.is_strict {
            self.unsure(word, "is not a flag that the gate knows there");
        }
    }

    fn take(&mut self, flag: &Flag, mut joined: Option<Word>) {
        self.traits.add(flag.traits);
        for role in &flag.values {
            let value = match (joined.take(), self.rest) {
                (Some(value), _) => value,
                (None, [next, rest @ ..]) if !flag.traits.is_joined => {
                    self.rest = rest;
                    self.others.push(next);
                    if self.may_be_any_flag(next, false)
                        && (next.splits() || next.form == Form::Glob)
                    {
                        self.unsure(next, "may be several words");
                    }
                    // Its other matches would be operands.
                    if let (Form::Glob, Some(more)) = (&next.form, self.entry.repeated()) {
                        self.values.push((more, next.clone()));
                    }
                    next.clone()
                }
                (None, _) => return,
            };
            self.values.push((*role, value));
        }
    }
}

impl Flag {
    fn is_harmless(&self) -> bool {
        self.traits == Traits::default() && self.values.iter().all(|role| *role == Role::Text)
    }
}

impl Entry {
    /// The role of any number of operands. `None` for a wrapper, whose operands are a command.
    pub fn repeated(&self) -> Option<Role> {
        let mut roles = self.operands.iter().copied().filter(|role| *role != Role::Destination);
        roles.next_back().filter(|role| *role != Role::Command)
    }
}
