use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use countersign_gate::{Answer, Committed, Gate, Propose};
use serde::Deserialize;

use super::Problem;
use super::intake::{FromAgent, Named};

const LONGEST_WAIT: Duration = Duration::from_secs(300);

type Reply = Result<(StatusCode, Json<Answer>), Problem>;

fn reply(committed: Committed) -> Reply {
    Ok(match committed {
        Committed::Accepted(answer) => (StatusCode::OK, Json(answer)),
        Committed::Refused(answer) => (StatusCode::CONFLICT, Json(answer)),
    })
}

pub async fn propose(
    State(gate): State<Gate>,
    mut from: FromAgent,
) -> Result<Json<Answer>, Problem> {
    let request = Propose {
        idempotency_key: idempotency_key(&from.headers)?,
        traceparent: traceparent(&from.headers),
        ..from.json().await?
    };
    Ok(Json(gate.propose(from.caller, &request).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patience {
    #[serde(default)]
    wait: f64,
}

pub async fn wait(
    State(gate): State<Gate>,
    Named(id): Named,
    query: Result<Query<Patience>, QueryRejection>,
    from: FromAgent,
) -> Result<Json<Answer>, Problem> {
    let patience = query.ok().and_then(|query| Duration::try_from_secs_f64(query.wait).ok());
    let patience =
        patience.ok_or_else(|| Problem::bad_request("the only parameter is `wait`, in seconds"))?;
    Ok(Json(gate.wait(&from.caller, id, patience.min(LONGEST_WAIT)).await?))
}

pub async fn commit(State(gate): State<Gate>, Named(id): Named, mut from: FromAgent) -> Reply {
    let request = from.json().await?;
    reply(gate.commit(&from.caller, id, &request).await?)
}

pub async fn report(State(gate): State<Gate>, Named(id): Named, mut from: FromAgent) -> Reply {
    let request = from.json().await?;
    reply(gate.report(&from.caller, id, &request).await?)
}

pub async fn cancel(State(gate): State<Gate>, Named(id): Named, from: FromAgent) -> Reply {
    reply(gate.cancel(&from.caller, id).await?)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let mut keys = headers.get_all("idempotency-key").iter().map(|key| key.to_str());
    match (keys.next(), keys.next()) {
        (None, _) => Ok(None),
        (Some(Ok(key)), None) => Ok(Some(key.to_owned())),
        _ => Err(Problem::bad_request("send one `Idempotency-Key`, in ASCII")),
    }
}

/// W3C Trace Context says to ignore a malformed header.
fn traceparent(headers: &HeaderMap) -> Option<String> {
    let text = headers.get("traceparent")?.to_str().ok()?;
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let lengths = text.split('-').map(|field| if is_hex(field) { field.len() } else { 0 });
    lengths.eq([2, 32, 16, 2]).then(|| text.to_owned())
}
