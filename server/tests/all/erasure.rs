//! Erasure removes payloads, and the audit log still verifies.

use serde_json::json;

use crate::harness::{
    DAY, Db, OVERRULABLE_VALIDATOR, POLICY, Reply, TestGate, read_live_file, wait_until,
};

on_both_databases!(an_action_is_erased_on_request);

async fn an_action_is_erased_on_request(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("guarded/mallow", "mallow before");
    let write = agent
        .propose_in_run(
            "mallow",
            "repo_write",
            json!({ "path": "guarded/mallow", "content": "mallow after" }),
        )
        .await;
    let erase = format!("audit erase {} --yes", write.id());
    gate.run(&erase).assert_fails_with(&["1 action cannot be erased yet"]);
    admin.approve(&write).await.assert_ok();
    agent.commit(&write).await.assert_status("succeeded");
    agent
        .post_to_action(&write, "citations", json!({ "citations": [{ "source": "mallow" }] }))
        .await
        .assert_ok();
    agent.write("keys/mallow", "x").await.assert_status("denied");
    let kept = agent.write("kept", "yarrow").await;
    std::fs::write(
        gate.folder.path().join("head"),
        gate.run("audit checkpoint").assert_ok().stdout,
    )
    .unwrap();

    gate.run("audit erase --yes").assert_fails_with(&["say what to erase"]);
    gate.run("audit erase --yes --run=").assert_fails_with(&["--run", "is empty"]);
    gate.run("audit erase --touches keys").assert_prints(&["would erase 1 action"]);
    gate.run("audit erase --touches keys --yes").assert_prints(&["Erased 1 action"]);
    gate.run(&erase).assert_prints(&["Erased 1 action"]);
    let export = gate.run("audit export").assert_ok().stdout;
    assert!(!export.contains("mallow") && export.contains("yarrow"));
    gate.verify(&export, "--checkpoint head").assert_prints(&["erased: 6", "extends"]);
    admin.page(&format!("/audit/{}", write.id())).await.assert_contains("has been erased");
    admin.page("/audit?run=mallow").await.assert_contains("Nothing matches");
    admin.page("/denies").await.assert_contains("33.3% of 3 calls");
    agent.commit(&write).await.assert_code(404);
    agent.undo(&kept).await.assert_status("needs_approval");

    gate.restart().await;
    for file in std::fs::read_dir(gate.folder.path().join("data")).unwrap() {
        let path = file.unwrap().path();
        assert!(!String::from_utf8_lossy(&read_live_file(&path)).contains("mallow"), "{path:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn age_erases_only_where_that_is_configured() {
    let mut gate = TestGate::with_policy(Db::Sqlite, POLICY).await;
    let agent = gate.agent("bot", "coder").await;
    agent.write("a", "mallow").await;
    gate.advance(400 * DAY);
    agent.write("b", "yarrow").await;
    gate.restart().await;
    gate.run("audit export").assert_prints(&["mallow"]);
    gate.prepend_config("audit.erase_after = '180d'");
    gate.restart().await;
    wait_until(async || {
        !gate.query_column("SELECT kind FROM log WHERE kind = 'log.erased'").await.is_empty()
    })
    .await;
    assert!(
        !gate
            .run("audit export")
            .assert_prints(&["yarrow", "roles.coder"])
            .stdout
            .contains("mallow")
    );

    let path = gate.folder.path().join("countersign.toml");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("180d", "6m")).unwrap();
    gate.run("audit key").assert_fails_with(&["`6m` is not a day or more"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn erasure_covers_the_undo_of_an_action_and_the_entries_of_a_run() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let write = agent.write("a", "mallow").await;
    let undo = agent.undo(&write).await;
    admin.approve(&undo).await.assert_ok();
    agent.commit(&undo).await.assert_status("succeeded");
    agent
        .post("/v1/runs", json!({ "role": "reader", "on_behalf_of": "mallow" }))
        .await
        .assert_status("started");
    agent
        .post(
            "/v1/actions",
            json!({ "tool": "read_file", "args": { "path": "a" }, "root": "/mallow", "run": "r" }),
        )
        .await
        .assert_status("released");
    gate.run(&format!("audit erase {} --yes", write.id())).assert_prints(&["Erased 2 actions"]);
    gate.run("audit erase --person mallow --yes").assert_prints(&["Log entries: 1"]);
    gate.run("audit erase --run r --until 2999-01 --yes")
        .assert_prints(&["before 2999-01-01", "Log entries: 2"]);
    let export = gate.run("audit export").assert_ok().stdout;
    assert!(
        !export.contains("mallow")
            && gate.query_column("SELECT root FROM run_roots").await.is_empty()
    );
    gate.verify(&export, "").assert_ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undo_is_kept_for_as_long_as_its_action() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("a", "mallow");
    let delete = agent.propose("repo_delete", json!({ "path": "a" })).await;
    admin.approve(&delete).await.assert_ok();
    agent.commit(&delete).await.assert_status("succeeded");
    let undo = agent.undo(&delete).await;
    admin.approve(&undo).await.assert_ok();
    agent.commit(&undo).await.assert_status("succeeded");

    let erase = format!("audit erase {} --yes", undo.id());
    gate.run(&erase).assert_fails_with(&["cannot be erased yet"]);
    assert_eq!(agent.undo(&delete).await.assert_status("succeeded").id(), undo.id());
    gate.advance(DAY);
    gate.agent("later", "coder").await;
    gate.run(&erase).assert_prints(&["Erased 2 actions"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_says_so_if_a_long_read_keeps_a_copy() {
    let gate = TestGate::start(Db::Sqlite).await;
    let write = gate.agent("bot", "coder").await.write("keys/mallow", "x").await;
    let (mut reader, erase) =
        (gate.connection().await, format!("audit erase {} --yes", write.id()));
    sqlx::raw_sql("BEGIN; SELECT COUNT(*) FROM log").execute(&mut reader).await.unwrap();
    gate.run(&erase).assert_fails_with(&["a long read"]);
    sqlx::raw_sql("COMMIT").execute(&mut reader).await.unwrap();
    gate.run(&erase).assert_ok();
    let wal = read_live_file(&gate.folder.path().join("data/countersign.db-wal"));
    assert!(!String::from_utf8_lossy(&wal).contains("mallow"));
}

#[tokio::test(flavor = "multi_thread")]
async fn erasing_one_version_of_an_action_erases_them_all() {
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, OVERRULABLE_VALIDATOR].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let original = agent.write("guarded/a", "private first").await;
    let second = admin.edit(&original, &["private second", "guarded/a"]).await.redirected_action();
    let third = admin.edit(&second, &["private third", "guarded/a"]).await.redirected_action();
    let third = agent.get_action(&third).await;
    admin.approve(&third).await.assert_ok();
    agent.commit(&third).await.assert_status("succeeded");
    agent.propose("repo_list", json!({ "path": "guarded/a" })).await.assert_ok();
    let erase = |action: &Reply| gate.run(&format!("audit erase {} --yes", action.id()));
    erase(&third).assert_prints(&[
        "Erased 3 actions",
        "1 other action on `path:guarded/a`",
        "`repo`",
    ]);

    let args = json!({ "amount": 30, "doubtful": "private" });
    let rejected = agent.propose("refund", args).await.assert_status("needs_revision");
    let overrule =
        agent.post_to_action(&rejected, "contest", json!({ "reason": "It is owed" })).await;
    assert!(
        erase(&overrule)
            .assert_fails_with(&["cannot be erased yet"])
            .stdout
            .contains(overrule.id())
    );
    agent.post_to_action(&overrule, "cancel", json!(null)).await.assert_status("cancelled");
    erase(&overrule).assert_prints(&["Erased 2 actions"]);

    let export = gate.run("audit export").assert_ok().stdout;
    gate.verify(&export, "").assert_ok();
    let database = read_live_file(&gate.folder.path().join("data/countersign.db"));
    assert!(!export.contains("private") && !String::from_utf8_lossy(&database).contains("private"));
}

#[tokio::test(flavor = "multi_thread")]
async fn erasure_by_age_drops_the_copy_once_a_long_read_ends() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, mut reader) = (gate.agent("bot", "coder").await, gate.connection().await);
    sqlx::raw_sql("BEGIN; SELECT COUNT(*) FROM log").execute(&mut reader).await.unwrap();
    agent.propose("nothing", json!({ "text": "mallow" })).await.assert_status("denied");
    gate.advance(200 * DAY);
    gate.prepend_config("database_timeout = '3s'\naudit.erase_after = '180d'");
    gate.restart().await;
    let erasures = "SELECT kind FROM log WHERE kind = 'log.erased'";
    wait_until(async || !gate.query_column(erasures).await.is_empty()).await;
    // A write waits until the first try at a checkpoint has given up.
    wait_until(async || agent.write("keys/b", "x").await.code == 200).await;
    let wal = gate.folder.path().join("data/countersign.db-wal");
    let has_copy = || String::from_utf8_lossy(&read_live_file(&wal)).contains("mallow");
    assert!(has_copy());
    sqlx::raw_sql("COMMIT").execute(&mut reader).await.unwrap();
    wait_until(async || !has_copy()).await;
}
