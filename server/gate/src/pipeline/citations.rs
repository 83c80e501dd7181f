//! Logs the sources that an agent cites for a result. The gate does not verify them.

use countersign_core::event::{AuditEvent, LoggedCitation, ResultCited};
use countersign_core::{json, lifecycle};
use countersign_protocol::{Citation, Cite};
use countersign_runtime::{Error, Result};
use countersign_types::ActionId;

use crate::pipeline::Pipeline;
use crate::{ActionChangeResponse, Caller};

const MAX_CITATIONS_BYTES: usize = 64 << 10;

impl Pipeline {
    /// Logs citations for one of the caller's actions, with secrets redacted and masked. Refuses if
    /// the action has not run.
    pub async fn add_citations(
        &self,
        caller: &Caller,
        id: ActionId,
        request: &Cite,
    ) -> Result<ActionChangeResponse> {
        let text = json::text(&request.citations);
        if request.citations.is_empty() || text.get().len() > MAX_CITATIONS_BYTES {
            return Err(Error::Invalid(
                "`citations` must have at least one item, and be at most 64 KiB".to_owned(),
            ));
        }
        let action = self
            .actions
            .load_for_agent(&self.callers.refresh_caller(caller).await?, id)
            .await?
            .action;
        if !lifecycle::has_started_execution(action.status()) {
            return Ok(ActionChangeResponse::Refused(self.actions.answer_for(&action)));
        }
        let envelope = action.envelope();
        let (redactor, mut masker) = self.actions.load_maskers(&action).await?;
        let mut citations = request.citations.clone();
        for citation in &mut citations {
            [&mut citation.source]
                .into_iter()
                .chain(&mut citation.quote)
                .for_each(|text| redactor.redact(text));
        }
        masker.mask(&mut citations);
        let to_logged = |Citation { source, quote }| LoggedCitation { source, quote };
        let citations = citations.into_iter().map(to_logged).collect();
        let cited = ResultCited { action: id, agent: envelope.agent.clone(), citations };
        self.store.check_disk_space().await?;
        self.log.append(&envelope.tenant, &AuditEvent::ResultCited(cited)).await?;
        Ok(ActionChangeResponse::Accepted(self.actions.answer_for(&action)))
    }
}
