//! The versions of the files that a call changes or may run, and what it would overwrite.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use countersign_core::envelope::Versions;
use countersign_core::resource::{Inside, Survey};

use crate::look::{Budget, places, text};
use crate::place::{resolve, resolve_folder};
use crate::restore::Saved;
use crate::snapshot::{Depth, Snapshot};

#[derive(Debug, Default)]
pub struct Pinned {
    /// By real path, so a link that leads elsewhere makes other versions.
    pub versions: Versions,
    /// What is at each path that the call writes.
    pub written: Saved,
    /// The call writes in a folder, and nothing says what there.
    pub writes_in_folder: bool,
    /// Something that it writes is too large to hold, or cannot be read.
    pub is_incomplete: bool,
}

/// `depth` is how far to go into a folder that the call moves or deletes.
pub fn pin(survey: &Survey, depth: Depth) -> Pinned {
    let (mut pinned, mut budget, mut room) =
        (Pinned::default(), Budget::default(), Snapshot::room());
    for (path, sought) in survey.iter().filter(|(_, sought)| sought.pins) {
        for (place, _) in places(path, sought, &mut budget) {
            let real = resolve(&place);
            let is_kept = |folder: &Path| pinned.written.contains_key(&text(&resolve(folder)));
            let is_copy = !sought.copies.is_empty()
                && place.parent().is_some_and(|it| it.is_dir() && !is_kept(it));
            if !sought.writes && !is_copy {
                pinned.stamp(&real);
                continue;
            }
            // Writing goes through a link, and deleting or moving does not.
            let own = resolve_folder(&place);
            let through = Some(real).filter(|real| *real != own && !real.is_dir());
            for place in [own].into_iter().chain(through) {
                let is_folder = place.symlink_metadata().is_ok_and(|it| it.is_dir());
                if is_folder && (sought.inside == Inside::Nothing || depth == Depth::Itself) {
                    pinned.writes_in_folder = true;
                } else if let Ok(snapshot) = Snapshot::at(&place, Depth::Tree, &mut room) {
                    pinned.is_incomplete |= !snapshot.is_whole();
                    pinned.versions.insert(text(&place), snapshot.version());
                    pinned.written.insert(text(&place), snapshot);
                } else {
                    pinned.is_incomplete = true;
                    pinned.stamp(&place);
                }
            }
        }
    }
    pinned.is_incomplete |= budget.is_spent();
    pinned
}

impl Pinned {
    /// What is at the end of `path`, if the call writes it.
    pub fn at(&self, path: &Path) -> Option<&Snapshot> {
        self.written.get(&text(&resolve(path)))
    }

    /// Reads nothing of the file, whatever its size. Any write to it moves its time of change.
    fn stamp(&mut self, path: &Path) {
        if let Some(it) = path.metadata().ok().filter(|it| it.is_file()) {
            let stamp =
                format!("stamp:{}:{}:{}.{}", it.ino(), it.len(), it.ctime(), it.ctime_nsec());
            self.versions.entry(text(path)).or_insert(stamp);
        }
    }
}
