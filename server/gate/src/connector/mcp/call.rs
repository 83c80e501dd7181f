//! Sends one call upstream, once.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::json;
use countersign_core::trace::Trace;
use countersign_types::Class;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, ErrorCode, RequestMetaObject,
    ServerResult,
};
use rmcp::service::{PeerRequestOptions, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde_json::json;

use super::Session;
use crate::connector::{Order, Outcome, Plan, Relay};

pub(super) struct Call {
    session: Arc<Session>,
    params: CallToolRequestParams,
    relay: Relay,
    timeout: Duration,
    is_read: bool,
}

impl Call {
    pub fn new(session: Arc<Session>, order: &Order<'_>, timeout: Duration) -> Self {
        let params = CallToolRequestParams::new(order.verb().to_owned())
            .with_arguments(order.call.args.as_object().cloned().unwrap_or_default());
        let is_read = order.reading.class() == Class::Read;
        Self { session, params, relay: order.relay.clone(), timeout, is_read }
    }

    pub fn plan(self) -> Plan {
        Plan::unmeasured(|execution| self.send(execution.trace))
    }

    pub async fn send(self, trace: Option<Trace>) -> Outcome {
        let Self { session, params, relay, timeout, is_read } = self;
        let lost = |cause: &str| match is_read {
            true => Outcome::Failed(cause.to_owned()),
            false => Outcome::Unknown(cause.to_owned()),
        };
        let not_taken =
            || Outcome::Failed("its server did not take the call; try again".to_owned());
        let wants_input = || {
            Outcome::Failed("its server asks for input, which the gate does not pass on".to_owned())
        };
        if session.peer.is_transport_closed() {
            return not_taken();
        }
        let mut meta = RequestMetaObject::new();
        if let Some(Trace { parent, state }) = trace {
            meta.set_traceparent(parent);
            state.into_iter().for_each(|state| meta.set_tracestate(state));
        }
        let options = PeerRequestOptions::with_timeout(timeout).with_meta(meta);
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        let (mut expecting, garbled) = (session.tap.expect(), session.tap.garbled.notified());
        let exchange = async {
            let sent = session.peer.send_request_with_option(request, options).await?;
            relay
                .progress
                .into_iter()
                .for_each(|it| expecting.listen(sent.progress_token.clone(), it));
            let id = sent.id.clone();
            sent.await_response().await.map(|read| (expecting.result(&id), read))
        };
        let answer = tokio::select! {
            biased;
            answer = exchange => answer,
            () = garbled => Err(ServiceError::UnexpectedResponse),
        };
        match answer {
            Ok((Some((result, true)), _)) => Outcome::Erred(result),
            Ok((Some((result, false)), _)) => Outcome::Succeeded(result),
            Ok((None, ServerResult::CallToolResult(_) | ServerResult::EmptyResult(_))) => {
                Outcome::success(&json!({ "content": [] }))
            }
            Ok((None, ServerResult::InputRequiredResult(_))) => wants_input(),
            Ok(_) | Err(ServiceError::UnexpectedResponse) => {
                lost("its server's answer cannot be read")
            }
            Err(ServiceError::McpError(error))
                if error.code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY =>
            {
                wants_input()
            }
            Err(ServiceError::McpError(error)) => {
                Outcome::Erred(json::text(&json!({ "error": error })))
            }
            Err(ServiceError::Timeout { .. }) => lost("its server did not answer in time"),
            Err(error) => {
                session.retire();
                if was_not_taken(&error) {
                    not_taken()
                } else {
                    lost("its server stopped, or sent over 32 MiB")
                }
            }
        }
    }
}

/// Whether the failure shows that the server did not act on the request.
fn was_not_taken(error: &ServiceError) -> bool {
    use StreamableHttpError::*;
    let ServiceError::TransportSend(sending) = error else { return false };
    match sending.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(Client(error)) => error.is_connect(),
        Some(SessionExpired | AuthRequired(_) | InsufficientScope(_)) => true,
        _ => false,
    }
}
