//! What a push adds to the remote, and what it takes away.

use std::collections::{BTreeSet, HashMap};

use countersign_disk::diff;
use countersign_disk::snapshot::KEEP_BYTES;
use countersign_types::words::counted;
use countersign_types::{Change, Count, List, Preview, Undo};

use super::Update;
use super::checks::Checked;
use super::mirror::{Mirror, THEIRS};
use crate::connector::Fault;

const MAX_COMMITS: usize = 10_000;
const MAX_FILES: usize = 10_000;
const SUBMODULE: &str = "160000";

pub(super) struct History {
    /// Each commit's short id, and its author and message.
    added: Vec<(String, String)>,
    lost: Vec<(String, String)>,
    /// The commit that the diff starts from. `None` for nothing at all.
    base: Option<String>,
    /// What any commit that is new to the remote writes, even if a later one takes it out again.
    pub paths: BTreeSet<String>,
    pub is_forced: bool,
}

impl History {
    pub async fn read(mirror: &Mirror, Update { name, old, new }: &Update) -> Result<Self, Fault> {
        let published = format!("--glob={THEIRS}/*");
        // A new ref adds what the remote has under no name. One that goes takes no commit along.
        let (mut added, mut lost, mut base, mut paths) =
            (Vec::new(), Vec::new(), old.clone(), BTreeSet::new());
        if let Some(new) = new {
            let range = [new.as_str(), "--not", old.as_ref().unwrap_or(&published)];
            added = commits(mirror, &range).await?;
            let list = [
                "log",
                "-z",
                "--format=",
                "--name-only",
                "--no-renames",
                "--diff-filter=d",
                "--diff-merges=combined",
            ];
            let names = mirror.text(&[&list[..], &range, &[&published]].concat()).await?;
            paths = names.split('\0').filter(|path| !path.is_empty()).map(str::to_owned).collect();
            if old.is_none() {
                let edge = mirror
                    .text(&[&["rev-list", "--boundary", "--first-parent"][..], &range].concat())
                    .await?;
                let edge = edge.lines().find_map(|line| line.strip_prefix('-')).map(str::to_owned);
                base = if added.is_empty() { Some(new.clone()) } else { edge };
            }
        }
        match (old, new) {
            (Some(old), Some(new)) => lost = commits(mirror, &[old, "--not", new]).await?,
            (Some(old), None) => {
                let itself = format!("--exclude={}", name.replacen("refs", THEIRS, 1));
                lost = commits(mirror, &[old, "--not", &itself, &published]).await?;
            }
            (None, _) => {}
        }
        let is_forced = !lost.is_empty() || (old.is_some() && name.starts_with("refs/tags/"));
        Ok(Self { added, lost, base, paths, is_forced })
    }

    pub async fn preview(
        self,
        mirror: &Mirror,
        update: &Update,
        checks: &[Checked],
        undo: Undo,
    ) -> Result<Preview, Fault> {
        let Self { added, lost, base, mut paths, .. } = self;
        let changes = match &update.new {
            Some(new) => changes(mirror, base.as_deref(), new).await?,
            None => Vec::new(),
        };
        let (kind, name) = update
            .name
            .strip_prefix("refs/tags/")
            .map_or(("branch", update.name.replacen("refs/heads/", "", 1)), |it| {
                ("tag", it.to_owned())
            });
        let (adds, loses) =
            (counted(added.len() as u64, "commit"), counted(lost.len() as u64, "commit"));
        let title = match (&update.old, &update.new) {
            (_, None) => format!("Delete the {kind} {name} from the remote"),
            (None, _) => format!("Publish the {kind} {name}, with {adds}"),
            _ if lost.is_empty() => format!("Push {adds} to {name}"),
            _ => format!("Force {name}: it loses {loses} and gains {adds}"),
        };
        let count = Count::new((added.len() + lost.len()) as u64, "commit");
        let mut cautions: Vec<_> = checks
            .iter()
            .filter(|it| !it.has_passed)
            .map(|it| format!("The check `{}` fails.", it.name))
            .collect();
        cautions.extend((!lost.is_empty()).then(|| format!("The remote's {kind} loses {loses}.")));
        for change in &changes {
            paths.remove(&change.path);
        }

        let object = |object: &Option<String>| object.clone().unwrap_or("nothing".to_owned());
        let mut target = vec![
            ("remote".to_owned(), shown(mirror)),
            (kind.to_owned(), name),
            ("from".to_owned(), object(&update.old)),
            ("to".to_owned(), object(&update.new)),
        ];
        if let Some(new) = update.new.as_ref().filter(|_| kind == "tag")
            && let Ok(text) = mirror.text(&["cat-file", "tag", new]).await
        {
            target.push(("annotation".to_owned(), text.trim_end().to_owned()));
        }
        let checks = checks.iter().map(|it| {
            (it.name.clone(), format!("{}\n{}", it.verdict, it.output).trim_end().to_owned())
        });
        let passing = paths.into_iter().map(|path| ("file".to_owned(), path));
        let lists = [
            ("Commits that would be lost", lost),
            ("Checks", checks.collect()),
            ("Commits", added),
            ("Published in those commits, and not in the diff", passing.collect()),
            ("Where it goes", target),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(title, items)| List { title: title.to_owned(), items });
        Ok(Preview {
            cautions,
            lists: lists.collect(),
            destinations: vec![shown(mirror)],
            ..Preview::measured(title, count, undo, changes)
        })
    }
}

