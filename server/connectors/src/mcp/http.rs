//! The transport to an upstream server at a URL.
//!
//! `rmcp` sends every request except tool calls. Those are sent here, so that their results can be
//! intercepted.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, future};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Client, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest};
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};

use super::interceptor::Interceptor;
use super::transport::MAX_MESSAGE_BYTES;

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;
pub(super) type Error = StreamableHttpError<reqwest::Error>;

/// An HTTP client for `rmcp` that passes incoming messages through the interceptor.
#[derive(Clone)]
pub(super) struct HttpTransport {
    pub client: Client,
    pub interceptor: Arc<Interceptor>,
}

impl HttpTransport {
    fn intercept_events(&self, events: Events) -> Events {
        let interceptor = Arc::clone(&self.interceptor);
        events
            .map_ok(move |event| Sse {
                data: event.data.and_then(|data| interceptor.intercept(data)),
                ..event
            })
            .boxed()
    }

    async fn post_tool_call(
        &self,
        uri: &str,
        message: &ClientJsonRpcMessage,
        session: Option<&str>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let request = self.client.post(uri).headers(headers.into_iter().collect()).json(message);
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        let request =
            session.into_iter().fold(request, |request, id| request.header(HEADER_SESSION_ID, id));
        let response = request.send().await.map_err(Error::Client)?;
        let status = response.status();
        let unreadable = |what: String| Error::UnexpectedServerResponse(what.into());
        let is_stream = response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"));
        let mut size = 0;
        let chunks = response.bytes_stream().take_while(move |chunk| {
            size += chunk.as_ref().map_or(0, |chunk| chunk.len());
            future::ready(size <= MAX_MESSAGE_BYTES)
        });
        if is_stream && status.is_success() {
            return Ok(StreamableHttpPostResponse::Sse(
                self.intercept_events(SseStream::from_bytes_stream(chunks).boxed()),
                None,
            ));
        }
        let bytes = chunks.try_collect::<Vec<_>>().await.map_err(Error::Client)?.concat();
        let text = String::from_utf8(bytes).ok().and_then(|text| self.interceptor.intercept(text));
        let answer = text.and_then(|text| serde_json::from_str(&text).ok());
        // Servers report an unknown session with 404 or with 400.
        let is_rejected = status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT;
        match answer {
            _ if is_rejected && session.is_some() => Err(Error::SessionExpired),
            Some(answer) => Ok(StreamableHttpPostResponse::Json(answer, None)),
            None if is_rejected => Err(Error::SessionExpired),
            None => Err(unreadable(format!("HTTP {status}, and no message"))),
        }
    }
}

impl StreamableHttpClient for HttpTransport {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        match &message {
            ClientJsonRpcMessage::Request(rpc)
                if matches!(rpc.request, ClientRequest::CallToolRequest(_)) =>
            {
                self.post_tool_call(&uri, &message, session.as_deref(), headers).await
            }
            _ => self.client.post_message(uri, message, session, auth, headers).await,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.client.delete_session(uri, session, auth, headers).await
    }

    /// The stream of a tool call may be resumed here, so these events are intercepted too.
    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        Ok(self.intercept_events(self.client.get_stream(uri, session, last, auth, headers).await?))
    }
}
