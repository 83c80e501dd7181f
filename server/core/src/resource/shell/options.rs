//! Splits a command's words into subcommands, flags and operands, as `getopt` would.

use std::ops::Bound;

use super::catalogue::Catalogue;
use super::program_spec::{FlagSpec, OperandRole, ProgramSpec, ProgramTraits, UNKNOWN_PROGRAM};
use super::word::{Word, WordForm};
use crate::diagnostic::excerpt;

/// The words of one command, parsed with the help of the program's catalogue entry.
pub(super) struct ParsedArguments<'a> {
    /// The program and its subcommands.
    pub name: Vec<String>,
    pub spec: &'a ProgramSpec,
    /// The traits that the flags add to the program's own.
    pub flag_traits: ProgramTraits,
    /// The values of the flags, each with its role.
    pub flag_values: Vec<(OperandRole, Word)>,
    pub operands: Vec<&'a Word>,
    /// The words that are not part of `name`. Those that came before the last subcommand are moved
    /// to the end.
    pub other_words: Vec<&'a Word>,
    /// The command that this program runs, if it is a wrapper such as `timeout`.
    pub wrapped_command: &'a [Word],
    /// The first reason why the words could not be parsed with certainty.
    pub undetermined: Option<String>,
    /// The number of operands that directly follow an unlisted long flag, and so may really be its
    /// value.
    pub possible_flag_values: usize,
    /// The words that are still to be parsed.
    rest: &'a [Word],
    /// The latest flag that the catalogue does not list. It may have taken the next word as its
    /// value.
    pub unlisted_flag: Option<&'a Word>,
}

impl<'a> ParsedArguments<'a> {
    pub fn parse(catalogue: &'a Catalogue, program: &str, arguments: &'a [Word]) -> Self {
        let mut parsed = Self {
            name: vec![program.to_owned()],
            spec: catalogue.program(program).unwrap_or(&UNKNOWN_PROGRAM),
            flag_traits: ProgramTraits::default(),
            flag_values: Vec::new(),
            operands: Vec::new(),
            other_words: Vec::new(),
            wrapped_command: &[],
            undetermined: None,
            possible_flag_values: 0,
            rest: arguments,
            unlisted_flag: None,
        };
        let mut before_subcommand = Vec::new();
        let mut accepts_flags = true;
        let mut parent = Some(program.to_owned()).filter(|name| catalogue.has_subcommands(name));
        while let [word, rest @ ..] = parsed.rest {
            let from_here = std::mem::replace(&mut parsed.rest, rest);
            let longer = parent
                .as_ref()
                .zip(word.as_literal())
                .map(|(parent, word)| format!("{parent} {word}"));
            if let Some(name) = longer
                .filter(|name| catalogue.program(name).is_some() || catalogue.has_subcommands(name))
            {
                if let Some(flag) = parsed.unlisted_flag.take() {
                    parsed.mark_undetermined(
                        flag,
                        "is not a flag that the gate knows for this command",
                    );
                }
                parsed.name.push(word.text.clone());
                parsed.spec = catalogue.program(&name).unwrap_or(&UNKNOWN_PROGRAM);
                before_subcommand.append(&mut parsed.other_words);
                parent = Some(name).filter(|name| catalogue.has_subcommands(name));
                continue;
            }
            parsed.other_words.push(word);
            if accepts_flags && parsed.may_expand_to_flag(word, parent.is_some()) {
                parsed.mark_undetermined(word, "cannot be known, and may be a flag");
            }
            if accepts_flags && word.as_literal() == Some("--") {
                (accepts_flags, parent) = (false, None);
            } else if accepts_flags && word.text.len() > 1 && word.text.starts_with('-') {
                parsed.parse_flag(word);
            } else if parsed.spec.operands.get(parsed.operands.len()) == Some(&OperandRole::Command)
            {
                (parsed.wrapped_command, parsed.rest) = (from_here, &[]);
                parsed.other_words.extend(rest);
            } else {
                parsed.operands.push(word);
                accepts_flags &= !parsed.spec.traits.flags_end_at_operand;
                parent = None;
            }
        }
        parsed.other_words.append(&mut before_subcommand);
        parsed
    }

    fn mark_undetermined(&mut self, word: &Word, problem: &str) {
        self.undetermined
            .get_or_insert_with(|| format!("`{}` {problem}", excerpt(&word.display())));
    }

