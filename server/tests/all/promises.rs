//! The promises of docs/security.md, each under its own name.

use std::fs;

use countersign_core::hash::{sha256, sha256_of_parts};
use countersign_types::PersonRole;
use futures_util::future::join_all;
use serde_json::{Value, json};
use sqlx::Row;

use crate::harness::{Agent, Db, MINUTE, POLICY, Reply, TestGate, default_tenant};

on_both_databases!(
    errors_never_allow,
    an_approval_covers_one_envelope,
    authority_is_rechecked_at_commit,
    authority_is_rechecked_at_commit_down_to_the_signature,
    an_action_runs_at_most_once,
    nothing_happens_unrecorded,
    what_is_shown_is_what_runs,
    a_role_comes_from_a_credential,
    a_tenant_sees_nothing_of_another,
    a_refused_call_changes_nothing,
    a_riskier_action_never_needs_fewer_people,
);

async fn errors_never_allow(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;

    let no_amount = agent
        .propose("refund", json!({}))
        .await
        .assert_status("blocked")
        .assert_reason("policy_error");
    assert_eq!(
        (&no_amount["execute"], &no_amount["next"]),
        (&json!(false), &json!("propose_again"))
    );
    let no_file = json!({ "path": "absent.txt", "old": "a", "new": "b" });
    agent
        .propose("repo_edit", no_file)
        .await
        .assert_status("blocked")
        .assert_reason("preview_failed");
    agent.write("keys/a", "x").await.assert_status("denied");
    assert_eq!(gate.logged_steps().await, ["blocked", "blocked", "denied"]);

    let email = agent.propose_email("a").await;
    admin.approve(&email).await.assert_ok();
    gate.break_log("true").await;
    agent.write("a.txt", "x").await.assert_code(503);
    agent.propose("read_file", json!({ "path": "a" })).await.assert_code(503);
    agent.commit_email(&email, "a").await.assert_code(503);
    assert!(!gate.path("a.txt").exists());

    gate.repair_log().await;
    assert_eq!(agent.commit_email(&email, "a").await.assert_status("released")["execute"], true);
}

async fn an_approval_covers_one_envelope(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let args = json!({ "to": "a" });
    let [approved, twin, late] = [
        agent.propose_with_key("1", "send_email", args.clone()).await,
        agent.propose_with_key("2", "send_email", args.clone()).await,
        agent.propose_with_key("3", "send_email", args.clone()).await,
    ];
    assert_ne!(approved["envelope_hash"], twin["envelope_hash"]);
    admin.approve(&approved).await.assert_ok();
    admin.approve(&late).await.assert_ok();

    let borrowed = json!({ "envelope_hash": approved["envelope_hash"], "args": args });
    agent
        .post_to_action(&twin, "commit", borrowed)
        .await
        .assert_refused("needs_approval", "not_approved");
    let mixed =
        json!({ "approve": { "action": twin.id(), "envelope": approved["envelope_hash"] } });
    admin.sign(mixed).await.assert_error(409, "different envelope");
    let other = json!({ "envelope_hash": twin["envelope_hash"], "args": args });
    agent
        .post_to_action(&approved, "commit", other)
        .await
        .assert_refused("stale", "envelope_mismatch");

    gate.advance(10 * MINUTE);
    agent.commit_email(&late, "a").await.assert_refused("expired", "expired");
}

async fn authority_is_rechecked_at_commit(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;

    let leaver = gate.enrol_confirmed(&admin, "leaver", PersonRole::Approver, &[]).await;
    let action = agent.propose_email("approver").await;
    leaver.approve(&action).await.assert_ok();
    gate.gate().admin.revoke_person(&default_tenant(), "leaver").await.unwrap();
    agent.commit_email(&action, "approver").await.assert_refused("stale", "authority_revoked");

    let doomed = gate.agent("doomed", "coder").await;
    let action = doomed.write("guarded/agent", "x").await;
    admin.approve(&action).await.assert_ok();
    gate.gate().admin.revoke_agent(&default_tenant(), "doomed").await.unwrap();
    doomed.commit(&action).await.assert_code(401);
    gate.agent("doomed", "coder").await.commit(&action).await.assert_code(404);

    let versions = |version| json!({ "row": version });
    let proposal =
        json!({ "tool": "send_email", "args": { "to": "target" }, "versions": versions(1) });
    let action = agent.post("/v1/actions", proposal).await;
    admin.approve(&action).await.assert_ok();
    let commit = json!({ "envelope_hash": action["envelope_hash"], "args": { "to": "target" }, "versions": versions(2) });
    agent.post_to_action(&action, "commit", commit).await.assert_refused("stale", "target_changed");

    let action = agent.propose_email("policy").await;
    admin.approve(&action).await.assert_ok();
    gate.change_policy(&admin, &format!("{POLICY}\n[roles.newcomer]\n")).await;
    agent.commit_email(&action, "policy").await.assert_refused("stale", "policy_changed");

    let action = agent.write("guarded/tool", "x").await;
    admin.approve(&action).await.assert_ok();
    let (config, elsewhere) =
        (gate.folder.path().join("countersign.toml"), gate.folder.path().join("live"));
    fs::create_dir(&elsewhere).unwrap();
    fs::write(
        &config,
        fs::read_to_string(&config).unwrap().replace("root = \"repo\"", "root = \"live\""),
    )
    .unwrap();
    gate.restart().await;
    agent.commit(&action).await.assert_refused("stale", "tool_changed");
    assert!(!elsewhere.join("guarded").exists() && !gate.path("guarded").exists());
}

