//! One connection to an upstream server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_core::json;
use countersign_core::policy::Definitions;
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

use super::Transport;
use super::tap::Tap;

/// Long enough for a launcher such as `npx` to fetch its package.
const START_WITHIN: Duration = Duration::from_secs(60);
const LIST_WITHIN: Duration = Duration::from_secs(30);
const MAX_TOOLS: usize = 2000;
const MAX_LISTING_BYTES: usize = 8 << 20;

pub type Progress = ProgressNotificationParam;

pub(super) struct Session {
    pub peer: Peer<RoleClient>,
    pub tap: Arc<Tap>,
    connector: String,
    tools: RwLock<Definitions>,
    is_broken: AtomicBool,
    running: Mutex<Option<(RunningServiceCancellationToken, JoinHandle<()>)>>,
}

/// Hears the server. It declares no capability, so the server gets no roots, sampling or forms.
#[derive(Clone)]
struct Ear {
    news: Arc<Notify>,
}

impl ClientHandler for Ear {
    fn get_info(&self) -> ClientConfig {
        let us = Implementation::new("countersign", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), us)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.news.notify_one();
    }
}

impl Session {
    pub async fn open(
        connector: &str,
        transport: &Transport,
        news: &Arc<Notify>,
    ) -> Result<Arc<Self>, String> {
        let (ear, tap) = (Ear { news: Arc::clone(news) }, Arc::default());
        let service = tokio::time::timeout(START_WITHIN, transport.connect(connector, ear, &tap));
        let service = service.await.map_err(|_| "it did not start within 60 seconds")??;
        let (peer, stop, news) =
            (service.peer().clone(), service.cancellation_token(), Arc::clone(news));
        let watching = tokio::spawn(watch(peer.clone(), Arc::clone(&news)));
        let waiting = tokio::spawn(async move {
            drop(service.waiting().await);
            watching.abort();
            news.notify_one();
        });
        let session = Self {
            peer,
            tap,
            connector: connector.to_owned(),
            tools: RwLock::default(),
            is_broken: AtomicBool::new(false),
            running: Mutex::new(Some((stop, waiting))),
        };
        session.list().await?;
        Ok(Arc::new(session))
    }

    pub fn is_alive(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && !self.peer.is_transport_closed()
    }

    /// Calls under way go on, and later ones get a new session.
    pub fn retire(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub async fn close(&self) {
        let running = self.running.lock().take();
        if let Some((stop, waiting)) = running {
            stop.cancel();
            drop(waiting.await);
        }
    }

    pub fn tools(&self) -> Definitions {
        self.tools.read().clone()
    }

    pub fn offers(&self, name: &str, accepted: Option<&Value>) -> bool {
        accepted.is_some() && self.tools.read().get(name) == accepted
    }

    pub async fn list(&self) -> Result<Definitions, String> {
        let listed = tokio::time::timeout(LIST_WITHIN, self.fetch_tools()).await;
        let listed = listed.unwrap_or_else(|_| Err("it did not list its tools in time".to_owned()));
        let tools = listed.inspect_err(|_| self.retire())?;
        self.tools.write().clone_from(&tools);
        Ok(tools)
    }

    /// Not through the library's own helper, which answers from a cache.
    async fn fetch_tools(&self) -> Result<Definitions, String> {
        let (mut tools, mut cursor, mut bytes) = (Definitions::new(), None, 0);
        loop {
            let page = PaginatedRequestParams::default().with_cursor(cursor);
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page));
            let page = match self.peer.send_request(request).await {
                Ok(ServerResult::ListToolsResult(page)) => page,
                Ok(_) => return Err("its list of tools cannot be read".to_owned()),
                Err(error) => return Err(format!("it does not list its tools: {error}")),
            };
            for tool in page.tools {
                let (name, text) = (format!("{}_{}", self.connector, tool.name), json::text(&tool));
                bytes += text.get().len();
                let definition = json::parse(text.get().as_bytes())
                    .map_err(|error| format!("its tool `{}` cannot be read: {error}", tool.name))?;
                if tools.insert(name, definition).is_some() {
                    return Err(format!("it lists two tools named `{}`", tool.name));
                }
            }
            if tools.len() > MAX_TOOLS || bytes > MAX_LISTING_BYTES {
                return Err("it lists more than 2,000 tools, or 8 MiB".to_owned());
            }
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(tools);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some((stop, _)) = self.running.get_mut().take() {
            stop.cancel();
        }
    }
}

/// In the newer era, a server tells of changes only when it is asked to.
async fn watch(peer: Peer<RoleClient>, news: Arc<Notify>) {
    let is_newer = |version: &str| version >= rmcp::model::ProtocolVersion::V_2026_07_28.as_str();
    if peer.peer_info().is_some_and(|info| is_newer(info.protocol_version.as_str()))
        && let Ok(mut changes) =
            peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
    {
        while let Ok(Some(_)) = changes.next().await {
            news.notify_one();
        }
    }
}
