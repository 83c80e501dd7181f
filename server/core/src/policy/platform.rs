//! What the operator's configuration gives a policy to work with.

use std::collections::BTreeMap;

use countersign_types::Class;
use serde_json::{Map, Value, json};

use crate::hash::sha256_of_parts;
use crate::resource::{Glob, Location, Pattern};

/// MCP tool definitions, by the tools' full names.
pub type Definitions = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Platform {
    pub connectors: BTreeMap<String, Offer>,
    /// The tenant's entitlement; `None` for every tool.
    pub entitled: Option<Vec<Glob>>,
    /// Those of the configuration, each with whether it checks steps. `None` where there is no configuration.
    pub validators: Option<BTreeMap<String, bool>>,
    /// The gate's own files: a `never` of every role.
    pub protected: Vec<Pattern>,
}

/// What one connector brings.
#[derive(Clone, Debug)]
pub struct Offer {
    /// What it points at. Repointing it changes its tools' hashes.
    pub target: String,
    pub root: Option<Location>,
    pub tools: Tools,
}

#[derive(Clone, Debug)]
pub enum Tools {
    /// By their names within the connector.
    BuiltIn(BTreeMap<String, BuiltIn>),
    /// Another server's, as they were accepted. `None` where nobody has asked it, as in `check`.
    Upstream(Option<Definitions>),
}

/// A tool's defaults, which a policy may override.
#[derive(Clone, Debug)]
pub struct BuiltIn {
    pub description: String,
    pub class: Class,
    pub schema: Value,
    /// Argument names with their resource kinds.
    pub resources: BTreeMap<String, String>,
}

impl BuiltIn {
    /// A named tool whose arguments are all strings. One that names a resource has its kind.
    pub fn of_texts(
        name: &str,
        class: Class,
        arguments: &[(&str, Option<&str>)],
        description: &str,
    ) -> (String, Self) {
        let names: Vec<_> = arguments.iter().map(|(name, _)| *name).collect();
        let text = |name: &&str| ((*name).to_owned(), json!({ "type": "string" }));
        let schema = json!({
            "type": "object",
            "properties": names.iter().map(text).collect::<Map<_, _>>(),
            "required": names,
            "additionalProperties": false,
        });
        let resource =
            |(name, kind): &(&str, Option<&str>)| Some(((*name).into(), (*kind)?.into()));
        let resources = arguments.iter().filter_map(resource).collect();
        (name.to_owned(), Self { description: description.to_owned(), class, schema, resources })
    }
}

impl Platform {
    /// Targets hold secrets, and agents see tools' hashes. This keeps them from testing guesses.
    pub fn salt_targets(&mut self, salt: &[u8]) {
        for offer in self.connectors.values_mut() {
            offer.target = sha256_of_parts(&[salt, offer.target.as_bytes()]).to_string();
        }
    }

    pub(super) fn entitles(&self, tool: &str) -> bool {
        self.entitled.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    /// The connector that alone may give a tool this name.
    pub(super) fn owner_of(&self, tool: &str) -> Option<(&String, &Offer)> {
        self.connectors.get_key_value(tool.split_once('_')?.0)
    }

    /// The class that a tool brings with it.
    pub(super) fn class_of(&self, tool: &str) -> Option<Class> {
        let Tools::BuiltIn(tools) = &self.owner_of(tool)?.1.tools else { return None };
        Some(tools.get(tool.split_once('_')?.1)?.class)
    }

    /// The full names of the tools that need no word from the policy.
    pub(super) fn built_in(&self) -> Vec<String> {
        let of = |(connector, offer): (&String, &Offer)| match &offer.tools {
            Tools::BuiltIn(tools) => {
                tools.keys().map(|name| format!("{connector}_{name}")).collect()
            }
            Tools::Upstream(_) => Vec::new(),
        };
        self.connectors.iter().flat_map(of).collect()
    }
}
