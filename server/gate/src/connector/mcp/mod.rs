//! The `mcp` connector: another server's tools, reached by command or by URL.

mod call;
mod files;
mod pipe;
mod remote;
mod session;
mod tap;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::policy::{Definitions, Denial, Offer, Tools};
use countersign_core::resource::Location;
use countersign_disk::restore::WholeDisk;
use countersign_types::Reason;
use serde_json::Value;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use self::call::Call;
pub use self::session::Progress;
use self::session::Session;
pub use self::transport::Transport;
use super::{Connector, Fault, Order, Past, Plan, restoring};

/// Calls do not try to start a server that has only just failed to.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct McpSettings {
    pub transport: Transport,
    /// The folder that the server takes relative paths from.
    pub root: Option<Location>,
    /// For one call.
    pub timeout: Duration,
}

pub(crate) struct Mcp {
    name: String,
    settings: McpSettings,
    link: Mutex<Link>,
    /// The server has stopped, or its tools may have changed.
    pub news: Arc<Notify>,
}

#[derive(Default)]
enum Link {
    #[default]
    Idle,
    Up(Arc<Session>),
    Down(Instant, String),
}

/// Starts a server, takes its tools as connector `name` would offer them, and stops it.
pub async fn list_tools(name: &str, settings: McpSettings) -> Result<Definitions, String> {
    let upstream = Mcp::new(name, settings);
    let tools = upstream.list().await;
    upstream.stop().await;
    tools
}

impl Mcp {
    pub fn new(name: &str, settings: McpSettings) -> Self {
        Self { name: name.to_owned(), settings, link: Mutex::default(), news: Arc::default() }
    }

    /// The server's tools as they are now. It is started if need be. The error is for the operator.
    pub async fn list(&self) -> Result<Definitions, String> {
        match self.session().await? {
            (session, true) => Ok(session.tools()),
            (session, false) => match session.list().await {
                Ok(tools) => Ok(tools),
                // A server at a URL may have restarted, and forgotten us.
                Err(_) => Ok(self.session().await?.0.tools()),
            },
        }
    }

    pub async fn stop(&self) {
        if let Link::Up(session) = std::mem::take(&mut *self.link.lock().await) {
            session.close().await;
        }
    }

    /// A live session, and whether it is new.
    async fn session(&self) -> Result<(Arc<Session>, bool), String> {
        let mut link = self.link.lock().await;
        match &*link {
            Link::Up(session) if session.is_alive() => return Ok((Arc::clone(session), false)),
            Link::Down(at, why) if at.elapsed() < REST_AFTER_FAILURE => return Err(why.clone()),
            _ => *link = Link::Idle,
        }
        let opened = Session::open(&self.name, &self.settings.transport, &self.news).await;
        let opened = opened.map_err(|why| self.settings.transport.redact(&why));
        *link = match &opened {
            Ok(session) => Link::Up(Arc::clone(session)),
            Err(why) => Link::Down(Instant::now(), why.clone()),
        };
        opened.map(|session| (session, true))
    }
}

#[async_trait]
impl Connector for Mcp {
    fn describe(&self) -> Offer {
        let McpSettings { transport, root, .. } = &self.settings;
        let target =
            format!("mcp:{}:{}", transport.target(), root.as_ref().map_or("", Location::as_str));
        Offer { target, root: root.clone(), tools: Tools::Upstream(None) }
    }

    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault> {
        let down =
            |_| Fault::Failed("its server does not answer; the gate's log has the cause".into());
        // A server need not say that it has changed, so an approval is not spent without a look.
        if order.sealed.is_some() {
            self.list().await.map_err(down)?;
        }
        let (session, _) = self.session().await.map_err(down)?;
        if !session.offers(order.call.tool, order.tool.definition.as_ref()) {
            self.news.notify_one();
            let why =
                format!("the upstream does not offer `{}` as it was accepted", order.call.tool);
            return Err(Fault::Denied(Denial::new(Reason::UnknownTool, why)));
        }
        let call = Call::new(session, order, self.settings.timeout);
        // A command works on this disk. A server at a URL does if it has been given a root.
        match (&self.settings.transport, &self.settings.root) {
            (Transport::Url { .. }, None) => Ok(call.plan()),
            (Transport::Command { folder, .. }, None) => {
                files::mention_from(folder, order)?;
                files::measure(order, call)
            }
            (_, Some(_)) => files::measure(order, call),
        }
    }

    /// Only files can be put back, and the gate does that itself.
    async fn compensate(&self, _: &mut Order<'_>, past: &Past<'_>) -> Result<Plan, Fault> {
        restoring::plan(WholeDisk, past.recipe()?, past).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.list().await.map(drop).map_err(Fault::Failed)
    }

    async fn reconcile(&self, _: &Past<'_>) -> Option<bool> {
        None
    }

    /// Structured content, unless it only wraps the text. Text is read as JSON if it is JSON.
    fn as_lookup(&self, mut result: Value) -> Value {
        let text = match result.get("content").and_then(Value::as_array).map(Vec::as_slice) {
            Some([block]) => block.get("text").cloned(),
            _ => None,
        };
        let parsed = text.as_ref().and_then(Value::as_str).map(str::as_bytes);
        let parsed = parsed.and_then(|text| countersign_core::json::parse(text).ok());
        match result.get_mut("structuredContent").map(Value::take) {
            Some(Value::Object(members)) if members.values().eq(&text) => {
                parsed.filter(|it| it.is_object() || it.is_array()).unwrap_or(members.into())
            }
            structured => structured.or(parsed).or(text).unwrap_or(result),
        }
    }
}
