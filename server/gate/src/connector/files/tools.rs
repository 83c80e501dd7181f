use countersign_core::policy::BuiltIn;
use countersign_core::resource::Location;
use countersign_types::Class;
use serde_json::{Map, Value, json};

use crate::connector::Fault;

pub(super) enum Operation {
    Read { path: String },
    List { path: String },
    Write { path: String, content: String },
    Edit { path: String, old: String, new: String },
    Move { source: String, destination: String },
    Delete { path: String },
}

/// Each verb with its class and arguments. An argument that names a resource has its kind.
type Description = (&'static str, Class, &'static [(&'static str, Option<&'static str>)]);

const TOOLS: [Description; 6] = [
    ("read", Class::Read, &[("path", Some("file"))]),
    ("list", Class::Read, &[("path", Some("file"))]),
    ("write", Class::ReversibleWrite, &[("path", Some("file")), ("content", None)]),
    ("edit", Class::ReversibleWrite, &[("path", Some("file")), ("old", None), ("new", None)]),
    ("move", Class::ReversibleWrite, &[("source", Some("path")), ("destination", Some("path"))]),
    ("delete", Class::IrreversibleWrite, &[("path", Some("path"))]),
];

pub(super) fn describe(connector: &str, root: &Location) -> Vec<(String, BuiltIn)> {
    let describe = |(verb, class, arguments): Description| {
        let names: Vec<_> = arguments.iter().map(|(name, _)| *name).collect();
        let text = |name: &&str| ((*name).to_owned(), json!({ "type": "string" }));
        let properties: Map<_, _> = names.iter().map(text).collect();
        let tool = BuiltIn {
            connector: connector.to_owned(),
            target: format!("files:{}", root.as_str()),
            root: Some(root.clone()),
            class,
            schema: json!({
                "type": "object",
                "properties": properties,
                "required": names,
                "additionalProperties": false,
            }),
            resources: arguments
                .iter()
                .filter_map(|(name, kind)| Some((*name, (*kind)?)))
                .collect(),
        };
        (format!("{connector}_{verb}"), tool)
    };
    TOOLS.map(describe).into()
}

/// A policy may have replaced the schema, so nothing is taken for granted here.
pub(super) fn parse(verb: &str, args: &Value) -> Result<Operation, Fault> {
    let text = |name: &str| match args.get(name) {
        Some(Value::String(text)) => Ok(text.clone()),
        _ => Err(Fault::Failed(format!("`{name}` must be a string"))),
    };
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
