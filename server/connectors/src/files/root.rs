//! Resolves and opens paths below the connector's root folder.
//!
//! Links are resolved once. No link is followed after that.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use cap_fs_ext::DirExt;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use countersign_core::policy::Denial;
use countersign_core::resource::NormalizedPath;
use countersign_disk::restore::FileTree;
use countersign_disk::snapshot::{Depth, MAX_DEPTH, Snapshot};
use countersign_types::{Reason, ResourceKind, ResourceName};

use crate::ConnectorError;

const MAX_NAME_BYTES: usize = 255;
/// How long a change waits for the root's lock. The wait is bounded so that another holder of the
/// lock cannot choose when an approved write happens.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The folder that the connector is confined to.
pub(super) struct RootFolder {
    pub location: NormalizedPath,
}

/// Whether a link at the end of a path stands for its target (`Follow`) or for itself (`Keep`).
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LastLink {
    Follow,
    Keep,
}

/// A path relative to the root, which passed through no link when it was resolved. Empty for the
/// root itself.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ResolvedPath(String);

impl RootFolder {
    pub fn new(location: NormalizedPath) -> Self {
        Self { location }
    }

    /// Locks the root folder until the returned file is dropped.
    ///
    /// Hold the lock from the last check of a target until the target has been changed. Other gate
    /// processes wait for the same lock.
    pub fn lock(&self) -> io::Result<File> {
        let folder = self.open()?.open(".")?.into_std();
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(200))
                }
                Err(_) => {
                    return Err(io::Error::other(
                        "something else keeps the connector's root locked",
                    ));
                }
            }
        }
    }

    fn open(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(format!("{}/", self.location.as_str()), ambient_authority())
    }

    /// Resolves the links in the path `text`, which need not exist. Denies a path that leaves the
    /// root.
    pub fn resolve(&self, text: &str, last_link: LastLink) -> Result<ResolvedPath, ConnectorError> {
        let outside = || {
            let denial =
                Denial::new(Reason::ForbiddenPath, "the path leads out of the connector's root");
            ConnectorError::Denied(Denial {
                resource: Some(ResourceName::new(ResourceKind::Path, text)),
                ..denial
            })
        };
        let location =
            self.location.join(text).map_err(|invalid| ConnectorError::Failed(invalid.0))?;
        let inner = self.location.relativize(location.as_str()).ok_or_else(outside)?;
        let root = self.open().map_err(|error| {
            ConnectorError::Failed(format!("the connector's root cannot be opened: {error}"))
        })?;

        let mut components: Vec<_> = inner.split_terminator('/').collect();
        if components.len() > MAX_DEPTH || components.iter().any(|name| name.len() > MAX_NAME_BYTES)
        {
            return Err(ConnectorError::Failed(
                "a path may have at most 128 levels, of at most 255 bytes each".to_owned(),
            ));
        }
        let mut rest = Vec::new();
        if last_link == LastLink::Keep {
            rest.extend(components.pop());
        }
        // Resolve the longest prefix that exists. The rest of the path has not been created yet.
        let existing = loop {
            if components.is_empty() {
                break String::new();
            }
            match root.canonicalize(components.join("/")) {
                Ok(real) => break real.into_os_string().into_string().map_err(|_| outside())?,
                // `cap_std` reports an escape from the root this way, with no OS error code.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && error.raw_os_error().is_none() =>
                {
                    return Err(outside());
                }
                // Any other error is reported later, after the policy has authorized the path.
                Err(_) => rest.extend(components.pop()),
            }
        };
        let known = existing.split('/').filter(|name| !matches!(*name, "" | "."));
        Ok(ResolvedPath(known.chain(rest.into_iter().rev()).collect::<Vec<_>>().join("/")))
    }

    /// Opens the folder that contains `path`, without following any link. With `create`, missing
    /// folders are created.
    pub fn open_parent(&self, path: &ResolvedPath, create: bool) -> io::Result<Dir> {
        let folders = path.0.rsplit_once('/').map(|(folders, _)| folders.split('/'));
        folders.into_iter().flatten().try_fold(self.open()?, |dir, name| {
            // Another write may create the folder first, so `AlreadyExists` is not an error.
            if create && dir.symlink_metadata(name).is_err() {
                match dir.create_dir(name) {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                    _ => sync_folder(&dir)?,
                }
            }
            dir.open_dir_nofollow(name)
        })
    }

    pub fn snapshot(&self, path: &ResolvedPath, depth: Depth) -> io::Result<Snapshot> {
        Snapshot::take_under(
            self.open_parent(path, false),
            path.file_name(),
            depth,
            &mut Snapshot::new_allowance(),
        )
    }

    /// Returns the absolute location of `path`.
    pub fn absolute(&self, path: &ResolvedPath) -> NormalizedPath {
        self.location.join_literal(&path.0)
    }
}

impl ResolvedPath {
    /// Returns the last component of the path.
    pub fn file_name(&self) -> &str {
        self.as_str().rsplit('/').next().unwrap_or_default()
    }

    /// Returns the path as text, with `.` for the root.
    pub fn as_str(&self) -> &str {
        if self.is_root() { "." } else { &self.0 }
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns this path followed by `inner`, which must be empty or start with `/`.
    pub fn join(&self, inner: &str) -> Self {
        Self(format!("{}{inner}", self.0))
    }

    pub fn is_ancestor_of(&self, other: &Self) -> bool {
        other.0.strip_prefix(&self.0).is_some_and(|rest| rest.starts_with('/'))
    }
}

/// Flushes a folder's entries to disk.
pub(super) fn sync_folder(dir: &Dir) -> io::Result<()> {
    dir.open(".")?.sync_all()
}

pub(super) fn io_error(path: &str, error: &io::Error) -> ConnectorError {
    ConnectorError::Failed(format!("`{path}`: {error}"))
}

impl FileTree for super::FilesConnector {
    fn lock(&self) -> io::Result<Option<File>> {
        self.root.lock().map(Some)
    }

    fn open_parent<'a>(&self, path: &'a str, create: bool) -> io::Result<(Dir, &'a str)> {
        Ok((
            self.root.open_parent(&ResolvedPath(path.to_owned()), create)?,
            path.rsplit('/').next().unwrap_or(path),
        ))
    }
}