    /// Returns whether `word` may expand to a flag that changes what the command does.
    fn may_expand_to_flag(&self, word: &Word, has_subcommands: bool) -> bool {
        let mut flags = self.spec.flags.values();
        match word.form {
            WordForm::Literal | WordForm::FindResult => false,
            // A glob can match a file that is named like a flag. That matters if one of the
            // program's flags can run or write things.
            WordForm::Glob => {
                let is_risky = |flag: &FlagSpec| {
                    flag.traits.is_undetermined
                        || flag.traits.is_in_place
                        || flag.traits.class.is_some()
                        || flag.values.iter().any(|role| {
                            matches!(role, OperandRole::Write | OperandRole::Sed | OperandRole::Awk)
                        })
                };
                word.text.starts_with(['*', '?', '[', '-'])
                    && !word.text.contains('/')
                    && flags.any(is_risky)
            }
            WordForm::Unknown { splits, .. } => {
                let is_settled =
                    word.text.strip_prefix('-').map_or(!word.text.is_empty(), |flag| {
                        flag.starts_with('-') && flag.contains('=')
                    });
                let is_inert = !has_subcommands
                    && !self.spec.traits.is_strict
                    && self.spec.operands == [OperandRole::Text]
                    && flags.all(FlagSpec::is_harmless);
                (splits || !is_settled) && !is_inert
            }
        }
    }

    /// Parses a word that starts with `-`.
    fn parse_flag(&mut self, word: &'a Word) {
        let spec = self.spec;
        let (name, has_value) =
            word.text.split_once('=').map_or((&*word.text, false), |(name, _)| (name, true));
        let value = has_value.then(|| word.without_prefix(name).without_prefix("="));
        match spec.flags.get(name) {
            Some(flag) if name.len() > 2 => self.take_flag_values(flag, value),
            _ if name.starts_with("--") => {
                // Many programs accept any unambiguous prefix of a long flag.
                let longer = spec.flags.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
                if longer
                    .take_while(|(known, _)| known.starts_with(name))
                    .any(|(_, flag)| !flag.is_harmless())
                {
                    self.mark_undetermined(
                        word,
                        "may be an abbreviation of a flag that changes what the command does",
                    );
                }
                self.record_unlisted_flag(word);
                let next =
                    self.rest.first().filter(|next| !has_value && !next.text.starts_with('-'));
                self.possible_flag_values += usize::from(next.is_some());
                self.flag_values.extend(value.map(|value| (OperandRole::Mention, value)));
            }
            _ => self.parse_short_flags(word),
        }
    }

    /// Parses a group of short flags such as `-abc`. The first flag that takes a value uses the
    /// rest of the word as that value.
    fn parse_short_flags(&mut self, word: &'a Word) {
        let spec = self.spec;
        for (index, letter) in word.text.char_indices().skip(1) {
            match spec.flags.get(&format!("-{letter}")) {
                Some(flag) if flag.values.is_empty() => self.flag_traits.merge(flag.traits),
                Some(flag) => {
                    let value = word.without_prefix(
                        word.text.get(..index + letter.len_utf8()).unwrap_or_default(),
                    );
                    return self.take_flag_values(
                        flag,
                        Some(value).filter(|value| value.as_literal() != Some("")),
                    );
                }
                None if letter.is_ascii_digit() => {}
                None => self.record_unlisted_flag(word),
            }
        }
        // An unlisted flag may be followed by a path in the same word.
        if let Some(at) = word.text.find(['/', '.', '~', '=']).and_then(|at| word.text.get(..at)) {
            self.flag_values.push((OperandRole::Mention, word.without_prefix(at)));
        }
    }

    fn record_unlisted_flag(&mut self, word: &'a Word) {
        self.unlisted_flag = Some(word);
        if self.spec.traits.is_strict {
            self.mark_undetermined(word, "is not a flag that the gate knows for this command");
        }
    }

    /// Applies `flag` and consumes its values. `joined` is a value that was in the same word as the
    /// flag.
    fn take_flag_values(&mut self, flag: &FlagSpec, mut joined: Option<Word>) {
        self.flag_traits.merge(flag.traits);
        for role in &flag.values {
            let value = match (joined.take(), self.rest) {
                (Some(value), _) => value,
                (None, [next, rest @ ..]) if !flag.traits.needs_joined_value => {
                    self.rest = rest;
                    self.other_words.push(next);
                    if self.may_expand_to_flag(next, false)
                        && (next.may_split() || next.form == WordForm::Glob)
                    {
                        self.mark_undetermined(next, "may expand to several words");
                    }
                    // If the glob matches several files, all but the first become operands.
                    if let (WordForm::Glob, Some(more)) = (&next.form, self.spec.repeated_role()) {
                        self.flag_values.push((more, next.clone()));
                    }
                    next.clone()
                }
                (None, _) => return,
            };
            self.flag_values.push((*role, value));
        }
    }
}
