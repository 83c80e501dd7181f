//! Lets an agent ask people to overrule a validator. The request becomes a new action, which
//! includes the validator's rejection.

use countersign_core::envelope::Executor;
use countersign_types::{ActionId, PreviewSource, UndoSupport};
use serde_json::{Value, json};

use super::{ContestRequest, Label, ProposeRequest};
use crate::{Answer, Caller, Error, Gate, Result};

impl Gate {
    /// Proposes the rejected action `id` again, so that people can overrule its validator.
    pub async fn contest(
        &self,
        caller: Caller,
        id: ActionId,
        ContestRequest { reason, found }: ContestRequest,
    ) -> Result<Answer> {
        let original = self.load_for_agent(&self.refresh_caller(&caller).await?, id).await?.action;
        if reason.trim().is_empty() {
            return Err(Error::Invalid("say in `reason` why the validator is wrong".to_owned()));
        } else if !original.may_be_contested() {
            return Err(Error::Conflict(
                "this action has no validator rejection that can be contested".to_owned(),
            ));
        }
        let in_clear = self.vault().unmask(&original).await?;
        let (proposal, envelope) = (&in_clear.action.proposal, in_clear.action.envelope());
        let supplied = proposal.preview.as_ref().and_then(|preview| {
            let PreviewSource::Supplied(text) = &preview.source else { return None };
            let mut sent: Value = serde_json::from_str(text).ok()?;
            if let Some(members) = sent.as_object_mut().filter(|_| !preview.changes.is_empty()) {
                members.insert("changes".to_owned(), json!(preview.changes));
            }
            Some((
                sent,
                (preview.undo != UndoSupport::Unavailable)
                    .then_some(preview.undo == UndoSupport::Restorable),
            ))
        });
        let (preview, keeps_undo) = supplied.unzip();
        let versions = envelope
            .versions
            .iter()
            .map(|(target, version)| (target.clone(), Label(version.clone())));
        let request = ProposeRequest {
            tool: envelope.tool.clone(),
            args: in_clear.args.clone(),
            run: envelope.run.clone().map(Label),
            turn: proposal.turn.clone().map(Label),
            reason: Some(reason),
            expect: proposal.expect.clone(),
            steps: proposal.reasoning_steps.clone(),
            cwd: envelope.cwd.clone(),
            root: envelope.root.clone(),
            preview,
            versions: (envelope.executor == Executor::Caller).then(|| versions.collect()),
            found,
            keeps_undo: keeps_undo.flatten(),
            trace: proposal.trace.clone(),
            contests: Some(original.clone()),
            ..ProposeRequest::default()
        };
        Box::pin(self.propose(caller, &request)).await
    }
}
