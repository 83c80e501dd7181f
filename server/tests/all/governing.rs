//! Changes of policy: from its page, from git, and from an approver's scope.

use std::fs;

use countersign_types::PersonRole::{Admin, Approver};
use serde_json::json;

use crate::harness::{Browser, Db, POLICY, Reply, TestGate};

on_both_databases!(
    one_of_two_admins_cannot_lower_a_quorum_alone,
    a_file_is_compared_replayed_and_proposed
);

async fn propose(admin: &Browser, version: &str, source: &str) -> Reply {
    admin.submit("/policy", &[("do", "propose"), ("version", version), ("source", source)]).await
}

/// The draft that a page of `/policy` holds.
fn draft(page: &Reply) -> String {
    let text = page.text.split("id=\"source\"").nth(1).unwrap().split_once(">\n").unwrap().1;
    text.split('<').next().unwrap().replace("&lt;", "<").replace("&amp;", "&")
}

async fn one_of_two_admins_cannot_lower_a_quorum_alone(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, first) = gate.coder_and_admin().await;
    let (second, approver) = (
        gate.colleague(&first, "second", Admin, &[]).await,
        gate.colleague(&first, "approver", Approver, &["finance"]).await,
    );
    let refund = agent.propose("refund", json!({ "amount": 900 })).await;
    let lower = POLICY.replace("quorum = 2", "quorum = 1");
    propose(&approver, "1", &lower).await.says(403, "only an admin");
    let change = propose(&first, "1", &lower).await.led_to();
    first
        .read(&change)
        .await
        .says(200, "needs 1 to sign, where it needed 2")
        .says(200, "1 of the last 1 call would change");
    let approval = first.approval_on_page(change.id()).await;
    first.sign(approval.clone()).await.ok();
    for barred in [&first, &approver] {
        assert_eq!(barred.sign(approval.clone()).await.code, 403);
    }
    approver.approve(&refund).await.ok();
    agent.look(&refund).await.is("needs_approval");
    assert_eq!(gate.run("policy export").ok().stdout, POLICY);
    second.approve_from_page(change.id()).await.ok();
    assert_eq!(gate.run("policy export").ok().stdout, lower);

    // Going back narrows, so one admin is enough.
    propose(&first, "1", POLICY).await.says(400, "has changed since this draft began");
    let mistyped = [
        ("do", "propose"),
        ("version", "1"),
        ("item", "routes:2:large refunds"),
        ("was.quorum", ""),
        ("set.quorum", "two"),
    ];
    first.submit("/policy", &mistyped).await.says(400, r#"name="version" value="1""#);
    let restored = draft(&first.submit("/policy", &[("do", "restore 1")]).await.ok());
    first.approve_from_page(propose(&first, "2", &restored).await.led_to().id()).await.ok();
    assert_eq!(gate.run("policy export").ok().stdout, POLICY);
    first.see("/policy").await.says(200, "Version 3 is in force").says(200, "Version 2 from admin");
}

