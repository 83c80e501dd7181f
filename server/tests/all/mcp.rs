//! The gate's MCP endpoint, and calls to an upstream server through it.

use std::os::unix::fs::symlink;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::mcp::{Mcp, McpVersion, upstream_output};
use crate::harness::{Db, Program, Reply, TestGate, UPSTREAM_POLICY, wait_until};

on_both_databases!(
    results_pass_through_whole,
    a_held_call_runs_once_it_is_approved,
    a_pending_call_is_joined_by_its_retry,
    a_lost_reply_makes_one_refund,
    a_cancelled_call_does_not_run_when_approved_later,
    a_crashed_upstream_is_restarted_and_nothing_is_replayed,
    a_lookup_gives_routes_and_people_the_amount,
);

const VERSIONS: [McpVersion; 2] = [McpVersion::Older, McpVersion::Newer];

async fn start(db: Db) -> (TestGate, crate::harness::Browser) {
    let gate = TestGate::with_upstream(db, UPSTREAM_POLICY).await;
    let (_, admin) = gate.coder_and_admin().await;
    (gate, admin)
}

async fn results_pass_through_whole(db: Db) {
    let (gate, _) = start(db).await;
    for version in VERSIONS {
        let client = gate.mcp("coder", version).await;
        let args = json!({ "id": 9_007_199_254_740_993_u64, "long": "é".repeat(100_000) });
        let mut result = client.call("up_picture", args.clone()).await;
        result.as_object_mut().unwrap().remove("resultType");
        let image = json!({ "type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png" });
        assert_eq!(
            result,
            json!({ "content": [image, { "type": "hologram" }], "structuredContent": args, "_meta": { "a": 1 }, "own": [1e30] })
        );

        let failed = client.call("up_fail", json!({})).await;
        assert_eq!(
            (&failed["isError"], upstream_output(&failed)),
            (&json!(true), json!("no such order"))
        );
        let thrown = json!({ "code": -32001, "message": "out of stock", "data": { "sku": 7 } });
        assert_eq!(client.send("up_throw", json!({})).await["error"], thrown);
    }
    let once = ["running", "succeeded", "running", "failed", "running", "failed"];
    assert_eq!(gate.logged_steps().await, [once, once].concat());
}

