//! Retries: idempotency keys, and identical calls that join an earlier action.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Db, MINUTE, TestGate};

on_both_databases!(
    a_key_returns_its_action_and_refuses_another_call,
    racing_retries_make_one_action,
    an_identical_call_gets_the_result_for_ten_minutes,
    a_rejection_stands_for_an_hour,
    a_retried_delete_gets_its_result,
    a_late_report_settles_an_unknown_outcome,
    a_retry_is_a_new_action_once_the_target_has_changed,
    a_later_identical_call_does_not_hide_an_unknown_outcome,
    an_outcome_is_recorded_once_the_database_is_back,
    a_run_keeps_its_first_root,
);

async fn a_key_returns_its_action_and_refuses_another_call(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, other) = (gate.agent("a", "coder").await, gate.agent("b", "coder").await);
    for (tool, key) in [("read_file", "path"), ("send_email", "to")] {
        let first = agent.propose_with_key(tool, tool, json!({ key: "x" })).await;
        let again = agent.propose_with_key(tool, tool, json!({ key: "x" })).await;
        assert_eq!(
            (again.id(), &again["execute"], &again["repeat"]),
            (first.id(), &json!(false), &json!(true))
        );
        agent.propose_with_key(tool, tool, json!({ key: "y" })).await.assert_code(422);
        assert_ne!(other.propose_with_key(tool, tool, json!({ key: "y" })).await.id(), first.id());
    }
    assert_eq!(
        gate.logged_steps().await,
        ["released", "released", "needs_approval", "needs_approval"]
    );
}

async fn racing_retries_make_one_action(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    let refund = json!({ "amount": 5 });
    let races = [
        (join_all((0..24).map(|_| agent.propose_email("a"))).await, 0),
        (join_all((0..24).map(|_| agent.propose("refund", refund.clone()))).await, 1),
        (
            join_all(
                (0..24).map(|_| agent.propose_with_key("k", "read_file", json!({ "path": "a" }))),
            )
            .await,
            1,
        ),
    ];
    for (replies, releases) in races {
        assert_eq!(replies.iter().map(|reply| reply.id()).collect::<HashSet<_>>().len(), 1);
        assert_eq!(replies.iter().filter(|reply| reply["execute"] == true).count(), releases);
    }
    // Reads with no key are never taken for retries.
    let reads = join_all((0..24).map(|_| agent.propose("read_file", json!({ "path": "a" })))).await;
    assert!(reads.iter().all(|reply| reply["execute"] == true));
}

async fn an_identical_call_gets_the_result_for_ten_minutes(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    let refund = || agent.propose("refund", json!({ "amount": 5 }));
    let first = refund().await.assert_status("released");
    agent
        .post_to_action(&first, "outcome", json!({ "status": "succeeded", "result": "re_1" }))
        .await
        .assert_status("succeeded");

    gate.advance(9 * MINUTE);
    let again = refund().await.assert_status("succeeded");
    assert_eq!(
        (again.id(), &again["result"], &again["repeat"]),
        (first.id(), &json!("re_1"), &json!(true))
    );
    gate.advance(MINUTE);
    let second = refund().await.assert_status("released");
    assert_eq!(
        agent.post_to_action(&second, "outcome", json!({ "status": "failed" })).await["next"],
        "compensate"
    );
    assert_eq!(refund().await["execute"], true);
    assert_eq!(
        agent.propose_with_key("another", "refund", json!({ "amount": 5 })).await["execute"],
        true
    );
}

async fn a_rejection_stands_for_an_hour(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    admin.reject(&agent.propose_email("a").await, "not today").await.assert_ok();
    gate.advance(59 * MINUTE);
    agent.propose_email("a").await.assert_status("rejected").assert_contains("not today");
    agent
        .propose_with_key("fresh", "send_email", json!({ "to": "a" }))
        .await
        .assert_status("rejected");
    assert!(admin.queue().await.is_empty());
    gate.advance(MINUTE);
    agent.propose_email("a").await.assert_status("needs_approval");
}

async fn a_retried_delete_gets_its_result(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("a", "x");
    let action = agent.propose("repo_delete", json!({ "path": "a" })).await;
    admin.approve(&action).await.assert_ok();
    agent.commit(&action).await.assert_status("succeeded");
    assert_eq!(
        agent.propose("repo_delete", json!({ "path": "a" })).await.assert_status("succeeded").id(),
        action.id()
    );
}

async fn a_late_report_settles_an_unknown_outcome(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    let action = agent.propose("refund", json!({ "amount": 5 })).await;
    let read = agent.propose("read_file", json!({ "path": "a" })).await;
    gate.advance(24 * 60 * MINUTE);
    agent.get_action(&read).await.assert_status("released");
    assert_eq!(
        agent.propose("refund", json!({ "amount": 5 })).await.assert_status("unknown").id(),
        action.id()
    );

    let report = |status| agent.post_to_action(&action, "outcome", json!({ "status": status }));
    report("succeeded").await.assert_status("succeeded");
    report("succeeded").await.assert_status("succeeded");
    report("failed").await.assert_code(409);
}

async fn a_retry_is_a_new_action_once_the_target_has_changed(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let delete = || agent.propose("repo_delete", json!({ "path": "a" }));
    gate.write("a", "one");
    let first = delete().await;
    gate.write("a", "two");
    let second = delete().await.assert_status("needs_approval");
    agent.get_action(&first).await.assert_status("stale").assert_reason("target_changed");

    admin.approve(&second).await.assert_ok();
    agent.commit(&second).await.assert_status("succeeded");
    gate.write("a", "two");
    assert_ne!(delete().await.assert_status("needs_approval").id(), second.id());
}

async fn a_later_identical_call_does_not_hide_an_unknown_outcome(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    for (key, status) in [("first", "unknown"), ("second", "failed")] {
        let action = agent.propose_with_key(key, "refund", json!({ "amount": 5 })).await;
        agent
            .post_to_action(&action, "outcome", json!({ "status": status }))
            .await
            .assert_status(status);
    }
    agent.propose("refund", json!({ "amount": 5 })).await.assert_status("unknown");
}

async fn an_outcome_is_recorded_once_the_database_is_back(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    gate.break_log("new.kind = 'action.succeeded'").await;
    let action = agent.write("a", "x").await.assert_status("running");
    gate.repair_log().await;
    agent.wait(&action, 60).await.assert_status("succeeded");
}

async fn a_run_keeps_its_first_root(db: Db) {
    let mut gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    let read = async |mut call: serde_json::Value, path| {
        (call["tool"], call["args"]) = (json!("read_file"), json!({ "path": path }));
        agent.post("/v1/actions", call).await
    };
    read(json!({ "run": "r", "root": "/w/app" }), "src/a").await.assert_status("released");
    gate.restart().await;
    for path in ["a", "/w/app/keys/a"] {
        read(json!({ "run": "r", "root": "/w/app/keys" }), path).await.assert_status("denied");
        read(json!({ "run": "r", "root": "/w/app/keys", "cwd": "." }), path)
            .await
            .assert_status("denied");
        read(json!({ "run": "r", "cwd": "/w/app/keys" }), path).await.assert_status("denied");
    }
    read(json!({ "run": "r", "root": "/" }), "/etc/passwd").await.assert_status("denied");
    read(json!({ "run": "other", "root": "/w/lib" }), "/w/lib/a").await.assert_status("released");
}
