//! Makes a change, after one last look at its target.

use std::io::{self, Write};
use std::os::unix::fs::fchown;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, MetadataExt};
use cap_tempfile::TempFile;
use countersign_core::hash::sha256;
use countersign_disk::snapshot::{ABSENT, Depth, Node, Snapshot, names};
use serde_json::{Value, json};

use super::root::{Real, Root, sync};
use crate::connector::Outcome;

pub(super) fn read(root: &Root, path: &Real) -> Outcome {
    unless_failed(path, || {
        let snapshot = root.snapshot(path, Depth::Itself)?;
        let text = match snapshot.top() {
            Some(Node::File(contents)) => {
                contents.text().ok_or("it is not UTF-8 text of at most 16 MiB")
            }
            Some(Node::Folder { .. }) => Err("it is a folder"),
            Some(Node::Link { .. }) | None => Err("it does not exist"),
        };
        let content = text.map_err(io::Error::other)?;
        Ok(Outcome::success(&json!({ "content": content, "version": snapshot.version() })))
    })
}

pub(super) fn list(root: &Root, path: &Real) -> Outcome {
    unless_failed(path, || {
        let dir = root.parent(path, false)?.open_dir_nofollow(path.name())?;
        let mut entries = Vec::new();
        for name in names(&dir)? {
            // An entry that has just gone is no longer in the list.
            let Ok(metadata) = dir.symlink_metadata(&name) else { continue };
            entries.push(match metadata.file_type() {
                kind if kind.is_dir() => json!({ "name": name, "kind": "folder" }),
                kind if kind.is_symlink() => json!({ "name": name, "kind": "link" }),
                _ => json!({ "name": name, "kind": "file", "size": metadata.len() }),
            });
        }
        Ok(Outcome::success(&json!({ "entries": entries })))
    })
}

/// Readers see the old file or the new one, whole, whatever happens.
pub(super) fn write(root: &Root, path: &Real, version: &str, content: String) -> Outcome {
    unless_failed(path, || {
        let parent = root.parent(path, version == ABSENT)?;
        let mut file = TempFile::new(&parent)?;
        if let Ok(old) = parent.symlink_metadata(path.name()) {
            // Only a privileged gate can give a file away; any other keeps it, as editors do.
            let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;

        let changing = root.lock()?;
        if Snapshot::take_in(&parent, path.name(), Depth::Itself)?.version() != version {
            return Ok(Outcome::TargetChanged);
        }
        file.replace(path.name())?;
        drop(changing);
        Ok(settle(
            &[&parent],
            json!({ "path": path.shown(), "version": format!("sha256:{}", sha256(&content)) }),
        ))
    })
}

pub(super) fn delete(root: &Root, path: &Real, version: &str) -> Outcome {
    unless_failed(path, || {
        let _changing = root.lock()?;
        let parent = root.parent(path, false)?;
        let snapshot = Snapshot::take_in(&parent, path.name(), Depth::Tree)?;
        if snapshot.version() != version {
            return Ok(Outcome::TargetChanged);
        }
        if !matches!(snapshot.top(), Some(Node::Folder { .. })) {
            parent.remove_file(path.name())?;
        } else if let Err(error) = parent.remove_dir_all(path.name()) {
            return Ok(Outcome::Unknown(format!(
                "part of `{}` may be left: {error}",
                path.shown()
            )));
        }
        Ok(settle(&[&parent], json!({ "path": path.shown() })))
    })
}

pub(super) fn rename(root: &Root, source: &Real, version: &str, destination: &Real) -> Outcome {
    unless_failed(source, || {
        let _changing = root.lock()?;
        let from = root.parent(source, false)?;
        if Snapshot::take_in(&from, source.name(), Depth::Tree)?.version() != version {
            return Ok(Outcome::TargetChanged);
        }
        let to = root.parent(destination, true)?;
        if to.symlink_metadata(destination.name()).is_ok() {
            return Ok(Outcome::TargetChanged);
        }
        from.rename(source.name(), &to, destination.name())?;
        Ok(settle(&[&to, &from], json!({ "path": destination.shown() })))
    })
}

/// Any error that `steps` returns comes before the change.
fn unless_failed(path: &Real, steps: impl FnOnce() -> io::Result<Outcome>) -> Outcome {
    steps().unwrap_or_else(|error| Outcome::Failed(format!("`{}`: {error}", path.shown())))
}

/// The change has been made, so an error now leaves it in doubt.
fn settle(folders: &[&Dir], result: Value) -> Outcome {
    match folders.iter().copied().try_for_each(sync) {
        Ok(()) => Outcome::success(&result),
        Err(error) => {
            Outcome::Unknown(format!("the change may not have reached the disk: {error}"))
        }
    }
}
