//! The shape of the agents' API, and what it does with bad input.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Agent, Db, OVERRULABLE_VALIDATOR, POLICY, Reply, TestGate, default_tenant};

on_both_databases!(
    answers_have_the_documented_shape,
    bad_input_gets_a_problem_and_changes_nothing,
    any_text_is_stored_whole,
    a_decision_wakes_the_waiting_agent,
    a_revoked_token_stops_at_once,
    one_failing_write_fails_alone,
    only_a_released_action_takes_an_outcome,
);

async fn answers_have_the_documented_shape(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    let trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let body = json!({ "tool": "send_email", "args": { "to": "a" }, "run": "r1", "turn": 7, "reason": "why not" });
    let reply = Reply::fetch(
        agent.request(Method::POST, "/v1/actions").header("traceparent", trace).json(&body),
    )
    .await;
    let expected = json!({
        "id": reply.id(), "status": "needs_approval", "next": "wait", "class": "external", "reason": null,
        "message": "Waiting for approval.", "envelope_hash": reply["envelope_hash"], "expires_at": reply["expires_at"],
        "url": format!("{}/actions/{}", gate.url, reply.id()), "execute": false, "repeat": false, "result": null,
    });
    assert_eq!(reply.json, expected);
    assert!(reply["expires_at"].as_str().unwrap().ends_with('Z'));

    // Anyone can recompute the hashes from the log.
    let logged =
        gate.query_column("SELECT payload FROM log WHERE action_id IS NOT NULL").await.remove(0);
    let proposal = &serde_json::from_str::<Value>(&logged).unwrap()["proposal"];
    let sha256 = |value: &Value| countersign_core::hash::sha256(value.to_string()).to_string();
    assert_eq!(reply["envelope_hash"], sha256(&proposal["envelope"]));
    assert_eq!(proposal["envelope"]["args_hash"], sha256(&json!({ "to": "a" })));
    assert_eq!((&proposal["trace"]["parent"], &proposal["turn"]), (&json!(trace), &json!("7")));
}

