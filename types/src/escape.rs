//! Makes visible the characters that can hide or reorder text, so that what a person sees is what
//! runs.

/// A run of ordinary text, or one character that must be shown as an escape.
#[derive(Debug, PartialEq, Eq)]
pub enum TextPiece<'a> {
    Plain(&'a str),
    Hidden(char),
}

/// Returns whether `c` is invisible, looks like a plain space, or changes the direction of text.
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        // Unicode's default-ignorable code points, then other blanks and private use.
        || matches!(c,
            '\u{AD}' | '\u{34F}' | '\u{61C}' | '\u{115F}'..='\u{1160}' | '\u{17B4}'..='\u{17B5}'
            | '\u{180B}'..='\u{180F}' | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}'
            | '\u{2060}'..='\u{206F}' | '\u{3164}' | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}'
            | '\u{FFA0}' | '\u{FFF0}'..='\u{FFFC}' | '\u{1BCA0}'..='\u{1BCA3}'
            | '\u{1D173}'..='\u{1D17A}' | '\u{E0000}'..='\u{E0FFF}'
            | '\u{2800}' | '\u{13430}'..='\u{13440}' | '\u{1D159}'
            | '\u{E000}'..='\u{F8FF}' | '\u{F0000}'..)
}

/// Splits `text` at each hidden character, except those in `keep`.
pub fn split_at_hidden<'a>(text: &'a str, keep: &'a [char]) -> impl Iterator<Item = TextPiece<'a>> {
    let needs_escape = move |c: char| is_hidden(c) && !keep.contains(&c);
    text.split_inclusive(needs_escape).flat_map(move |part| {
        let hidden = part.chars().next_back().filter(|c| needs_escape(*c));
        let plain = hidden.and_then(|c| part.strip_suffix(c)).unwrap_or(part);
        let plain = (!plain.is_empty()).then_some(TextPiece::Plain(plain));
        plain.into_iter().chain(hidden.map(TextPiece::Hidden))
    })
}

/// Returns the label that is shown in place of a hidden character.
pub fn label(c: char) -> String {
    match c {
        '\t' => "TAB".to_owned(),
        '\n' => "LF".to_owned(),
        '\r' => "CR".to_owned(),
        _ => format!("U+{:04X}", u32::from(c)),
    }
}

/// Returns `text` on one line with its hidden characters spelled out, for use where markup is not
/// available.
pub fn escape_hidden(text: &str) -> String {
    split_at_hidden(text, &[]).fold(String::new(), |shown, piece| match piece {
        TextPiece::Plain(plain) => shown + plain,
        TextPiece::Hidden(c) => shown + "<" + &label(c) + ">",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelled_out() {
        assert_eq!(escape_hidden("ac\u{200B}me"), "ac<U+200B>me");
        assert_eq!(escape_hidden("\u{202E}txt.exe\r\n"), "<U+202E>txt.exe<CR><LF>");
        assert_eq!(escape_hidden("a\u{A0}b\u{E0041}\u{1B}"), "a<U+00A0>b<U+E0041><U+001B>");
    }

    #[test]
    fn ordinary_text_in_any_script_is_left_alone() {
        let text = "résumé re\u{301}sume\u{301} 日本語 שלום 🙂";
        assert_eq!(escape_hidden(text), text);
    }

    #[test]
    fn kept_characters_stay_in_the_text() {
        let found: Vec<_> = split_at_hidden("a\tb\r\n", &['\t', '\n']).collect();
        assert_eq!(
            found,
            [TextPiece::Plain("a\tb"), TextPiece::Hidden('\r'), TextPiece::Plain("\n")]
        );
    }
}
