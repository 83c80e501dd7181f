//! Sends one tool call to the upstream server, exactly once.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::json;
use countersign_core::trace::TraceContext;
use countersign_types::Class;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, ErrorCode, RequestMetaObject,
    ServerResult,
};
use rmcp::service::{PeerRequestOptions, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde_json::json;

use super::UpstreamSession;
use crate::{Outcome, Plan, PreviewContext, ProgressRelay};

/// A tool call that is ready to be sent.
pub(super) struct UpstreamCall {
    session: Arc<UpstreamSession>,
    params: CallToolRequestParams,
    relay: ProgressRelay,
    timeout: Duration,
    is_read: bool,
}

impl UpstreamCall {
    pub fn new(
        session: Arc<UpstreamSession>,
        context: &PreviewContext<'_>,
        timeout: Duration,
    ) -> Self {
        let params = CallToolRequestParams::new(context.verb().to_owned())
            .with_arguments(context.call.args.as_object().cloned().unwrap_or_default());
        let is_read = context.analysis.class() == Class::Read;
        Self { session, params, relay: context.relay.clone(), timeout, is_read }
    }

    /// Returns a plan that sends the call, and has no preview.
    pub fn into_plan(self) -> Plan {
        Plan::from_effect(|execution| self.send(execution.trace))
    }

    pub async fn send(self, trace: Option<TraceContext>) -> Outcome {
        let Self { session, params, relay, timeout, is_read } = self;
        let inconclusive = |cause: &str| match is_read {
            true => Outcome::Failed(cause.to_owned()),
            false => Outcome::Unknown(cause.to_owned()),
        };
        let not_accepted =
            || Outcome::Failed("the upstream server did not accept the call; try again".to_owned());
        let wants_input = || {
            Outcome::Failed(
                "the upstream server asks for input, which the gate does not pass on".to_owned(),
            )
        };
        if session.peer.is_transport_closed() {
            return not_accepted();
        }
        let mut meta = RequestMetaObject::new();
        if let Some(TraceContext { parent, state }) = trace {
            meta.set_traceparent(parent);
            state.into_iter().for_each(|state| meta.set_tracestate(state));
        }
        let options = PeerRequestOptions::with_timeout(timeout).with_meta(meta);
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        let mut pending = session.interceptor.begin_call();
        let garbled = session.interceptor.malformed_message.notified();
        let exchange = async {
            let sent = session.peer.send_request_with_option(request, options).await?;
            relay
                .progress
                .into_iter()
                .for_each(|sender| pending.listen(sent.progress_token.clone(), sender));
            let id = sent.id.clone();
            sent.await_response().await.map(|read| (pending.take_result(&id), read))
        };
        let answer = tokio::select! {
            biased;
            answer = exchange => answer,
            () = garbled => Err(ServiceError::UnexpectedResponse),
        };
        match answer {
            Ok((Some((result, true)), _)) => Outcome::TargetError(result),
            Ok((Some((result, false)), _)) => Outcome::Succeeded(result),
            Ok((None, ServerResult::CallToolResult(_) | ServerResult::EmptyResult(_))) => {
                Outcome::success(&json!({ "content": [] }))
            }
            Ok((None, ServerResult::InputRequiredResult(_))) => wants_input(),
            Ok(_) | Err(ServiceError::UnexpectedResponse) => {
                inconclusive("the upstream server's answer cannot be read")
            }
            Err(ServiceError::McpError(error))
                if error.code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY =>
            {
                wants_input()
            }
            Err(ServiceError::McpError(error)) => {
                Outcome::TargetError(json::text(&json!({ "error": error })))
            }
            Err(ServiceError::Timeout { .. }) => {
                inconclusive("the upstream server did not answer in time")
            }
            Err(error) => {
                session.mark_broken();
                if was_not_accepted(&error) {
                    not_accepted()
                } else {
                    inconclusive("the upstream server stopped, or sent over 32 MiB")
                }
            }
        }
    }
}

/// Returns whether `error` proves that the server did not act on the request.
fn was_not_accepted(error: &ServiceError) -> bool {
    use StreamableHttpError::*;
    let ServiceError::TransportSend(sending) = error else { return false };
    match sending.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(Client(error)) => error.is_connect(),
        Some(SessionExpired | AuthRequired(_) | InsufficientScope(_)) => true,
        _ => false,
    }
}
