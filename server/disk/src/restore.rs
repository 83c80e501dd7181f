//! Puts files back as they were, unless they have changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Permissions, PermissionsExt};
use cap_tempfile::TempFile;
use countersign_core::envelope::Versions;
use countersign_types::words::counted;
use countersign_types::{Change, Count, Preview, Undo};

use crate::snapshot::{Depth, Node, Snapshot, split};
use crate::{diff, resolve};

/// What was at each path before an action.
pub type Saved = BTreeMap<String, Snapshot>;

/// Where those paths are.
pub trait Shelf {
    /// The folder that holds `path`, reached through no link, and the name in it.
    fn folder_of<'a>(&self, path: &'a str, create: bool) -> io::Result<(Dir, &'a str)>;

    /// Keeps its other writers out, where it knows of any.
    fn lock(&self) -> io::Result<Option<std::fs::File>> {
        Ok(None)
    }

    fn snapshot(&self, path: &str) -> io::Result<Snapshot> {
        match self.folder_of(path, false) {
            Ok((folder, name)) => Snapshot::take_in(&folder, name, Depth::Tree),
            Err(error) => Snapshot::under(Err(error), path, Depth::Tree, &mut Snapshot::room()),
        }
    }

    /// A path that cannot be read is left out.
    fn versions<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Versions {
        paths
            .into_iter()
            .filter_map(|path| Some((path.clone(), self.snapshot(path).ok()?.version())))
            .collect()
    }
}

/// Real, absolute paths on this machine.
pub struct WholeDisk;

impl Shelf for WholeDisk {
    fn folder_of<'a>(&self, path: &'a str, create: bool) -> io::Result<(Dir, &'a str)> {
        let (folder, name) = split(Path::new(path))?;
        if resolve(folder) != folder {
            return Err(io::Error::other("there is now a link on the way to it"));
        } else if create {
            std::fs::create_dir_all(folder)?;
        }
        Ok((Dir::open_ambient_dir(folder, cap_std::ambient_authority())?, name))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("`{0}` has changed since")]
    Moved(String),
    #[error("`{0}`: {1}")]
    Unreadable(String, io::Error),
    #[error("`{0}` may be only partly put back: {1}")]
    Partial(String, io::Error),
}

/// Each path, with what is there and what was.
pub struct Restoration(Vec<(String, Snapshot, Snapshot)>);

impl Restoration {
    /// `leaves` has the versions that the action left.
    pub fn new(shelf: &impl Shelf, saved: Saved, leaves: &Versions) -> Result<Self, Refusal> {
        let mut steps: Vec<(String, Snapshot, Snapshot)> = Vec::new();
        for (path, was) in saved {
            let now = unchanged(shelf, &path, leaves.get(&path))?;
            // A folder is put back with all that is in it.
            let is_covered = steps.iter().any(|(folder, ..)| Path::new(&path).starts_with(folder));
            if now.version() != was.version() && !is_covered {
                steps.push((path, now, was));
            }
        }
        Ok(Self(steps))
    }

    pub fn versions(&self) -> Versions {
        self.0.iter().map(|(path, now, _)| (path.clone(), now.version())).collect()
    }

    pub fn preview(&self) -> Preview {
        let changes: Vec<_> =
            self.0.iter().flat_map(|(path, now, was)| changes(path, now, was)).collect();
        let title = match self.0.as_slice() {
            [(path, ..)] => format!("Put {path} back"),
            all => format!("Put {} back", counted(all.len() as u64, "path")),
        };
        let lines = Some(Count::lines(&changes)).filter(|count| count.number > 0);
        let count = lines.unwrap_or_else(|| Count::new(changes.len() as u64, "file"));
        Preview::measured(title, count, Undo::NotKept, changes)
    }

    pub fn apply(&self, shelf: &impl Shelf) -> Result<(), Refusal> {
        let _changing = shelf.lock().map_err(|error| Refusal::Unreadable(".".to_owned(), error))?;
        for (path, now, _) in &self.0 {
            unchanged(shelf, path, Some(&now.version()))?;
        }
        // What was moved is back before its other copy goes.
        let (back, gone): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|(_, _, was)| was.top().is_some());
        back.into_iter().chain(gone).try_for_each(|(path, now, was)| {
            put(shelf, path, now, was).map_err(|error| Refusal::Partial(path.clone(), error))
        })
    }
}

fn unchanged(
    shelf: &impl Shelf,
    path: &str,
    version: Option<&String>,
) -> Result<Snapshot, Refusal> {
    let now = shelf.snapshot(path).map_err(|error| Refusal::Unreadable(path.to_owned(), error))?;
    (version == Some(&now.version())).then_some(now).ok_or_else(|| Refusal::Moved(path.to_owned()))
}

fn changes(path: &str, now: &Snapshot, was: &Snapshot) -> Vec<Change> {
    let [now, was] = [now, was]
        .map(|it| it.0.iter().map(|(below, node)| (below, node)).collect::<BTreeMap<_, _>>());
    let change = |below: &&String| {
        let (from, to) = (now.get(below), was.get(below));
        let text = |node: Option<&&Node>| match node {
            Some(Node::File(contents)) => contents.text().map(str::to_owned),
            Some(Node::Link { target }) => Some(format!("a link to {target}\n")),
            _ => Some(String::new()),
        };
        let (old, new) = (text(from), text(to));
        let is_unshown = old.is_none() || new.is_none();
        let note = match (from, to) {
            _ if from == to => return None,
            (None, _) => "Comes back",
            (_, None) => "Is removed",
            _ if is_unshown => "Gets back contents that are not text",
            _ => "Gets back its contents and mode",
        };
        let change = diff::between(
            &format!("{path}{below}"),
            &old.unwrap_or_default(),
            &new.unwrap_or_default(),
        );
        Some(Change { notes: vec![note.to_owned()], is_unshown, ..change })
    };
    now.keys().chain(was.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
}

fn put(shelf: &impl Shelf, path: &str, now: &Snapshot, was: &Snapshot) -> io::Result<()> {
    let (folder, name) = shelf.folder_of(path, true)?;
    match (now.top(), was.top()) {
        (None, _) | (Some(Node::File(_)), Some(Node::File(_))) => {}
        (Some(Node::Folder { .. }), _) => folder.remove_dir_all(name)?,
        (Some(_), _) => folder.remove_file(name)?,
    }
    for (below, node) in &was.0 {
        let place = format!("{name}{below}");
        match node {
            Node::Folder { .. } => folder.create_dir(&place)?,
            Node::Link { target } => folder.symlink_contents(target, &place)?,
            Node::File(contents) => {
                let (inner, name) = place.rsplit_once('/').unwrap_or((".", &place));
                let inner = folder.open_dir_nofollow(inner)?;
                let mut file = TempFile::new(&inner)?;
                file.as_file().set_permissions(Permissions::from_mode(contents.mode))?;
                file.write_all(contents.bytes.as_deref().ok_or(io::ErrorKind::NotFound)?)?;
                file.as_file().sync_all()?;
                file.replace(name)?;
            }
        }
    }
    // Last, since a folder may have been read-only.
    for (below, node) in was.0.iter().rev() {
        if let Node::Folder { mode } = node {
            let inner = folder.open(format!("{name}{below}"))?;
            inner.set_permissions(Permissions::from_mode(*mode)).and_then(|()| inner.sync_all())?;
        }
    }
    folder.open(".")?.sync_all()
}
