//! Verifies the approvals in a log. Tracks people, passkeys and waiting actions from entry to
//! entry, and checks each signature as the gate did.

use std::collections::{BTreeMap, HashMap};

use countersign_core::action::Action;
use countersign_core::event::{EventKind, LogErased, PersonFacts};
use countersign_core::grant::Grant;
use countersign_core::hash::sha256;
use countersign_core::log::{LogEntry, rfc3339};
use countersign_core::{describe, requirement};
use countersign_identity::Assertion;
use countersign_store::LeafSet;
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, PasskeyState, PersonId, Status};
use webauthn_rs::prelude::Passkey;

/// The values that something has had, by the leaf index from which each applied.
type Timeline<T> = BTreeMap<u64, T>;

/// Checks approvals against what the entries so far say about people and passkeys.
#[derive(Default)]
pub(super) struct ApprovalVerifier {
    people: HashMap<PersonId, Timeline<Person>>,
    passkeys: HashMap<Digest, (PersonId, Passkey)>,
    passkey_states: HashMap<Digest, Timeline<PasskeyState>>,
    /// The entries so far of each action that is waiting for approval.
    waiting: HashMap<ActionId, Vec<LogEntry>>,
    /// The approvals that made grants, each with a description of its signers.
    grants: HashMap<ActionId, String>,
    /// The entries that the log records as erased.
    pub erasures: LeafSet,
}

pub(super) fn describe_action(action: &Action) -> String {
    let envelope = action.envelope();
    let label = if envelope.agent_id.is_some() { "agent" } else { "proposed by" };
    format!("“{}” ({label} {}, action {})", describe::title(action), envelope.agent, action.id())
}

/// Returns the value that applied just before the leaf index `index`.
fn value_at<T>(timeline: Option<&Timeline<T>>, index: u64) -> Option<&T> {
    timeline?.range(..index).next_back().map(|(_, value)| value)
}

impl ApprovalVerifier {
    /// Checks the next entry, and remembers what later checks need from it. Calls `report` with a
    /// line for each approval.
    pub fn check_entry(
        &mut self,
        index: u64,
        entry: LogEntry,
        report: &mut dyn FnMut(String),
    ) -> Result<(), String> {
        let unreadable = |error| format!("the entry's payload cannot be read: {error}");
        match (entry.step, entry.status()) {
            (Some((id, _)), _) if entry.is_erased() => drop(self.waiting.remove(&id)),
            (Some((id, 0)), Some(Status::NeedsApproval)) => {
                drop(self.waiting.insert(id, vec![entry]))
            }
            (Some((_, 0)), _) if entry.may_have_reviewer() || entry.may_use_grants() => {
                let action =
                    Action::from_entries([&entry]).map_err(|altered| altered.to_string())?;
                for grant in &action.last_step().detail.grants {
                    let whose = self.grants.get(grant).map_or(
                        "whose approval is not here, and so is not proved".to_owned(),
                        |names| format!("by {names}"),
                    );
                    report(format!(
                        "{} {} ran under the grant of action {grant}, {whose}",
                        rfc3339(entry.at),
                        describe_action(&action)
                    ));
                }
                action.reviewers().for_each(|reviewer| {
                    report(format!(
                        "{} {reviewer}, and no person, approved {}",
                        rfc3339(entry.at),
                        describe_action(&action)
                    ))
                });
            }
            (Some((id, _)), Some(status)) => {
                let Some(mut entries) = self.waiting.remove(&id) else { return Ok(()) };
                entries.push(entry);
                match status {
                    Status::NeedsApproval => drop(self.waiting.insert(id, entries)),
                    Status::Approved => report(self.check_approval(index, &entries)?),
                    _ if countersign_core::lifecycle::has_started_execution(status) => {
                        return Err(format!("action {id} ran with no approval"));
                    }
                    _ => {}
                }
            }
            _ if entry.event_kind() == Some(EventKind::LogErased) => self.erasures.extend(
                serde_json::from_str::<LogErased>(&entry.payload).map_err(unreadable)?.indexes,
            ),
            _ if entry.is_about_person() => {
                let PersonFacts::<Passkey> { person, passkey, passkeys } =
                    serde_json::from_str(&entry.payload).map_err(unreadable)?;
                self.passkeys.extend(
                    passkey.map(|passkey| (sha256(passkey.cred_id()), (person.id, passkey))),
                );
                for (id, state) in passkeys {
                    self.passkey_states.entry(id).or_default().insert(index, state);
                }
                self.people.entry(person.id).or_default().insert(index, person);
            }
            _ => {}
        }
        Ok(())
    }

    /// Verifies the approval at leaf index `index`, and returns a line that describes it.
    ///
    /// Every signature must be valid. The signers who were active at `index` must meet the action's
    /// approval requirements.
    fn check_approval(&mut self, index: u64, entries: &[LogEntry]) -> Result<String, String> {
        let action = Action::from_entries(entries).map_err(|altered| altered.to_string())?;
        let mut signers = Vec::new();
        let mut descriptions = Vec::new();
        for signature in action.signatures() {
            let assertion = Assertion::parse(signature).map_err(|error| error.to_string())?;
            let id = assertion.passkey_id();
            let (owner, passkey) = self
                .passkeys
                .get(&id)
                .ok_or("the approval is signed with a passkey that was never enrolled")?;
            assertion.verify(passkey).map_err(|error| error.to_string())?;
            let scope = signature.statement.scope_of(action.envelope_hash);
            let scope = scope
                .filter(|_| signature.statement.approver_of(action.envelope_hash) == Some(*owner));
            let scope = scope.ok_or(
                "the approval's signature was made for another action, or by another person",
            )?;
            let is_active =
                value_at(self.passkey_states.get(&id), index) == Some(&PasskeyState::Active);
            if let Some(person) = value_at(self.people.get(owner), index)
                .filter(|person| is_active && person.is_active())
            {
                let groups: String =
                    person.groups.iter().map(|group| format!(", group {group}")).collect();
                descriptions
                    .push(format!("{} ({}{groups}; scope {scope})", person.name, person.role));
                signers.push(person.clone());
            }
        }
        if !requirement::all_met(&action.requirements(), &signers) {
            return Err(format!(
                "action {} needed {}, and did not have it",
                action.id(),
                describe::requirements(&action)
            ));
        }
        self.grants.extend(
            Grant::from_signatures(&action).map(|_| (action.id(), descriptions.join(" and "))),
        );
        Ok(format!(
            "{} {} approved {}",
            rfc3339(action.last_step().at),
            descriptions.join(" and "),
            describe_action(&action)
        ) + &describe::overruled_validators(&action)
            .map(|validators| format!(", overruling {validators}"))
            .unwrap_or_default())
    }
}
