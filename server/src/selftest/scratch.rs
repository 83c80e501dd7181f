//! A gate in a temporary folder, on loopback, with a service of its own beside it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use countersign_gate::{Answer, Clock, Gate, Settings};
use countersign_types::Tenant;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;
use url::Url;

use crate::client::Client;
use crate::config::Config;
use crate::server::{self, Server};

pub(super) struct Scratch {
    pub gate: Gate,
    pub address: Url,
    /// How many payments the service has taken.
    pub payments: Arc<AtomicUsize>,
    _tasks: JoinSet<()>,
    folder: TempDir,
}

pub(super) fn tenant() -> Tenant {
    Tenant::new(Tenant::DEFAULT)
}

impl Scratch {
    /// `adjust` has the last word on its settings.
    pub async fn start(policy: &str, adjust: impl FnOnce(&mut Settings)) -> Result<Self> {
        let listen = async || server::listen((Ipv4Addr::LOCALHOST, 0).into()).await;
        let (listener, beside, folder) = (
            listen().await?,
            listen().await?,
            tempfile::Builder::new().prefix("countersign-selftest-").tempdir()?,
        );
        let (address, service): (SocketAddr, _) = (listener.local_addr()?, beside.local_addr()?);
        fs::create_dir_all(folder.path().join("repo/guarded"))?;
        fs::write(folder.path().join("policy.toml"), policy)?;
        let text = format!("listen = '{address}'\n")
            + &format!(include_str!("config.template"), service = service);
        let mut config = Config::parse(&folder.path().join("countersign.toml"), &text)?;
        adjust(&mut config.settings);
        let server = Server::prepare(&config, Clock::system()).await?;

        let (gate, payments, mut tasks) =
            (server.gate.clone(), Arc::new(AtomicUsize::new(0)), JoinSet::new());
        let router = services(Arc::clone(&payments));
        tasks.spawn(async move { drop(axum::serve(beside, router).await) });
        tasks.spawn(async move { drop(server.run(listener, std::future::pending()).await) });
        Ok(Self {
            gate,
            address: format!("http://{address}").parse()?,
            payments,
            _tasks: tasks,
            folder,
        })
    }

    pub fn file(&self, path: &str) -> PathBuf {
        self.folder.path().join("repo").join(path)
    }

    pub async fn agent(&self, name: &str, role: &str) -> Result<Agent> {
        Ok(Agent(Client::new(
            &self.address,
            self.gate.add_agent(&tenant(), name, role, None).await?,
        )?))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.gate.close();
    }
}

/// A payment is taken, and its answer lost. The reviewer passes what is not to `stall`.
fn services(payments: Arc<AtomicUsize>) -> Router {
    let pay =
        async move || (payments.fetch_add(1, Ordering::Relaxed), StatusCode::GATEWAY_TIMEOUT).1;
    let review = async |Json(question): Json<Value>| match question.pointer("/args/stall") {
        Some(_) => std::future::pending().await,
        None => Json(json!({ "verdict": "pass", "evidence": "It is the control" })),
    };
    Router::new().route("/pay", post(pay)).route("/review", post(review))
}

pub(super) struct Agent(pub Client);

impl Agent {
    pub async fn propose(&self, tool: &str, args: &Value) -> Result<Answer> {
        self.0.ask(self.0.post("v1/actions", &json!({ "tool": tool, "args": args }))).await
    }

    pub async fn commit(&self, action: &Answer, args: &Value) -> Result<Answer> {
        let body = json!({ "envelope_hash": action.envelope_hash, "args": args });
        self.0.ask(self.0.post(&format!("v1/actions/{}/commit", action.id), &body)).await
    }
}
