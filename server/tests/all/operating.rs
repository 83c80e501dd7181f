//! Backups, keys, metrics, shutdown and several gates.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use countersign_store::{OpenPurpose, Store};
use countersign_types::PersonRole::Approver;
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use sqlx::{AnyConnection, Connection};

use crate::harness::{
    Agent, Browser, Db, MINUTE, MockService, POLICY, Program, Reply, TestGate, default_tenant,
    free_port, wait_until,
};

on_both_databases!(
    no_approval_or_grant_from_before_a_restore_can_be_used_again,
    a_backup_moves_to_the_other_database,
    a_backup_keeps_an_earlier_schema_and_restores_into_the_latest,
    a_restore_is_refused_while_a_gate_runs,
    nothing_opens_the_database_during_a_restore,
    an_agent_that_floods_the_queue_hides_no_other
);

/// Creates a grant, and an approved action that has not been committed. Returns the action with its
/// agent and its approver.
async fn approve_and_grant(gate: &TestGate) -> (Agent, Browser, Reply) {
    let (agent, admin) = gate.coder_and_admin().await;
    let mail = agent.propose_email("a").await;
    admin.approve(&mail).await.assert_ok();
    let granting = under_grant(&agent, "first").await;
    admin.grant(&granting, "run").await.assert_ok();
    agent.commit(&granting).await.assert_status("succeeded");
    (agent, admin, mail)
}

async fn under_grant(agent: &Agent, name: &str) -> Reply {
    agent
        .propose_in_run(
            "r",
            "repo_write",
            json!({ "path": format!("guarded/{name}"), "content": "x" }),
        )
        .await
}

async fn assert_approval_and_grant_are_void(agent: &Agent, admin: &Browser, mail: &Reply) {
    assert_eq!(agent.commit_email(mail, "a").await["execute"], false);
    agent.write("a", "x").await.assert_status("denied").assert_reason("frozen");
    admin.get("/").await.assert_code(303);
    admin.sign_in().await.assert_ok();
    admin.sign_command(json!({ "thaw": "tenant" })).await.assert_ok();
    agent.commit_email(mail, "a").await.assert_refused("stale", "frozen");
    under_grant(agent, "third").await.assert_status("needs_approval");
    agent.write("a", "x").await.assert_status("succeeded");
}

/// Stops the gate, restores `backup` and starts the gate again. Returns the command's stderr.
async fn restore(gate: &mut TestGate, backup: &str) -> String {
    gate.shut_down().await;
    let printed = gate.run(&format!("restore {backup}")).assert_ok().stderr;
    gate.restart().await;
    printed
}

/// Returns the path and the contents of each file in `folder`.
fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

async fn schema_versions(database: &Path) -> Vec<i64> {
    sqlx::any::install_default_drivers();
    let url = format!("sqlite://{}?immutable=true", database.display());
    let mut connection = AnyConnection::connect(&url).await.unwrap();
    let select = sqlx::query_scalar("SELECT version FROM _sqlx_migrations");
    select.fetch_all(&mut connection).await.unwrap()
}

async fn a_backup_keeps_an_earlier_schema_and_restores_into_the_latest(db: Db) {
    let old = tempfile::tempdir().unwrap();
    let (data, backup) = (old.path().join("data"), old.path().join("backup"));
    let release = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases/0.1.0"));
    fs::create_dir(&data).unwrap();
    for name in ["countersign.db", "signing.key"] {
        fs::write(data.join(name), fs::read(release.join("data").join(name)).unwrap()).unwrap();
    }
    fs::write(old.path().join("countersign.toml"), "").unwrap();
    Program::at(old.path()).run("backup backup").assert_ok();
    assert_eq!(schema_versions(&data.join("countersign.db")).await, [1]);
    assert_eq!(schema_versions(&backup.join("countersign.db")).await, [1]);

    let (mut gate, files) = (TestGate::start(db).await, files_in(&backup));
    gate.shut_down().await;
    gate.execute("DELETE FROM log").await;
    gate.run(&format!("restore {}", backup.display())).assert_ok();
    assert!(files == files_in(&backup));
    let exported = fs::read_to_string(release.join("export.jsonl")).unwrap();
    let entries = exported.trim_end().rsplit_once('\n').unwrap().0;
    assert!(gate.run("audit export").assert_ok().stdout.starts_with(entries));
}

