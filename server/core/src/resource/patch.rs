//! Parses the patch format with which Codex edits files, from `*** Begin Patch` to `*** End Patch`.

use countersign_types::Class;

use super::{Access, CallPart, InvalidArguments, PathContext, PathReach};

/// What a patch does to one file.
#[derive(Debug, PartialEq)]
pub struct FilePatch<'a> {
    pub operation: PatchOperation,
    pub path: &'a str,
    pub move_to: Option<&'a str>,
    /// The lines below the file's heading.
    pub lines: Vec<&'a str>,
}

/// Whether a patch adds, updates or deletes a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchOperation {
    Add,
    Update,
    Delete,
}

const HEADINGS: [(&str, PatchOperation); 3] = [
    ("*** Add File:", PatchOperation::Add),
    ("*** Update File:", PatchOperation::Update),
    ("*** Delete File:", PatchOperation::Delete),
];

/// Splits a patch into its files. Any line that could be a heading is treated as one, so that no
/// file is missed.
pub fn parse_patch(text: &str) -> Result<Vec<FilePatch<'_>>, InvalidArguments> {
    let mut files: Vec<FilePatch<'_>> = Vec::new();
    for line in text.lines() {
        let trimmed = line.trim();
        let heading = HEADINGS
            .iter()
            .find_map(|(start, operation)| Some((*operation, trimmed.strip_prefix(start)?)));
        match (heading, files.last_mut(), trimmed.strip_prefix("*** Move to:")) {
            (Some((operation, path)), ..) => files.push(FilePatch {
                operation,
                path: parse_file_name(path)?,
                move_to: None,
                lines: Vec::new(),
            }),
            (None, Some(file), Some(path)) if file.move_to.is_none() => {
                file.move_to = Some(parse_file_name(path)?)
            }
            (None, _, Some(_)) => {
                return Err(InvalidArguments::new(
                    "`*** Move to:` must follow a file's heading, and can appear only once for each file",
                ));
            }
            _ if trimmed.starts_with("*** Environment") => {
                return Err(InvalidArguments::new(
                    "the gate cannot analyze a patch for another environment",
                ));
            }
            (None, Some(file), None) if line.trim_end() != "*** End Patch" => file.lines.push(line),
            (None, _, None) => {}
        }
    }
    if files.is_empty() {
        return Err(InvalidArguments::new("the patch names no file"));
    }
    Ok(files)
}

fn parse_file_name(after_colon: &str) -> Result<&str, InvalidArguments> {
    let path = after_colon.strip_prefix(' ').filter(|path| path.trim() == *path);
    path.ok_or_else(|| {
        InvalidArguments::new(
            "a file name in a patch must follow its colon after exactly one space",
        )
    })
}

/// Returns one part for each file that the patch changes.
pub(super) fn analyze(
    text: &str,
    class: Class,
    context: &PathContext,
) -> Result<Vec<CallPart>, InvalidArguments> {
    let part = |file: FilePatch<'_>| {
        let operation_class = match file.operation {
            PatchOperation::Add | PatchOperation::Update => Class::ReversibleWrite,
            PatchOperation::Delete => Class::IrreversibleWrite,
        };
        let mut touches = Vec::new();
        for path in [file.path].into_iter().chain(file.move_to) {
            touches.extend(context.cwd.touches(path, Access::Write, PathReach::Itself)?);
        }
        Ok(CallPart::new(class.max(operation_class), touches))
    };
    parse_patch(text)?.into_iter().map(part).collect()
}
