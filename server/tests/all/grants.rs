//! Scopes wider than `once`.

use countersign_types::PersonRole;
use serde_json::json;

use crate::harness::{Agent, Db, MINUTE, POLICY, Reply, SqlFixture, TestGate, default_tenant};

on_both_databases!(
    a_command_grant_covers_that_command_in_that_folder_and_run,
    a_grant_ends_when_it_expires_or_is_revoked_or_its_policy_or_signer_changes,
    a_grant_passes_no_other_route_and_no_higher_class,
    an_approval_that_did_not_commit_grants_nothing,
    a_table_grant_covers_no_other_verb_and_no_more_rows,
    the_narrowest_scope_of_a_quorum_holds_and_a_row_alone_grants_nothing,
);

async fn shell(agent: &Agent, run: &str, cwd: &str, command: &str) -> Reply {
    let call = json!({ "tool": "Bash", "args": { "command": command }, "run": run, "root": "/w", "cwd": cwd });
    let request = agent.request(reqwest::Method::POST, "/v1/actions").json(&call);
    Reply::fetch(request.header("idempotency-key", rand::random::<u64>())).await
}

async fn write(agent: &Agent, path: &str) -> Reply {
    agent
        .propose_in_run(
            "r",
            "repo_write",
            json!({ "path": path, "content": rand::random::<u64>().to_string() }),
        )
        .await
}

/// Asserts that `action` needs approval, and cancels it so that it holds nothing.
async fn assert_needs_approval(agent: &Agent, action: Reply) {
    agent
        .post_to_action(&action.assert_status("needs_approval"), "cancel", json!(null))
        .await
        .assert_status("cancelled");
}

async fn a_command_grant_covers_that_command_in_that_folder_and_run(db: Db) {
    let gate = TestGate::with_policy(db, include_str!("../../presets/coding.toml")).await;
    let (agent, admin) = gate.coder_and_admin().await;
    for command in ["rm t.log", "rm -r build"] {
        let action = shell(&agent, "r", "/w", command).await;
        admin
            .card(&action)
            .await
            .assert_contains(&format!("Running {command} again, in this run, for 8 h"));
        admin.grant(&action, "run").await.assert_error(400, "not offered");
        admin.grant(&action, "resource").await.assert_ok();
        agent.commit_args(&action, json!({ "command": command })).await.assert_status("released");
    }
    let used =
        shell(&agent, "r", "/w", "ls && rm t.log && rm -r build").await.assert_status("released");
    admin.card(&used).await.assert_contains("a grant by admin");
    admin.get("/grants").await.assert_contains("Used once").assert_contains(used.id());

    gate.advance(11 * MINUTE);
    for (run, cwd, command) in [
        ("r", "/w", "rm db.sqlite"),
        ("r", "/w", "rm t.log db.sqlite"),
        ("r", "/w", "rm t.log; rm db.sqlite"),
        ("r", "/w/sub", "rm -r build"),
        ("r", "/w", "cd sub && rm -r build"),
        ("other", "/w", "rm t.log"),
        ("r", "/w", "NODE_ENV=production rm t.log"),
        ("r", "/w", "unset NODE_ENV; rm t.log"),
        ("r", "/w", "env -i rm t.log"),
    ] {
        assert_needs_approval(&agent, shell(&agent, run, cwd, command).await).await;
    }
    let other = gate.agent("other", "coder").await;
    assert_needs_approval(&other, shell(&other, "r", "/w", "rm t.log").await).await;
    for action in [
        shell(&agent, "r", "/w", "rm $X").await,
        agent.propose("Bash", json!({ "command": "rm y" })).await,
    ] {
        admin.grant(&action, "call").await.assert_error(400, "not offered");
    }
}