#[test]
fn a_backup_sets_up_no_database() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("countersign.toml"), "").unwrap();
    Program::at(folder.path()).run("backup empty").assert_fails_with(&["nothing to back up"]);
    assert!(!folder.path().join("data/signing.key").exists());
}

async fn a_restore_is_refused_while_a_gate_runs(db: Db) {
    let gate = TestGate::start(db).await;
    let agent = gate.agent("bot", "coder").await;
    gate.run("backup earlier").assert_ok();
    let later = agent.write("a", "x").await;
    // On PostgreSQL the command shares nothing with the gate but the database.
    if db == Db::Postgres {
        gate.prepend_config("data = 'another-machine'");
    }
    gate.run("restore earlier").assert_fails_with(&["has the database open", "stop every gate"]);
    agent.get_action(&later).await.assert_status("succeeded");
    agent.write("b", "x").await.assert_status("succeeded");
}

async fn nothing_opens_the_database_during_a_restore(db: Db) {
    let mut gate = TestGate::start(db).await;
    gate.shut_down().await;
    let database = gate.config().database().unwrap();
    let restoring = Store::open(&database, OpenPurpose::Restore, MINUTE).await.unwrap();
    for command in ["serve", "agents add bot --role coder", "backup now"] {
        gate.run(command).assert_fails_with(&["a restore is under way"]);
    }
    restoring.close().await;
    wait_until(async || gate.run("agents list").code == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn revocations_outlive_the_loss_of_the_database() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let ((kept, admin), leaked) =
        (gate.coder_and_admin().await, gate.agent("leaked", "coder").await);
    let left = gate.enrol_confirmed(&admin, "left", Approver, &[]).await;
    gate.run("backup earlier").assert_ok();
    gate.shut_down().await;
    gate.run("agents revoke leaked").assert_ok();
    gate.run("people revoke left").assert_ok();
    for ending in ["", "-wal", "-shm"] {
        drop(fs::remove_file(gate.folder.path().join(format!("data/countersign.db{ending}"))));
    }
    assert!(!restore(&mut gate, "earlier").await.contains("no record of revocations"));
    leaked.write("a", "x").await.assert_code(401);
    left.sign_in().await.assert_code(403);
    kept.write("a", "x").await.assert_reason("frozen");

    gate.shut_down().await;
    gate.prepend_config("data = 'another-machine'");
    assert!(restore(&mut gate, "earlier").await.contains("no record of revocations"));
}

async fn no_approval_or_grant_from_before_a_restore_can_be_used_again(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin, mail) = approve_and_grant(&gate).await;
    gate.run("backup yesterday").assert_ok();
    gate.run("backup yesterday").assert_fails_with(&["exists already"]);
    agent.commit_email(&mail, "a").await.assert_status("released");
    let later = under_grant(&agent, "second").await.assert_status("succeeded");

    gate.run("restore repo").assert_fails_with(&["not a folder that `countersign backup` made"]);
    let printed = restore(&mut gate, "yesterday").await;
    agent.get_action(&later).await.assert_code(404);
    assert_approval_and_grant_are_void(&agent, &admin, &mail).await;
    gate.verify(&gate.run("audit export").assert_ok().stdout, "").assert_prints(&[mail.id()]);

    // What the restore replaced is not lost.
    let replaced = printed.split("backed up in ").nth(1).unwrap().split(".\n").next().unwrap();
    let folder = gate.folder.path().join(replaced);
    let files = files_in(&folder);
    restore(&mut gate, replaced).await;
    assert!(files == files_in(&folder));
    agent.get_action(&later).await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_is_put_back_by_hand_starts_frozen() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin, mail) = approve_and_grant(&gate).await;
    let leaked = gate.agent("leaked", "coder").await;
    let (copy, data) = (gate.folder.path().join("copy.db"), gate.folder.path().join("data"));
    gate.execute(&format!("VACUUM INTO '{}'", copy.display())).await;
    let server = gate.restart_as_process().await;
    agent.commit_email(&mail, "a").await.assert_status("released");
    gate.run("agents revoke leaked").assert_ok();
    drop(server);
    fs::rename(copy, data.join("countersign.db")).unwrap();
    ["wal", "shm"]
        .into_iter()
        .for_each(|ending| drop(fs::remove_file(data.join(format!("countersign.db-{ending}")))));
    let _server = Program::at(gate.folder.path()).serve();
    leaked.write("a", "x").await.assert_code(401);
    assert_approval_and_grant_are_void(&agent, &admin, &mail).await;
}

