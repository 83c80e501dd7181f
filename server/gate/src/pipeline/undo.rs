//! Proposes undos. An undo is a new action. The policy evaluates it as the call that it reverses,
//! and it always needs approval.

use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::lifecycle;
use countersign_protocol::{Answer, ProposeRequest, UndoRequest};
use countersign_runtime::{Error, Result};
use countersign_types::{ActionId, Tenant};
use serde_json::json;

use super::command::{Origin, ProposeCommand, request_like};
use crate::Caller;
use crate::pipeline::Pipeline;

impl Pipeline {
    /// Proposes the undo of one of the caller's own actions. The agent then commits the undo like
    /// any other action.
    pub async fn undo(
        self: &Arc<Self>,
        caller: Caller,
        id: ActionId,
        request: UndoRequest,
    ) -> Result<Answer> {
        let original = self
            .actions
            .load_for_agent(&self.callers.refresh_caller(&caller).await?, id)
            .await?
            .action;
        self.propose_undo(caller, original, request).await
    }

    /// Proposes an undo as the operator, which works even if the action's agent has been revoked.
    /// The gate commits the undo once it is signed.
    pub async fn undo_as_operator(
        self: &Arc<Self>,
        tenant: &Tenant,
        id: ActionId,
        reason: Option<String>,
    ) -> Result<Answer> {
        let original = self.actions.load_and_expire(tenant, id).await?.action;
        if original.envelope().executor == Executor::Caller {
            let cause = "the agent executed this action, so it can only be undone on the machine where the hook or `exec` ran";
            return Err(Error::Conflict(cause.to_owned()));
        }
        let actor = self.callers.load_operator_for_undo(&original).await?;
        let caller = Caller::operator(actor, self.tenants.load_snapshot(tenant).await?);
        self.propose_undo(caller, original, UndoRequest { reason, ..UndoRequest::default() }).await
    }

    async fn propose_undo(
        self: &Arc<Self>,
        caller: Caller,
        original: Action,
        request: UndoRequest,
    ) -> Result<Answer> {
        let envelope = original.envelope();
        let has_run = lifecycle::has_changed_target(original.status(), envelope);
        let refusal = if !has_run {
            Some(format!(
                "there is nothing to undo, because the action's status is `{}`",
                original.status()
            ))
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
