use std::collections::BTreeMap;

use countersign_core::policy::BuiltIn;
use countersign_types::Class;

use crate::connector::{Fault, Order};

pub(super) enum Operation {
    Read { path: String },
    List { path: String },
    Write { path: String, content: String },
    Edit { path: String, old: String, new: String },
    Move { source: String, destination: String },
    Delete { path: String },
}

pub(super) fn describe() -> BTreeMap<String, BuiltIn> {
    use Class::*;
    let (file, text) = (("path", Some("file")), |name| (name, None));
    let ends = [("source", Some("path")), ("destination", Some("path"))];
    BTreeMap::from([
        BuiltIn::of_texts("read", Read, &[file], "Reads a text file."),
        BuiltIn::of_texts("list", Read, &[file], "Lists a folder. `.` is the top one."),
        BuiltIn::of_texts(
            "write",
            ReversibleWrite,
            &[file, text("content")],
            "Creates or replaces a text file.",
        ),
        BuiltIn::of_texts(
            "edit",
            ReversibleWrite,
            &[file, text("old"), text("new")],
            "Replaces `old`, which must be in the file exactly once, with `new`.",
        ),
        BuiltIn::of_texts(
            "move",
            ReversibleWrite,
            &ends,
            "Moves a file or a folder to a path that is free.",
        ),
        BuiltIn::of_texts(
            "delete",
            IrreversibleWrite,
            &[("path", Some("path"))],
            "Deletes a file, or a folder with all that is in it.",
        ),
    ])
}

pub(super) fn parse(order: &Order<'_>) -> Result<Operation, Fault> {
    let (verb, text) = (order.verb(), |name| order.text(name).map(str::to_owned));
    Ok(match verb {
        "read" => Operation::Read { path: text("path")? },
        "list" => Operation::List { path: text("path")? },
        "write" => Operation::Write { path: text("path")?, content: text("content")? },
        "edit" => Operation::Edit { path: text("path")?, old: text("old")?, new: text("new")? },
        "move" => Operation::Move { source: text("source")?, destination: text("destination")? },
        "delete" => Operation::Delete { path: text("path")? },
        _ => return Err(Fault::Failed(format!("the connector cannot `{verb}`"))),
    })
}