async fn authority_is_rechecked_at_commit_down_to_the_signature(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let signed = agent.propose_email("signed").await;
    admin.approve(&signed).await.assert_ok();
    let genuine =
        gate.query_column("SELECT payload FROM log WHERE kind = 'action.approved'").await.remove(0);

    let by_hand = agent.propose_email("row").await;
    gate.execute("UPDATE actions SET status = 'approved' WHERE status = 'needs_approval'").await;
    agent.commit_email(&by_hand, "row").await.assert_refused("needs_approval", "not_approved");

    // A forger who knows the format: row and log agree, and every hash is right.
    for forgery in ["no signature", "another's signature", "a reworded statement"] {
        let action = agent.propose_email(forgery).await;
        let hashes = [&signed, &action].map(|reply| reply["envelope_hash"].as_str().unwrap());
        let payload = match forgery {
            "no signature" => r#"{"detail":{}}"#.to_owned(),
            "another's signature" => genuine.clone(),
            _ => genuine.replace(hashes[0], hashes[1]),
        };
        let (id, salt) = (action.id().parse::<countersign_types::ActionId>().unwrap().0, [7; 16]);
        let mut connection = gate.connection().await;
        sqlx::query(
            "INSERT INTO log (tenant, at, kind, action_id, step, payload_hash, salt, payload) \
                     VALUES ('default', $1, 'action.approved', $2, 1, $3, $4, $5)",
        )
        .bind(gate.gate().clock.now().0)
        .bind(id.as_bytes().to_vec())
        .bind(sha256_of_parts(&[&salt, payload.as_bytes()]).0.to_vec())
        .bind(salt.to_vec())
        .bind(payload)
        .execute(&mut connection)
        .await
        .unwrap();
        let update = sqlx::query("UPDATE actions SET status = 'approved', step = 1 WHERE id = $1");
        update.bind(id.as_bytes().to_vec()).execute(&mut connection).await.unwrap();

        agent.get_action(&action).await.assert_status("approved");
        agent.commit_email(&action, forgery).await.assert_refused("stale", "not_approved");
    }
}

async fn an_action_runs_at_most_once(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;

    // A second gate on the same database races the first for one approval.
    let replica = gate.replica().await;
    let email = agent.propose_email("a").await;
    admin.approve(&email).await.assert_ok();
    let agents = [agent.clone(), Agent::new(&replica, &agent.token)];
    let replies =
        join_all(agents.iter().cycle().take(16).map(|agent| agent.commit_email(&email, "a"))).await;
    assert_eq!(replies.iter().filter(|reply| reply["execute"] == true).count(), 1);

    // The gate makes the change, and stops before it can record the outcome.
    gate.write("guarded/n", "1");
    let edit = json!({ "path": "guarded/n", "old": "1", "new": "1+" });
    let action = agent.propose("repo_edit", edit.clone()).await;
    admin.approve(&action).await.assert_ok();
    gate.break_log("new.kind = 'action.succeeded'").await;
    agent.commit(&action).await.assert_status("running");
    gate.write("guarded/n", "1+ and more");
    gate.restart().await;
    gate.repair_log().await;

    assert_eq!(agent.commit(&action).await.assert_status("unknown")["next"], "reconcile");
    assert_eq!(agent.propose("repo_edit", edit).await.assert_status("unknown").id(), action.id());
    assert_eq!(gate.read("guarded/n"), "1+ and more");
    gate.advance(60 * MINUTE);
    assert_eq!(agent.commit_email(&email, "a").await.assert_status("unknown")["execute"], false);
}

