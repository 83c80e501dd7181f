use std::collections::BTreeMap;
use std::ops::Range;

use countersign_types::{Class, Digest};
use serde_json::{Map, Value, json};

use super::briefing::Briefing;
use super::file::{Text, ToolFile};
use super::platform::{Platform, Tools};
use super::schema::Schema;
use super::{BuiltIn, FileEdit};
use crate::envelope::Executor;
use crate::mistake::Mistake;
use crate::resource::{Binding, Kind, Location};
use crate::secret::{overlap, pointer};
use crate::{hash, json};

/// The member of an MCP result's structured content that holds what the gate has to tell the model.
pub const NOTE_KEY: &str = "countersign";

#[derive(Debug)]
pub struct Tool {
    /// A tool with no class gets nothing unasked.
    pub class: Option<Class>,
    pub executor: Executor,
    /// Covers the definition and the connector's target.
    pub hash: Digest,
    /// As MCP has it: an upstream's, as it was accepted, or a built-in tool's description.
    pub definition: Option<Value>,
    pub briefing: Briefing,
    pub edit: Option<FileEdit>,
    /// JSON pointers to the arguments that are masked.
    pub secret: Vec<String>,
    /// Its upstream does not offer it as it was accepted.
    pub(super) is_absent: bool,
    pub(super) root: Option<Location>,
    pub(super) bindings: Vec<Binding>,
    pub(super) schema: Option<Schema>,
}

impl Tool {
    /// Builds a tool from what its connector says of it, the policy's word on it, or both.
    pub(super) fn new(
        (name, span): (&str, Range<usize>),
        platform: &Platform,
        file: &ToolFile,
    ) -> Result<Self, Mistake> {
        let owner = platform.owner_of(name);
        let offer = owner.map(|(_, offer)| offer);
        let (built_in, upstream) = match offer.map(|offer| &offer.tools) {
            Some(Tools::BuiltIn(tools)) => {
                let missing = || {
                    Mistake::new(span.clone(), format!("its connector has no tool `{name}`"))
                        .suggest(name, platform.built_in().iter().map(String::as_str))
                };
                let own = name.split_once('_').and_then(|(_, own)| tools.get(own));
                (Some(own.ok_or_else(missing)?), None)
            }
            Some(Tools::Upstream(accepted)) => (None, Some(accepted.as_ref())),
            None => (None, None),
        };
        let class = file.class.or(built_in.map(|tool| tool.class));
        let bindings = bindings(built_in, file)?;
        if let Some(edit) = &file.preview {
            edit.get_ref().check(upstream.is_some(), &bindings).map_err(|help| {
                Mistake::new(edit.span(), format!("`{name}` cannot have this `preview`")).help(help)
            })?;
        }

        let pinned = upstream.flatten().and_then(|accepted| accepted.get(name));
        let schema = match (&file.schema, built_in) {
            (Some(schema), _) => Some(Schema::new(schema.get_ref(), schema.span())?),
            (None, Some(tool)) => Some(Schema::new(&tool.schema, span)?),
            (None, None) => pinned.and_then(|tool| tool.get("inputSchema")).map(Schema::foreign),
        };
        let described = built_in.map(|tool| json!({ "description": tool.description }));
        let mut tool = Self {
            class,
            executor: owner.map_or(Executor::Caller, |(name, _)| Executor::Connector(name.clone())),
            hash: Digest([0; 32]),
            definition: pinned.cloned().or(described),
            briefing: Briefing::new(file)?,
            edit: file.preview.as_ref().map(|edit| edit.get_ref().clone()),
            secret: secret(file, &bindings, schema.as_ref())?,
            is_absent: upstream.flatten().is_some() && pinned.is_none(),
            root: offer.and_then(|offer| offer.root.clone()),
            bindings,
            schema,
        };
        let identity = json!({
            "class": class,
            "resources": tool.resources(),
            "schema": tool.schema(),
            "target": offer.map(|offer| &offer.target),
            "upstream": pinned,
        });
        tool.hash = hash::sha256(json::text(&identity).get());
        Ok(tool)
    }

    /// The arguments that name resources, with their kinds.
    pub(super) fn resources(&self) -> BTreeMap<String, String> {
        self.bindings.iter().map(Binding::written).collect()
    }

    pub(super) fn yields(&self, kind: Kind) -> bool {
        self.bindings.iter().any(|binding| binding.yields(kind))
    }

