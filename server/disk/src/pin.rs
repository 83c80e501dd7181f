//! Records the versions of the files that a call changes or may run, and takes snapshots of what it
//! would overwrite.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use countersign_core::envelope::Versions;
use countersign_core::resource::{FolderContents, InspectionPlan};

use crate::paths::{resolve, resolve_parent};
use crate::restore::Snapshots;
use crate::scan::{ScanLimit, matching_paths, path_string};
use crate::snapshot::{Depth, Snapshot};

/// The state of a call's files before the call runs.
#[derive(Debug, Default)]
pub struct PinnedFiles {
    /// The version of each file, by real path. If a link is changed to lead elsewhere, the versions
    /// therefore differ.
    pub versions: Versions,
    /// A snapshot of each path that the call writes.
    pub written: Snapshots,
    /// Whether the call writes in a folder without saying which files there.
    pub writes_in_folder: bool,
    /// Whether something that the call writes is too large to hold in memory, or cannot be read.
    pub is_incomplete: bool,
}

/// Records the current state of each path in `plan` that an approval should be bound to.
///
/// `depth` says how far to descend into a folder that the call moves or deletes.
pub fn pin_files(plan: &InspectionPlan, depth: Depth) -> PinnedFiles {
    let mut pinned = PinnedFiles::default();
    let mut limit = ScanLimit::default();
    let mut allowance = Snapshot::new_allowance();
    for (path, query) in plan.iter().filter(|(_, query)| query.needs_version) {
        for (disk_path, _) in matching_paths(path, query, &mut limit) {
            let real = resolve(&disk_path);
            let has_snapshot =
                |folder: &Path| pinned.written.contains_key(&path_string(&resolve(folder)));
            let is_copy = !query.copy_sources.is_empty()
                && disk_path
                    .parent()
                    .is_some_and(|folder| folder.is_dir() && !has_snapshot(folder));
            if !query.writes && !is_copy {
                pinned.pin_by_metadata(&real);
                continue;
            }
            // A write follows a link, but a delete or a move acts on the link itself. Pin both.
            let unfollowed = resolve_parent(&disk_path);
            let link_target = Some(real).filter(|real| *real != unfollowed && !real.is_dir());
            for target in [unfollowed].into_iter().chain(link_target) {
                let is_folder = target.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
                if is_folder && (query.inside == FolderContents::Nothing || depth == Depth::Itself)
                {
                    pinned.writes_in_folder = true;
                } else if let Ok(snapshot) = Snapshot::take(&target, Depth::Tree, &mut allowance) {
                    pinned.is_incomplete |= !snapshot.has_all_contents();
                    pinned.versions.insert(path_string(&target), snapshot.version());
                    pinned.written.insert(path_string(&target), snapshot);
                } else {
                    pinned.is_incomplete = true;
                    pinned.pin_by_metadata(&target);
                }
            }
        }
    }
    pinned.is_incomplete |= limit.is_exceeded();
    pinned
}

impl PinnedFiles {
    /// Returns the snapshot of what `path` leads to, if the call writes it.
    pub fn snapshot_of(&self, path: &Path) -> Option<&Snapshot> {
        self.written.get(&path_string(&resolve(path)))
    }

    /// Records a file's inode, size and change time as its version.
    ///
    /// The contents are not read, so the size does not matter. Any write to the file updates its
    /// change time.
    fn pin_by_metadata(&mut self, path: &Path) {
        if let Some(file) = path.metadata().ok().filter(|metadata| metadata.is_file()) {
            let stamp = format!(
                "stamp:{}:{}:{}.{}",
                file.ino(),
                file.len(),
                file.ctime(),
                file.ctime_nsec()
            );
            self.versions.entry(path_string(path)).or_insert(stamp);
        }
    }
}