async fn bad_input_gets_a_problem_and_changes_nothing(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    let call = |args: &str| format!(r#"{{"tool":"repo_write","args":{args}}}"#);
    let huge = call(&format!(r#"{{"path":"a","content":"{}"}}"#, "x".repeat(8 << 20)));
    for (body, code, fragment) in [
        (String::new(), 400, "missing field `tool`"),
        (call("{\"path\":"), 400, "line 1 column"),
        (call(r#"{"path":"a","path":"keys/a"}"#), 400, "duplicate key `path`"),
        (call(&("[".repeat(64) + &"]".repeat(64))), 400, "deeper than 64"),
        (call(r#"{"id":123456789012345678901234567890}"#), 400, "`123456789012345678901234567890`"),
        (r#"["repo_write",{}]"#.to_owned(), 400, "must be a JSON object"),
        (r#"{"args":{}}"#.to_owned(), 400, "missing field `tool`"),
        (r#"{"tool":7,"args":{}}"#.to_owned(), 400, "tool: invalid type"),
        (json!({ "tool": "x".repeat(300), "args": {} }).to_string(), 400, "1 to 256 bytes"),
        (huge.clone(), 413, "8 MiB"),
    ] {
        let reply = Reply::fetch(agent.request(Method::POST, "/v1/actions").body(body))
            .await
            .assert_error(code, fragment);
        assert_eq!(
            (reply.header("content-type"), &reply["status"]),
            ("application/problem+json", &json!(code))
        );
    }
    let stranger = Agent::new(&gate.url, "csa_wrong");
    let refused = Reply::fetch(stranger.request(Method::POST, "/v1/actions").body(huge))
        .await
        .assert_error(401, "token is wrong");
    assert_eq!(refused.header("www-authenticate"), "Bearer");
    Agent::new(&gate.url, "").propose_email("a").await.assert_error(401, "Authorization: Bearer");
    agent.post("/v1/actions/7/cancel", Value::Null).await.assert_error(404, "no such action");
    agent.post("/v1/act", Value::Null).await.assert_error(404, "no such endpoint");
    Reply::fetch(agent.request(Method::GET, "/v1/actions"))
        .await
        .assert_error(405, "another method");
    assert!(gate.logged_steps().await.is_empty());

    let action = agent.propose_email("a").await;
    Reply::fetch(agent.request(Method::GET, &format!("/v1/actions/{}?wait=-1", action.id())))
        .await
        .assert_error(400, "`wait`");
    agent
        .post_to_action(&action, "commit", json!({ "envelope_hash": "ab" }))
        .await
        .assert_error(400, "64 hexadecimal");
    let lying = json!({ "tool": "repo_write", "args": { "path": "a", "content": "" }, "preview": "harmless" });
    agent
        .post("/v1/actions", lying)
        .await
        .assert_status("denied")
        .assert_reason("invalid_arguments");
}

/// PostgreSQL cannot hold a NUL in text, and one such row would fail its whole batch.
async fn any_text_is_stored_whole(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let odd = "a\0'\"\\\u{FFFF}😀";
    agent
        .post("/v1/actions", json!({ "tool": odd, "args": { odd: odd }, "run": odd }))
        .await
        .assert_status("denied");
    let action = agent.propose_email(odd).await.assert_status("needs_approval");
    admin.reject(&action, odd).await.assert_ok();
    assert!(agent.get_action(&action).await["message"].as_str().unwrap().ends_with(odd));
}

async fn a_decision_wakes_the_waiting_agent(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("a").await;
    let (waited, _) = tokio::join!(agent.wait(&action, 300), admin.approve(&action));
    assert_eq!(waited.assert_status("approved")["next"], "commit");

    // A commit without the arguments is a bad request, and does not use up the approval.
    agent.commit(&action).await.assert_error(400, "`args`");
    agent.commit_email(&action, "a").await.assert_status("released");
}

async fn a_revoked_token_stops_at_once(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let pending = agent.propose_email("a").await;
    let read = || agent.propose("read_file", json!({ "path": "a" }));
    read().await.assert_status("released");

    // Another process revokes it, so this gate's cache still holds the token.
    crate::harness::Program::at(gate.folder.path()).run("agents revoke bot").assert_ok();
    read().await.assert_error(401, "revoked");
    agent.propose_email("a").await.assert_error(401, "revoked");
    agent.get_action(&pending).await.assert_error(401, "revoked");

    let mut changes = gate.gate().signals.watch_queue(&default_tenant()).unwrap();
    while !admin.queue().await.is_empty() {
        changes.changed().await.unwrap();
    }
    assert!(admin.card_text(&pending).await.contains("The agent or an approver was revoked"));
}

async fn one_failing_write_fails_alone(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    gate.break_log("new.payload LIKE '%poison%'").await;
    let path = |number| if number % 16 == 5 { "poison" } else { "fine" };
    let replies =
        join_all((0..48).map(|number| agent.propose("read_file", json!({ "path": path(number) }))))
            .await;
    for (number, reply) in replies.iter().enumerate() {
        assert_eq!(reply.code, if path(number) == "poison" { 503 } else { 200 });
    }
    assert_eq!(
        (
            gate.logged_steps().await.len(),
            gate.query_column("SELECT status FROM actions").await.len()
        ),
        (45, 45)
    );
}

async fn only_a_released_action_takes_an_outcome(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, other) = (gate.agent("a", "coder").await, gate.agent("b", "coder").await);
    let succeeded = json!({ "status": "succeeded" });
    let (pending, written) = (agent.propose_email("a").await, agent.write("a", "x").await);
    for action in [&pending, &written] {
        agent.post_to_action(action, "outcome", succeeded.clone()).await.assert_code(409);
    }
    let released = agent.propose("read_file", json!({ "path": "a" })).await;
    other
        .post_to_action(&released, "outcome", succeeded.clone())
        .await
        .assert_error(404, "no such action");
    agent.post_to_action(&released, "cancel", Value::Null).await.assert_code(409);
    assert_eq!(
        agent.post_to_action(&released, "outcome", succeeded).await.assert_status("succeeded")["next"],
        "done"
    );
}

/// Real answers match the document's schemas, and the schemas refuse what the gate refuses.
#[tokio::test(flavor = "multi_thread")]
async fn the_openapi_document_describes_the_real_api() {
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, OVERRULABLE_VALIDATOR].concat()).await;
    let (agent, _) = gate.coder_and_admin().await;
    let doubted = agent.propose("refund", json!({ "amount": 21, "doubtful": true })).await;
    let document =
        Reply::fetch(agent.request(Method::GET, "/v1/openapi.json")).await.assert_ok().json;
    let is_valid = |content: &Value, value: &Value| {
        let mut schema = content.as_object().unwrap().values().next().unwrap()["schema"].clone();
        schema["components"] = document["components"].clone();
        jsonschema::is_valid(&schema, value)
    };
    let (action, written) = (agent.propose_email("a").await, agent.write("b", "x").await);
    let call = json!({ "tool": "read_file", "args": { "path": "a" }, "root": "/w", "run": 1 });
    let mut described = 0;
    for (method, path, body, code) in [
        ("post", "/v1/actions", call.clone(), "200"),
        ("post", "/v1/actions", json!({ "tool": "a", "args": {}, "role": "admin" }), "4XX"),
        ("post", "/v1/survey", call, "200"),
        ("get", "/v1/actions/{id}", json!(null), "200"),
        (
            "post",
            "/v1/actions/{id}/commit",
            json!({ "envelope_hash": action["envelope_hash"] }),
            "409",
        ),
        ("post", "/v1/actions/{id}/outcome", json!({ "status": "failed" }), "409"),
        ("post", "/v1/actions/{id}/cancel", json!(null), "200"),
        ("post", "/v1/actions/{id}/citations", json!({ "citations": [{ "source": "a" }] }), "409"),
        ("post", "/v1/actions/{id}/undo", json!({}), "200"),
        ("post", "/v1/actions/{id}/contest", json!({ "reason": "It is sound" }), "200"),
        ("post", "/v1/runs", json!({ "role": "reader" }), "200"),
        ("get", "/v1/manifest", json!(null), "200"),
    ] {
        let operation = &document["paths"][path][method];
        let id = match path.rsplit('/').next() {
            Some("undo") => written.id(),
            Some("contest") => doubted.id(),
            _ => action.id(),
        };
        let request =
            agent.request(method.to_uppercase().parse().unwrap(), &path.replace("{id}", id));
        let reply = Reply::fetch(request.json(&body)).await;
        assert_eq!(reply.code.to_string(), code.replace("XX", "00"), "{path}");
        assert!(
            is_valid(&operation["responses"][code]["content"], &reply.json),
            "{path}: {}",
            reply.text
        );
        assert!(!is_valid(&operation["responses"][code]["content"], &json!({})), "{path}");
        if !body.is_null() {
            assert_eq!(
                is_valid(&operation["requestBody"]["content"], &body),
                code != "4XX",
                "{path}"
            );
        }
        described += usize::from(code != "4XX");
    }
    assert_eq!(document["paths"].as_object().unwrap().len(), described);
}
