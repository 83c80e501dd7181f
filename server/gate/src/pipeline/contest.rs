//! Lets an agent ask people to overrule a validator. The request becomes a new action, which
//! includes the validator's rejection.

use std::sync::Arc;

use countersign_core::envelope::Executor;
use countersign_protocol::{Answer, ContestRequest, Label, ProposeRequest};
use countersign_runtime::{Error, Result};
use countersign_types::{ActionId, Preview, PreviewSource, UndoSupport};
use serde_json::{Value, json};

use super::command::{Origin, ProposeCommand, request_like};
use crate::Caller;
use crate::pipeline::Pipeline;

impl Pipeline {
    /// Proposes the call of action `id` again after a validator rejected it, so that people can
    /// overrule that validator.
    pub async fn contest(
        self: &Arc<Self>,
        caller: Caller,
        id: ActionId,
        ContestRequest { reason, found }: ContestRequest,
    ) -> Result<Answer> {
        let original = self
            .actions
            .load_for_agent(&self.callers.refresh_caller(&caller).await?, id)
            .await?
            .action;
        if reason.trim().is_empty() {
            return Err(Error::Invalid("say in `reason` why the validator is wrong".to_owned()));
        } else if !original.may_be_contested() {
            return Err(Error::Conflict(
                "this action has no validator rejection that can be contested".to_owned(),
            ));
        }
        let in_clear = self.vault.unmask(&original).await?;
        let proposal = &in_clear.action.proposal;
        let envelope = in_clear.action.envelope();
        let supplied =
            proposal.preview.as_ref().filter(|preview| preview.source != PreviewSource::Measured);
        let versions = envelope
            .versions
            .iter()
            .map(|(target, version)| (target.clone(), Label(version.clone())));
        let request = ProposeRequest {
            reason: Some(reason),
            expect: proposal.expect.clone(),
            steps: proposal.reasoning_steps.clone(),
            preview: supplied.and_then(preview_as_sent),
            versions: (envelope.executor == Executor::Caller).then(|| versions.collect()),
            found,
            keeps_undo: supplied.and_then(keeps_undo_as_sent),
            ..request_like(&in_clear.action, in_clear.args.clone())
        };
        let origin = Origin::Contest(Box::new(original.clone()));
        let command = ProposeCommand::derived(request, origin, proposal.trace.clone());
        Box::pin(self.propose(caller, &command)).await
    }
}

/// Rebuilds the `preview` that the caller sent. The action stores its diff apart from the rest.
fn preview_as_sent(preview: &Preview) -> Option<Value> {
    let PreviewSource::Supplied(text) = &preview.source else { return None };
    let mut sent: Value = serde_json::from_str(text).ok()?;
    if let Some(members) = sent.as_object_mut().filter(|_| !preview.changes.is_empty()) {
        members.insert("changes".to_owned(), json!(preview.changes));
    }
    Some(sent)
}

/// Rebuilds the `keeps_undo` that the caller sent. The action stores `false` as `TooLarge`, and no
/// value as `Unavailable`.
fn keeps_undo_as_sent(preview: &Preview) -> Option<bool> {
    (preview.undo != UndoSupport::Unavailable).then_some(preview.undo == UndoSupport::Restorable)
}
