//! What is at a path at one moment: its version, and its contents where they fit.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions};
use countersign_core::hash::{canonical, sha256};
use countersign_types::Digest;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The most that one action reads into memory, shows as a diff and keeps for an undo.
pub const KEEP_BYTES: u64 = 16 << 20;
/// Past this, files are pinned by their size, inode and time of change.
const HASH_BYTES: u64 = 256 << 20;
pub const MAX_DEPTH: usize = 128;
const MAX_ENTRIES: usize = 10_000;
/// The version of a path with nothing at it.
pub const ABSENT: &str = "absent";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Node {
    File(Contents),
    Link { target: String },
    Folder { mode: u32 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub size: u64,
    pub mode: u32,
    pub pin: Pin,
    #[serde(skip)]
    pub bytes: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pin {
    Sha256(Digest),
    Stamp(String),
}

/// How far a snapshot goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Itself,
    Tree,
}

/// The thing at a path and, for a tree, all inside it, each by its path below. Empty if absent.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot(pub Vec<(String, Node)>);

impl Snapshot {
    /// What several snapshots of one action may take together.
    pub fn room() -> Room {
        Room { keep: KEEP_BYTES, hash: HASH_BYTES }
    }

    pub fn at(path: &Path, depth: Depth, room: &mut Room) -> io::Result<Self> {
        let (folder, name) = split(path)?;
        Self::under(Dir::open_ambient_dir(folder, cap_std::ambient_authority()), name, depth, room)
    }

    /// With no folder to hold it, there is nothing at `name`.
    pub fn under(
        folder: io::Result<Dir>,
        name: &str,
        depth: Depth,
        room: &mut Room,
    ) -> io::Result<Self> {
        let mut walk = Walk { depth, room, found: Vec::new() };
        match folder.and_then(|folder| Ok((folder.symlink_metadata(name)?, folder))) {
            Ok((metadata, folder)) => walk.visit(&folder, name, &metadata, String::new())?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(Self(walk.found))
    }

    pub fn take_in(parent: &Dir, name: &str, depth: Depth) -> io::Result<Self> {
        Self::under(parent.try_clone(), name, depth, &mut Self::room())
    }

    /// Whether it holds the contents of every file in it.
    pub fn is_whole(&self) -> bool {
        self.files().all(|contents| contents.bytes.is_some())
    }

    pub fn top(&self) -> Option<&Node> {
        self.0.first().map(|(_, node)| node)
    }

    pub fn version(&self) -> String {
        match self.top() {
            None => ABSENT.to_owned(),
            Some(Node::File(Contents { pin: Pin::Sha256(hash), .. })) => format!("sha256:{hash}"),
            Some(_) => format!("tree:{}", canonical(&self.0)),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Contents> {
        self.0.iter().filter_map(|(_, node)| match node {
            Node::File(contents) => Some(contents),
            Node::Link { .. } | Node::Folder { .. } => None,
        })
    }

    /// Each hashed file's contents, which are stored apart from the snapshot.
    pub fn contents_mut(&mut self) -> impl Iterator<Item = (Digest, &mut Option<Vec<u8>>)> {
        self.0.iter_mut().filter_map(|(_, node)| match node {
            Node::File(Contents { pin: Pin::Sha256(hash), bytes, .. }) => Some((*hash, bytes)),
            _ => None,
        })
    }

    /// Takes out the contents that an undo needs, by hash.
    pub fn take_kept(&mut self) -> Vec<(Digest, Vec<u8>)> {
        self.contents_mut().filter_map(|(hash, bytes)| Some((hash, bytes.take()?))).collect()
    }
}

impl Contents {
    /// The contents, if they were read and are text.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes.as_deref()?).ok().filter(|text| !text.contains('\0'))
    }
}

/// How many more bytes may be held in memory, and hashed.
pub struct Room {
    keep: u64,
    hash: u64,
}

/// A walk in name order.
struct Walk<'a> {
    depth: Depth,
    room: &'a mut Room,
    found: Vec<(String, Node)>,
}

impl Walk<'_> {
    fn visit(
        &mut self,
        parent: &Dir,
        name: &str,
        metadata: &Metadata,
        below: String,
    ) -> io::Result<()> {
        if self.found.len() > MAX_ENTRIES || below.matches('/').count() > MAX_DEPTH {
            return Err(io::Error::other("it holds more than 10,000 entries or 128 levels"));
        }
        if metadata.is_symlink() {
            let target = parent.read_link_contents(name)?.to_string_lossy().into_owned();
            self.found.push((below, Node::Link { target }));
        } else if metadata.is_file() {
            // Opening must not hang, or follow, if a pipe or a link has just taken its place.
            let options =
                OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true).clone();
            let contents = self.read(parent.open_with(name, &options)?)?;
            self.found.push((below, Node::File(contents)));
        } else if metadata.is_dir() {
            self.found.push((below.clone(), Node::Folder { mode: metadata.mode() & 0o7777 }));
            if self.depth == Depth::Tree {
                let dir = parent.open_dir_nofollow(name)?;
                for name in names(&dir)? {
                    self.visit(
                        &dir,
                        &name,
                        &dir.symlink_metadata(&name)?,
                        format!("{below}/{name}"),
                    )?;
                }
            }
        } else {
            return Err(io::Error::other(format!("`{name}` is not a file, a folder or a link")));
        }
        Ok(())
    }

    fn read(&mut self, file: File) -> io::Result<Contents> {
        let metadata = file.metadata()?;
        let (size, mode) = (metadata.len(), metadata.mode() & 0o7777);
        let mut file = file.take(size);
        let mut bytes = None;
        let pin = if size <= self.room.keep {
            self.room.keep -= size;
            let bytes = bytes.insert(Vec::with_capacity(size as usize));
            file.read_to_end(bytes)?;
            Pin::Sha256(sha256(bytes))
        } else if size <= self.room.hash {
            self.room.hash -= size;
            let (mut hasher, mut block) = (Sha256::new(), Vec::new());
            while file.by_ref().take(1 << 20).read_to_end(&mut block)? > 0 {
                hasher.update(&block);
                block.clear();
            }
            Pin::Sha256(Digest(hasher.finalize().into()))
        } else {
            Pin::Stamp(format!("{}:{}.{}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
        };
        Ok(Contents { size, mode, pin, bytes })
    }
}

/// The names in a folder, in order.
pub fn names(dir: &Dir) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in dir.entries()? {
        let name = entry?.file_name().into_string();
        names.push(
            name.map_err(|name| io::Error::other(format!("the name {name:?} is not UTF-8")))?,
        );
        if names.len() > MAX_ENTRIES {
            return Err(io::Error::other("it holds more than 10,000 entries"));
        }
    }
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn split(path: &Path) -> io::Result<(&Path, &str)> {
    let name = path.file_name().and_then(|name| name.to_str());
    path.parent().zip(name).ok_or_else(|| io::Error::other("it has no name in UTF-8"))
}
