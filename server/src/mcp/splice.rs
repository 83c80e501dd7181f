//! Puts an upstream's result into a response exactly as it was received.
//!
//! The MCP library sends only results of its own types, and would drop unknown members. So the
//! library is given a placeholder, which is replaced with the real members as the response is sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::value::RawValue;

/// The members of a JSON object, with their values left unparsed.
pub type RawMembers<'a> = BTreeMap<String, &'a RawValue>;

/// A pending replacement: the placeholder's text, and the members that replace it.
#[derive(Clone, Default)]
pub struct Splice(Arc<Mutex<Option<(String, Bytes)>>>);

impl Splice {
    /// Stores `members`, and returns the placeholder result to give to the library.
    pub fn placeholder_for(&self, members: &RawMembers<'_>) -> CallToolResult {
        let marker = format!("{:032x}", rand::random::<u128>());
        let mut text = serde_json::to_vec(members).unwrap_or_default();
        // In JSON a raw line break can only be white space, but a client would take it for the end
        // of the message.
        if text.contains(&b'\n') || text.contains(&b'\r') {
            text.retain(|byte| !b"\n\r".contains(byte));
        }
        let inner = 1..text.len().saturating_sub(1);
        let pattern = format!(r#""content":[{{"type":"text","text":"{marker}"}}]"#);
        *self.0.lock() = Some((pattern, Bytes::from(text).slice(inner)));
        let mut placeholder = CallToolResult::success(vec![ContentBlock::text(marker)]);
        placeholder.is_error = None;
        placeholder
    }

    /// Replaces the placeholder in `response`. Each message is one frame of the body, so a
    /// placeholder never spans two.
    pub fn apply(self, mut response: Response) -> Response {
        response.headers_mut().remove(CONTENT_LENGTH);
        let swap = move |frame: Bytes| {
            let swapped = self.0.lock().as_ref().and_then(|(pattern, members)| {
                let at = str::from_utf8(&frame).ok()?.find(pattern)?;
                Some(vec![frame.slice(..at), members.clone(), frame.slice(at + pattern.len()..)])
            });
            futures_util::stream::iter(
                swapped.unwrap_or(vec![frame]).into_iter().map(Ok::<_, axum::Error>),
            )
        };
        response.map(|body| Body::from_stream(body.into_data_stream().map_ok(swap).try_flatten()))
    }
}
