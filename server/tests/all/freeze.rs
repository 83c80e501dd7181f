//! Freezing an agent, a role, a connector or a tenant.

use countersign_types::PersonRole::Approver;
use serde_json::json;

use crate::harness::{Agent, Db, TestGate};

on_both_databases!(a_freeze_stops_calls_approvals_and_grants);

async fn a_freeze_stops_calls_approvals_and_grants(db: Db) {
    let gate = TestGate::start(db).await;
    let ((agent, admin), planner) =
        (gate.coder_and_admin().await, gate.agent("other", "planner").await);
    let (approver, foreign) = (
        gate.enrol_confirmed(&admin, "approver", Approver, &[]).await,
        gate.agent_in("acme", "bot", "coder").await,
    );
    let child = Agent::new(
        &gate.url,
        agent.post("/v1/runs", json!({ "role": "reader" })).await["token"].as_str().unwrap(),
    );
    gate.run("freeze --agent bto").assert_fails_with(&["did you mean agent bot"]);
    for (arguments, target, spares_planner) in [
        ("freeze --agent bot", json!({ "agent": "bot" }), true),
        ("freeze --role coder", json!({ "role": "coder" }), true),
        ("freeze --connector repo", json!({ "connector": "repo" }), false),
        ("freeze", json!("tenant"), false),
    ] {
        let write = async |name: &str| {
            agent
                .propose_in_run(
                    arguments,
                    "repo_write",
                    json!({ "path": format!("guarded/{name}"), "content": arguments }),
                )
                .await
        };
        let granting = write("signed").await;
        admin.grant(&granting, "resource").await.assert_ok();
        agent.commit(&granting).await.assert_status("succeeded");
        let (signed, waiting) = (write("approved").await, write("waiting").await);
        admin.approve(&signed).await.assert_ok();
        gate.run(arguments).assert_ok();

        agent.commit(&signed).await.assert_refused("stale", "frozen");
        admin.approve(&waiting).await.assert_code(409);
        write("signed").await.assert_status("denied").assert_reason("frozen");
        child
            .propose("repo_list", json!({ "path": "." }))
            .await
            .assert_status("denied")
            .assert_reason("frozen");
        planner.write("PLAN.md", arguments).await.assert_status(if spares_planner {
            "succeeded"
        } else {
            "denied"
        });
        foreign.write("a", arguments).await.assert_status("succeeded");
        admin.get("/").await.assert_contains("Frozen: ");

        approver.sign_command(json!({ "thaw": target })).await.assert_error(403, "only an admin");
        admin.sign_command(json!({ "thaw": target })).await.assert_ok();
        agent.commit(&signed).await.assert_refused("stale", "frozen");
        agent
            .post_to_action(
                &write("signed").await.assert_status("needs_approval"),
                "cancel",
                json!({}),
            )
            .await
            .assert_ok();
    }
    assert!(!gate.path("guarded/approved").exists() && !gate.path("guarded/waiting").exists());
}
