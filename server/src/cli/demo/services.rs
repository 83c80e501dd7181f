//! The demo's customer database, refund service and repository.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::{Path as UrlPath, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// The refunds that have been made, by idempotency key.
type Refunds = Arc<Mutex<HashMap<String, Value>>>;

pub fn create_database(file: &Path) -> Result<()> {
    Ok(rusqlite::Connection::open(file)?.execute_batch(include_str!("customers.sql"))?)
}

/// Starts the refund service, which runs until the demo ends. Returns its address.
pub async fn start_refunds() -> Result<SocketAddr> {
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let order = async |UrlPath(id): UrlPath<u32>| {
        Json(json!({ "id": id, "item": "Standing desk", "paid": 640, "currency": "EUR" }))
    };
    let cancel = async |State(refunds): State<Refunds>, UrlPath(id): UrlPath<String>| {
        refunds.lock().remove(&id).map(Json).ok_or(StatusCode::NOT_FOUND)
    };
    let router =
        Router::new().route("/orders/{id}", get(order)).route("/orders/{id}/refunds", post(refund));
    let router = router.route("/refunds/{id}/cancel", post(cancel)).with_state(Refunds::default());
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

async fn refund(
    State(refunds): State<Refunds>,
    UrlPath(order): UrlPath<u32>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let key = headers
        .get("idempotency-key")
        .and_then(|key| key.to_str().ok())
        .ok_or(StatusCode::BAD_REQUEST)?;
    let new = json!({ "id": key, "order": order, "amount": body.get("amount") });
    Ok(Json(refunds.lock().entry(key.to_owned()).or_insert(new).clone()))
}

/// Creates a repository with two commits that its remote does not have yet.
pub fn create_repository(folder: &Path) -> Result<()> {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir(folder);
        git.args(["-c", "user.name=releaser", "-c", "user.email=releaser@example.com"])
            .args(arguments);
        let output = git.output().context("the demo needs git")?;
        ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    let commit = |file: &str, text: &str, message| {
        std::fs::write(folder.join("storefront").join(file), text)?;
        git(&["-C", "storefront", "add", "."])
            .and_then(|()| git(&["-C", "storefront", "commit", "-m", message]))
    };
    git(&["init", "--bare", "-b", "main", "origin.git"])?;
    git(&["init", "-b", "main", "storefront"])?;
    commit("pay.sh", "#!/bin/sh\ncharge \"$1\"\n", "Take payments")?;
    git(&["-C", "storefront", "push", "../origin.git", "main"])?;
    commit(
        "pay.sh",
        "#!/bin/sh\nfor attempt in 1 2 3; do\n    charge \"$1\" && exit 0\ndone\nexit 1\n",
        "Retry a failed payment",
    )?;
    commit("VERSION", "1.4.0\n", "Release 1.4.0")
}
