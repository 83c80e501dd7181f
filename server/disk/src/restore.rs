//! Restores files to their state before an action, unless they have changed since the action.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Permissions, PermissionsExt};
use cap_tempfile::TempFile;
use countersign_core::envelope::Versions;
use countersign_types::format::format_count;
use countersign_types::{Count, FileChange, Preview, UndoSupport};

use crate::snapshot::{Depth, Node, Snapshot, split_parent};
use crate::{diff, resolve};

/// A snapshot of each path, taken before an action.
pub type Snapshots = BTreeMap<String, Snapshot>;

/// A tree of files in which paths can be read and restored, such as the whole disk or a connector's
/// folder.
pub trait FileTree {
    /// Opens the folder that holds `path`, and returns it with the last component of `path`. No
    /// link is followed. With `create`, missing folders are created.
    fn open_parent<'a>(&self, path: &'a str, create: bool) -> io::Result<(Dir, &'a str)>;

    /// Locks out the tree's other writers until the returned file is dropped. By default there is
    /// no lock.
    fn lock(&self) -> io::Result<Option<std::fs::File>> {
        Ok(None)
    }

    /// Takes a snapshot of `path` and everything in it.
    fn snapshot(&self, path: &str) -> io::Result<Snapshot> {
        match self.open_parent(path, false) {
            Ok((folder, name)) => Snapshot::take_in(&folder, name, Depth::Tree),
            Err(error) => {
                Snapshot::take_under(Err(error), path, Depth::Tree, &mut Snapshot::new_allowance())
            }
        }
    }

    /// Returns the current version of each of `paths`. A path that cannot be read is left out.
    fn versions<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Versions {
        paths
            .into_iter()
            .filter_map(|path| Some((path.clone(), self.snapshot(path).ok()?.version())))
            .collect()
    }
}

/// The whole disk of this machine. Its paths are absolute, and contain no links.
pub struct WholeDisk;

impl FileTree for WholeDisk {
    fn open_parent<'a>(&self, path: &'a str, create: bool) -> io::Result<(Dir, &'a str)> {
        let (folder, name) = split_parent(Path::new(path))?;
        if resolve(folder) != folder {
            return Err(io::Error::other("a parent folder has been replaced by a link"));
        } else if create {
            std::fs::create_dir_all(folder)?;
        }
        Ok((Dir::open_ambient_dir(folder, cap_std::ambient_authority())?, name))
    }
}

/// The reason why files could not be restored.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("`{0}` has changed since the action ran")]
    Changed(String),
    #[error("cannot read `{0}`: {1}")]
    Unreadable(String, io::Error),
    #[error("`{0}` may be only partly restored: {1}")]
    Partial(String, io::Error),
}

/// A plan to restore files.
pub struct RestorePlan(Vec<PathToRestore>);

struct PathToRestore {
    path: String,
    current: Snapshot,
    /// The state before the action.
    original: Snapshot,
}

impl RestorePlan {
    /// Plans to restore the `saved` snapshots. Fails unless each path still has its version in
    /// `versions_after`, which is the version that the action left.
    pub fn new(
        tree: &impl FileTree,
        saved: Snapshots,
        versions_after: &Versions,
    ) -> Result<Self, RestoreError> {
        let mut items: Vec<PathToRestore> = Vec::new();
        for (path, original) in saved {
            let current = snapshot_if_unchanged(tree, &path, versions_after.get(&path))?;
            // A folder is restored with everything in it, so paths inside it need no item.
            let is_covered = items.iter().any(|item| Path::new(&path).starts_with(&item.path));
            if current.version() != original.version() && !is_covered {
                items.push(PathToRestore { path, current, original });
            }
        }
        Ok(Self(items))
    }

    /// Returns the current version of each path that the plan changes.
    pub fn versions(&self) -> Versions {
        self.0.iter().map(|item| (item.path.clone(), item.current.version())).collect()
    }

    /// Returns the diff from the current state to the restored state.
    pub fn preview(&self) -> Preview {
        let changes: Vec<_> = self
            .0
            .iter()
            .flat_map(|PathToRestore { path, current, original }| {
                diff_snapshots(path, current, original)
            })
            .collect();
        let title = match self.0.as_slice() {
            [PathToRestore { path, .. }] => format!("Put {path} back"),
            all => format!("Put {} back", format_count(all.len() as u64, "path")),
        };
        let lines = Some(Count::lines(&changes)).filter(|count| count.number > 0);
        let count = lines.unwrap_or_else(|| Count::new(changes.len() as u64, "file"));
        Preview::measured(title, count, UndoSupport::Unavailable, changes)
    }

