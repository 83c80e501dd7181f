//! What each release stored must open whole in every later one. Never change a folder in `releases`.
//!
//! With `RELEASE_TO` set to a new folder, the test of this version keeps its own there.

mod connectors;

use std::fs;
use std::path::Path;
use std::process::Command;

use countersign_types::audit::AuditFilter;
use countersign_types::{Facet, PersonRole};
use serde_json::{Value, json};

use crate::harness::{Agent, Db, OVERRULABLE_VALIDATOR, POLICY, Program, Reply, TestGate};

on_both_databases!(each_release_opens_and_verifies);

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

async fn start(db: Db, policy: &str) -> TestGate {
    TestGate::with_connectors(db, policy, |_| "[connectors.team]\nkind = 'store'".to_owned()).await
}

/// Stores something of each kind, and saves the gate's data in `folder`.
async fn store_in(folder: &Path) {
    let policy = format!(
        "{}{OVERRULABLE_VALIDATOR}",
        POLICY.replace("[\"repo_*\",", "[\"repo_*\", \"team_*\",")
    );
    let mut gate = start(Db::Sqlite, &policy).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.enrol_confirmed(&admin, "auditor", PersonRole::Auditor, &[]).await;
    let (erased, signed, open) = (
        agent.write("keys/a", "x").await,
        agent.propose_email("signed").await,
        agent.propose_email("open").await,
    );
    gate.run(&format!("audit erase {} --yes", erased.id())).assert_ok();
    admin.approve(&signed).await.assert_ok();
    admin.approve(&open).await.assert_ok();
    agent.commit_email(&signed, "signed").await.assert_status("released");
    agent
        .post_to_action(&signed, "outcome", json!({ "status": "succeeded", "result": "sent" }))
        .await
        .assert_ok();
    let under_grant = |content| {
        agent.propose_in_run("r", "repo_write", json!({ "path": "guarded/a", "content": content }))
    };
    let (granting, rejected) =
        (under_grant("first\n").await, agent.propose_email("rejected").await);
    admin.grant(&granting, "run").await.assert_ok();
    agent.commit(&granting).await.assert_status("succeeded");
    admin.reject(&rejected, "No").await.assert_ok();
    let others = [
        under_grant("second\n").await,
        agent.propose_email("waiting").await,
        agent.propose("refund", json!({ "amount": 30, "doubtful": true })).await,
        agent.propose("team_remember", json!({ "key": "a", "content": "kept" })).await,
    ];
    let mut answers = Vec::new();
    for action in [&signed, &granting, &rejected].into_iter().chain(&others) {
        answers.push(agent.get_action(action).await.assert_ok().json);
    }
    fs::create_dir(folder).unwrap();
    let notes = json!({ "token": agent.token, "at": gate.gate().clock.now().0, "approved": open.json, "answers": answers });
    fs::write(folder.join("notes.json"), format!("{notes:#}\n")).unwrap();
    fs::write(folder.join("policy.toml"), policy).unwrap();
    let receipt = format!("audit receipt {}", signed.id());
    for (name, command) in [
        ("receipt.json", receipt.as_str()),
        ("key", "audit key"),
        ("checkpoint", "audit checkpoint"),
        ("export.jsonl", "audit export"),
    ] {
        fs::write(folder.join(name), gate.run(command).assert_ok().stdout).unwrap();
    }
    copy_data(&mut gate, folder).await;
}

/// Stops the gate, and copies its database and key into `folder`.
async fn copy_data(gate: &mut TestGate, folder: &Path) {
    gate.shut_down().await;
    fs::create_dir(folder.join("data")).unwrap();
    gate.execute(&format!("VACUUM INTO '{}/data/countersign.db'", folder.display())).await;
    copy(&gate.folder.path().join("data/signing.key"), &folder.join("data"));
}

