//! Reads an agent's request: first its token, then its body, within the agent's limits.

use std::time::Duration;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::Json;
use axum::body::{Body, BodyDataStream, Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::{AUTHORIZATION, EXPECT};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use countersign_core::diagnostic::excerpt;
use countersign_core::json;
use countersign_gate::{Caller, Gate};
use countersign_protocol::MAX_BODY_BYTES;
use countersign_runtime::Error;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::Problem;
use super::reply::RequestResources;

/// Once a body of unknown length grows past this size, memory is reserved for the largest body
/// allowed.
const SMALL_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A request whose bearer token belongs to an agent. Extracting one does not read the body.
pub struct AgentRequest {
    pub caller: Caller,
    pub parts: Parts,
    body: Body,
    pub resources: RequestResources,
}

impl FromRequest<Gate> for AgentRequest {
    type Rejection = Problem;

    async fn from_request(request: Request, gate: &Gate) -> Result<Self, Problem> {
        let (parts, body) = request.into_parts();
        let credentials =
            parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let caller = match credentials {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                gate.callers.authenticate(token.trim()).await
            }
            _ => Err(Error::Unauthenticated(
                "send the agent's token as `Authorization: Bearer TOKEN`",
            )),
        };
        match caller {
            Ok(caller) => {
                let resources =
                    RequestResources { permit: None, memory: gate.callers.memory_for(&caller) };
                Ok(Self { caller, parts, body, resources })
            }
            Err(error) => {
                discard_body(&parts.headers, body.into_data_stream());
                Err(error.into())
            }
        }
    }
}

impl OperationInput for AgentRequest {}

/// An agent's request with its body parsed as JSON. The token is checked before the body is read.
pub struct JsonRequest<T> {
    pub caller: Caller,
    pub headers: HeaderMap,
    pub body: T,
    pub resources: RequestResources,
}

impl<T: DeserializeOwned> FromRequest<Gate> for JsonRequest<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, gate: &Gate) -> Result<Self, Problem> {
        let mut request = AgentRequest::from_request(request, gate).await?;
        let body = request.read_json().await?;
        let AgentRequest { caller, parts, resources, .. } = request;
        Ok(Self { caller, headers: parts.headers, body, resources })
    }
}

impl<T: JsonSchema> OperationInput for JsonRequest<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Json::<T>::operation_input(context, operation);
    }
}

impl AgentRequest {
    /// Reads the body as a JSON object. An empty body counts as `{}`.
    async fn read_json<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        let bytes = self.read_body().await?;
        let text = if bytes.is_empty() { b"{}" } else { bytes.as_slice() };
        let value = json::parse(text).map_err(Problem::bad_request)?;
        drop(bytes);
        if !value.is_object() {
            return Err(Problem::bad_request("the body must be a JSON object"));
        }
        serde_path_to_error::deserialize(value)
            .map_err(|error| Problem::bad_request(excerpt(&error.to_string())))
    }

    /// Reads the body, after waiting for a permit and for memory. Time spent waiting for memory
    /// does not count against the client.
    pub async fn read_body(&mut self) -> Result<Vec<u8>, Problem> {
        let declared = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut stream = std::mem::take(&mut self.body).into_data_stream();
        let mut bytes = Vec::new();
        if declared <= MAX_BODY_BYTES {
            let permit = self.resources.permit.insert(self.caller.admit(declared).await?);
            self.resources.memory.reserve_upload(declared).await;
            bytes.reserve_exact(declared);
            let mut deadline = Instant::now() + BODY_TIMEOUT;
            while bytes.len() <= MAX_BODY_BYTES {
                if let Err(full) = permit.grow_to(bytes.len()) {
                    discard_body(&self.parts.headers, stream);
                    return Err(full.into());
                }
                if bytes.len() > declared.max(SMALL_BODY_BYTES) {
                    let began = Instant::now();
                    self.resources.memory.reserve_upload(MAX_BODY_BYTES).await;
                    deadline += began.elapsed();
                }
                match timeout_at(deadline, stream.next()).await.map_err(|_| too_slow())? {
                    Some(chunk) => bytes.extend_from_slice(&chunk.map_err(Problem::bad_request)?),
                    None => {
                        self.resources.memory.reserve_body(&bytes).await;
                        return Ok(bytes);
                    }
                }
            }
        }
        discard_body(&self.parts.headers, stream);
        Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit of 8 MiB"))
    }
}

fn too_slow() -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within a minute")
}

/// Reads a browser's request body, up to `limit` bytes.
pub async fn read_browser_body(body: Body, limit: usize) -> Result<Bytes, Problem> {
    let too_large = |_| {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {} KiB", limit >> 10),
        )
    };
    timeout(BODY_TIMEOUT, to_bytes(body, limit)).await.map_err(|_| too_slow())?.map_err(too_large)
}

/// Reads and drops the rest of a refused body in the background.
///
/// Many clients read no answer until they have sent the whole body, and would otherwise see only a
/// broken pipe.
fn discard_body(headers: &HeaderMap, rest: BodyDataStream) {
    if !headers.contains_key(EXPECT) {
        let draining = rest.take_while(|chunk| std::future::ready(chunk.is_ok())).count();
        tokio::spawn(timeout(DISCARD_TIMEOUT, draining));
    }
}
