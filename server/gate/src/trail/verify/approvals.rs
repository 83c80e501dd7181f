//! Follows people and waiting actions through a log, and checks each signature as the gate did.

use std::collections::{BTreeMap, HashMap};

use crate::trail::line::GRANTS;
use countersign_core::action::Action;
use countersign_core::grant::Grant;
use countersign_core::hash::sha256;
use countersign_core::log::{Entry, rfc3339};
use countersign_core::quota;
use countersign_store::Places;
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, PasskeyState, PersonId, Status};
use serde::Deserialize;
use webauthn_rs::prelude::Passkey;

use crate::passkeys::Assertion;
use crate::trail::erasure::ERASED;
use crate::views;

/// How something stood from each index on.
type History<T> = BTreeMap<u64, T>;

#[derive(Default)]
pub(super) struct Approvals {
    people: HashMap<PersonId, History<Person>>,
    passkeys: HashMap<Digest, (PersonId, Passkey)>,
    passkey_states: HashMap<Digest, History<PasskeyState>>,
    /// The entries so far of the actions that wait.
    waiting: HashMap<ActionId, Vec<Entry>>,
    /// The approvals that made grants, each with its signers.
    grants: HashMap<ActionId, String>,
    /// The entries that the log says it has erased.
    pub erasures: Places,
}

#[derive(Deserialize)]
struct AboutPerson {
    person: Person,
    passkey: Option<Passkey>,
    #[serde(default)]
    passkeys: BTreeMap<Digest, PasskeyState>,
}

#[derive(Deserialize)]
struct Erasure {
    indexes: Vec<u64>,
}

pub(super) fn name(action: &Action) -> String {
    format!(
        "“{}” (agent {}, action {})",
        views::title(action),
        action.envelope().agent,
        action.id()
    )
}

fn at<T>(history: Option<&History<T>>, index: u64) -> Option<&T> {
    history?.range(..index).next_back().map(|(_, it)| it)
}

impl Approvals {
    pub fn take(
        &mut self,
        index: u64,
        entry: Entry,
        tell: &mut dyn FnMut(String),
    ) -> Result<(), String> {
        let unreadable = |error| format!("its payload cannot be read: {error}");
        match (entry.step, entry.status()) {
            (Some((id, _)), _) if entry.is_erased() => drop(self.waiting.remove(&id)),
            (Some((id, 0)), Some(Status::NeedsApproval)) => {
                drop(self.waiting.insert(id, vec![entry]))
            }
            (Some((_, 0)), _)
                if entry.payload.contains(r#""is_reviewer":true"#)
                    || entry.payload.contains(GRANTS) =>
            {
                let action = Action::replay([&entry]).map_err(|altered| altered.to_string())?;
                for grant in &action.last().detail.grants {
                    let whose = self.grants.get(grant).map_or(
                        "whose approval is not here, and so is not proved".to_owned(),
                        |names| format!("by {names}"),
                    );
                    tell(format!(
                        "{} {} ran under the grant of action {grant}, {whose}",
                        rfc3339(entry.at),
                        name(&action)
                    ));
                }
                action.reviewers().for_each(|it| {
                    tell(format!(
                        "{} {it}, and no person, approved {}",
                        rfc3339(entry.at),
                        name(&action)
                    ))
                });
            }
            (Some((id, _)), Some(status)) => {
                let Some(mut entries) = self.waiting.remove(&id) else { return Ok(()) };
                entries.push(entry);
                match status {
                    Status::NeedsApproval => drop(self.waiting.insert(id, entries)),
                    Status::Approved => tell(self.approval(index, &entries)?),
                    _ if countersign_core::lifecycle::is_spent(status) => {
                        return Err(format!("action {id} ran with no approval"));
                    }
                    _ => {}
                }
            }
            _ if entry.kind == ERASED => self.erasures.extend(
                serde_json::from_str::<Erasure>(&entry.payload).map_err(unreadable)?.indexes,
            ),
            _ if entry.kind.starts_with("person.") => {
                let AboutPerson { person, passkey, passkeys } =
                    serde_json::from_str(&entry.payload).map_err(unreadable)?;
                self.passkeys.extend(passkey.map(|it| (sha256(it.cred_id()), (person.id, it))));
                for (id, state) in passkeys {
                    self.passkey_states.entry(id).or_default().insert(index, state);
                }
                self.people.entry(person.id).or_default().insert(index, person);
            }
            _ => {}
        }
        Ok(())
    }

    /// Each signature must hold, and those whose signers had the authority at `index` must be enough.
    fn approval(&mut self, index: u64, entries: &[Entry]) -> Result<String, String> {
        let action = Action::replay(entries).map_err(|altered| altered.to_string())?;
        let (mut signers, mut words) = (Vec::new(), Vec::new());
        for signature in action.signatures() {
            let assertion = Assertion::of(signature).map_err(|error| error.to_string())?;
            let id = assertion.passkey_id();
            let (owner, passkey) = self
                .passkeys
                .get(&id)
                .ok_or("it is signed with a passkey that was never enrolled")?;
            assertion.check(passkey).map_err(|error| error.to_string())?;
            let scope = signature.statement.scope_of(action.envelope_hash);
            let scope = scope
                .filter(|_| signature.statement.approver_of(action.envelope_hash) == Some(*owner));
            let scope =
                scope.ok_or("its signature was made for another action, or by another person")?;
            let is_active = at(self.passkey_states.get(&id), index) == Some(&PasskeyState::Active);
            if let Some(person) =
                at(self.people.get(owner), index).filter(|it| is_active && it.is_active())
            {
                let groups: String =
                    person.groups.iter().map(|group| format!(", group {group}")).collect();
                words.push(format!("{} ({}{groups}; scope {scope})", person.name, person.role));
                signers.push(person.clone());
            }
        }
        if !quota::all_met(&action.quotas(), &signers) {
            return Err(format!(
                "action {} needed {}, and did not have it",
                action.id(),
                views::needs(&action)
            ));
        }
        self.grants.extend(Grant::signed_with(&action).map(|_| (action.id(), words.join(" and "))));
        Ok(format!(
            "{} {} approved {}",
            rfc3339(action.last().at),
            words.join(" and "),
            name(&action)
        ) + &views::overruled(&action)
            .map(|it| format!(", overruling {it}"))
            .unwrap_or_default())
    }
}
