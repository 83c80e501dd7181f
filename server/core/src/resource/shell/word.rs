//! The words of a command, after the shell has expanded them.

use std::borrow::Cow;

use super::state::VariableValue;

/// The most words that brace expansion may produce. Beyond this, the word is treated as unknown.
const MAX_BRACE_WORDS: usize = 64;

/// One word of a command, after expansion.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Word {
    /// The word's text. For an unknown word, this is the known text before the first unknown part.
    pub text: String,
    pub form: WordForm,
}

/// How much is known about a word before the command runs.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum WordForm {
    /// The word is exactly its text.
    Literal,
    /// The shell replaces the word with the paths that match it.
    Glob,
    /// The word is any path at or below its text, as when `find` passes a result to a command.
    FindResult,
    /// The word cannot be known. `source` is how it was written, and `splits` is set if it may
    /// become any number of words.
    Unknown { source: String, splits: bool },
}

/// One character of a word after quote removal and expansion, or a marker for text that is not
/// known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WordAtom {
    /// An unquoted character, so braces and wildcards have their special meaning.
    Unquoted(char),
    Quoted(char),
    /// A character of a glob, from a variable that holds one of the glob's matches.
    FromGlob(char),
    /// A pair of quotes. Even empty quotes produce a word.
    Quotes,
    Unknown {
        splits: bool,
    },
}

impl Word {
    pub fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), form: WordForm::Literal }
    }

    pub fn unknown(source: &str, splits: bool) -> Self {
        Self { text: String::new(), form: WordForm::Unknown { source: source.to_owned(), splits } }
    }

    /// Expands the braces in `atoms`, and returns the resulting words. `source` is how the atoms
    /// were written.
    pub fn from_atoms(atoms: Vec<WordAtom>, source: &str) -> Vec<Self> {
        let mut pending = vec![atoms];
        let mut words = Vec::new();
        while let Some(atoms) = pending.pop() {
            match expand_first_braces(&atoms) {
                Some(_) if atoms.len() > 4096 => return vec![Self::unknown(source, true)],
                Some(choices) => pending.extend(choices.into_iter().rev()),
                None if atoms.is_empty() => {}
                None => words.push(Self::single(&atoms, source)),
            }
            if pending.len() + words.len() > MAX_BRACE_WORDS {
                return vec![Self::unknown(source, true)];
            }
        }
        words
    }

    /// Makes one word from `atoms`, without brace expansion.
    pub fn single(atoms: &[WordAtom], source: &str) -> Self {
        let mut word = Self { text: String::with_capacity(atoms.len()), form: WordForm::Literal };
        let closes = atoms
            .iter()
            .any(|atom| matches!(atom, WordAtom::Unquoted(']') | WordAtom::FromGlob(']')));
        for atom in atoms {
            match *atom {
                WordAtom::Unquoted(c) | WordAtom::FromGlob(c)
                    if matches!(c, '*' | '?') || (c == '[' && closes) =>
                {
                    word.form = WordForm::Glob;
                    word.text.push(c);
                }
                WordAtom::Unquoted(c) | WordAtom::Quoted(c) | WordAtom::FromGlob(c) => {
                    word.text.push(c)
                }
                WordAtom::Quotes => {}
                WordAtom::Unknown { .. } => {
                    let splits = |atom: &WordAtom| {
                        matches!(
                            atom,
                            WordAtom::Unknown { splits: true }
                                | WordAtom::Unquoted('*' | '?' | '[')
                        )
                    };
                    word.form = WordForm::Unknown {
                        source: source.to_owned(),
                        splits: atoms.iter().any(splits),
                    };
                    break;
                }
            }
        }
        word
    }

    /// Returns the word's text, if the word is a literal.
    pub fn as_literal(&self) -> Option<&str> {
        (self.form == WordForm::Literal).then_some(&self.text)
    }

    pub fn may_split(&self) -> bool {
        matches!(self.form, WordForm::Unknown { splits: true, .. })
    }

    /// Returns the value of a variable that is set to this word, as in a `for` loop. Returns `None`
    /// if the value cannot be known.
    pub fn to_variable_value(&self) -> Option<VariableValue> {
        match self.form {
            WordForm::Literal => Some(VariableValue::Text(self.text.as_str().into())),
            WordForm::Glob => Some(VariableValue::GlobMatch(self.text.as_str().into())),
            WordForm::FindResult | WordForm::Unknown { .. } => None,
        }
    }

    /// Returns this word without `prefix`, such as the value in `--flag=value`. The text is empty
    /// if the word does not start with `prefix`.
    pub fn without_prefix(&self, prefix: &str) -> Self {
        Self {
            text: self.text.strip_prefix(prefix).unwrap_or_default().to_owned(),
            form: self.form.clone(),
        }
    }

    /// Returns the word for display. It is quoted where necessary, so that different commands never
    /// look the same.
    pub fn display(&self) -> Cow<'_, str> {
        let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%~^".contains(c);
        match &self.form {
            WordForm::Unknown { source, .. } => source.into(),
            WordForm::FindResult => "{}".into(),
            WordForm::Literal if self.text.is_empty() || !self.text.chars().all(is_plain) => {
                format!("'{}'", self.text.replace('\'', r"'\''")).into()
            }
            WordForm::Literal | WordForm::Glob => self.text.as_str().into(),
        }
    }
}

/// Expands the first `{a,b}` in `atoms`. Returns `None` if there is none. A range such as `{1..9}`
/// expands to an unknown word.
fn expand_first_braces(atoms: &[WordAtom]) -> Option<Vec<Vec<WordAtom>>> {
    // For each open brace: the positions of the brace and its commas, and whether it contains `..`.
    let mut open: Vec<(Vec<usize>, bool)> = Vec::new();
    for (index, atom) in atoms.iter().enumerate() {
        match (atom, open.last_mut()) {
            (WordAtom::Unquoted('{'), _) => open.push((vec![index], false)),
            (WordAtom::Unquoted(','), Some((separators, _))) => separators.push(index),
            (WordAtom::Unquoted('.'), Some((_, is_range))) => {
                *is_range |= atoms.get(index + 1) == Some(atom)
            }
            (WordAtom::Unquoted('}'), Some((separators, false)))
                if separators.len() == 1 && has_later_closing_brace(atoms, index) =>
            {
                return Some(vec![vec![WordAtom::Unknown { splits: true }]]);
            }
            (WordAtom::Unquoted('}'), Some(_)) => match open.pop()? {
                (separators, false) if separators.len() == 1 => {}
                (separators, _) if separators.len() == 1 || separators.len() > MAX_BRACE_WORDS => {
                    return Some(vec![vec![WordAtom::Unknown { splits: true }]]);
                }
                (mut separators, _) => {
                    let (before, after) =
                        (atoms.get(..*separators.first()?)?, atoms.get(index + 1..)?);
                    separators.push(index);
                    let choice = |(from, to): (&usize, &usize)| {
                        Some([before, atoms.get(from + 1..*to)?, after].concat())
                    };
                    return separators.iter().zip(separators.iter().skip(1)).map(choice).collect();
                }
            },
            _ => {}
        }
    }
    None
}

/// Returns whether another `}` follows before any `{`. Bash treats `{a}b,c}` as one list that
/// starts at the first brace.
fn has_later_closing_brace(atoms: &[WordAtom], closed_at: usize) -> bool {
    let rest = atoms.iter().skip(closed_at + 1);
    rest.take_while(|atom| **atom != WordAtom::Unquoted('{'))
        .any(|atom| *atom == WordAtom::Unquoted('}'))
}
