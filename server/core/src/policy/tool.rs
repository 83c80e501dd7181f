//! A tool as the policy sees it: its class, its schema, and the arguments that name resources.

use std::collections::BTreeMap;
use std::ops::Range;

use countersign_types::{Class, Digest, ToolName};
use serde_json::{Map, Value, json};

use super::facts::FactRules;
use super::file::{SpannedText, ToolFile};
use super::platform::{ConnectorTools, Platform};
use super::schema::Schema;
use super::{BuiltInTool, FileEdit};
use crate::diagnostic::Diagnostic;
use crate::envelope::Executor;
use crate::resource::{ArgumentBinding, NormalizedPath, ResourceKind};
use crate::secret::{pointers_overlap, to_pointer};
use crate::{hash, json};

/// The key, in an MCP result's structured content, that holds the gate's note to the model.
pub const NOTE_KEY: &str = "countersign";

/// A compiled tool, which the policy declares or a connector provides.
#[derive(Debug)]
pub struct Tool {
    /// `None` if the policy gives the tool no class. Such a tool never runs without approval.
    pub class: Option<Class>,
    pub executor: Executor,
    /// The hash of the tool's definition and its connector's target.
    pub hash: Digest,
    /// The MCP definition: the accepted one for an upstream server's tool, or just the description
    /// for a built-in tool.
    pub definition: Option<Value>,
    pub fact_rules: FactRules,
    /// The tool's `preview` setting.
    pub file_edit: Option<FileEdit>,
    /// JSON pointers to the arguments that are masked.
    pub secret_pointers: Vec<String>,
    /// Whether the upstream server does not offer the tool with the definition that was accepted.
    pub(super) is_unavailable: bool,
    /// The root folder of the tool's connector.
    pub(super) root: Option<NormalizedPath>,
    pub(super) bindings: Vec<ArgumentBinding>,
    pub(super) schema: Option<Schema>,
}

impl Tool {
    /// Builds a tool from its connector's defaults and its table in the policy. Either may be
    /// missing. `span` is where the policy names the tool.
    pub(super) fn new(
        name: &str,
        span: Range<usize>,
        platform: &Platform,
        file: &ToolFile,
    ) -> Result<Self, Diagnostic> {
        let connector = platform.connector_of(name);
        let info = connector.map(|(_, info)| info);
        let (built_in, upstream) = match info.map(|info| &info.tools) {
            Some(ConnectorTools::BuiltIn(tools)) => {
                let missing = || {
                    Diagnostic::new(span.clone(), format!("the connector has no tool `{name}`"))
                        .suggest(name, platform.built_in_tool_names().iter().map(String::as_str))
                };
                let built_in_tool = ToolName::split(name).and_then(|(_, verb)| tools.get(verb));
                (Some(built_in_tool.ok_or_else(missing)?), None)
            }
            Some(ConnectorTools::Upstream(accepted)) => (None, Some(accepted.as_ref())),
            None => (None, None),
        };
        let class = file.class.or(built_in.map(|tool| tool.class));
        let bindings = load_bindings(built_in, file)?;
        if let Some(edit) = &file.preview {
            edit.get_ref().check(upstream.is_some(), &bindings).map_err(|help| {
                Diagnostic::new(edit.span(), format!("`{name}` cannot have this `preview`"))
                    .with_help(help)
            })?;
        }

        let pinned = upstream.flatten().and_then(|accepted| accepted.get(name));
        let schema = match (&file.schema, built_in) {
            (Some(schema), _) => Some(Schema::new(schema.get_ref(), schema.span())?),
            (None, Some(tool)) => Some(Schema::new(&tool.schema, span)?),
            (None, None) => {
                pinned.and_then(|tool| tool.get("inputSchema")).map(Schema::from_upstream)
            }
        };
        let described = built_in.map(|tool| json!({ "description": tool.description }));
        let mut tool = Self {
            class,
            executor: connector
                .map_or(Executor::Caller, |(name, _)| Executor::Connector(name.clone())),
            hash: Digest([0; 32]),
            definition: pinned.cloned().or(described),
            fact_rules: FactRules::new(file)?,
            file_edit: file.preview.as_ref().map(|edit| edit.get_ref().clone()),
            secret_pointers: load_secret_pointers(file, &bindings, schema.as_ref())?,
            is_unavailable: upstream.flatten().is_some() && pinned.is_none(),
            root: info.and_then(|info| info.root.clone()),
            bindings,
            schema,
        };
        let identity = json!({
            "class": class,
            "resources": tool.resources(),
            "schema": tool.schema(),
            "target": info.map(|info| &info.target),
            "upstream": pinned,
        });
        tool.hash = hash::sha256(json::text(&identity).get());
        Ok(tool)
    }

    /// Returns the arguments that name resources, with their kinds.
    pub(super) fn resources(&self) -> BTreeMap<String, String> {
        self.bindings.iter().map(ArgumentBinding::to_policy_entry).collect()
    }

    /// Returns whether any argument can name a resource of `kind`.
    pub(super) fn has_resource_kind(&self, kind: ResourceKind) -> bool {
        self.bindings.iter().any(|binding| binding.can_name(kind))
    }

