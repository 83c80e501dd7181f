//! Executes file operations. Each change checks the version of its target once more, under a lock.

use std::io::{self, Write};
use std::os::unix::fs::fchown;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, MetadataExt};
use cap_tempfile::TempFile;
use countersign_core::hash::sha256;
use countersign_disk::snapshot::{ABSENT, Depth, Node, Snapshot, sorted_names};
use serde_json::{Value, json};

use super::root::{ResolvedPath, RootFolder, sync_folder};
use crate::Outcome;

/// Returns the text and the version of the file at `path`.
pub(super) fn read(root: &RootFolder, path: &ResolvedPath) -> Outcome {
    run_steps(path, || {
        let snapshot = root.snapshot(path, Depth::Itself)?;
        let text = match snapshot.top() {
            Some(Node::File(contents)) => {
                contents.text().ok_or("the file is not UTF-8 text of at most 16 MiB")
            }
            Some(Node::Folder { .. }) => Err("the path is a folder, not a file"),
            Some(Node::Link { .. }) | None => Err("the file does not exist"),
        };
        let content = text.map_err(io::Error::other)?;
        Ok(Outcome::success(&json!({ "content": content, "version": snapshot.version() })))
    })
}

/// Returns the entries of the folder at `path`.
pub(super) fn list(root: &RootFolder, path: &ResolvedPath) -> Outcome {
    run_steps(path, || {
        let dir = root.open_parent(path, false)?.open_dir_nofollow(path.file_name())?;
        let mut entries = Vec::new();
        for name in sorted_names(&dir)? {
            // Skip an entry that was deleted after the folder was read.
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

/// Replaces the file atomically, if it is still at `version`.
///
/// Readers see either the whole old file or the whole new one, even after a crash.
pub(super) fn write(
    root: &RootFolder,
    path: &ResolvedPath,
    version: &str,
    content: String,
) -> Outcome {
    run_steps(path, || {
        let parent = root.open_parent(path, version == ABSENT)?;
        let mut file = TempFile::new(&parent)?;
        if let Ok(old) = parent.symlink_metadata(path.file_name()) {
            // Only a privileged gate can keep the file's owner. Any other gate becomes the owner,
            // as a text editor would.
            let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;

        let lock = root.lock()?;
        if Snapshot::take_in(&parent, path.file_name(), Depth::Itself)?.version() != version {
            return Ok(Outcome::TargetChanged);
        }
        file.replace(path.file_name())?;
        drop(lock);
        Ok(sync_and_report(
            &[&parent],
            json!({ "path": path.as_str(), "version": format!("sha256:{}", sha256(&content)) }),
        ))
    })
}

/// Deletes the file or folder at `path`, if it is still at `version`.
pub(super) fn delete(root: &RootFolder, path: &ResolvedPath, version: &str) -> Outcome {
    run_steps(path, || {
        let _lock = root.lock()?;
        let parent = root.open_parent(path, false)?;
        let snapshot = Snapshot::take_in(&parent, path.file_name(), Depth::Tree)?;
        if snapshot.version() != version {
            return Ok(Outcome::TargetChanged);
        }
        if !matches!(snapshot.top(), Some(Node::Folder { .. })) {
            parent.remove_file(path.file_name())?;
        } else if let Err(error) = parent.remove_dir_all(path.file_name()) {
            return Ok(Outcome::Unknown(format!(
                "part of `{}` may be left: {error}",
                path.as_str()
            )));
        }
        Ok(sync_and_report(&[&parent], json!({ "path": path.as_str() })))
    })
}

/// Moves `source`, if it is still at `version` and `destination` is still free.
pub(super) fn rename(
    root: &RootFolder,
    source: &ResolvedPath,
    version: &str,
    destination: &ResolvedPath,
) -> Outcome {
    run_steps(source, || {
        let _lock = root.lock()?;
        let from = root.open_parent(source, false)?;
        if Snapshot::take_in(&from, source.file_name(), Depth::Tree)?.version() != version {
            return Ok(Outcome::TargetChanged);
        }
        let to = root.open_parent(destination, true)?;
        if to.symlink_metadata(destination.file_name()).is_ok() {
            return Ok(Outcome::TargetChanged);
        }
        from.rename(source.file_name(), &to, destination.file_name())?;
        Ok(sync_and_report(&[&to, &from], json!({ "path": destination.as_str() })))
    })
}

/// Runs `steps`, and reports an error as `Outcome::Failed`.
///
/// `steps` must return an error only if it has not changed the target.
fn run_steps(path: &ResolvedPath, steps: impl FnOnce() -> io::Result<Outcome>) -> Outcome {
    steps().unwrap_or_else(|error| Outcome::Failed(format!("`{}`: {error}", path.as_str())))
}

/// Syncs `folders` to disk and reports success.
///
/// The change has been made already, so an error here makes the outcome unknown.
fn sync_and_report(folders: &[&Dir], result: Value) -> Outcome {
    match folders.iter().copied().try_for_each(sync_folder) {
        Ok(()) => Outcome::success(&result),
        Err(error) => {
            Outcome::Unknown(format!("the change may not have reached the disk: {error}"))
        }
    }
}
