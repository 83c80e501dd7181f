//! Expands the quotes, variables and substitutions within one shell word.
//!
//! The word grammar of `brush-parser` takes exponential time on nested brackets. This module
//! therefore scans a word in one pass, and uses the library only to find where a `$(` ends.

use std::str::Chars;

use brush_parser::ast::{Command, CompoundCommand, Program};

use super::state::{ShellState, VariableValue};
use super::word::{Word, WordAtom};
use super::{InvalidArguments, ShellAnalyzer};

/// The kind of quotes that the scanner is inside.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Unquoted,
    DoubleQuotes,
    /// Like double quotes, except that `"` is an ordinary character.
    HereDocument,
}

/// The state of the scan over one word.
struct WordScanner<'a> {
    source: &'a str,
    rest: Chars<'a>,
    quoting: Quoting,
    atoms: Vec<WordAtom>,
}

impl<'a> WordScanner<'a> {
    /// Consumes `prefix` if the remaining text starts with it, and returns whether it did.
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.as_str().strip_prefix(prefix) else { return false };
        self.rest = rest.chars();
        true
    }

    /// Consumes the text up to and including `end`, and returns the text before `end`.
    fn take_until(&mut self, end: char) -> Option<&'a str> {
        let (inside, rest) = self.rest.as_str().split_once(end)?;
        self.rest = rest.chars();
        Some(inside)
    }

    fn push_quoted(&mut self, text: &str) {
        self.atoms.extend(text.chars().map(WordAtom::Quoted));
    }

    fn push_unknown(&mut self) {
        self.atoms.push(WordAtom::Unknown { splits: self.quoting == Quoting::Unquoted });
    }
}

