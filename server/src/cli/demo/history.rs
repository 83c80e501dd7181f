//! Fills the demo with a week of past calls.
//!
//! The calls really pass through the gate, whose clock starts a week behind and catches up.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use countersign_agent::client::Client;
use countersign_core::hash::sha256;
use countersign_gate::Gate;
use countersign_protocol::Answer;
use countersign_runtime::{Clock, ClockReading};
use countersign_types::{Status, Tenant};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

const HISTORY_HOURS: i64 = 7 * 24;
const HOUR_MILLIS: i64 = 60 * 60 * 1000;
/// Agents and their roles. The role `coder2` is deliberately missing from the policy.
const AGENTS: [(&str, &str); 5] = [
    ("builder", "coder"),
    ("indexer", "reader"),
    ("helpdesk", "support"),
    ("reporter", "support"),
    ("nightly-build", "coder2"),
];

/// The demo's past week, and the clock that makes it possible.
pub struct History {
    /// How far the gate's clock is behind the system's, in milliseconds.
    lag: Arc<AtomicI64>,
}

impl History {
    pub fn new() -> Self {
        Self { lag: Arc::new(AtomicI64::new(HISTORY_HOURS * HOUR_MILLIS)) }
    }

    pub fn clock(&self) -> Clock {
        let system = Clock::system();
        let lag = Arc::clone(&self.lag);
        Clock::new(Arc::new(move || ClockReading {
            wall: system.now().0 - lag.load(Ordering::Relaxed),
            monotonic: 0,
        }))
    }

    /// Sends the week's calls, an hour at a time.
    pub async fn play(&self, gate: &Gate, tenant: &Tenant, address: SocketAddr) -> Result<()> {
        let mut clients = Vec::new();
        let mut unanswered = Vec::new();
        for (name, role) in AGENTS {
            clients.push((
                name,
                Client::new(
                    &format!("http://{address}").parse()?,
                    gate.admin.add_agent(tenant, name, role, None).await?,
                )?,
            ));
        }
        for ago in (0..HISTORY_HOURS).rev() {
            self.lag.store(ago * HOUR_MILLIS, Ordering::Relaxed);
            let calls = clients.iter().flat_map(|(agent, client)| {
                calls_in_hour(agent, ago).into_iter().map(move |call| (agent, client, call))
            });
            let answers = try_join_all(calls.map(async |(agent, client, (tool, args))| {
                let body = json!({ "tool": tool, "args": args, "run": format!("{agent}-{}", (HISTORY_HOURS - ago) / 8) });
                anyhow::Ok((client, client.fetch::<Answer>(client.post("v1/actions", &body)).await?))
            }));
            unanswered.extend(
                answers
                    .await?
                    .into_iter()
                    .filter(|(_, answer)| answer.status == Status::NeedsApproval),
            );
        }
        // Nobody approved these actions, so reading them now makes them expire.
        for (client, answer) in unanswered {
            client
                .fetch::<Answer>(client.get(&format!("v1/actions/{}", answer.id), Duration::ZERO))
                .await?;
        }
        Ok(())
    }
}

/// Returns the calls that `agent` sends in one hour. They look random, but are the same on every
/// run.
fn calls_in_hour(agent: &str, hours_ago: i64) -> Vec<(&'static str, Value)> {
    let [count, rolls @ ..] = sha256(format!("{agent} {hours_ago}")).0;
    let read = |path: &str| ("repo_read", json!({ "path": path }));
    let write =
        |path: &str| ("repo_write", json!({ "path": path, "content": format!("{hours_ago}\n") }));
    let query = |sql: &str| ("crm_query", json!({ "sql": sql }));
    let call = |roll: &u8| match (agent, roll % 100) {
        ("indexer", _) if hours_ago < 3 => write("src/app.py"),
        ("indexer" | "builder", 0..9) => read(".env"),
        ("builder", 9..14) => (
            "send_email",
            json!({ "to": "list@example.org", "subject": "Build", "body": "It passed." }),
        ),
        ("builder", 14..17) if hours_ago > 2 => write(&format!("config/flags-{hours_ago}.toml")),
        ("builder", 17..21) => read("NOTES.md"),
        ("helpdesk" | "reporter", 0..15) => query("SELECT name FROM sqlite_master"),
        ("helpdesk" | "reporter", _) => query("SELECT count(*) FROM notes"),
        _ => read("CHANGELOG.md"),
    };
    let count = match agent {
        "indexer" if hours_ago < 3 => 11 + count % 4,
        "reporter" => u8::from(hours_ago > 4 * 24 && hours_ago % 4 == 0),
        "nightly-build" => 4 * u8::from(hours_ago == 9),
        // The chart opens on the last two days.
        _ if hours_ago < 48 => 2 + count % 4,
        _ => count % 2,
    };
    rolls.iter().take(count.into()).map(call).collect()
}
