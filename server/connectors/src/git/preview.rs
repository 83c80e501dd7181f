//! Measures what a push adds to the remote and what it removes, and builds the preview.

use std::collections::{BTreeSet, HashMap};

use countersign_disk::diff;
use countersign_disk::snapshot::MAX_CONTENT_BYTES;
use countersign_types::format::format_count;
use countersign_types::{Count, FileChange, Preview, PreviewList, UndoSupport};

use super::RefUpdate;
use super::checks::CheckResult;
use super::mirror::{Mirror, REMOTE_REFS};
use crate::ConnectorError;

const MAX_COMMITS: usize = 10_000;
const MAX_FILES: usize = 10_000;
/// The file mode of a submodule.
const SUBMODULE_MODE: &str = "160000";

/// The commits and paths that one push affects.
pub(super) struct PushSummary {
    /// The commits that the remote gains: each one's short id, and its message and author.
    added: Vec<(String, String)>,
    /// The commits that the remote loses, in the same form.
    lost: Vec<(String, String)>,
    /// The commit that the diff starts from. `None` stands for the empty tree.
    base: Option<String>,
    /// Every path that a commit new to the remote writes, even if a later commit removes it again.
    pub paths: BTreeSet<String>,
    /// Whether the push loses commits or replaces a tag.
    pub is_forced: bool,
}

impl PushSummary {
    pub async fn read(
        mirror: &Mirror,
        RefUpdate { name, old, new }: &RefUpdate,
    ) -> Result<Self, ConnectorError> {
        let published = format!("--glob={REMOTE_REFS}/*");
        // A new ref adds only the commits that no ref of the remote has. Deleting a ref adds none.
        let mut added = Vec::new();
        let mut lost = Vec::new();
        let mut base = old.clone();
        let mut paths = BTreeSet::new();
        if let Some(new) = new {
            let range = [new.as_str(), "--not", old.as_ref().unwrap_or(&published)];
            added = list_commits(mirror, &range).await?;
            let list = [
                "log",
                "-z",
                "--format=",
                "--name-only",
                "--no-renames",
                "--diff-filter=d",
                "--diff-merges=combined",
            ];
            let names = mirror.git(&[&list[..], &range, &[&published]].concat()).await?;
            paths = names.split('\0').filter(|path| !path.is_empty()).map(str::to_owned).collect();
            if old.is_none() {
                let edge = mirror
                    .git(&[&["rev-list", "--boundary", "--first-parent"][..], &range].concat())
                    .await?;
                let edge = edge.lines().find_map(|line| line.strip_prefix('-')).map(str::to_owned);
                base = if added.is_empty() { Some(new.clone()) } else { edge };
            }
        }
        match (old, new) {
            (Some(old), Some(new)) => lost = list_commits(mirror, &[old, "--not", new]).await?,
            (Some(old), None) => {
                let itself = format!("--exclude={}", name.replacen("refs", REMOTE_REFS, 1));
                lost = list_commits(mirror, &[old, "--not", &itself, &published]).await?;
            }
            (None, _) => {}
        }
        let is_forced = !lost.is_empty() || (old.is_some() && name.starts_with("refs/tags/"));
        Ok(Self { added, lost, base, paths, is_forced })
    }

    pub async fn preview(
        self,
        mirror: &Mirror,
        update: &RefUpdate,
        checks: &[CheckResult],
        undo: UndoSupport,
    ) -> Result<Preview, ConnectorError> {
        let Self { added, lost, base, mut paths, .. } = self;
        let changes = match &update.new {
            Some(new) => diff_trees(mirror, base.as_deref(), new).await?,
            None => Vec::new(),
        };
        let (kind, name) = update
            .name
            .strip_prefix("refs/tags/")
            .map_or(("branch", update.name.replacen("refs/heads/", "", 1)), |tag| {
                ("tag", tag.to_owned())
            });
        let adds = format_count(added.len() as u64, "commit");
        let loses = format_count(lost.len() as u64, "commit");
        let title = match (&update.old, &update.new) {
            (_, None) => format!("Delete the {kind} {name} from the remote"),
            (None, _) => format!("Publish the {kind} {name}, with {adds}"),
            _ if lost.is_empty() => format!("Push {adds} to {name}"),
            _ => format!("Force {name}: it loses {loses} and gains {adds}"),
        };
        let count = Count::new((added.len() + lost.len()) as u64, "commit");
        let mut cautions: Vec<_> = checks
            .iter()
            .filter(|check| !check.has_passed)
            .map(|check| format!("The check `{}` fails.", check.name))
            .collect();
        cautions.extend((!lost.is_empty()).then(|| format!("The remote's {kind} loses {loses}.")));
        for change in &changes {
            paths.remove(&change.path);
        }

        let object = |object: &Option<String>| object.clone().unwrap_or("nothing".to_owned());
        let mut target = vec![
            ("remote".to_owned(), display_remote(mirror)),
            (kind.to_owned(), name),
            ("from".to_owned(), object(&update.old)),
            ("to".to_owned(), object(&update.new)),
        ];
        if let Some(new) = update.new.as_ref().filter(|_| kind == "tag")
            && let Ok(text) = mirror.git(&["cat-file", "tag", new]).await
        {
            target.push(("annotation".to_owned(), text.trim_end().to_owned()));
        }
        let checks = checks.iter().map(|check| {
            (
                check.name.clone(),
                format!("{}\n{}", check.summary, check.output).trim_end().to_owned(),
            )
        });
        let not_in_diff = paths.into_iter().map(|path| ("file".to_owned(), path));
        let lists = [
            ("Commits that would be lost", lost),
            ("Checks", checks.collect()),
            ("Commits", added),
            ("Published in those commits, and not in the diff", not_in_diff.collect()),
            ("Where it goes", target),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(title, items)| PreviewList { title: title.to_owned(), items });
        Ok(Preview {
            cautions,
            lists: lists.collect(),
            destinations: vec![display_remote(mirror)],
            ..Preview::measured(title, count, undo, changes)
        })
    }
}

