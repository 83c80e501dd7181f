//! W3C Trace Context, which links an action to the caller's distributed trace.

use countersign_types::ActionId;
use serde::{Deserialize, Serialize};

const MAX_STATE_BYTES: usize = 512;

/// The values of the headers `traceparent` and `tracestate`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceContext {
    pub parent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

impl TraceContext {
    /// Parses the two headers. As the standard requires, a malformed header is ignored.
    pub fn parse(parent: Option<&str>, state: Option<&str>) -> Option<Self> {
        let is_hex =
            |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let fields: Vec<_> = parent?.split('-').collect();
        let [version, trace, span, _] = fields.as_slice() else { return None };
        let is_valid = fields.iter().all(is_hex)
            && fields.iter().map(|field| field.len()).eq([2, 32, 16, 2])
            && *version != "ff"
            && [trace, span].iter().all(|id| id.contains(|c| c != '0'));
        let state = state.filter(|text| {
            (1..=MAX_STATE_BYTES).contains(&text.len())
                && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        });
        is_valid.then(|| Self { parent: fields.join("-"), state: state.map(str::to_owned) })
    }

    /// Returns the context for work inside the action's own span. If the caller `sent` no context,
    /// this starts a new trace.
    pub fn for_action(sent: Option<&Self>, action: ActionId) -> Self {
        let action_hex = action.0.simple().to_string();
        let (trace, flags) = sent
            .map_or((action_hex.as_str(), "01"), |context| (context.field(1), context.field(3)));
        Self {
            parent: format!("00-{trace}-{}-{flags}", span_id(action, 0)),
            state: sent.and_then(|context| context.state.clone()),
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

/// Returns the span id for one step of an action. It is built from the second half of the action's
/// id, which is random.
pub fn span_id(action: ActionId, step: i64) -> String {
    format!("{:016x}", action.0.as_u64_pair().1 ^ step.unsigned_abs())
}
