//! Proposes undos. An undo is a new action. The policy evaluates it as the call that it reverses,
//! and it always needs approval.

use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::lifecycle;
use countersign_protocol::{ProposeRequest, UndoRequest};
use countersign_types::view::Person;
use countersign_types::{ActionId, Tenant};
use serde_json::json;

use super::command::{Origin, ProposeCommand, request_like};
use crate::{Answer, Caller, Error, Gate, Result};

impl Gate {
    /// Proposes the undo of one of the caller's own actions. The agent then commits the undo like
    /// any other action.
    pub async fn undo(&self, caller: Caller, id: ActionId, request: UndoRequest) -> Result<Answer> {
        let original = self.load_for_agent(&self.refresh_caller(&caller).await?, id).await?.action;
        self.propose_undo(caller, original, request).await
    }

    /// Proposes an undo as the operator, which works even if the action's agent has been revoked.
    /// The gate commits the undo once it is signed.
    pub async fn undo_as_operator(
        &self,
        tenant: &Tenant,
        id: ActionId,
        reason: Option<String>,
    ) -> Result<Answer> {
        let original = self.load_and_expire(tenant, id).await?.action;
        if original.envelope().executor == Executor::Caller {
            let cause = "the agent executed this action, so it can only be undone on the machine where the hook or `exec` ran";
            return Err(Error::Conflict(cause.to_owned()));
        }
        let actor = self.load_operator_for_undo(&original).await?;
        let caller = Caller::operator(actor, self.load_snapshot(tenant).await?);
        self.propose_undo(caller, original, UndoRequest { reason, ..UndoRequest::default() }).await
    }

    /// Proposes the undo that a person asked for on an action's card. Returns the id of the undo.
    pub async fn undo_for_person(&self, person: &Person, id: ActionId) -> Result<ActionId> {
        let person = self.load_acting_person(person).await?;
        let reason = format!("{} asked for this undo.", person.name);
        Ok(self.undo_as_operator(&person.tenant, id, Some(reason)).await?.id)
    }

    async fn propose_undo(
        &self,
        caller: Caller,
        original: Action,
        request: UndoRequest,
    ) -> Result<Answer> {
        let envelope = original.envelope();
        let has_run = lifecycle::has_changed_target(original.status(), envelope);
        let refusal = if !has_run {
            Some(format!("this action is {}, so there is nothing to undo", original.status()))
        } else if envelope.executor == Executor::Gate {
            Some("to change the policy back, restore an earlier version on its page".to_owned())
        } else if !original.has_undo_data() {
            Some("this action kept no undo".to_owned())
        } else {
            None
        };
        if let Some(cause) = refusal {
            return Err(Error::Conflict(cause));
        }
        let UndoRequest { run, reason, preview, versions } = request;
        let call = request_like(&original, json!({ "undo": original.id() }));
        let request = ProposeRequest { run, turn: None, reason, preview, versions, ..call };
        let command = ProposeCommand::derived(request, Origin::Undo(Box::new(original)), None);
        self.propose(caller, &command).await
    }
}