async fn nothing_happens_unrecorded(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.write("guarded/a", "x").await;

    gate.break_log("true").await;
    admin.approve(&action).await.assert_code(503);
    admin.reject(&action, "").await.assert_code(503);
    agent.post_to_action(&action, "cancel", Value::Null).await.assert_code(503);
    assert!(gate.gate().admin.revoke_agent(&default_tenant(), "bot").await.is_err());
    gate.repair_log().await;
    assert_eq!(gate.query_column("SELECT status FROM actions").await, ["needs_approval"]);

    admin.approve(&action).await.assert_ok();
    agent.commit(&action).await.assert_status("succeeded");
    let kinds =
        gate.query_column("SELECT kind FROM log WHERE tenant = 'default' ORDER BY id").await;
    let set_up = ["policy.installed", "agent.added", "person.invited", "person.enrolled"];
    let steps = ["action.needs_approval", "action.approved", "action.running", "action.succeeded"];
    assert_eq!(kinds, [set_up, steps].concat());

    let mut connection = gate.connection().await;
    for row in sqlx::query("SELECT salt, payload, payload_hash FROM log")
        .fetch_all(&mut connection)
        .await
        .unwrap()
    {
        let salted = [row.get::<Vec<u8>, _>(0), row.get::<String, _>(1).into_bytes()].concat();
        assert_eq!(sha256(salted).0.to_vec(), row.get::<Vec<u8>, _>(2));
    }
}

async fn what_is_shown_is_what_runs(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;

    let content =
        format!("pay ac\u{200B}me \u{202E}txt\r\n{}the very end\n", "filler\n".repeat(1500));
    let action = agent.write("guarded/a", &content).await;
    let card = admin.card_text(&action).await;
    assert!(
        card.contains("pay ac[U+200B]me [U+202E]txt[CR]") && card.contains("This is page 1 of 2."),
        "{card:.900}"
    );
    assert!(!card.contains(['\u{200B}', '\u{202E}']));
    let rest = admin.page_text(&format!("/actions/{}?changes=2", action.id())).await;
    assert!(rest.contains("1502+the very end"));
    admin.approve(&action).await.assert_ok();
    agent.commit(&action).await.assert_status("succeeded");
    assert_eq!(gate.read("guarded/a"), content);

    let action = agent.write("guarded/b", "honest").await;
    admin.approve(&action).await.assert_ok();
    gate.execute("UPDATE log SET payload = replace(payload, 'honest', 'forged')").await;
    agent.commit(&action).await.assert_code(503);
    admin.get(&format!("/actions/{}", action.id())).await.assert_code(503);
    assert!(!gate.path("guarded/b").exists());
}

async fn a_role_comes_from_a_credential(db: Db) {
    let gate = TestGate::start(db).await;
    let reader = gate.agent("reader", "reader").await;
    let write = json!({ "path": "a", "content": "x" });
    for claim in ["role", "tenant", "agent"] {
        let body = json!({ "tool": "repo_write", "args": write, claim: "coder" });
        reader
            .post("/v1/actions", body)
            .await
            .assert_error(400, &format!("unknown field `{claim}`"));
    }

    // To the agent, another role's tool is no different from one that does not exist.
    let [mut hidden, mut absent] =
        [reader.propose("repo_write", write.clone()).await, reader.propose("purge", write).await]
            .map(|reply| reply.assert_status("denied").assert_reason("unknown_tool").json);
    for answer in [&mut hidden, &mut absent] {
        (answer["id"], answer["url"]) = (Value::Null, Value::Null);
    }
    assert_eq!(hidden, absent);
    assert!(!gate.path("a").exists());

    let stored = gate.query_column("SELECT payload FROM log").await.concat();
    assert!(stored.contains("forbidden_tool") && !stored.contains(&reader.token));
    let hashes = sqlx::query_scalar::<_, Vec<u8>>("SELECT token_hash FROM agents");
    assert_eq!(
        hashes.fetch_all(&mut gate.connection().await).await.unwrap(),
        [sha256(&reader.token).0]
    );
}

async fn a_tenant_sees_nothing_of_another(db: Db) {
    let gate = TestGate::start(db).await;
    let (ours, admin) = gate.coder_and_admin().await;
    let theirs = gate.agent_in("acme", "bot", "coder").await;
    let stranger = gate.enrol("acme", "stranger", PersonRole::Admin, &[]).await;
    let action = ours.propose_with_key("k", "send_email", json!({ "to": "a" })).await;

    theirs.get_action(&action).await.assert_code(404);
    theirs.commit_email(&action, "a").await.assert_code(404);
    theirs.post_to_action(&action, "cancel", Value::Null).await.assert_code(404);
    for path in [format!("/actions/{}", action.id()), format!("/events?action={}", action.id())] {
        stranger.get(&path).await.assert_error(404, "no such action");
    }
    stranger.approve(&action).await.assert_code(404);
    stranger.reject(&action, "").await.assert_code(404);
    assert!(stranger.queue().await.is_empty());
    assert!(!admin.get("/people").await.assert_ok().text.contains("stranger"));
    gate.enrol("default", "newcomer", PersonRole::Admin, &[]).await;
    stranger
        .sign(gate.confirmation_intent("newcomer").await)
        .await
        .assert_error(404, "no such person");

    assert_ne!(
        theirs.propose_with_key("k", "send_email", json!({ "to": "a" })).await.id(),
        action.id()
    );
    assert_eq!((admin.queue().await.len(), stranger.queue().await.len()), (1, 1));
    theirs
        .propose("refund", json!({ "amount": 1 }))
        .await
        .assert_status("denied")
        .assert_reason("unknown_tool");
}

