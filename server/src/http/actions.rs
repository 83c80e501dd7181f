//! The endpoints through which an agent proposes, follows and commits an action.

use std::time::Duration;

use axum::extract::Query;
use axum::http::HeaderMap;
use countersign_core::trace::TraceContext;
use countersign_gate::{
    Answer, ChangeResponse, Cite, CommitRequest, ContestRequest, Gate, ProgressRelay,
    ProposeCommand, ProposeRequest, ReportRequest, SurveyResponse, UndoRequest,
};
use schemars::json_schema;
use serde::Deserialize;

use super::Problem;
use super::operation::{Asked, Operation, Parameter};

const MAX_WAIT: Duration = Duration::from_secs(300);

const KEY: Parameter = Parameter {
    name: "Idempotency-Key",
    place: "header",
    schema: || json_schema!({ "type": "string", "pattern": "^[!-~]([ -~]*[!-~])?$", "maxLength": 256 }),
    description: "The same key returns the same action.",
};
const TRACE: Parameter = Parameter {
    name: "traceparent",
    place: "header",
    schema: || json_schema!({ "type": "string" }),
    description: "W3C Trace Context.",
};
const WAIT: Parameter = Parameter {
    name: "wait",
    place: "query",
    schema: || json_schema!({ "type": "number", "minimum": 0 }),
    description: "Seconds. More than 300 counts as 300.",
};

pub fn operations() -> Vec<Operation> {
    vec![
        Operation::new(
            ("POST", "/v1/actions"),
            propose,
            ("propose", "Propose a call; an allowed one is committed at once"),
        )
        .taking(&[KEY, TRACE]),
        Operation::new(
            ("POST", "/v1/survey"),
            survey,
            ("survey", "List the paths of a call that its caller should look at"),
        ),
        Operation::new(
            ("GET", "/v1/actions/{id}"),
            wait,
            ("wait", "Return as soon as there is no more to wait for"),
        )
        .taking(&[WAIT]),
        Operation::new(
            ("POST", "/v1/actions/{id}/commit"),
            commit,
            ("commit", "Recheck, then execute or release"),
        ),
        Operation::new(
            ("POST", "/v1/actions/{id}/outcome"),
            report,
            ("report", "Report what a released action did"),
        ),
        Operation::new(
            ("POST", "/v1/actions/{id}/citations"),
            cite,
            ("cite", "Attach sources to the result of an action that has run"),
        ),
        Operation::new(
            ("POST", "/v1/actions/{id}/cancel"),
            cancel,
            ("cancel", "Withdraw an action that has not run"),
        ),
        Operation::new(
            ("POST", "/v1/actions/{id}/contest"),
            contest,
            ("contest", "Ask people to overrule a validator's rejection"),
        ),
        Operation::new(
            ("POST", "/v1/actions/{id}/undo"),
            undo,
            ("undo", "Propose the reverse of an action"),
        ),
    ]
}

async fn propose(gate: Gate, asked: Asked<ProposeRequest>) -> Result<Answer, Problem> {
    let header = |name| asked.headers.get(name).and_then(|value| value.to_str().ok());
    let trace = TraceContext::parse(header(TRACE.name), header("tracestate"));
    let idempotency_key = idempotency_key(&asked.headers)?;
    let command = ProposeCommand::over_http(asked.body, idempotency_key, trace);
    Ok(gate.propose(asked.caller, &command).await?)
}

async fn survey(gate: Gate, asked: Asked<ProposeRequest>) -> Result<SurveyResponse, Problem> {
    Ok(gate.survey(&asked.caller, &asked.body).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaitQuery {
    #[serde(default)]
    wait: f64,
}

async fn wait(gate: Gate, asked: Asked<()>) -> Result<Answer, Problem> {
    let seconds = Query::<WaitQuery>::try_from_uri(&asked.uri).ok().map(|query| query.wait);
    let seconds =
        seconds.filter(|value| value.is_finite()).map(|value| value.min(MAX_WAIT.as_secs_f64()));
    let patience = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let patience =
        patience.ok_or_else(|| Problem::bad_request("the only parameter is `wait`, in seconds"))?;
    Ok(gate.wait(&asked.caller, asked.action()?, patience).await?)
}

async fn commit(gate: Gate, asked: Asked<CommitRequest>) -> Result<ChangeResponse, Problem> {
    Ok(gate.commit(&asked.caller, asked.action()?, &asked.body, &ProgressRelay::default()).await?)
}

async fn report(gate: Gate, asked: Asked<ReportRequest>) -> Result<ChangeResponse, Problem> {
    Ok(gate.report(&asked.caller, asked.action()?, &asked.body).await?)
}

async fn cite(gate: Gate, asked: Asked<Cite>) -> Result<ChangeResponse, Problem> {
    Ok(gate.add_citations(&asked.caller, asked.action()?, &asked.body).await?)
}

async fn cancel(gate: Gate, asked: Asked<()>) -> Result<ChangeResponse, Problem> {
    Ok(gate.cancel(&asked.caller, asked.action()?).await?)
}

async fn contest(gate: Gate, asked: Asked<ContestRequest>) -> Result<Answer, Problem> {
    let id = asked.action()?;
    Ok(gate.contest(asked.caller, id, asked.body).await?)
}

async fn undo(gate: Gate, asked: Asked<UndoRequest>) -> Result<Answer, Problem> {
    let id = asked.action()?;
    Ok(gate.undo(asked.caller, id, asked.body).await?)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let mut keys = headers.get_all(KEY.name).iter().map(|key| key.to_str());
    match (keys.next(), keys.next()) {
        (None, _) => Ok(None),
        (Some(Ok(key)), None) => Ok(Some(key.to_owned())),
        _ => Err(Problem::bad_request("send one `Idempotency-Key`, in ASCII")),
    }
}
