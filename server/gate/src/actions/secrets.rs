//! Keeps an action's secrets out of its later steps, and restores them in the answers to its agent.

use countersign_connectors::Blobs;
use countersign_core::action::{Action, StepDetail};
use countersign_core::json;
use countersign_core::secret::Redactor;
use countersign_protocol::Answer;
use countersign_runtime::Result;

use crate::actions::Actions;
use crate::masking::Masker;
use crate::vault::Attachments;

impl Actions {
    /// Returns the redactor and the masker that remove the secrets of `action` from a new text
    /// about it.
    pub(crate) async fn load_maskers(&self, action: &Action) -> Result<(Redactor, Masker)> {
        let marked = self.vault.load_marked(action).await?;
        let mut masker = self.vault.masker(action.has_secrets());
        masker.learn(&self.vault.load_masked_values(action).await?.unwrap_or_default());
        Ok((marked.map_or_else(Redactor::for_unknown_secrets, |marked| marked.redactor()), masker))
    }

    /// Removes the secrets of `action` from its next step, because a target may repeat what it was
    /// sent. Returns what must be stored with the step.
    pub(super) async fn mask_next_step(
        &self,
        action: &Action,
        detail: &mut StepDetail,
        undo: Blobs,
    ) -> Result<Attachments> {
        let (redactor, mut masker) = self.load_maskers(action).await?;
        if action.proposal.secrets.is_some() && detail.by.is_none() {
            let StepDetail { message, stale_cause, result, .. } = detail;
            message.iter_mut().chain(stale_cause).for_each(|text| redactor.redact(text));
            *result = result.as_ref().map(|result| json::text(&redactor.redact_json(result.get())));
        }
        Ok(self.vault.mask_step(
            action.id(),
            action.last_step_number() + 1,
            &mut masker,
            detail,
            undo,
        ))
    }

    /// Returns the answer for the agent that owns `action`. Its credentials are restored if the
    /// vault still has them.
    pub(crate) async fn answer_in_clear(&self, action: &Action) -> Answer {
        let mut answer = self.answer_for(action);
        if action.last_step().detail.has_redactions {
            match Box::pin(self.vault.load_masked_values(action)).await {
                Ok(redactions) => redactions.unwrap_or_default().restore(&mut answer),
                Err(error) => {
                    tracing::error!(action = %action.id(), "cannot read the action's secrets: {error}")
                }
            }
        }
        answer
    }
}
