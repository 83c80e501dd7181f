//! The `http` connector, and budgets.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{
    Agent, Browser, Db, MINUTE, MockService, RecordedRequest, TestGate, wait_until,
};

on_both_databases!(
    a_call_in_flight_at_a_kill_is_unknown_and_never_resent,
    two_hundred_refunds_race_for_one_budget,
    a_budget_is_kept_for_each_account_and_may_deny,
);

const TOOLS: &str = r#"
headers.Authorization = "Bearer sk-very-secret"
[connectors.shop.tools]
order = { method = "GET", path = "/orders/{id}?view=full", schema = { type = "object" } }
echo = { method = "GET", path = "/echo" }
change = { method = "PATCH", path = "/orders/{id}", schema = { type = "object" } }
moved = { method = "POST", path = "/moved" }
broken = { method = "POST", path = "/broken", record = "/search/{action}" }
refund = { method = "POST", path = "/refunds", schema = { type = "object" }, undo = { method = "POST", path = "/refunds/{result.id}/cancel" } }
recorded = { method = "POST", path = "/refunds", record = "/receipts/{action}" }
charge = { method = "POST", path = "/broken", record = "/declined/{action}" }
[connectors.shop.tools.charge_with_rules]
method = "POST"
path = "/broken"
record = { path = "/declined/{action}", succeeded.status = "settled", failed.status = "declined" }
"#;
const ALLOWED: &str = "[[routes]]\nname = 'small'\ntools = ['shop_refund']\ncontrol = 'allow'\n";

