//! An answer of the gate as the result of a tool call.
//!
//! Some hosts show a model only a result's text, and others only its structured content. So whatever
//! the gate has to tell the model goes into both.

use countersign_core::json;
use countersign_core::mistake::excerpt;
use countersign_core::policy::NOTE_KEY;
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
const STRUCTURED: &str = "structuredContent";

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
            STRUCTURED: own,
            "isError": answer.status != Status::Succeeded,
        })),
    });
    let members =
        whole.as_ref().and_then(|whole| serde_json::from_str::<Members<'_>>(whole.get()).ok());
    let Some(mut members) = members.filter(|members| !members.contains_key("omitted")) else {
        return typed(visit, tool, &answer).await;
    };
    let note = advice::beside_result(&answer);
    // This is how the gate records an upstream's protocol error.
    if let Some(thrown) = members.get("error").filter(|_| members.len() == 1) {
        let mut error = serde_json::from_str(thrown.get())
            .unwrap_or_else(|_| ErrorData::internal_error(thrown.to_string(), None));
        if let Some(note) = note {
            error.message = format!("{}\n{note}", error.message).into();
        }
        return Err(error);
    }
    // The eras differ in these two.
    members.remove("resultType");
    members.retain(|name, value| name != STRUCTURED || is_newer || value.get().starts_with('{'));

    let none = json::text(&[(); 0]);
    members.entry("content".to_owned()).or_insert(&none);
    let noted = note.map(|note| with_note(&members, &note, &answer)).unwrap_or_default();
    if !noted.is_empty() {
        members.remove(STRUCTURED);
    }
    members.extend(noted.iter().map(|(name, value)| ((*name).to_owned(), &**value)));
    Ok(visit.splice.stand_in(&members))
}

/// Returns the members of a result that carry `note`. Structured content that is no object has no
/// place for it, and is given as text alone.
fn with_note(
    members: &Members<'_>,
    note: &str,
    answer: &Answer,
) -> Vec<(&'static str, Box<RawValue>)> {
    let member = |name: &str| members.get(name).map_or("", |value| value.get());
    let structured = serde_json::from_str::<Members<'_>>(member(STRUCTURED)).ok();
    let mut content: Vec<&RawValue> = serde_json::from_str(member("content")).unwrap_or_default();
    let displaced = members.get(STRUCTURED).filter(|_| structured.is_none() && content.is_empty());
    let texts = displaced.map(|value| value.get()).into_iter().chain([note]);
    let blocks = Vec::from_iter(texts.map(|text| json::text(&ContentBlock::text(text))));
    content.extend(blocks.iter().map(|block| &**block));

    let meta = serde_json::from_str(member("_meta")).unwrap_or_default();
    let mut noted = vec![
        ("content", json::text(&content)),
        ("_meta", with_key(meta, META_KEY, &json::text(answer))),
    ];
    noted.extend(
        structured.map(|object| (STRUCTURED, with_key(object, NOTE_KEY, &json::text(&note)))),
    );
    noted
}

fn with_key<'a>(mut object: Members<'a>, key: &str, value: &'a RawValue) -> Box<RawValue> {
    object.insert(key.to_owned(), value);
    json::text(&object)
}

/// An error, since a client would hold anything else to the tool's output schema.
async fn typed(visit: &Visit, tool: &str, answer: &Answer) -> Result<CallToolResult, ErrorData> {
    let tools = visit.gate.listing(&visit.caller).await.map_err(refusal)?;
    let has_schema =
        |it: &Value| it.get("name") == Some(&tool.into()) && it.get("outputSchema").is_some();
    let note = advice::for_model(answer);
    let mut result = CallToolResult::error(vec![ContentBlock::text(note.as_str())]);
    // Some clients hold even an error's structured content to it.
    if let (false, Value::Object(mut structured)) = (tools.iter().any(has_schema), json!(answer)) {
        structured.insert(NOTE_KEY.to_owned(), note.into());
        result.structured_content = Some(structured.into());
    }
    result.meta.get_or_insert_default().insert(META_KEY.to_owned(), json!(answer));
    Ok(result)
}
