//! Undoing writes to files that a hook, `exec` or an MCP server made.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::hook::{HookFixture, Host, assert_blocked};
use crate::harness::mcp::McpVersion;
use crate::harness::{CommandOutput, Db, Reply, TestGate, UPSTREAM_POLICY};

/// Runs `command` between its hooks, and returns its action's id.
async fn run(fixture: &HookFixture, host: &Host, command: &str) -> String {
    let event = host.shell(command);
    host.assert_allows(&event).await;
    assert!(
        Command::new("sh")
            .args(["-c", command])
            .current_dir(&host.project)
            .status()
            .unwrap()
            .success()
    );
    host.assert_allows(&host.after_event(&event, json!({ "tool_response": "" }))).await;
    last_succeeded_id(&fixture.gate).await
}

async fn last_succeeded_id(gate: &TestGate) -> String {
    let select =
        "SELECT lower(hex(action_id)) FROM log WHERE kind = 'action.succeeded' ORDER BY id";
    gate.query_column(select).await.pop().unwrap()
}

async fn undo(host: &Host, id: &str) -> CommandOutput {
    let (program, arguments) = (host.program.clone(), format!("undo {id}"));
    tokio::task::spawn_blocking(move || program.run(&arguments)).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn undo_restores_what_a_hooked_command_overwrote() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("claude-code");
    let files = || {
        ["a", "b", "new", "sub/a", "sub/a.bak", "a.bak"]
            .map(|name| fs::read_to_string(host.project.join(name)).ok())
    };
    for (name, text) in [("a", "one\n"), ("b", "two\n"), ("sub/a", "three\n"), ("a.bak", "four\n")]
    {
        host.write(name, text);
    }
    let before = files();
    for command in [
        "echo x > a",
        "echo x > new",
        "cp a b",
        "mv a b",
        "mv a sub",
        "sed -i s/o/0/ a b",
        "cp a sub",
        "cp ./*.bak sub",
        "mv ./*.bak sub/",
        "sed -i.bak s/o/0/ a",
    ] {
        let id = run(&fixture, &host, command).await;
        assert_ne!(files(), before);
        let (output, ()) = tokio::join!(undo(&host, &id), fixture.admin.approve_first());
        assert_eq!((output.code, files()), (0, before.clone()), "{command}: {}", output.stderr);
    }

    let id = run(&fixture, &host, "echo y > a").await;
    let (output, ()) = tokio::join!(undo(&host, &id), async {
        let waiting = fixture.admin.first_waiting().await;
        fixture.admin.card(&waiting).await.assert_contains("+one");
        host.write("a", "later work");
        fixture.admin.approve_from_page(waiting.id()).await.assert_ok();
    });
    output.assert_fails_with(&["stale"]);
    undo(&host, &id).await.assert_fails_with(&["changed since"]);
    assert_eq!(files()[0].as_deref(), Some("later work"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_too_large_to_undo_needs_approval() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("claude-code");
    fs::File::create(host.project.join("large")).unwrap().set_len(17 << 20).unwrap();
    let reject = async {
        fixture.admin.reject(&fixture.admin.first_waiting().await, "No").await.assert_ok()
    };
    let (output, _) = tokio::join!(host.hook("", host.shell("echo x > large")), reject);
    assert_blocked(output, &["rejected"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn undo_restores_what_an_upstream_wrote() {
    let gate = TestGate::with_upstream(Db::Sqlite, UPSTREAM_POLICY).await;
    let ((_, admin), client) =
        (gate.coder_and_admin().await, gate.mcp("coder", McpVersion::Newer).await);
    gate.write("a", "one");
    client.call("up_write", json!({ "path": gate.path("a"), "content": "two" })).await;
    assert_eq!(gate.read("a"), "two");
    let undo = client
        .agent
        .undo(&Reply::from_parts(json!({ "id": last_succeeded_id(&gate).await }), String::new()))
        .await;
    admin.approve(&undo).await.assert_ok();
    client.agent.commit(&undo).await.assert_status("succeeded");
    assert_eq!(gate.read("a"), "one");
}
