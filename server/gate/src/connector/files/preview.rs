//! Says truthfully what a write, a move or a delete will do.

use countersign_disk::diff;
use countersign_disk::snapshot::{Contents, Node, Pin, Snapshot};
use countersign_types::words::counted;
use countersign_types::{Change, Count, Preview, Undo};

use super::root::Real;

pub(super) fn of_write(path: &Real, old: Option<&Contents>, new: &str) -> Preview {
    let mut change =
        diff::between(path.shown(), old.and_then(Contents::text).unwrap_or_default(), new);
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
            note(&format!("Replaces {}", unshown(old)));
            count = Count { number: old.size + new.len() as u64, unit: "byte".to_owned() };
            change.is_unshown = true;
            "Replace"
        }
    };
    Preview::measured(format!("{verb} {}", path.shown()), count, undo(old), vec![change])
}

pub(super) fn of_delete(path: &Real, snapshot: &Snapshot) -> Preview {
    let removal = |(below, node): &(String, Node)| {
        let path = path.below(below);
        let (text, note) = match node {
            Node::File(old) if old.size == 0 => ("", "Deletes an empty file".to_owned()),
            Node::File(old) => match old.text() {
                Some(text) => (text, "Deletes the file".to_owned()),
                None => ("", format!("Deletes {}", unshown(old))),
            },
            Node::Link { target } => {
                ("", format!("Deletes a link to {target}, and not what it leads to"))
            }
            Node::Folder { .. } => ("", "Deletes the folder".to_owned()),
        };
        let is_unshown = matches!(node, Node::File(old) if old.text().is_none());
        Change { notes: vec![note], is_unshown, ..diff::between(path.shown(), text, "") }
    };
    let changes: Vec<_> = snapshot.0.iter().map(removal).collect();
    let count = match (snapshot.top(), changes.first()) {
        (Some(Node::File(old)), Some(change)) if old.text().is_some() => Count::lines([change]),
        (Some(Node::File(old)), _) => Count { number: old.size, unit: "byte".to_owned() },
        _ => files(snapshot),
    };
    Preview::measured(format!("Delete {}", path.shown()), count, undo(snapshot.files()), changes)
}

pub(super) fn of_move(source: &Real, destination: &Real, snapshot: &Snapshot) -> Preview {
    let moved = |(below, _): &(String, Node)| Change {
        notes: vec![format!("Moves to {}", destination.below(below).shown())],
        is_unshown: true,
        moves_to: Some(destination.below(below).shown().to_owned()),
        ..diff::between(source.below(below).shown(), "", "")
    };
    let title = format!("Move {} to {}", source.shown(), destination.shown());
    Preview::measured(title, files(snapshot), Undo::Kept, snapshot.0.iter().map(moved).collect())
}

fn files(snapshot: &Snapshot) -> Count {
    let files = snapshot.0.iter().filter(|(_, node)| !matches!(node, Node::Folder { .. }));
    Count { number: files.count() as u64, unit: "file".to_owned() }
}

fn undo<'a>(lost: impl IntoIterator<Item = &'a Contents>) -> Undo {
    match lost.into_iter().all(|contents| contents.bytes.is_some()) {
        true => Undo::Kept,
        false => Undo::TooLarge,
    }
}

/// Describes contents that cannot be shown as lines.
fn unshown(contents: &Contents) -> String {
    let size = counted(contents.size, "byte");
    match (&contents.bytes, &contents.pin) {
        (Some(_), Pin::Sha256(hash)) => format!("{size} that are not UTF-8 text (SHA-256 {hash})"),
        (None, Pin::Sha256(hash)) => format!("{size}, too many to show or keep (SHA-256 {hash})"),
        (_, Pin::Stamp(_)) => format!("{size}, too many to show, keep or hash"),
    }
}
