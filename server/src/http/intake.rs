//! Reads a request: first who sends it, then its body.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, EXPECT};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use countersign_core::json;
use countersign_core::mistake::excerpt;
use countersign_gate::{Admitted, Caller, Error, Gate, RequestMemory};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::Problem;

pub const MAX_BODY_BYTES: usize = 8 << 20;
/// A body of unknown length that grows past this reserves room for the largest.
const SMALL_BODY_BYTES: usize = 64 << 10;
const BODY_WITHIN: Duration = Duration::from_secs(60);
const DISCARD_FOR: Duration = Duration::from_secs(5);

/// A request from an agent whose token is known.
pub struct FromAgent {
    pub caller: Caller,
    pub parts: Parts,
    body: Body,
    /// Its place in its agent's share of the gate, from when its body is read.
    pub place: Option<Admitted>,
    pub memory: RequestMemory,
}

impl FromAgent {
    pub async fn new(request: Request, gate: &Gate) -> Result<Self, Problem> {
        let (parts, body) = request.into_parts();
        let credentials =
            parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let caller = match credentials {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                gate.authenticate(token.trim()).await
            }
            _ => Err(Error::Unauthenticated(
                "send the agent's token as `Authorization: Bearer TOKEN`",
            )),
        };
        match caller {
            Ok(caller) => {
                Ok(Self { memory: gate.memory_for(&caller), caller, parts, body, place: None })
            }
            Err(error) => {
                discard(&parts.headers, body.into_data_stream());
                Err(error.into())
            }
        }
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        let bytes = self.bytes().await?;
        let text = if bytes.is_empty() { b"{}" } else { bytes.as_slice() };
        let value = json::parse(text).map_err(Problem::bad_request)?;
        drop(bytes);
        if !value.is_object() {
            return Err(Problem::bad_request("the body must be a JSON object"));
        }
        serde_path_to_error::deserialize(value)
            .map_err(|error| Problem::bad_request(excerpt(&error.to_string())))
    }

    pub async fn bytes(&mut self) -> Result<Vec<u8>, Problem> {
        let declared = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut stream, mut bytes) =
            (std::mem::take(&mut self.body).into_data_stream(), Vec::new());
        if declared <= MAX_BODY_BYTES {
            let place = self.place.insert(self.caller.admit(declared).await?);
            self.memory.reserve_upload(declared).await;
            bytes.reserve_exact(declared);
            let mut until = Instant::now() + BODY_WITHIN;
            while bytes.len() <= MAX_BODY_BYTES {
                if let Err(full) = place.grow_to(bytes.len()) {
                    discard(&self.parts.headers, stream);
                    return Err(full.into());
                }
                if bytes.len() > declared.max(SMALL_BODY_BYTES) {
                    let began = Instant::now();
                    self.memory.reserve_upload(MAX_BODY_BYTES).await;
                    until += began.elapsed();
                }
                match timeout_at(until, stream.next()).await.map_err(|_| too_slow())? {
                    Some(chunk) => bytes.extend_from_slice(&chunk.map_err(Problem::bad_request)?),
                    None => {
                        self.memory.reserve_body(&bytes).await;
                        return Ok(bytes);
                    }
                }
            }
        }
        discard(&self.parts.headers, stream);
        Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit of 8 MiB"))
    }
}

fn too_slow() -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within a minute")
}

/// A body that comes from a browser.
pub async fn whole(body: Body, limit: usize) -> Result<Bytes, Problem> {
    let too_large = |_| {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {} KiB", limit >> 10),
        )
    };
    timeout(BODY_WITHIN, to_bytes(body, limit)).await.map_err(|_| too_slow())?.map_err(too_large)
}

/// Many clients read no answer until they have sent it all, and would see only a broken pipe.
fn discard(headers: &HeaderMap, rest: BodyDataStream) {
    if !headers.contains_key(EXPECT) {
        let reading = rest.take_while(|chunk| std::future::ready(chunk.is_ok())).count();
        tokio::spawn(timeout(DISCARD_FOR, reading));
    }
}
