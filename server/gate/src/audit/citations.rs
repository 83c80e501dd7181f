//! Logs the sources that an agent cites for a result. The gate does not verify them.

use countersign_core::event::{AuditEvent, LoggedCitation, ResultCited};
use countersign_core::json;
use countersign_core::lifecycle;
use countersign_core::log::LogEntry;
use countersign_protocol::{Citation, Cite};
use countersign_types::ActionId;

use crate::{Caller, ChangeResponse, Error, Gate, Result};

const MAX_CITATIONS_BYTES: usize = 64 << 10;

/// Returns each citation in a log entry as one line of text. Most kinds of entry have none.
pub(super) fn describe_citations(entry: &LogEntry) -> Vec<String> {
    let Some(AuditEvent::ResultCited(cited)) = entry.event() else { return Vec::new() };
    let describe = |LoggedCitation { source, quote }| match quote {
        Some(quote) => format!("{source}: “{quote}”"),
        None => source,
    };
    cited.citations.into_iter().map(describe).collect()
}

impl Gate {
    /// Logs citations for one of the caller's actions, with secrets redacted and masked. Refuses if
    /// the action has not run.
    pub async fn add_citations(
        &self,
        caller: &Caller,
        id: ActionId,
        request: &Cite,
    ) -> Result<ChangeResponse> {
        let text = json::text(&request.citations);
        if request.citations.is_empty() || text.get().len() > MAX_CITATIONS_BYTES {
            return Err(Error::Invalid(
                "`citations` must have at least one item, and be at most 64 KiB".to_owned(),
            ));
        }
        let action = self.load_for_agent(&self.refresh_caller(caller).await?, id).await?.action;
        if !lifecycle::has_started_execution(action.status()) {
            return Ok(ChangeResponse::Refused(self.answer_for(&action)));
        }
        let envelope = action.envelope();
        let (redactor, mut masker) = self.load_maskers(&action).await?;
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
        self.store().check_disk_space().await?;
        self.log_event(&envelope.tenant, &AuditEvent::ResultCited(cited)).await?;
        Ok(ChangeResponse::Accepted(self.answer_for(&action)))
    }
}
