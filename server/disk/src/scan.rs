//! Finds out what a call's paths refer to on disk. Follows links, expands globs and lists folders.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use countersign_core::resource::{
    Findings, FolderContents, GlobCache, InspectionPlan, PathFindings, PathQuery,
};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

use crate::{git_settings, on_disk, resolve};

const MAX_NAMES: usize = 50_000;
const MAX_NAME_BYTES: usize = 4 << 20;

/// Inspects each path in `plan`, and returns what was found there. Paths with nothing to report
/// are left out.
///
/// `root` is the project folder as the gate names it. That name may itself lead through a link.
pub fn scan_paths(plan: &InspectionPlan, root: &str) -> Findings {
    let root = on_disk(root).map(|named| (resolve(&named), named));
    let mut home: Vec<_> =
        std::env::home_dir().into_iter().flat_map(|home| [resolve(&home), home]).collect();
    home.dedup();
    let mut scanner = PathScanner { root, home, limit: ScanLimit::default() };
    let mut findings = Findings::new();
    for (path, query) in plan {
        let found = scanner.scan(path, query);
        if found != PathFindings::default() {
            findings.insert(path.clone(), found);
        }
    }
    findings
}

/// Counts the names that one scan has visited, to limit its time and memory.
#[derive(Default)]
pub(crate) struct ScanLimit {
    names: usize,
    bytes: usize,
}

impl ScanLimit {
    /// Counts `path`, and returns whether the scan is still within its limit.
    fn try_count(&mut self, path: &Path) -> bool {
        self.names += 1;
        self.bytes += path.as_os_str().len();
        !self.is_exceeded()
    }

    pub fn is_exceeded(&self) -> bool {
        self.names > MAX_NAMES || self.bytes > MAX_NAME_BYTES
    }
}

/// Inspects the paths of one call.
struct PathScanner {
    /// The project folder: its real path, and then the path by which the gate names it.
    root: Option<(PathBuf, PathBuf)>,
    /// The home folder: its real path and, if that differs, the path by which the system names it.
    home: Vec<PathBuf>,
    limit: ScanLimit,
}

impl PathScanner {
    /// Returns what `path` refers to, and as much of its contents as `query` asks for.
    fn scan(&mut self, path: &str, query: &PathQuery) -> PathFindings {
        let mut found = PathFindings::default();
        for (disk_path, has_dot_dot) in matching_paths(path, query, &mut self.limit) {
            let mut names = vec![self.project_spelling(&resolve(&disk_path))];
            // A path that contains `..` is known only by where it really leads.
            if !has_dot_dot && !names.contains(&disk_path) {
                names.push(disk_path.clone());
            }
            if query.inside != FolderContents::Nothing && disk_path.is_dir() {
                self.list_folder(&disk_path, &names, &query.inside, &mut found);
            }
            if !query.git_settings.is_empty() {
                let files = git_settings::files_with_credentials(&disk_path, &query.git_settings);
                for file in files.iter().map(|file| resolve(file)) {
                    found.credentials.push(path_string(&self.project_spelling(&file)));
                    found.credentials.extend(self.home_spellings(&file));
                }
            }
            found.home_spellings.extend(names.iter().flat_map(|name| self.home_spellings(name)));
            let given_path = on_disk(path);
            found.other_paths.extend(
                names
                    .iter()
                    .filter(|name| given_path.as_ref() != Some(name))
                    .map(|name| path_string(name)),
            );
        }
        let needs_listing = query.is_glob || query.inside != FolderContents::Nothing;
        found.is_partial |= needs_listing && self.limit.is_exceeded();
        found
    }

    /// Returns the spellings of `path` that start with `~`. There are none if it is outside the
    /// home folder.
    fn home_spellings(&self, path: &Path) -> impl Iterator<Item = String> {
        let relative = self.home.iter().filter_map(move |home| path.strip_prefix(home).ok());
        relative.map(|relative| path_string(&Path::new("~").join(relative)))
    }

    /// Returns a real path with the project folder spelled as the gate names it. A path outside the
    /// project is returned unchanged.
    fn project_spelling(&self, real: &Path) -> PathBuf {
        let respell = |(root, named): &(PathBuf, PathBuf)| {
            Some(named.components().chain(real.strip_prefix(root).ok()?.components()).collect())
        };
        self.root.as_ref().and_then(respell).unwrap_or_else(|| real.to_owned())
    }

    /// Adds the contents of `folder` to `found`, under each of the folder's `names`. Stops at the
    /// scan's limit.
    fn list_folder(
        &mut self,
        folder: &Path,
        names: &[PathBuf],
        inside: &FolderContents,
        found: &mut PathFindings,
    ) {
        for (path, is_link) in folder_entries(folder, inside) {
            if !names.iter().all(|_| self.limit.try_count(&path)) {
                return;
            }
            let relative = path.strip_prefix(folder).unwrap_or(&path);
            found.inside.extend(names.iter().map(|name| path_string(&name.join(relative))));
            if git_settings::holds_credential(&path) {
                found.credentials.push(path_string(&self.project_spelling(&resolve(&path))));
            }
            found
                .links
                .extend(is_link.then(|| path_string(&self.project_spelling(&resolve(&path)))));
        }
    }
}