async fn start(db: Db, policy: &str) -> (TestGate, MockService, Agent, Browser) {
    let service = MockService::start().await;
    let connector = format!("[connectors.shop]\nkind = 'http'\nurl = '{}/api'{TOOLS}", service.url);
    let policy = format!("roles.coder.tools = ['shop_*']\n{policy}");
    let gate = TestGate::with_connectors(db, &policy, |_| connector).await;
    let (agent, admin) = gate.coder_and_admin().await;
    (gate, service, agent, admin)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_shows_its_fields_and_is_pinned_by_etag() {
    let (_gate, service, agent, admin) = start(Db::Sqlite, "").await;
    let change = async |status: &str| {
        let action = agent.propose("shop_change", json!({ "id": 7, "status": status })).await;
        admin.approve(&action).await.assert_ok();
        action
    };
    let action = change("closed").await;
    let card = admin
        .card(&action)
        .await
        .assert_contains("PATCH http://127.0.0.1")
        .assert_contains("status: \"open\"");
    assert!(!card.assert_contains("status: \"closed\"").text.contains("sk-very"));
    assert!(service.writes().is_empty());
    agent.commit(&action).await.assert_status("succeeded");
    let RecordedRequest { line, headers, body } = service.writes().remove(0);
    assert_eq!((line.as_str(), body), ("PATCH /api/orders/7", json!({ "status": "closed" })));
    let sent = ["authorization", "if-match", "idempotency-key"]
        .map(|name| headers[name].to_str().unwrap());
    assert_eq!(sent, ["Bearer sk-very-secret", "\"v0\"", action.id()]);

    service.shop.lock().unwrap().version += 1;
    agent.undo(&action).await.assert_status("blocked").assert_reason("target_changed");
    service.shop.lock().unwrap().version -= 1;
    let undo = agent.undo(&action).await.assert_status("needs_approval");
    admin.approve(&undo).await.assert_ok();
    agent.commit(&undo).await.assert_status("succeeded");
    assert_eq!(service.shop.lock().unwrap().order["status"], "open");

    let action = change("lost").await;
    service.shop.lock().unwrap().version += 1;
    agent.commit(&action).await.assert_refused("stale", "target_changed");
    let action = change("raced").await;
    service.shop.lock().unwrap().is_raced = true;
    agent.commit(&action).await.assert_refused("stale", "target_changed");
    assert_eq!(service.shop.lock().unwrap().order["status"], "open");
}

#[tokio::test(flavor = "multi_thread")]
async fn arguments_stay_in_their_place_and_secrets_stay_in_the_gate() {
    let (_gate, service, agent, admin) = start(Db::Sqlite, "").await;
    let order = async |args: Value| agent.propose("shop_order", args).await;
    for id in ["..", ".", "", "../echo", "%2e%2e", "7;x", "a\\b", "7\r\nx: y", "//example.test"] {
        order(json!({ "id": id })).await.assert_status("denied").assert_contains("one segment");
    }
    order(json!({ "id": 7, "View": "all" }))
        .await
        .assert_status("denied")
        .assert_contains("set by the tool");
    assert!(service.shop.lock().unwrap().requests.is_empty());
    order(json!({ "id": "7?a=#@", "q": "x&view=all" }))
        .await
        .assert_status("failed")
        .assert_contains("404");
    let line = service.shop.lock().unwrap().requests.remove(0).line;
    assert_eq!(line, "GET /api/orders/7%3Fa%3D%23%40?view=full&q=x%26view%3Dall");

    let echo = agent
        .propose("shop_echo", json!({}))
        .await
        .assert_status("succeeded")
        .assert_contains("authorization");
    assert!(!echo.text.contains("sk-very"));
    let moved = agent.propose("shop_moved", json!({})).await;
    admin.approve(&moved).await.assert_ok();
    agent.commit(&moved).await.assert_status("failed").assert_contains("307");
    assert_eq!(service.writes().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compensation_uses_the_result_and_happens_once() {
    let (_gate, service, agent, admin) = start(Db::Sqlite, ALLOWED).await;
    let refund =
        agent.propose("shop_refund", json!({ "amount": 5 })).await.assert_status("succeeded");
    let undo = agent.undo(&refund).await.assert_status("needs_approval");
    admin.card(&undo).await.assert_contains("/api/refunds/re_1/cancel");
    admin.approve(&undo).await.assert_ok();
    agent.commit(&undo).await.assert_status("succeeded");
    assert_eq!(agent.undo(&refund).await.id(), undo.id());
    agent.undo(&undo).await.assert_error(409, "kept no undo");
    assert_eq!(service.writes().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_person_settles_an_unknown_outcome_that_no_record_settles() {
    let (gate, service, agent, admin) = start(Db::Sqlite, "").await;
    let action = agent.propose("shop_broken", json!({})).await;
    let settle = async || {
        admin.post("/console/settle", json!({ "action": action.id(), "took_effect": false })).await
    };
    settle().await.assert_error(409, "unknown");
    admin.approve(&action).await.assert_ok();
    agent.commit(&action).await.assert_status("unknown");
    // The gate looks for the record twice. A search that finds nothing does not settle the action.
    wait_until(async || {
        gate.advance(Duration::from_millis(100));
        service.shop.lock().unwrap().requests.len() >= 3
    })
    .await;
    assert_eq!(admin.first_waiting().await.id(), action.id());
    assert_eq!(
        agent.propose("shop_broken", json!({})).await.assert_status("unknown").id(),
        action.id()
    );
    settle().await.assert_ok();
    agent.get_action(&action).await.assert_status("failed").assert_contains("a person checked");
    agent.propose("shop_broken", json!({})).await.assert_status("needs_approval");
}

async fn a_call_in_flight_at_a_kill_is_unknown_and_never_resent(db: Db) {
    let (mut gate, service, agent, admin) = start(db, "").await;
    service.shop.lock().unwrap().hangs = true;
    let plain = agent.propose("shop_refund", json!({ "amount": 5 })).await;
    let recorded = agent.propose("shop_recorded", json!({})).await;
    admin.approve(&plain).await.assert_ok();
    admin.approve(&recorded).await.assert_ok();
    let process = gate.restart_as_process().await;
    tokio::select! {
        replies = join_all([agent.commit(&plain), agent.commit(&recorded)]) => panic!("{replies:?}"),
        () = wait_until(async || service.writes().len() == 2) => drop(process),
    }
    gate.restart().await;
    agent.get_action(&plain).await.assert_status("unknown");
    assert_eq!(agent.commit(&plain).await["status"], "unknown");
    agent.propose("shop_refund", json!({ "amount": 5 })).await.assert_status("unknown");
    wait_until(async || agent.get_action(&recorded).await["status"] == "succeeded").await;
    assert_eq!(service.writes().len(), 2);
}

async fn two_hundred_refunds_race_for_one_budget(db: Db) {
    let budget =
        "[[budgets]]\ntools = ['shop_refund']\nsum = 'args.amount'\nmax = 2000\nwindow = '24h'";
    let (mut gate, service, agent, admin) = start(db, &[ALLOWED, budget].concat()).await;
    let agents = [Agent::new(&gate.replica().await, &agent.token), agent];
    let refund = |order: usize| {
        agents[order % 2].propose("shop_refund", json!({ "order": order, "amount": 20 }))
    };
    let replies = join_all((0..200).map(refund)).await;
    let with_status =
        |status: &str| replies.iter().filter(|reply| reply["status"] == status).collect::<Vec<_>>();
    assert_eq!(
        (
            with_status("succeeded").len(),
            with_status("needs_approval").len(),
            service.writes().len()
        ),
        (100, 100, 100)
    );

    let asking = with_status("needs_approval")[0];
    admin.card(asking).await.assert_contains("budget");
    admin.approve(asking).await.assert_ok();
    agents[1].commit(asking).await.assert_status("succeeded");
    gate.advance(MINUTE * 60 * 23);
    refund(201).await.assert_status("needs_approval");
    gate.advance(MINUTE * 62);
    refund(203).await.assert_status("succeeded");
}

async fn a_budget_is_kept_for_each_account_and_may_deny(db: Db) {
    let budget = "[[budgets]]\ntools = ['shop_refund']\nsum = 'args.amount'\nper = 'args.to'\nmax = 0.3\nwindow = '1h'\nover = 'deny'";
    let (_gate, service, agent, _) = start(db, &[ALLOWED, budget].concat()).await;
    let refund = |to: &str, amount: Value| {
        agent.propose("shop_refund", json!({ "to": to, "amount": amount }))
    };
    refund("a", json!(0.1)).await.assert_status("succeeded");
    refund("a", json!(0.2)).await.assert_status("succeeded");
    refund(" A", json!(0.01)).await.assert_status("denied").assert_reason("over_budget");
    refund("b", json!(0.3)).await.assert_status("succeeded");
    for amount in [json!(-5), json!("1"), Value::Null] {
        refund("a", amount).await.assert_status("blocked");
    }
    assert_eq!(service.writes().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_runs_for_long_stays_running() {
    let (gate, service, agent, _) = start(Db::Sqlite, ALLOWED).await;
    service.shop.lock().unwrap().hangs = true;
    let refund = || agent.propose("shop_refund", json!({ "amount": 5 }));
    let outlast_the_deadline = async {
        wait_until(async || service.writes().len() == 1).await;
        for steps in 2..5 {
            gate.advance(3 * MINUTE);
            wait_until(async || gate.logged_steps().await.len() == steps).await;
        }
        refund().await.assert_status("running");
    };
    tokio::select! {
        reply = refund() => panic!("{reply:?}"),
        () = outlast_the_deadline => assert_eq!(gate.logged_steps().await, ["running"; 4]),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_settles_an_action_only_by_the_configured_rules() {
    let (gate, service, agent, admin) = start(Db::Sqlite, "").await;
    let mut actions = Vec::new();
    for tool in ["shop_charge", "shop_charge_with_rules"] {
        let action = agent.propose(tool, json!({})).await;
        admin.approve(&action).await.assert_ok();
        actions.push(agent.commit(&action).await.assert_status("unknown"));
    }
    let lookups_of_first = || {
        let requests = &service.shop.lock().unwrap().requests;
        requests.iter().filter(|request| request.line.ends_with(actions[0].id())).count()
    };
    wait_until(async || {
        gate.advance(Duration::from_millis(100));
        lookups_of_first() >= 2 && agent.get_action(&actions[1]).await["status"] == "failed"
    })
    .await;
    agent.get_action(&actions[0]).await.assert_status("unknown");
}
