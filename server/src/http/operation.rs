//! One operation of the API: its route, its handler, and its part of the OpenAPI document.
//!
//! The schemas come from the handler's own signature, so the two cannot drift apart.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use countersign_core::manifest::SignedManifest;
use countersign_gate::{
    Answer, Caller, ChangeResponse, Error, Gate, StartRunResponse, SurveyResponse,
};
use countersign_types::ActionId;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Problem;
use super::large_response::with_memory_reserved;
use super::request::AgentRequest;
use crate::endpoint::Endpoint;

pub struct Operation {
    pub endpoint: Endpoint<Gate>,
    pub id: &'static str,
    pub summary: &'static str,
    pub parameters: &'static [Parameter],
    pub body: Option<fn(&mut SchemaGenerator) -> Schema>,
    pub reply: fn(&mut SchemaGenerator) -> Schema,
    pub may_refuse: bool,
}

pub struct Parameter {
    pub name: &'static str,
    /// `header` or `query`.
    pub place: &'static str,
    pub schema: fn() -> Schema,
    pub description: &'static str,
}

/// A request from a known agent. With `()` for a body, none is read.
pub struct Asked<B> {
    pub caller: Caller,
    pub headers: HeaderMap,
    pub uri: Uri,
    pub body: B,
}

/// What a handler answers with.
pub trait Reply {
    type Body: Serialize + JsonSchema;
    const MAY_REFUSE: bool = false;

    fn parts(self) -> (StatusCode, Self::Body);
}

macro_rules! plain_replies {
    ($($body:ty),+) => {$(
        impl Reply for $body {
            type Body = Self;

            fn parts(self) -> (StatusCode, Self) {
                (StatusCode::OK, self)
            }
        }
    )+};
}

plain_replies!(Answer, StartRunResponse, SignedManifest, SurveyResponse);

impl Reply for ChangeResponse {
    type Body = Answer;
    const MAY_REFUSE: bool = true;

    fn parts(self) -> (StatusCode, Answer) {
        match self {
            Self::Accepted(answer) => (StatusCode::OK, answer),
            Self::Refused(answer) => (StatusCode::CONFLICT, answer),
        }
    }
}

impl Operation {
    pub fn new<B, R, F>(
        (method, path): (&'static str, &'static str),
        handler: fn(Gate, Asked<B>) -> F,
        (id, summary): (&'static str, &'static str),
    ) -> Self
    where
        B: DeserializeOwned + JsonSchema + Send + 'static,
        R: Reply + 'static,
        F: Future<Output = Result<R, Problem>> + Send + 'static,
    {
        let has_body = B::schema_id() != <()>::schema_id();
        let serve = move |State(gate): State<Gate>, request: Request| async move {
            let mut from = AgentRequest::authenticate(request, &gate).await?;
            let body = match has_body {
                true => from.read_json().await?,
                false => B::deserialize(serde_json::Value::Null).map_err(Problem::internal)?,
            };
            let asked = Asked {
                caller: from.caller,
                headers: from.parts.headers,
                uri: from.parts.uri,
                body,
            };
            let (status, body) = from.memory.scope(handler(gate, asked)).await?.parts();
            drop(from.permit);
            let response = (status, Json(body)).into_response();
            if from.memory.has_large_result() {
                return Ok(with_memory_reserved(response, from.memory));
            }
            Ok::<Response, Problem>(response)
        };
        Self {
            endpoint: if method == "GET" {
                Endpoint::get(path, serve)
            } else {
                Endpoint::post(path, serve)
            },
            id,
            summary,
            parameters: &[],
            body: has_body.then_some(SchemaGenerator::subschema_for::<B>),
            reply: SchemaGenerator::subschema_for::<R::Body>,
            may_refuse: R::MAY_REFUSE,
        }
    }

    pub fn taking(self, parameters: &'static [Parameter]) -> Self {
        Self { parameters, ..self }
    }
}

impl<B> Asked<B> {
    /// The action in a path that starts `/v1/actions/{id}`.
    pub fn action(&self) -> Result<ActionId, Error> {
        self.uri
            .path()
            .split('/')
            .nth(3)
            .and_then(|id| id.parse().ok())
            .ok_or_else(Error::no_such_action)
    }
}
