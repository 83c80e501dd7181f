//! Runs the work of an API request within its agent's limits, and turns the result into a response.

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self as spec, Operation};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use countersign_gate::{ActionChangeResponse, RequestMemory, RequestPermit};
use countersign_protocol::Answer;
use countersign_runtime::Error;
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Serialize;

use super::large_response::with_memory_reserved;
use super::{Problem, openapi};

const JSON: &str = "application/json";

/// What a request holds of its agent's share of the gate.
pub struct RequestResources {
    /// The permit from the agent's rate limit, which is taken when the body is read.
    pub permit: Option<RequestPermit>,
    pub memory: RequestMemory,
}

impl RequestResources {
    /// Runs `work`, charging what it loads to this request, and then gives the permit back.
    // This is not an `async fn`, which would store the large future `work` twice.
    pub fn run<T>(
        self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> impl Future<Output = Result<Reply<T>, Problem>> {
        let Self { permit, memory } = self;
        memory.scope(work).map(move |result| {
            drop(permit);
            Ok(Reply { body: result?, memory })
        })
    }
}

/// A JSON response with status 200. The memory of a large one stays reserved until it is sent.
pub struct Reply<T> {
    body: T,
    memory: RequestMemory,
}

impl<T: Serialize> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        let response = Json(self.body).into_response();
        if self.memory.has_large_result() {
            return with_memory_reserved(response, self.memory);
        }
        response
    }
}

impl<T: JsonSchema> OperationOutput for Reply<T> {
    type Inner = T;

    fn inferred_responses(
        context: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<spec::StatusCode>, spec::Response)> {
        let answer = openapi::response::<T>(context, JSON, "The answer. A denial is one too.");
        vec![(Some(spec::StatusCode::Code(200)), answer)]
    }
}

/// The response to a request to change an action. Its status is 409 if the gate refused the change.
pub struct ChangeReply(pub Reply<ActionChangeResponse>);

impl IntoResponse for ChangeReply {
    fn into_response(self) -> Response {
        let Reply { body, memory } = self.0;
        let (status, body) = match body {
            ActionChangeResponse::Accepted(answer) => (StatusCode::OK, answer),
            ActionChangeResponse::Refused(answer) => (StatusCode::CONFLICT, answer),
        };
        (status, Reply { body, memory }).into_response()
    }
}

impl OperationOutput for ChangeReply {
    type Inner = Answer;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<spec::StatusCode>, spec::Response)> {
        let mut responses = Reply::<Answer>::inferred_responses(context, operation);
        let refusal = openapi::response::<Answer>(context, JSON, "Refused. The answer says why.");
        responses.push((Some(spec::StatusCode::Code(409)), refusal));
        responses
    }
}
