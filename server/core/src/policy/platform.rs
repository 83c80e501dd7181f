//! What the operator's configuration gives a policy to work with.

use std::collections::BTreeMap;

use countersign_types::Class;
use serde_json::Value;

use crate::resource::{Glob, Location, Pattern};

#[derive(Clone, Debug, Default)]
pub struct Platform {
    /// The connectors' tools, by full name.
    pub tools: BTreeMap<String, BuiltIn>,
    /// The tenant's entitlement; `None` for every tool.
    pub entitled: Option<Vec<Glob>>,
    /// The gate's own files: a `never` of every role.
    pub protected: Vec<Pattern>,
}

/// A tool that a connector executes, with the defaults that a policy may override.
#[derive(Clone, Debug)]
pub struct BuiltIn {
    pub connector: String,
    /// What the connector points at. Repointing it changes the tool's hash.
    pub target: String,
    pub root: Option<Location>,
    pub class: Class,
    pub schema: Value,
    /// Argument names with their resource kinds.
    pub resources: Vec<(&'static str, &'static str)>,
}

impl Platform {
    pub(super) fn entitles(&self, tool: &str) -> bool {
        self.entitled.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    /// Whether `tool` has a name that only a connector may give.
    pub(super) fn reserves(&self, tool: &str) -> bool {
        let prefix = tool.split_once('_').map(|(prefix, _)| prefix);
        self.tools.values().any(|built_in| Some(built_in.connector.as_str()) == prefix)
    }
}
