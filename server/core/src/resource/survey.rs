//! What only a disk can tell: where links lead, what globs match and what folders hold.
//!
//! The gate says which paths to look at. A hook or a connector looks, and both sides are judged.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Command, Kind, Location, Part, Reach, Touch};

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
}

/// How much of a folder the call reaches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Inside {
    #[default]
    Nothing,
    /// What ripgrep searches, given these globs: no `.git`, and nothing that an ignore file names.
    Unignored(Vec<String>),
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
    /// There was too much to list.
    pub is_partial: bool,
}

pub fn survey(parts: &[Part]) -> Survey {
    let mut survey = Survey::new();
    for part in parts {
        // A tool's filter is an argument of its own; a command's is among its words.
        let beside = if part.command.is_some() { std::slice::from_ref(part) } else { parts };
        for touch in part.touches.iter().filter(|touch| touch.kind == Kind::Path) {
            let sought = survey.entry(touch.text.clone()).or_default();
            sought.is_glob |= touch.is_glob;
            sought.climbs.extend(touch.climb.clone());
            sought.writes |= touch.access == Access::Write;
            // A mention may be the script that runs. What is only read may well grow meanwhile.
            sought.pins |= sought.writes || (touch.access == Access::Mention && !touch.is_glob);
            let skips = touch.reach == Reach::Search || part.command.as_ref().is_some_and(skips);
            let inside = match reaches_inside(touch) {
                false => continue,
                true if skips && touch.access == Access::Read => Inside::Unignored(filters(beside)),
                true => Inside::Everything,
            };
            let is_first = sought.inside == Inside::Nothing || sought.inside == inside;
            sought.inside = if is_first { inside } else { Inside::Everything };
        }
    }
    survey
}

/// Adds to each part what was found at its paths.
pub fn take_in(parts: &mut [Part], findings: &Findings) {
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
                is_partial |= found.is_partial && touch.is_glob;
            }
            if reaches_inside(touch) {
                add(&found.inside, Touch { is_swept: true, ..like(touch.access) });
                add(&found.links, Touch { is_swept: true, ..like(Access::Mention) });
                is_partial |= found.is_partial;
            }
        }
        part.touches.append(&mut added);
        if is_partial {
            let kind = if part.command.is_some() { Kind::Command } else { Kind::Path };
            part.doubt(kind, || "it reaches too many files to look at them all".to_owned());
        }
    }
}

fn reaches_inside(touch: &Touch) -> bool {
    touch.reach != Reach::Itself && touch.access >= Access::Read
}

/// Whether the command passes over ignored files.
fn skips(command: &Command) -> bool {
    const WIDENING: [&str; 7] =
        ["no-ignore", "unrestricted", "hidden", "ignore-file", "follow", "no-index", "untracked"];
    let widens = |word: &String| match (word.strip_prefix("--"), word.strip_prefix('-')) {
        (Some(""), _) | (None, None) => false,
        // Git takes any start of a long flag for the whole.
        (Some(long), _) => WIDENING.iter().any(|it| long.starts_with(it) || it.starts_with(long)),
        (None, Some(letters)) => letters.contains(['u', '.', 'L']),
    };
    let is_search = match command.words.as_slice() {
        [git, grep, ..] if git == "git" => grep == "grep",
        words => words.first().is_some_and(|program| program == "rg"),
    };
    is_search && !command.words.iter().any(widens)
}

/// The last step of each filter, which picks out no less than the whole of it.
fn filters(parts: &[Part]) -> Vec<String> {
    let touches = parts.iter().flat_map(|part| &part.touches);
    let globs = touches.filter(|touch| touch.is_glob && touch.access == Access::Mention);
    globs.filter_map(|touch| touch.text.rsplit('/').next()).map(str::to_owned).collect()
}
