//! Turns a file operation into a plan, with its preview, versions and undo.

use std::sync::Arc;

use countersign_core::envelope::Versions;
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_core::resource::{Access, ResourceKind, TouchedResource};
use countersign_disk::snapshot::{ABSENT, Depth, FileContents, MAX_CONTENT_BYTES, Node, Snapshot};
use countersign_types::UndoSupport;

use super::root::{LastLink, ResolvedPath, RootFolder, io_error};
use super::tools::FileOperation;
use super::{UndoRecipe, apply, preview};
use crate::{ConnectorError, Outcome, Plan, RecoveryData};

/// An operation whose paths have been resolved, with a snapshot of its target.
pub(super) struct ResolvedOperation {
    root: Arc<RootFolder>,
    operation: FileOperation,
    path: ResolvedPath,
    destination: Option<ResolvedPath>,
    /// Empty for a read or a listing, which opens its target only when it is executed.
    snapshot: Snapshot,
    /// An error from taking the snapshot. The error reveals what is at the path, so it is reported
    /// only after the policy has authorized that path.
    deferred_error: Option<ConnectorError>,
}

impl ResolvedOperation {
    /// Resolves the operation's paths, and takes a snapshot of what it would change.
    pub fn resolve(
        root: Arc<RootFolder>,
        operation: FileOperation,
    ) -> Result<Self, ConnectorError> {
        use FileOperation::*;
        let (text, last_link, depth) = match &operation {
            Read { path } | List { path } => (path, LastLink::Follow, None),
            Write { path, .. } | Edit { path, .. } => (path, LastLink::Follow, Some(Depth::Itself)),
            Move { source: path, .. } | Delete { path } => {
                (path, LastLink::Keep, Some(Depth::Tree))
            }
        };
        let path = root.resolve(text, last_link)?;
        let taken = match depth {
            Some(_) if path.is_root() => Err(path_error(&path, "is the root itself")),
            Some(depth) => root.snapshot(&path, depth).map_err(|error| io_error(text, &error)),
            None => Ok(Snapshot::default()),
        };
        let (snapshot, error) = match taken {
            Ok(snapshot) => (snapshot, None),
            Err(error) => (Snapshot::default(), Some(error)),
        };
        let destination = match &operation {
            Move { destination, .. } => Some(root.resolve(destination, LastLink::Keep)?),
            _ => None,
        };
        Ok(Self { root, operation, path, destination, snapshot, deferred_error: error })
    }

    /// Returns the file that a write would replace, if there is one. Fails if the path cannot be
    /// written.
    fn file_to_replace(&self) -> Result<Option<&FileContents>, ConnectorError> {
        match self.snapshot.top() {
            None => Ok(None),
            Some(Node::File(old)) if old.mode & 0o222 == 0 => {
                Err(path_error(&self.path, "is read-only"))
            }
            Some(Node::File(old)) => Ok(Some(old)),
            Some(Node::Folder { .. }) => Err(path_error(&self.path, "is a folder")),
            Some(Node::Link { .. }) => Err(path_error(&self.path, "is a broken link")),
        }
    }

    /// Returns the file's text with `old` replaced by `new`. Fails unless `old` occurs exactly
    /// once.
    fn edited_text(&self, old: &str, new: &str) -> Result<String, ConnectorError> {
        let contents =
            self.file_to_replace()?.ok_or_else(|| path_error(&self.path, "does not exist"))?;
        let text = contents
            .text()
            .ok_or_else(|| path_error(&self.path, "is not UTF-8 text of at most 16 MiB"))?;
        // Searching from both ends also detects occurrences that overlap.
        match (text.find(old), text.rfind(old)) {
            (Some(first), Some(last)) if first == last => {}
            (Some(_), _) => {
                return Err(path_error(
                    &self.path,
                    "contains `old` more than once; include more of the surrounding text",
                ));
            }
            (None, _) if text.replace("\r\n", "\n").contains(old) => {
                return Err(path_error(&self.path, "has CRLF line endings, and `old` does not"));
            }
            (None, _) => return Err(path_error(&self.path, "does not contain `old`")),
        }
        if (text.len() - old.len() + new.len()) as u64 > MAX_CONTENT_BYTES {
            return Err(path_error(&self.path, "would grow past 16 MiB"));
        }
        Ok(text.replacen(old, new, 1))
    }

    fn plan_write(self, content: String) -> Result<Plan, ConnectorError> {
        let preview = preview::of_write(&self.path, self.file_to_replace()?, &content);
        let version_after = format!("sha256:{}", sha256(&content));
        Ok(self.plan_restorable(preview, &version_after, |root, path, version| {
            apply::write(root, path, version, content)
        }))
    }

    fn plan_delete(self) -> Result<Plan, ConnectorError> {
        self.snapshot.top().ok_or_else(|| path_error(&self.path, "does not exist"))?;
        let preview = preview::of_delete(&self.path, &self.snapshot);
        Ok(self.plan_restorable(preview, ABSENT, apply::delete))
    }

