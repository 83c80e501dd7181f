//! A week of calls. They really pass through the gate, whose clock starts a week behind and catches up.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use countersign_core::hash::sha256;
use countersign_gate::{Answer, Clock, Gate, Reading};
use countersign_types::{Status, Tenant};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::client::Client;

const HOURS: i64 = 7 * 24;
const HOUR_MILLIS: i64 = 60 * 60 * 1000;
/// The policy has no role `coder2`.
const AGENTS: [(&str, &str); 5] = [
    ("builder", "coder"),
    ("indexer", "reader"),
    ("helpdesk", "support"),
    ("reporter", "support"),
    ("nightly-build", "coder2"),
];

pub struct History {
    /// In milliseconds.
    lag: Arc<AtomicI64>,
}

impl History {
    pub fn new() -> Self {
        Self { lag: Arc::new(AtomicI64::new(HOURS * HOUR_MILLIS)) }
    }

    pub fn clock(&self) -> Clock {
        let (system, lag) = (Clock::system(), Arc::clone(&self.lag));
        Clock::new(Arc::new(move || Reading {
            wall: system.now().0 - lag.load(Ordering::Relaxed),
            steady: 0,
        }))
    }

    pub async fn play(&self, gate: &Gate, tenant: &Tenant, address: SocketAddr) -> Result<()> {
        let (mut clients, mut unanswered) = (Vec::new(), Vec::new());
        for (name, role) in AGENTS {
            clients.push((
                name,
                Client::new(
                    &format!("http://{address}").parse()?,
                    gate.add_agent(tenant, name, role, None).await?,
                )?,
            ));
        }
        for ago in (0..HOURS).rev() {
            self.lag.store(ago * HOUR_MILLIS, Ordering::Relaxed);
            let calls = clients.iter().flat_map(|(agent, client)| {
                calls(agent, ago).into_iter().map(move |call| (agent, client, call))
            });
            let answers = try_join_all(calls.map(async |(agent, client, (tool, args))| {
                let body = json!({ "tool": tool, "args": args, "run": format!("{agent}-{}", (HOURS - ago) / 8) });
                anyhow::Ok((client, client.ask::<Answer>(client.post("v1/actions", &body)).await?))
            }));
            unanswered.extend(
                answers
                    .await?
                    .into_iter()
                    .filter(|(_, answer)| answer.status == Status::NeedsApproval),
            );
        }
        // Nobody was there to sign, so these are found to have expired.
        for (client, answer) in unanswered {
            client
                .ask::<Answer>(client.get(&format!("v1/actions/{}", answer.id), Duration::ZERO))
                .await?;
        }
        Ok(())
    }
}

/// What `agent` sends in one hour. It looks random, and is the same each time.
fn calls(agent: &str, ago: i64) -> Vec<(&'static str, Value)> {
    let [count, rolls @ ..] = sha256(format!("{agent} {ago}")).0;
    let read = |path: &str| ("repo_read", json!({ "path": path }));
    let write = |path: &str| ("repo_write", json!({ "path": path, "content": format!("{ago}\n") }));
    let query = |sql: &str| ("crm_query", json!({ "sql": sql }));
    let call = |roll: &u8| match (agent, roll % 100) {
        ("indexer", _) if ago < 3 => write("src/app.py"),
        ("indexer" | "builder", 0..9) => read(".env"),
        ("builder", 9..14) => (
            "send_email",
            json!({ "to": "list@example.org", "subject": "Build", "body": "It passed." }),
        ),
        ("builder", 14..17) if ago > 2 => write(&format!("config/flags-{ago}.toml")),
        ("builder", 17..21) => read("NOTES.md"),
        ("helpdesk" | "reporter", 0..15) => query("SELECT name FROM sqlite_master"),
        ("helpdesk" | "reporter", _) => query("SELECT count(*) FROM notes"),
        _ => read("CHANGELOG.md"),
    };
    let count = match agent {
        "indexer" if ago < 3 => 11 + count % 4,
        "reporter" => u8::from(ago > 4 * 24 && ago % 4 == 0),
        "nightly-build" => 4 * u8::from(ago == 9),
        // The chart opens on the last two days.
        _ if ago < 48 => 2 + count % 4,
        _ => count % 2,
    };
    rolls.iter().take(count.into()).map(call).collect()
}
