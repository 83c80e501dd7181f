//! The MCP methods that the gate serves. A client can list tools, call them, and subscribe to
//! changes in the list.

use std::sync::Arc;

use axum::http::request::Parts;
use countersign_gate::{Caller, Gate};
use countersign_runtime::Error;
use futures_util::{Stream, StreamExt, stream};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, ErrorCode, Implementation,
    ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
    SubscriptionFilter,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::request::McpRequest;
use super::{result, tool_call};
use crate::http::Problem;

const INSTRUCTIONS: &str = "These tools pass through Countersign, which may deny a call or ask a \
    person about it. Such a result says what to do next.";

/// The MCP server. It has no state, since each request carries an `McpRequest`.
pub struct McpHandler;

fn mcp_request(context: &RequestContext<RoleServer>) -> Result<Arc<McpRequest>, ErrorData> {
    let request = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
    request.cloned().ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
}

/// Converts an error of the gate to a JSON-RPC error.
pub fn to_mcp_error(error: Error) -> ErrorData {
    let Problem { status, detail } = error.into();
    let code = if status.is_client_error() {
        ErrorCode::INVALID_REQUEST
    } else {
        ErrorCode::INTERNAL_ERROR
    };
    ErrorData::new(code, detail, None)
}

impl ServerHandler for McpHandler {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build();
        ServerConfig::new(tools)
            .with_server_info(Implementation::new("countersign", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            return Err(ErrorData::invalid_params("the list has one page, and no cursor", None));
        }
        let request = mcp_request(&context)?;
        let tools =
            request.gate.runs.list_mcp_tools(&request.caller).await.map_err(to_mcp_error)?;
        let tools = serde_json::from_value(tools.into())
            .map_err(|error| to_mcp_error(Error::Internal(error.to_string())))?;
        let mut listing = ListToolsResult::with_all_items(tools);
        (listing.ttl_ms, listing.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(listing)
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let request = mcp_request(&context)?;
        let tool = call.name.to_string();
        let calling = Box::pin(tool_call::run(&request, call, &context));
        let answer = request.memory.scope(calling).await.map_err(to_mcp_error)?;
        let is_2026_protocol = context
            .protocol_version()
            .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        result::from_answer(&request, &tool, answer, is_2026_protocol).await.map(Into::into)
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let request = mcp_request(subscription.request_context())?;
        let changes = tool_changes(request.gate.clone(), request.caller.clone())
            .await
            .map_err(to_mcp_error)?;
        let sink = subscription.sink();
        // The sink drops these notifications if the client did not subscribe to them.
        let notify = async |()| drop(sink.notify_tool_list_changed().await);
        changes.take_until(subscription.cancelled()).for_each(notify).await;
        Ok(())
    }
}

/// Returns a stream that yields whenever the caller's list of tools changes. The stream ends when
/// the gate closes or the tools cannot be listed, as after the token is revoked.
pub async fn tool_changes(gate: Gate, caller: Caller) -> Result<impl Stream<Item = ()>, Error> {
    let changes = gate.signals.watch_tools(&caller)?;
    let known = gate.runs.list_mcp_tools(&caller).await?;
    let next = async |(gate, caller, mut changes, known): (
        Gate,
        Caller,
        tokio::sync::watch::Receiver<()>,
        _,
    )| loop {
        tokio::select! {
            changed = changes.changed() => changed.ok()?,
            () = gate.signals.closed() => return None,
        }
        let tools = gate.runs.list_mcp_tools(&caller).await.ok()?;
        if tools != known {
            return Some(((), (gate, caller, changes, tools)));
        }
    };
    Ok(stream::unfold((gate, caller, changes, known), next))
}
