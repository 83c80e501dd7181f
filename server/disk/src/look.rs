//! Answers a survey: follows links, expands globs and lists folders.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use countersign_core::resource::{Findings, Found, Globs, Inside, Sought, Survey};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

use crate::{git_settings, on_disk, resolve};

const MAX_NAMES: usize = 50_000;
const MAX_NAME_BYTES: usize = 4 << 20;

/// `root` is the project folder as the gate names it. That may itself be through a link.
pub fn look(survey: &Survey, root: &str) -> Findings {
    let root = on_disk(root).map(|named| (resolve(&named), named));
    let mut home: Vec<_> =
        std::env::home_dir().into_iter().flat_map(|home| [resolve(&home), home]).collect();
    home.dedup();
    let mut eye = Eye { root, home, budget: Budget::default() };
    let mut findings = Findings::new();
    for (path, sought) in survey {
        let found = eye.at(path, sought);
        if found != Found::default() {
            findings.insert(path.clone(), found);
        }
    }
    findings
}

#[derive(Default)]
pub(crate) struct Budget {
    names: usize,
    bytes: usize,
}

impl Budget {
    fn admits(&mut self, path: &Path) -> bool {
        self.names += 1;
        self.bytes += path.as_os_str().len();
        !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.names > MAX_NAMES || self.bytes > MAX_NAME_BYTES
    }
}

struct Eye {
    /// Where it really is, and its name.
    root: Option<(PathBuf, PathBuf)>,
    /// Both of its spellings.
    home: Vec<PathBuf>,
    budget: Budget,
}

impl Eye {
    fn at(&mut self, path: &str, sought: &Sought) -> Found {
        let mut found = Found::default();
        for (place, is_climb) in places(path, sought, &mut self.budget) {
            let mut names = vec![self.name(&resolve(&place))];
            // A path with `..` in it means only where it leads.
            if !is_climb && !names.contains(&place) {
                names.push(place.clone());
            }
            if sought.inside != Inside::Nothing && place.is_dir() {
                self.list(&place, &names, &sought.inside, &mut found);
            }
            if !sought.git_settings.is_empty() {
                let files = git_settings::files_with_credentials(&place, &sought.git_settings);
                for file in files.iter().map(|file| resolve(file)) {
                    found.credentials.push(text(&self.name(&file)));
                    found.credentials.extend(self.named_from_home(&file));
                }
            }
            found.at_home.extend(names.iter().flat_map(|name| self.named_from_home(name)));
            let own = on_disk(path);
            found
                .also
                .extend(names.iter().filter(|it| own.as_ref() != Some(it)).map(|it| text(it)));
        }
        let needs_listing = sought.is_glob || sought.inside != Inside::Nothing;
        found.is_partial |= needs_listing && self.budget.is_spent();
        found
    }

    /// Returns `path` as it is named from `~`, if it is in the home folder.
    fn named_from_home(&self, path: &Path) -> impl Iterator<Item = String> {
        let below = self.home.iter().filter_map(move |home| path.strip_prefix(home).ok());
        below.map(|below| text(&Path::new("~").join(below)))
    }

    /// A real path, as it is named from the root.
    fn name(&self, real: &Path) -> PathBuf {
        let below = |(root, named): &(PathBuf, PathBuf)| {
            Some(named.components().chain(real.strip_prefix(root).ok()?.components()).collect())
        };
        self.root.as_ref().and_then(below).unwrap_or_else(|| real.to_owned())
    }

    fn list(&mut self, folder: &Path, names: &[PathBuf], inside: &Inside, found: &mut Found) {
        for (path, is_link) in entries(folder, inside) {
            if !names.iter().all(|_| self.budget.admits(&path)) {
                return;
            }
            let below = path.strip_prefix(folder).unwrap_or(&path);
            found.inside.extend(names.iter().map(|name| text(&name.join(below))));
            if git_settings::holds_credential(&path) {
                found.credentials.push(text(&self.name(&resolve(&path))));
            }
            found.links.extend(is_link.then(|| text(&self.name(&resolve(&path)))));
        }
    }
}