    /// Restores the files. Checks first that none has changed since the plan was made.
    pub fn apply(&self, tree: &impl FileTree) -> Result<(), RestoreError> {
        let _lock = tree.lock().map_err(|error| RestoreError::Unreadable(".".to_owned(), error))?;
        for PathToRestore { path, current, .. } in &self.0 {
            snapshot_if_unchanged(tree, path, Some(&current.version()))?;
        }
        // Restore before deleting, so that a moved file is back before its other copy is removed.
        let (to_restore, to_delete): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|item| item.original.top().is_some());
        to_restore.into_iter().chain(to_delete).try_for_each(
            |PathToRestore { path, current, original }| {
                restore_path(tree, path, current, original)
                    .map_err(|error| RestoreError::Partial(path.clone(), error))
            },
        )
    }
}

/// Takes a snapshot of `path`, and fails unless it has `version`.
fn snapshot_if_unchanged(
    tree: &impl FileTree,
    path: &str,
    version: Option<&String>,
) -> Result<Snapshot, RestoreError> {
    let current =
        tree.snapshot(path).map_err(|error| RestoreError::Unreadable(path.to_owned(), error))?;
    (version == Some(&current.version()))
        .then_some(current)
        .ok_or_else(|| RestoreError::Changed(path.to_owned()))
}

/// Returns a diff for each entry at or under `path` that differs between the two snapshots.
fn diff_snapshots(path: &str, current: &Snapshot, original: &Snapshot) -> Vec<FileChange> {
    let [current, original] = [current, original].map(|snapshot| {
        snapshot.0.iter().map(|(suffix, node)| (suffix, node)).collect::<BTreeMap<_, _>>()
    });
    let change = |suffix: &&String| {
        let (from, to) = (current.get(suffix), original.get(suffix));
        let text = |node: Option<&&Node>| match node {
            Some(Node::File(contents)) => contents.text().map(str::to_owned),
            Some(Node::Link { target }) => Some(format!("a link to {target}\n")),
            _ => Some(String::new()),
        };
        let (old, new) = (text(from), text(to));
        let is_unshown = old.is_none() || new.is_none();
        let note = match (from, to) {
            _ if from == to => return None,
            (None, _) => "Is restored",
            (_, None) => "Is removed",
            _ if is_unshown => "Its earlier contents, which are not text, are restored",
            _ => "Its earlier contents and mode are restored",
        };
        let change = diff::between(
            &format!("{path}{suffix}"),
            &old.unwrap_or_default(),
            &new.unwrap_or_default(),
        );
        Some(FileChange { notes: vec![note.to_owned()], is_unshown, ..change })
    };
    current
        .keys()
        .chain(original.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(change)
        .collect()
}

/// Replaces what is at `path` with the contents of `original`, and syncs it to disk.
fn restore_path(
    tree: &impl FileTree,
    path: &str,
    current: &Snapshot,
    original: &Snapshot,
) -> io::Result<()> {
    let (folder, name) = tree.open_parent(path, true)?;
    match (current.top(), original.top()) {
        (None, _) | (Some(Node::File(_)), Some(Node::File(_))) => {}
        (Some(Node::Folder { .. }), _) => folder.remove_dir_all(name)?,
        (Some(_), _) => folder.remove_file(name)?,
    }
    for (suffix, node) in &original.0 {
        let entry_path = format!("{name}{suffix}");
        match node {
            Node::Folder { .. } => folder.create_dir(&entry_path)?,
            Node::Link { target } => folder.symlink_contents(target, &entry_path)?,
            Node::File(contents) => {
                let (inner, name) = entry_path.rsplit_once('/').unwrap_or((".", &entry_path));
                let inner = folder.open_dir_nofollow(inner)?;
                let mut file = TempFile::new(&inner)?;
                file.as_file().set_permissions(Permissions::from_mode(contents.mode))?;
                file.write_all(contents.bytes.as_deref().ok_or(io::ErrorKind::NotFound)?)?;
                file.as_file().sync_all()?;
                file.replace(name)?;
            }
        }
    }
    // Set the folders' modes last, because a folder may have been read-only.
    for (suffix, node) in original.0.iter().rev() {
        if let Node::Folder { mode } = node {
            let inner = folder.open(format!("{name}{suffix}"))?;
            inner.set_permissions(Permissions::from_mode(*mode)).and_then(|()| inner.sync_all())?;
        }
    }
    folder.open(".")?.sync_all()
}
