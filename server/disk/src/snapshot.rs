//! Snapshots of what is at a path. A snapshot has a version, and holds the contents of the files
//! that fit in memory.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions};
use countersign_core::hash::{canonical, sha256};
use countersign_types::Digest;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The most bytes that one action may read into memory, show as a diff and store for an undo.
pub const MAX_CONTENT_BYTES: u64 = 16 << 20;
/// The most bytes that one action may hash without holding them. Further files are pinned by their
/// size, inode and change time.
const MAX_HASHED_BYTES: u64 = 256 << 20;
/// The most levels of folders that a snapshot descends.
pub const MAX_DEPTH: usize = 128;
const MAX_ENTRIES: usize = 10_000;
/// The version of a path at which nothing exists.
pub const ABSENT: &str = "absent";

/// One entry of a snapshot.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Node {
    File(FileContents),
    Link { target: String },
    Folder { mode: u32 },
}

/// A regular file in a snapshot.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FileContents {
    pub size: u64,
    pub mode: u32,
    pub pin: Fingerprint,
    /// The file's bytes, if they fit in memory. They are stored apart from the snapshot, as a blob.
    #[serde(skip)]
    pub bytes: Option<Vec<u8>>,
}

/// What identifies the version of a file's contents.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fingerprint {
    Sha256(Digest),
    /// The inode and change time of a file that is too large to hash.
    Stamp(String),
}

/// How far a snapshot descends into a folder.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only the folder itself.
    Itself,
    /// The folder and everything in it.
    Tree,
}

/// The state of a path at one moment.
///
/// The first entry is the path itself. Any others are the contents of a folder, each with the
/// suffix to append to the path, such as `/src/lib.rs`. There are no entries if nothing exists at
/// the path.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot(pub Vec<(String, Node)>);

impl Snapshot {
    /// Returns a new allowance, which all the snapshots of one action share.
    pub fn new_allowance() -> ReadAllowance {
        ReadAllowance { bytes_to_hold: MAX_CONTENT_BYTES, bytes_to_hash: MAX_HASHED_BYTES }
    }

    /// Takes a snapshot of a path on this machine.
    pub fn take(path: &Path, depth: Depth, allowance: &mut ReadAllowance) -> io::Result<Self> {
        let (folder, name) = split_parent(path)?;
        Self::take_under(
            Dir::open_ambient_dir(folder, cap_std::ambient_authority()),
            name,
            depth,
            allowance,
        )
    }

