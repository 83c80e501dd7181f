//! A person edits an action's arguments.

use countersign_types::PersonRole::Approver;
use serde_json::{Value, json};

use crate::harness::{Db, POLICY, Reply, TestGate};

on_both_databases!(an_edit_is_evaluated_and_measured_again, an_edit_to_a_forbidden_path_is_denied);

async fn an_edit_is_evaluated_and_measured_again(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("free", "old\n");
    let original = agent.write("guarded/a", "\none\ntwo\n").await;
    admin
        .edit(&original, &["\none\ntwo\n", "guarded/a"])
        .await
        .assert_error(400, "nothing was changed");
    // The policy would allow this write, but nobody has seen its preview yet.
    admin.edit(&original, &["\none\n", "free"]).await.assert_code(303);
    assert_eq!(gate.read("free"), "old\n");

    let answer = agent.get_action(&original).await.assert_status("needs_revision");
    assert_eq!(answer["revision"]["changes"], json!({ "content": "\none\n", "path": "free" }));
    agent.commit(&original).await.assert_refused("needs_revision", "not_approved");
    let edited = agent
        .get_action(&Reply::from_parts(answer["revision"].clone(), String::new()))
        .await
        .assert_status("needs_approval");
    assert_ne!(edited["envelope_hash"], original["envelope_hash"]);
    admin
        .card(&edited)
        .await
        .assert_contains("admin edited the arguments")
        .assert_contains("+2 −1");
    admin.approve(&edited).await.assert_ok();
    agent.commit(&edited).await.assert_status("succeeded");
    assert!(gate.read("free") == "\none\n" && !gate.path("guarded/a").exists());
}

async fn an_edit_to_a_forbidden_path_is_denied(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let original = agent.write("guarded/a", "x").await;
    admin
        .edit(&original, &["my own words", "keys/a"])
        .await
        .assert_error(403, "denied")
        .assert_error(403, "my own words");
    assert_eq!(gate.logged_steps().await, ["needs_approval", "denied"]);
    agent.get_action(&original).await.assert_status("needs_approval");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_meets_the_routes_that_it_now_matches() {
    let route =
        "[[routes]]\nname = 'mail'\ntools = ['send_email']\ncontrol = 'approve'\nfour_eyes = true";
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, route].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let other = gate.enrol_confirmed(&admin, "other", Approver, &[]).await;

    let refund = agent.propose("refund", json!({ "amount": 100 })).await;
    admin.edit(&refund, &["nine"]).await.assert_error(400, "malformed JSON");
    admin.edit(&refund, &["900"]).await;
    let larger = agent.propose_with_key("new", "refund", json!({ "amount": 900 })).await;
    assert_eq!(agent.get_action(&refund).await["revision"]["id"], larger["id"]);
    admin.approve(&larger).await.assert_error(403, "group finance");

    let mail = agent.propose_email("a").await;
    admin.edit(&mail, &["b"]).await;
    let mail = agent.propose_email("b").await;
    admin.approve(&mail).await.assert_error(403, "not from admin");
    other.approve(&mail).await.assert_ok();
    agent.commit_email(&mail, "b").await.assert_status("released");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_leaves_the_other_arguments_exactly_as_they_were() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let args = |to: &str| json!({ "body": "a\r\n\0\u{E0041}", "id": 9_007_199_254_740_995_u64, "payee": "ac\u{200B}me", "to": to });
    let action = agent.propose("send_email", args("a")).await;
    let form = admin.get(&format!("/actions/{}/edit", action.id())).await.assert_ok().text;
    let field =
        |piece: &str| piece.split_once(">\n").unwrap().1.split('<').next().unwrap().to_owned();
    let shown: Vec<_> = form.split("<textarea").skip(1).map(field).collect();
    assert_eq!(shown[2], r#""ac\u200bme""#);
    admin.edit(&action, &[&shown[0], &shown[1], &shown[2], "b"]).await;
    let answer: Value = agent.get_action(&action).await["revision"].clone();
    assert_eq!(answer["changes"], json!({ "to": "b" }));
    assert_eq!(agent.propose("send_email", args("b")).await["id"], answer["id"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_that_the_policy_allows_still_waits_when_the_agent_sends_it() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let edited =
        admin.edit(&agent.write("guarded/a", "x").await, &["y", "free"]).await.redirected_action();
    assert_eq!(agent.write("free", "y").await.assert_status("needs_approval").id(), edited.id());
    assert!(!gate.path("free").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_is_refused_where_it_would_double_a_call_or_outdate_a_supplied_preview() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (first, _) = (agent.propose_email("a").await, agent.propose_email("b").await);
    admin.edit(&first, &["b"]).await.assert_code(409);
    let previewed = agent
        .post(
            "/v1/actions",
            json!({ "tool": "send_email", "args": { "to": "c" }, "preview": { "text": "To c" } }),
        )
        .await;
    admin.edit(&previewed, &["d"]).await.assert_code(409);
    assert_eq!(admin.queue().await.len(), 3);
}
