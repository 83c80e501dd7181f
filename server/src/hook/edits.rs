//! The diff of a host's edit. Where the host may be cleverer than this, there is none.

use std::path::Path;

use countersign_core::policy::FileEdit;
use countersign_core::resource::{FilePatch, Verb, parse_patch};
use countersign_disk::snapshot::Node;
use countersign_disk::{Pinned, diff, patch, resolve};
use countersign_types::Change;
use serde_json::{Value, json};

use super::Host;
use super::event::Event;

/// A longer one would not fit in a request beside its arguments.
const MAX_DIFF_BYTES: usize = 3 << 20;

pub fn diff(event: &Event, pinned: &Pinned, root: &str) -> Vec<Change> {
    let change = |path: &str, after: &dyn Fn(&str) -> Option<String>| {
        let named = Path::new(&event.cwd).join(path);
        let real = resolve(&named);
        let (before, mut notes) = match pinned.at(&named)?.top() {
            None => ("", vec!["New file".to_owned()]),
            Some(Node::File(contents)) => (contents.text()?, Vec::new()),
            Some(_) => return None,
        };
        let (name, root) = (named.strip_prefix(root).unwrap_or(&named), resolve(Path::new(root)));
        if real != root.join(name) {
            notes.push(format!("Leads to {}", real.display()));
        }
        let mut change = diff::between(&name.to_string_lossy(), before, &after(before)?);
        change.notes.append(&mut notes);
        Some(change)
    };
    let changes = match (event.tool.as_str(), event.text("file_path")) {
        ("Write", Some(path)) => {
            change(path, &|before| Some(written(event.host, before, event.text("content")?)))
                .map(|it| vec![it])
        }
        ("Edit" | "MultiEdit", Some(path)) => {
            change(path, &|before| edited(event, before)).map(|it| vec![it])
        }
        ("apply_patch", _) => event.text("command").and_then(|text| {
            let files = parse_patch(text).ok()?;
            let mut paths: Vec<_> =
                files.iter().flat_map(|it| [Some(it.path), it.move_to]).flatten().collect();
            paths.sort_unstable();
            // A file that comes twice would be shown from the wrong start.
            paths.windows(2).all(|pair| pair.first() != pair.last()).then_some(())?;
            let of_file = |file: &FilePatch<'_>| {
                let mut change = change(file.path, &|before| patch::apply(file, before))?;
                change.notes.extend(file.move_to.map(|to| format!("Moves to {to}")));
                change
                    .notes
                    .extend((file.verb == Verb::Delete).then(|| "Deletes the file".to_owned()));
                Some(change)
            };
            let is_taken = |to: &&str| {
                pinned.at(&Path::new(&event.cwd).join(to)).is_none_or(|it| it.top().is_some())
            };
            let overwritten = |to| {
                change(to, &|_| Some(String::new()))
                    .map(|it| Change { notes: vec!["Is replaced by a move".to_owned()], ..it })
            };
            let lost =
                files.iter().filter_map(|file| file.move_to).filter(is_taken).map(overwritten);
            files.iter().map(of_file).chain(lost).collect()
        }),
        _ => None,
    };
    let size = |all: &Vec<Change>| {
        all.iter().flat_map(|it| &it.hunks).map(|it| it.text.len()).sum::<usize>()
    };
    changes.filter(|changes| size(changes) <= MAX_DIFF_BYTES).unwrap_or_default()
}

/// Gemini keeps a file's CRLF, and Claude Code its byte order mark.
fn written(host: Host, before: &str, content: &str) -> String {
    const MARK: char = '\u{FEFF}';
    match host {
        Host::Gemini if before.contains("\r\n") => {
            content.replace("\r\n", "\n").replace('\n', "\r\n")
        }
        Host::ClaudeCode if before.starts_with(MARK) && !content.starts_with(MARK) => {
            format!("{MARK}{content}")
        }
        _ => content.to_owned(),
    }
}

/// Both hosts match in a file with CRLF as if it had LF, and then put its endings back.
fn edited(event: &Event, before: &str) -> Option<String> {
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
        // Claude Code takes the line feed with a line that it deletes.
        let line = format!("{old}\n");
        let takes_line = event.host == Host::ClaudeCode
            && new.is_empty()
            && !old.ends_with('\n')
            && file.contains(&line);
        let old = if takes_line { &line } else { old };
        rule.apply(&json!({ "old": old, "new": new, "all": edit.get("replace_all") }), &file)
    })?;
    // Gemini leaves the end of a file as it was.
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
