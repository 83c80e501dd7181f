//! Arguments that a tool's `secret` names.

use countersign_types::PersonRole::{Approver, Auditor};
use serde_json::json;

use crate::harness::{Db, MockService, POLICY, Program, TestGate};

on_both_databases!(a_secret_is_masked_bound_and_sent);

const SECRET: &str = "correct/horse";

async fn a_secret_is_masked_bound_and_sent(db: Db) {
    let service = MockService::start().await;
    let connector = format!(
        "[connectors.shop]\nkind = 'http'\nurl = '{}/api'\n[connectors.shop.tools.update]\n\
         method = 'PATCH'\npath = '/orders/{{id}}'\nschema = {{ type = 'object' }}",
        service.url
    );
    let policy = "[tools.shop_update]\nsecret = ['/login/password']\n\
        [tools.rotate]\nclass = 'external'\nsecret = ['pin']\nschema = { properties.pin.type = 'number' }\n\
        [roles.coder]\ntools = ['*']\n[[routes]]\nname = 'all'\ncontrol = 'approve'\napprovers = ['admin']";
    let gate = TestGate::with_connectors(db, policy, |_| connector).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let args = json!({ "id": 7, "login": { "user": "kim", "password": SECRET } });
    let call =
        json!({ "tool": "shop_update", "args": args, "reason": format!("It is now {SECRET}") });
    let update = agent.post("/v1/actions", call.clone()).await.assert_status("needs_approval");
    assert_eq!(agent.post("/v1/actions", call).await.id(), update.id());
    agent.propose("rotate", json!({ "pin": SECRET })).await.assert_status("denied");

    let reveal = json!({ "action": update.id() });
    for role in [Approver, Auditor] {
        let other = gate.enrol_confirmed(&admin, role.as_str(), role, &[]).await;
        other.post("/console/reveal", reveal.clone()).await.assert_code(403);
    }
    admin.post("/console/reveal", reveal).await.assert_contains(SECRET);
    assert_eq!(
        gate.query_column("SELECT payload FROM log WHERE kind = 'secret.revealed'").await.len(),
        1
    );
    let form = admin.get(&format!("/actions/{}/edit", update.id())).await.assert_ok().text;
    admin.approve(&update).await.assert_ok();
    agent.commit(&update).await.assert_status("succeeded");
    assert_eq!(service.writes()[0].body["login"]["password"], SECRET);
    let undo = agent.undo(&update).await.assert_status("needs_approval");

    let card = admin.card(&update).await.assert_contains("kim").assert_contains("[secret").text;
    let stored = gate.query_column("SELECT payload FROM log UNION ALL SELECT queue_item FROM actions WHERE queue_item IS NOT NULL").await;
    for output in [card, form, admin.card_text(&undo).await, stored.concat()] {
        assert!(!output.contains("horse"), "{output}");
    }

    let (first, second) = (
        agent.propose("rotate", json!({ "pin": 4711 })).await,
        agent.propose("rotate", json!({ "pin": 4712 })).await,
    );
    for action in [&first, &second] {
        admin.approve(action).await.assert_ok();
    }
    agent.commit_args(&first, json!({ "pin": 4711 })).await.assert_status("released");
    agent
        .commit_args(&second, json!({ "pin": 4711 }))
        .await
        .assert_refused("stale", "envelope_mismatch");
    let reported = agent
        .post_to_action(
            &first,
            "outcome",
            json!({ "status": "succeeded", "result": { "now": 4711 } }),
        )
        .await;
    assert_eq!(reported["result"], json!({ "now": "[secret]" }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_file_is_masked_in_its_diff_and_written_whole() {
    let gate = TestGate::with_policy(
        Db::Sqlite,
        &format!("[tools.repo_write]\nsecret = ['content']\n{POLICY}"),
    )
    .await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.write("guarded/a", "user=kim\r\nkey=horse\n").await;
    assert!(!admin.card_text(&action).await.contains("horse"));
    admin.approve(&action).await.assert_ok();
    agent.commit(&action).await.assert_status("succeeded");
    assert_eq!(gate.read("guarded/a"), "user=kim\r\nkey=horse\n");
}

#[test]
fn a_secret_that_would_hide_a_resource_or_miss_its_argument_does_not_load() {
    let folder = tempfile::tempdir().unwrap();
    let closed = "schema = { properties.password = {}, additionalProperties = false }";
    for (tool, cause) in [
        ("resources = { '/to/name' = 'name' }\nsecret = ['to']".to_owned(), "names a resource"),
        (format!("{closed}\nsecret = ['pasword']"), "did you mean `password`"),
        ("secret = ['a', '/a/b']".to_owned(), "overlaps"),
    ] {
        std::fs::write(
            folder.path().join("policy.toml"),
            format!("[tools.t]\nclass = 'read'\n{tool}"),
        )
        .unwrap();
        Program::at(folder.path()).run("check").assert_fails_with(&["policy.toml:", cause]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_is_masked_in_a_call_that_is_wrong() {
    let policy = "[tools.rotate]\nclass = 'external'\nsecret = ['/login/password']\n[roles.coder]\ntools = ['rotate']";
    let gate = TestGate::with_policy(Db::Sqlite, policy).await;
    let (agent, login) = (gate.agent("bot", "coder").await, json!({ "password": SECRET }));
    agent.propose("rotat", json!({ "login": login })).await.assert_status("denied");
    agent.propose("rotate", json!({ "login": login.to_string() })).await.assert_ok();
    assert!(!gate.run("audit export").assert_prints(&["rotat"]).stdout.contains("horse"));
}
