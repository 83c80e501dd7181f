//! The preview: the measured effect of an action.
//!
//! A preview is stored as JSON and hashed into the envelope, so its serialised form must not change.

use serde::{Deserialize, Serialize};

use crate::{ActionId, TableChange};

/// What an action will change. The preview's hash is part of the envelope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub source: PreviewSource,
    /// The card's title. Only the gate sets this, so a caller's words can never head a card.
    pub title: Option<String>,
    pub count: Option<Count>,
    pub undo: UndoSupport,
    pub changes: Vec<FileChange>,
    /// The facts that the policy has the gate compute, even if the caller supplied the rest of the
    /// preview.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "brief")]
    pub tool_facts: Option<ToolFacts>,
    /// Warnings about effects that the rest of the preview does not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cautions: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<PreviewList>,
    /// The services that a connector sends the call to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<String>,
    /// The database rows that change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "records")]
    pub table_changes: Vec<TableChange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub go_ahead: Option<GoAhead>,
}

/// A person's permission to run a preview that would itself put a heavy load on its target.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoAhead {
    /// Nothing has been measured yet, and this action only asks for the permission. `rows` is an
    /// estimate.
    Asked { rows: u64 },
    /// This action was measured using the permission that was given to that other action.
    Given(ActionId),
}

/// A list of named values under a heading, such as the parts of a request or some commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviewList {
    pub title: String,
    pub items: Vec<(String, String)>,
}

/// The facts that the gate computed for a call, and the lookup that they come from. Values are JSON
/// text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolFacts {
    pub facts: String,
    /// The name of the read tool that was called, and its result.
    pub lookup: Option<(String, String)>,
}

impl Preview {
    /// Returns an empty preview.
    pub fn new(source: PreviewSource) -> Self {
        Self {
            source,
            title: None,
            count: None,
            undo: UndoSupport::Unavailable,
            changes: Vec::new(),
            tool_facts: None,
            cautions: Vec::new(),
            lists: Vec::new(),
            destinations: Vec::new(),
            table_changes: Vec::new(),
            go_ahead: None,
        }
    }

    pub fn asks_for_go_ahead(&self) -> bool {
        matches!(self.go_ahead, Some(GoAhead::Asked { .. }))
    }

    /// Returns the count if it counts records, such as rows or files. Returns `None` if it only
    /// gives the size of a text.
    pub fn record_count(&self) -> Option<&Count> {
        self.count.as_ref().filter(|count| !matches!(count.unit.as_str(), "line" | "byte"))
    }

    /// Returns a preview that the gate measured itself.
    pub fn measured(
        title: String,
        count: Count,
        undo: UndoSupport,
        changes: Vec<FileChange>,
    ) -> Self {
        Self {
            title: Some(title),
            count: Some(count),
            undo,
            changes,
            ..Self::new(PreviewSource::Measured)
        }
    }
}

impl Count {
    pub fn new(number: u64, unit: &str) -> Self {
        Self { number, unit: unit.to_owned() }
    }

    /// Returns the number of lines that `changes` add and remove.
    pub fn lines<'a>(changes: impl IntoIterator<Item = &'a FileChange>) -> Self {
        Self::new(changes.into_iter().map(|change| change.added + change.removed).sum(), "line")
    }
}

/// Who produced a preview.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PreviewSource {
    /// The gate measured the change.
    Measured,
    /// The caller described the change, in this JSON text. The caller's diff, if any, is in the
    /// preview's `changes`.
    Supplied(String),
}

/// The size of a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub number: u64,
    /// The unit in the singular, such as `line`.
    pub unit: String,
}

/// Whether and how an action can be undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UndoSupport {
    /// Whoever executes the action saves what is needed to restore the old state.
    #[serde(rename = "kept")]
    Restorable,
    /// A second request can reverse the effect, but the original request is still delivered.
    Compensable,
    /// The old contents are larger than the gate stores.
    TooLarge,
    /// The gate has no way to undo the action.
    #[serde(rename = "not_kept")]
    Unavailable,
}

/// The change to one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    /// Facts that the lines cannot show, such as a new or binary file, or a change of line endings.
    pub notes: Vec<String>,
    pub added: u64,
    pub removed: u64,
    pub hunks: Vec<Hunk>,
    /// Whether the file has contents that the hunks do not show.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unshown: bool,
    /// The new path, if the file is moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves_to: Option<String>,
}

impl FileChange {
    /// Returns the file's path and, if the file is moved, its new path.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        [&self.path].into_iter().chain(&self.moves_to)
    }
}

/// Neighbouring changed lines with their context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hunk {
    /// The number of the hunk's first line in the old file, from 1. `new_start` is the same for the
    /// new file.
    pub old_start: u64,
    pub new_start: u64,
    /// The lines, as in a unified diff: each starts with its sign and ends with a line feed.
    pub text: String,
}

/// What a line of a diff stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffLineKind {
    Unchanged,
    Added,
    Removed,
    /// A marker that says that the line above has no line feed.
    NoNewline,
}

/// One line of a [`Hunk`], with its numbers in the old and the new file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiffLine<'a> {
    pub kind: DiffLineKind,
    pub old_number: Option<u64>,
    pub new_number: Option<u64>,
    pub text: &'a str,
}

impl Hunk {
    /// Appends `line`, which must include its line feed unless it is the last line of a file that
    /// has none.
    pub fn push(&mut self, kind: DiffLineKind, line: &str) {
        self.text.push(match kind {
            DiffLineKind::Unchanged => ' ',
            DiffLineKind::Added => '+',
            DiffLineKind::Removed => '-',
            DiffLineKind::NoNewline => '\\',
        });
        self.text.push_str(line);
        if !line.ends_with('\n') {
            self.text.push('\n');
            self.push(DiffLineKind::NoNewline, "\n");
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = DiffLine<'_>> {
        let (mut old, mut new) = (self.old_start.., self.new_start..);
        self.text.split_terminator('\n').map(move |line| {
            let (sign, text) = line.split_at_checked(1).unwrap_or((" ", line));
            let (kind, old, new) = match sign {
                "+" => (DiffLineKind::Added, None, new.next()),
                "-" => (DiffLineKind::Removed, old.next(), None),
                "\\" => (DiffLineKind::NoNewline, None, None),
                _ => (DiffLineKind::Unchanged, old.next(), new.next()),
            };
            DiffLine { kind, old_number: old, new_number: new, text }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_come_back_numbered_with_their_carriage_returns() {
        let mut hunk = Hunk { old_start: 4, new_start: 7, text: String::new() };
        hunk.push(DiffLineKind::Unchanged, "a\r\n");
        hunk.push(DiffLineKind::Removed, "+b\n");
        hunk.push(DiffLineKind::Added, "c");
        let lines: Vec<_> = hunk
            .lines()
            .map(|line| (line.kind, line.old_number, line.new_number, line.text))
            .collect();
        assert_eq!(
            lines,
            [
                (DiffLineKind::Unchanged, Some(4), Some(7), "a\r"),
                (DiffLineKind::Removed, Some(5), None, "+b"),
                (DiffLineKind::Added, None, Some(8), "c"),
                (DiffLineKind::NoNewline, None, None, ""),
            ]
        );
    }
}
