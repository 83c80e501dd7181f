//! A word of a command, once the shell has expanded it.

use std::borrow::Cow;

use super::state::Value;

const MAX_BRACE_WORDS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Word {
    /// For an unknown word, the part of it that comes before anything unknown.
    pub text: String,
    pub form: Form,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Form {
    Plain,
    Glob,
    /// Any path at or below `text`, as `find` passes them on.
    Found,
    /// `splits` if it may become any number of words.
    Unknown {
        source: String,
        splits: bool,
    },
}

/// One character after quotes and expansions, or something that stands for unknown ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Atom {
    /// Unquoted, so braces and wildcards are live.
    Bare(char),
    Quoted(char),
    /// From a variable that holds a glob's match.
    Wild(char),
    /// A pair of quotes, which makes a word even of nothing.
    Quotes,
    Unknown {
        splits: bool,
    },
}

impl Word {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), form: Form::Plain }
    }

    pub fn unknown(source: &str, splits: bool) -> Self {
        Self { text: String::new(), form: Form::Unknown { source: source.to_owned(), splits } }
    }

    /// The words that `atoms` become. `source` is how they were written.
    pub fn from_atoms(atoms: Vec<Atom>, source: &str) -> Vec<Self> {
        let (mut open, mut words) = (vec![atoms], Vec::new());
        while let Some(atoms) = open.pop() {
            match alternatives(&atoms) {
                Some(_) if atoms.len() > 4096 => return vec![Self::unknown(source, true)],
                Some(choices) => open.extend(choices.into_iter().rev()),
                None if atoms.is_empty() => {}
                None => words.push(Self::single(&atoms, source)),
            }
            if open.len() + words.len() > MAX_BRACE_WORDS {
                return vec![Self::unknown(source, true)];
            }
        }
        words
    }

    pub fn single(atoms: &[Atom], source: &str) -> Self {
        let mut word = Self { text: String::with_capacity(atoms.len()), form: Form::Plain };
        let closes = atoms.iter().any(|atom| matches!(atom, Atom::Bare(']') | Atom::Wild(']')));
        for atom in atoms {
            match *atom {
                Atom::Bare(c) | Atom::Wild(c) if matches!(c, '*' | '?') || (c == '[' && closes) => {
                    word.form = Form::Glob;
                    word.text.push(c);
                }
                Atom::Bare(c) | Atom::Quoted(c) | Atom::Wild(c) => word.text.push(c),
                Atom::Quotes => {}
                Atom::Unknown { .. } => {
                    let splits = |atom: &Atom| {
                        matches!(atom, Atom::Unknown { splits: true } | Atom::Bare('*' | '?' | '['))
                    };
                    word.form = Form::Unknown {
                        source: source.to_owned(),
                        splits: atoms.iter().any(splits),
                    };
                    break;
                }
            }
        }
        word
    }

    /// The text, if it is all there is to this word.
    pub fn known(&self) -> Option<&str> {
        (self.form == Form::Plain).then_some(&self.text)
    }

    pub fn splits(&self) -> bool {
        matches!(self.form, Form::Unknown { splits: true, .. })
    }

    /// What a loop's variable holds while it is at this word.
    pub fn as_match(&self) -> Option<Value> {
        match self.form {
            Form::Plain => Some(Value::Text(self.text.as_str().into())),
            Form::Glob => Some(Value::Match(self.text.as_str().into())),
            Form::Found | Form::Unknown { .. } => None,
        }
    }

    /// The same word without its first `prefix`, as the value in `--flag=value`.
    pub fn after(&self, prefix: &str) -> Self {
        Self {
            text: self.text.strip_prefix(prefix).unwrap_or_default().to_owned(),
            form: self.form.clone(),
        }
    }

    /// Quoted where need be, so that different commands never read the same.
    pub fn shown(&self) -> Cow<'_, str> {
        let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%~^".contains(c);
        match &self.form {
            Form::Unknown { source, .. } => source.into(),
            Form::Found => "{}".into(),
            Form::Plain if self.text.is_empty() || !self.text.chars().all(is_plain) => {
                format!("'{}'", self.text.replace('\'', r"'\''")).into()
            }
            Form::Plain | Form::Glob => self.text.as_str().into(),
        }
    }
}

/// The words that the first `{a,b}` makes of `atoms`. A range such as `{1..9}` is unknown.
fn alternatives(atoms: &[Atom]) -> Option<Vec<Vec<Atom>>> {
    // For each brace that is open: where it and its commas are, and whether it holds `..`.
    let mut open: Vec<(Vec<usize>, bool)> = Vec::new();
    for (index, atom) in atoms.iter().enumerate() {
        match (atom, open.last_mut()) {
            (Atom::Bare('{'), _) => open.push((vec![index], false)),
            (Atom::Bare(','), Some((marks, _))) => marks.push(index),
            (Atom::Bare('.'), Some((_, is_range))) => {
                *is_range |= atoms.get(index + 1) == Some(atom)
            }
            (Atom::Bare('}'), Some((marks, false)))
                if marks.len() == 1 && open_again(atoms, index) =>
            {
                return Some(vec![vec![Atom::Unknown { splits: true }]]);
            }
            (Atom::Bare('}'), Some(_)) => match open.pop()? {
                (marks, false) if marks.len() == 1 => {}
                (marks, _) if marks.len() == 1 || marks.len() > MAX_BRACE_WORDS => {
                    return Some(vec![vec![Atom::Unknown { splits: true }]]);
                }
                (mut marks, _) => {
                    let (before, after) = (atoms.get(..*marks.first()?)?, atoms.get(index + 1..)?);
                    marks.push(index);
                    let choice = |(from, to): (&usize, &usize)| {
                        Some([before, atoms.get(from + 1..*to)?, after].concat())
                    };
                    return marks.iter().zip(marks.iter().skip(1)).map(choice).collect();
                }
            },
            _ => {}
        }
    }
    None
}

/// Bash takes `{a}b,c}` for a list that starts at the first brace.
fn open_again(atoms: &[Atom], closed_at: usize) -> bool {
    let rest = atoms.iter().skip(closed_at + 1);
    rest.take_while(|atom| **atom != Atom::Bare('{')).any(|atom| *atom == Atom::Bare('}'))
}