/// The remote's address, with no credentials.
fn shown(mirror: &Mirror) -> String {
    let remote = secrecy::ExposeSecret::expose_secret(&mirror.settings.remote);
    let url = url::Url::parse(remote).ok();
    url.as_ref()
        .and_then(|url| Some(format!("{}://{}{}", url.scheme(), url.host_str()?, url.path())))
        .unwrap_or(remote.to_owned())
}

async fn commits(mirror: &Mirror, range: &[&str]) -> Result<Vec<(String, String)>, Fault> {
    let limit = format!("--max-count={}", MAX_COMMITS + 1);
    let text = mirror
        .text(
            &[&["log", "-z", "--abbrev=12", "--format=%h %B%n— %an <%ae>", &limit][..], range]
                .concat(),
        )
        .await?;
    let commit = |entry: &str| {
        entry.split_once(' ').map(|(id, rest)| (id.to_owned(), rest.replace("\n\n— ", "\n— ")))
    };
    let commits: Vec<_> = text.split('\0').filter_map(commit).collect();
    (commits.len() <= MAX_COMMITS)
        .then_some(commits)
        .ok_or_else(|| Fault::failed("it has more than 10,000 commits; publish it in parts"))
}

/// From the files' own bytes, so that no attribute in the repository can hide a change.
async fn changes(mirror: &Mirror, base: Option<&str>, new: &str) -> Result<Vec<Change>, Fault> {
    let empty = mirror.text(&["hash-object", "-t", "tree", "--stdin"]).await?;
    let raw = mirror
        .text(&[
            "diff-tree",
            "-r",
            "-z",
            "--no-renames",
            "--no-abbrev",
            base.unwrap_or(empty.trim()),
            new,
        ])
        .await?;
    let fields: Vec<_> = raw.split('\0').collect();
    let mut files = Vec::new();
    for [about, path] in fields.as_chunks().0 {
        if let [old_mode, new_mode, old, new, ..] =
            *about.trim_start_matches(':').split(' ').collect::<Vec<_>>()
        {
            files.push((*path, [(old_mode, old), (new_mode, new)]));
        }
    }
    if files.len() > MAX_FILES {
        return Err(Fault::failed("it changes more than 10,000 files; publish it in parts"));
    }
    let has_blob = |(mode, _): &&(&str, &str)| !["000000", SUBMODULE].contains(mode);
    let blobs = blobs(
        mirror,
        files
            .iter()
            .flat_map(|(_, sides)| sides.iter().filter(has_blob).map(|(_, id)| *id))
            .collect(),
    )
    .await?;
    let change = |(path, sides): &(&str, [(&str, &str); 2])| {
        let texts = sides.map(|side| match side {
            (SUBMODULE, id) => Some(format!("the commit {id}\n")),
            (_, id) if has_blob(&&side) => blobs.get(id).cloned(),
            _ => Some(String::new()),
        });
        let mut change = match &texts {
            [Some(old), Some(new)] => diff::between(path, old, new),
            _ => Change {
                notes: vec!["Not text, or past the 16 MiB that are shown".to_owned()],
                is_unshown: true,
                ..diff::between(path, "", "")
            },
        };
        change.notes.extend(match sides.map(|(mode, _)| mode) {
            ["000000", "120000"] => Some("New link".to_owned()),
            ["000000", _] => Some("New file".to_owned()),
            [_, "000000"] => Some("Deletes the file".to_owned()),
            [old, new] => (old != new).then(|| format!("Its mode changes from {old} to {new}")),
        });
        change
    };
    Ok(tokio::task::block_in_place(|| files.iter().map(change).collect()))
}

/// Those that are text, the smallest first, as far as there is room.
async fn blobs(mirror: &Mirror, ids: BTreeSet<&str>) -> Result<HashMap<String, String>, Fault> {
    let lines =
        |ids: &mut dyn Iterator<Item = &str>| ids.flat_map(|id| [id, "\n"]).collect::<String>();
    let sizes = mirror
        .succeed(
            mirror.command(&["cat-file", "--batch-check=%(objectsize)"]),
            lines(&mut ids.iter().copied()).as_bytes(),
        )
        .await?;
    let mut sized: Vec<(usize, &str)> = String::from_utf8_lossy(&sizes)
        .lines()
        .map(|size| size.parse().unwrap_or(usize::MAX))
        .zip(ids)
        .collect();
    sized.sort_unstable();
    let mut room = Some(KEEP_BYTES as usize);
    sized.retain(|(size, _)| {
        room = room.and_then(|room| room.checked_sub(*size));
        room.is_some()
    });
    let all = mirror
        .succeed(
            mirror.command(&["cat-file", "--batch="]),
            lines(&mut sized.iter().map(|(_, id)| *id)).as_bytes(),
        )
        .await?;
    // Each comes between two line feeds.
    let (mut rest, mut blobs) = (all.as_slice(), HashMap::new());
    for (size, id) in sized {
        let (blob, after) = rest
            .split_at_checked(size + 2)
            .ok_or_else(|| Fault::failed("git gave less than it has"))?;
        let text = blob
            .get(1..=size)
            .and_then(|blob| str::from_utf8(blob).ok())
            .filter(|text| !text.contains('\0'));
        blobs.extend(text.map(|text| (id.to_owned(), text.to_owned())));
        rest = after;
    }
    Ok(blobs)
}
