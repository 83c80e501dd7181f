//! Predicts the diff of a host's edit. Where the host might match text more loosely than this code
//! does, there is no diff.

use std::path::Path;

use countersign_core::policy::FileEdit;
use countersign_core::resource::{FilePatch, PatchOperation, parse_patch};
use countersign_disk::snapshot::Node;
use countersign_disk::{PinnedFiles, diff, patch, resolve};
use countersign_types::FileChange;
use serde_json::{Value, json};

use super::Host;
use super::event::HookEvent;

/// A longer diff would not fit in a request together with the call's arguments.
const MAX_DIFF_BYTES: usize = 3 << 20;

/// Returns the changes that the event's call would make, or nothing if they cannot be predicted.
pub fn predict_changes(event: &HookEvent, pinned: &PinnedFiles, root: &str) -> Vec<FileChange> {
    let change = |path: &str, after: &dyn Fn(&str) -> Option<String>| {
        let named = Path::new(&event.cwd).join(path);
        let real = resolve(&named);
        let (before, mut notes) = match pinned.snapshot_of(&named)?.top() {
            None => ("", vec!["New file".to_owned()]),
            Some(Node::File(contents)) => (contents.text()?, Vec::new()),
            Some(_) => return None,
        };
        let name = named.strip_prefix(root).unwrap_or(&named);
        let root = resolve(Path::new(root));
        if real != root.join(name) {
            notes.push(format!("Leads to {}", real.display()));
        }
        let mut change = diff::between(&name.to_string_lossy(), before, &after(before)?);
        change.notes.append(&mut notes);
        Some(change)
    };
    let changes = match (event.tool.as_str(), event.string_argument("file_path")) {
        ("Write", Some(path)) => change(path, &|before| {
            Some(contents_after_write(event.host, before, event.string_argument("content")?))
        })
        .map(|only| vec![only]),
        ("Edit" | "MultiEdit", Some(path)) => {
            change(path, &|before| contents_after_edit(event, before)).map(|only| vec![only])
        }
        ("apply_patch", _) => event.string_argument("command").and_then(|text| {
            let files = parse_patch(text).ok()?;
            let mut paths: Vec<_> =
                files.iter().flat_map(|file| [Some(file.path), file.move_to]).flatten().collect();
            paths.sort_unstable();
            // If a patch names a file twice, the second diff would start from the wrong contents.
            paths.windows(2).all(|pair| pair.first() != pair.last()).then_some(())?;
            let of_file = |file: &FilePatch<'_>| {
                let mut change = change(file.path, &|before| patch::apply(file, before))?;
                change.notes.extend(file.move_to.map(|to| format!("Moves to {to}")));
                change.notes.extend(
                    (file.operation == PatchOperation::Delete)
                        .then(|| "Deletes the file".to_owned()),
                );
                Some(change)
            };
            let is_taken = |to: &&str| {
                pinned
                    .snapshot_of(&Path::new(&event.cwd).join(to))
                    .is_none_or(|snapshot| snapshot.top().is_some())
            };
            let overwritten = |to| {
                change(to, &|_| Some(String::new())).map(|emptied| FileChange {
                    notes: vec!["Is replaced by a move".to_owned()],
                    ..emptied
                })
            };
            let lost =
                files.iter().filter_map(|file| file.move_to).filter(is_taken).map(overwritten);
            files.iter().map(of_file).chain(lost).collect()
        }),
        _ => None,
    };
    let size = |all: &Vec<FileChange>| {
        all.iter().flat_map(|change| &change.hunks).map(|hunk| hunk.text.len()).sum::<usize>()
    };
    changes.filter(|changes| size(changes) <= MAX_DIFF_BYTES).unwrap_or_default()
}

/// Returns a file's contents after a write. Gemini keeps the file's CRLF line endings, and Claude
/// Code keeps its byte order mark.
fn contents_after_write(host: Host, before: &str, content: &str) -> String {
    const BYTE_ORDER_MARK: char = '\u{FEFF}';
    match host {
        Host::Gemini if before.contains("\r\n") => {
            content.replace("\r\n", "\n").replace('\n', "\r\n")
        }
        Host::ClaudeCode
            if before.starts_with(BYTE_ORDER_MARK) && !content.starts_with(BYTE_ORDER_MARK) =>
        {
            format!("{BYTE_ORDER_MARK}{content}")
        }
        _ => content.to_owned(),
    }
}

/// Returns a file's contents after an edit. In a CRLF file, Claude Code and Gemini match as if it
/// had LF, and then restore its line endings.
fn contents_after_edit(event: &HookEvent, before: &str) -> Option<String> {
    let edits =
        event.input.get("edits").and_then(Value::as_array).filter(|_| event.tool == "MultiEdit");
    let edits = edits.map_or(std::slice::from_ref(&event.input), Vec::as_slice);
    let has_crlf =
        before.contains("\r\n") && before.matches("\r\n").count() == before.matches('\n').count();
    let start = if has_crlf { before.replace("\r\n", "\n") } else { before.to_owned() };
    let name = |name: &str| Some(name.to_owned());
    let rule = FileEdit {
        file: String::new(),
        content: None,
        edits: None,
        old: name("old"),
        new: name("new"),
        all: name("all"),
    };
    let after = edits.iter().try_fold(start, |file, edit| {
        let (old, new) = (edit.get("old_string")?.as_str()?, edit.get("new_string")?.as_str()?);
        if old.is_empty() {
            return file.is_empty().then(|| new.to_owned());
        }
        // When Claude Code deletes a line, it deletes the line feed too.
        let line = format!("{old}\n");
        let takes_line = event.host == Host::ClaudeCode
            && new.is_empty()
            && !old.ends_with('\n')
            && file.contains(&line);
        let old = if takes_line { &line } else { old };
        rule.apply(&json!({ "old": old, "new": new, "all": edit.get("replace_all") }), &file)
    })?;
    // Gemini preserves whether a file ends with a line feed.
    let after = match (
        event.host == Host::Gemini && !before.is_empty(),
        before.ends_with('\n'),
        after.strip_suffix('\n'),
    ) {
        (true, true, None) => after + "\n",
        (true, false, Some(bare)) => bare.to_owned(),
        _ => after,
    };
    Some(if has_crlf { after.replace('\n', "\r\n") } else { after })
}
