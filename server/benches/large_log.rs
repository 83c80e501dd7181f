//! Times pages, calls, export, verify and replay on a log of ten million entries. Set `EVENTS` for
//! another size.
//!
//! Every entry comes through the real pipeline, while the test clock moves through 90 days.

#![cfg(test)]

#[path = "../tests/all/harness/mod.rs"]
#[expect(unused, reason = "the tests use the rest")]
mod harness;
#[expect(dead_code, reason = "`beside_peers` uses the rest")]
mod load;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use countersign_core::hash::sha256;
use countersign_gate::ProposeCommand;
use countersign_types::PersonRole;
use futures_util::future::join_all;
use harness::{Agent, Browser, DAY, Db, ServerProcess, TestGate, default_tenant};
use load::{CONNECTIONS, RELEASED, ROLES, TOOLS, memory_mib, policy};
use serde_json::json;

const CONCURRENT_CALLS: usize = 500;
const ROUNDS: usize = 9;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Returns the call with this number. One call in twenty is denied. There are 20,000 paths, and a
/// run has about 200 calls.
fn call(number: usize) -> ProposeCommand {
    let [a, b, c, d, ..] = sha256(number.to_le_bytes()).0.map(usize::from);
    let path = if a < 13 {
        format!("keys/{b}")
    } else {
        format!("src/part{}/file{}.rs", b % 200, c % 100)
    };
    let run = format!("run-{}-{}", number % CONNECTIONS, number / (200 * CONNECTIONS));
    let request = serde_json::from_value(
        json!({ "tool": format!("tool{}", d % (TOOLS + 1)), "args": { "path": path }, "run": run }),
    );
    ProposeCommand::over_http(request.unwrap(), None, None)
}

async fn fill(gate: &TestGate, agents: &[Agent], events: usize) {
    let mut callers = Vec::new();
    for agent in agents {
        callers.push(gate.gate().callers.authenticate(&agent.token).await.unwrap());
    }
    for start in (0..events).step_by(CONCURRENT_CALLS) {
        let calls = (start..start + CONCURRENT_CALLS).map(|number| {
            let (gate, caller) = (gate.gate().clone(), callers[number % CONNECTIONS].clone());
            tokio::spawn(async move { gate.pipeline.propose(caller, &call(number)).await.unwrap() })
        });
        assert!(join_all(calls).await.iter().all(Result::is_ok));
        gate.advance((89 * DAY).mul_f64(CONCURRENT_CALLS as f64 / events as f64));
    }
    gate.gate().audit.checkpoint(&default_tenant()).await.unwrap();
}

async fn time_page(admin: &Browser, path: &str) {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        admin.get(path).await.assert_ok();
        times.push(started.elapsed());
    }
    times.sort_unstable();
    println!("{path:<64} median {:>6.1?}, slowest {:>6.1?}", times[ROUNDS / 2], times[ROUNDS - 1]);
}

/// Runs a command of the real binary, and prints its time and its peak memory.
fn time_command(gate: &TestGate, arguments: &str, output: &str, items: usize) {
    let (folder, started) = (gate.folder.path(), Instant::now());
    let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
    command.current_dir(folder).args(arguments.split(' ')).stdin(Stdio::null());
    let output = std::fs::File::create(folder.join(output)).unwrap();
    let (mut running, mut peak) = (ServerProcess(command.stdout(output).spawn().unwrap()), 0);
    while running.0.try_wait().unwrap().is_none() {
        peak = peak.max(memory_mib(&running, "VmHWM"));
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(running.0.wait().unwrap().success());
    let rate = items as f64 / started.elapsed().as_secs_f64();
    println!(
        "{arguments:<40.40} {:>8.2?}, {rate:>7.0} a second, at most {peak} MiB",
        started.elapsed()
    );
}

#[tokio::main]
async fn main() {
    let events = std::env::var("EVENTS").map_or(10_000_000, |events| events.parse().unwrap());
    let ((mut gate, agents), started) = (load::gate(Db::Sqlite).await, Instant::now());
    fill(&gate, &agents, events).await;
    println!("{events} entries logged and indexed in {:.0?}", started.elapsed());
    let mut admin = gate.enrol("default", "admin", PersonRole::Admin, &[]).await;
    let last = gate
        .agent("last", "role0")
        .await
        .propose_in_run("run-0-0", "tool0", json!({ "path": "a" }))
        .await;
    for path in [
        "/denies",
        "/denies?last=7d&role=role3&tool=tool2",
        "/denies?last=30d",
        "/denies?last=90d&tz=Asia/Kolkata",
        "/audit",
        "/audit?before=5000",
        "/audit?run=run-7-2",
        "/audit?role=role3&tool=tool2&event=denied",
        "/audit?agent=agent9&since=60d&until=20d",
        "/audit?person=admin",
        "/audit?resource=src/part7/file7.rs",
        "/audit?resource=src",
        "/audit?resource=path:src/part7/*.rs",
        "/audit?resource=**/file7.rs",
        "/policy",
        &format!("/audit/{}", last.id()),
        &format!("/audit/{}/receipt", last.id()),
        &format!("/actions/{}", last.id()),
    ] {
        time_page(&admin, path).await;
    }
    std::fs::write(gate.folder.path().join("new.toml"), policy("src/part1/**")).unwrap();
    time_command(&gate, "policy replay new.toml", "out", events.min(100_000));
    time_command(&gate, "audit export", "export", events);
    time_command(
        &gate,
        &format!("verify export --key {}", gate.gate().audit.audit_key()),
        "out",
        events,
    );
    for format in ["jsonl", "csv", "ocsf", "receipts"] {
        time_command(
            &gate,
            &format!("audit export --role role3 --format {format}"),
            "export",
            events / ROLES,
        );
    }
    let _server = load::start("With this log", &mut gate, &admin).await;
    load::round_trips("    round trips with a passkey", &agents[0], &mut admin).await;
    let request = |connection: usize, number| {
        load::call(&agents[connection].token, "src", connection, number)
    };
    load::run_load(
        "    allowed calls, 64 connections",
        (gate.config().listen, CONNECTIONS),
        request,
        RELEASED,
    )
    .await;
}
