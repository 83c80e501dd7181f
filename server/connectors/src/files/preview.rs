//! Builds the previews of a write, a move and a delete.

use countersign_disk::diff;
use countersign_disk::snapshot::{FileContents, Fingerprint, Node, Snapshot};
use countersign_types::format::format_count;
use countersign_types::{Count, FileChange, Preview, UndoSupport};

use super::root::ResolvedPath;

/// Returns the preview of writing `new` to `path`. `old` is the file that is there now, if any.
pub(super) fn of_write(path: &ResolvedPath, old: Option<&FileContents>, new: &str) -> Preview {
    let mut change =
        diff::between(path.as_str(), old.and_then(FileContents::text).unwrap_or_default(), new);
    let mut count = Count::lines([&change]);
    let mut note = |note: &str| change.notes.push(note.to_owned());
    let verb = match old.map(|old| (old, old.text())) {
        None => {
            note(if new.is_empty() { "New empty file" } else { "New file" });
            "Create"
        }
        Some((_, Some(old))) => {
            if old == new {
                note("The contents stay the same");
            } else if new.is_empty() {
                note("The file becomes empty");
            }
            "Change"
        }
        Some((old, None)) => {
            note(&format!("Replaces {}", describe_unshown(old)));
            count = Count { number: old.size + new.len() as u64, unit: "byte".to_owned() };
            change.is_unshown = true;
            "Replace"
        }
    };
    Preview::measured(format!("{verb} {}", path.as_str()), count, undo_for(old), vec![change])
}

/// Returns the preview of deleting everything in `snapshot`.
pub(super) fn of_delete(path: &ResolvedPath, snapshot: &Snapshot) -> Preview {
    let removal = |(below, node): &(String, Node)| {
        let path = path.join(below);
        let (text, note) = match node {
            Node::File(old) if old.size == 0 => ("", "Deletes an empty file".to_owned()),
            Node::File(old) => match old.text() {
                Some(text) => (text, "Deletes the file".to_owned()),
                None => ("", format!("Deletes {}", describe_unshown(old))),
            },
            Node::Link { target } => {
                ("", format!("Deletes a link to {target}, and not what it leads to"))
            }
            Node::Folder { .. } => ("", "Deletes the folder".to_owned()),
        };
        let is_unshown = matches!(node, Node::File(old) if old.text().is_none());
        FileChange { notes: vec![note], is_unshown, ..diff::between(path.as_str(), text, "") }
    };
    let changes: Vec<_> = snapshot.0.iter().map(removal).collect();
    let count = match (snapshot.top(), changes.first()) {
        (Some(Node::File(old)), Some(change)) if old.text().is_some() => Count::lines([change]),
        (Some(Node::File(old)), _) => Count { number: old.size, unit: "byte".to_owned() },
        _ => count_files(snapshot),
    };
    Preview::measured(
        format!("Delete {}", path.as_str()),
        count,
        undo_for(snapshot.files()),
        changes,
    )
}

/// Returns the preview of moving everything in `snapshot`.
pub(super) fn of_move(
    source: &ResolvedPath,
    destination: &ResolvedPath,
    snapshot: &Snapshot,
) -> Preview {
    let moved = |(below, _): &(String, Node)| FileChange {
        notes: vec![format!("Moves to {}", destination.join(below).as_str())],
        is_unshown: true,
        moves_to: Some(destination.join(below).as_str().to_owned()),
        ..diff::between(source.join(below).as_str(), "", "")
    };
    let title = format!("Move {} to {}", source.as_str(), destination.as_str());
    Preview::measured(
        title,
        count_files(snapshot),
        UndoSupport::Restorable,
        snapshot.0.iter().map(moved).collect(),
    )
}

/// Counts the files and links in `snapshot`.
fn count_files(snapshot: &Snapshot) -> Count {
    let files = snapshot.0.iter().filter(|(_, node)| !matches!(node, Node::Folder { .. }));
    Count { number: files.count() as u64, unit: "file".to_owned() }
}

/// Returns whether an undo is kept, which needs the bytes of every file that is `lost`.
fn undo_for<'a>(lost: impl IntoIterator<Item = &'a FileContents>) -> UndoSupport {
    match lost.into_iter().all(|contents| contents.bytes.is_some()) {
        true => UndoSupport::Restorable,
        false => UndoSupport::TooLarge,
    }
}

/// Describes contents that cannot be shown as a diff.
fn describe_unshown(contents: &FileContents) -> String {
    let size = format_count(contents.size, "byte");
    match (&contents.bytes, &contents.pin) {
        (Some(_), Fingerprint::Sha256(hash)) => {
            format!("{size} that are not UTF-8 text (SHA-256 {hash})")
        }
        (None, Fingerprint::Sha256(hash)) => {
            format!("{size}, too many to show or keep (SHA-256 {hash})")
        }
        (_, Fingerprint::Stamp(_)) => format!("{size}, too many to show, keep or hash"),
    }
}