    /// Takes a snapshot of `name` in `folder`, which is the result of opening its parent. If the
    /// parent does not exist, the snapshot is empty.
    pub fn take_under(
        folder: io::Result<Dir>,
        name: &str,
        depth: Depth,
        allowance: &mut ReadAllowance,
    ) -> io::Result<Self> {
        let mut builder = SnapshotBuilder { depth, allowance, entries: Vec::new() };
        match folder.and_then(|folder| Ok((folder.symlink_metadata(name)?, folder))) {
            Ok((metadata, folder)) => builder.visit(&folder, name, &metadata, String::new())?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(Self(builder.entries))
    }

    /// Takes a snapshot of `name` in `parent`, with an allowance of its own.
    pub fn take_in(parent: &Dir, name: &str, depth: Depth) -> io::Result<Self> {
        Self::take_under(parent.try_clone(), name, depth, &mut Self::new_allowance())
    }

    /// Returns whether the snapshot holds the bytes of every file in it.
    pub fn has_all_contents(&self) -> bool {
        self.files().all(|contents| contents.bytes.is_some())
    }

    /// Returns the entry for the path itself, or `None` if nothing exists there.
    pub fn top(&self) -> Option<&Node> {
        self.0.first().map(|(_, node)| node)
    }

    /// Returns a string that changes whenever the file's contents change or, for anything else,
    /// whenever any entry changes.
    pub fn version(&self) -> String {
        match self.top() {
            None => ABSENT.to_owned(),
            Some(Node::File(FileContents { pin: Fingerprint::Sha256(hash), .. })) => {
                format!("sha256:{hash}")
            }
            Some(_) => format!("tree:{}", canonical(&self.0)),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &FileContents> {
        self.0.iter().filter_map(|(_, node)| match node {
            Node::File(contents) => Some(contents),
            Node::Link { .. } | Node::Folder { .. } => None,
        })
    }

    /// Returns the hash of each hashed file, and the slot for its bytes. The bytes are stored apart
    /// from the snapshot, so they must be put back after it is loaded.
    pub fn contents_mut(&mut self) -> impl Iterator<Item = (Digest, &mut Option<Vec<u8>>)> {
        self.0.iter_mut().filter_map(|(_, node)| match node {
            Node::File(FileContents { pin: Fingerprint::Sha256(hash), bytes, .. }) => {
                Some((*hash, bytes))
            }
            _ => None,
        })
    }

    /// Removes the files' bytes from the snapshot and returns them by hash, to be stored for an
    /// undo.
    pub fn take_blobs(&mut self) -> Vec<(Digest, Vec<u8>)> {
        self.contents_mut().filter_map(|(hash, bytes)| Some((hash, bytes.take()?))).collect()
    }
}

impl FileContents {
    /// Returns the contents, if they were read and are text.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes.as_deref()?).ok().filter(|text| !text.contains('\0'))
    }
}

/// How many more bytes the snapshots of one action may hold in memory, and how many more they may
/// hash.
pub struct ReadAllowance {
    bytes_to_hold: u64,
    bytes_to_hash: u64,
}

/// Collects the entries of one snapshot, in the order of their names.
struct SnapshotBuilder<'a> {
    depth: Depth,
    allowance: &'a mut ReadAllowance,
    entries: Vec<(String, Node)>,
}

impl SnapshotBuilder<'_> {
    /// Adds the entry `name` of `parent` and, if `depth` asks for it, everything in that entry.
    fn visit(
        &mut self,
        parent: &Dir,
        name: &str,
        metadata: &Metadata,
        suffix: String,
    ) -> io::Result<()> {
        if self.entries.len() > MAX_ENTRIES || suffix.matches('/').count() > MAX_DEPTH {
            return Err(io::Error::other("the folder has more than 10,000 entries or 128 levels"));
        }
        if metadata.is_symlink() {
            let target = parent.read_link_contents(name)?.to_string_lossy().into_owned();
            self.entries.push((suffix, Node::Link { target }));
        } else if metadata.is_file() {
            // A pipe or a link may have just replaced the file. Do not block on the one, or follow
            // the other.
            let options =
                OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true).clone();
            let contents = self.read_file(parent.open_with(name, &options)?)?;
            self.entries.push((suffix, Node::File(contents)));
        } else if metadata.is_dir() {
            self.entries.push((suffix.clone(), Node::Folder { mode: metadata.mode() & 0o7777 }));
            if self.depth == Depth::Tree {
                let dir = parent.open_dir_nofollow(name)?;
                for name in sorted_names(&dir)? {
                    self.visit(
                        &dir,
                        &name,
                        &dir.symlink_metadata(&name)?,
                        format!("{suffix}/{name}"),
                    )?;
                }
            }
        } else {
            return Err(io::Error::other(format!("`{name}` is not a file, a folder or a link")));
        }
        Ok(())
    }

    /// Reads a file as fully as the allowance permits: its bytes, or only its hash, or only its
    /// metadata.
    fn read_file(&mut self, file: File) -> io::Result<FileContents> {
        let metadata = file.metadata()?;
        let size = metadata.len();
        let mode = metadata.mode() & 0o7777;
        let mut file = file.take(size);
        let mut bytes = None;
        let pin = if size <= self.allowance.bytes_to_hold {
            self.allowance.bytes_to_hold -= size;
            let bytes = bytes.insert(Vec::with_capacity(size as usize));
            file.read_to_end(bytes)?;
            Fingerprint::Sha256(sha256(bytes))
        } else if size <= self.allowance.bytes_to_hash {
            self.allowance.bytes_to_hash -= size;
            let mut hasher = Sha256::new();
            let mut block = Vec::new();
            while file.by_ref().take(1 << 20).read_to_end(&mut block)? > 0 {
                hasher.update(&block);
                block.clear();
            }
            Fingerprint::Sha256(Digest(hasher.finalize().into()))
        } else {
            Fingerprint::Stamp(format!(
                "{}:{}.{}",
                metadata.ino(),
                metadata.ctime(),
                metadata.ctime_nsec()
            ))
        };
        Ok(FileContents { size, mode, pin, bytes })
    }
}

/// Returns the names in a folder, sorted.
pub fn sorted_names(dir: &Dir) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in dir.entries()? {
        let name = entry?.file_name().into_string();
        names.push(
            name.map_err(|name| io::Error::other(format!("the name {name:?} is not UTF-8")))?,
        );
        if names.len() > MAX_ENTRIES {
            return Err(io::Error::other("the folder has more than 10,000 entries"));
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Splits `path` into its parent and its last component.
pub(crate) fn split_parent(path: &Path) -> io::Result<(&Path, &str)> {
    let name = path.file_name().and_then(|name| name.to_str());
    path.parent().zip(name).ok_or_else(|| io::Error::other("the path has no file name in UTF-8"))
}
