//! Paths in one normal form, whichever system they were spelled for.

use typed_path::{Utf8WindowsComponent, Utf8WindowsPath, Utf8WindowsPrefix};

use super::glob::choices;
use super::{Access, Invalid, Kind, Reach, Touch};

pub const MAX_PATH_BYTES: usize = 4096;

/// An anchor and the steps below it, joined by `/`, with no `.` and no avoidable `..`.
///
/// The anchor is empty on Unix; otherwise `E:`, `\\server\share`, `~`, `~name`, or `.` for a root
/// that nobody has named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location(String);

/// Where a call stands: patterns are anchored at `root`, and paths resolve against `cwd`.
#[derive(Clone, Debug)]
pub struct Place {
    pub root: Location,
    pub cwd: Location,
}

impl Location {
    pub fn unnamed() -> Self {
        Self(".".to_owned())
    }

    /// Reads a path that does not depend on any folder.
    pub fn absolute(text: &str) -> Option<Self> {
        Self::unnamed().join(text).ok().filter(|location| location.anchor() != ".")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn anchor(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    fn is_windows(&self) -> bool {
        self.anchor().ends_with(':') || self.anchor().starts_with('\\')
    }

    /// The part of `path` below this folder, or `None` if it is elsewhere.
    pub fn inner<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.0)?;
        let inner = if rest.is_empty() { rest } else { rest.strip_prefix('/')? };
        (inner.split('/').next() != Some("..")).then_some(inner)
    }

    /// `path` as seen from this folder, if it is inside; otherwise whole.
    pub fn shorten<'a>(&self, path: &'a str) -> &'a str {
        match self.inner(path) {
            Some("") => ".",
            Some(inner) => inner,
            None if path.is_empty() => "/",
            None => path.strip_prefix("./").unwrap_or(path),
        }
    }

    /// Resolves `text` against this folder, without looking at any disk.
    pub fn join(&self, text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || text.contains('\0') || text.len() > MAX_PATH_BYTES {
            return Err(Invalid::new("a path has 1 to 4,096 bytes, none of them NUL"));
        }
        if self.is_windows() || is_windows_absolute(text) {
            return self.join_windows(text);
        }
        let mut steps = text.split('/');
        let mut joined = match text.chars().next() {
            Some('/' | '~') => Self(steps.next().unwrap_or_default().to_owned()),
            _ => self.clone(),
        };
        steps.for_each(|step| joined.step(step));
        Ok(joined)
    }

    /// The place at `inner`, whose steps are names found on a disk and mean only themselves.
    pub fn below(&self, inner: &str) -> Self {
        let mut joined = self.clone();
        inner.split('/').for_each(|step| joined.step(step));
        joined
    }

    fn join_windows(&self, text: &str) -> Result<Self, Invalid> {
        let mut joined = self.clone();
        // Verbatim paths keep their forward slashes, which no tool means as part of a name.
        let text = text.replace('/', "\\");
        let path = Utf8WindowsPath::new(&text);
        for (index, component) in path.components().enumerate() {
            match component {
                Utf8WindowsComponent::Prefix(prefix) => {
                    let anchor = windows_anchor(prefix.kind())?;
                    // `E:name` continues from the present folder of that drive.
                    if anchor != self.anchor() {
                        joined.0 = anchor;
                    }
                }
                Utf8WindowsComponent::RootDir => joined.0.truncate(joined.anchor().len()),
                Utf8WindowsComponent::CurDir => {}
                Utf8WindowsComponent::ParentDir => joined.step(".."),
                Utf8WindowsComponent::Normal(home) if index == 0 && home == "~" => {
                    joined.0 = home.to_owned();
                }
                Utf8WindowsComponent::Normal(name) => joined.step(windows_name(name)?),
            }
        }
        Ok(joined)
    }

    fn step(&mut self, step: &str) {
        match (step, self.0.rsplit_once('/')) {
            ("" | ".", _) => {}
            ("..", Some((parent, last))) if last != ".." => self.0.truncate(parent.len()),
            // Nothing is above a real root. What is above `~` or `.` has no name, so `..` stays.
            ("..", None) if !self.0.starts_with(['~', '.']) => {}
            _ => self.0.extend(["/", step]),
        }
    }

    /// The files that a search's filter aims at. One that excludes aims at none.
    pub(super) fn filtered(&self, filter: &str) -> Result<Vec<Touch>, Invalid> {
        let mut touches = Vec::new();
        for glob in filter.split_whitespace().filter(|glob| !glob.starts_with('!')) {
            for glob in choices(glob).unwrap_or_else(|| vec![glob.to_owned()]) {
                if glob.contains('{') || filter.len() > MAX_PATH_BYTES {
                    return Err(Invalid::new(
                        "a filter has at most 4,096 bytes and one pair of braces",
                    ));
                }
                // Some tools take a comma to part two globs.
                for glob in glob.split(',') {
                    touches.extend(self.touches(
                        &format!("./{glob}"),
                        Access::Mention,
                        Reach::Itself,
                    )?);
                }
            }
        }
        Ok(touches.into_iter().map(|touch| Touch { is_glob: true, ..touch }).collect())
    }

    /// What `text` touches from this folder: nothing, one path, or two where it can be read two ways.
    pub fn touches(&self, text: &str, access: Access, reach: Reach) -> Result<Vec<Touch>, Invalid> {
        let mut readings = vec![self.join(text)?];
        if text.contains('\\') && !self.is_windows() && !is_windows_absolute(text) {
            readings.push(self.join(&text.replace('\\', "/"))?);
        }
        let real = readings.into_iter().filter(|location| location.0 != "/dev/null");
        let climb =
            text.split('/').any(|step| step == "..").then(|| match text.starts_with(['/', '~']) {
                true => text.to_owned(),
                false => format!("{}/{text}", self.0),
            });
        let touch = |path: Self| Touch {
            reach,
            climb: climb.clone(),
            ..Touch::new(Kind::Path, path.0, access)
        };
        Ok(real.map(touch).collect())
    }
}