async fn a_held_call_runs_once_it_is_approved(db: Db) {
    let (gate, admin) = start(db).await;
    for (version, amount) in VERSIONS.into_iter().zip([50, 60]) {
        let client = gate.mcp("coder", version).await.with_hold();
        let params = json!({ "name": "up_refund", "arguments": { "amount": amount }, "_meta": { "progressToken": "p" } });
        let (reply, ()) =
            tokio::join!(Reply::fetch(client.request(json!(1), "tools/call", params)), async {
                admin.approve_first().await;
            });
        let events = reply.text.lines().filter_map(|line| line.strip_prefix("data: "));
        let events: Vec<Value> = events.map(|data| serde_json::from_str(data).unwrap()).collect();
        assert!(
            events[0]["params"]["message"].as_str().unwrap().contains("/actions/"),
            "{events:?}"
        );
        assert_eq!(
            upstream_output(&events.last().unwrap()["result"])["args"],
            json!({ "amount": amount })
        );
    }
    assert_eq!(gate.upstream_call_count("refund"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_call_follows_a_persons_edit_and_reports_it() {
    let (gate, admin) = start(Db::Sqlite).await;
    let client = gate.mcp("coder", McpVersion::Newer).await.with_hold();
    let (result, ()) = tokio::join!(client.call("up_refund", json!({ "amount": 500 })), async {
        admin.edit(&admin.first_waiting().await, &["50"]).await;
        admin.approve_first().await;
    });
    assert_eq!(upstream_output(&result)["args"], json!({ "amount": 50 }));
    assert!(
        result["content"][1]["text"].as_str().unwrap().ends_with(r#"{"amount":50}"#),
        "{result}"
    );
    let again = client.call("up_refund", json!({ "amount": 500 })).await;
    assert_eq!(again["_meta"]["countersign/answer"]["repeat"], true, "{again}");
    assert_eq!(gate.upstream_call_count("refund"), 1);
}

async fn a_pending_call_is_joined_by_its_retry(db: Db) {
    let (gate, admin) = start(db).await;
    let (client, args) = (gate.mcp("coder", McpVersion::Newer).await, json!({ "amount": 50 }));
    let pending = client.assert_stopped("up_refund", args.clone(), "needs_approval").await;
    assert!(pending.text.contains(pending["url"].as_str().unwrap()), "{}", pending.text);
    assert_eq!(
        client.assert_stopped("up_refund", args.clone(), "needs_approval").await.id(),
        pending.id()
    );
    admin.card(&pending).await.assert_contains("not measured");
    admin.approve(&pending).await.assert_ok();
    assert_eq!(gate.upstream_call_count("refund"), 0);
    let result = client.call("up_refund", args.clone()).await;
    assert_eq!(
        (upstream_output(&result)["args"].clone(), result["content"].as_array().unwrap().len()),
        (args, 1)
    );

    let other = client.assert_stopped("up_refund", json!({ "amount": 51 }), "needs_approval").await;
    admin.reject(&other, "Too much").await.assert_ok();
    client
        .assert_stopped("up_refund", json!({ "amount": 51 }), "rejected")
        .await
        .assert_contains("Too much");
    assert_eq!(gate.upstream_call_count("refund"), 1);
}

async fn a_lost_reply_makes_one_refund(db: Db) {
    let (gate, _) = start(db).await;
    for (version, count) in VERSIONS.into_iter().zip(1..) {
        let (client, args) =
            (gate.mcp("coder", version).await, json!({ "amount": 5, "sleep": 0.3 }));
        let lost = tokio::spawn({
            let (client, args) = (client.clone(), args.clone());
            async move { client.call("up_refund", args).await }
        });
        wait_until(async || gate.upstream_call_count("refund") == count).await;
        lost.abort();
        let again = client.with_hold().call("up_refund", args.clone()).await;
        assert_eq!(
            (&upstream_output(&again)["args"], &again["_meta"]["countersign/answer"]["repeat"]),
            (&args, &json!(true))
        );
        assert_eq!(gate.upstream_call_count("refund"), count);
    }
}

async fn a_cancelled_call_does_not_run_when_approved_later(db: Db) {
    let (gate, admin) = start(db).await;
    let params = json!({ "name": "up_refund", "arguments": { "amount": 50 } });

    // An older client sends a notification, and may leave its request open.
    let older = gate.mcp("coder", McpVersion::Older).await.with_hold();
    let (reply, waiting) =
        tokio::join!(Reply::fetch(older.request(json!(7), "tools/call", params.clone())), async {
            let waiting = admin.first_waiting().await;
            let cancel =
                older.request(Value::Null, "notifications/cancelled", json!({ "requestId": 7 }));
            Reply::fetch(cancel).await.assert_code(202);
            admin.approve_from_page(waiting.id()).await.assert_ok();
            waiting
        });
    assert_eq!(reply["result"]["_meta"]["countersign/answer"]["id"], waiting.id());

    // A newer client closes the connection.
    let newer = gate.mcp("coder", McpVersion::Newer).await.with_hold();
    let waiting = tokio::select! {
        reply = Reply::fetch(newer.request(json!(7), "tools/call", params)) => panic!("{}", reply.text),
        waiting = admin.first_waiting() => waiting,
    };
    admin.approve_from_page(waiting.id()).await.assert_ok();
    gate.advance(11 * crate::harness::MINUTE);
    wait_until(async || {
        gate.logged_steps().await.iter().filter(|kind| *kind == "expired").count() == 2
    })
    .await;
    assert_eq!(gate.upstream_call_count("refund"), 0);
}

async fn a_crashed_upstream_is_restarted_and_nothing_is_replayed(db: Db) {
    let (gate, _) = start(db).await;
    let client = gate.mcp("coder", McpVersion::Older).await;
    for fault in [json!({ "amount": 5, "crash": true }), json!({ "amount": 5, "sleep": 2.5 })] {
        let lost = client.assert_stopped("up_refund", fault.clone(), "unknown").await;
        assert_eq!(lost["next"], "reconcile");
        assert_eq!(
            upstream_output(&client.call("up_echo", json!({ "a": 1 })).await)["args"],
            json!({ "a": 1 })
        );
        assert_eq!(client.assert_stopped("up_refund", fault, "unknown").await.id(), lost.id());
    }
    assert_eq!(gate.upstream_call_count("refund"), 2);
    client.assert_stopped("up_echo", json!({ "crash": true }), "failed").await;
}

async fn a_lookup_gives_routes_and_people_the_amount(db: Db) {
    let (gate, admin) = start(db).await;
    let paid = |amounts: &[f64]| json!({ "payments": amounts.iter().map(|amount| json!({ "amount": amount })).collect::<Vec<_>>() });
    gate.write_json("bookings.json", json!({ "A": paid(&[0.1, 0.2]), "B": paid(&[900.0, 350.5]) }));
    let client = gate.mcp("support", McpVersion::Older).await;
    assert!(!client.has_tool("up_get").await);
    assert_eq!(client.call("up_cancel", json!({ "id": "A" })).await.get("isError"), None);
    client
        .assert_stopped("up_cancel", json!({ "id": "C" }), "blocked")
        .await
        .assert_reason("preview_failed");

    let large = client.assert_stopped("up_cancel", json!({ "id": "B" }), "needs_approval").await;
    assert!(!large.text.contains("1250"), "{}", large.text);
    assert_eq!(admin.queue().await[0]["title"], "Cancel B and refund 1250.5");
    admin.card(&large).await.assert_contains("350.5");
    admin.approve(&large).await.assert_ok();
    gate.write_json("bookings.json", json!({ "B": paid(&[9000.0]) }));
    client.agent.commit(&large).await.assert_refused("stale", "target_changed");

    // A retry does not leave people looking at an old amount either.
    let old = client.assert_stopped("up_cancel", json!({ "id": "B" }), "needs_approval").await;
    gate.write_json("bookings.json", json!({ "B": paid(&[800.0]) }));
    let new = client.assert_stopped("up_cancel", json!({ "id": "B" }), "needs_approval").await;
    client.agent.get_action(&old).await.assert_status("stale");
    admin.approve(&new).await.assert_ok();
    client.agent.commit(&new).await.assert_status("succeeded");
    assert_eq!(gate.upstream_call_count("cancel"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_callers_tools_exist() {
    let (gate, _) = start(Db::Sqlite).await;
    for version in VERSIONS {
        let client = gate.mcp("support", version).await;
        let names: Vec<_> =
            client.tools().await.into_iter().map(|tool| tool["name"].clone()).collect();
        assert_eq!(names, ["up_cancel"]);
        let coder = gate.mcp("coder", version).await;
        assert!(coder.has_tool("repo_read").await && !coder.has_tool("send_email").await);
        for (client, tool) in
            [(&client, "up_echo"), (&client, "up_nothing"), (&coder, "send_email")]
        {
            let error = json!({ "code": -32602, "message": format!("Unknown tool: {tool}") });
            assert_eq!(client.send(tool, json!({})).await["error"], error);
        }
        for method in ["resources/list", "prompts/list"] {
            assert_eq!(client.rpc(method, json!({})).await["error"]["code"], -32601);
        }
        assert_eq!(
            upstream_output(&coder.call("up_sample", json!({})).await)["error"]["code"],
            -32601
        );
        gate.write("a.txt", "one");
        assert_eq!(
            coder.call("repo_read", json!({ "path": "a.txt" })).await["structuredContent"]["content"],
            "one"
        );
        let denied = coder.assert_stopped("repo_read", json!({ "path": ".env" }), "denied").await;
        denied.assert_reason("forbidden_path").assert_contains("next: stop");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upstream_gets_only_the_environment_that_is_named() {
    let (gate, _) = start(Db::Sqlite).await;
    let environment = upstream_output(
        &gate.mcp("coder", McpVersion::Older).await.call("up_environment", json!({})).await,
    );
    assert_eq!(environment["API_KEY"], "k-123456789");
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok());
    assert_eq!((environment.get("CARGO_MANIFEST_DIR"), environment.get("HOME")), (None, None));
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_and_trace_context_are_relayed() {
    let (gate, _) = start(Db::Sqlite).await;
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let params = json!({ "name": "up_steps", "_meta": { "progressToken": "mine", "traceparent": traceparent } });
    let reply = Reply::fetch(gate.mcp("coder", McpVersion::Newer).await.request(
        json!(1),
        "tools/call",
        params,
    ))
    .await;
    reply
        .assert_contains(r#""progress":1.0,"progressToken":"mine""#)
        .assert_contains("half")
        .assert_contains(traceparent);
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_could_be_read_two_ways_are_refused() {
    let (gate, _) = start(Db::Sqlite).await;
    let client = gate.mcp("coder", McpVersion::Older).await;
    for (args, cause) in [
        (r#"{"amount":1,"amount":900}"#, "duplicate key"),
        (r#"{"amount":123456789012345678901234}"#, "exactly"),
    ] {
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{{"name":"up_refund","arguments":{args}}}}}"#
        );
        let reply =
            Reply::fetch(client.request(json!(4), "tools/call", json!({})).body(body)).await;
        assert_eq!(reply.assert_contains(cause)["id"], 4);
    }
    let foreign =
        client.request(json!(1), "tools/list", json!({})).header("origin", "https://example.com");
    Reply::fetch(foreign).await.assert_code(403);
    assert_eq!(gate.logged_steps().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_that_a_call_names_is_measured_and_pinned() {
    let (gate, admin) = start(Db::Sqlite).await;
    let client = gate.mcp("coder", McpVersion::Older).await;
    let write = |name: &str| json!({ "path": gate.path(name), "content": "two\n" });
    gate.write("guarded/a", "one\n");
    gate.write(".env", "KEY=1\n");
    symlink(gate.path(".env"), gate.path("notes")).unwrap();
    client
        .assert_stopped("up_write", write("notes"), "denied")
        .await
        .assert_reason("forbidden_path");
    // The upstream server would resolve this path from its working directory, which is the gate's
    // folder.
    client
        .assert_stopped("up_write", json!({ "path": "policy.toml", "content": "" }), "denied")
        .await;

    let pending = client.assert_stopped("up_write", write("guarded/a"), "needs_approval").await;
    admin.card(&pending).await.assert_contains("measured by the gate").assert_contains("+1 −1");
    admin.approve(&pending).await.assert_ok();
    gate.write("guarded/a", "mine\n");
    client.agent.commit(&pending).await.assert_refused("stale", "target_changed");
    assert_eq!(
        (gate.read("guarded/a"), gate.upstream_call_count("write")),
        ("mine\n".to_owned(), 0)
    );
}

/// One gate is the other's upstream server, by URL and over stdio. Both use the newer protocol.
#[tokio::test(flavor = "multi_thread")]
async fn upstreams_with_the_newer_protocol_work_by_url_and_by_command() {
    let (inner, _) = start(Db::Sqlite).await;
    let (url, token) = (&inner.url, inner.agent("outer", "coder").await.token);
    let policy = "[tools]\nweb_up_echo.class = 'read'\npipe_up_echo.class = 'read'\n[roles.coder]\ntools = ['*']";
    let outer = TestGate::with_connectors(Db::Sqlite, policy, |_| {
        format!(
            "[connectors.web]\nkind = 'mcp'\nurl = '{url}/mcp'\nheaders.Authorization = 'Bearer {token}'\n\
             [connectors.pipe]\nkind = 'mcp'\ncommand = ['{}', 'mcp']\n\
             env = {{ COUNTERSIGN_URL = '{url}', COUNTERSIGN_TOKEN = '{token}' }}\n",
            env!("CARGO_BIN_EXE_countersign")
        )
    })
    .await;
    let client: Mcp = outer.mcp("coder", McpVersion::Older).await;
    for tool in ["web_up_echo", "pipe_up_echo"] {
        assert_eq!(
            upstream_output(&client.call(tool, json!({ "a": tool })).await)["args"]["a"],
            tool
        );
    }
    let manifest = Reply::fetch(client.agent.request(Method::GET, "/v1/manifest")).await;
    assert!(!manifest.text.contains(&token));
}

#[tokio::test(flavor = "multi_thread")]
async fn stdio_answers_every_request_even_with_the_gate_down() {
    let (gate, _) = start(Db::Sqlite).await;
    let agent = gate.agent("piped", "coder").await;
    let input = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": { "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } } }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": { "name": "up_echo", "arguments": { "a": 1 } } }),
    ];
    let input = input.map(|message| format!("{message}\n")).concat();
    let replies = |url: &str, token: &str| -> Vec<Value> {
        let output = Program::at(gate.folder.path())
            .for_agent(url, token)
            .run_with_input("mcp", input.as_bytes())
            .assert_ok();
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let up = replies(&gate.url, &agent.token);
    assert_eq!(
        (&up[0]["result"]["protocolVersion"], &upstream_output(&up[1]["result"])["args"]),
        (&json!("2025-06-18"), &json!({ "a": 1 }))
    );
    for (url, token, cause) in [
        (crate::harness::closed_url(), &*agent.token, "does not answer"),
        (gate.url.clone(), "csa_x", "token is wrong"),
    ] {
        let down = replies(&url, token);
        assert_eq!(down.len(), 2);
        assert!(
            down.iter().all(|reply| reply["error"]["message"].as_str().unwrap().contains(cause)),
            "{down:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn escaped_slashes_change_nothing() {
    let (gate, _) = start(Db::Sqlite).await;
    let result = json!({ "content": [], "a/b": 1, "_meta": { "c/d": 2 } });
    let args = json!({ "amount": 5, "log": true, "reply": { "result": result } });
    let client = gate.mcp("coder", McpVersion::Older).await;
    assert_eq!(client.call("up_refund", args.clone()).await, result);
    assert_eq!(gate.logged_steps().await, ["running", "succeeded"]);
    assert_eq!(client.call("up_refund", args).await["_meta"]["c/d"], 2);
}

/// Returns what Claude Code and Codex show a model: the structured content if there is any, and
/// otherwise the text.
fn shown_to_model(result: &Value) -> String {
    result.get("structuredContent").unwrap_or(&result["content"]).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gates_message_is_in_the_content_that_a_model_reads() {
    let (gate, admin) = start(Db::Sqlite).await;
    let client = gate.mcp("coder", McpVersion::Newer).await;
    let assert_shown = |result: Value, fragments: &[&str]| {
        for text in [shown_to_model(&result), result["content"].to_string()] {
            assert!(
                fragments.iter().all(|fragment| text.contains(fragment)),
                "{fragments:?}: {result}"
            );
        }
    };
    assert_shown(
        client.call("repo_read", json!({ "path": ".env" })).await,
        &["Do not try to reach"],
    );

    let refund = |amount: u32, structured: Value| {
        let content = json!([{ "type": "text", "text": structured.to_string() }]);
        let result = json!({ "content": content, "structuredContent": structured });
        json!({ "amount": amount, "reply": { "result": result } })
    };
    for structured in [json!({ "id": "re_1" }), json!(["re_1"])] {
        let args = refund(5, structured.clone());
        assert_eq!(client.call("up_refund", args.clone()).await["structuredContent"], structured);
        assert_shown(client.call("up_refund", args).await, &["re_1", "did not run again"]);
    }

    let large = refund(500, json!({ "id": "re_2" }));
    assert_shown(
        client.call("up_refund", large.clone()).await,
        &["has not run", "same call again"],
    );
    admin
        .edit(&admin.first_waiting().await, &["50", &large["reply"].to_string()])
        .await
        .redirected_action();
    admin.approve_first().await;
    assert_shown(client.call("up_refund", large).await, &["re_2", "a person edited"]);

    let error = json!({ "error": { "code": -32001, "message": "out of stock" } });
    let failing = json!({ "amount": 600, "reply": error });
    client.assert_stopped("up_refund", failing.clone(), "needs_approval").await;
    admin.edit(&admin.first_waiting().await, &["60", &error.to_string()]).await.redirected_action();
    admin.approve_first().await;
    let thrown = client.send("up_refund", failing).await["error"]["message"].to_string();
    assert!(thrown.contains("out of stock") && thrown.contains("a person edited"), "{thrown}");
}
