//! The patches that Codex edits files with: `*** Begin Patch` to `*** End Patch`.

use countersign_types::Class;

use super::{Access, Invalid, Part, Place, Reach};

/// What a patch does to one file.
#[derive(Debug, PartialEq)]
pub struct FilePatch<'a> {
    pub verb: Verb,
    pub path: &'a str,
    pub move_to: Option<&'a str>,
    /// The lines below its heading.
    pub lines: Vec<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Add,
    Update,
    Delete,
}

const HEADINGS: [(&str, Verb); 3] = [
    ("*** Add File:", Verb::Add),
    ("*** Update File:", Verb::Update),
    ("*** Delete File:", Verb::Delete),
];

/// Any line that could be taken for a heading is, so that no file is missed.
pub fn parse_patch(text: &str) -> Result<Vec<FilePatch<'_>>, Invalid> {
    let mut files: Vec<FilePatch<'_>> = Vec::new();
    for line in text.lines() {
        let bare = line.trim();
        let heading =
            HEADINGS.iter().find_map(|(start, verb)| Some((*verb, bare.strip_prefix(start)?)));
        match (heading, files.last_mut(), bare.strip_prefix("*** Move to:")) {
            (Some((verb, path)), ..) => {
                files.push(FilePatch { verb, path: name(path)?, move_to: None, lines: Vec::new() })
            }
            (None, Some(file), Some(path)) if file.move_to.is_none() => {
                file.move_to = Some(name(path)?)
            }
            (None, _, Some(_)) => return Err(Invalid::new("a `*** Move to:` is out of place")),
            _ if bare.starts_with("*** Environment") => {
                return Err(Invalid::new("a patch for another environment cannot be judged"));
            }
            (None, Some(file), None) if line.trim_end() != "*** End Patch" => file.lines.push(line),
            (None, _, None) => {}
        }
    }
    (!files.is_empty()).then_some(files).ok_or_else(|| Invalid::new("the patch names no file"))
}

fn name(after_colon: &str) -> Result<&str, Invalid> {
    let path = after_colon.strip_prefix(' ').filter(|path| path.trim() == *path);
    path.ok_or_else(|| Invalid::new("in a patch, one space comes before a file's name"))
}

pub(super) fn read(text: &str, class: Class, place: &Place) -> Result<Vec<Part>, Invalid> {
    let part = |file: FilePatch<'_>| {
        let own = match file.verb {
            Verb::Add | Verb::Update => Class::ReversibleWrite,
            Verb::Delete => Class::IrreversibleWrite,
        };
        let mut touches = Vec::new();
        for path in [file.path].into_iter().chain(file.move_to) {
            touches.extend(place.cwd.touches(path, Access::Write, Reach::Itself)?);
        }
        Ok(Part::of(class.max(own), touches))
    };
    parse_patch(text)?.into_iter().map(part).collect()
}