    /// Whether it takes a command or SQL, which says what it does.
    pub(super) fn has_class_by_call(&self) -> bool {
        [Kind::Command, Kind::Table].into_iter().any(|kind| self.yields(kind))
    }

    /// Whether a call can turn out to have a higher class than the tool.
    pub(super) fn may_rise(&self) -> bool {
        self.executor != Executor::Caller
            || self.has_class_by_call()
            || (self.yields(Kind::Path) && self.class > Some(Class::Read))
    }

    pub(super) fn schema(&self) -> Option<&Value> {
        self.schema.as_ref().map(|schema| &schema.source)
    }

    /// As `tools/list` gives it. Whether it only reads is the policy's word, and not its server's.
    pub fn listing(&self, name: &str) -> Value {
        let object = |value: Option<&Value>| -> Map<_, _> {
            value.and_then(Value::as_object).cloned().unwrap_or_default()
        };
        let mut listing = object(self.definition.as_ref());
        let mut schema = object(self.schema());
        schema.entry("type").or_insert("object".into());
        let mut hints = object(listing.get("annotations"));
        let only_reads = self.class == Some(Class::Read) && !self.yields(Kind::Command);
        hints.insert("readOnlyHint".to_owned(), only_reads.into());
        listing.insert("name".to_owned(), name.into());
        listing.insert("inputSchema".to_owned(), schema.into());
        listing.insert("annotations".to_owned(), hints.into());
        if let Some(output) = listing.remove("outputSchema").and_then(with_room_for_note) {
            listing.insert("outputSchema".to_owned(), output);
        }
        listing.into()
    }
}

/// Returns an output schema that also accepts the gate's note, since clients hold results to it.
/// `None` if the schema is one that a further property could break.
fn with_room_for_note(schema: Value) -> Option<Value> {
    const CONFLICTING: [&str; 12] = [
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
    if schema.get("type")? != "object" || CONFLICTING.iter().any(|key| schema.contains_key(*key)) {
        return None;
    }
    let note =
        json!({ "type": "string", "description": "A note from Countersign about this call." });
    let properties = schema.entry("properties").or_insert(json!({})).as_object_mut()?;
    properties.insert(NOTE_KEY.to_owned(), note).is_none().then(|| schema.into())
}

fn secret(
    file: &ToolFile,
    bindings: &[Binding],
    schema: Option<&Schema>,
) -> Result<Vec<String>, Mistake> {
    // A slip would leave the real argument in the clear.
    let closed = schema
        .map(|it| &it.source)
        .filter(|it| it.get("additionalProperties") == Some(&false.into()));
    let known = closed.and_then(|schema| schema.get("properties")?.as_object());
    let mut pointers: Vec<String> = Vec::new();
    for text in &file.secret {
        let (own, wrong) = (pointer(text.get_ref()), |what| wrong_secret(text, what));
        if bindings.iter().any(|it| overlap(&pointer(&it.written().0), &own)) {
            return Err(wrong("names a resource, which the policy and its approvers must see"));
        } else if pointers.iter().any(|other| overlap(other, &own)) {
            return Err(wrong("overlaps another secret"));
        } else if let Some(known) =
            known.filter(|it| !it.keys().any(|name| overlap(&pointer(name), &own)))
        {
            return Err(wrong("is no argument of this tool")
                .suggest(text.get_ref(), known.keys().map(String::as_str)));
        }
        pointers.push(own);
    }
    Ok(pointers)
}

fn wrong_secret(text: &Text, what: &str) -> Mistake {
    Mistake::new(text.span(), format!("the secret `{text}` {what}"))
}

fn bindings(built_in: Option<&BuiltIn>, file: &ToolFile) -> Result<Vec<Binding>, Mistake> {
    let mut resources = BTreeMap::new();
    for (argument, kind) in built_in.iter().flat_map(|tool| &tool.resources) {
        resources.insert(argument.as_str(), (kind.as_str(), 0..0));
    }
    for (argument, kind) in &file.resources {
        resources.insert(argument, (kind.get_ref(), kind.span()));
    }
    let bind = |(argument, (kind, span)): (&str, (&str, Range<usize>))| {
        let unknown = Mistake::new(span, format!("unknown resource kind `{kind}`"));
        Binding::new(argument, kind).map_err(|help| unknown.help(help))
    };
    resources.into_iter().map(bind).collect()
}
