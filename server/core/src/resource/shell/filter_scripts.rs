//! Recognises `sed`, `awk` and `jq` scripts that only filter their input. Any script that is
//! unclear is assumed to do more.

use std::iter::Peekable;
use std::str::Chars;

type Cursor<'a> = Peekable<Chars<'a>>;

/// Returns whether a `sed` script only filters. The answer is false for the commands `e`, `r` and
/// `w` in any form, and for anything that is not recognised.
pub(super) fn sed_only_filters(script: &str) -> bool {
    let mut rest = script.chars().peekable();
    while let Some(c) = rest.next() {
        let is_plain = match c {
            // Addresses, grouping, and the commands that take no argument.
            '0'..='9'
            | '$'
            | ','
            | '~'
            | '+'
            | '!'
            | 'I'
            | 'M'
            | '{'
            | '}'
            | ';'
            | ' '
            | '\t'
            | '\n' => true,
            'd' | 'D' | 'g' | 'G' | 'h' | 'H' | 'l' | 'n' | 'N' | 'p' | 'P' | 'q' | 'Q' | 'x'
            | 'z' | '=' => true,
            '/' => skip_delimited(&mut rest, '/', true),
            's' | 'y' => {
                let end =
                    rest.next().filter(|end| end.is_ascii_punctuation() && !"\\[]".contains(*end));
                let is_whole = end.is_some_and(|end| {
                    skip_delimited(&mut rest, end, c == 's')
                        && skip_delimited(&mut rest, end, false)
                });
                while rest
                    .next_if(|flag| matches!(flag, 'g' | 'p' | 'i' | 'I' | 'm' | 'M' | '0'..='9'))
                    .is_some()
                {}
                is_whole
            }
            // Some versions of `sed` end a label at `;`, and others at the end of the line. It is
            // safe to treat what follows as commands.
            ':' | 'b' | 't' | 'T' => {
                while rest.next_if_eq(&' ').is_some() {}
                while rest.next_if(|c| c.is_ascii_alphanumeric() || *c == '_').is_some() {}
                matches!(rest.peek(), None | Some(';' | '\n' | '}'))
            }
            // These commands take text, up to the first line feed that is not escaped.
            'a' | 'i' | 'c' => {
                while let Some(c) = rest.next().filter(|c| *c != '\n') {
                    if c == '\\' && rest.next().is_none() {
                        // The text continues in the next `-e` script, which this function would
                        // mistake for commands.
                        return false;
                    }
                }
                true
            }
            _ => false,
        };
        if !is_plain {
            return false;
        }
    }
    true
}

/// Consumes text up to the delimiter `end`, and returns whether it was well formed.
///
/// Versions of `sed` disagree about a delimiter inside brackets, so that is rejected.
fn skip_delimited(rest: &mut Cursor<'_>, end: char, is_regex: bool) -> bool {
    while let Some(c) = rest.next() {
        match c {
            '\\' => drop(rest.next()),
            '\n' => return false,
            '[' if is_regex && !skip_bracket_expression(rest, end) => return false,
            c if c == end => return true,
            _ => {}
        }
    }
    false
}

/// Consumes a bracket expression after its `[`. Returns false if it is not closed, or contains the
/// delimiter `end`.
fn skip_bracket_expression(rest: &mut Cursor<'_>, end: char) -> bool {
    let negated = rest.next_if_eq(&'^');
    rest.next_if_eq(&']');
    let mut classes = 0;
    while let Some(c) = rest.next().filter(|c| *c != end && negated != Some(end)) {
        match c {
            '[' if matches!(rest.peek(), Some(':' | '.' | '=')) => classes += 1,
            ']' if classes == 0 => return true,
            ']' => classes -= 1,
            _ => {}
        }
    }
    false
}

/// Returns whether an `awk` script only filters. A script can do more only through the names listed
/// here, or through `>` or `|` after `print`.
pub(super) fn awk_only_filters(script: &str) -> bool {
    let unsafe_names = ["system", "getline", "ARGV", "ENVIRON", "SYMTAB", "@", "\\\n"];
    let after_print = script.split_once("print").map_or("", |(_, rest)| rest);
    !unsafe_names.iter().any(|name| script.contains(name))
        && !after_print.replace("||", "").contains(['>', '|'])
}

/// Returns whether a `jq` script only filters, which means that it neither reads the environment
/// nor loads modules. `.env` is only a field, so it is allowed.
pub(super) fn jq_only_filters(script: &str) -> bool {
    let mut words = script.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    !words.any(|word| {
        matches!(word.split('.').next(), Some("env" | "ENV" | "import" | "include" | "modulemeta"))
    })
}
