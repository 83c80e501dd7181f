//! Shows an action's marked secrets to those who may sign it.

use countersign_core::action::Action;
use countersign_core::event::{ActionByPerson, AuditEvent};
use countersign_core::secret::Secrets;
use countersign_runtime::{Error, Result};
use countersign_types::ActionId;
use countersign_types::view::{Field, Person};
use serde_json::Value;

use crate::approvals::Approvals;
use crate::views;

/// Returns true if `person` may see the action's secrets. Those who may sign the action can. If it
/// needs no approval, admins can.
pub(crate) fn may_reveal(person: &Person, action: &Action) -> bool {
    let requirements = action.requirements();
    if requirements.is_empty() {
        person.is_admin()
    } else {
        requirements.iter().any(|requirement| requirement.is_eligible(person))
    }
}

impl Approvals {
    /// Returns the action's marked secrets to `viewer`, after recording that in the audit log.
    pub async fn reveal_secrets(&self, viewer: &Person, id: ActionId) -> Result<Vec<Field>> {
        let person = self.identity.load_acting_person(viewer).await?;
        let action = self.actions.load_for_viewer(&person, id).await?;
        if !may_reveal(&person, &action) {
            return Err(Error::Forbidden(
                "only people who may sign this action can reveal its secrets".to_owned(),
            ));
        }
        let Secrets(secrets) = self.vault.unmask(&action).await?.marked;
        let event =
            AuditEvent::SecretRevealed(ActionByPerson { action: id, by: person.name.clone() });
        self.log.append(&person.tenant, &event).await?;
        let field =
            |(pointer, value): (String, Value)| views::field(pointer.replacen('/', "", 1), value);
        Ok(secrets.into_iter().map(field).collect())
    }
}
