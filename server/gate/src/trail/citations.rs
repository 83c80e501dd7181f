//! The sources that an agent gives for a result. Nothing verifies them.

use countersign_core::json;
use countersign_core::lifecycle;
use countersign_core::log::Entry;
use countersign_types::ActionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Caller, Committed, Error, Gate, Result, random};

pub(super) const CITED: &str = "result.cited";
const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `source`")]
pub struct Citation {
    /// A URL, an action's id, or any other name.
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `citations`")]
pub struct Cite {
    #[schemars(length(min = 1))]
    pub citations: Vec<Citation>,
}

#[derive(Deserialize)]
struct Logged {
    citations: Vec<Citation>,
}

pub(super) fn read(entry: &Entry) -> impl Iterator<Item = String> + use<> {
    let citations =
        serde_json::from_str::<Logged>(&entry.payload).into_iter().flat_map(|it| it.citations);
    citations.map(|Citation { source, quote }| {
        quote.map_or(source.clone(), |quote| format!("{source}: “{quote}”"))
    })
}

impl Gate {
    /// It is refused for an action that has not run.
    pub async fn cite(&self, caller: &Caller, id: ActionId, cite: &Cite) -> Result<Committed> {
        let text = json::text(&cite.citations);
        if cite.citations.is_empty() || text.get().len() > MAX_BYTES {
            return Err(Error::Invalid(
                "`citations` must have at least one, and at most 64 KiB".to_owned(),
            ));
        }
        let action = self.own(&self.confirm(caller).await?, id).await?.action;
        if !lifecycle::is_spent(action.status()) {
            return Ok(Committed::Refused(self.answer(&action)));
        }
        let (envelope, (blotter, mut masker)) =
            (action.envelope(), self.maskers_of(&action).await?);
        let mut citations = cite.citations.clone();
        for citation in &mut citations {
            [&mut citation.source]
                .into_iter()
                .chain(&mut citation.quote)
                .for_each(|text| blotter.text(text));
        }
        masker.mask(&mut citations);
        let payload = json!({ "action": id, "agent": envelope.agent, "citations": citations });
        self.store().check_room().await?;
        self.store()
            .record(&Entry::new(&envelope.tenant, self.now(), CITED, &payload, random::salt()))
            .await?;
        Ok(Committed::Accepted(self.answer(&action)))
    }
}