async fn a_backup_moves_to_the_other_database(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, _, mail) = approve_and_grant(&gate).await;
    let folder = gate.folder.path().join("moving");
    gate.run("backup moving").assert_ok();
    let mut other = TestGate::start(if db == Db::Sqlite { Db::Postgres } else { Db::Sqlite }).await;
    let restore = format!("restore {}", folder.display());
    other.shut_down().await;
    other.run(&restore).assert_fails_with(&["another gate"]);
    other.execute("DELETE FROM log").await;
    other.run(&restore).assert_ok();
    other.restart().await;
    Agent::new(&other.url, &agent.token).get_action(&mail).await.assert_status("stale");
    gate.verify(&other.run("audit export").assert_ok().stdout, "")
        .assert_prints(&[mail.id(), "the whole log"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_key_leaves_old_receipts_valid() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, _, mail) = approve_and_grant(&gate).await;
    let (old_key, receipt) = (
        gate.gate().audit.audit_key(),
        gate.run(&format!("audit receipt {}", mail.id())).assert_ok().stdout,
    );
    fs::write(gate.folder.path().join("head"), gate.run("audit checkpoint").assert_ok().stdout)
        .unwrap();
    let new_key = gate.run("audit rotate-key").assert_ok().stdout;
    let export = gate.run("audit export").assert_prints(&["key.rotated"]).stdout;
    gate.verify(&export, "").assert_fails_with(&["not signed with this key"]);
    // The gate that has the old key carries on.
    gate.gate().audit.checkpoint(&default_tenant()).await.unwrap();
    gate.restart().await;
    assert!(
        new_key.trim() == gate.gate().audit.audit_key()
            && new_key.trim().ends_with(&format!(",{old_key}"))
    );
    gate.verify(&receipt, "").assert_ok();
    gate.verify(&export, "--checkpoint head").assert_ok();
    agent.commit_email(&mail, "a").await.assert_status("released");
}

