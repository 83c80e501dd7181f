use std::collections::BTreeMap;

use countersign_types::{Class, Digest};
use serde_json::{Value, json};

use super::file::ToolFile;
use super::platform::BuiltIn;
use super::schema::Schema;
use crate::envelope::Executor;
use crate::mistake::Mistake;
use crate::resource::{Binding, Kind, Location};
use crate::{hash, json};

#[derive(Debug)]
pub struct Tool {
    /// A tool with no class gets nothing unasked.
    pub class: Option<Class>,
    pub executor: Executor,
    /// Covers the definition and the connector's target.
    pub hash: Digest,
    pub(super) root: Option<Location>,
    pub(super) bindings: Vec<Binding>,
    pub(super) schema: Option<Schema>,
}

impl Tool {
    /// Builds a tool from a connector's defaults, the policy's word on it, or both.
    pub(super) fn new(
        built_in: Option<&BuiltIn>,
        file: Option<&ToolFile>,
    ) -> Result<Self, Mistake> {
        let class = file.and_then(|file| file.class).or(built_in.map(|tool| tool.class));

        let mut resources = BTreeMap::new();
        for (argument, kind) in built_in.iter().flat_map(|tool| &tool.resources) {
            resources.insert(*argument, (*kind, 0..0));
        }
        for (argument, kind) in file.iter().flat_map(|file| file.resources.iter().flatten()) {
            resources.insert(argument, (kind.get_ref(), kind.span()));
        }
        let bind = |(argument, (kind, span)): (&&str, &(&str, std::ops::Range<usize>))| {
            let unknown = Mistake::new(span.clone(), format!("unknown resource kind `{kind}`"));
            Binding::new(argument, kind).map_err(|help| unknown.help(help))
        };
        let bindings = resources.iter().map(bind).collect::<Result<_, _>>()?;

        let schema = match file.and_then(|file| file.schema.as_ref()) {
            Some(schema) => Some(Schema::new(schema.get_ref(), schema.span())?),
            None => built_in.map(|tool| Schema::new(&tool.schema, 0..0)).transpose()?,
        };

        let kinds: BTreeMap<_, _> =
            resources.iter().map(|(name, (kind, _))| (name, kind)).collect();
        let definition = json!({
            "class": class,
            "resources": kinds,
            "schema": schema.as_ref().map(|schema| &schema.source),
            "target": built_in.map(|tool| &tool.target),
        });
        Ok(Self {
            class,
            executor: built_in
                .map_or(Executor::Caller, |tool| Executor::Connector(tool.connector.clone())),
            hash: hash::sha256(json::text(&definition).get()),
            root: built_in.and_then(|tool| tool.root.clone()),
            bindings,
            schema,
        })
    }

    pub(super) fn yields(&self, kind: Kind) -> bool {
        self.bindings.iter().any(|binding| binding.yields(kind))
    }

    /// Whether a call can turn out to have a higher class than the tool.
    pub(super) fn may_rise(&self) -> bool {
        self.executor != Executor::Caller || self.yields(Kind::Command) || self.yields(Kind::Table)
    }

    pub(super) fn schema(&self) -> Option<&Value> {
        self.schema.as_ref().map(|schema| &schema.source)
    }
}
