//! The input of [`Gate::propose`](crate::Gate::propose): a call, and where it comes from.

use std::collections::BTreeMap;

use countersign_connectors::ProgressRelay;
use countersign_core::action::Action;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::resource::MAX_PATH_BYTES;
use countersign_core::trace::TraceContext;
use countersign_protocol::{Label, ProposeRequest};
use countersign_runtime::{Error, Result};
use countersign_types::ActionId;
use serde_json::Value;

use crate::Caller;

const MAX_LABEL_BYTES: usize = 256;
const MAX_STEPS: usize = 20;
/// The most bytes that `expect` and `steps` may have together.
const MAX_CLAIMS_BYTES: usize = 64 * 1024;
const MAX_REASON_BYTES: usize = 16 * 1024;

/// A call to propose, with everything about it that is not part of a request's body.
pub struct ProposeCommand {
    pub(super) request: ProposeRequest,
    pub(super) origin: Origin,
    pub(super) idempotency_key: Option<String>,
    pub(super) trace: Option<TraceContext>,
    pub(super) relay: ProgressRelay,
}

/// Where a proposed call comes from.
pub(crate) enum Origin {
    /// An agent sent the call to the HTTP API.
    Http,
    /// An agent sent the call over MCP, where it cannot execute anything itself.
    Mcp,
    /// The call undoes this action. An agent or the operator asked for that.
    Undo(Box<Action>),
    /// A person edited an action's arguments. The value is that action and the person's name.
    Edit((ActionId, String)),
    /// The agent contests a validator's rejection of this action.
    Contest(Box<Action>),
    /// A go-ahead allows the call's preview to run. The go-ahead may itself have come from an edit
    /// or a contest, and the call inherits that.
    GoAhead { id: ActionId, edit: Option<(ActionId, String)>, contested: Option<Box<Action>> },
}

impl Origin {
    pub fn undone_action(&self) -> Option<&Action> {
        match self {
            Self::Undo(action) => Some(action),
            _ => None,
        }
    }

    /// Returns the action whose arguments a person edited, and that person's name.
    pub fn edit(&self) -> Option<&(ActionId, String)> {
        match self {
            Self::Edit(edit) => Some(edit),
            Self::GoAhead { edit, .. } => edit.as_ref(),
            _ => None,
        }
    }

    pub fn contested_action(&self) -> Option<&Action> {
        match self {
            Self::Contest(action) => Some(action),
            Self::GoAhead { contested, .. } => contested.as_deref(),
            _ => None,
        }
    }

    pub fn go_ahead(&self) -> Option<ActionId> {
        match self {
            Self::GoAhead { id, .. } => Some(*id),
            _ => None,
        }
    }
}

impl ProposeCommand {
    /// Returns the command for a call that an agent sent to the HTTP API.
    pub fn over_http(
        request: ProposeRequest,
        idempotency_key: Option<String>,
        trace: Option<TraceContext>,
    ) -> Self {
        let relay = ProgressRelay::default();
        Self { request, origin: Origin::Http, idempotency_key, trace, relay }
    }

    /// Returns the command for a call that an agent sent over MCP.
    pub fn over_mcp(
        request: ProposeRequest,
        idempotency_key: Option<String>,
        trace: Option<TraceContext>,
        relay: ProgressRelay,
    ) -> Self {
        Self { request, origin: Origin::Mcp, idempotency_key, trace, relay }
    }

    /// Returns the command for a call that the gate derives from an earlier action.
    pub(crate) fn derived(
        request: ProposeRequest,
        origin: Origin,
        trace: Option<TraceContext>,
    ) -> Self {
        Self { origin, ..Self::over_http(request, None, trace) }
    }
}

/// Returns a request for the tool of `action` with `args`, in the same run, turn and folders.
pub(crate) fn request_like(action: &Action, args: Value) -> ProposeRequest {
    let envelope = action.envelope();
    ProposeRequest {
        tool: envelope.tool.to_string(),
        args,
        run: envelope.run.clone().map(Label),
        turn: action.proposal.turn.clone().map(Label),
        cwd: envelope.cwd.clone(),
        root: envelope.root.clone(),
        ..ProposeRequest::default()
    }
}

pub(super) fn label_text(label: &Option<Label>) -> Option<&str> {
    label.as_ref().map(|label| label.0.as_str())
}

pub(super) fn to_versions(sent: &Option<BTreeMap<String, Label>>) -> Versions {
    sent.iter().flatten().map(|(target, version)| (target.clone(), version.0.clone())).collect()
}

/// Fails if a part of the request is empty or too long.
pub(super) fn check_lengths(request: &ProposeRequest, idempotency_key: Option<&str>) -> Result<()> {
    let reason = request.reason.as_deref().filter(|reason| !reason.is_empty());
    let fields = [
        ("tool", Some(request.tool.as_str()), MAX_LABEL_BYTES),
        ("run", label_text(&request.run), MAX_LABEL_BYTES),
        ("turn", label_text(&request.turn), MAX_LABEL_BYTES),
        ("Idempotency-Key", idempotency_key, MAX_LABEL_BYTES),
        ("cwd", request.cwd.as_deref(), MAX_PATH_BYTES),
        ("root", request.root.as_deref(), MAX_PATH_BYTES),
        ("reason", reason, MAX_REASON_BYTES),
    ];
    for (name, value, limit) in fields {
        if value.is_some_and(|value| value.is_empty() || value.len() > limit) {
            return Err(Error::Invalid(format!("`{name}` must have 1 to {limit} bytes")));
        }
    }
    let has_claims = request.expect.is_some() || !request.steps.is_empty();
    if has_claims
        && (request.steps.len() > MAX_STEPS
            || json::text(&(&request.expect, &request.steps)).get().len() > MAX_CLAIMS_BYTES)
    {
        return Err(Error::Invalid(
            "a call has at most 20 `steps`, and 64 KiB of those and `expect`".to_owned(),
        ));
    }
    Ok(())
}

/// Returns true if the request has a field that applies only when the caller executes the tool.
pub(super) fn has_caller_only_fields(request: &ProposeRequest) -> bool {
    request.cwd.is_some()
        || request.root.is_some()
        || request.preview.is_some()
        || request.versions.is_some()
        || request.found.is_some()
        || request.keeps_undo.is_some()
}

/// Returns the name of the run that the call belongs to. All calls of a child run belong to that
/// run, whatever their `run` says.
pub(super) fn run_name(caller: &Caller, request: &ProposeRequest) -> Option<String> {
    let child_run = caller.actor.child.as_ref().map(|child| child.run.id.to_string());
    child_run.or_else(|| label_text(&request.run).map(str::to_owned))
}