    /// Plans a change that leaves the path at `version_after`, and that is undone by restoring the
    /// snapshot.
    fn plan_restorable(
        self,
        preview: countersign_types::Preview,
        version_after: &str,
        change: impl FnOnce(&RootFolder, &ResolvedPath, &str) -> Outcome + Send + Sync + 'static,
    ) -> Plan {
        let Self { root, path, mut snapshot, .. } = self;
        let version = snapshot.version();
        let has_undo = preview.undo == UndoSupport::Restorable;
        let recovery = RecoveryData {
            blobs: if has_undo { snapshot.take_blobs() } else { Vec::new() },
            undo: has_undo.then(|| {
                json::text(&UndoRecipe::Restore([(path.as_str().to_owned(), snapshot)].into()))
            }),
            versions_after: Some(versions([(&path, version_after)])),
            target_change_id: None,
        };
        let preview = Some(preview);
        let versions = versions([(&path, &version)]);
        Plan {
            preview,
            versions,
            recovery,
            ..Plan::from_blocking_effect(move || change(&root, &path, &version))
        }
    }

    fn plan_move(self, destination: ResolvedPath) -> Result<Plan, ConnectorError> {
        let Self { root, path, snapshot, .. } = self;
        snapshot.top().ok_or_else(|| path_error(&path, "does not exist"))?;
        let existing = root.snapshot(&destination, Depth::Itself);
        if existing.map_err(|error| io_error(destination.as_str(), &error))?.top().is_some() {
            return Err(path_error(&destination, "already exists"));
        }
        if path.is_ancestor_of(&destination) {
            return Err(path_error(&path, "cannot move into itself"));
        }
        let from = path.as_str();
        let to = destination.as_str();
        let version = snapshot.version();
        Ok(Plan {
            preview: Some(preview::of_move(&path, &destination, &snapshot)),
            versions: versions([(&path, &version), (&destination, ABSENT)]),
            recovery: RecoveryData {
                versions_after: Some(versions([(&path, ABSENT), (&destination, &version)])),
                undo: Some(json::text(&UndoRecipe::Move {
                    source: to.to_owned(),
                    destination: from.to_owned(),
                })),
                ..RecoveryData::default()
            },
            ..Plan::from_blocking_effect(move || {
                apply::rename(&root, &path, &version, &destination)
            })
        })
    }

    /// Returns every path that the call reaches, after following links and including the contents
    /// of folders.
    pub fn touched_paths(&self) -> Vec<TouchedResource> {
        let is_read =
            matches!(self.operation, FileOperation::Read { .. } | FileOperation::List { .. });
        let inside = self.snapshot.0.iter().skip(1).map(|(below, _)| below.as_str());
        let ends = || [&self.path].into_iter().chain(&self.destination);
        let access = if is_read { Access::Read } else { Access::Write };
        let touch = |end: &ResolvedPath, below: &str| {
            let path = self.root.absolute(&end.join(below)).as_str().to_owned();
            TouchedResource {
                is_swept: !below.is_empty(),
                ..TouchedResource::new(ResourceKind::Path, path, access)
            }
        };
        [""].into_iter()
            .chain(inside)
            .flat_map(|below| ends().map(move |end| touch(end, below)))
            .collect()
    }

    /// Returns the plan. Call this only after the policy has authorized `touched_paths`.
    pub fn into_plan(mut self) -> Result<Plan, ConnectorError> {
        if let Some(error) = self.deferred_error.take() {
            return Err(error);
        }
        let root = Arc::clone(&self.root);
        let path = self.path.clone();
        // A read pins only its resolved path, so that a changed link cannot redirect an approved
        // read.
        let versions = versions([(&path, "any")]);
        match &mut self.operation {
            FileOperation::Read { .. } => Ok(Plan {
                versions,
                ..Plan::from_blocking_effect(move || apply::read(&root, &path))
            }),
            FileOperation::List { .. } => Ok(Plan {
                versions,
                ..Plan::from_blocking_effect(move || apply::list(&root, &path))
            }),
            FileOperation::Write { content, .. } => {
                let content = std::mem::take(content);
                self.plan_write(content)
            }
            FileOperation::Edit { old, new, .. } => {
                let (old, new) = (std::mem::take(old), std::mem::take(new));
                let content = self.edited_text(&old, &new)?;
                self.plan_write(content)
            }
            FileOperation::Move { .. } | FileOperation::Delete { .. } => {
                match self.destination.take() {
                    Some(destination) => self.plan_move(destination),
                    None => self.plan_delete(),
                }
            }
        }
    }
}

/// Returns how many bytes of its target the operation will read into memory.
pub(super) fn bytes_to_load(root: &RootFolder, operation: &FileOperation) -> usize {
    use FileOperation::*;
    let (text, last_link) = match operation {
        List { .. } => return 0,
        Read { path } | Write { path, .. } | Edit { path, .. } => (path, LastLink::Follow),
        Move { source: path, .. } | Delete { path } => (path, LastLink::Keep),
    };
    let metadata_of = |path: ResolvedPath| {
        root.open_parent(&path, false).ok()?.symlink_metadata(path.file_name()).ok()
    };
    let bytes = match root.resolve(text, last_link).ok().and_then(metadata_of) {
        Some(found) if found.is_dir() => MAX_CONTENT_BYTES,
        Some(found) if found.len() <= MAX_CONTENT_BYTES => found.len(),
        // A larger file is only hashed. Any error is reported later, when the operation is planned.
        _ => 0,
    };
    bytes as usize
}

fn versions<const N: usize>(entries: [(&ResolvedPath, &str); N]) -> Versions {
    entries
        .into_iter()
        .map(|(path, version)| (path.as_str().to_owned(), version.to_owned()))
        .collect()
}

fn path_error(path: &ResolvedPath, problem: &str) -> ConnectorError {
    ConnectorError::Failed(format!("`{}` {problem}", path.as_str()))
}
