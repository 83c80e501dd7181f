//! The JSON Lines format of exports and receipts, which `docs/proof.md` specifies.

use std::borrow::Cow;
use std::io::Write;

use countersign_core::log::{LogEntry, rfc3339};
use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Writes an entry as one line, without the line feed. The payload comes last, exactly as it was
/// hashed.
pub(crate) fn write_entry(out: &mut Vec<u8>, index: u64, entry: &LogEntry) -> std::io::Result<()> {
    let LogEntry { at, kind, step, payload, salt, payload_hash, .. } = entry;
    write!(out, r#"{{"index":{index},"at":"{}","kind":"#, rfc3339(*at))?;
    serde_json::to_writer(&mut *out, kind)?;
    if let Some((action, step)) = step {
        write!(out, r#","action":"{action}","step":{step}"#)?;
    }
    write!(out, r#","payload_hash":"{payload_hash}""#)?;
    if !entry.is_erased() {
        write!(out, r#","salt":"{}","payload":{payload}"#, hex::encode(salt))?;
    }
    out.write_all(b"}")
}

/// A log entry as an export spells it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedEntry<'a> {
    index: u64,
    at: &'a str,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    action: Option<ActionId>,
    step: Option<i64>,
    payload_hash: Digest,
    salt: Option<&'a str>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

/// Parses one line, checks its payload against its hash, and returns its leaf index and the entry.
/// The line does not name its tenant, so the caller supplies one.
pub(crate) fn parse_entry(text: &str, tenant: &Tenant) -> Result<(u64, LogEntry), String> {
    let line: ExportedEntry<'_> =
        serde_json::from_str(text).map_err(|error| format!("this is not a log entry: {error}"))?;
    let at = line.at.parse::<jiff::Timestamp>().ok().map(|at| Timestamp(at.as_millisecond()));
    let at = at
        .filter(|at| rfc3339(*at) == line.at)
        .ok_or("the entry's time is not in the gate's format")?;
    if line.action.is_some() != line.step.is_some() || line.salt.is_some() != line.payload.is_some()
    {
        return Err("the entry is missing a member".to_owned());
    }
    let salt = line
        .salt
        .map(hex::FromHex::from_hex)
        .transpose()
        .map_err(|_| "the entry's salt is malformed")?;
    let entry = LogEntry {
        tenant: tenant.clone(),
        at,
        kind: line.kind.into_owned(),
        step: line.action.zip(line.step),
        payload: line.payload.map(|payload| payload.get().to_owned()).unwrap_or_default(),
        salt: salt.unwrap_or_default(),
        payload_hash: line.payload_hash,
    };
    if !entry.is_erased() && !entry.is_intact() {
        return Err("the entry's payload has been edited".to_owned());
    }
    Ok((line.index, entry))
}

/// The last line of an export.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckpointLine {
    pub checkpoint: String,
}

/// The proof that one action is in the audit log, with everything that is needed to verify its
/// approvals.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Receipt {
    /// The id of the action.
    pub receipt: ActionId,
    /// The entries, each as a line of an export. The action's own entries come last.
    pub entries: Vec<String>,
    /// The inclusion proof of each entry.
    pub proofs: Vec<Vec<Digest>>,
    pub checkpoint: String,
}
