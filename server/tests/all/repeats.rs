//! Calls that repeat an action which succeeded, after its target has or has not changed.

use serde_json::json;

use crate::harness::{Db, MockService, POLICY, SqlFixture, TestGate};

on_both_databases!(
    a_statement_runs_again_once_its_change_is_gone,
    a_statement_that_may_be_a_retry_asks,
);

const SCHEMA: &str = "CREATE TABLE accounts (id INTEGER PRIMARY KEY, state TEXT, balance INTEGER); \
    INSERT INTO accounts VALUES (1, 'new', 100); CREATE TABLE refunds (amount INTEGER)";
const ALLOW_ALL: &str = "roles.coder = { tools = ['*'], write = ['table:*'] }\n\
    [[routes]]\nname = 'all'\ncontrol = 'allow'\nclasses = ['irreversible_write', 'external']";

async fn a_statement_runs_again_once_its_change_is_gone(db: Db) {
    let fixture = SqlFixture::new(db, SCHEMA, ALLOW_ALL, "").await;
    for state in ["new", "open", "closed", "open", "new"] {
        let set = format!("UPDATE accounts SET state = '{state}'");
        let first = fixture.propose(&set).await.assert_status("succeeded");
        assert_eq!(fixture.crm.query_column("SELECT state FROM accounts").await, [state]);
        assert_eq!(fixture.propose(&set).await.id(), first.id());
    }

    let insert = || fixture.propose("INSERT INTO refunds VALUES (5)");
    let first = insert().await.assert_status("succeeded");
    assert_eq!(insert().await.id(), first.id());
    fixture.sign_and_commit(&fixture.agent.undo(&first).await).await.assert_status("succeeded");
    insert().await.assert_status("succeeded");
    assert_eq!(fixture.crm.count("refunds").await, 1);

    let delete = || fixture.propose("DELETE FROM refunds WHERE amount = 9");
    delete().await.assert_status("succeeded");
    fixture.crm.execute("UPDATE refunds SET amount = 9").await;
    delete().await.assert_status("succeeded");
    assert_eq!(fixture.crm.count("refunds").await, 0);
}

async fn a_statement_that_may_be_a_retry_asks(db: Db) {
    let fixture = SqlFixture::new(db, SCHEMA, ALLOW_ALL, "").await;
    let debit = || fixture.propose("UPDATE accounts SET balance = balance - 10");
    let first = debit().await.assert_status("succeeded");
    assert_eq!(debit().await.id(), first.id());
    fixture.crm.execute("UPDATE accounts SET balance = balance + 3").await;
    let second = debit().await.assert_status("needs_approval");
    fixture.admin.card(&second).await.assert_contains("a second time");
    assert_eq!(debit().await.id(), second.id());
    assert_eq!(fixture.crm.count("accounts WHERE balance = 93").await, 1);
    fixture.sign_and_commit(&second).await.assert_status("succeeded");
    assert_eq!(debit().await.id(), second.id());
    assert_eq!(fixture.crm.count("accounts WHERE balance = 83").await, 1);

    // The target looks as it did before, and the call may still be a retry.
    let insert = || fixture.propose("INSERT INTO refunds VALUES (5)");
    insert().await.assert_status("succeeded");
    for outside in ["UPDATE refunds SET amount = 6", "DELETE FROM refunds"] {
        fixture.crm.execute(outside).await;
        insert().await.assert_status("needs_approval").assert_contains("only a retry");
        assert_eq!(fixture.crm.count("refunds WHERE amount = 5").await, 0);
    }
    fixture.crm.execute("UPDATE accounts SET balance = 93").await;
    debit().await.assert_status("needs_approval");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_sent_again_only_if_its_resource_has_changed() {
    let service = MockService::start().await;
    let connector = format!(
        "[connectors.shop]\nkind = 'http'\nurl = '{}/api'\n[connectors.shop.tools]\n\
         change = {{ method = 'PATCH', path = '/orders/7', schema = {{}} }}\n\
         unread = {{ method = 'PATCH', path = '/orders/7', schema = {{}}, current = false }}\n\
         refund = {{ method = 'POST', path = '/refunds', schema = {{}} }}",
        service.url
    );
    let gate = TestGate::with_connectors(Db::Sqlite, ALLOW_ALL, |_| connector).await;
    let agent = gate.agent("bot", "coder").await;
    for status in ["closed", "open", "closed"] {
        let change = || agent.propose("shop_change", json!({ "status": status }));
        let first = change().await.assert_status("succeeded");
        assert_eq!(service.shop.lock().unwrap().order["status"], status);
        service.shop.lock().unwrap().version += 1;
        assert_eq!(change().await.id(), first.id());
    }
    for amount in [5, 6, 5] {
        agent.propose("shop_refund", json!({ "amount": amount })).await.assert_status("succeeded");
    }
    for (status, outcome) in
        [("a", "succeeded"), ("a", "succeeded"), ("b", "succeeded"), ("a", "needs_approval")]
    {
        agent.propose("shop_unread", json!({ "status": status })).await.assert_status(outcome);
    }
    assert_eq!(service.writes().len(), 3 + 2 + 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unmeasured_call_asks_once_its_resource_has_been_written_again() {
    let tool = "[tools.set_flag]\nclass = 'external'\nresources = { flag = 'name' }\n\
        [roles.switcher]\ntools = ['set_flag']\nwrite = ['name:*']\n\
        [[routes]]\nname = 'flags'\ntools = ['set_flag']\ncontrol = 'allow'";
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, tool].concat()).await;
    let agent = gate.agent("bot", "switcher").await;
    for (flag, is_on, status) in [
        ("a", true, "released"),
        ("b", true, "released"),
        ("a", true, "succeeded"),
        ("a", false, "released"),
        ("a", true, "needs_approval"),
    ] {
        let action = agent
            .propose("set_flag", json!({ "flag": flag, "on": is_on }))
            .await
            .assert_status(status);
        if status == "released" {
            agent
                .post_to_action(&action, "outcome", json!({ "status": "succeeded" }))
                .await
                .assert_ok();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_call_does_not_join_a_success_whose_change_is_gone() {
    let gate = TestGate::start(Db::Sqlite).await;
    let ((agent, admin), other) =
        (gate.coder_and_admin().await, gate.agent("other", "coder").await);
    let delete = || agent.propose("repo_delete", json!({ "path": "guarded/a" }));
    gate.write("guarded/a", "one");
    let first = delete().await;
    admin.approve(&first).await.assert_ok();
    agent.commit(&first).await.assert_status("succeeded");
    let again = delete().await.assert_status("succeeded");
    assert_eq!((again.id(), &again["repeat"]), (first.id(), &json!(true)));

    gate.write("guarded/a", "two");
    other.write("guarded/a", "three").await.assert_status("needs_approval");
    delete().await.assert_status("blocked").assert_reason("held");
}
