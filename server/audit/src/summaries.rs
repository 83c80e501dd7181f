//! Summarises an action as one CSV row for a spreadsheet, or as one OCSF event for a security tool.

use countersign_core::action::Action;
use countersign_core::describe;
use countersign_core::log::rfc3339;
use countersign_runtime::{Error, Result};
use countersign_store::StoredEntry;
use countersign_types::escape::escape_hidden;
use countersign_types::{Class, Reason, ResourceKind, ResourceName, Status};
use serde_json::{Value, json};

const COLUMNS: [&str; 21] = [
    "time",
    "id",
    "status",
    "reason",
    "title",
    "class",
    "agent",
    "role",
    "run",
    "turn",
    "tool",
    "resources",
    "count",
    "rule",
    "approved_by",
    "approved_at",
    "refused_by",
    "grants",
    "envelope_hash",
    "validators",
    "overruled",
];
/// The longest cell that is written. A spreadsheet's cell holds at most 32,767 characters.
const MAX_CELL_BYTES: usize = 32_000;

fn write_row<T: AsRef<[u8]>>(out: &mut Vec<u8>, cells: impl IntoIterator<Item = T>) -> Result<()> {
    let mut writer = csv::WriterBuilder::new()
        .buffer_capacity(512)
        .terminator(csv::Terminator::CRLF)
        .from_writer(out);
    writer.write_record(cells).map_err(Error::internal)?;
    writer.flush().map_err(Error::internal)
}

pub(crate) fn write_csv_header(out: &mut Vec<u8>) -> Result<()> {
    write_row(out, COLUMNS)
}

/// Writes the row of one action. `action` is `None` if the action has been erased, and the row then
/// has only its time, id and status.
pub(crate) fn write_csv_row(
    out: &mut Vec<u8>,
    history: &[StoredEntry],
    action: Option<&Action>,
) -> Result<()> {
    let first = history.first().map(|row| &row.entry);
    let last = history.last().and_then(|row| row.entry.status());
    let start = [
        or_empty(first.map(|entry| rfc3339(entry.at))),
        or_empty(first.and_then(|entry| entry.step).map(|(id, _)| id)),
        or_empty(last),
    ];
    let rest = action.map(|action| {
        let envelope = action.envelope();
        let proposal = &action.proposal;
        let step = |wanted: &[Status]| action.steps().find(|step| wanted.contains(&step.status));
        let grants = action.steps().flat_map(|step| &step.detail.grants).map(ToString::to_string);
        [
            or_empty(action.last_step().detail.reason),
            describe::title(action),
            or_empty(envelope.class),
            envelope.agent.clone(),
            envelope.role.clone(),
            or_empty(envelope.run.as_ref()),
            or_empty(proposal.turn.as_ref()),
            envelope.tool.to_string(),
            envelope.resources.join(" | "),
            or_empty(describe::measured_size(action)),
            proposal.why.clone(),
            describe::approvers(action).join(" | "),
            or_empty(step(&[Status::Approved]).map(|step| rfc3339(step.at))),
            or_empty(
                step(&[Status::Rejected, Status::NeedsRevision])
                    .and_then(|step| step.detail.by.as_ref()),
            ),
            Vec::from_iter(grants).join(" | "),
            action.envelope_hash.to_string(),
            Vec::from_iter(describe::validator_verdicts(action)).join(" | "),
            or_empty(describe::overruled_validators(action)),
        ]
    });
    write_row(out, start.into_iter().chain(rest.unwrap_or_default()).map(|cell| escape_cell(&cell)))
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Escapes a cell so that no spreadsheet takes it for a formula, even one that splits cells at
/// semicolons. Also makes hidden characters visible, and truncates long text.
fn escape_cell(text: &str) -> String {
    let mut text = escape_hidden(text);
    if text.len() > MAX_CELL_BYTES {
        text = format!("{}…", text.split_at(text.floor_char_boundary(MAX_CELL_BYTES)).0);
    }
    let quote_formula = |piece: &str| {
        let is_formula = piece
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        [if is_formula { "'" } else { "" }, piece].concat()
    };
    text.split_inclusive(';').map(quote_formula).collect()
}

/// Returns an action as an OCSF 1.4 API Activity event. The event uses the profile
/// `security_control`, which that class does not have before 1.4.
pub(crate) fn ocsf_event(action: &Action) -> Value {
    let envelope = action.envelope();
    let status = action.status();
    let reason = action.last_step().detail.reason;
    let was_signed = action
        .steps()
        .any(|step| step.status == Status::Approved || !step.detail.grants.is_empty());
    let (is_allowed, disposition) = match status {
        Status::Denied if reason == Some(Reason::UnknownRole) => (false, (26, "Unauthorized")),
        Status::Denied | Status::Cancelled | Status::Expired | Status::Stale => {
            (false, (2, "Blocked"))
        }
        Status::Blocked => (false, (27, "Error")),
        Status::Rejected | Status::NeedsRevision => (false, (25, "Rejected")),
        Status::NeedsApproval => (false, (14, "Delayed")),
        _ if was_signed => (true, (8, "Approved")),
        _ => (true, (1, "Allowed")),
    };
    let activity = match envelope.class {
        Some(Class::Read) => (2, "Read"),
        Some(Class::ReversibleWrite | Class::IrreversibleWrite) => (3, "Update"),
        Some(class) => (99, class.as_str()),
        None => (0, "Unknown"),
    };
    let outcome = match status {
        Status::Succeeded => 1,
        Status::NeedsApproval
        | Status::Approved
        | Status::Released
        | Status::Running
        | Status::Unknown => 0,
        _ => 2,
    };
    let resource = |name: &ResourceName| {
        let kind = name.kind().map_or("", ResourceKind::as_str);
        json!({ "type": kind, "name": name.text() })
    };
    let mut event = json!({
        "category_uid": 6, "class_uid": 6003, "type_uid": 600_300 + activity.0,
        "activity_id": activity.0, "activity_name": activity.1,
        "time": action.id().proposed_at(), "severity_id": if status == Status::Denied { 2 } else { 1 },
        "action_id": if is_allowed { 1 } else { 2 }, "disposition_id": disposition.0, "disposition": disposition.1,
        "status_id": outcome, "status_code": status, "status_detail": action.proposal.why,
        "message": describe::title(action),
        "actor": { "user": { "name": envelope.agent, "groups": [{ "name": envelope.role }] } },
        "src_endpoint": { "name": envelope.agent },
        "api": { "operation": envelope.tool, "request": { "uid": action.id() } },
        "resources": Vec::from_iter(envelope.resources.iter().map(resource)),
        "metadata": {
            "version": "1.4.0", "profiles": ["security_control"], "uid": action.id(), "tenant_uid": envelope.tenant,
            "product": { "name": "Countersign", "vendor_name": "Countersign" },
        },
        "unmapped": {
            "envelope_hash": action.envelope_hash, "reason": reason, "policy_version": envelope.policy_version,
            "approved_by": describe::approvers(action), "validations": action.proposal.validations,
        },
    });
    if let (Some(run), Some(Value::Object(metadata))) = (&envelope.run, event.get_mut("metadata")) {
        metadata.insert("correlation_uid".to_owned(), run.as_str().into());
    }
    event
}
