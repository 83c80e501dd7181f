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

use crate::harness::{Agent, DOUBT, Db, POLICY, Program, Reply, TestGate};

on_both_databases!(each_release_opens_and_verifies);

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

async fn start(db: Db, policy: &str) -> TestGate {
    TestGate::with_connectors(db, policy, |_| "[connectors.team]\nkind = 'store'".to_owned()).await
}

/// Something of each kind that is stored.
async fn store_in(folder: &Path) {
    let policy = format!("{}{DOUBT}", POLICY.replace("[\"repo_*\",", "[\"repo_*\", \"team_*\","));
    let mut gate = start(Db::Sqlite, &policy).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.colleague(&admin, "auditor", PersonRole::Auditor, &[]).await;
    let (erased, signed, open) =
        (agent.write("keys/a", "x").await, agent.email("signed").await, agent.email("open").await);
    gate.run(&format!("audit erase {} --yes", erased.id())).ok();
    admin.approve(&signed).await.ok();
    admin.approve(&open).await.ok();
    agent.commit_email(&signed, "signed").await.is("released");
    agent.act(&signed, "outcome", json!({ "status": "succeeded", "result": "sent" })).await.ok();
    let under_grant = |content| {
        agent.in_run("r", "repo_write", json!({ "path": "guarded/a", "content": content }))
    };
    let (granting, rejected) = (under_grant("first\n").await, agent.email("rejected").await);
    admin.grant(&granting, "run").await.ok();
    agent.commit(&granting).await.is("succeeded");
    admin.reject(&rejected, "No").await.ok();
    let others = [
        under_grant("second\n").await,
        agent.email("waiting").await,
        agent.propose("refund", json!({ "amount": 30, "doubtful": true })).await,
        agent.propose("team_remember", json!({ "key": "a", "content": "kept" })).await,
    ];
    let mut answers = Vec::new();
    for action in [&signed, &granting, &rejected].into_iter().chain(&others) {
        answers.push(agent.look(action).await.ok().json);
    }
    fs::create_dir(folder).unwrap();
    let notes = json!({ "token": agent.token, "at": gate.gate().now().0, "approved": open.json, "answers": answers });
    fs::write(folder.join("notes.json"), format!("{notes:#}\n")).unwrap();
    fs::write(folder.join("policy.toml"), policy).unwrap();
    let receipt = format!("audit receipt {}", signed.id());
    for (name, command) in [
        ("receipt.json", receipt.as_str()),
        ("key", "audit key"),
        ("checkpoint", "audit checkpoint"),
        ("export.jsonl", "audit export"),
    ] {
        fs::write(folder.join(name), gate.run(command).ok().stdout).unwrap();
    }
    copy_data(&mut gate, folder).await;
}

/// Stops the gate, and copies its database and key into `folder`.
async fn copy_data(gate: &mut TestGate, folder: &Path) {
    gate.vacate().await;
    fs::create_dir(folder.join("data")).unwrap();
    gate.execute(&format!("VACUUM INTO '{}/data/countersign.db'", folder.display())).await;
    copy(&gate.folder.path().join("data/signing.key"), &folder.join("data"));
}

/// Restarts the gate on the data in `folder`, with its clock at the time in `notes`.
///
/// SQLite opens the data folder as it is. PostgreSQL takes it as a backup.
async fn open_data(db: Db, gate: &mut TestGate, folder: &Path, notes: &Value) {
    gate.vacate().await;
    fs::remove_dir_all(gate.folder.path().join("data")).unwrap();
    if db == Db::Postgres {
        gate.execute("DELETE FROM log; UPDATE keyhole SET fingerprint = NULL").await;
        copy(&folder.join("data"), &gate.folder.path().join("backup"));
        gate.run("restore backup").ok();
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
            .prints(&["admin", "Verified"]);
    }
    let indented = format!("{:#}", serde_json::from_str::<Value>(&read("receipt.json")).unwrap());
    let verify = |text: &str| {
        Program::at(folder).feed(&format!("verify - --key {}", key.trim()), text.as_bytes())
    };
    verify(&indented).ok();
    verify(&[&indented, "\n{"].concat()).fails_saying(&["cut off"]);
    let mut gate = start(db, &read("policy.toml")).await;
    open_data(db, &mut gate, folder, &notes).await;

    let agent = Agent::new(&gate.url, notes["token"].as_str().unwrap());
    let is_kept = |answer: &&Value| db == Db::Sqlite || answer["status"] != "needs_approval";
    for answer in notes["answers"].as_array().unwrap().iter().filter(is_kept) {
        let now = agent.look(&Reply::of(answer.clone(), String::new())).await.ok();
        ["status", "envelope_hash", "result"]
            .into_iter()
            .for_each(|key| assert_eq!(now[key], answer[key]));
    }
    let filter = AuditFilter {
        terms: vec![(Facet::Tool, "send_email".to_owned())],
        ..AuditFilter::default()
    };
    assert_eq!(
        gate.gate().audit_page(&gate.person("auditor").await, filter, None).await.unwrap().found,
        4
    );
    let (before, now) = (read("export.jsonl"), gate.run("audit export").ok().stdout);
    assert!(now.starts_with(before.trim_end().rsplit_once('\n').unwrap().0));
    copy(&folder.join("checkpoint"), gate.folder.path());
    gate.verify(&now, "--checkpoint checkpoint").prints(&["erased: 1", "extends"]);
    if db == Db::Sqlite {
        agent
            .commit_email(&Reply::of(notes["approved"].clone(), String::new()), "open")
            .await
            .is("released");
        assert_eq!(
            agent.propose("team_recall", json!({ "key": "a" })).await["result"]["content"],
            "kept"
        );
    }
}

async fn each_release_opens_and_verifies(db: Db) {
    let releases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases")).unwrap();
    let folders = Vec::from_iter(releases.map(|it| it.unwrap().path()));
    assert!(folders.iter().any(|it| it.ends_with("0.1.0")));
    for folder in folders {
        check(db, &folder).await;
        connectors::check(db, &folder.join("connectors")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn so_does_this_version() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("RELEASE_TO").map_or(scratch.path().join("release"), Into::into);
    store_in(&folder).await;
    check(Db::Sqlite, &folder).await;
    connectors::store_in(&folder.join("connectors")).await;
    connectors::check(Db::Sqlite, &folder.join("connectors")).await;
}