    /// Returns whether the tool takes a command or SQL, whose text decides the class of each call.
    pub(super) fn class_depends_on_call(&self) -> bool {
        [ResourceKind::Command, ResourceKind::Table]
            .into_iter()
            .any(|kind| self.has_resource_kind(kind))
    }

    /// Returns whether a call can turn out to have a higher class than the tool.
    pub(super) fn class_may_rise(&self) -> bool {
        self.executor != Executor::Caller
            || self.class_depends_on_call()
            || (self.has_resource_kind(ResourceKind::Path) && self.class > Some(Class::Read))
    }

    pub(super) fn schema(&self) -> Option<&Value> {
        self.schema.as_ref().map(|schema| &schema.source)
    }

    /// Returns the tool's entry in MCP's `tools/list`. The read-only hint comes from the policy,
    /// not from the upstream server.
    pub fn mcp_listing(&self, name: &str) -> Value {
        let object = |value: Option<&Value>| -> Map<_, _> {
            value.and_then(Value::as_object).cloned().unwrap_or_default()
        };
        let mut listing = object(self.definition.as_ref());
        let mut schema = object(self.schema());
        schema.entry("type").or_insert("object".into());
        let mut hints = object(listing.get("annotations"));
        let only_reads =
            self.class == Some(Class::Read) && !self.has_resource_kind(ResourceKind::Command);
        hints.insert("readOnlyHint".to_owned(), only_reads.into());
        listing.insert("name".to_owned(), name.into());
        listing.insert("inputSchema".to_owned(), schema.into());
        listing.insert("annotations".to_owned(), hints.into());
        if let Some(output) = listing.remove("outputSchema").and_then(with_note_property) {
            listing.insert("outputSchema".to_owned(), output);
        }
        listing.into()
    }
}

/// Returns an output schema that also accepts the gate's note, because clients validate results
/// against it. Returns `None` if an extra property could break the schema.
fn with_note_property(schema: Value) -> Option<Value> {
    const CONFLICTING_KEYWORDS: [&str; 12] = [
        "$ref",
        "$dynamicRef",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "const",
        "enum",
        "maxProperties",
        "patternProperties",
        "propertyNames",
    ];
    let Value::Object(mut schema) = schema else { return None };
    if schema.get("type")? != "object"
        || CONFLICTING_KEYWORDS.iter().any(|key| schema.contains_key(*key))
    {
        return None;
    }
    let note =
        json!({ "type": "string", "description": "A note from Countersign about this call." });
    let properties = schema.entry("properties").or_insert(json!({})).as_object_mut()?;
    properties.insert(NOTE_KEY.to_owned(), note).is_none().then(|| schema.into())
}

/// Converts a tool's `secret` list to JSON pointers, and checks each entry.
fn load_secret_pointers(
    file: &ToolFile,
    bindings: &[ArgumentBinding],
    schema: Option<&Schema>,
) -> Result<Vec<String>, Diagnostic> {
    // A misspelt name would leave the real argument unmasked. So if the schema lists every
    // argument, each secret must be one of them.
    let closed = schema
        .map(|schema| &schema.source)
        .filter(|source| source.get("additionalProperties") == Some(&false.into()));
    let known = closed.and_then(|schema| schema.get("properties")?.as_object());
    let mut pointers: Vec<String> = Vec::new();
    for text in &file.secret {
        let secret = to_pointer(text.get_ref());
        let diagnostic = |what| invalid_secret(text, what);
        if bindings
            .iter()
            .any(|binding| pointers_overlap(&to_pointer(&binding.to_policy_entry().0), &secret))
        {
            return Err(diagnostic(
                "names a resource, which the policy and its approvers must see",
            ));
        } else if pointers.iter().any(|other| pointers_overlap(other, &secret)) {
            return Err(diagnostic("overlaps another secret"));
        } else if let Some(known) = known.filter(|properties| {
            !properties.keys().any(|name| pointers_overlap(&to_pointer(name), &secret))
        }) {
            return Err(diagnostic("is not an argument of this tool")
                .suggest(text.get_ref(), known.keys().map(String::as_str)));
        }
        pointers.push(secret);
    }
    Ok(pointers)
}

fn invalid_secret(text: &SpannedText, what: &str) -> Diagnostic {
    Diagnostic::new(text.span(), format!("the secret `{text}` {what}"))
}

/// Returns the arguments that name resources. The policy's `resources` override the built-in
/// tool's.
fn load_bindings(
    built_in: Option<&BuiltInTool>,
    file: &ToolFile,
) -> Result<Vec<ArgumentBinding>, Diagnostic> {
    let mut resources = BTreeMap::new();
    for (argument, kind) in built_in.iter().flat_map(|tool| &tool.resources) {
        resources.insert(argument.as_str(), (kind.as_str(), 0..0));
    }
    for (argument, kind) in &file.resources {
        resources.insert(argument, (kind.get_ref(), kind.span()));
    }
    let bind = |(argument, (kind, span)): (&str, (&str, Range<usize>))| {
        let unknown = Diagnostic::new(span, format!("unknown resource kind `{kind}`"));
        ArgumentBinding::new(argument, kind).map_err(|help| unknown.with_help(help))
    };
    resources.into_iter().map(bind).collect()
}
