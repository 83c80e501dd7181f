//! The `mcp` connector, which offers the tools of another MCP server. That upstream server is a
//! child process or a URL.

mod call;
mod files;
mod http;
mod interceptor;
mod session;
mod stdio;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::policy::{ConnectorInfo, ConnectorTools, Denial, ToolDefinitions};
use countersign_core::resource::NormalizedPath;
use countersign_disk::restore::WholeDisk;
use countersign_types::Reason;
use serde_json::Value;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use self::call::UpstreamCall;
pub use self::session::Progress;
use self::session::UpstreamSession;
pub use self::transport::McpTransport;
use crate::{Connector, ConnectorError, ExecutedAction, Plan, PreviewContext, restore};

/// How long after a failed start calls fail without trying to start the server again.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The configuration of an `mcp` connector.
#[derive(Clone, Debug)]
pub struct McpSettings {
    pub transport: McpTransport,
    /// The folder from which the server resolves relative paths.
    pub root: Option<NormalizedPath>,
    /// The time limit for one call.
    pub timeout: Duration,
}

/// The connector for one upstream MCP server.
pub struct McpConnector {
    name: String,
    settings: McpSettings,
    state: Mutex<ConnectionState>,
    /// Notified when the server stops, or when its tools may have changed.
    pub changed: Arc<Notify>,
}

/// The state of the connection to the upstream server.
#[derive(Default)]
enum ConnectionState {
    #[default]
    Idle,
    Up(Arc<UpstreamSession>),
    /// The last attempt to connect failed, at this time and for this reason.
    Down(Instant, String),
}

/// Starts a server, returns its tools as the connector `name` would offer them, and stops it.
pub async fn list_tools(name: &str, settings: McpSettings) -> Result<ToolDefinitions, String> {
    let upstream = McpConnector::new(name, settings);
    let tools = upstream.fetch_tools().await;
    upstream.stop().await;
    tools
}

impl McpConnector {
    pub fn new(name: &str, settings: McpSettings) -> Self {
        Self { name: name.to_owned(), settings, state: Mutex::default(), changed: Arc::default() }
    }

    /// Fetches the server's current tools, and starts the server if necessary. The error is meant
    /// for the operator.
    pub async fn fetch_tools(&self) -> Result<ToolDefinitions, String> {
        match self.connect().await? {
            (session, true) => Ok(session.tools()),
            (session, false) => match session.refresh_tools().await {
                Ok(tools) => Ok(tools),
                // A server at a URL may have restarted and lost the session, so open a new one.
                Err(_) => Ok(self.connect().await?.0.tools()),
            },
        }
    }

    /// Closes the session, if there is one. A child process is stopped.
    pub async fn stop(&self) {
        if let ConnectionState::Up(session) = std::mem::take(&mut *self.state.lock().await) {
            session.close().await;
        }
    }

    /// Returns a live session, and whether it has just been opened.
    async fn connect(&self) -> Result<(Arc<UpstreamSession>, bool), String> {
        let mut state = self.state.lock().await;
        match &*state {
            ConnectionState::Up(session) if session.is_alive() => {
                return Ok((Arc::clone(session), false));
            }
            ConnectionState::Down(at, why) if at.elapsed() < RESTART_DELAY => {
                return Err(why.clone());
            }
            _ => *state = ConnectionState::Idle,
        }
        let opened =
            UpstreamSession::open(&self.name, &self.settings.transport, &self.changed).await;
        let opened = opened.map_err(|why| self.settings.transport.redact(&why));
        *state = match &opened {
            Ok(session) => ConnectionState::Up(Arc::clone(session)),
            Err(why) => ConnectionState::Down(Instant::now(), why.clone()),
        };
        opened.map(|session| (session, true))
    }
}

#[async_trait]
impl Connector for McpConnector {
    fn describe(&self) -> ConnectorInfo {
        let McpSettings { transport, root, .. } = &self.settings;
        let target = format!(
            "mcp:{}:{}",
            transport.target(),
            root.as_ref().map_or("", NormalizedPath::as_str)
        );
        ConnectorInfo { target, root: root.clone(), tools: ConnectorTools::Upstream(None) }
    }

    async fn preview(&self, context: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let down = |_| {
            ConnectorError::Failed(
                "the upstream server does not answer; the gate's log has the cause".into(),
            )
        };
        // A server need not announce that its tools changed, so list them again before executing an
        // approved action.
        if context.approved.is_some() {
            self.fetch_tools().await.map_err(down)?;
        }
        let (session, _) = self.connect().await.map_err(down)?;
        if !session.offers(context.call.tool, context.tool.definition.as_ref()) {
            self.changed.notify_one();
            let why =
                format!("the upstream does not offer `{}` as it was accepted", context.call.tool);
            return Err(ConnectorError::Denied(Denial::new(Reason::UnknownTool, why)));
        }
        let call = UpstreamCall::new(session, context, self.settings.timeout);
        // A child process works on the gate's disk. A server at a URL is assumed to do so only if
        // it has a root.
        match (&self.settings.transport, &self.settings.root) {
            (McpTransport::Url { .. }, None) => Ok(call.into_plan()),
            (McpTransport::Command { folder, .. }, None) => {
                files::authorize_relative_paths(folder, context)?;
                files::plan(context, call)
            }
            (_, Some(_)) => files::plan(context, call),
        }
    }

    /// Only changes to files can be undone, and the gate restores those itself.
    async fn preview_undo(
        &self,
        _: &mut PreviewContext<'_>,
        executed: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        restore::plan(WholeDisk, executed.undo_recipe()?, executed).await
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        self.fetch_tools().await.map(drop).map_err(ConnectorError::Failed)
    }

    async fn reconcile(&self, _: &ExecutedAction<'_>) -> Option<bool> {
        None
    }

    /// Returns the structured content, unless that only wraps the text. Text that is valid JSON is
    /// parsed.
    fn lookup_value(&self, mut result: Value) -> Value {
        let text = match result.get("content").and_then(Value::as_array).map(Vec::as_slice) {
            Some([block]) => block.get("text").cloned(),
            _ => None,
        };
        let parsed = text.as_ref().and_then(Value::as_str).map(str::as_bytes);
        let parsed = parsed.and_then(|text| countersign_core::json::parse(text).ok());
        match result.get_mut("structuredContent").map(Value::take) {
            Some(Value::Object(members)) if members.values().eq(&text) => parsed
                .filter(|value| value.is_object() || value.is_array())
                .unwrap_or(members.into()),
            structured => structured.or(parsed).or(text).unwrap_or(result),
        }
    }
}
