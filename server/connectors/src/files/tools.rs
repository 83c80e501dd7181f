//! The tools of the `files` connector, and their arguments.

use std::collections::BTreeMap;

use countersign_core::policy::BuiltInTool;
use countersign_types::Class;

use crate::{ConnectorError, PreviewContext};

/// A call to one of the connector's tools, with its arguments.
pub(super) enum FileOperation {
    Read { path: String },
    List { path: String },
    Write { path: String, content: String },
    Edit { path: String, old: String, new: String },
    Move { source: String, destination: String },
    Delete { path: String },
}

/// Returns the definitions of the tools, by name.
pub(super) fn describe() -> BTreeMap<String, BuiltInTool> {
    use Class::*;
    let file = ("path", Some("file"));
    let text = |name| (name, None);
    let ends = [("source", Some("path")), ("destination", Some("path"))];
    BTreeMap::from([
        BuiltInTool::with_string_arguments("read", Read, &[file], "Reads a text file."),
        BuiltInTool::with_string_arguments(
            "list",
            Read,
            &[file],
            "Lists a folder. `.` is the top one.",
        ),
        BuiltInTool::with_string_arguments(
            "write",
            ReversibleWrite,
            &[file, text("content")],
            "Creates or replaces a text file.",
        ),
        BuiltInTool::with_string_arguments(
            "edit",
            ReversibleWrite,
            &[file, text("old"), text("new")],
            "Replaces `old`, which must be in the file exactly once, with `new`.",
        ),
        BuiltInTool::with_string_arguments(
            "move",
            ReversibleWrite,
            &ends,
            "Moves a file or a folder to a path that is free.",
        ),
        BuiltInTool::with_string_arguments(
            "delete",
            IrreversibleWrite,
            &[("path", Some("path"))],
            "Deletes a file, or a folder with all that is in it.",
        ),
    ])
}

pub(super) fn parse(context: &PreviewContext<'_>) -> Result<FileOperation, ConnectorError> {
    let verb = context.verb();
    let text = |name| context.string_arg(name).map(str::to_owned);
    Ok(match verb {
        "read" => FileOperation::Read { path: text("path")? },
        "list" => FileOperation::List { path: text("path")? },
        "write" => FileOperation::Write { path: text("path")?, content: text("content")? },
        "edit" => FileOperation::Edit { path: text("path")?, old: text("old")?, new: text("new")? },
        "move" => {
            FileOperation::Move { source: text("source")?, destination: text("destination")? }
        }
        "delete" => FileOperation::Delete { path: text("path")? },
        _ => return Err(ConnectorError::Failed(format!("the connector has no tool `{verb}`"))),
    })
}