impl ShellAnalyzer<'_> {
    /// Returns the words that `source` expands to. Any command substitutions in it are analyzed
    /// too.
    pub(super) fn expand(
        &mut self,
        source: &str,
        state: &mut ShellState,
    ) -> Result<Vec<Word>, InvalidArguments> {
        let words = Word::from_atoms(self.scan(source, Quoting::Unquoted, state)?, source);
        self.consume_fuel_for_words(&words)?;
        Ok(words)
    }

    /// Expands the value of an assignment, to which the shell applies neither word splitting nor
    /// globbing. Returns `None` if the value cannot be known.
    pub(super) fn expand_assigned_value(
        &mut self,
        source: &str,
        state: &mut ShellState,
    ) -> Result<Option<VariableValue>, InvalidArguments> {
        let mut atoms = self.scan(source, Quoting::Unquoted, state)?;
        let is_arithmetic = source.starts_with("$((") && source.ends_with("))") && atoms.len() == 1;
        // In an assignment, the shell also expands `~` after a colon.
        let has_home =
            atoms.windows(2).any(|pair| pair == [WordAtom::Unquoted(':'), WordAtom::Unquoted('~')]);
        for atom in &mut atoms {
            if let WordAtom::Unquoted(c) = *atom {
                *atom = WordAtom::Quoted(c);
            }
        }
        Ok(if is_arithmetic {
            Some(VariableValue::Number)
        } else {
            Word::single(&atoms, source).to_variable_value().filter(|_| !has_home)
        })
    }

    /// Analyzes the expansions in the body of a here-document.
    pub(super) fn analyze_here_document(
        &mut self,
        body: &str,
        state: &mut ShellState,
    ) -> Result<(), InvalidArguments> {
        if body.contains("\\\n") {
            self.push_undetermined(
                body,
                "has a line continuation, which may move the end of the here-document",
            )?;
        }
        self.scan(body, Quoting::HereDocument, state).map(drop)
    }

    /// Analyzes an arithmetic expression.
    ///
    /// The shell evaluates the text of each variable in the expression, and that text can run
    /// commands. The expression is therefore undetermined unless every variable is known to be a
    /// number.
    pub(super) fn analyze_arithmetic(
        &mut self,
        source: &str,
        state: &mut ShellState,
    ) -> Result<(), InvalidArguments> {
        let is_variable =
            |text: &str| text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let is_simple_expansion = |after: &str| {
            is_variable(after.trim_start_matches('{')) || after.starts_with(['?', '#'])
        };
        let mut is_plain = !source.contains(['[', '`', '\\', '\''])
            && source.split('$').skip(1).all(is_simple_expansion);
        // An assignment such as `i = 0` does not read the variable's earlier value.
        let assigned =
            source.split_once('=').filter(|(_, value)| value.trim().parse::<i64>().is_ok());
        for name in source.split(|c| !is_name_char(c)).filter(|word| is_variable(word)) {
            is_plain &= state.get(name).is_some_and(VariableValue::is_number)
                || assigned.is_some_and(|(to, _)| to.trim() == name);
            self.check_variable(name, false)?;
            state.set(name, is_plain.then_some(VariableValue::Number));
        }
        if !is_plain {
            self.push_undetermined(
                source,
                "does arithmetic on unknown text, which can run commands",
            )?;
            self.nested(|this| this.scan(source, Quoting::HereDocument, state))?;
        }
        Ok(())
    }

    /// Converts `source` to atoms, and analyzes any commands that are substituted in it.
    fn scan(
        &mut self,
        source: &str,
        quoting: Quoting,
        state: &mut ShellState,
    ) -> Result<Vec<WordAtom>, InvalidArguments> {
        self.consume_fuel(source.len())?;
        let mut scan = WordScanner {
            source,
            rest: source.chars(),
            quoting,
            atoms: Vec::with_capacity(source.len()),
        };
        // `~+`, `~-` and `~1` expand to directories that the shell has visited, which are not
        // tracked.
        if quoting == Quoting::Unquoted
            && source.strip_prefix('~').is_some_and(|rest| {
                rest.starts_with(|c: char| "+-".contains(c) || c.is_ascii_digit())
            })
        {
            scan.atoms.push(WordAtom::Unknown { splits: false });
        }
        let mut is_understood = true;
        while is_understood && let Some(c) = scan.rest.next() {
            match (c, scan.quoting) {
                ('\\', quoting) => match scan.rest.next() {
                    Some('\n') => {}
                    Some(c)
                        if quoting == Quoting::Unquoted
                            || "$`\\".contains(c)
                            || (c, quoting) == ('"', Quoting::DoubleQuotes) =>
                    {
                        scan.atoms.push(WordAtom::Quoted(c));
                    }
                    c => scan.atoms.extend(['\\'].into_iter().chain(c).map(WordAtom::Quoted)),
                },
                ('\'', Quoting::Unquoted) => {
                    scan.atoms.push(WordAtom::Quotes);
                    is_understood =
                        scan.take_until('\'').map(|text| scan.push_quoted(text)).is_some();
                }
                ('"', Quoting::Unquoted) => scan.quoting = Quoting::DoubleQuotes,
                ('"', Quoting::DoubleQuotes) => {
                    scan.quoting = Quoting::Unquoted;
                    scan.atoms.push(WordAtom::Quotes);
                }
                ('`', _) => is_understood = self.scan_backquotes(&mut scan, state)?,
                ('$', _) => is_understood = self.scan_dollar(&mut scan, state)?,
                // The parser treated this character as part of a word, but a shell may not.
                (
                    ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')',
                    Quoting::Unquoted,
                ) => is_understood = false,
                (c, Quoting::Unquoted) => scan.atoms.push(WordAtom::Unquoted(c)),
                (c, _) => scan.atoms.push(WordAtom::Quoted(c)),
            }
        }
        if !is_understood || scan.quoting != quoting {
            self.push_undetermined(source, "uses an expansion that the gate cannot analyze")?;
            scan.atoms.push(WordAtom::Unknown { splits: true });
        }
        Ok(scan.atoms)
    }

    /// Scans what follows a `$`. Returns false if it is not understood.
    fn scan_dollar(
        &mut self,
        scan: &mut WordScanner<'_>,
        state: &mut ShellState,
    ) -> Result<bool, InvalidArguments> {
        let rest = scan.rest.as_str();
        if scan.eat("((") {
            let mut depth = 0;
            let closes = |c| {
                depth += i32::from(c == '(') - i32::from(c == ')');
                depth < 0
            };
            let Some((expression, after)) = scan.rest.as_str().split_once(closes) else {
                return Ok(false);
            };
            scan.rest = after.chars();
            scan.atoms.push(WordAtom::Unknown { splits: false });
            self.analyze_arithmetic(expression, state)?;
            return Ok(scan.eat(")"));
        }
        match rest.chars().next() {
            Some('(') => return self.scan_substitution(scan, state),
            Some('{') => return self.scan_braced_variable(scan, state),
            Some('[' | '\\') if !rest.starts_with("\\\\") && !rest.starts_with("\\\"") => {
                return Ok(false);
            }
            Some('\'' | '"') if scan.quoting == Quoting::Unquoted => {
                return Ok(self.scan_ansi_c_string(scan));
            }
            Some('?' | '$' | '#') => {
                scan.rest.next();
                scan.atoms.push(WordAtom::Unknown { splits: false });
            }
            Some('@' | '*' | '!' | '-' | '0'..='9') => {
                scan.rest.next();
                scan.atoms.push(WordAtom::Unknown { splits: true });
            }
            _ => match split_name(rest) {
                Some((name, after)) => {
                    scan.rest = after.chars();
                    self.expand_variable(name, scan, state)?;
                }
                None => scan.push_quoted("$"),
            },
        }
        Ok(true)
    }

    /// Scans `$'…'`. Only `\n`, `\t` and `\r` are understood, because with other escapes shells can
    /// disagree about where the string ends.
    fn scan_ansi_c_string(&self, scan: &mut WordScanner<'_>) -> bool {
        let Some(text) = scan.eat("'").then(|| scan.take_until('\'')).flatten() else {
            return false;
        };
        let text = text.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r");
        scan.atoms.push(WordAtom::Quotes);
        scan.push_quoted(&text);
        !text.contains('\\') && !self.is_posix_sh
    }

    /// Appends the value of the variable `name`, or an unknown atom if the value is not known.
    fn expand_variable(
        &mut self,
        name: &str,
        scan: &mut WordScanner<'_>,
        state: &ShellState,
    ) -> Result<(), InvalidArguments> {
        let is_quoted = scan.quoting != Quoting::Unquoted;
        let is_one_word = |text: &str| {
            is_quoted || !text.contains(|c: char| c.is_whitespace() || "*?[\\".contains(c))
        };
        let is_first = scan.atoms.iter().all(|atom| *atom == WordAtom::Quotes);
        let before = scan.atoms.len();
        match (state.get(name), name, &*state.working_dirs) {
            (Some(VariableValue::Text(text)), ..) if is_one_word(text) => scan.push_quoted(text),
            (Some(VariableValue::GlobMatch(glob)), ..) if is_quoted => {
                scan.atoms.extend(glob.chars().map(WordAtom::FromGlob))
            }
            (Some(VariableValue::Number), ..) => {
                scan.atoms.push(WordAtom::Unknown { splits: false })
            }
            (None, "HOME", _) if is_first => scan.push_quoted("~"),
            (None, "PWD", [folder])
                if is_first && folder.as_str().starts_with('/') && is_one_word(folder.as_str()) =>
            {
                scan.push_quoted(folder.as_str());
            }
            (value, ..) => {
                if value.is_none() && self.catalogue.is_secret_variable(name) {
                    self.push_undetermined(scan.source, "may hold a secret")?;
                }
                scan.push_unknown();
            }
        }
        self.consume_fuel(scan.atoms.len() - before)
    }

    /// Scans `${name}`, and the forms that only edit the value or give it a literal default.
    /// Returns false for any other form.
    fn scan_braced_variable(
        &mut self,
        scan: &mut WordScanner<'_>,
        state: &ShellState,
    ) -> Result<bool, InvalidArguments> {
        scan.eat("{");
        let Some(inside) = scan.take_until('}') else { return Ok(false) };
        let Some((name, operation)) = split_name(inside.strip_prefix('#').unwrap_or(inside)) else {
            return Ok(false);
        };
        if name == inside {
            self.expand_variable(name, scan, state)?;
            return Ok(true);
        }
        scan.push_unknown();
        let operation = ["[0]", "[1]", "[2]", "[@]", "[*]"]
            .iter()
            .find_map(|index| operation.strip_prefix(index))
            .unwrap_or(operation);
        scan.atoms.extend(inside.contains('@').then_some(WordAtom::Unknown { splits: true }));
        let is_harmless = operation.is_empty()
            || [":-", ":+", "-", "+", "#", "%", "/", "^", ","]
                .iter()
                .any(|start| operation.starts_with(start));
        Ok(is_harmless
            && !operation.contains(['$', '`', '\\', '\'', '"', '{', '(', '['])
            && !self.catalogue.is_secret_variable(name))
    }

    /// Scans and analyzes `$(…)`. The substitution ends at the first `)` at which the text parses
    /// as a complete subshell.
    fn scan_substitution(
        &mut self,
        scan: &mut WordScanner<'_>,
        state: &ShellState,
    ) -> Result<bool, InvalidArguments> {
        if scan.eat("(pwd)") {
            self.expand_variable("PWD", scan, state)?;
            return Ok(true);
        }
        let rest = scan.rest.as_str();
        for (text, after) in
            rest.match_indices(')').filter_map(|(at, _)| rest.split_at_checked(at + 1))
        {
            if let Some(program) = self.parse(text)? {
                self.nested(|this| this.analyze_parsed_script(&program, state.clone()))?;
                scan.rest = after.chars();
                scan.push_unknown();
                return Ok(is_one_subshell(&program));
            }
        }
        Ok(false)
    }

    /// Scans and analyzes a command in backquotes. Returns false if it is not understood.
    fn scan_backquotes(
        &mut self,
        scan: &mut WordScanner<'_>,
        state: &ShellState,
    ) -> Result<bool, InvalidArguments> {
        let Some(text) = scan.take_until('`') else { return Ok(false) };
        scan.push_unknown();
        self.nested(|this| this.analyze_script(text, state.clone()))?;
        // Shells remove one layer of backslashes first, and they do not all do it the same way.
        Ok(!text.contains('\\'))
    }
}

fn is_one_subshell(program: &Program) -> bool {
    let mut lists = program.complete_commands.iter().flat_map(|list| &list.0).map(|item| &item.0);
    matches!((lists.next(), lists.next()), (Some(list), None)
        if list.additional.is_empty()
            && matches!(list.first.seq.as_slice(), [Command::Compound(CompoundCommand::Subshell(_), None)]))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Splits `text` into the variable name that it starts with, and the rest.
pub(super) fn split_name(text: &str) -> Option<(&str, &str)> {
    let length = text.find(|c| !is_name_char(c)).unwrap_or(text.len());
    text.split_at_checked(length).filter(|_| length > 0)
}
