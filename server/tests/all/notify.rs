//! The outbox. What real receivers make of each kind of message is in end2end/notify.spec.ts.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Db, POLICY, Program, Service, TestGate, until};

on_both_databases!(
    a_notice_outlives_an_outage_and_a_restart,
    a_flood_is_bundled_for_those_who_can_sign,
    a_long_outage_drops_only_the_notices_that_are_a_day_old
);

const SECRET: &str = "secret = 'whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA'";

fn bodies(service: &Service) -> Vec<Value> {
    service.writes().into_iter().map(|(.., body)| body).collect()
}

async fn a_notice_outlives_an_outage_and_a_restart(db: Db) {
    let service = Service::start().await;
    service.shop.lock().unwrap().is_down = true;
    let channel = format!(
        "[notify.backend]\nkind = 'webhook'\nurl = '{}/hooks/a'\nevents = ['action.approved']\n{SECRET}",
        service.url
    );
    let mut gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.email("private@example.com").await;
    admin.approve(&action).await.ok();
    until(async || !service.writes().is_empty()).await;
    gate.restart().await;
    service.shop.lock().unwrap().is_down = false;
    until(async || {
        gate.advance(Duration::from_secs(1));
        gate.column("SELECT channel FROM outbox").await.is_empty()
    })
    .await;

    let tries = service.writes();
    assert!(
        tries.len() > 1 && tries.iter().all(|it| it.1["webhook-id"] == tries[0].1["webhook-id"])
    );
    let body = bodies(&service).pop().unwrap();
    assert_eq!(
        (&body["type"], &body["data"]["envelope_hash"]),
        (&json!("action.approved"), &action["envelope_hash"])
    );
    assert!(!body.to_string().contains("private"));
}

async fn a_flood_is_bundled_for_those_who_can_sign(db: Db) {
    let service = Service::start().await;
    service.shop.lock().unwrap().is_down = true;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nto = ['group:dba']",
        service.url
    );
    let gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let (agent, admin) = (gate.agent("<!channel>", "coder").await, gate.coder_and_admin().await.1);
    let for_finance = agent.propose("refund", json!({ "amount": 600 })).await.is("needs_approval");
    let decided = agent.email("decided").await;
    admin.reject(&decided, "").await.ok();
    for number in 0..30 {
        agent.email(&format!("private{number}")).await.is("needs_approval");
        agent.email("decided").await.is("rejected");
    }
    // No try is under way, and the next takes them all.
    until(async || {
        gate.column("SELECT channel FROM outbox WHERE lease IS NOT NULL").await.is_empty()
    })
    .await;
    gate.advance(Duration::from_secs(120));
    until(async || bodies(&service).iter().any(|it| it.to_string().contains("And 25 more"))).await;

    let text = bodies(&service).pop().unwrap()["text"].to_string();
    assert!(text.contains("Needs approval: send_email, from agent &lt;!channel&gt;"), "{text}");
    assert!(
        !["private", for_finance.id(), decided.id()].iter().any(|it| text.contains(it)),
        "{text}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn those_to_whom_a_route_escalates_hear_only_then() {
    let service = Service::start().await;
    let route = "[[routes]]\nname = 'mail'\ntools = ['send_email']\ncontrol = 'approve'\n\
        approvers = ['admin']\nescalate_to = ['group:leads']";
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nto = ['group:leads']",
        service.url
    );
    let gate = TestGate::with_connectors(Db::Sqlite, &[POLICY, route].concat(), |_| channel).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (other, raised) = (agent.email("a").await, agent.email("b").await);
    admin.post("/console/escalate", json!({ "action": raised.id(), "note": "private" })).await.ok();
    let heard = || Value::from(bodies(&service)).to_string();
    until(async || {
        gate.advance(Duration::from_secs(1));
        heard().contains(raised.id())
    })
    .await;
    assert!(!heard().contains(other.id()) && !heard().contains("private"), "{}", heard());
}

async fn a_long_outage_drops_only_the_notices_that_are_a_day_old(db: Db) {
    let service = Service::start().await;
    service.shop.lock().unwrap().is_down = true;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nevents = ['action.denied']",
        service.url
    );
    let gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let agent = gate.agent("bot", "coder").await;
    let idle = async || gate.column("SELECT body FROM outbox WHERE lease IS NULL").await;
    agent.write("keys/old", "").await;
    gate.advance(Duration::from_secs(23 * 3600));
    let newer = agent.write("keys/new", "").await;
    until(async || idle().await.len() == 2).await;
    gate.advance(Duration::from_secs(2 * 3600));
    until(async || gate.column("SELECT body FROM outbox").await.len() < 2).await;
    until(async || idle().await.concat().contains(newer.id())).await;
}

#[test]
fn a_mistake_in_a_channel_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mail = "kind = 'email'\nfrom = 'gate@example.com'";
    for (channel, cause) in [
        ("kind = 'webhook'\nurl = 'http://localhost'".to_owned(), "needs `secret`"),
        ("kind = 'webhook'\nurl = 'http://localhost'\nsecret = 'short'".to_owned(), "base64"),
        (
            "kind = 'slack'\nurl = 'http://localhost'\nevents = ['action.aproved']".to_owned(),
            "action.approved",
        ),
        ("kind = 'slack'\nurl = 'http://localhost'\ntenant = 'x'".to_owned(), "no tenant"),
        (
            format!("{mail}\nurl = 'smtp://u:p@mail.example.com'\naddresses = ['a@example.com']"),
            "TLS",
        ),
        (
            format!("{mail}\nurl = 'smtp://localhost'\naddresses = ['nobody']"),
            "not an email address",
        ),
    ] {
        std::fs::write(folder.path().join("countersign.toml"), format!("[notify.a]\n{channel}"))
            .unwrap();
        Program::at(folder.path()).run("notify test a").fails_saying(&["countersign.toml:", cause]);
    }
}
