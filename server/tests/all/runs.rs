//! Manifests and child runs.

use countersign_core::hash::sha256;
use countersign_types::PersonRole;
use ed25519_dalek::{Signature, VerifyingKey};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Agent, Db, MINUTE, POLICY, Reply, TestGate, default_tenant};

on_both_databases!(
    a_manifest_is_the_intersection_and_is_signed,
    a_parent_gains_nothing_through_a_child,
    an_acting_user_limits_the_run_and_cannot_sign_for_it,
    children_end_with_their_parent_or_their_time,
    a_run_is_limited_to_its_signed_manifest,
    an_unknown_role_is_an_incident,
    a_denial_is_logged_with_its_role_tool_resource_and_reason,
);

async fn start(gate: &TestGate, parent: &Agent, request: Value) -> Agent {
    Agent::new(
        &gate.url,
        parent.post("/v1/runs", request).await.assert_status("started")["token"].as_str().unwrap(),
    )
}

async fn child(gate: &TestGate, parent: &Agent, role: &str) -> Agent {
    start(gate, parent, json!({ "role": role })).await
}

async fn manifest(agent: &Agent) -> Reply {
    Reply::fetch(agent.request(Method::GET, "/v1/manifest")).await
}

async fn tools(agent: &Agent) -> Vec<String> {
    let tools = manifest(agent).await.assert_ok()["tools"].clone();
    tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

async fn a_manifest_is_the_intersection_and_is_signed(db: Db) {
    let gate = TestGate::start(db).await;
    let (ours, theirs) =
        (gate.agent("bot", "coder").await, gate.agent_in("acme", "bot", "coder").await);
    let ours_only: Vec<_> = {
        let theirs = tools(&theirs).await;
        tools(&ours).await.into_iter().filter(|tool| !theirs.contains(tool)).collect()
    };
    assert_eq!(ours_only, ["read_file", "refund"]);
    assert_eq!(tools(&child(&gate, &ours, "reader").await).await, ["repo_list", "repo_read"]);

    // Verify the signature in the way that docs/api.md describes.
    let mut signed = manifest(&ours).await.json;
    let signature =
        hex::decode(signed.as_object_mut().unwrap().remove("signature").unwrap().as_str().unwrap());
    let key = std::fs::read_to_string(gate.folder.path().join("data/signing.pub")).unwrap();
    let key = VerifyingKey::try_from(&*hex::decode(key.trim()).unwrap()).unwrap();
    let message = [&b"countersign manifest\n"[..], &sha256(signed.to_string()).0].concat();
    key.verify_strict(&message, &Signature::from_slice(&signature.unwrap()).unwrap()).unwrap();
}

async fn a_parent_gains_nothing_through_a_child(db: Db) {
    let gate = TestGate::start(db).await;
    let planner = gate.agent("planner", "planner").await;
    let [unlisted, absent] = [json!({ "role": "reader" }), json!({ "role": "ghost" })];
    let refusal = planner
        .post("/v1/runs", unlisted)
        .await
        .assert_status("denied")
        .assert_reason("forbidden_role");
    assert_eq!(planner.post("/v1/runs", absent).await.json, refusal.json);

    let direct = child(&gate, &planner, "coder").await;
    let by_way_of_an_orchestrator =
        child(&gate, &child(&gate, &planner, "orchestrator").await, "coder").await;
    for coder in [direct, by_way_of_an_orchestrator] {
        coder.write("src/a", "x").await.assert_status("denied").assert_reason("forbidden_path");
        coder
            .propose("refund", json!({ "amount": 1 }))
            .await
            .assert_status("denied")
            .assert_reason("unknown_tool");
        coder.write("PLAN.md", "x").await.assert_status("succeeded");
    }

    let mut orchestrator = gate.agent("boss", "orchestrator").await;
    orchestrator.write("src/a", "x").await.assert_status("denied");
    let coder = child(&gate, &orchestrator, "coder").await;
    let written = coder.write("src/a", "x").await.assert_status("succeeded");
    orchestrator.get_action(&written).await.assert_code(404);
    for _ in 0..8 {
        orchestrator = child(&gate, &orchestrator, "orchestrator").await;
    }
    orchestrator.post("/v1/runs", json!({ "role": "coder" })).await.assert_status("denied");
}

async fn an_acting_user_limits_the_run_and_cannot_sign_for_it(db: Db) {
    let four_eyes = "[[routes]]\nname = 'mail'\ntools = ['send_email']\ncontrol = 'approve'\nfour_eyes = true\n";
    let gate = TestGate::with_policy(db, &format!("{POLICY}{four_eyes}")).await;
    let (_, admin) = gate.coder_and_admin().await;
    let boss = gate.agent("boss", "orchestrator").await;

    let for_reader =
        start(&gate, &boss, json!({ "role": "orchestrator", "user_role": "reader" })).await;
    assert_eq!(tools(&child(&gate, &for_reader, "coder").await).await, ["repo_list", "repo_read"]);
    boss.post("/v1/runs", json!({ "role": "coder", "user_role": "ghost" }))
        .await
        .assert_status("denied");

    let for_admin =
        start(&gate, &boss, json!({ "role": "orchestrator", "on_behalf_of": "admin" })).await;
    for_admin
        .post("/v1/runs", json!({ "role": "coder", "on_behalf_of": "other" }))
        .await
        .assert_error(400, "same user");
    let coder = child(&gate, &for_admin, "coder").await;
    let action = coder.propose_email("a").await;
    assert!(admin.card_text(&action).await.contains("claims to act for admin"));
    admin.approve(&action).await.assert_error(403, "not from admin");
    gate.enrol_confirmed(&admin, "other", PersonRole::Approver, &[])
        .await
        .approve(&action)
        .await
        .assert_ok();
    coder.commit_email(&action, "a").await.assert_status("released");
}

async fn children_end_with_their_parent_or_their_time(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, admin) = gate.coder_and_admin().await;
    let boss = gate.agent("boss", "orchestrator").await;
    let parent = child(&gate, &boss, "orchestrator").await;
    gate.advance(50 * MINUTE);
    let late = child(&gate, &parent, "coder").await;
    late.write("a", "x").await.assert_status("succeeded");
    gate.advance(10 * MINUTE);
    late.write("b", "x").await.assert_code(401);

    let grandchild = child(&gate, &child(&gate, &boss, "orchestrator").await, "coder").await;
    let action = grandchild.write("guarded/a", "x").await;
    admin.approve(&action).await.assert_ok();
    gate.gate().admin.revoke_agent(&default_tenant(), "boss").await.unwrap();
    grandchild.write("b", "x").await.assert_code(401);
    grandchild.commit(&action).await.assert_code(401);
    assert!(!gate.path("b").exists() && !gate.path("guarded").exists());
}