/// Restarts the gate on the data in `folder`, with its clock at the time in `notes`.
///
/// SQLite opens the data folder as it is. PostgreSQL takes it as a backup.
async fn open_data(db: Db, gate: &mut TestGate, folder: &Path, notes: &Value) {
    gate.shut_down().await;
    fs::remove_dir_all(gate.folder.path().join("data")).unwrap();
    if db == Db::Postgres {
        gate.execute("DELETE FROM log; UPDATE keyhole SET fingerprint = NULL").await;
        copy(&folder.join("data"), &gate.folder.path().join("backup"));
        gate.run("restore backup").assert_ok();
    } else {
        copy(&folder.join("data"), gate.folder.path());
    }
    gate.advance_to(
        &jiff::Timestamp::from_millisecond(notes["at"].as_i64().unwrap()).unwrap().to_string(),
    );
    gate.restart().await;
}

async fn check(db: Db, folder: &Path) {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let (notes, key) = (serde_json::from_str::<Value>(&read("notes.json")).unwrap(), read("key"));
    for file in ["export.jsonl", "receipt.json"] {
        Program::at(folder)
            .run(&format!("verify {file} --key {}", key.trim()))
            .assert_prints(&["admin", "Verified"]);
    }
    let indented = format!("{:#}", serde_json::from_str::<Value>(&read("receipt.json")).unwrap());
    let verify = |text: &str| {
        Program::at(folder)
            .run_with_input(&format!("verify - --key {}", key.trim()), text.as_bytes())
    };
    verify(&indented).assert_ok();
    verify(&[&indented, "\n{"].concat()).assert_fails_with(&["cut off"]);
    let mut gate = start(db, &read("policy.toml")).await;
    open_data(db, &mut gate, folder, &notes).await;

    let agent = Agent::new(&gate.url, notes["token"].as_str().unwrap());
    let is_kept = |answer: &&Value| db == Db::Sqlite || answer["status"] != "needs_approval";
    for answer in notes["answers"].as_array().unwrap().iter().filter(is_kept) {
        let now =
            agent.get_action(&Reply::from_parts(answer.clone(), String::new())).await.assert_ok();
        ["status", "envelope_hash", "result"]
            .into_iter()
            .for_each(|key| assert_eq!(now[key], answer[key]));
    }
    let filter = AuditFilter {
        terms: vec![(Facet::Tool, "send_email".to_owned())],
        ..AuditFilter::default()
    };
    assert_eq!(
        gate.gate()
            .audit
            .audit_page(&gate.person("auditor").await, filter, None)
            .await
            .unwrap()
            .found,
        4
    );
    let (before, now) = (read("export.jsonl"), gate.run("audit export").assert_ok().stdout);
    assert!(now.starts_with(before.trim_end().rsplit_once('\n').unwrap().0));
    copy(&folder.join("checkpoint"), gate.folder.path());
    gate.verify(&now, "--checkpoint checkpoint").assert_prints(&["erased: 1", "extends"]);
    if db == Db::Sqlite {
        agent
            .commit_email(&Reply::from_parts(notes["approved"].clone(), String::new()), "open")
            .await
            .assert_status("released");
        assert_eq!(
            agent.propose("team_recall", json!({ "key": "a" })).await["result"]["content"],
            "kept"
        );
    }
}

async fn each_release_opens_and_verifies(db: Db) {
    let releases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases")).unwrap();
    let folders = Vec::from_iter(releases.map(|entry| entry.unwrap().path()));
    assert!(folders.iter().any(|folder| folder.ends_with("0.1.0")));
    for folder in folders {
        check(db, &folder).await;
        connectors::check(db, &folder.join("connectors")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn this_version_opens_and_verifies_its_own_data() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("RELEASE_TO").map_or(scratch.path().join("release"), Into::into);
    store_in(&folder).await;
    check(Db::Sqlite, &folder).await;
    connectors::store_in(&folder.join("connectors")).await;
    connectors::check(Db::Sqlite, &folder.join("connectors")).await;
}
