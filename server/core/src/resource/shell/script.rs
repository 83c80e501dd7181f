//! Tells scripts that only filter their input from those that may do more. In doubt, they may.

use std::iter::Peekable;
use std::str::Chars;

type Cursor<'a> = Peekable<Chars<'a>>;

/// False for `e`, `r` and `w` in any form, and for whatever is not plainly something else.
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
            '/' => delimited(&mut rest, '/', true),
            's' | 'y' => {
                let end =
                    rest.next().filter(|end| end.is_ascii_punctuation() && !"\\[]".contains(*end));
                let is_whole = end.is_some_and(|end| {
                    delimited(&mut rest, end, c == 's') && delimited(&mut rest, end, false)
                });
                while rest
                    .next_if(|flag| matches!(flag, 'g' | 'p' | 'i' | 'I' | 'm' | 'M' | '0'..='9'))
                    .is_some()
                {}
                is_whole
            }
            // A label ends at `;` in one sed and at the line's end in another; reading on is safe.
            ':' | 'b' | 't' | 'T' => {
                while rest.next_if_eq(&' ').is_some() {}
                while rest.next_if(|c| c.is_ascii_alphanumeric() || *c == '_').is_some() {}
                matches!(rest.peek(), None | Some(';' | '\n' | '}'))
            }
            // Text, to the first line feed that is not escaped.
            'a' | 'i' | 'c' => {
                while let Some(c) = rest.next().filter(|c| *c != '\n') {
                    if c == '\\' && rest.next().is_none() {
                        // It goes on in the next `-e`, which would be read here as commands.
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

/// Reads up to `end`. Seds disagree on a delimiter inside brackets, so that is never plain.
fn delimited(rest: &mut Cursor<'_>, end: char, is_regex: bool) -> bool {
    while let Some(c) = rest.next() {
        match c {
            '\\' => drop(rest.next()),
            '\n' => return false,
            '[' if is_regex && !bracketed(rest, end) => return false,
            c if c == end => return true,
            _ => {}
        }
    }
    false
}

fn bracketed(rest: &mut Cursor<'_>, end: char) -> bool {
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

/// Awk reaches out only through these names, and through `>` or `|` after `print`.
pub(super) fn awk_only_filters(script: &str) -> bool {
    let reaching = ["system", "getline", "ARGV", "ENVIRON", "SYMTAB", "@", "\\\n"];
    let printing = script.split_once("print").map_or("", |(_, rest)| rest);
    !reaching.iter().any(|name| script.contains(name))
        && !printing.replace("||", "").contains(['>', '|'])
}

/// Jq can read the environment and load modules. `.env` is only a field.
pub(super) fn jq_only_filters(script: &str) -> bool {
    let mut words = script.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    !words.any(|word| {
        matches!(word.split('.').next(), Some("env" | "ENV" | "import" | "include" | "modulemeta"))
    })
}
