use serde::{Deserialize, Serialize};

use crate::{ActionId, Records};

/// What an action will change. Its hash is part of the envelope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub source: Source,
    /// Only the gate's own words can head a card.
    pub title: Option<String>,
    pub count: Option<Count>,
    pub undo: Undo,
    pub changes: Vec<Change>,
    /// What the policy has the gate work out, whoever vouches for the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brief: Option<Brief>,
    /// What a person should know that the rest does not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cautions: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<List>,
    /// The services that a connector sends it to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<Records>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub go_ahead: Option<GoAhead>,
}

/// A person's permission to run a preview that would itself burden its target.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoAhead {
    /// Nothing has been measured, and this action only asks for that permission. `rows` is an estimate.
    Asked { rows: u64 },
    /// This action was measured with the permission that another was given.
    Given(ActionId),
}

/// Named values under a heading, such as a request or some commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct List {
    pub title: String,
    pub items: Vec<(String, String)>,
}

/// A tool's facts, and the lookup that they come from. Values are JSON text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub facts: String,
    /// The read tool, and its result.
    pub lookup: Option<(String, String)>,
}

impl Preview {
    /// Says nothing yet.
    pub fn new(source: Source) -> Self {
        Self {
            source,
            title: None,
            count: None,
            undo: Undo::NotKept,
            changes: Vec::new(),
            brief: None,
            cautions: Vec::new(),
            lists: Vec::new(),
            destinations: Vec::new(),
            records: Vec::new(),
            go_ahead: None,
        }
    }

    pub fn asks_for_go_ahead(&self) -> bool {
        matches!(self.go_ahead, Some(GoAhead::Asked { .. }))
    }

    /// Its count, unless that is only the size of a text.
    pub fn records(&self) -> Option<&Count> {
        self.count.as_ref().filter(|count| !matches!(count.unit.as_str(), "line" | "byte"))
    }

    pub fn measured(title: String, count: Count, undo: Undo, changes: Vec<Change>) -> Self {
        Self {
            title: Some(title),
            count: Some(count),
            undo,
            changes,
            ..Self::new(Source::Measured)
        }
    }
}

impl Count {
    pub fn new(number: u64, unit: &str) -> Self {
        Self { number, unit: unit.to_owned() }
    }

    /// The lines that `changes` add and remove.
    pub fn lines<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Self {
        Self::new(changes.into_iter().map(|change| change.added + change.removed).sum(), "line")
    }
}

/// Who vouches for a preview.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Measured,
    /// The caller's own account, as JSON text. Its diff, if it has one, is in `changes`.
    Supplied(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub number: u64,
    /// Singular, such as `line`.
    pub unit: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    /// Whoever executes it stores what it needs to put things back.
    Kept,
    /// Another request can make up for it, though it cannot be unsent.
    Compensable,
    /// The old contents are over the size that the gate stores.
    TooLarge,
    /// The gate has no way to take it back.
    NotKept,
}

/// The change to one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    /// What the lines cannot show: a new or binary file, a change of line endings.
    pub notes: Vec<String>,
    pub added: u64,
    pub removed: u64,
    pub hunks: Vec<Hunk>,
    /// It has contents that the hunks leave out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unshown: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves_to: Option<String>,
}

impl Change {
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        [&self.path].into_iter().chain(&self.moves_to)
    }
}

/// Neighbouring changed lines with their context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hunk {
    /// The numbers of the first line before and after the change, from 1.
    pub old_start: u64,
    pub new_start: u64,
    /// As in a unified diff: each line starts with its mark and ends with a line feed.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Same,
    Added,
    Removed,
    /// Says that the line above has no line feed.
    Unterminated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    pub mark: Mark,
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub text: &'a str,
}

impl Hunk {
    /// Appends `line`, which holds its own line feed unless it ends a file that has none.
    pub fn push(&mut self, mark: Mark, line: &str) {
        self.text.push(match mark {
            Mark::Same => ' ',
            Mark::Added => '+',
            Mark::Removed => '-',
            Mark::Unterminated => '\\',
        });
        self.text.push_str(line);
        if !line.ends_with('\n') {
            self.text.push('\n');
            self.push(Mark::Unterminated, "\n");
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let (mut old, mut new) = (self.old_start.., self.new_start..);
        self.text.split_terminator('\n').map(move |line| {
            let (mark, text) = line.split_at_checked(1).unwrap_or((" ", line));
            let (mark, old, new) = match mark {
                "+" => (Mark::Added, None, new.next()),
                "-" => (Mark::Removed, old.next(), None),
                "\\" => (Mark::Unterminated, None, None),
                _ => (Mark::Same, old.next(), new.next()),
            };
            Line { mark, old, new, text }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_come_back_numbered_with_their_carriage_returns() {
        let mut hunk = Hunk { old_start: 4, new_start: 7, text: String::new() };
        hunk.push(Mark::Same, "a\r\n");
        hunk.push(Mark::Removed, "+b\n");
        hunk.push(Mark::Added, "c");
        let lines: Vec<_> = hunk.lines().map(|l| (l.mark, l.old, l.new, l.text)).collect();
        assert_eq!(
            lines,
            [
                (Mark::Same, Some(4), Some(7), "a\r"),
                (Mark::Removed, Some(5), None, "+b"),
                (Mark::Added, None, Some(8), "c"),
                (Mark::Unterminated, None, None, ""),
            ]
        );
    }
}
