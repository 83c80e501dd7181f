//! Puts an upstream's result into a response as the text that it came as.
//!
//! The library sends only results that it has built, and would drop what it does not know. So it is
//! given a stand-in, which is swapped for the real members on the way out.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::value::RawValue;

pub type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The stand-in's text, and the members that replace it.
#[derive(Clone, Default)]
pub struct Splice(Arc<Mutex<Option<(String, Bytes)>>>);

impl Splice {
    pub fn stand_in(&self, members: &Members<'_>) -> CallToolResult {
        let mark = format!("{:032x}", rand::random::<u128>());
        let mut text = serde_json::to_vec(members).unwrap_or_default();
        // In JSON these are only ever white space, and to a client they would end the message.
        if text.contains(&b'\n') || text.contains(&b'\r') {
            text.retain(|byte| !b"\n\r".contains(byte));
        }
        let inner = 1..text.len().saturating_sub(1);
        let sought = format!(r#""content":[{{"type":"text","text":"{mark}"}}]"#);
        *self.0.lock() = Some((sought, Bytes::from(text).slice(inner)));
        let mut stand_in = CallToolResult::success(vec![ContentBlock::text(mark)]);
        stand_in.is_error = None;
        stand_in
    }

    /// Each message is one frame of the body.
    pub fn apply(self, mut response: Response) -> Response {
        response.headers_mut().remove(CONTENT_LENGTH);
        let swap = move |frame: Bytes| {
            let swapped = self.0.lock().as_ref().and_then(|(sought, members)| {
                let at = str::from_utf8(&frame).ok()?.find(sought)?;
                Some(vec![frame.slice(..at), members.clone(), frame.slice(at + sought.len()..)])
            });
            futures_util::stream::iter(
                swapped.unwrap_or(vec![frame]).into_iter().map(Ok::<_, axum::Error>),
            )
        };
        response.map(|body| Body::from_stream(body.into_data_stream().map_ok(swap).try_flatten()))
    }
}
