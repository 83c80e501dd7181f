//! Converts Unix and Windows paths to one normal form.

use typed_path::{Utf8WindowsComponent, Utf8WindowsPath, Utf8WindowsPrefix};

use super::glob::expand_braces;
use super::{Access, InvalidArguments, PathReach, ResourceKind, TouchedResource};

pub const MAX_PATH_BYTES: usize = 4096;

/// A path in normal form: an anchor and the segments below it, joined by `/`. It has no `.`
/// segment, and no `..` that could be resolved.
///
/// The anchor of an absolute Unix path is empty. The other anchors are `E:`, `\\server\share`, `~`,
/// `~name`, and `.` for a root that is not known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NormalizedPath(String);

/// The two folders that give a call's paths their meaning. Relative patterns start at `root`, and
/// relative paths resolve against `cwd`.
#[derive(Clone, Debug)]
pub struct PathContext {
    pub root: NormalizedPath,
    pub cwd: NormalizedPath,
}

impl NormalizedPath {
    /// Returns the stand-in for a root folder whose real path is not known.
    pub fn unknown_root() -> Self {
        Self(".".to_owned())
    }

    /// Parses an absolute path. Returns `None` if `text` is relative or invalid.
    pub fn absolute(text: &str) -> Option<Self> {
        Self::unknown_root().join(text).ok().filter(|location| location.anchor() != ".")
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

    /// Returns `path` relative to this folder, or `None` if it is outside.
    pub fn relativize<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.0)?;
        let inner = if rest.is_empty() { rest } else { rest.strip_prefix('/')? };
        (inner.split('/').next() != Some("..")).then_some(inner)
    }

    /// Returns `path` for display: relative to this folder if it is inside, and in full otherwise.
    pub fn shorten<'a>(&self, path: &'a str) -> &'a str {
        match self.relativize(path) {
            Some("") => ".",
            Some(inner) => inner,
            None if path.is_empty() => "/",
            None => path.strip_prefix("./").unwrap_or(path),
        }
    }

    /// Resolves `text` against this folder, without reading the disk.
    pub fn join(&self, text: &str) -> Result<Self, InvalidArguments> {
        if text.is_empty() || text.contains('\0') || text.len() > MAX_PATH_BYTES {
            return Err(InvalidArguments::new(
                "a path must have 1 to 4,096 bytes, and no NUL byte",
            ));
        }
        if self.is_windows() || is_windows_absolute(text) {
            return self.join_windows(text);
        }
        let mut segments = text.split('/');
        let mut joined = match text.chars().next() {
            Some('/' | '~') => Self(segments.next().unwrap_or_default().to_owned()),
            _ => self.clone(),
        };
        segments.for_each(|segment| joined.push_segment(segment));
        Ok(joined)
    }

    /// Appends `relative` to this path. Its segments are names found on a disk, so `~` and
    /// backslashes have no special meaning.
    pub fn join_literal(&self, relative: &str) -> Self {
        let mut joined = self.clone();
        relative.split('/').for_each(|segment| joined.push_segment(segment));
        joined
    }

    fn join_windows(&self, text: &str) -> Result<Self, InvalidArguments> {
        let mut joined = self.clone();
        // The parser keeps forward slashes in a verbatim (`\\?\`) path, but no tool means them as
        // part of a name.
        let text = text.replace('/', "\\");
        let path = Utf8WindowsPath::new(&text);
        for (index, component) in path.components().enumerate() {
            match component {
                Utf8WindowsComponent::Prefix(prefix) => {
                    let anchor = windows_anchor(prefix.kind())?;
                    // `E:name` is relative to the working directory on that drive.
                    if anchor != self.anchor() {
                        joined.0 = anchor;
                    }
                }
                Utf8WindowsComponent::RootDir => joined.0.truncate(joined.anchor().len()),
                Utf8WindowsComponent::CurDir => {}
                Utf8WindowsComponent::ParentDir => joined.push_segment(".."),
                Utf8WindowsComponent::Normal(home) if index == 0 && home == "~" => {
                    joined.0 = home.to_owned();
                }
                Utf8WindowsComponent::Normal(name) => joined.push_segment(windows_name(name)?),
            }
        }
        Ok(joined)
    }

    fn push_segment(&mut self, segment: &str) {
        match (segment, self.0.rsplit_once('/')) {
            ("" | ".", _) => {}
            ("..", Some((parent, last))) if last != ".." => self.0.truncate(parent.len()),
            // A real root has no parent. The parent of `~` or `.` is not known, so there the `..`
            // is kept.
            ("..", None) if !self.0.starts_with(['~', '.']) => {}
            _ => self.0.extend(["/", segment]),
        }
    }

    /// Returns the files that a search's filter selects, as globs. A filter that excludes (`!glob`)
    /// selects none.
    pub(super) fn filter_touches(
        &self,
        filter: &str,
    ) -> Result<Vec<TouchedResource>, InvalidArguments> {
        let mut touches = Vec::new();
        for glob in filter.split_whitespace().filter(|glob| !glob.starts_with('!')) {
            for glob in expand_braces(glob).unwrap_or_else(|| vec![glob.to_owned()]) {
                if glob.contains('{') || filter.len() > MAX_PATH_BYTES {
                    return Err(InvalidArguments::new(
                        "a filter can have at most 4,096 bytes and one pair of braces",
                    ));
                }
                // Some tools treat a comma as a separator between globs.
                for glob in glob.split(',') {
                    touches.extend(self.touches(
                        &format!("./{glob}"),
                        Access::Mention,
                        PathReach::Itself,
                    )?);
                }
            }
        }
        Ok(touches.into_iter().map(|touch| TouchedResource { is_glob: true, ..touch }).collect())
    }

    /// Returns the paths that `text` touches, relative to this folder.
    ///
    /// There are none for `/dev/null`, and two if a backslash could be either part of a name or a
    /// separator.
    pub fn touches(
        &self,
        text: &str,
        access: Access,
        reach: PathReach,
    ) -> Result<Vec<TouchedResource>, InvalidArguments> {
        let mut interpretations = vec![self.join(text)?];
        if text.contains('\\') && !self.is_windows() && !is_windows_absolute(text) {
            interpretations.push(self.join(&text.replace('\\', "/"))?);
        }
        let real = interpretations.into_iter().filter(|location| location.0 != "/dev/null");
        let climb = text.split('/').any(|segment| segment == "..").then(|| {
            if text.starts_with(['/', '~']) {
                text.to_owned()
            } else {
                format!("{}/{text}", self.0)
            }
        });
        let touch = |path: Self| TouchedResource {
            reach,
            dot_dot_spelling: climb.clone(),
            ..TouchedResource::new(ResourceKind::Path, path.0, access)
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

fn windows_anchor(prefix: Utf8WindowsPrefix<'_>) -> Result<String, InvalidArguments> {
    use Utf8WindowsPrefix::*;
    match prefix {
        Disk(drive) | VerbatimDisk(drive) => Ok(format!("{}:", drive.to_ascii_uppercase())),
        UNC(server, share) | VerbatimUNC(server, share) => {
            Ok(format!(r"\\{server}\{share}").to_lowercase())
        }
        Verbatim(_) | DeviceNS(_) => {
            Err(InvalidArguments::new("a Windows device path does not name a file"))
        }
    }
}

/// Returns the name of the file that Windows opens for `name`. Windows ignores a `:stream` suffix,
/// and trailing dots and spaces.
fn windows_name(name: &str) -> Result<&str, InvalidArguments> {
    let file = name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']);
    let stem = file.split('.').next().unwrap_or_default();
    let is_short_name = stem.len() <= 8
        && stem.rsplit_once('~').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    if file.is_empty() || is_short_name {
        return Err(InvalidArguments::new(format!(
            "the name `{name}` may be an alias for another file on Windows; write the full name"
        )));
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(folder: &str, text: &str) -> Option<String> {
        let folder = NormalizedPath::absolute(folder).unwrap_or_else(NormalizedPath::unknown_root);
        folder.join(text).ok().map(|location| location.0)
    }

    #[test]
    fn different_spellings_of_a_path_have_one_normal_form() {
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
    fn a_path_that_does_not_name_exactly_one_file_is_invalid() {
        for text in ["", "a\0b", r"SECRET~1\a", r"\\.\pipe\x", r".. \a"] {
            assert_eq!(joined(r"E:\w", text), None, "{text}");
        }
    }
}
