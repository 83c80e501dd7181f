//! An undo is a new action. It is judged as the call that it reverses, and always asks a person.

use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::lifecycle;
use countersign_types::view::Person;
use countersign_types::{ActionId, Tenant};
use serde_json::json;

use super::request::{Propose, Reverse};
use crate::{Answer, Caller, Error, Gate, Result};

impl Gate {
    /// An agent proposes the reverse of its own action, and commits that like any other.
    pub async fn undo(&self, caller: Caller, id: ActionId, request: Reverse) -> Result<Answer> {
        let original = self.own(&self.confirm(&caller).await?, id).await?.action;
        self.propose_undo(caller, original, request).await
    }

    /// The operator does, even if its agent has been revoked. The gate commits it once it is signed.
    pub async fn undo_as_operator(
        &self,
        tenant: &Tenant,
        id: ActionId,
        reason: Option<String>,
    ) -> Result<Answer> {
        let original = self.current(tenant, id).await?.action;
        if original.envelope().executor == Executor::Caller {
            let cause =
                "its agent ran it, so only the machine where its hook or `exec` ran can undo it";
            return Err(Error::Conflict(cause.to_owned()));
        }
        let actor = self.operator_for(&original).await?;
        let caller = Caller::operator(actor, self.authority(tenant).await?);
        self.propose_undo(caller, original, Reverse { reason, ..Reverse::default() }).await
    }

    /// A person asks from the card. Returns the undo's id.
    pub async fn undo_for(&self, person: &Person, id: ActionId) -> Result<ActionId> {
        let person = self.acting(person).await?;
        let reason = format!("{} asked for this undo.", person.name);
        Ok(self.undo_as_operator(&person.tenant, id, Some(reason)).await?.id)
    }

    async fn propose_undo(
        &self,
        caller: Caller,
        original: Action,
        request: Reverse,
    ) -> Result<Answer> {
        let envelope = original.envelope();
        let has_run = lifecycle::has_changed_target(original.status(), envelope);
        let refusal = match () {
            () if !has_run => {
                Some(format!("it is {}, so there is nothing to undo", original.status()))
            }
            () if envelope.executor == Executor::Gate => {
                Some("to change the policy back, restore an earlier version on its page".to_owned())
            }
            () if !original.kept_undo() => Some("it kept no undo".to_owned()),
            () => None,
        };
        if let Some(cause) = refusal {
            return Err(Error::Conflict(cause));
        }
        let Reverse { run, reason, preview, versions } = request;
        let request = Propose {
            tool: envelope.tool.clone(),
            args: json!({ "undo": original.id() }),
            cwd: envelope.cwd.clone(),
            root: envelope.root.clone(),
            run,
            reason,
            preview,
            versions,
            undoes: Some(original),
            ..Propose::default()
        };
        self.propose(caller, &request).await
    }
}
