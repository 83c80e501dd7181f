//! Pins the stored form of every event.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use countersign_types::{Facet, Tenant, Timestamp};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{AuditEvent, EventKind};
use crate::action::RecordedCall;
use crate::log::LogEntry;
use crate::search_term;

/// Text that many payloads share. `expand` puts it in place of its name.
const PLACEHOLDERS: [(&str, &str); 7] = [
    (
        "$PERSON",
        r#""person":{"groups":["dba"],"id":"$ID","name":"kim","role":"admin","state":"active","tenant":"default"}"#,
    ),
    ("$AGENT", r#"{"id":"$ID","name":"bot","owner":null,"role":"coder","tenant":"default"}"#),
    ("$SIGNATURE", r#""signature":{"assertion":"{}","statement":{"nonce":"n"}}"#),
    ("$REQUEST", r#""request":{"on_behalf_of":"lee","role":"helper","user_role":null}"#),
    ("$ID", "01a2e1b8-c525-76d2-9fe1-527a955bbc90"),
    ("$HASH", "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"),
    ("$TOOLS", r#""tools":{"up_echo":{"name":"echo"}}"#),
];

/// Each kind with a payload exactly as it is stored, and the search terms that the payload gives.
#[rustfmt::skip]
const STORED: &[(&str, &str, &str)] = &[
    ("person.invited", r#"{"nomination":{"by":null,"powers":{"groups":[],"role":"admin"}},$PERSON}"#, "person=kim subject=$ID"),
    ("person.enrolled", r#"{"device":"phone","host":"localhost","is_recovery":false,"passkey":{"cred":{}},"passkeys":{"$HASH":"active"},$PERSON}"#, "person=kim subject=$ID"),
    ("person.nominated", r#"{"by":"ada","nomination":{"by":"$ID","powers":{"groups":["dba"],"role":"admin"}},$PERSON,$SIGNATURE}"#, "person=kim person=ada subject=$ID"),
    ("person.confirmed", r#"{"by":"ada","nomination":null,$PERSON,$SIGNATURE}"#, "person=kim person=ada subject=$ID"),
    ("person.changed", r#"{"by":"ada","nomination":null,$PERSON,$SIGNATURE,"withdrawn":["lee"]}"#, "person=kim person=ada subject=$ID"),
    ("person.revoked", r#"{"frozen_agents":["bot"],"nomination":null,$PERSON}"#, "person=kim subject=$ID"),
    ("person.linked", r#"{"by":"kim",$PERSON,$SIGNATURE}"#, "person=kim person=kim subject=$ID"),
    ("person.recovering", r#"{$PERSON}"#, "person=kim subject=$ID"),
    ("person.recovered", r#"{"passkeys":{"$HASH":"active"},$PERSON}"#, "person=kim subject=$ID"),
    ("person.passkey_removed", r#"{"by":"ada","passkeys":{"$HASH":"removed"},$PERSON,$SIGNATURE}"#, "person=kim person=ada subject=$ID"),
    ("session.started", r#"{"device":"phone",$PERSON}"#, "person=kim"),
    ("session.ended", r#"{"by":"ada","device":"phone",$PERSON,$SIGNATURE}"#, "person=kim person=ada"),
    ("agent.added", r#"{"agent":$AGENT}"#, "agent=bot"),
    ("agent.rotated", r#"{"agent":$AGENT,"by":"ada",$SIGNATURE}"#, "person=ada agent=bot"),
    ("agent.revoked", r#"{"agent":{"id":"$ID","name":"bot","needs_owner":true,"owner":"kim","role":"coder","tenant":"default"}}"#, "agent=bot"),
    ("agent.reassigned", r#"{"agent":$AGENT,"by":"ada","former_owner":null,$SIGNATURE}"#, "person=ada agent=bot"),
    ("freeze.set", r#"{"by":"ada","target":"agent bot"}"#, "person=ada"),
    ("freeze.lifted", r#"{"by":"ada",$SIGNATURE,"target":"agent bot"}"#, "person=ada"),
    ("restore.revoked", r#"{"agents":[$AGENT],"removed_passkeys":["$HASH"]}"#, ""),
    ("policy.installed", r#"{"action":null,"policy":"[tools]\n","tools":{},"version":1}"#, ""),
    ("tools.offered", r#"{"connector":"up",$TOOLS}"#, ""),
    ("tools.accepted", r#"{"action":"$ID","policy":null,$TOOLS,"version":1}"#, "subject=$ID"),
    ("run.started", r#"{"manifest":{"agent":"bot","policy_version":1,"role":"helper","run":{"expires_at":5,"id":"$ID","lineage":{"parents":["coder"],"user_roles":[]},"on_behalf_of":"lee","origin":"$ID"},"signature":"s","tenant":"default","tools":[]},"parent":"$ID"}"#, "person=lee run=$ID"),
    ("run.denied", r#"{"parent":$AGENT,"reason":"frozen",$REQUEST,"why":"a freeze"}"#, "person=lee agent=bot"),
    ("run.rooted", r#"{"agent":"bot","agent_id":"$ID","root":"/app","run":"r"}"#, "run=r agent=bot"),
    ("incident.unknown_role", r#"{"action":"$ID","agent":"bot","role":"ghost"}"#, "subject=$ID agent=bot"),
    ("incident.unknown_role", r#"{"parent":$AGENT,"reason":"unknown_role",$REQUEST,"why":"no such role"}"#, "person=lee agent=bot"),
    ("calls.turned_away", r#"{"agent":"bot","calls":3}"#, "agent=bot"),
    ("result.cited", r#"{"action":"$ID","agent":"bot","citations":[{"source":"a"},{"quote":"q","source":"b"}]}"#, "subject=$ID agent=bot"),
    ("call.edited", r#"{"action":"$ID","by":"ada"}"#, "person=ada subject=$ID"),
    ("secret.revealed", r#"{"action":"$ID","by":"ada"}"#, "person=ada subject=$ID"),
    ("grant.revoked", r#"{"by":"ada","grant":"$ID"}"#, "person=ada subject=$ID"),
    ("alert.raised", r#"{"kind":"Spike","text":"t","advice":"a","terms":[["role","coder"]]}"#, ""),
    ("channel.gone", r#"{"channel":"oncall"}"#, ""),
    ("clock.set_back", r#"{"from":"2028-01-01T00:00:00.000Z","to":"2027-01-01T00:00:00.000Z"}"#, ""),
    ("key.rotated", r#"{"key":"k"}"#, ""),
    ("log.exported", r#"{"by":"ada","format":"csv","period":""}"#, "person=ada"),
    ("log.erased", r#"{"actions":["$ID"],"by":"ada","indexes":[7]}"#, "person=ada"),
];

fn expand(text: &str) -> String {
    PLACEHOLDERS.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
}

fn stored_entry(kind: &str, payload: &str) -> LogEntry {
    let entry = LogEntry::new(&Tenant::new(Tenant::DEFAULT), Timestamp(0), kind, &(), [0; 16]);
    LogEntry { payload: payload.to_owned(), ..entry }
}

/// Parses a stored event, and checks that logging it again would store the same bytes.
fn assert_round_trip(stored: &LogEntry) -> EventKind {
    let kind = stored.event_kind().unwrap_or_else(|| panic!("`{}` is unknown", stored.kind));
    let event = AuditEvent::parse(kind, &stored.payload)
        .unwrap_or_else(|error| panic!("{}: {error}", stored.kind));
    let again = LogEntry::for_event(&stored.tenant, stored.at, &event, stored.salt);
    assert_eq!((&again.kind, &again.payload), (&stored.kind, &stored.payload));
    kind
}

/// Returns the terms that come from an entry's payload, joined by spaces.
fn payload_terms(entry: &LogEntry) -> String {
    let is_from_payload = |term: &String| {
        [Facet::Time, Facet::Event].iter().all(|facet| !term.starts_with(facet.as_str()))
    };
    let terms = search_term::for_entry(entry).into_iter().map(|term| term.0);
    Vec::from_iter(terms.filter(is_from_payload)).join(" ")
}

#[test]
fn every_event_is_stored_with_the_same_kind_and_bytes() {
    let pinned: BTreeSet<_> = STORED
        .iter()
        .map(|(kind, payload, _)| assert_round_trip(&stored_entry(kind, &expand(payload))))
        .collect();
    assert_eq!(pinned, EventKind::ALL.iter().copied().collect::<BTreeSet<_>>());
}

#[test]
fn every_event_is_indexed_under_its_subjects() {
    for (kind, payload, terms) in STORED {
        assert_eq!(payload_terms(&stored_entry(kind, &expand(payload))), expand(terms), "{kind}");
    }
}

#[test]
fn an_unknown_or_erased_event_is_indexed_by_its_kind() {
    for (kind, payload) in [("run.paused", r#"{"run":"r"}"#), ("run.rooted", "")] {
        let entry = stored_entry(kind, payload);
        assert_eq!(entry.event(), None);
        let terms = search_term::for_entry(&entry);
        assert_eq!(Vec::from_iter(terms.iter().skip(1).map(|term| term.value())), [kind, "run"]);
    }
}

/// The members of an export's line that these tests read. The checkpoint's line has none of them.
#[derive(Deserialize)]
struct ExportedLine {
    kind: Option<String>,
    step: Option<i64>,
    payload: Option<Box<RawValue>>,
}

/// Checks every entry of every export under `folder`, and returns how many events there were.
fn check_exports(folder: &Path) -> usize {
    let mut events = 0;
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            events += check_exports(&path);
        } else if path.ends_with("export.jsonl") {
            for line in fs::read_to_string(&path).unwrap().lines() {
                let ExportedLine { kind, step, payload } = serde_json::from_str(line).unwrap();
                let (Some(kind), Some(payload)) = (kind, payload) else { continue };
                let entry = stored_entry(&kind, payload.get());
                if let Some(step) = step {
                    assert!(entry.status().is_some(), "{kind}");
                    assert_eq!(RecordedCall::from_entry(&entry).is_some(), step == 0, "{line}");
                } else {
                    assert_round_trip(&entry);
                    events += 1;
                }
            }
        }
    }
    events
}

#[test]
fn every_entry_that_a_release_stored_still_parses() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/releases");
    assert!(check_exports(&releases) >= 10);
}
