//! The gate's memory budget.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Agent, Db, Reply, ServerProcess, TestGate};

fn peak_mib(server: &ServerProcess) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.0.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

/// Returns the text of the answer, through the HTTP API or through MCP.
async fn call(agent: &Agent, is_mcp: bool, tool: &str, args: &Value) -> String {
    let (path, body) = if is_mcp {
        let params = json!({ "name": tool, "arguments": args });
        ("/mcp", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }))
    } else {
        ("/v1/actions", json!({ "tool": tool, "args": args }))
    };
    let request = agent.request(Method::POST, path).json(&body);
    let request = request.header("accept", "application/json, text/event-stream");
    request.send().await.unwrap().text().await.unwrap()
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn large_reads_take_turns() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    gate.write("large", "x".repeat(15_000_000));
    let server = gate.restart_as_process().await;
    let args = json!({ "path": "large" });
    let read = async |number: u32| call(&agent, number.is_multiple_of(2), "repo_read", &args).await;
    let (mut reads, mut answered): (FuturesUnordered<_>, _) = ((0..10).map(read).collect(), 0);
    while let Some(answer) = reads.next().await {
        answered += 1;
        let started =
            gate.logged_steps().await.iter().filter(|status| *status == "running").count();
        assert!(answer.len() > 15_000_000 && started <= answered + 4, "{started} {answered}");
    }
    assert!(peak_mib(&server) < 512, "{} MiB", peak_mib(&server));
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn large_writes_leave_room_under_the_limit() {
    let (mut gate, mut agents) = (TestGate::start(Db::Sqlite).await, Vec::new());
    for number in 0..10 {
        agents.push(gate.agent(&format!("bot{number}"), "coder").await);
    }
    let server = gate.restart_as_process().await;
    let content = format!("{}\n", "x".repeat(99)).repeat(80_000);
    let write = async |(number, agent): (usize, &Agent)| {
        let path = format!("large{number}");
        call(agent, true, "repo_write", &json!({ "path": path, "content": content })).await;
        assert_eq!(std::fs::metadata(gate.path(&path)).unwrap().len(), 8_000_000);
    };
    join_all(agents.iter().enumerate().map(write)).await;
    // The peak varies between runs and grows with more agents, so this bound is well below 512 MiB.
    assert!(peak_mib(&server) < 420, "{} MiB", peak_mib(&server));
}

#[tokio::test(flavor = "multi_thread")]
async fn smaller_calls_pass_the_large_ones_that_wait_for_memory() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, hog) = (gate.agent("bot", "coder").await, gate.agent("hog", "coder").await);
    let hog = gate.gate().callers.authenticate(&hog.token).await.unwrap();
    let other = gate.agent("other", "coder").await;
    let other = gate.gate().callers.authenticate(&other.token).await.unwrap();
    // Together these two take all the memory that is allowed for large bodies.
    let held = [(&hog, 8 << 20), (&other, 2 << 20)].map(async |(caller, length)| {
        let memory = gate.gate().callers.memory_for(caller);
        memory.reserve_body(&vec![b'x'; length]).await;
        memory
    });
    let held = join_all(held).await;

    let large = [false, true].map(|is_mcp| {
        let agent = Agent::new(&gate.url, &agent.token);
        let args = json!({ "path": format!("large-{is_mcp}"), "content": "x".repeat(600_000) });
        tokio::spawn(async move { call(&agent, is_mcp, "repo_write", &args).await })
    });
    agent.write("small", "x").await.assert_status("succeeded");
    for name in ["medium", "another", "third"] {
        agent.write(name, &"x".repeat(400_000)).await.assert_status("succeeded");
    }
    assert!(!gate.path("large-false").exists() && !gate.path("large-true").exists());
    drop(held);
    join_all(large).await;
    assert!(gate.path("large-false").exists() && gate.path("large-true").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_reads_no_answers_holds_up_no_other() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (stalled, agent) = (gate.agent("stalled", "coder").await, gate.agent("bot", "coder").await);
    gate.write("large", "x".repeat(15_000_000));
    let body = json!({ "tool": "repo_read", "args": { "path": "large" } });
    let read = |agent: &Agent| agent.request(Method::POST, "/v1/actions").json(&body);
    let _unread = read(&stalled).send().await.unwrap();
    for _ in 0..4 {
        tokio::spawn(read(&stalled).send());
    }
    Reply::fetch(read(&agent)).await.assert_status("succeeded");
}