/// Returns the paths in `folder` that `inside` selects, each with whether it is a link.
fn folder_entries(
    folder: &Path,
    inside: &FolderContents,
) -> Box<dyn Iterator<Item = (PathBuf, bool)>> {
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false);
    match inside {
        FolderContents::Tracked => {
            let mut git = Command::new("git");
            git.args(["-c", "core.fsmonitor=", "ls-files", "-z"])
                .current_dir(folder)
                .stdin(Stdio::null());
            if let Some(listed) = git.output().ok().filter(|output| output.status.success()) {
                let names = listed.stdout.split(|byte| *byte == 0).filter(|name| !name.is_empty());
                let files: Vec<_> =
                    names.map(|name| (folder.join(OsStr::from_bytes(name)), false)).collect();
                return Box::new(files.into_iter());
            }
        }
        FolderContents::Unignored(globs) | FolderContents::Matching(globs) => {
            let mut overrides = OverrideBuilder::new(folder);
            let added = overrides.case_insensitive(true).map(drop);
            let added = added
                .and_then(|()| globs.iter().try_for_each(|glob| overrides.add(glob).map(drop)));
            // A glob is relative to where the search runs, so it may name this folder or one above
            // it. In that case the globs are not applied, and everything is listed.
            let is_ambiguous = globs.iter().any(|glob| {
                let mut components =
                    glob.split('/').rev().skip(1).filter(|component| *component != "**");
                components.any(|component| {
                    component.contains(['*', '?', '['])
                        || folder.iter().any(|name| name.eq_ignore_ascii_case(component))
                })
            });
            if let Some(selection) =
                added.and_then(|()| overrides.build()).ok().filter(|_| !is_ambiguous)
            {
                walk.overrides(selection);
                if let FolderContents::Unignored(_) = inside {
                    walk.standard_filters(true)
                        .hidden(false)
                        .filter_entry(|entry| entry.file_name() != ".git");
                }
            }
        }
        FolderContents::Nothing | FolderContents::Everything => {}
    }
    // Entries that cannot be opened are skipped. The call runs as the same user, so it cannot open
    // them either.
    let entries = walk.build().flatten().filter(|entry| entry.depth() > 0);
    Box::new(entries.map(|entry| (entry.path().to_owned(), entry.path_is_symlink())))
}

/// Returns the paths on this disk that `path` refers to, each with whether it was spelled with
/// `..`.
pub(crate) fn matching_paths(
    path: &str,
    query: &PathQuery,
    limit: &mut ScanLimit,
) -> Vec<(PathBuf, bool)> {
    let spellings = query.dot_dot_spellings.iter().map(|spelling| (spelling.as_str(), true));
    let mut paths = Vec::new();
    for (spelling, has_dot_dot) in [(path, false)].into_iter().chain(spellings) {
        let Some(disk_path) = on_disk(spelling) else { continue };
        let mut matches =
            if query.is_glob { expand_glob(&disk_path, limit) } else { vec![disk_path.clone()] };
        // The copies that the call will make may not exist yet, so add their destinations too.
        for source in
            query.copy_sources.iter().filter(|_| query.is_glob).filter_map(|copied| on_disk(copied))
        {
            let names = expand_glob(&source, limit).into_iter();
            matches
                .extend(names.filter_map(|file| Some(disk_path.with_file_name(file.file_name()?))));
        }
        matches.sort_unstable();
        matches.dedup();
        paths.extend(matches.into_iter().map(|matched| (matched, has_dot_dot)));
    }
    paths
}

/// Returns the paths that a glob matches, which include all that a shell would match.
///
/// Each component is also tried literally, because a file's name may only look like a glob.
fn expand_glob(pattern: &Path, limit: &mut ScanLimit) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for component in pattern.iter().map(|name| name.to_string_lossy()) {
        let mut next: Vec<_> = paths.iter().map(|path| path.join(&*component)).collect();
        next.retain(|path| path.symlink_metadata().is_ok());
        if component.contains(['*', '?', '[']) {
            let is_deep = component == "**";
            let glob = GlobCache::default().compile(&simplify_glob(&component));
            for folder in paths {
                let mut walk = WalkBuilder::new(&folder);
                walk.standard_filters(false).hidden(!component.starts_with('.'));
                for entry in walk.max_depth((!is_deep).then_some(1)).build().flatten() {
                    let name = entry.file_name().to_string_lossy();
                    let matches = entry.depth() > 0 && glob.iter().all(|glob| glob.matches(&name));
                    if !limit.try_count(Path::new(&*name)) {
                        break;
                    } else if is_deep || matches {
                        next.push(entry.into_path());
                    }
                }
            }
        }
        paths = next;
    }
    paths
}

/// Replaces everything from the first bracket, brace or backslash to the last with `*`. Shells
/// disagree about what those characters mean.
fn simplify_glob(component: &str) -> String {
    const AMBIGUOUS: [char; 5] = ['[', ']', '{', '}', '\\'];
    match component.split_once(AMBIGUOUS) {
        Some((start, rest)) => {
            format!("{start}*{}", rest.rsplit(AMBIGUOUS).next().unwrap_or_default())
        }
        None => component.to_owned(),
    }
}

pub(crate) fn path_string(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