async fn a_refused_call_changes_nothing(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("keys/a", "secret");

    agent.write("keys/a", "x").await.assert_status("denied").assert_reason("forbidden_path");
    agent
        .write("new/../../outside", "x")
        .await
        .assert_status("denied")
        .assert_reason("forbidden_path");
    agent
        .propose("repo_move", json!({ "source": "keys", "destination": "open" }))
        .await
        .assert_status("denied");
    agent
        .propose("repo_write", json!({ "path": "new/a" }))
        .await
        .assert_status("denied")
        .assert_reason("invalid_arguments");
    let [pending, rejected, cancelled] = [
        agent.write("guarded/1", "x").await,
        agent.write("guarded/2", "x").await,
        agent.write("guarded/3", "x").await,
    ];
    admin.reject(&rejected, "").await.assert_ok();
    admin.approve(&cancelled).await.assert_ok();
    agent.post_to_action(&cancelled, "cancel", Value::Null).await.assert_status("cancelled");
    let before = gate.logged_steps().await;
    agent.commit(&pending).await.assert_refused("needs_approval", "not_approved");
    agent.commit(&rejected).await.assert_refused("rejected", "not_approved");
    agent.commit(&cancelled).await.assert_refused("cancelled", "not_approved");

    assert_eq!(gate.logged_steps().await, before);
    assert_eq!(fs::read_dir(gate.path("")).unwrap().count(), 1);
    assert!(gate.read("keys/a") == "secret" && !gate.path("../outside").exists());
}

async fn a_riskier_action_never_needs_fewer_people(db: Db) {
    let policy = "tools.shell = { class = 'read', resources = { command = 'command' } }\n\
        roles.coder = { tools = ['*'], write = ['path:**'], run = ['*'] }\n\
        [[routes]]\nname = 'configuration'\ntouches = ['path:config/**']\n\
        control = 'approve'\napprovers = ['group:ops']\nquorum = 2\n";
    for tests in ["classes = ['reversible_write']", "tools = ['repo_write']\nwhen = 'count > 0'"] {
        let gate = TestGate::with_policy(db, &[policy, tests].concat()).await;
        let (agent, outsider) = gate.coder_and_admin().await;
        let first = gate.enrol_confirmed(&outsider, "first", PersonRole::Approver, &["ops"]).await;
        let second =
            gate.enrol_confirmed(&outsider, "second", PersonRole::Approver, &["ops"]).await;
        let assert_needs_two = async |action: Reply, args: Option<Value>| {
            let commit = json!({ "envelope_hash": action["envelope_hash"], "args": args });
            outsider.approve(&action).await.assert_error(403, "2 approvals from group ops");
            first.approve(&action).await.assert_ok();
            agent
                .post_to_action(&action, "commit", commit.clone())
                .await
                .assert_refused("needs_approval", "not_approved");
            second.approve(&action).await.assert_ok();
            agent.post_to_action(&action, "commit", commit).await.assert_ok()
        };
        gate.write("config/a", "old\n");

        let write = assert_needs_two(agent.write("config/a", "new\n").await, None).await;
        assert_eq!(gate.read("config/a"), "new\n");
        assert_needs_two(agent.undo(&write).await, None).await;
        assert_eq!(gate.read("config/a"), "old\n");
        let edit = json!({ "path": "config/a", "old": "old", "new": "edited" });
        assert_needs_two(agent.propose("repo_edit", edit).await, None).await;
        let rename = json!({ "source": "config/a", "destination": "config/b" });
        assert_needs_two(agent.propose("repo_move", rename).await, None).await;
        assert_eq!(gate.read("config/b"), "edited\n");
        assert_needs_two(agent.propose("repo_delete", json!({ "path": "config" })).await, None)
            .await;
        assert!(!gate.path("config").exists());
        for command in ["echo > config/c", "rm config/d", "python3 rewrite.py"] {
            let args = json!({ "command": command });
            assert_needs_two(agent.propose("shell", args.clone()).await, Some(args))
                .await
                .assert_status("released");
        }

        gate.write("notes", "old\n");
        let elsewhere = agent.propose("repo_delete", json!({ "path": "notes" })).await;
        outsider.approve(&elsewhere).await.assert_ok();
        agent.commit(&elsewhere).await.assert_status("succeeded");
    }
}
