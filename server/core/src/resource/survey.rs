//! What only a disk can tell: where links lead, what globs match and what folders hold.
//!
//! The gate says which paths to look at. A hook or a connector looks, and both sides are judged.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::git_settings;
use super::{Access, Command, GitSettings, Kind, Location, Part, Place, Reach, Touch};

/// The ways to look at each path of a call.
pub type Survey = BTreeMap<String, Sought>;
/// What is at the paths of a survey. A path with nothing to tell is left out.
pub type Findings = BTreeMap<String, Found>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sought {
    /// The path is a shell glob.
    pub is_glob: bool,
    /// The call changes it.
    pub writes: bool,
    /// An approval should be bound to its version.
    pub pins: bool,
    pub inside: Inside,
    /// Spellings of it with `..`, which after a link leads somewhere else.
    pub climbs: BTreeSet<String>,
    /// Paths or globs whose files are written into its folder, if that is one.
    pub copies: BTreeSet<String>,
    /// The settings that git prints when the call runs it in this folder.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub git_settings: BTreeSet<GitSettings>,
}

/// How much of a folder the call reaches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Inside {
    #[default]
    Nothing,
    /// What ripgrep searches, given these globs: no `.git`, and nothing that an ignore file names.
    Unignored(Vec<String>),
    /// The files that match these globs.
    Matching(Vec<String>),
    /// The files that git tracks.
    Tracked,
    Everything,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Found {
    /// Its other absolute paths: a glob's matches, and where links lead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<String>,
    /// The absolute paths of what it holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<String>,
    /// Where the links that it holds lead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<String>,
    /// Any of these paths as it is named from `~`, if it is in the home folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub at_home: Vec<String>,
    /// The files of git's settings from which the call would print or copy a credential.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// There was too much to list.
    pub is_partial: bool,
}

pub fn survey(parts: &[Part], place: &Place) -> Survey {
    let mut survey = Survey::new();
    for part in parts {
        for settings in git_settings::printed_by(part) {
            for folder in git_settings::folders(part, place) {
                survey.entry(folder.to_owned()).or_default().git_settings.insert(settings.clone());
            }
        }
        // A tool's filter is an argument of its own; a command's is among its words.
        let beside = if part.command.is_some() { std::slice::from_ref(part) } else { parts };
        for touch in part.touches.iter().filter(|touch| touch.kind == Kind::Path) {
            let sought = survey.entry(touch.text.clone()).or_default();
            sought.is_glob |= touch.is_glob;
            sought.climbs.extend(touch.climb.clone());
            sought.copies.extend(touch.copies.iter().cloned());
            sought.writes |= touch.access == Access::Write;
            // A mention may be the script that runs. What is only read may well grow meanwhile.
            sought.pins |= sought.writes
                || !touch.copies.is_empty()
                || (touch.access == Access::Mention && !touch.is_glob);
            if !reaches_inside(touch) {
                continue;
            }
            // A command's filters start at the root, and a tool's where it stands.
            let inside = match (&part.command, touch.access, touch.reach) {
                (Some(command), Access::Read, _) => {
                    searched_by(command, filters(beside, &place.root))
                }
                (None, _, Reach::Search) => Inside::Unignored(filters(beside, &place.cwd)),
                _ => Inside::Everything,
            };
            let is_first = sought.inside == Inside::Nothing || sought.inside == inside;
            sought.inside = if is_first { inside } else { Inside::Everything };
        }
    }
    survey
}

