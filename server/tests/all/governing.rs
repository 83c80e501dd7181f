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

/// Returns the draft policy in a `/policy` page.
fn draft_source(page: &Reply) -> String {
    let text = page.text.split("id=\"source\"").nth(1).unwrap().split_once(">\n").unwrap().1;
    text.split('<').next().unwrap().replace("&lt;", "<").replace("&amp;", "&")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_widening_says_why_it_went_stale_when_a_second_admin_joined() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (_, first) = gate.coder_and_admin().await;
    let lower = POLICY.replace("quorum = 2", "quorum = 1");
    let change = propose(&first, "1", &lower).await.redirected_action();
    gate.enrol_confirmed(&first, "second", Admin, &[]).await;
    first.approve_from_page(change.id()).await;
    first.card(&change).await.assert_contains("now needs 2 approvals from admins");
    assert_eq!(gate.run("policy export").assert_ok().stdout, POLICY);
}

async fn one_of_two_admins_cannot_lower_a_quorum_alone(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, first) = gate.coder_and_admin().await;
    let (second, approver) = (
        gate.enrol_confirmed(&first, "second", Admin, &[]).await,
        gate.enrol_confirmed(&first, "approver", Approver, &["finance"]).await,
    );
    let refund = agent.propose("refund", json!({ "amount": 900 })).await;
    let lower = POLICY.replace("quorum = 2", "quorum = 1");
    propose(&approver, "1", &lower).await.assert_error(403, "only an admin");
    let change = propose(&first, "1", &lower).await.redirected_action();
    first
        .card(&change)
        .await
        .assert_contains("needs 1 to sign, where it needed 2")
        .assert_contains("1 of the last 1 call would change");
    let approval = first.approval_intent_from_card(change.id()).await;
    first.sign(approval.clone()).await.assert_ok();
    for person in [&first, &approver] {
        person.sign(approval.clone()).await.assert_code(403);
    }
    approver.approve(&refund).await.assert_ok();
    agent.get_action(&refund).await.assert_status("needs_approval");
    assert_eq!(gate.run("policy export").assert_ok().stdout, POLICY);
    second.approve_from_page(change.id()).await.assert_ok();
    assert_eq!(gate.run("policy export").assert_ok().stdout, lower);

    // Going back narrows the policy, so one admin is enough.
    propose(&first, "1", POLICY).await.assert_error(400, "has changed since this draft began");
    let mistyped = [
        ("do", "propose"),
        ("version", "1"),
        ("item", "routes:2:large refunds"),
        ("was.quorum", ""),
        ("set.quorum", "two"),
    ];
    first.submit("/policy", &mistyped).await.assert_error(400, r#"name="version" value="1""#);
    let restored = draft_source(&first.submit("/policy", &[("do", "restore 1")]).await.assert_ok());
    first
        .approve_from_page(propose(&first, "2", &restored).await.redirected_action().id())
        .await
        .assert_ok();
    assert_eq!(gate.run("policy export").assert_ok().stdout, POLICY);
    first
        .page("/policy")
        .await
        .assert_contains("Version 3 is in force")
        .assert_contains("Version 2 from admin");
}

async fn a_file_is_compared_replayed_and_proposed(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    for path in ["keys/a", "keys/b", "free", "guarded/a"] {
        agent.write(path, "x").await;
    }
    let wider = POLICY.replace("\"path:keys/**\", ", "");
    fs::write(gate.folder.path().join("new.toml"), wider.replace('\n', "\r\n")).unwrap();
    gate.run("policy diff new.toml").assert_prints(&[
        "\n-never = [\"path:keys",
        "Role `coder` is no longer kept from `path:keys/**`",
    ]);
    gate.run("policy replay new.toml").assert_prints(&[
        "2 calls: coder, repo_write: denied → allowed\n  path:keys/a",
        "2 of the last 4 calls",
    ]);
    gate.run("policy propose").assert_fails_with(&["nothing to propose"]);
    let url = gate.run("policy propose new.toml").assert_ok().stdout;
    agent.write("keys/c", "x").await.assert_status("denied");
    admin.page("/policy").await.assert_contains("Widen the policy, from the operator");
    admin.approve_from_page(url.trim().rsplit('/').next().unwrap()).await.assert_ok();
    agent.write("keys/c", "x").await.assert_status("succeeded");

    // The file on disk is now an old version, and nobody is asked to go back to it.
    gate.restart().await;
    assert!(admin.queue().await.iter().all(|item| item["class"] != "credential"));
    gate.run("policy export --version 1").assert_prints(&["keys/**"]);
    fs::write(gate.folder.path().join("new.toml"), "[roles.a]\ntols = []").unwrap();
    gate.run("policy propose new.toml").assert_fails_with(&["new.toml:2", "`tools`"]);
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
        source = draft_source(
            &admin
                .submit("/policy", &[fields, &[("source", &source), ("do", "open")]].concat())
                .await
                .assert_ok(),
        );
    }
    assert!(
        ["# Above", "# Beside", "# Readers", "[roles.clerk]"]
            .iter()
            .all(|kept| source.contains(kept))
            && !source.contains("quorum"),
        "{source}"
    );
    let wrong = [
        ("source", source.as_str()),
        ("item", "routes:2:large refunds"),
        ("was.quorum", ""),
        ("set.quorum", "many"),
    ];
    admin
        .submit("/policy", &wrong)
        .await
        .assert_error(400, "whole number")
        .assert_error(400, "value=\"many\"");

    let trial = [
        ("source", source.as_str()),
        ("role", "coder"),
        ("tool", "send_email"),
        ("args", r#"{"to": "a"}"#),
    ];
    admin
        .submit("/policy", &trial)
        .await
        .assert_contains("a grant lasts 20 min")
        .assert_contains("the default for class");
    admin
        .approve_from_page(propose(&admin, "1", &source).await.redirected_action().id())
        .await
        .assert_ok();
    let mail = agent.propose_in_run("r", "send_email", json!({ "to": "a" })).await;
    assert_ne!(admin.grant(&mail, "run").await.code, 200);
    admin.grant(&mail, "call").await.assert_ok();
    agent.commit_email(&mail, "a").await.assert_status("released");
    admin.page("/grants").await.assert_contains("ends in 19 min");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scope_policy_opens_a_change_and_grants_nothing() {
    let editor = "[roles.editor]\ntools = ['repo_write']\nwrite = ['path:**']\n";
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, editor].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let approver = gate.enrol_confirmed(&admin, "approver", Approver, &[]).await;
    let write = async |path: &str, content: &str| {
        agent.propose_in_run("r", "repo_write", json!({ "path": path, "content": content })).await
    };
    let first = write("guarded/a", "1").await;
    approver.grant(&first, "policy").await.assert_ok();
    agent.commit(&first).await.assert_status("succeeded");
    let change = admin.first_waiting().await;
    agent
        .post_to_action(
            &write("guarded/a", "2").await.assert_status("needs_approval"),
            "cancel",
            json!({}),
        )
        .await
        .assert_ok();
    admin.card(&change).await.assert_contains("no longer asks about `path:guarded/a`");
    admin.approve_from_page(change.id()).await.assert_ok();
    write("guarded/a", "3").await.assert_status("succeeded");
    write("guarded/b", "3").await.assert_status("needs_approval");
    gate.agent("other", "editor")
        .await
        .write("guarded/a", "4")
        .await
        .assert_status("needs_approval");
    assert_eq!(gate.read("guarded/a"), "3");
}
