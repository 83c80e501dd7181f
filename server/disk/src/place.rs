//! From the gate's paths to the system's.

use std::path::{Path, PathBuf};

const MAX_LINKS: u32 = 40;

/// `None` for a path that is on no disk here, such as a Windows path or one under an unnamed root.
pub fn on_disk(path: &str) -> Option<PathBuf> {
    match path.split_once('/').unwrap_or((path, "")) {
        ("", rest) => Some(Path::new("/").join(rest)),
        ("~", rest) => Some(std::env::home_dir()?.join(rest)),
        _ => None,
    }
}

/// Where `path` leads, even if the last of it is yet to be made.
pub fn resolve(path: &Path) -> PathBuf {
    let mut links = MAX_LINKS;
    follow(path, &mut links)
}

fn follow(path: &Path, links: &mut u32) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let mut steps = path.components();
    let (Some(last), Some(_)) = (steps.next_back(), path.parent()) else { return path.to_owned() };
    let folder = follow(steps.as_path(), links);
    if last.as_os_str() == ".." {
        return folder.parent().unwrap_or(&folder).to_owned();
    }
    match folder.join(last).read_link() {
        Ok(target) if *links > 0 => {
            *links -= 1;
            follow(&folder.join(target), links)
        }
        _ => folder.join(last),
    }
}

/// The same, but a link in the last step stands for itself.
pub(crate) fn resolve_folder(path: &Path) -> PathBuf {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => resolve(folder).join(name),
        None => resolve(path),
    }
}