async fn a_file_is_compared_replayed_and_proposed(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    for path in ["keys/a", "keys/b", "free", "guarded/a"] {
        agent.write(path, "x").await;
    }
    let wider = POLICY.replace("\"path:keys/**\", ", "");
    fs::write(gate.folder.path().join("new.toml"), wider.replace('\n', "\r\n")).unwrap();
    gate.run("policy diff new.toml")
        .prints(&["\n-never = [\"path:keys", "Role `coder` is no longer kept from `path:keys/**`"]);
    gate.run("policy replay new.toml").prints(&[
        "2 calls: coder, repo_write: denied → allowed\n  path:keys/a",
        "2 of the last 4 calls",
    ]);
    gate.run("policy propose").fails_saying(&["nothing to propose"]);
    let url = gate.run("policy propose new.toml").ok().stdout;
    agent.write("keys/c", "x").await.is("denied");
    admin.see("/policy").await.says(200, "Widen the policy, from the operator");
    admin.approve_from_page(url.trim().rsplit('/').next().unwrap()).await.ok();
    agent.write("keys/c", "x").await.is("succeeded");

    // The file on disk is now an old version, and nobody is asked to go back to it.
    gate.restart().await;
    assert!(admin.queue().await.iter().all(|it| it["class"] != "credential"));
    gate.run("policy export --version 1").prints(&["keys/**"]);
    fs::write(gate.folder.path().join("new.toml"), "[roles.a]\ntols = []").unwrap();
    gate.run("policy propose new.toml").fails_saying(&["new.toml:2", "`tools`"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn forms_set_scopes_and_keep_comments() {
    let policy = format!(
        "# Above\n{}",
        POLICY
            .replace("quorum = 2", "quorum = 2 # Beside")
            .replace("[roles.reader]", "# Readers\n[roles.reader]")
    );
    let gate = TestGate::with_policy(Db::Sqlite, &policy).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mut source = policy.clone();
    for fields in [
        &[
            ("item", "classes:external"),
            ("was.scopes", ""),
            ("set.scopes", "call"),
            ("set.scopes", "run"),
            ("was.grant_for", ""),
            ("set.grant_for", "20m"),
        ][..],
        &[("item", "roles:coder"), ("was.scopes", ""), ("set.scopes", "call")],
        &[("item", "routes:2:large refunds"), ("was.quorum", "2"), ("set.quorum", "")],
        &[
            ("item", "roles:"),
            ("was.name", ""),
            ("set.name", "clerk"),
            ("was.tools", ""),
            ("set.tools", "refund"),
        ],
    ] {
        source = draft(
            &admin
                .submit("/policy", &[fields, &[("source", &source), ("do", "open")]].concat())
                .await
                .ok(),
        );
    }
    assert!(
        ["# Above", "# Beside", "# Readers", "[roles.clerk]"].iter().all(|it| source.contains(it))
            && !source.contains("quorum"),
        "{source}"
    );
    let wrong = [
        ("source", source.as_str()),
        ("item", "routes:2:large refunds"),
        ("was.quorum", ""),
        ("set.quorum", "many"),
    ];
    admin.submit("/policy", &wrong).await.says(400, "whole number").says(400, "value=\"many\"");

    let trial = [
        ("source", source.as_str()),
        ("role", "coder"),
        ("tool", "send_email"),
        ("args", r#"{"to": "a"}"#),
    ];
    admin
        .submit("/policy", &trial)
        .await
        .says(200, "a grant lasts 20 min")
        .says(200, "the default for class");
    admin.approve_from_page(propose(&admin, "1", &source).await.led_to().id()).await.ok();
    let mail = agent.in_run("r", "send_email", json!({ "to": "a" })).await;
    assert_ne!(admin.grant(&mail, "run").await.code, 200);
    admin.grant(&mail, "call").await.ok();
    agent.commit_email(&mail, "a").await.is("released");
    admin.see("/grants").await.says(200, "ends in 19 min");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scope_policy_opens_a_change_and_grants_nothing() {
    let editor = "[roles.editor]\ntools = ['repo_write']\nwrite = ['path:**']\n";
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, editor].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let approver = gate.colleague(&admin, "approver", Approver, &[]).await;
    let write = async |path: &str, content: &str| {
        agent.in_run("r", "repo_write", json!({ "path": path, "content": content })).await
    };
    let first = write("guarded/a", "1").await;
    approver.grant(&first, "policy").await.ok();
    agent.commit(&first).await.is("succeeded");
    let change = admin.first_waiting().await;
    agent.act(&write("guarded/a", "2").await.is("needs_approval"), "cancel", json!({})).await.ok();
    admin.read(&change).await.says(200, "no longer asks about `path:guarded/a`");
    admin.approve_from_page(change.id()).await.ok();
    write("guarded/a", "3").await.is("succeeded");
    write("guarded/b", "3").await.is("needs_approval");
    gate.agent("other", "editor").await.write("guarded/a", "4").await.is("needs_approval");
    assert_eq!(gate.read("guarded/a"), "3");
}