async fn an_agent_that_floods_the_queue_hides_no_other(db: Db) {
    let mut gate = TestGate::start(db).await;
    gate.prepend_config("max_pending = 120");
    gate.restart().await;
    let ((flood, admin), other) =
        (gate.coder_and_admin().await, gate.agent("other", "coder").await);
    futures_util::future::join_all((0..120).map(async |number: u32| {
        flood.propose_email(&number.to_string()).await.assert_status("needs_approval")
    }))
    .await;
    let own = other.propose_email("other").await.assert_status("needs_approval");
    assert_eq!(admin.queue().await[1]["id"], own["id"]);
    wait_until(async || {
        flood.propose_email(&gate.gate().clock.now().0.to_string()).await.code == 429
    })
    .await;
    flood.propose_email("7").await.assert_status("needs_approval");
    flood.write("a", "x").await.assert_status("succeeded");

    // With all of its share taken, its next request waits, and another agent's does not.
    let share = gate
        .gate()
        .callers
        .authenticate(&flood.token)
        .await
        .unwrap()
        .admit(usize::MAX)
        .await
        .unwrap();
    let queued = tokio::spawn(async move { flood.write("b", "x").await });
    other.write("c", "x").await.assert_status("succeeded");
    assert!(!gate.path("b").exists());
    drop(share);
    queued.await.unwrap().assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_happens_at_one_gate_holds_at_another() {
    let mut gate = TestGate::start(Db::Postgres).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let there = Agent::new(&gate.replica().await, &agent.token);
    let mail = there.propose_email("a").await;
    // The time-out is shorter than the interval at which the gate would poll by itself.
    let waiting = tokio::time::timeout(Duration::from_secs(25), there.wait(&mail, 29));
    let (woken, _) = tokio::join!(waiting, admin.approve(&mail));
    woken.unwrap().assert_status("approved");
    gate.run("freeze --connector repo").assert_ok();
    there.write("a", "x").await.assert_reason("frozen");
    gate.gate().admin.revoke_agent(&default_tenant(), "bot").await.unwrap();
    there.commit_email(&mail, "a").await.assert_code(401);
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_have_a_listener_of_their_own() {
    let address = format!("127.0.0.1:{}", free_port());
    let gate = TestGate::with_connectors(Db::Sqlite, POLICY, |_| {
        format!("[telemetry]\nmetrics = '{address}'")
    })
    .await;
    let agent = gate.agent("bot", "coder").await;
    agent.write("keys/a", "x").await;
    agent.propose_email("a").await;
    let scrape = async || Browser::new(&format!("http://{address}")).get("/metrics").await;
    wait_until(async || scrape().await.text.contains("countersign_waiting{tenant=\"default\"} 1"))
        .await;
    scrape().await.assert_contains(r#"countersign_steps_total{tenant="default",status="denied",reason="forbidden_path"} 1"#).assert_contains("countersign_proposal_seconds_count 2");
    Reply::fetch(agent.request(Method::GET, "/metrics")).await.assert_code(404);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_answers_what_is_under_way() {
    let service = MockService::start().await;
    service.shop.lock().unwrap().hangs = true;
    let shop = format!(
        "[connectors.shop]\nkind = 'http'\nurl = '{}/api'\ntimeout = '1s'\ntools.pay = {{ method = 'POST', path = '/refunds', schema = {{}} }}",
        service.url
    );
    let mut gate = TestGate::with_connectors(
        Db::Sqlite,
        "roles.coder.tools = ['shop_*']\nroutes = [{ name = 'r', control = 'allow' }]",
        |_| shop,
    )
    .await;
    let agent = gate.agent("bot", "coder").await;
    gate.shut_down().await;
    let mut server = Program::at(gate.folder.path()).start("serve --log-json");
    let stop = async {
        wait_until(async || !service.writes().is_empty()).await;
        kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
    };
    tokio::join!(agent.propose("shop_pay", json!({})), stop).0.assert_status("unknown");
    assert!(server.0.wait().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_keeps_later_revocations_and_what_a_killed_gate_left() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (rotated, left) = (
        gate.agent("rotated", "coder").await,
        gate.enrol_confirmed(&admin, "left", Approver, &[]).await,
    );
    let server = gate.restart_as_process().await;
    let last = agent.write("a", "x").await;
    drop(server);
    assert!(
        Command::new("cp")
            .current_dir(gate.folder.path())
            .args(["-a", "data", "copy"])
            .status()
            .unwrap()
            .success()
    );
    gate.restart().await;
    for command in ["agents rotate rotated", "people revoke left"] {
        gate.run(command).assert_ok();
    }
    restore(&mut gate, "copy").await;
    agent.get_action(&last).await.assert_status("succeeded");
    rotated.write("b", "x").await.assert_code(401);
    left.sign_in().await.assert_error(403, "revoked");
    admin.sign_in().await.assert_ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_persons_agents_stay_frozen_after_a_restore() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (other, admin) = gate.coder_and_admin().await;
    gate.enrol_confirmed(&admin, "left", Approver, &[]).await;
    let token = gate.run("agents add theirs --role coder --owner left").assert_ok().stdout;
    let theirs = Agent::new(&gate.url, token.trim());
    gate.run("backup before").assert_ok();
    gate.run("people revoke left").assert_ok();
    restore(&mut gate, "before").await;
    admin.sign_in().await.assert_ok();
    admin.sign_command(json!({ "thaw": "tenant" })).await.assert_ok();
    other.write("a", "x").await.assert_status("succeeded");
    theirs.write("b", "x").await.assert_reason("frozen");
    gate.run("agents add another --role coder --owner left").assert_fails_with(&["revoked"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_restore_revives_nothing_and_ends_nothing_newer() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    gate.agent("renewed", "coder").await;
    gate.run("backup all/first").assert_ok();
    let leaked = gate.agent("leaked", "coder").await;
    gate.run("backup all/second").assert_ok();
    gate.run("agents revoke leaked").assert_ok();
    restore(&mut gate, "all/first").await;
    restore(&mut gate, "all/second").await;
    leaked.write("a", "x").await.assert_code(401);

    let renewed =
        Agent::new(&gate.url, gate.run("agents rotate renewed").assert_ok().stdout.trim());
    gate.run("backup all/third").assert_ok();
    restore(&mut gate, "all/third").await;
    renewed.write("a", "x").await.assert_reason("frozen");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_link_in_the_data_folder_is_written_through() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    gate.run("backup good").assert_ok();
    gate.agent("later", "coder").await;
    gate.shut_down().await;
    gate.write("other", "kept");
    for (name, command) in [
        ("signing.pub", "audit rotate-key"),
        ("setup.lock", "agents list"),
        ("latest-entry", "restore good"),
        ("revocations", "agents list"),
        ("countersign.lock", "agents list"),
    ] {
        let link = gate.folder.path().join("data").join(name);
        fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(gate.path("other"), &link).unwrap();
        match name {
            "signing.pub" => drop(gate.run(command).assert_ok()),
            _ => drop(gate.run(command).assert_fails_with(&[name, "symbolic link"])),
        }
        assert_eq!(gate.read("other"), "kept");
        fs::remove_file(link).unwrap();
    }
    gate.run("agents list").assert_prints(&["later"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_accepts_only_its_own_key() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let key = gate.folder.path().join("data/signing.key");
    gate.run("backup good").assert_ok();
    fs::write(&key, [7; 64]).unwrap();
    gate.run("backup bad").assert_fails_with(&["not this database's key"]);
    fs::remove_file(&key).unwrap();
    gate.run("backup bad").assert_fails_with(&["signing.key is missing"]);
    assert!(restore(&mut gate, "good").await.contains("If the signing key was changed"));
    gate.verify(&gate.run("audit export").assert_ok().stdout, "").assert_ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_waits_for_another_gates_lock_on_the_folder() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, other) = (gate.agent("bot", "coder").await, fs::File::open(gate.path("")).unwrap());
    other.lock().unwrap();
    let writing = tokio::spawn(async move { agent.write("a", "mine").await });
    wait_until(async || gate.logged_steps().await == ["running"]).await;
    fs::write(gate.path("a"), "theirs").unwrap();
    drop(other);
    writing.await.unwrap().assert_status("stale");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_fails_if_the_folder_stays_locked() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, other) = (gate.agent("bot", "coder").await, fs::File::open(gate.path("")).unwrap());
    other.lock().unwrap();
    agent.write("a", "x").await.assert_status("failed").assert_contains("root locked");
    assert!(!gate.path("a").exists());
}
