//! Converts the gate's paths to paths on this machine, and resolves links in them.

use std::path::{Path, PathBuf};

const MAX_LINKS: u32 = 40;

/// Converts a path as the gate spells it to a path on this machine.
///
/// Returns `None` for a path that cannot be on this machine, such as a Windows path or one under an
/// unnamed root.
pub fn on_disk(path: &str) -> Option<PathBuf> {
    match path.split_once('/').unwrap_or((path, "")) {
        ("", rest) => Some(Path::new("/").join(rest)),
        ("~", rest) => Some(std::env::home_dir()?.join(rest)),
        _ => None,
    }
}

/// Returns the real path that `path` leads to, even if its last components do not exist yet.
pub fn resolve(path: &Path) -> PathBuf {
    let mut links = MAX_LINKS;
    follow_links(path, &mut links)
}

/// Resolves `path` one component at a time. Follows at most `links_left` links that the system
/// could not resolve.
fn follow_links(path: &Path, links_left: &mut u32) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let mut components = path.components();
    let (Some(last), Some(_)) = (components.next_back(), path.parent()) else {
        return path.to_owned();
    };
    let folder = follow_links(components.as_path(), links_left);
    if last.as_os_str() == ".." {
        return folder.parent().unwrap_or(&folder).to_owned();
    }
    match folder.join(last).read_link() {
        Ok(target) if *links_left > 0 => {
            *links_left -= 1;
            follow_links(&folder.join(target), links_left)
        }
        _ => folder.join(last),
    }
}

/// Resolves `path` as [`resolve`] does, but does not follow a link in its last component.
pub(crate) fn resolve_parent(path: &Path) -> PathBuf {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => resolve(folder).join(name),
        None => resolve(path),
    }
}
