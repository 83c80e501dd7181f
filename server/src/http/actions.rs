//! The endpoints through which an agent proposes, follows and commits an action.

use std::time::Duration;

use aide::OperationInput;
use aide::axum::ApiRouter;
use aide::axum::routing::{get_with, post_with};
use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::operation::ParamLocation;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use countersign_connectors::ProgressRelay;
use countersign_core::trace::TraceContext;
use countersign_gate::{Gate, ProposeCommand};
use countersign_protocol::{
    Answer, Cite, CommitRequest, ContestRequest, ProposeRequest, ReportRequest, SurveyResponse,
    UndoRequest,
};
use schemars::{JsonSchema, json_schema};
use serde::Deserialize;

use super::reply::{ChangeReply, Reply};
use super::request::{AgentRequest, JsonRequest};
use super::{ActionPath, Problem, openapi};

const MAX_WAIT: Duration = Duration::from_secs(300);

pub fn endpoints() -> ApiRouter<Gate> {
    ApiRouter::new()
        .api_route(
            "/v1/actions",
            post_with(propose, |docs| {
                docs.id("propose")
                    .summary("Propose a call; an allowed one is committed at once")
                    .input::<ProposeHeaders>()
            }),
        )
        .api_route(
            "/v1/survey",
            post_with(survey, |docs| {
                docs.id("survey").summary("List the paths of a call that its caller should look at")
            }),
        )
        .api_route(
            "/v1/actions/{id}",
            get_with(wait, |docs| {
                docs.id("wait").summary("Return as soon as there is no more to wait for")
            }),
        )
        .api_route(
            "/v1/actions/{id}/commit",
            post_with(commit, |docs| docs.id("commit").summary("Recheck, then execute or release")),
        )
        .api_route(
            "/v1/actions/{id}/outcome",
            post_with(report, |docs| {
                docs.id("report").summary("Report what a released action did")
            }),
        )
        .api_route(
            "/v1/actions/{id}/citations",
            post_with(cite, |docs| {
                docs.id("cite").summary("Attach sources to the result of an action that has run")
            }),
        )
        .api_route(
            "/v1/actions/{id}/cancel",
            post_with(cancel, |docs| {
                docs.id("cancel").summary("Cancel an action that has not run")
            }),
        )
        .api_route(
            "/v1/actions/{id}/contest",
            post_with(contest, |docs| {
                docs.id("contest").summary("Ask people to overrule a validator's rejection")
            }),
        )
        .api_route(
            "/v1/actions/{id}/undo",
            post_with(undo, |docs| docs.id("undo").summary("Propose the reverse of an action")),
        )
}

async fn propose(
    State(gate): State<Gate>,
    request: JsonRequest<ProposeRequest>,
) -> Result<Reply<Answer>, Problem> {
    let ProposeHeaders { idempotency_key, trace } = ProposeHeaders::parse(&request.headers)?;
    let command = ProposeCommand::over_http(request.body, idempotency_key, trace);
    request.resources.run(gate.pipeline.propose(request.caller, &command)).await
}

async fn survey(
    State(gate): State<Gate>,
    request: JsonRequest<ProposeRequest>,
) -> Result<Reply<SurveyResponse>, Problem> {
    request.resources.run(gate.pipeline.survey(&request.caller, &request.body)).await
}

async fn wait(
    State(gate): State<Gate>,
    path: ActionPath,
    query: Result<Query<WaitQuery>, QueryRejection>,
    request: AgentRequest,
) -> Result<Reply<Answer>, Problem> {
    let timeout = query
        .ok()
        .and_then(|query| query.timeout())
        .ok_or_else(|| Problem::bad_request("the only parameter is `wait`, in seconds"))?;
    request.resources.run(gate.pipeline.wait(&request.caller, path.id()?, timeout)).await
}

async fn commit(
    State(gate): State<Gate>,
    path: ActionPath,
    request: JsonRequest<CommitRequest>,
) -> Result<ChangeReply, Problem> {
    let relay = ProgressRelay::default();
    let work = gate.pipeline.commit(&request.caller, path.id()?, &request.body, &relay);
    request.resources.run(work).await.map(ChangeReply)
}

async fn report(
    State(gate): State<Gate>,
    path: ActionPath,
    request: JsonRequest<ReportRequest>,
) -> Result<ChangeReply, Problem> {
    let work = gate.pipeline.report(&request.caller, path.id()?, &request.body);
    request.resources.run(work).await.map(ChangeReply)
}

async fn cite(
    State(gate): State<Gate>,
    path: ActionPath,
    request: JsonRequest<Cite>,
) -> Result<ChangeReply, Problem> {
    let work = gate.pipeline.add_citations(&request.caller, path.id()?, &request.body);
    request.resources.run(work).await.map(ChangeReply)
}

async fn cancel(
    State(gate): State<Gate>,
    path: ActionPath,
    request: AgentRequest,
) -> Result<ChangeReply, Problem> {
    request.resources.run(gate.pipeline.cancel(&request.caller, path.id()?)).await.map(ChangeReply)
}

async fn contest(
    State(gate): State<Gate>,
    path: ActionPath,
    request: JsonRequest<ContestRequest>,
) -> Result<Reply<Answer>, Problem> {
    request.resources.run(gate.pipeline.contest(request.caller, path.id()?, request.body)).await
}

async fn undo(
    State(gate): State<Gate>,
    path: ActionPath,
    request: JsonRequest<UndoRequest>,
) -> Result<Reply<Answer>, Problem> {
    request.resources.run(gate.pipeline.undo(request.caller, path.id()?, request.body)).await
}

/// The optional headers of a proposal.
struct ProposeHeaders {
    idempotency_key: Option<String>,
    trace: Option<TraceContext>,
}

impl ProposeHeaders {
    const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
    const TRACE_PARENT: &str = "traceparent";

    fn parse(headers: &HeaderMap) -> Result<Self, Problem> {
        let mut keys = headers.get_all(Self::IDEMPOTENCY_KEY).iter().map(|key| key.to_str());
        let idempotency_key = match (keys.next(), keys.next()) {
            (None, _) => None,
            (Some(Ok(key)), None) => Some(key.to_owned()),
            _ => return Err(Problem::bad_request("send one `Idempotency-Key`, in ASCII")),
        };
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let trace = TraceContext::parse(header(Self::TRACE_PARENT), header("tracestate"));
        Ok(Self { idempotency_key, trace })
    }
}

impl OperationInput for ProposeHeaders {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let headers = json_schema!({
            "properties": {
                (Self::IDEMPOTENCY_KEY): {
                    "description": "The same key returns the same action.",
                    "type": "string",
                    "pattern": "^[!-~]([ -~]*[!-~])?$",
                    "maxLength": 256,
                },
                (Self::TRACE_PARENT): { "description": "W3C Trace Context.", "type": "string" },
            }
        });
        openapi::add_parameters(context, operation, ParamLocation::Header, headers);
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct WaitQuery {
    /// Seconds. More than 300 counts as 300.
    #[serde(default)]
    #[schemars(range(min = 0))]
    wait: f64,
}

impl WaitQuery {
    /// Returns how long to wait, or `None` if the number is negative or not finite.
    fn timeout(&self) -> Option<Duration> {
        if !self.wait.is_finite() {
            return None;
        }
        Duration::try_from_secs_f64(self.wait.min(MAX_WAIT.as_secs_f64())).ok()
    }
}
