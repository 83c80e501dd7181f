//! From an operation to a measured plan.

use std::sync::Arc;

use countersign_core::envelope::Versions;
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_core::resource::{Access, Kind, Touch};
use countersign_disk::snapshot::{ABSENT, Contents, Depth, KEEP_BYTES, Node, Snapshot};
use countersign_types::Undo;

use super::root::{Leaf, Real, Root, failed};
use super::tools::Operation;
use super::{Recipe, apply, preview};
use crate::connector::{Fault, Intent, Outcome, Plan};

/// An operation with its paths resolved, and what is at them.
pub(super) struct Located {
    root: Arc<Root>,
    operation: Operation,
    path: Real,
    destination: Option<Real>,
    /// Empty for a read, which looks only when it runs.
    snapshot: Snapshot,
    /// Held back until the policy has passed the path, since it tells what is there.
    fault: Option<Fault>,
}

impl Located {
    pub fn find(root: Arc<Root>, operation: Operation) -> Result<Self, Fault> {
        use Operation::*;
        let (text, leaf, depth) = match &operation {
            Read { path } | List { path } => (path, Leaf::Follow, None),
            Write { path, .. } | Edit { path, .. } => (path, Leaf::Follow, Some(Depth::Itself)),
            Move { source: path, .. } | Delete { path } => (path, Leaf::Keep, Some(Depth::Tree)),
        };
        let path = root.resolve(text, leaf)?;
        let taken = match depth {
            Some(_) if path.is_root() => Err(refusal(&path, "is the root itself")),
            Some(depth) => root.snapshot(&path, depth).map_err(|error| failed(text, &error)),
            None => Ok(Snapshot::default()),
        };
        let (snapshot, fault) = match taken {
            Ok(snapshot) => (snapshot, None),
            Err(fault) => (Snapshot::default(), Some(fault)),
        };
        let destination = match &operation {
            Move { destination, .. } => Some(root.resolve(destination, Leaf::Keep)?),
            _ => None,
        };
        Ok(Self { root, operation, path, destination, snapshot, fault })
    }

    fn old_file(&self) -> Result<Option<&Contents>, Fault> {
        match self.snapshot.top() {
            None => Ok(None),
            Some(Node::File(old)) if old.mode & 0o222 == 0 => {
                Err(refusal(&self.path, "is read-only"))
            }
            Some(Node::File(old)) => Ok(Some(old)),
            Some(Node::Folder { .. }) => Err(refusal(&self.path, "is a folder")),
            Some(Node::Link { .. }) => Err(refusal(&self.path, "is a link to nothing")),
        }
    }

    fn edited(&self, old: &str, new: &str) -> Result<String, Fault> {
        let contents = self.old_file()?.ok_or_else(|| refusal(&self.path, "does not exist"))?;
        let text = contents
            .text()
            .ok_or_else(|| refusal(&self.path, "is not UTF-8 text of at most 16 MiB"))?;
        // Looking from both ends also finds places that overlap.
        match (text.find(old), text.rfind(old)) {
            (Some(first), Some(last)) if first == last => {}
            (Some(_), _) => {
                return Err(refusal(&self.path, "holds `old` more than once; give more of it"));
            }
            (None, _) if text.replace("\r\n", "\n").contains(old) => {
                return Err(refusal(&self.path, "has CRLF line endings, and `old` does not"));
            }
            (None, _) => return Err(refusal(&self.path, "does not hold `old`")),
        }
        if (text.len() - old.len() + new.len()) as u64 > KEEP_BYTES {
            return Err(refusal(&self.path, "would grow past 16 MiB"));
        }
        Ok(text.replacen(old, new, 1))
    }

    fn write(self, content: String) -> Result<Plan, Fault> {
        let preview = preview::of_write(&self.path, self.old_file()?, &content);
        let left = format!("sha256:{}", sha256(&content));
        Ok(self.restorable(preview, &left, |root, path, version| {
            apply::write(root, path, version, content)
        }))
    }

    fn delete(self) -> Result<Plan, Fault> {
        self.snapshot.top().ok_or_else(|| refusal(&self.path, "does not exist"))?;
        let preview = preview::of_delete(&self.path, &self.snapshot);
        Ok(self.restorable(preview, ABSENT, apply::delete))
    }

