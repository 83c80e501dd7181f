//! Asks for what only the disk can show: where links lead, what globs match and what folders
//! contain.
//!
//! The gate makes an `InspectionPlan`. A hook or a connector inspects those paths, and reports its
//! `Findings`. The policy then applies both to the paths that the call names and to the paths that
//! were found.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::git_settings;
use super::{
    Access, CallPart, NormalizedPath, PathContext, PathReach, PrintedGitSettings, ResourceKind,
    ShellCommand, TouchedResource,
};

/// What to find out about each path of a call.
pub type InspectionPlan = BTreeMap<String, PathQuery>;
/// What was found at each path of an `InspectionPlan`. Paths with nothing to report are left out.
pub type Findings = BTreeMap<String, PathFindings>;

/// What the gate needs to know about one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Sought")]
pub struct PathQuery {
    /// The path is a shell glob.
    pub is_glob: bool,
    /// The call changes the path.
    pub writes: bool,
    /// An approval should be bound to the current version of the path.
    #[serde(rename = "pins")]
    pub needs_version: bool,
    /// Which of the folder's contents the call reaches, if the path is a folder.
    pub inside: FolderContents,
    /// The call's spellings of this path that contain `..`. After a symbolic link, `..` leads
    /// somewhere other than the normalized path.
    #[serde(rename = "climbs")]
    pub dot_dot_spellings: BTreeSet<String>,
    /// The paths or globs whose files are copied or moved into this path's parent, if that is a
    /// folder.
    #[serde(rename = "copies")]
    pub copy_sources: BTreeSet<String>,
    /// The settings that git prints when the call runs it in this folder.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub git_settings: BTreeSet<PrintedGitSettings>,
}

/// Which of a folder's contents a call reaches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Inside")]
pub enum FolderContents {
    #[default]
    Nothing,
    /// The files that ripgrep searches when given these globs. That excludes `.git`, and whatever
    /// an ignore file names.
    Unignored(Vec<String>),
    /// The files that match these globs.
    Matching(Vec<String>),
    /// The files that git tracks.
    Tracked,
    Everything,
}

/// What was found on the disk at one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Found")]
pub struct PathFindings {
    /// The other absolute paths that this path stands for: the matches of a glob, and the targets
    /// of links.
    #[serde(rename = "also", skip_serializing_if = "Vec::is_empty")]
    pub other_paths: Vec<String>,
    /// The absolute paths of the folder's contents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<String>,
    /// The targets of the links inside the folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<String>,
    /// The same paths spelled from `~`, for those that are in the home folder.
    #[serde(rename = "at_home", skip_serializing_if = "Vec::is_empty")]
    pub home_spellings: Vec<String>,
    /// The git configuration files from which the call would print or copy a credential.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// The lists are incomplete, because there were too many files.
    pub is_partial: bool,
}

/// Returns the paths of `parts` that should be inspected on the disk, and what to find out about
/// each.
pub fn plan_inspection(parts: &[CallPart], context: &PathContext) -> InspectionPlan {
    let mut plan = InspectionPlan::new();
    for part in parts {
        for settings in git_settings::printed_by(part) {
            for folder in git_settings::working_dirs(part, context) {
                plan.entry(folder.to_owned()).or_default().git_settings.insert(settings.clone());
            }
        }
        // A tool's filter is a separate argument, and so a separate part. A command's filter is in
        // the command's own part.
        let filter_parts = if part.command.is_some() { std::slice::from_ref(part) } else { parts };
        for touch in part.touches.iter().filter(|touch| touch.kind == ResourceKind::Path) {
            let query = plan.entry(touch.text.clone()).or_default();
            query.is_glob |= touch.is_glob;
            query.dot_dot_spellings.extend(touch.dot_dot_spelling.clone());
            query.copy_sources.extend(touch.copy_sources.iter().cloned());
            query.writes |= touch.access == Access::Write;
            // A mentioned file may be the script that runs, so its version matters. A file that is
            // only read is free to change before the commit.
            query.needs_version |= query.writes
                || !touch.copy_sources.is_empty()
                || (touch.access == Access::Mention && !touch.is_glob);
            if !reaches_contents(touch) {
                continue;
            }
            // A command's filters are relative to the root, and a tool's filters to its working
            // directory.
            let inside = match (&part.command, touch.access, touch.reach) {
                (Some(command), Access::Read, _) => {
                    contents_read_by(command, search_filters(filter_parts, &context.root))
                }
                (None, _, PathReach::Search) => {
                    FolderContents::Unignored(search_filters(filter_parts, &context.cwd))
                }
                _ => FolderContents::Everything,
            };
            let is_consistent = query.inside == FolderContents::Nothing || query.inside == inside;
            query.inside = if is_consistent { inside } else { FolderContents::Everything };
        }
    }
    plan
}

