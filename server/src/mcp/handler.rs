//! The methods that the gate serves: tools, and nothing else.

use std::sync::Arc;

use axum::http::request::Parts;
use countersign_gate::{Caller, Error, Gate};
use futures_util::{Stream, StreamExt, stream};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, ErrorCode, Implementation,
    ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
    SubscriptionFilter,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::visit::Visit;
use super::{hold, result};
use crate::http::Problem;

const INSTRUCTIONS: &str = "These tools pass through Countersign, which may deny a call or ask a \
    person about it. Such a result says what to do next.";

pub struct Handler;

fn visit(context: &RequestContext<RoleServer>) -> Result<Arc<Visit>, ErrorData> {
    let visit = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
    visit.cloned().ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
}

pub fn refusal(error: Error) -> ErrorData {
    let Problem { status, detail } = error.into();
    let code = if status.is_client_error() {
        ErrorCode::INVALID_REQUEST
    } else {
        ErrorCode::INTERNAL_ERROR
    };
    ErrorData::new(code, detail, None)
}

impl ServerHandler for Handler {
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
        let visit = visit(&context)?;
        let tools = visit.gate.listing(&visit.caller).await.map_err(refusal)?;
        let tools = serde_json::from_value(tools.into())
            .map_err(|error| refusal(Error::Internal(error.to_string())))?;
        let mut listing = ListToolsResult::with_all_items(tools);
        (listing.ttl_ms, listing.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(listing)
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (visit, tool) = (visit(&context)?, call.name.to_string());
        let calling = Box::pin(hold::call(&visit, call, &context));
        let answer = visit.memory.counting(calling).await.map_err(refusal)?;
        let is_newer = context
            .protocol_version()
            .is_some_and(|it| it.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        result::of(&visit, &tool, answer, is_newer).await.map(Into::into)
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let visit = visit(subscription.request_context())?;
        let changes =
            tool_changes(visit.gate.clone(), visit.caller.clone()).await.map_err(refusal)?;
        let sink = subscription.sink();
        // A client that did not ask for these is not sent them.
        let tell = async |()| drop(sink.notify_tool_list_changed().await);
        changes.take_until(subscription.cancelled()).for_each(tell).await;
        Ok(())
    }
}

/// Yields whenever the caller's own list changes, until its token or the gate ends.
pub async fn tool_changes(gate: Gate, caller: Caller) -> Result<impl Stream<Item = ()>, Error> {
    let news = gate.watch_tools(&caller)?;
    let known = gate.listing(&caller).await?;
    let next = async |(gate, caller, mut news, known): (
        Gate,
        Caller,
        tokio::sync::watch::Receiver<()>,
        _,
    )| loop {
        tokio::select! {
            changed = news.changed() => changed.ok()?,
            () = gate.closed() => return None,
        }
        let tools = gate.listing(&caller).await.ok()?;
        if tools != known {
            return Some(((), (gate, caller, news, tools)));
        }
    };
    Ok(stream::unfold((gate, caller, news, known), next))
}