async fn a_grant_ends_when_it_expires_or_is_revoked_or_its_policy_or_signer_changes(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let colleague = gate.enrol_confirmed(&admin, "colleague", PersonRole::Approver, &[]).await;
    for ending in ["click", "signer", "policy", "time"] {
        let action = write(&agent, "guarded/a").await.assert_status("needs_approval");
        let signer = if ending == "signer" { &colleague } else { &admin };
        signer.grant(&action, "resource").await.assert_ok();
        agent.commit(&action).await.assert_status("succeeded");
        write(&agent, "guarded/a").await.assert_status("succeeded");
        match ending {
            "click" => drop(
                colleague
                    .post("/console/revoke_grant", json!({ "action": action.id() }))
                    .await
                    .assert_ok(),
            ),
            "signer" => {
                gate.gate().admin.revoke_person(&default_tenant(), "colleague").await.unwrap()
            }
            "policy" => gate.change_policy(&admin, &format!("{POLICY}\n# Edited.")).await,
            _ => gate.advance(8 * 60 * MINUTE),
        }
        assert_needs_approval(&agent, write(&agent, "guarded/a").await).await;
        admin.get("/grants").await.assert_contains("No grant is in force");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_ends_with_its_child_run_or_its_agent() {
    let gate = TestGate::start(Db::Sqlite).await;
    let ((agent, admin), boss) =
        (gate.coder_and_admin().await, gate.agent("boss", "orchestrator").await);
    let run = boss.post("/v1/runs", json!({ "role": "coder" })).await.assert_status("started");
    let child = Agent::new(&gate.url, run["token"].as_str().unwrap());
    let (own, of_child) = (write(&agent, "guarded/a").await, child.write("guarded/b", "x").await);
    for (caller, action) in [(&agent, &own), (&child, &of_child)] {
        admin.grant(action, "resource").await.assert_ok();
        caller.commit(action).await.assert_status("succeeded");
        admin.get("/grants").await.assert_contains(action.id());
    }
    gate.advance(61 * MINUTE);
    assert!(!admin.get("/grants").await.assert_contains(own.id()).text.contains(of_child.id()));
    gate.gate().admin.revoke_agent(&default_tenant(), "bot").await.unwrap();
    admin.get("/grants").await.assert_contains("No grant is in force");
}

async fn a_grant_passes_no_other_route_and_no_higher_class(db: Db) {
    let stricter =
        "[[routes]]\nname = 'vault'\ntouches = ['path:guarded/vault']\ncontrol = 'approve'";
    let gate = TestGate::with_policy(db, &[POLICY, stricter].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = write(&agent, "guarded/a").await;
    admin.grant(&action, "run").await.assert_ok();
    agent.commit(&action).await.assert_status("succeeded");
    write(&agent, "guarded/b").await.assert_status("succeeded");
    assert_needs_approval(&agent, write(&agent, "guarded/vault").await).await;
    assert_needs_approval(
        &agent,
        agent.propose_in_run("r", "repo_delete", json!({ "path": "guarded/b" })).await,
    )
    .await;
    assert_needs_approval(
        &agent,
        agent
            .propose_in_run(
                "r",
                "repo_move",
                json!({ "source": "guarded/b", "destination": "guarded/c" }),
            )
            .await,
    )
    .await;
}

async fn an_approval_that_did_not_commit_grants_nothing(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let args = json!({ "path": "guarded/a", "content": "the agent's" });
    for ending in ["stale", "cancelled", "expired"] {
        let action = agent
            .propose_in_run("r", "repo_write", args.clone())
            .await
            .assert_status("needs_approval");
        admin.grant(&action, "call").await.assert_ok();
        admin.card(&action).await.assert_contains("Granted if the action commits");
        gate.write("guarded/a", ending);
        match ending {
            "stale" => drop(agent.commit(&action).await),
            "cancelled" => drop(agent.post_to_action(&action, "cancel", json!(null)).await),
            _ => gate.advance(11 * MINUTE),
        }
        agent.get_action(&action).await.assert_status(ending);
        assert_needs_approval(&agent, agent.propose_in_run("r", "repo_write", args.clone()).await)
            .await;
        assert_eq!(gate.read("guarded/a"), ending);
        admin.card(&action).await.assert_contains("Nothing was granted");
    }
}

async fn a_table_grant_covers_no_other_verb_and_no_more_rows(db: Db) {
    let schema = "CREATE TABLE t (id integer PRIMARY KEY, v text); CREATE TABLE u (v text);
        INSERT INTO t (id) VALUES (1), (2), (3), (4); INSERT INTO u VALUES ('a')";
    let shop =
        SqlFixture::new(db, schema, "roles.coder = { tools = ['crm_*'], write = ['table:*'] }", "")
            .await;
    let send = async |sql: &str| {
        shop.agent.propose_in_run("r", "crm_execute", json!({ "sql": sql })).await
    };
    let action = send("UPDATE t SET v = 'a' WHERE id <= 2").await;
    shop.admin.card(&action).await.assert_contains("Updates of t, up to 2 rows each time");
    shop.admin.grant(&action, "resource").await.assert_ok();
    shop.agent.commit(&action).await.assert_status("succeeded");
    send("UPDATE t SET v = 'b' WHERE id > 2").await.assert_status("succeeded");
    for sql in [
        "UPDATE t SET v = 'c' WHERE id > 1",
        "DELETE FROM t WHERE id = 4",
        "UPDATE u SET v = 'b'",
        "ALTER TABLE t ADD COLUMN w text",
    ] {
        assert_needs_approval(&shop.agent, send(sql).await).await;
    }
}

async fn the_narrowest_scope_of_a_quorum_holds_and_a_row_alone_grants_nothing(db: Db) {
    let two =
        "[[routes]]\nname = 'two'\ntouches = ['path:guarded/**']\ncontrol = 'approve'\nquorum = 2";
    let gate = TestGate::with_policy(db, &[POLICY, two].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let second = gate.enrol_confirmed(&admin, "second", PersonRole::Approver, &[]).await;
    for (path, scopes, next) in [
        ("guarded/a", ["once", "run"], "needs_approval"),
        ("guarded/b", ["resource", "run"], "succeeded"),
    ] {
        let action = write(&agent, path).await.assert_status("needs_approval");
        admin.grant(&action, scopes[0]).await.assert_ok();
        assert_needs_approval(&agent, write(&agent, path).await).await;
        second.grant(&action, scopes[1]).await.assert_ok();
        agent.commit(&action).await.assert_status("succeeded");
        // Insert a row in `grants` for the action, whatever scope was signed.
        let insert = "INSERT INTO grants SELECT id, tenant, (SELECT holder FROM holds LIMIT 1), \
            9999999999999 FROM actions WHERE status = 'succeeded' ON CONFLICT DO NOTHING";
        let holding = write(&agent, "guarded/held").await;
        gate.execute(insert).await;
        assert_needs_approval(&agent, holding).await;
        write(&agent, path).await.assert_status(next);
    }
    assert_needs_approval(&agent, write(&agent, "guarded/c").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_reaches_no_further_than_its_action_did() {
    let gate = TestGate::with_policy(Db::Sqlite, include_str!("../../presets/coding.toml")).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let bash = |command: &str| json!({ "tool": "Bash", "args": { "command": command } });
    let mut linked = bash("rm -rf build/");
    linked["found"] = json!({ "/w/build": { "also": ["/out"] } });
    let grep = json!({ "tool": "Grep", "args": { "path": "/opt/a", "pattern": "x" } });
    let cases = [
        ("resource", bash("rm -rf build/"), linked),
        ("resource", bash("rm -rf '~/Documents'"), bash("rm -rf ~/Documents")),
        ("resource", json!({ "tool": "LS", "args": { "path": "/opt/a" } }), grep),
        ("run", bash("cat /etc/hostname"), bash("curl https://x.test/data")),
        ("run", bash("mkdir /opt/a"), bash("cp /etc/hosts /opt/b")),
    ];
    for (run, (scope, first, wider)) in cases.into_iter().enumerate() {
        let send = async |call: &serde_json::Value| {
            let mut call = call.clone();
            (call["run"], call["root"]) = (json!(run), json!("/w"));
            let request = agent.request(reqwest::Method::POST, "/v1/actions").json(&call);
            Reply::fetch(request.header("idempotency-key", rand::random::<u64>())).await
        };
        let granting = send(&first).await;
        admin.grant(&granting, scope).await.assert_ok();
        agent.commit_args(&granting, first["args"].clone()).await.assert_status("released");
        send(&first).await.assert_status("released");
        let wider = send(&wider).await;
        assert!(
            matches!(wider["status"].as_str(), Some("needs_approval" | "denied")),
            "{run}: {}",
            wider.text
        );
        gate.advance(120 * MINUTE);
    }
}