pub(super) fn is_windows_absolute(text: &str) -> bool {
    match text.as_bytes() {
        [b'\\', b'\\', ..] => true,
        [drive, b':', b'\\' | b'/', ..] => drive.is_ascii_alphabetic(),
        _ => false,
    }
}

fn windows_anchor(prefix: Utf8WindowsPrefix<'_>) -> Result<String, Invalid> {
    use Utf8WindowsPrefix::*;
    match prefix {
        Disk(drive) | VerbatimDisk(drive) => Ok(format!("{}:", drive.to_ascii_uppercase())),
        UNC(server, share) | VerbatimUNC(server, share) => {
            Ok(format!(r"\\{server}\{share}").to_lowercase())
        }
        Verbatim(_) | DeviceNS(_) => Err(Invalid::new("a device path names no file")),
    }
}

/// The file that Windows opens for `name`: streams, and dots and spaces at the end, do not count.
fn windows_name(name: &str) -> Result<&str, Invalid> {
    let file = name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']);
    let stem = file.split('.').next().unwrap_or_default();
    let is_short_name = stem.len() <= 8
        && stem.rsplit_once('~').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    if file.is_empty() || is_short_name {
        return Err(Invalid::new(format!(
            "Windows may take `{name}` for another name; spell it out"
        )));
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(folder: &str, text: &str) -> Option<String> {
        let folder = Location::absolute(folder).unwrap_or_else(Location::unnamed);
        folder.join(text).ok().map(|location| location.0)
    }

    #[test]
    fn spellings_of_one_path_meet_in_one_form() {
        for (folder, text, normal) in [
            ("/w/app", "./src//lib/../a.py", "/w/app/src/a.py"),
            ("/w/app", "../../../../etc/", "/etc"),
            ("/w/app", "~/.ssh/../x", "~/x"),
            ("/w/app", "~/../x", "~/../x"),
            ("/w/app", "a/~/b", "/w/app/a/~/b"),
            ("/w/app", r"c:\Users\a", "C:/Users/a"),
            ("", "../a", "./../a"),
            (r"E:\w", r"e:\w\.\a/b.txt", "E:/w/a/b.txt"),
            (r"E:\w", r"\\?\e:\w\a", "E:/w/a"),
            (r"E:\w", r"keys. \a::$DATA", "E:/w/keys/a"),
            (r"E:\w", r"\x", "E:/x"),
            (r"E:\w", "E:x", "E:/w/x"),
            (r"E:\w", "D:x", "D:/x"),
            (r"E:\w", r"\\Host\Share\..\a", r"\\host\share/a"),
        ] {
            assert_eq!(joined(folder, text).as_deref(), Some(normal), "{text} from {folder}");
        }
    }

    #[test]
    fn what_names_no_one_file_is_invalid() {
        for text in ["", "a\0b", r"SECRET~1\a", r"\\.\pipe\x", r".. \a"] {
            assert_eq!(joined(r"E:\w", text), None, "{text}");
        }
    }
}
