//! An answer of the gate as the result of a tool call.

use countersign_core::mistake::excerpt;
use countersign_gate::Answer;
use countersign_types::{Reason, Status};
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::refusal;
use super::visit::Visit;
use crate::advice;

const META_KEY: &str = "countersign/answer";
const REPEAT: &str = "Countersign: this is the result of an identical call that ran a little \
    earlier. It did not run again.";

/// How the gate records an upstream's protocol error.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Thrown {
    error: ErrorData,
}

pub async fn of(
    visit: &Visit,
    tool: &str,
    mut answer: Answer,
) -> Result<CallToolResult, ErrorData> {
    if answer.reason == Some(Reason::UnknownTool) {
        return Err(ErrorData::invalid_params(format!("Unknown tool: {}", excerpt(tool)), None));
    }
    let text = answer.result.take();
    let whole = match text.as_ref().map(|text| text.get()) {
        None => None,
        Some(text) if visit.gate.is_upstream(tool) => match serde_json::from_str::<Thrown>(text) {
            Ok(thrown) => return Err(thrown.error),
            Err(_) => serde_json::from_str::<CallToolResult>(text).ok(),
        },
        Some(text) => serde_json::from_str(text).ok().map(match answer.status {
            Status::Succeeded => CallToolResult::structured,
            _ => CallToolResult::structured_error,
        }),
    };
    match whole {
        Some(mut result) if answer.repeat => {
            result.content.push(ContentBlock::text(REPEAT));
            result.meta.get_or_insert_default().insert(META_KEY.to_owned(), json!(answer));
            Ok(result)
        }
        Some(result) => Ok(result),
        None => typed(visit, tool, &answer).await,
    }
}

/// An error, since a client would hold anything else to the tool's output schema.
async fn typed(visit: &Visit, tool: &str, answer: &Answer) -> Result<CallToolResult, ErrorData> {
    let tools = visit.gate.listing(&visit.caller).await.map_err(refusal)?;
    let has_schema =
        |it: &Value| it.get("name") == Some(&tool.into()) && it.get("outputSchema").is_some();
    let mut result = CallToolResult::error(vec![ContentBlock::text(advice::for_model(answer))]);
    // Some clients hold even an error's structured content to it.
    result.structured_content = (!tools.iter().any(has_schema)).then(|| json!(answer));
    result.meta.get_or_insert_default().insert(META_KEY.to_owned(), json!(answer));
    Ok(result)
}
