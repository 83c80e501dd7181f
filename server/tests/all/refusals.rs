//! Limits on how much refused calls may store.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Agent, Db, HOUR, POLICY, Reply, TestGate, wait_until};

on_both_databases!(a_refused_call_stores_little_whatever_it_carries);

async fn post(agent: &Agent, path: &str, body: &Value) -> Reply {
    Reply::fetch(agent.request(Method::POST, path).body(body.to_string())).await
}

async fn a_refused_call_stores_little_whatever_it_carries(db: Db) {
    let more = "[tools.copy]\nclass = 'read'\nresources = { paths = 'path' }\n\
        [tools.login]\nclass = 'read'\nsecret = ['password']\n\
        [roles.copier]\ntools = ['copy']\nroot = '/w'";
    let gate = TestGate::with_policy(db, &format!("{POLICY}\n{more}")).await;
    let (coder, copier) = (gate.agent("bot", "coder").await, gate.agent("copier", "copier").await);
    let long = "\u{1}x".repeat(100_000);
    let names = Vec::from_iter((0..900).map(|number| format!("a/b/c/{number}/d/e")));
    let members: Value = (0..20_000).map(|number| (number.to_string(), number)).collect();
    let step = json!({ "premise": "x".repeat(60_000), "conclusion": "x", "sources": [] });
    for (agent, body) in [
        (&coder, json!({ "tool": "repo_write", "args": { "content": long, "path": "keys/a" } })),
        (&coder, json!({ "tool": "repo_write", "args": { "content": "", "path": long } })),
        (
            &coder,
            json!({ "tool": "repo_edit", "args": { "path": "missing", "old": "a", "new": long } }),
        ),
        (&coder, json!({ "tool": "nothing", "args": { long.clone(): 1 } })),
        (&coder, json!({ "tool": "nothing", "args": members })),
        (
            &coder,
            json!({ "tool": "nothing", "args": {}, "steps": [step], "reason": "x".repeat(16_000) }),
        ),
        (
            &coder,
            json!({ "tool": "nothing", "args": {}, "preview": long, "versions": { "a": long } }),
        ),
        (&coder, json!({ "tool": "login", "args": { "password": long } })),
        (&copier, json!({ "tool": "copy", "args": { "paths": names } })),
    ] {
        let send = async || {
            let key = countersign_core::hash::sha256(body.to_string()).to_string();
            let request = agent.request(Method::POST, "/v1/actions").header("idempotency-key", key);
            Reply::fetch(request.body(body.to_string())).await.assert_ok()
        };
        let reply = send().await;
        assert!(reply["status"] == "denied" || reply["status"] == "blocked", "{:.300}", reply.text);
        assert_eq!(
            agent.get_action(&reply).await.assert_ok()["envelope_hash"],
            reply["envelope_hash"]
        );
        assert_eq!(send().await["id"], reply["id"]);
    }
    let entries = gate.query_column("SELECT payload FROM log WHERE step = 0 ORDER BY id").await;
    assert!(entries[2].contains(r#""path":"missing""#) && entries[2].contains("were not stored"));
    for entry in entries {
        assert!(entry.len() < 20_000, "{entry:.300}");
    }
    assert!(
        gate.query_column("SELECT 'large' FROM kept WHERE length(bytes) > 20000").await.is_empty()
    );
    let secrets = "SELECT 'large' FROM secret_values WHERE length(ciphertext) > 20000";
    assert!(gate.query_column(secrets).await.is_empty());
    gate.verify(&gate.run("audit export").assert_ok().stdout, "").assert_ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_refused_calls_is_rate_limited_and_counted() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    gate.prepend_config("max_refused_mib = 1");
    gate.restart().await;
    let (flood, other) = (gate.agent("flood", "coder").await, gate.agent("other", "coder").await);
    let (content, mut denied) = ("x".repeat(25_000), 0);
    while flood.write("keys/a", &content).await.code == 200 {
        denied += 1;
        assert!(denied < 50);
    }
    assert_eq!(gate.logged_steps().await, vec!["denied"; denied]);
    let survey = json!({ "tool": "send_email", "args": {}, "run": "new", "root": "/w" });
    post(&flood, "/v1/survey", &survey).await.assert_error(429, "not evaluated");
    post(&flood, "/v1/runs", &json!({ "role": "nobody" })).await.assert_error(429, "not evaluated");
    other.write("keys/a", "x").await.assert_status("denied");

    wait_until(async || {
        gate.advance(HOUR);
        let counts =
            gate.query_column("SELECT payload FROM log WHERE kind = 'calls.turned_away'").await;
        let calls =
            |payload: &String| serde_json::from_str::<Value>(payload).unwrap()["calls"].as_u64();
        counts.iter().filter_map(calls).sum::<u64>() == 3
    })
    .await;
    flood.write("a", "x").await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn refused_runs_and_new_roots_use_up_the_allowance_too() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    gate.prepend_config("max_refused_mib = 1");
    gate.restart().await;
    for path in ["/v1/survey", "/v1/runs"] {
        let (agent, mut sent) = (gate.agent(path.trim_start_matches("/v1/"), "coder").await, 0);
        let body = |number: u32| match path {
            "/v1/runs" => json!({ "role": "nobody" }),
            _ => json!({ "tool": "a", "args": {}, "run": number, "root": "/a".repeat(2000) }),
        };
        while post(&agent, path, &body(sent)).await.code != 429 {
            sent += 1;
            assert!(sent < 1024);
        }
    }
}
