//! Quotes, variables and substitutions within one word.
//!
//! The library's own grammar for words takes exponential time on nested brackets, so this reads
//! them in one pass, and asks the library only where a `$(` ends.

use std::str::Chars;

use brush_parser::ast::{Command, CompoundCommand, Program};

use super::state::{State, Value};
use super::word::{Atom, Word};
use super::{Analysis, Invalid};

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Nothing,
    DoubleQuotes,
    /// Like double quotes, in which a double quote is only a character.
    HereDocument,
}

/// A word that is being read.
struct Scan<'a> {
    source: &'a str,
    rest: Chars<'a>,
    within: Within,
    atoms: Vec<Atom>,
}

impl<'a> Scan<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.as_str().strip_prefix(prefix).map(|rest| self.rest = rest.chars()).is_some()
    }

    fn until(&mut self, end: char) -> Option<&'a str> {
        let (inside, rest) = self.rest.as_str().split_once(end)?;
        self.rest = rest.chars();
        Some(inside)
    }

    fn quoted(&mut self, text: &str) {
        self.atoms.extend(text.chars().map(Atom::Quoted));
    }

    fn unknown(&mut self) {
        self.atoms.push(Atom::Unknown { splits: self.within == Within::Nothing });
    }
}

impl Analysis<'_> {
    /// The words that `source` becomes. Commands inside it are analysed on the way.
    pub(super) fn expand(&mut self, source: &str, state: &mut State) -> Result<Vec<Word>, Invalid> {
        let words = Word::from_atoms(self.scan(source, Within::Nothing, state)?, source);
        self.spend_on(&words)?;
        Ok(words)
    }

    /// The value of an assignment, which is neither split nor matched against files.
    pub(super) fn value(
        &mut self,
        source: &str,
        state: &mut State,
    ) -> Result<Option<Value>, Invalid> {
        let mut atoms = self.scan(source, Within::Nothing, state)?;
        let is_sum = source.starts_with("$((") && source.ends_with("))") && atoms.len() == 1;
        // Here the shell also expands `~` after a colon.
        let has_home = atoms.windows(2).any(|pair| pair == [Atom::Bare(':'), Atom::Bare('~')]);
        for atom in &mut atoms {
            if let Atom::Bare(c) = *atom {
                *atom = Atom::Quoted(c);
            }
        }
        Ok(if is_sum {
            Some(Value::Number)
        } else {
            Word::single(&atoms, source).as_match().filter(|_| !has_home)
        })
    }

    pub(super) fn here_document(&mut self, body: &str, state: &mut State) -> Result<(), Invalid> {
        if body.contains("\\\n") {
            self.unsure(body, "joins lines, which may move the end of the here-document")?;
        }
        self.scan(body, Within::HereDocument, state).map(drop)
    }

    /// Arithmetic evaluates the text of each variable in it, and that text can run commands.
    pub(super) fn arithmetic(&mut self, source: &str, state: &mut State) -> Result<(), Invalid> {
        let is_variable =
            |text: &str| text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let is_counted = |after: &str| {
            is_variable(after.trim_start_matches('{')) || after.starts_with(['?', '#'])
        };
        let mut is_plain =
            !source.contains(['[', '`', '\\', '\'']) && source.split('$').skip(1).all(is_counted);
        // `i = 0` needs no earlier value.
        let assigned =
            source.split_once('=').filter(|(_, value)| value.trim().parse::<i64>().is_ok());
        for name in source.split(|c| !is_name_part(c)).filter(|word| is_variable(word)) {
            is_plain &= state.get(name).is_some_and(Value::is_number)
                || assigned.is_some_and(|(to, _)| to.trim() == name);
            self.check_variable(name, false)?;
            state.set(name, is_plain.then_some(Value::Number));
        }
        if !is_plain {
            self.unsure(
                source,
                "is arithmetic on text that cannot be known, which can run commands",
            )?;
            self.nested(|this| this.scan(source, Within::HereDocument, state))?;
        }
        Ok(())
    }

    fn scan(
        &mut self,
        source: &str,
        within: Within,
        state: &mut State,
    ) -> Result<Vec<Atom>, Invalid> {
        self.spend(source.len())?;
        let mut scan =
            Scan { source, rest: source.chars(), within, atoms: Vec::with_capacity(source.len()) };
        // `~+` and `~-` are folders that the shell has been in.
        if within == Within::Nothing
            && source.strip_prefix('~').is_some_and(|rest| {
                rest.starts_with(|c: char| "+-".contains(c) || c.is_ascii_digit())
            })
        {
            scan.atoms.push(Atom::Unknown { splits: false });
        }
        let mut is_understood = true;
        while is_understood && let Some(c) = scan.rest.next() {
            match (c, scan.within) {
                ('\\', within) => match scan.rest.next() {
                    Some('\n') => {}
                    Some(c)
                        if within == Within::Nothing
                            || "$`\\".contains(c)
                            || (c, within) == ('"', Within::DoubleQuotes) =>
                    {
                        scan.atoms.push(Atom::Quoted(c));
                    }
                    c => scan.atoms.extend(['\\'].into_iter().chain(c).map(Atom::Quoted)),
                },
                ('\'', Within::Nothing) => {
                    scan.atoms.push(Atom::Quotes);
                    is_understood = scan.until('\'').map(|text| scan.quoted(text)).is_some();
                }
                ('"', Within::Nothing) => scan.within = Within::DoubleQuotes,
                ('"', Within::DoubleQuotes) => {
                    scan.within = Within::Nothing;
                    scan.atoms.push(Atom::Quotes);
                }
                ('`', _) => is_understood = self.backquotes(&mut scan, state)?,
                ('$', _) => is_understood = self.dollar(&mut scan, state)?,
                // The library took this for part of a word, and a shell may not.
                (' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')', Within::Nothing) => {
                    is_understood = false
                }
                (c, Within::Nothing) => scan.atoms.push(Atom::Bare(c)),
                (c, _) => scan.atoms.push(Atom::Quoted(c)),
            }
        }
        if !is_understood || scan.within != within {
            self.unsure(source, "expands in a way that the gate does not follow")?;
            scan.atoms.push(Atom::Unknown { splits: true });
        }
        Ok(scan.atoms)
    }

    /// False if what follows the `$` is not understood.
    fn dollar(&mut self, scan: &mut Scan<'_>, state: &mut State) -> Result<bool, Invalid> {
        let rest = scan.rest.as_str();
        if scan.eat("((") {
            let mut depth = 0;
            let closes = |c| {
                depth += i32::from(c == '(') - i32::from(c == ')');
                depth < 0
            };
            let Some((sum, after)) = scan.rest.as_str().split_once(closes) else {
                return Ok(false);
            };
            scan.rest = after.chars();
            scan.atoms.push(Atom::Unknown { splits: false });
            self.arithmetic(sum, state)?;
            return Ok(scan.eat(")"));
        }
        match rest.chars().next() {
            Some('(') => return self.substitution(scan, state),
            Some('{') => return self.braced(scan, state),
            Some('[' | '\\') if !rest.starts_with("\\\\") && !rest.starts_with("\\\"") => {
                return Ok(false);
            }
            Some('\'' | '"') if scan.within == Within::Nothing => return Ok(self.c_string(scan)),
            Some('?' | '$' | '#') => {
                scan.rest.next();
                scan.atoms.push(Atom::Unknown { splits: false });
            }
            Some('@' | '*' | '!' | '-' | '0'..='9') => {
                scan.rest.next();
                scan.atoms.push(Atom::Unknown { splits: true });
            }
            _ => match split_name(rest) {
                Some((name, after)) => {
                    scan.rest = after.chars();
                    self.variable(name, scan, state)?;
                }
                None => scan.quoted("$"),
            },
        }
        Ok(true)
    }

    /// `$'…'`, with only the escapes on which no two shells disagree about its end.
    fn c_string(&self, scan: &mut Scan<'_>) -> bool {
        let Some(text) = scan.eat("'").then(|| scan.until('\'')).flatten() else { return false };
        let text = text.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r");
        scan.atoms.push(Atom::Quotes);
        scan.quoted(&text);
        !text.contains('\\') && !self.is_plain_sh
    }

    fn variable(&mut self, name: &str, scan: &mut Scan<'_>, state: &State) -> Result<(), Invalid> {
        let is_quoted = scan.within != Within::Nothing;
        let is_one_word = |text: &str| {
            is_quoted || !text.contains(|c: char| c.is_whitespace() || "*?[\\".contains(c))
        };
        let is_first = scan.atoms.iter().all(|atom| *atom == Atom::Quotes);
        let before = scan.atoms.len();
        match (state.get(name), name, &*state.folders) {
            (Some(Value::Text(text)), ..) if is_one_word(text) => scan.quoted(text),
            (Some(Value::Match(glob)), ..) if is_quoted => {
                scan.atoms.extend(glob.chars().map(Atom::Wild))
            }
            (Some(Value::Number), ..) => scan.atoms.push(Atom::Unknown { splits: false }),
            (None, "HOME", _) if is_first => scan.quoted("~"),
            (None, "PWD", [folder])
                if is_first && folder.as_str().starts_with('/') && is_one_word(folder.as_str()) =>
            {
                scan.quoted(folder.as_str());
            }
            (value, ..) => {
                if value.is_none() && self.catalogue.is_secret(name) {
                    self.unsure(scan.source, "may hold a secret")?;
                }
                scan.unknown();
            }
        }
        self.spend(scan.atoms.len() - before)
    }

    /// `${name}`, and the forms that only trim it or give it a plain default.
    fn braced(&mut self, scan: &mut Scan<'_>, state: &State) -> Result<bool, Invalid> {
        scan.eat("{");
        let Some(inside) = scan.until('}') else { return Ok(false) };
        let Some((name, operation)) = split_name(inside.strip_prefix('#').unwrap_or(inside)) else {
            return Ok(false);
        };
        if name == inside {
            self.variable(name, scan, state)?;
            return Ok(true);
        }
        scan.unknown();
        let operation = ["[0]", "[1]", "[2]", "[@]", "[*]"]
            .iter()
            .find_map(|index| operation.strip_prefix(index))
            .unwrap_or(operation);
        scan.atoms.extend(inside.contains('@').then_some(Atom::Unknown { splits: true }));
        let is_harmless = operation.is_empty()
            || [":-", ":+", "-", "+", "#", "%", "/", "^", ","]
                .iter()
                .any(|start| operation.starts_with(start));
        Ok(is_harmless
            && !operation.contains(['$', '`', '\\', '\'', '"', '{', '(', '['])
            && !self.catalogue.is_secret(name))
    }

    /// A substitution ends at the first `)` that makes it a whole subshell.
    fn substitution(&mut self, scan: &mut Scan<'_>, state: &State) -> Result<bool, Invalid> {
        if scan.eat("(pwd)") {
            self.variable("PWD", scan, state)?;
            return Ok(true);
        }
        let rest = scan.rest.as_str();
        for (text, after) in
            rest.match_indices(')').filter_map(|(at, _)| rest.split_at_checked(at + 1))
        {
            if let Some(program) = self.parse(text)? {
                self.nested(|this| this.program_text(&program, state.clone()))?;
                scan.rest = after.chars();
                scan.unknown();
                return Ok(is_one_subshell(&program));
            }
        }
        Ok(false)
    }

    fn backquotes(&mut self, scan: &mut Scan<'_>, state: &State) -> Result<bool, Invalid> {
        let Some(text) = scan.until('`') else { return Ok(false) };
        scan.unknown();
        self.nested(|this| this.script(text, state.clone()))?;
        // Shells take a layer of backslashes off first, and not all in the same way.
        Ok(!text.contains('\\'))
    }
}

fn is_one_subshell(program: &Program) -> bool {
    let mut lists = program.complete_commands.iter().flat_map(|list| &list.0).map(|item| &item.0);
    matches!((lists.next(), lists.next()), (Some(list), None)
        if list.additional.is_empty()
            && matches!(list.first.seq.as_slice(), [Command::Compound(CompoundCommand::Subshell(_), None)]))
}

fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The name that `text` starts with, and the rest.
pub(super) fn split_name(text: &str) -> Option<(&str, &str)> {
    let length = text.find(|c| !is_name_part(c)).unwrap_or(text.len());
    text.split_at_checked(length).filter(|_| length > 0)
}
