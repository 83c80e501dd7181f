//! W3C Trace Context.

use countersign_types::ActionId;
use serde::{Deserialize, Serialize};

const MAX_STATE_BYTES: usize = 512;

/// The headers `traceparent` and `tracestate`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub parent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

impl Trace {
    /// The standard says to ignore what is malformed.
    pub fn read(parent: Option<&str>, state: Option<&str>) -> Option<Self> {
        let is_hex =
            |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let fields: Vec<_> = parent?.split('-').collect();
        let [version, trace, span, _] = fields.as_slice() else { return None };
        let is_sound = fields.iter().all(is_hex)
            && fields.iter().map(|field| field.len()).eq([2, 32, 16, 2])
            && *version != "ff"
            && [trace, span].iter().all(|id| id.contains(|c| c != '0'));
        let state = state.filter(|it| {
            (1..=MAX_STATE_BYTES).contains(&it.len())
                && it.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        });
        is_sound.then(|| Self { parent: fields.join("-"), state: state.map(str::to_owned) })
    }

    /// The context under an action's own span, which starts a trace if it was sent none.
    pub fn within(sent: Option<&Self>, action: ActionId) -> Self {
        let own = action.0.simple().to_string();
        let (trace, flags) = sent.map_or((own.as_str(), "01"), |it| (it.field(1), it.field(3)));
        Self {
            parent: format!("00-{trace}-{}-{flags}", span_id(action, 0)),
            state: sent.and_then(|it| it.state.clone()),
        }
    }

    pub fn headers(self) -> impl Iterator<Item = (&'static str, String)> {
        [("traceparent", self.parent)]
            .into_iter()
            .chain(self.state.map(|state| ("tracestate", state)))
    }

    pub fn trace_id(&self) -> &str {
        self.field(1)
    }

    pub fn span_id(&self) -> &str {
        self.field(2)
    }

    fn field(&self, number: usize) -> &str {
        self.parent.split('-').nth(number).unwrap_or_default()
    }
}

/// The second half of an action's id is random.
pub fn span_id(action: ActionId, step: i64) -> String {
    format!("{:016x}", action.0.as_u64_pair().1 ^ step.unsigned_abs())
}
