//! One connection to an upstream server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_core::json;
use countersign_core::policy::ToolDefinitions;
use countersign_types::ToolName;
use parking_lot::{Mutex, RwLock};
use rmcp::ClientHandler;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, Implementation, ListToolsRequest,
    PaginatedRequestParams, ProgressNotificationParam, ServerResult, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, Peer, RoleClient, RunningServiceCancellationToken};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::McpTransport;
use super::interceptor::Interceptor;

/// The time limit for starting a server. Long enough for a launcher such as `npx` to download its
/// package.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TOOLS: usize = 2000;
const MAX_LISTING_BYTES: usize = 8 << 20;

/// A progress notification from an upstream server.
pub type Progress = ProgressNotificationParam;

/// An open connection to an upstream server, and the tools that the server last listed.
pub(super) struct UpstreamSession {
    pub peer: Peer<RoleClient>,
    pub interceptor: Arc<Interceptor>,
    connector: String,
    tools: RwLock<ToolDefinitions>,
    is_broken: AtomicBool,
    running: Mutex<Option<(RunningServiceCancellationToken, JoinHandle<()>)>>,
}

/// Handles notifications from the server.
///
/// The gate declares no client capability, so the server cannot ask for roots, sampling or forms.
#[derive(Clone)]
struct UpstreamHandler {
    changed: Arc<Notify>,
}

impl ClientHandler for UpstreamHandler {
    fn get_info(&self) -> ClientConfig {
        let client = Implementation::new("countersign", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), client)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changed.notify_one();
    }
}

impl UpstreamSession {
    /// Connects and lists the server's tools. `changed` is notified when they may have changed, or
    /// the server stops.
    pub async fn open(
        connector: &str,
        transport: &McpTransport,
        changed: &Arc<Notify>,
    ) -> Result<Arc<Self>, String> {
        let handler = UpstreamHandler { changed: Arc::clone(changed) };
        let interceptor = Arc::default();
        let service = tokio::time::timeout(
            START_TIMEOUT,
            transport.connect(connector, handler, &interceptor),
        );
        let service = service.await.map_err(|_| "the server did not start within 60 seconds")??;
        let peer = service.peer().clone();
        let stop = service.cancellation_token();
        let changed = Arc::clone(changed);
        let watching = tokio::spawn(watch_tools(peer.clone(), Arc::clone(&changed)));
        let waiting = tokio::spawn(async move {
            drop(service.waiting().await);
            watching.abort();
            changed.notify_one();
        });
        let session = Self {
            peer,
            interceptor,
            connector: connector.to_owned(),
            tools: RwLock::default(),
            is_broken: AtomicBool::new(false),
            running: Mutex::new(Some((stop, waiting))),
        };
        session.refresh_tools().await?;
        Ok(Arc::new(session))
    }

    pub fn is_alive(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && !self.peer.is_transport_closed()
    }

    /// Marks the session as broken. Calls in progress continue, and later calls open a new session.
    pub fn mark_broken(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub async fn close(&self) {
        let running = self.running.lock().take();
        if let Some((stop, waiting)) = running {
            stop.cancel();
            drop(waiting.await);
        }
    }

    pub fn tools(&self) -> ToolDefinitions {
        self.tools.read().clone()
    }

    /// Returns whether the server still defines the tool `name` exactly as it was `accepted`.
    pub fn offers(&self, name: &str, accepted: Option<&Value>) -> bool {
        accepted.is_some() && self.tools.read().get(name) == accepted
    }

    /// Lists the server's tools again, and remembers them. A failure marks the session as broken.
    pub async fn refresh_tools(&self) -> Result<ToolDefinitions, String> {
        let listed = tokio::time::timeout(LIST_TIMEOUT, self.fetch_tools()).await;
        let listed =
            listed.unwrap_or_else(|_| Err("the server did not list its tools in time".to_owned()));
        let tools = listed.inspect_err(|_| self.mark_broken())?;
        self.tools.write().clone_from(&tools);
        Ok(tools)
    }

    /// Fetches every page of the list of tools. Avoids `rmcp`'s own helper, which answers from a
    /// cache.
    async fn fetch_tools(&self) -> Result<ToolDefinitions, String> {
        let mut tools = ToolDefinitions::new();
        let mut cursor = None;
        let mut bytes = 0;
        loop {
            let page = PaginatedRequestParams::default().with_cursor(cursor);
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page));
            let page = match self.peer.send_request(request).await {
                Ok(ServerResult::ListToolsResult(page)) => page,
                Ok(_) => return Err("the server's list of tools cannot be read".to_owned()),
                Err(error) => return Err(format!("the server does not list its tools: {error}")),
            };
            for tool in page.tools {
                let name = String::from(ToolName::new(&self.connector, &tool.name));
                let text = json::text(&tool);
                bytes += text.get().len();
                let definition = json::parse(text.get().as_bytes()).map_err(|error| {
                    format!("the server's tool `{}` cannot be read: {error}", tool.name)
                })?;
                if tools.insert(name, definition).is_some() {
                    return Err(format!("the server lists two tools named `{}`", tool.name));
                }
            }
            if tools.len() > MAX_TOOLS || bytes > MAX_LISTING_BYTES {
                return Err("the server lists more than 2,000 tools, or 8 MiB".to_owned());
            }
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(tools);
            }
        }
    }
}

impl Drop for UpstreamSession {
    fn drop(&mut self) {
        if let Some((stop, _)) = self.running.get_mut().take() {
            stop.cancel();
        }
    }
}

/// Subscribes to changes of the server's tools. From protocol version 2026-07-28 on, a server
/// announces them only to subscribers.
async fn watch_tools(peer: Peer<RoleClient>, changed: Arc<Notify>) {
    let is_newer = |version: &str| version >= rmcp::model::ProtocolVersion::V_2026_07_28.as_str();
    if peer.peer_info().is_some_and(|info| is_newer(info.protocol_version.as_str()))
        && let Ok(mut changes) =
            peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
    {
        while let Ok(Some(_)) = changes.next().await {
            changed.notify_one();
        }
    }
}
