//! Finds places below the root. Links are resolved once; after that none is followed.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use cap_fs_ext::DirExt;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use countersign_core::policy::Denial;
use countersign_core::resource::Location;
use countersign_disk::restore::Shelf;
use countersign_disk::snapshot::{Depth, MAX_DEPTH, Snapshot};
use countersign_types::Reason;

use crate::connector::Fault;

const MAX_NAME_BYTES: usize = 255;
/// Whoever holds the lock must not get to choose when a released write lands.
const LOCK_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Root {
    pub location: Location,
}

/// Whether a link in the last step stands for its target, or for itself.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaf {
    Follow,
    Keep,
}

/// A path below the root that had no link on the way when it was resolved. Empty for the root.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Real(String);

impl Root {
    pub fn new(location: Location) -> Self {
        Self { location }
    }

    /// Held from the last look at a target until it has been changed. Other gates wait for it too.
    pub fn lock(&self) -> io::Result<File> {
        let folder = self.open()?.open(".")?.into_std();
        let until = Instant::now() + LOCK_WITHIN;
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if Instant::now() < until => std::thread::sleep(Duration::from_micros(200)),
                Err(_) => return Err(io::Error::other("something else keeps its root locked")),
            }
        }
    }

    fn open(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(format!("{}/", self.location.as_str()), ambient_authority())
    }

    pub fn resolve(&self, text: &str, leaf: Leaf) -> Result<Real, Fault> {
        let outside = || {
            let denial =
                Denial::new(Reason::ForbiddenPath, "the path leads out of the connector's root");
            Fault::Denied(Denial { resource: Some(format!("path:{text}")), ..denial })
        };
        let location = self.location.join(text).map_err(|invalid| Fault::Failed(invalid.0))?;
        let inner = self.location.inner(location.as_str()).ok_or_else(outside)?;
        let root = self
            .open()
            .map_err(|error| Fault::Failed(format!("its root cannot be opened: {error}")))?;

        let mut steps: Vec<_> = inner.split_terminator('/').collect();
        if steps.len() > MAX_DEPTH || steps.iter().any(|step| step.len() > MAX_NAME_BYTES) {
            return Err(Fault::Failed(
                "a path has at most 128 levels, of 255 bytes each".to_owned(),
            ));
        }
        let mut rest = Vec::new();
        if leaf == Leaf::Keep {
            rest.extend(steps.pop());
        }
        // The longest part that exists is resolved; the rest is yet to be made.
        let existing = loop {
            if steps.is_empty() {
                break String::new();
            }
            match root.canonicalize(steps.join("/")) {
                Ok(real) => break real.into_os_string().into_string().map_err(|_| outside())?,
                // The one refusal that comes from the confinement, and not from the system.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && error.raw_os_error().is_none() =>
                {
                    return Err(outside());
                }
                // Any other trouble is told later, once the policy has seen where the path leads.
                Err(_) => rest.extend(steps.pop()),
            }
        };
        let known = existing.split('/').filter(|step| !matches!(*step, "" | "."));
        Ok(Real(known.chain(rest.into_iter().rev()).collect::<Vec<_>>().join("/")))
    }

    /// The folder that holds `path`, reached without following any link.
    pub fn parent(&self, path: &Real, create: bool) -> io::Result<Dir> {
        let folders = path.0.rsplit_once('/').map(|(folders, _)| folders.split('/'));
        folders.into_iter().flatten().try_fold(self.open()?, |dir, name| {
            // It may be there already, or another write may make it first. Opening it tells.
            if create && dir.symlink_metadata(name).is_err() {
                match dir.create_dir(name) {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                    _ => sync(&dir)?,
                }
            }
            dir.open_dir_nofollow(name)
        })
    }

    pub fn snapshot(&self, path: &Real, depth: Depth) -> io::Result<Snapshot> {
        Snapshot::under(self.parent(path, false), path.name(), depth, &mut Snapshot::room())
    }

    pub fn locate(&self, path: &Real) -> Location {
        self.location.below(&path.0)
    }
}

impl Real {
    pub fn name(&self) -> &str {
        self.shown().rsplit('/').next().unwrap_or_default()
    }

    pub fn shown(&self) -> &str {
        if self.is_root() { "." } else { &self.0 }
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// The path of `inner`, which is empty or starts with `/`, below this one.
    pub fn below(&self, inner: &str) -> Self {
        Self(format!("{}{inner}", self.0))
    }

    pub fn holds(&self, other: &Self) -> bool {
        other.0.strip_prefix(&self.0).is_some_and(|rest| rest.starts_with('/'))
    }
}

/// Makes a folder's list of names durable.
pub(super) fn sync(dir: &Dir) -> io::Result<()> {
    dir.open(".")?.sync_all()
}

pub(super) fn failed(path: &str, error: &io::Error) -> Fault {
    Fault::Failed(format!("`{path}`: {error}"))
}

impl Shelf for super::Files {
    fn lock(&self) -> io::Result<Option<File>> {
        self.0.lock().map(Some)
    }

    fn folder_of<'a>(&self, path: &'a str, create: bool) -> io::Result<(Dir, &'a str)> {
        Ok((
            self.0.parent(&Real(path.to_owned()), create)?,
            path.rsplit('/').next().unwrap_or(path),
        ))
    }
}