/// Adds the paths in `findings` to the parts that reach them. A part becomes undetermined if its
/// findings are incomplete.
pub fn apply_findings(parts: &mut [CallPart], context: &PathContext, findings: &Findings) {
    for part in parts {
        let mut added = Vec::new();
        let mut is_partial = false;
        for touch in part.touches.iter().filter(|touch| touch.kind == ResourceKind::Path) {
            let Some(found) = findings.get(&touch.text) else { continue };
            let mut add = |paths: &[String], template: TouchedResource| {
                let normalized = paths.iter().filter_map(|path| NormalizedPath::absolute(path));
                added.extend(normalized.map(|path| TouchedResource {
                    text: path.as_str().into(),
                    ..template.clone()
                }));
            };
            let template = |access| TouchedResource::new(ResourceKind::Path, String::new(), access);
            let is_swept = touch.is_glob && touch.access != Access::Write;
            if touch.access > Access::List || !touch.is_glob {
                add(
                    &found.other_paths,
                    TouchedResource { reach: touch.reach, is_swept, ..template(touch.access) },
                );
                let reach = if reaches_contents(touch) { touch.reach } else { PathReach::Itself };
                add(
                    &found.home_spellings,
                    TouchedResource { reach, is_swept, ..template(Access::Mention) },
                );
                is_partial |= found.is_partial && touch.is_glob;
            }
            if reaches_contents(touch) {
                add(&found.links, TouchedResource { is_swept: true, ..template(Access::Mention) });
                is_partial |= found.is_partial;
                let mut folders: HashSet<&str> = found.inside.iter().map(String::as_str).collect();
                folders.insert(&touch.text);
                for path in &found.inside {
                    let is_parent_touched =
                        path.rsplit_once('/').is_some_and(|(folder, _)| folders.contains(folder));
                    add(
                        std::slice::from_ref(path),
                        TouchedResource {
                            is_swept: true,
                            is_parent_touched,
                            ..template(touch.access)
                        },
                    );
                }
            }
        }
        added.extend(credentials_read(part, context, findings));
        part.touches.append(&mut added);
        if is_partial {
            let kind =
                if part.command.is_some() { ResourceKind::Command } else { ResourceKind::Path };
            part.mark_undetermined(kind, || {
                "the call reaches too many files to inspect them all".to_owned()
            });
        }
    }
}

/// Returns a read of each file from which `part` would print or copy a credential.
///
/// Such a file counts as if the call had named it, and not as a file that a search only reads in
/// passing.
fn credentials_read(
    part: &CallPart,
    context: &PathContext,
    findings: &Findings,
) -> Vec<TouchedResource> {
    let is_searched =
        |touch: &&TouchedResource| touch.access == Access::Read && reaches_contents(touch);
    let mut folders =
        Vec::from_iter(part.touches.iter().filter(is_searched).map(|touch| touch.text.as_str()));
    if !git_settings::printed_by(part).is_empty() {
        folders.extend(git_settings::working_dirs(part, context));
    }
    let found = folders.into_iter().filter_map(|folder| findings.get(folder));
    let files = found
        .flat_map(|found| &found.credentials)
        .filter_map(|file| NormalizedPath::absolute(file));
    let touch = |file: NormalizedPath| {
        // A path from `~` is a second spelling of the same file, and only restricting patterns need
        // to see it.
        let access = if file.anchor() == "~" { Access::Mention } else { Access::Read };
        TouchedResource::new(ResourceKind::Path, file.as_str().to_owned(), access)
    };
    files.map(touch).collect()
}

/// Returns whether the call reads or writes the contents of `touch`, if that is a folder.
fn reaches_contents(touch: &TouchedResource) -> bool {
    touch.reach != PathReach::Itself && touch.access >= Access::Read
}

/// Returns which of a folder's contents a command reads. If that is unclear, the answer is
/// everything.
fn contents_read_by(command: &ShellCommand, filters: Vec<String>) -> FolderContents {
    let has_flag = |flags: &[&str], letters: &str| {
        command.words.iter().any(|word| match (word.strip_prefix("--"), word.strip_prefix('-')) {
            (Some(""), _) | (None, None) => false,
            // A long flag may be abbreviated.
            (Some(long), _) => {
                flags.iter().any(|flag| long.starts_with(flag) || flag.starts_with(long))
            }
            (None, Some(short)) => short.contains(|letter| letters.contains(letter)),
        })
    };
    match command.words.iter().map(String::as_str).take(2).collect::<Vec<_>>().as_slice() {
        ["git", "grep"] if !has_flag(&["no-index", "untracked", "recurse-submodules"], "") => {
            FolderContents::Tracked
        }
        ["rg", ..]
            if !has_flag(
                &["no-ignore", "unrestricted", "hidden", "ignore-file", "follow"],
                "u.L",
            ) =>
        {
            FolderContents::Unignored(filters)
        }
        // If an exclusion comes first, grep also reads the files that match no filter.
        ["grep", ..]
            if !filters.is_empty()
                && command
                    .words
                    .iter()
                    .all(|word| !word.starts_with("--ex") || word.starts_with("--exclude-dir")) =>
        {
            FolderContents::Matching(filters)
        }
        _ => FolderContents::Everything,
    }
}

/// Returns the search filters of `parts`, as globs that match at any depth. Each glob selects at
/// least the files that the original filter does.
fn search_filters(parts: &[CallPart], from: &NormalizedPath) -> Vec<String> {
    let touches = parts.iter().flat_map(|part| &part.touches);
    let globs = touches.filter(|touch| touch.is_glob && touch.access == Access::Mention);
    globs
        .map(|touch| {
            format!(
                "**/{}",
                from.relativize(&touch.text).filter(|relative| !relative.is_empty()).unwrap_or("*")
            )
        })
        .collect()
}
