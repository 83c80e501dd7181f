//! An answer of the gate as the result of a tool call.

use countersign_core::json;
use countersign_core::mistake::excerpt;
use countersign_gate::Answer;
use countersign_types::{Reason, Status};
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::handler::refusal;
use super::splice::Members;
use super::visit::Visit;
use crate::advice;

const META_KEY: &str = "countersign/answer";
const REPEAT: &str = "Countersign: this is the result of an identical call that ran a little \
    earlier. It did not run again.";

pub async fn of(
    visit: &Visit,
    tool: &str,
    mut answer: Answer,
    is_newer: bool,
) -> Result<CallToolResult, ErrorData> {
    if answer.reason == Some(Reason::UnknownTool) {
        return Err(ErrorData::invalid_params(format!("Unknown tool: {}", excerpt(tool)), None));
    }
    let whole = answer.result.take().map(|own| match visit.gate.is_upstream(tool) {
        true => own,
        false => json::text(&json!({
            "content": [ContentBlock::text(own.get())],
            "structuredContent": own,
            "isError": answer.status != Status::Succeeded,
        })),
    });
    let members =
        whole.as_ref().and_then(|whole| serde_json::from_str::<Members<'_>>(whole.get()).ok());
    let Some(mut members) = members.filter(|members| !members.contains_key("omitted")) else {
        return typed(visit, tool, &answer).await;
    };
    // This is how the gate records an upstream's protocol error.
    if let Some(thrown) = members.get("error").filter(|_| members.len() == 1) {
        return Err(serde_json::from_str(thrown.get())
            .unwrap_or_else(|_| ErrorData::internal_error(thrown.to_string(), None)));
    }
    // The eras differ in these two.
    members.remove("resultType");
    members.retain(|name, value| {
        *name != "structuredContent" || is_newer || value.get().starts_with('{')
    });

    let notes =
        advice::of_edit(&answer).into_iter().chain(answer.repeat.then(|| REPEAT.to_owned()));
    let notes: Vec<_> = notes.map(|note| json::text(&ContentBlock::text(note))).collect();
    let (own, none) = (json::text(&answer), json::text(&[(); 0]));
    members.entry("content").or_insert(&none);
    let marked = (!notes.is_empty()).then(|| {
        let part = |name| members.get(name).map_or("", |part| part.get());
        let mut content: Vec<&RawValue> = serde_json::from_str(part("content")).unwrap_or_default();
        let mut meta: Members<'_> = serde_json::from_str(part("_meta")).unwrap_or_default();
        content.extend(notes.iter().map(|note| &**note));
        meta.insert(META_KEY, &own);
        [("content", json::text(&content)), ("_meta", json::text(&meta))]
    });
    members.extend(marked.iter().flatten().map(|(name, value)| (*name, &**value)));
    Ok(visit.splice.stand_in(&members))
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