async fn a_run_is_limited_to_its_signed_manifest(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (parent, admin) = gate.coder_and_admin().await;
    let (reader, forger) =
        (child(&gate, &parent, "reader").await, child(&gate, &parent, "reader").await);
    let wider = POLICY.replace(r#"["repo_read", "repo_list"]"#, r#"["repo_read", "read_file"]"#);
    gate.change_policy(&admin, &wider).await;

    // A wider policy gives a running child nothing; a narrower one holds at once.
    assert_eq!(tools(&reader).await, ["repo_read"]);
    for tool in ["read_file", "repo_list"] {
        reader
            .propose(tool, json!({ "path": "." }))
            .await
            .assert_status("denied")
            .assert_reason("unknown_tool");
    }
    gate.execute("UPDATE child_runs SET manifest = replace(manifest, 'repo_list', 'read_file')")
        .await;
    manifest(&forger).await.assert_code(401);

    let last = child(&gate, &parent, "reader").await;
    gate.change_policy(&admin, &wider.replace("starts = [\"reader\"]", "")).await;
    manifest(&last).await.assert_code(401);
}

async fn an_unknown_role_is_an_incident(db: Db) {
    let gate = TestGate::start(db).await;
    let ghost = gate.agent("bot", "ghost").await;
    let action = ghost.write("a", "x").await.assert_status("denied").assert_reason("unknown_role");
    assert!(tools(&ghost).await.is_empty());
    let incidents =
        gate.query_column("SELECT payload FROM log WHERE kind = 'incident.unknown_role'").await;
    assert_eq!(
        incidents,
        [json!({ "action": action.id(), "agent": "bot", "role": "ghost" }).to_string()]
    );
}

async fn a_denial_is_logged_with_its_role_tool_resource_and_reason(db: Db) {
    let gate = TestGate::start(db).await;
    let answer = gate.agent("bot", "coder").await.write("keys/a", "x").await;
    assert!(!answer.text.contains("keys/**"), "no answer quotes the policy");
    let logged =
        gate.query_column("SELECT payload FROM log WHERE kind = 'action.denied'").await.remove(0);
    let logged: Value = serde_json::from_str(&logged).unwrap();
    let found = [
        "/proposal/envelope/role",
        "/proposal/envelope/tool",
        "/proposal/at_issue/0",
        "/detail/reason",
    ];
    assert_eq!(
        found.map(|at| logged.pointer(at).unwrap()),
        ["coder", "repo_write", "path:keys/a", "forbidden_path"]
    );
    assert_eq!(
        logged["proposal"]["why"],
        "role `coder` may not write `path:keys/a`: the role's `never` list has `path:keys/**`"
    );
}
