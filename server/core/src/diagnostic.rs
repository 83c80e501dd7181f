//! Diagnostics for files that people write, such as the policy and the configuration.

use std::fmt;
use std::ops::Range;

use serde::de::DeserializeOwned;

/// An error or a warning about a file: where it is, what is wrong, and the likely fix.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    /// The byte offset in the file.
    pub offset: usize,
    pub message: String,
    /// The likely fix.
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { offset: span.start, message: message.into(), help: None }
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Replaces the help with "did you mean …?" if one of `known` is similar to `found`.
    pub fn suggest<'a>(self, found: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match closest_match(found, known) {
            Some(name) => self.with_help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// Formats the diagnostic as `file:line:column: message`, with its help on the next line.
    pub fn render(&self, file: impl fmt::Display, source: &str) -> String {
        let before = source.get(..self.offset).unwrap_or(source);
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let help = self.help.as_ref().map(|help| format!("\n  help: {help}")).unwrap_or_default();
        format!("{file}:{line}:{column}: {}{help}", self.message)
    }
}

/// Parses TOML into `T`. A failure becomes a diagnostic, with a suggested fix where one is known.
pub fn parse_toml<T: DeserializeOwned>(source: &str) -> Result<T, Diagnostic> {
    toml::from_str(source).map_err(|error| from_toml_error(&error, source))
}

/// Converts an error from the TOML parser into a diagnostic.
pub fn from_toml_error(error: &toml::de::Error, source: &str) -> Diagnostic {
    let span = error.span().unwrap_or_default();
    let message = error.message().trim_end();
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown ")
        && let Some(found) = quoted.next()
    {
        let what = if message.starts_with("unknown field") { "key" } else { "value" };
        let known: Vec<_> = quoted.collect();
        return Diagnostic::new(span, format!("unknown {what} `{found}`"))
            .with_help(format!("expected one of: {}", known.join(", ")))
            .suggest(found, known);
    }
    let start =
        source.get(..span.start).and_then(|text| text.rfind('\n')).map_or(0, |newline| newline + 1);
    let line = source.get(start..).and_then(|text| text.lines().next()).unwrap_or_default();
    let help = syntax_help(message, line).map(str::to_owned);
    Diagnostic { help, ..Diagnostic::new(span, message) }
}

/// Returns the likely fix for a common syntax error, given the parser's message and the line that
/// it is about.
fn syntax_help(message: &str, line: &str) -> Option<&'static str> {
    if line.contains(['“', '”', '‘', '’']) {
        Some("use straight quotes, not curly ones")
    } else if line.contains('\u{A0}') {
        Some("this line holds a no-break space; type a plain space in its place")
    } else if line.contains('\\') && (message.contains("escape") || message.contains("unicode")) {
        Some(r"put a Windows path in single quotes: 'C:\work'")
    } else if message.contains("expected a sequence") {
        Some(r#"a list goes in brackets, even with one item: ["…"]"#)
    } else if message.contains("invalid type: string")
        && ["64", "32", "size"].iter().any(|number_type| message.ends_with(number_type))
    {
        Some("write a plain number, with no quotes")
    } else if message.contains("expected a string") {
        Some("put the value in quotes")
    } else {
        None
    }
}

/// Returns the name in `known` that `found` is most likely a misspelling of, if any is similar
/// enough.
pub fn closest_match<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let found = found.to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&found, &name.to_lowercase());
    let scored = known.into_iter().map(|name| (similarity(name), name));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)));
    best.filter(|(score, _)| *score > 0.8).map(|(_, name)| name)
}

/// Returns the first 200 characters of `text`, for a message that must stay short whatever the
/// input was.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200).and_then(|(end, _)| text.get(..end)) {
        Some(start) => format!("{start}…"),
        None => text.to_owned(),
    }
}
