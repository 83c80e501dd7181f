//! A throwaway gate in a temporary folder, on loopback, with a mock service for it to call.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use countersign_agent::client::Client;
use countersign_gate::{Gate, Settings};
use countersign_protocol::Answer;
use countersign_runtime::Clock;
use countersign_types::Tenant;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;
use url::Url;

use crate::config::Config;
use crate::server::{self, Server};

/// A running throwaway gate, which stops when it is dropped.
pub(super) struct ScratchGate {
    pub gate: Gate,
    pub address: Url,
    /// How many payments the mock service has received.
    pub payments: Arc<AtomicUsize>,
    _tasks: JoinSet<()>,
    folder: TempDir,
}

pub(super) fn default_tenant() -> Tenant {
    Tenant::new(Tenant::DEFAULT)
}

impl ScratchGate {
    /// Starts a gate with `policy`. `adjust` may change its settings first.
    pub async fn start(policy: &str, adjust: impl FnOnce(&mut Settings)) -> Result<Self> {
        let listen = async || server::listen((Ipv4Addr::LOCALHOST, 0).into()).await;
        let listener = listen().await?;
        let service_listener = listen().await?;
        let folder = tempfile::Builder::new().prefix("countersign-selftest-").tempdir()?;
        let address: SocketAddr = listener.local_addr()?;
        let service = service_listener.local_addr()?;
        fs::create_dir_all(folder.path().join("repo/guarded"))?;
        fs::write(folder.path().join("policy.toml"), policy)?;
        let text = format!("listen = '{address}'\n")
            + &format!(include_str!("config.template"), service = service);
        let mut config = Config::parse(&folder.path().join("countersign.toml"), &text)?;
        adjust(&mut config.settings);
        let server = Server::prepare(&config, Clock::system()).await?;

        let gate = server.gate.clone();
        let payments = Arc::new(AtomicUsize::new(0));
        let mut tasks = JoinSet::new();
        let router = mock_service(Arc::clone(&payments));
        tasks.spawn(async move { drop(axum::serve(service_listener, router).await) });
        tasks.spawn(async move { drop(server.run(listener, std::future::pending()).await) });
        Ok(Self {
            gate,
            address: format!("http://{address}").parse()?,
            payments,
            _tasks: tasks,
            folder,
        })
    }

    pub fn repo_path(&self, path: &str) -> PathBuf {
        self.folder.path().join("repo").join(path)
    }

    pub async fn add_agent(&self, name: &str, role: &str) -> Result<ScratchAgent> {
        Ok(ScratchAgent(Client::new(
            &self.address,
            self.gate.admin.add_agent(&default_tenant(), name, role, None).await?,
        )?))
    }
}

impl Drop for ScratchGate {
    fn drop(&mut self) {
        self.gate.signals.close();
    }
}

/// Returns the mock service. `/pay` takes a payment and then reports a time-out. `/review` passes
/// every call, but never answers one with a `stall` argument.
fn mock_service(payments: Arc<AtomicUsize>) -> Router {
    let pay = async move || {
        payments.fetch_add(1, Ordering::Relaxed);
        StatusCode::GATEWAY_TIMEOUT
    };
    let review = async |Json(question): Json<Value>| match question.pointer("/args/stall") {
        Some(_) => std::future::pending().await,
        None => Json(json!({ "verdict": "pass", "evidence": "It is the control" })),
    };
    Router::new().route("/pay", post(pay)).route("/review", post(review))
}

/// An agent of the scratch gate.
pub(super) struct ScratchAgent(pub Client);

impl ScratchAgent {
    pub async fn propose(&self, tool: &str, args: &Value) -> Result<Answer> {
        self.0.fetch(self.0.post("v1/actions", &json!({ "tool": tool, "args": args }))).await
    }

    pub async fn commit(&self, action: &Answer, args: &Value) -> Result<Answer> {
        let body = json!({ "envelope_hash": action.envelope_hash, "args": args });
        self.0.fetch(self.0.post(&format!("v1/actions/{}/commit", action.id), &body)).await
    }
}
