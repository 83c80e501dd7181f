//! One control stops things at once.

use countersign_types::PersonRole::Approver;
use serde_json::json;

use crate::harness::{Agent, Db, TestGate};

on_both_databases!(a_freeze_stops_calls_approvals_and_grants);

async fn a_freeze_stops_calls_approvals_and_grants(db: Db) {
    let gate = TestGate::start(db).await;
    let ((agent, admin), planner) =
        (gate.coder_and_admin().await, gate.agent("other", "planner").await);
    let (approver, foreign) = (
        gate.colleague(&admin, "approver", Approver, &[]).await,
        gate.agent_in("acme", "bot", "coder").await,
    );
    let child = Agent::new(
        &gate.url,
        agent.post("/v1/runs", json!({ "role": "reader" })).await["token"].as_str().unwrap(),
    );
    gate.run("freeze --agent bto").fails_saying(&["did you mean agent bot"]);
    for (arguments, target, spares_planner) in [
        ("freeze --agent bot", json!({ "agent": "bot" }), true),
        ("freeze --role coder", json!({ "role": "coder" }), true),
        ("freeze --connector repo", json!({ "connector": "repo" }), false),
        ("freeze", json!("tenant"), false),
    ] {
        let write = async |name: &str| {
            agent
                .in_run(
                    arguments,
                    "repo_write",
                    json!({ "path": format!("guarded/{name}"), "content": arguments }),
                )
                .await
        };
        let granting = write("signed").await;
        admin.grant(&granting, "resource").await.ok();
        agent.commit(&granting).await.is("succeeded");
        let (signed, waiting) = (write("approved").await, write("waiting").await);
        admin.approve(&signed).await.ok();
        gate.run(arguments).ok();

        agent.commit(&signed).await.refused("stale", "frozen");
        assert_eq!(admin.approve(&waiting).await.code, 409);
        write("signed").await.is("denied").because("frozen");
        child.propose("repo_list", json!({ "path": "." })).await.is("denied").because("frozen");
        planner.write("PLAN.md", arguments).await.is(if spares_planner {
            "succeeded"
        } else {
            "denied"
        });
        foreign.write("a", arguments).await.is("succeeded");
        admin.get("/").await.says(200, "Frozen: ");

        approver.direct(json!({ "thaw": target })).await.says(403, "only an admin");
        admin.direct(json!({ "thaw": target })).await.ok();
        agent.commit(&signed).await.refused("stale", "frozen");
        agent.act(&write("signed").await.is("needs_approval"), "cancel", json!({})).await.ok();
    }
    assert!(!gate.path("guarded/approved").exists() && !gate.path("guarded/waiting").exists());
}
