//! The lines of an export, and receipts, as they are written and read.

use std::borrow::Cow;
use std::io::Write;

use countersign_core::log::{Entry, rfc3339};
use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Only a payload with this in it can be that of a call which a grant let through.
pub(super) const GRANTS: &str = r#""grants":["#;

/// The payload comes last, and exactly as it was hashed.
pub(super) fn write(out: &mut Vec<u8>, index: u64, entry: &Entry) -> std::io::Result<()> {
    let Entry { at, kind, step, payload, salt, payload_hash, .. } = entry;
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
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

/// The entry and its place. The line does not say whose it is.
pub(super) fn read(text: &str, tenant: &Tenant) -> Result<(u64, Entry), String> {
    let line: Line<'_> =
        serde_json::from_str(text).map_err(|error| format!("it is no entry: {error}"))?;
    let at = line.at.parse::<jiff::Timestamp>().ok().map(|at| Timestamp(at.as_millisecond()));
    let at =
        at.filter(|at| rfc3339(*at) == line.at).ok_or("its time is not as the gate writes one")?;
    if line.action.is_some() != line.step.is_some() || line.salt.is_some() != line.payload.is_some()
    {
        return Err("one of its members is missing".to_owned());
    }
    let salt =
        line.salt.map(hex::FromHex::from_hex).transpose().map_err(|_| "its salt is malformed")?;
    let entry = Entry {
        tenant: tenant.clone(),
        at,
        kind: line.kind.into_owned(),
        step: line.action.zip(line.step),
        payload: line.payload.map(|it| it.get().to_owned()).unwrap_or_default(),
        salt: salt.unwrap_or_default(),
        payload_hash: line.payload_hash,
    };
    let is_sound = entry.is_erased() || entry.is_intact();
    is_sound.then_some((line.index, entry)).ok_or_else(|| "its payload has been edited".to_owned())
}

/// The last line of an export.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct End {
    pub checkpoint: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Receipt {
    pub receipt: ActionId,
    /// Each is a line of an export. The action's own come last.
    pub entries: Vec<String>,
    pub proofs: Vec<Vec<Digest>>,
    pub checkpoint: String,
}