/// What is in `folder`, each with whether it is a link.
fn entries(folder: &Path, inside: &Inside) -> Box<dyn Iterator<Item = (PathBuf, bool)>> {
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false);
    match inside {
        Inside::Tracked => {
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
        Inside::Unignored(globs) | Inside::Matching(globs) => {
            let mut picks = OverrideBuilder::new(folder);
            let added = picks.case_insensitive(true).map(drop);
            let added =
                added.and_then(|()| globs.iter().try_for_each(|it| picks.add(it).map(drop)));
            // A glob may name the folder itself, or one above it, from where the search stands.
            let is_in_doubt = globs.iter().any(|glob| {
                let mut steps = glob.split('/').rev().skip(1).filter(|step| *step != "**");
                steps.any(|step| {
                    step.contains(['*', '?', '['])
                        || folder.iter().any(|own| own.eq_ignore_ascii_case(step))
                })
            });
            if let Some(picks) = added.and_then(|()| picks.build()).ok().filter(|_| !is_in_doubt) {
                walk.overrides(picks);
                if let Inside::Unignored(_) = inside {
                    walk.standard_filters(true)
                        .hidden(false)
                        .filter_entry(|entry| entry.file_name() != ".git");
                }
            }
        }
        Inside::Nothing | Inside::Everything => {}
    }
    // What this user cannot open, the call cannot either.
    let entries = walk.build().flatten().filter(|entry| entry.depth() > 0);
    Box::new(entries.map(|entry| (entry.path().to_owned(), entry.path_is_symlink())))
}

/// The paths on this disk that `path` stands for, each with whether it climbs by `..`.
pub(crate) fn places(path: &str, sought: &Sought, budget: &mut Budget) -> Vec<(PathBuf, bool)> {
    let spellings = sought.climbs.iter().map(|spelling| (spelling.as_str(), true));
    let mut places = Vec::new();
    for (spelling, is_climb) in [(path, false)].into_iter().chain(spellings) {
        let Some(place) = on_disk(spelling) else { continue };
        let mut matches = if sought.is_glob { expand(&place, budget) } else { vec![place.clone()] };
        // What a glob copies need not be there yet.
        for source in sought.copies.iter().filter(|_| sought.is_glob).filter_map(|it| on_disk(it)) {
            let names = expand(&source, budget).into_iter();
            matches.extend(names.filter_map(|it| Some(place.with_file_name(it.file_name()?))));
        }
        matches.sort_unstable();
        matches.dedup();
        places.extend(matches.into_iter().map(|place| (place, is_climb)));
    }
    places
}

/// No less than a shell would match. A step may also be a name that only looks like a glob.
fn expand(pattern: &Path, budget: &mut Budget) -> Vec<PathBuf> {
    let mut places = vec![PathBuf::new()];
    for step in pattern.iter().map(|step| step.to_string_lossy()) {
        let mut next: Vec<_> = places.iter().map(|place| place.join(&*step)).collect();
        next.retain(|place| place.symlink_metadata().is_ok());
        if step.contains(['*', '?', '[']) {
            let is_deep = step == "**";
            let glob = Globs::default().compile(&simplified(&step));
            for place in places {
                let mut walk = WalkBuilder::new(&place);
                walk.standard_filters(false).hidden(!step.starts_with('.'));
                for entry in walk.max_depth((!is_deep).then_some(1)).build().flatten() {
                    let name = entry.file_name().to_string_lossy();
                    let matches = entry.depth() > 0 && glob.iter().all(|glob| glob.matches(&name));
                    if !budget.admits(Path::new(&*name)) {
                        break;
                    } else if is_deep || matches {
                        next.push(entry.into_path());
                    }
                }
            }
        }
        places = next;
    }
    places
}

/// Shells differ over brackets, so all from the first of them to the last counts as `*`.
fn simplified(step: &str) -> String {
    const UNCLEAR: [char; 5] = ['[', ']', '{', '}', '\\'];
    match step.split_once(UNCLEAR) {
        Some((start, rest)) => {
            format!("{start}*{}", rest.rsplit(UNCLEAR).next().unwrap_or_default())
        }
        None => step.to_owned(),
    }
}

pub(crate) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
