//! The platform: the connectors, validators and limits that the operator's configuration gives to a
//! policy.

use std::collections::BTreeMap;

use countersign_types::{Class, ToolName};
use serde_json::{Map, Value, json};

use crate::hash::sha256_of_parts;
use crate::resource::{Glob, NormalizedPath, Pattern};

/// MCP tool definitions, keyed by each tool's full name.
pub type ToolDefinitions = BTreeMap<String, Value>;

/// Everything outside the policy's text that a policy is compiled against.
#[derive(Clone, Debug, Default)]
pub struct Platform {
    pub connectors: BTreeMap<String, ConnectorInfo>,
    /// The tools that the tenant is entitled to, or `None` for all tools.
    pub entitled: Option<Vec<Glob>>,
    /// The validators in the configuration, each with whether it checks the agent's reasoning
    /// steps. `None` if there is no configuration.
    pub validators: Option<BTreeMap<String, bool>>,
    /// The gate's own files, which are added to every role's `never` list.
    pub protected: Vec<Pattern>,
}

/// What a policy needs to know about one connector.
#[derive(Clone, Debug)]
pub struct ConnectorInfo {
    /// What the connector points at, such as a folder or a database. Changing the target changes
    /// the hashes of the connector's tools, which makes their open actions stale. So the text must
    /// not depend on the gate's working directory.
    pub target: String,
    /// The folder that the connector works in, if it has one.
    pub root: Option<NormalizedPath>,
    pub tools: ConnectorTools,
}

/// The tools that a connector provides.
#[derive(Clone, Debug)]
pub enum ConnectorTools {
    /// Tools that the gate implements, keyed by their names without the connector's prefix.
    BuiltIn(BTreeMap<String, BuiltInTool>),
    /// The tools of an upstream MCP server, with the definitions that were accepted. `None` if the
    /// server has not been contacted, as in `countersign check`.
    Upstream(Option<ToolDefinitions>),
}

/// The defaults of a tool that the gate implements. A policy may override them.
#[derive(Clone, Debug)]
pub struct BuiltInTool {
    pub description: String,
    pub class: Class,
    pub schema: Value,
    /// The arguments that name resources, with their kinds.
    pub resources: BTreeMap<String, String>,
}

impl BuiltInTool {
    /// Returns `name` with a tool whose arguments are all required strings. Each item of
    /// `arguments` is an argument's name and, if it names a resource, its kind.
    pub fn with_string_arguments(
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
    /// Replaces each connector's target with a salted hash.
    ///
    /// A target can hold a secret, and agents see the hashes of tools. Without the salt, an agent
    /// could test guesses at the secret.
    pub fn salt_targets(&mut self, salt: &[u8]) {
        for connector in self.connectors.values_mut() {
            connector.target = sha256_of_parts(&[salt, connector.target.as_bytes()]).to_string();
        }
    }

    pub(super) fn is_entitled_to(&self, tool: &str) -> bool {
        self.entitled.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    /// Returns the connector whose name is the prefix of `tool`. Only that connector may provide a
    /// tool with this name.
    pub(super) fn connector_of(&self, tool: &str) -> Option<(&String, &ConnectorInfo)> {
        let (connector, _) = ToolName::split(tool)?;
        self.connectors.get_key_value(connector)
    }

    /// Returns the default class of a built-in tool.
    pub(super) fn built_in_class(&self, tool: &str) -> Option<Class> {
        let (connector, verb) = ToolName::split(tool)?;
        let ConnectorTools::BuiltIn(tools) = &self.connectors.get(connector)?.tools else {
            return None;
        };
        Some(tools.get(verb)?.class)
    }

    /// Returns the full names of the built-in tools, which exist even if the policy does not
    /// declare them.
    pub(super) fn built_in_tool_names(&self) -> Vec<String> {
        let tool_names = |(connector, info): (&String, &ConnectorInfo)| match &info.tools {
            ConnectorTools::BuiltIn(tools) => {
                tools.keys().map(|verb| String::from(ToolName::new(connector, verb))).collect()
            }
            ConnectorTools::Upstream(_) => Vec::new(),
        };
        self.connectors.iter().flat_map(tool_names).collect()
    }
}