    /// A change that leaves the path at version `left`, and is undone by restoring the snapshot.
    fn restorable(
        self,
        preview: countersign_types::Preview,
        left: &str,
        change: impl FnOnce(&Root, &Real, &str) -> Outcome + Send + Sync + 'static,
    ) -> Plan {
        let Self { root, path, mut snapshot, .. } = self;
        let version = snapshot.version();
        let is_kept = preview.undo == Undo::Kept;
        let intent = Intent {
            kept: if is_kept { snapshot.take_kept() } else { Vec::new() },
            undo: is_kept.then(|| {
                json::text(&Recipe::Restore([(path.shown().to_owned(), snapshot)].into()))
            }),
            leaves: Some(versions([(&path, left)])),
            trace: None,
        };
        let (preview, versions) = (Some(preview), versions([(&path, &version)]));
        Plan { preview, versions, intent, ..Plan::blocking(move || change(&root, &path, &version)) }
    }

    fn rename(self, destination: Real) -> Result<Plan, Fault> {
        let Self { root, path, snapshot, .. } = self;
        snapshot.top().ok_or_else(|| refusal(&path, "does not exist"))?;
        let there = root.snapshot(&destination, Depth::Itself);
        if there.map_err(|error| failed(destination.shown(), &error))?.top().is_some() {
            return Err(refusal(&destination, "already exists"));
        }
        if path.holds(&destination) {
            return Err(refusal(&path, "cannot move into itself"));
        }
        let (from, to, version) = (path.shown(), destination.shown(), snapshot.version());
        Ok(Plan {
            preview: Some(preview::of_move(&path, &destination, &snapshot)),
            versions: versions([(&path, &version), (&destination, ABSENT)]),
            intent: Intent {
                leaves: Some(versions([(&path, ABSENT), (&destination, &version)])),
                undo: Some(json::text(&Recipe::Move {
                    source: to.to_owned(),
                    destination: from.to_owned(),
                })),
                ..Intent::default()
            },
            ..Plan::blocking(move || apply::rename(&root, &path, &version, &destination))
        })
    }

    /// Every path that the call reaches, through links and folders.
    pub fn reach(&self) -> Vec<Touch> {
        let is_read = matches!(self.operation, Operation::Read { .. } | Operation::List { .. });
        let inside = self.snapshot.0.iter().skip(1).map(|(below, _)| below.as_str());
        let ends = || [&self.path].into_iter().chain(&self.destination);
        let access = if is_read { Access::Read } else { Access::Write };
        let touch = |end: &Real, below: &str| {
            let path = self.root.locate(&end.below(below)).as_str().to_owned();
            Touch { is_swept: !below.is_empty(), ..Touch::new(Kind::Path, path, access) }
        };
        [""].into_iter()
            .chain(inside)
            .flat_map(|below| ends().map(move |end| touch(end, below)))
            .collect()
    }

    pub fn measure(mut self) -> Result<Plan, Fault> {
        self.fault.take().map_or(Ok(()), Err)?;
        let (root, path) = (Arc::clone(&self.root), self.path.clone());
        // A read pins only where its path led, so that a link cannot redirect an approved one.
        let versions = versions([(&path, "any")]);
        match &mut self.operation {
            Operation::Read { .. } => {
                Ok(Plan { versions, ..Plan::blocking(move || apply::read(&root, &path)) })
            }
            Operation::List { .. } => {
                Ok(Plan { versions, ..Plan::blocking(move || apply::list(&root, &path)) })
            }
            Operation::Write { content, .. } => {
                let content = std::mem::take(content);
                self.write(content)
            }
            Operation::Edit { old, new, .. } => {
                let (old, new) = (std::mem::take(old), std::mem::take(new));
                let content = self.edited(&old, &new)?;
                self.write(content)
            }
            Operation::Move { .. } | Operation::Delete { .. } => match self.destination.take() {
                Some(destination) => self.rename(destination),
                None => self.delete(),
            },
        }
    }
}

/// How much of what is at its path the operation will read into memory.
pub(super) fn bytes_to_load(root: &Root, operation: &Operation) -> usize {
    use Operation::*;
    let (text, leaf) = match operation {
        List { .. } => return 0,
        Read { path } | Write { path, .. } | Edit { path, .. } => (path, Leaf::Follow),
        Move { source: path, .. } | Delete { path } => (path, Leaf::Keep),
    };
    let look = |path: Real| root.parent(&path, false).ok()?.symlink_metadata(path.name()).ok();
    let bytes = match root.resolve(text, leaf).ok().and_then(look) {
        Some(found) if found.is_dir() => KEEP_BYTES,
        Some(found) if found.len() <= KEEP_BYTES => found.len(),
        // A larger file is only hashed, and any fault is reported when the operation is measured.
        _ => 0,
    };
    bytes as usize
}

fn versions<const N: usize>(of: [(&Real, &str); N]) -> Versions {
    of.into_iter().map(|(path, version)| (path.shown().to_owned(), version.to_owned())).collect()
}

fn refusal(path: &Real, what: &str) -> Fault {
    Fault::Failed(format!("`{}` {what}", path.shown()))
}
