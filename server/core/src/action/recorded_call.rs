//! The call of a logged action, read without rebuilding the whole action.

use countersign_types::{Count, PreviewSource, ResourceName, ToolFacts, ToolName};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Action, StepPayload};
use crate::log::LogEntry;

/// The parts of a proposal that are needed to evaluate its call again.
pub struct RecordedCall {
    pub agent: String,
    pub role: String,
    pub tool: ToolName,
    pub cwd: Option<String>,
    pub root: Option<String>,
    pub resources: Vec<ResourceName>,
    pub args: Value,
    /// The count in the preview, if the gate measured it.
    pub measured_count: Option<u64>,
    /// The result of the tool's lookup, if it has one.
    pub lookup: Option<Value>,
}

#[derive(Deserialize)]
struct PartialProposal {
    envelope: PartialEnvelope,
    args: Value,
    preview: Option<PartialPreview>,
}

#[derive(Deserialize)]
struct PartialEnvelope {
    agent: String,
    role: String,
    tool: ToolName,
    cwd: Option<String>,
    root: Option<String>,
    resources: Vec<ResourceName>,
}

#[derive(Deserialize)]
struct PartialPreview {
    source: PreviewSource,
    count: Option<Count>,
    #[serde(rename = "brief")]
    tool_facts: Option<ToolFacts>,
}

impl RecordedCall {
    /// Reads the call in an action's first entry. Returns `None` for any other entry, and for one
    /// that has been erased. Hashes are not checked.
    pub fn from_entry(entry: &LogEntry) -> Option<Self> {
        let payload: StepPayload<PartialProposal, IgnoredAny> =
            serde_json::from_str(&entry.payload).ok()?;
        let PartialProposal { envelope, args, preview } = payload.proposal?;
        let PartialEnvelope { agent, role, tool, cwd, root, resources } = envelope;
        let preview = preview.as_ref();
        Some(Self {
            agent,
            role,
            tool,
            cwd,
            root,
            resources,
            args,
            measured_count: preview
                .and_then(|preview| measured_count(&preview.source, preview.count.as_ref())),
            lookup: preview.and_then(|preview| lookup_result(preview.tool_facts.as_ref()?)),
        })
    }

    /// Returns the call of `action`, or `None` if its arguments cannot be parsed.
    pub fn from_action(action: &Action) -> Option<Self> {
        let envelope = action.envelope();
        let preview = action.proposal.preview.as_ref();
        Some(Self {
            agent: envelope.agent.clone(),
            role: envelope.role.clone(),
            tool: envelope.tool.clone(),
            cwd: envelope.cwd.clone(),
            root: envelope.root.clone(),
            resources: envelope.resources.clone(),
            args: serde_json::from_str(action.proposal.args.get()).ok()?,
            measured_count: preview
                .and_then(|preview| measured_count(&preview.source, preview.count.as_ref())),
            lookup: preview.and_then(|preview| lookup_result(preview.tool_facts.as_ref()?)),
        })
    }
}

fn measured_count(source: &PreviewSource, count: Option<&Count>) -> Option<u64> {
    count.filter(|_| *source == PreviewSource::Measured).map(|count| count.number)
}

fn lookup_result(facts: &ToolFacts) -> Option<Value> {
    serde_json::from_str(&facts.lookup.as_ref()?.1).ok()
}
