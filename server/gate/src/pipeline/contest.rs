//! An agent asks people to overrule a validator. That is a new action, which carries the rejection.

use countersign_core::envelope::Executor;
use countersign_types::{ActionId, Source, Undo};
use serde_json::{Value, json};

use super::{Contest, Label, Propose};
use crate::{Answer, Caller, Error, Gate, Result};

impl Gate {
    pub async fn contest(
        &self,
        caller: Caller,
        id: ActionId,
        Contest { reason, found }: Contest,
    ) -> Result<Answer> {
        let original = self.own(&self.confirm(&caller).await?, id).await?.action;
        if reason.trim().is_empty() {
            return Err(Error::Invalid("say in `reason` why the validator is wrong".to_owned()));
        } else if !original.may_be_contested() {
            return Err(Error::Conflict(
                "it has no rejection by a validator that may be contested".to_owned(),
            ));
        }
        let in_clear = self.vault().in_clear(&original).await?;
        let (proposal, envelope) = (&in_clear.action.proposal, in_clear.action.envelope());
        let supplied = proposal.preview.as_ref().and_then(|preview| {
            let Source::Supplied(text) = &preview.source else { return None };
            let mut own: Value = serde_json::from_str(text).ok()?;
            if let Some(members) = own.as_object_mut().filter(|_| !preview.changes.is_empty()) {
                members.insert("changes".to_owned(), json!(preview.changes));
            }
            Some((own, (preview.undo != Undo::NotKept).then_some(preview.undo == Undo::Kept)))
        });
        let (preview, keeps_undo) = supplied.unzip();
        let versions = envelope
            .versions
            .iter()
            .map(|(target, version)| (target.clone(), Label(version.clone())));
        let request = Propose {
            tool: envelope.tool.clone(),
            args: in_clear.args.clone(),
            run: envelope.run.clone().map(Label),
            turn: proposal.turn.clone().map(Label),
            reason: Some(reason),
            expect: proposal.expect.clone(),
            steps: proposal.steps.clone(),
            cwd: envelope.cwd.clone(),
            root: envelope.root.clone(),
            preview,
            versions: (envelope.executor == Executor::Caller).then(|| versions.collect()),
            found,
            keeps_undo: keeps_undo.flatten(),
            trace: proposal.trace.clone(),
            contests: Some(original.clone()),
            ..Propose::default()
        };
        Box::pin(self.propose(caller, &request)).await
    }
}