/// Returns the remote's address without credentials.
fn display_remote(mirror: &Mirror) -> String {
    let remote = secrecy::ExposeSecret::expose_secret(&mirror.settings.remote);
    let url = url::Url::parse(remote).ok();
    url.as_ref()
        .and_then(|url| Some(format!("{}://{}{}", url.scheme(), url.host_str()?, url.path())))
        .unwrap_or(remote.to_owned())
}

/// Returns the short id and the description of each commit in `range`.
async fn list_commits(
    mirror: &Mirror,
    range: &[&str],
) -> Result<Vec<(String, String)>, ConnectorError> {
    let limit = format!("--max-count={}", MAX_COMMITS + 1);
    let text = mirror
        .git(
            &[&["log", "-z", "--abbrev=12", "--format=%h %B%n— %an <%ae>", &limit][..], range]
                .concat(),
        )
        .await?;
    let commit = |entry: &str| {
        entry.split_once(' ').map(|(id, rest)| (id.to_owned(), rest.replace("\n\n— ", "\n— ")))
    };
    let commits: Vec<_> = text.split('\0').filter_map(commit).collect();
    (commits.len() <= MAX_COMMITS).then_some(commits).ok_or_else(|| {
        ConnectorError::failed("the push has more than 10,000 commits; publish it in parts")
    })
}

/// Returns the diff from `base` to `new`.
///
/// The gate compares the files' bytes itself, so that no git attribute in the repository can hide a
/// change.
async fn diff_trees(
    mirror: &Mirror,
    base: Option<&str>,
    new: &str,
) -> Result<Vec<FileChange>, ConnectorError> {
    let empty = mirror.git(&["hash-object", "-t", "tree", "--stdin"]).await?;
    let raw = mirror
        .git(&[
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
        return Err(ConnectorError::failed(
            "the push changes more than 10,000 files; publish it in parts",
        ));
    }
    let has_blob = |(mode, _): &&(&str, &str)| !["000000", SUBMODULE_MODE].contains(mode);
    let blobs = load_text_blobs(
        mirror,
        files
            .iter()
            .flat_map(|(_, sides)| sides.iter().filter(has_blob).map(|(_, id)| *id))
            .collect(),
    )
    .await?;
    let change = |(path, sides): &(&str, [(&str, &str); 2])| {
        let texts = sides.map(|side| match side {
            (SUBMODULE_MODE, id) => Some(format!("the commit {id}\n")),
            (_, id) if has_blob(&&side) => blobs.get(id).cloned(),
            _ => Some(String::new()),
        });
        let mut change = match &texts {
            [Some(old), Some(new)] => diff::between(path, old, new),
            _ => FileChange {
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

/// Returns the contents of those blobs in `ids` that are text. Loads the smallest first, up to 16
/// MiB in all.
async fn load_text_blobs(
    mirror: &Mirror,
    ids: BTreeSet<&str>,
) -> Result<HashMap<String, String>, ConnectorError> {
    let lines =
        |ids: &mut dyn Iterator<Item = &str>| ids.flat_map(|id| [id, "\n"]).collect::<String>();
    let sizes = mirror
        .run(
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
    let mut room = Some(MAX_CONTENT_BYTES as usize);
    sized.retain(|(size, _)| {
        room = room.and_then(|room| room.checked_sub(*size));
        room.is_some()
    });
    let all = mirror
        .run(
            mirror.command(&["cat-file", "--batch="]),
            lines(&mut sized.iter().map(|(_, id)| *id)).as_bytes(),
        )
        .await?;
    // Git prints a line feed before and after each blob.
    let mut rest = all.as_slice();
    let mut blobs = HashMap::new();
    for (size, id) in sized {
        let (blob, after) = rest
            .split_at_checked(size + 2)
            .ok_or_else(|| ConnectorError::failed("git's output ended early"))?;
        let text = blob
            .get(1..=size)
            .and_then(|blob| str::from_utf8(blob).ok())
            .filter(|text| !text.contains('\0'));
        blobs.extend(text.map(|text| (id.to_owned(), text.to_owned())));
        rest = after;
    }
    Ok(blobs)
}