/// Adds to each part what was found at its paths.
pub fn take_in(parts: &mut [Part], place: &Place, findings: &Findings) {
    for part in parts {
        let (mut added, mut is_partial) = (Vec::new(), false);
        for touch in part.touches.iter().filter(|touch| touch.kind == Kind::Path) {
            let Some(found) = findings.get(&touch.text) else { continue };
            let mut add = |paths: &[String], like: Touch| {
                let places = paths.iter().filter_map(|path| Location::absolute(path));
                added.extend(places.map(|it| Touch { text: it.as_str().into(), ..like.clone() }));
            };
            let like = |access| Touch::new(Kind::Path, String::new(), access);
            let is_swept = touch.is_glob && touch.access != Access::Write;
            if touch.access > Access::List || !touch.is_glob {
                add(&found.also, Touch { reach: touch.reach, is_swept, ..like(touch.access) });
                let reach = if reaches_inside(touch) { touch.reach } else { Reach::Itself };
                add(&found.at_home, Touch { reach, is_swept, ..like(Access::Mention) });
                is_partial |= found.is_partial && touch.is_glob;
            }
            if reaches_inside(touch) {
                add(&found.links, Touch { is_swept: true, ..like(Access::Mention) });
                is_partial |= found.is_partial;
                let mut folders: HashSet<&str> = found.inside.iter().map(String::as_str).collect();
                folders.insert(&touch.text);
                for path in &found.inside {
                    let is_child =
                        path.rsplit_once('/').is_some_and(|(folder, _)| folders.contains(folder));
                    add(
                        std::slice::from_ref(path),
                        Touch { is_swept: true, is_child, ..like(touch.access) },
                    );
                }
            }
        }
        added.extend(credentials_read(part, place, findings));
        part.touches.append(&mut added);
        if is_partial {
            let kind = if part.command.is_some() { Kind::Command } else { Kind::Path };
            part.doubt(kind, || "it reaches too many files to look at them all".to_owned());
        }
    }
}

/// Returns a read of each file from which `part` would print or copy a credential. The file then counts
/// as if the call had named it, and not as one that a search only passes over.
fn credentials_read(part: &Part, place: &Place, findings: &Findings) -> Vec<Touch> {
    let is_searched = |touch: &&Touch| touch.access == Access::Read && reaches_inside(touch);
    let mut folders =
        Vec::from_iter(part.touches.iter().filter(is_searched).map(|touch| touch.text.as_str()));
    if !git_settings::printed_by(part).is_empty() {
        folders.extend(git_settings::folders(part, place));
    }
    let found = folders.into_iter().filter_map(|folder| findings.get(folder));
    let files =
        found.flat_map(|found| &found.credentials).filter_map(|file| Location::absolute(file));
    let touch = |file: Location| {
        // A name from `~` is a second spelling, which only what restricts need know.
        let access = if file.anchor() == "~" { Access::Mention } else { Access::Read };
        Touch::new(Kind::Path, file.as_str().to_owned(), access)
    };
    files.map(touch).collect()
}

fn reaches_inside(touch: &Touch) -> bool {
    touch.reach != Reach::Itself && touch.access >= Access::Read
}

/// How much of a folder a command reads. In doubt, all of it.
fn searched_by(command: &Command, filters: Vec<String>) -> Inside {
    let has = |flags: &[&str], letters: &str| {
        command.words.iter().any(|word| match (word.strip_prefix("--"), word.strip_prefix('-')) {
            (Some(""), _) | (None, None) => false,
            // A long flag may be cut short.
            (Some(long), _) => {
                flags.iter().any(|flag| long.starts_with(flag) || flag.starts_with(long))
            }
            (None, Some(own)) => own.contains(|letter| letters.contains(letter)),
        })
    };
    match command.words.iter().map(String::as_str).take(2).collect::<Vec<_>>().as_slice() {
        ["git", "grep"] if !has(&["no-index", "untracked", "recurse-submodules"], "") => {
            Inside::Tracked
        }
        ["rg", ..]
            if !has(&["no-ignore", "unrestricted", "hidden", "ignore-file", "follow"], "u.L") =>
        {
            Inside::Unignored(filters)
        }
        // An exclusion that comes first lets in all that no filter names.
        ["grep", ..]
            if !filters.is_empty()
                && command
                    .words
                    .iter()
                    .all(|it| !it.starts_with("--ex") || it.starts_with("--exclude-dir")) =>
        {
            Inside::Matching(filters)
        }
        _ => Inside::Everything,
    }
}

/// Each filter at any depth, which picks out no less than it does.
fn filters(parts: &[Part], from: &Location) -> Vec<String> {
    let touches = parts.iter().flat_map(|part| &part.touches);
    let globs = touches.filter(|touch| touch.is_glob && touch.access == Access::Mention);
    globs
        .map(|touch| {
            format!("**/{}", from.inner(&touch.text).filter(|it| !it.is_empty()).unwrap_or("*"))
        })
        .collect()
}
