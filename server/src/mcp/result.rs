//! Converts the gate's answer to the result of an MCP tool call.
//!
//! Some hosts show a model only a result's text, and others only its structured content. So every
//! note from the gate goes into both.

use countersign_agent::advice;
use countersign_core::diagnostic::excerpt;
use countersign_core::json;
use countersign_core::policy::NOTE_KEY;
use countersign_protocol::Answer;
use countersign_types::{Reason, Status};
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::handler::to_mcp_error;
use super::request::McpRequest;
use super::splice::RawMembers;

const META_KEY: &str = "countersign/answer";
const STRUCTURED_KEY: &str = "structuredContent";

/// Returns the MCP result for `answer`. An upstream's result or error is passed on whole, with any
/// note added.
pub async fn from_answer(
    request: &McpRequest,
    tool: &str,
    mut answer: Answer,
    is_2026_protocol: bool,
) -> Result<CallToolResult, ErrorData> {
    if answer.reason == Some(Reason::UnknownTool) {
        return Err(ErrorData::invalid_params(format!("Unknown tool: {}", excerpt(tool)), None));
    }
    let whole = answer.result.take().map(|result| match request.gate.runs.is_upstream(tool) {
        true => result,
        false => json::text(&json!({
            "content": [ContentBlock::text(result.get())],
            STRUCTURED_KEY: result,
            "isError": answer.status != Status::Succeeded,
        })),
    });
    let members =
        whole.as_ref().and_then(|whole| serde_json::from_str::<RawMembers<'_>>(whole.get()).ok());
    let Some(mut members) = members.filter(|members| !members.contains_key("omitted")) else {
        return error_result(request, tool, &answer).await;
    };
    let note = advice::note_for_result(&answer);
    // The gate records an upstream's protocol error as an object whose only member is `error`.
    if let Some(thrown) = members.get("error").filter(|_| members.len() == 1) {
        let mut error = serde_json::from_str(thrown.get())
            .unwrap_or_else(|_| ErrorData::internal_error(thrown.to_string(), None));
        if let Some(note) = note {
            error.message = format!("{}\n{note}", error.message).into();
        }
        return Err(error);
    }
    // Protocol versions differ in `resultType`, and in whether structured content must be an
    // object.
    members.remove("resultType");
    members.retain(|name, value| {
        name != STRUCTURED_KEY || is_2026_protocol || value.get().starts_with('{')
    });

    let none = json::text(&[(); 0]);
    members.entry("content".to_owned()).or_insert(&none);
    let noted = note.map(|note| with_note(&members, &note, &answer)).unwrap_or_default();
    if !noted.is_empty() {
        members.remove(STRUCTURED_KEY);
    }
    members.extend(noted.iter().map(|(name, value)| ((*name).to_owned(), &**value)));
    Ok(request.splice.placeholder_for(&members))
}

/// Returns the members of the result that change in order to carry `note`.
///
/// Structured content that is not an object has no room for a note, so it is given only as text.
fn with_note(
    members: &RawMembers<'_>,
    note: &str,
    answer: &Answer,
) -> Vec<(&'static str, Box<RawValue>)> {
    let member = |name: &str| members.get(name).map_or("", |value| value.get());
    let structured = serde_json::from_str::<RawMembers<'_>>(member(STRUCTURED_KEY)).ok();
    let mut content: Vec<&RawValue> = serde_json::from_str(member("content")).unwrap_or_default();
    let displaced =
        members.get(STRUCTURED_KEY).filter(|_| structured.is_none() && content.is_empty());
    let texts = displaced.map(|value| value.get()).into_iter().chain([note]);
    let blocks = Vec::from_iter(texts.map(|text| json::text(&ContentBlock::text(text))));
    content.extend(blocks.iter().map(|block| &**block));

    let meta = serde_json::from_str(member("_meta")).unwrap_or_default();
    let mut noted = vec![
        ("content", json::text(&content)),
        ("_meta", with_key(meta, META_KEY, &json::text(answer))),
    ];
    noted.extend(
        structured.map(|object| (STRUCTURED_KEY, with_key(object, NOTE_KEY, &json::text(&note)))),
    );
    noted
}

fn with_key<'a>(mut object: RawMembers<'a>, key: &str, value: &'a RawValue) -> Box<RawValue> {
    object.insert(key.to_owned(), value);
    json::text(&object)
}

/// Returns the result for an answer that has none from the tool.
///
/// The result is marked as an error, because a client would validate any other against the tool's
/// output schema.
async fn error_result(
    request: &McpRequest,
    tool: &str,
    answer: &Answer,
) -> Result<CallToolResult, ErrorData> {
    let tools = request.gate.runs.list_mcp_tools(&request.caller).await.map_err(to_mcp_error)?;
    let has_schema = |listed: &Value| {
        listed.get("name") == Some(&tool.into()) && listed.get("outputSchema").is_some()
    };
    let note = advice::message_for_model(answer);
    let mut result = CallToolResult::error(vec![ContentBlock::text(note.as_str())]);
    // Some clients validate even an error's structured content, so send none if the tool has a
    // schema.
    if let (false, Value::Object(mut structured)) = (tools.iter().any(has_schema), json!(answer)) {
        structured.insert(NOTE_KEY.to_owned(), note.into());
        result.structured_content = Some(structured.into());
    }
    result.meta.get_or_insert_default().insert(META_KEY.to_owned(), json!(answer));
    Ok(result)
}
