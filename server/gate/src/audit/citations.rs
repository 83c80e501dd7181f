//! Logs the sources that an agent cites for a result. The gate does not verify them.

use countersign_core::json;
use countersign_core::lifecycle;
use countersign_core::log::LogEntry;
use countersign_protocol::{Citation, Cite};
use countersign_types::ActionId;
use serde::Deserialize;
use serde_json::json;

use crate::{Caller, ChangeResponse, Error, Gate, Result, random};

/// The kind of the log entry that holds citations.
pub(super) const CITED_KIND: &str = "result.cited";
const MAX_CITATIONS_BYTES: usize = 64 << 10;

/// The payload of a log entry that holds citations.
#[derive(Deserialize)]
struct CitationsPayload {
    citations: Vec<Citation>,
}

/// Returns each citation in a log entry as one line of text.
pub(super) fn describe_citations(entry: &LogEntry) -> impl Iterator<Item = String> + use<> {
    let citations = serde_json::from_str::<CitationsPayload>(&entry.payload)
        .into_iter()
        .flat_map(|payload| payload.citations);
    citations.map(|Citation { source, quote }| {
        quote.map_or(source.clone(), |quote| format!("{source}: “{quote}”"))
    })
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
        let payload = json!({ "action": id, "agent": envelope.agent, "citations": citations });
        self.store().check_disk_space().await?;
        self.store()
            .append_entry(&LogEntry::new(
                &envelope.tenant,
                self.now(),
                CITED_KIND,
                &payload,
                random::salt(),
            ))
            .await?;
        Ok(ChangeResponse::Accepted(self.answer_for(&action)))
    }
}
