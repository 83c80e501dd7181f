//! Notifications and their outbox. `end2end/notify.spec.ts` tests each kind of message against real
//! receivers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{DAY, Db, HOUR, MINUTE, MockService, POLICY, Program, TestGate, wait_until};

on_both_databases!(
    a_notification_outlives_an_outage_and_a_restart,
    a_flood_is_bundled_for_those_who_can_sign,
    a_long_outage_drops_only_notifications_that_are_a_day_old,
    a_receiver_that_asks_for_a_pause_gets_one
);

const SECRET: &str = "secret = 'whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA'";

fn bodies(service: &MockService) -> Vec<Value> {
    service.writes().into_iter().map(|request| request.body).collect()
}

async fn a_notification_outlives_an_outage_and_a_restart(db: Db) {
    let service = MockService::start().await;
    service.shop.lock().unwrap().is_down = true;
    let channel = format!(
        "[notify.backend]\nkind = 'webhook'\nurl = '{}/hooks/a'\nevents = ['action.approved']\n{SECRET}",
        service.url
    );
    let mut gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("private@example.com").await;
    admin.approve(&action).await.assert_ok();
    wait_until(async || !service.writes().is_empty()).await;
    gate.restart().await;
    service.shop.lock().unwrap().is_down = false;
    wait_until(async || {
        gate.advance(Duration::from_secs(1));
        gate.query_column("SELECT channel FROM outbox").await.is_empty()
    })
    .await;

    let attempts = service.writes();
    assert!(
        attempts.len() > 1
            && attempts
                .iter()
                .all(|attempt| attempt.headers["webhook-id"] == attempts[0].headers["webhook-id"])
    );
    let body = bodies(&service).pop().unwrap();
    assert_eq!(
        (&body["type"], &body["data"]["envelope_hash"]),
        (&json!("action.approved"), &action["envelope_hash"])
    );
    assert!(!body.to_string().contains("private"));
}

async fn a_flood_is_bundled_for_those_who_can_sign(db: Db) {
    let service = MockService::start().await;
    service.shop.lock().unwrap().is_down = true;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nto = ['group:dba']",
        service.url
    );
    let gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let (agent, admin) = (gate.agent("<!channel>", "coder").await, gate.coder_and_admin().await.1);
    let for_finance =
        agent.propose("refund", json!({ "amount": 600 })).await.assert_status("needs_approval");
    let decided = agent.propose_email("decided").await;
    admin.reject(&decided, "").await.assert_ok();
    for number in 0..30 {
        agent.propose_email(&format!("private{number}")).await.assert_status("needs_approval");
        agent.propose_email("decided").await.assert_status("rejected");
    }
    // Wait until no delivery is in progress, so that the next one takes them all.
    wait_until(async || {
        gate.query_column("SELECT channel FROM outbox WHERE lease IS NOT NULL").await.is_empty()
    })
    .await;
    gate.advance(Duration::from_secs(120));
    wait_until(async || {
        bodies(&service).iter().any(|body| body.to_string().contains("And 25 more"))
    })
    .await;

    let text = bodies(&service).pop().unwrap()["text"].to_string();
    assert!(text.contains("Needs approval: send_email, from agent &lt;!channel&gt;"), "{text}");
    assert!(
        !["private", for_finance.id(), decided.id()].iter().any(|absent| text.contains(absent)),
        "{text}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn people_to_whom_a_route_escalates_are_notified_only_on_escalation() {
    let service = MockService::start().await;
    let route = "[[routes]]\nname = 'mail'\ntools = ['send_email']\ncontrol = 'approve'\n\
        approvers = ['admin']\nescalate_to = ['group:leads']";
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nto = ['group:leads']",
        service.url
    );
    let gate = TestGate::with_connectors(Db::Sqlite, &[POLICY, route].concat(), |_| channel).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (other, raised) = (agent.propose_email("a").await, agent.propose_email("b").await);
    admin
        .post("/console/escalate", json!({ "action": raised.id(), "note": "private" }))
        .await
        .assert_ok();
    let received = || Value::from(bodies(&service)).to_string();
    wait_until(async || {
        gate.advance(Duration::from_secs(1));
        received().contains(raised.id())
    })
    .await;
    assert!(!received().contains(other.id()) && !received().contains("private"), "{}", received());
}

async fn a_long_outage_drops_only_notifications_that_are_a_day_old(db: Db) {
    let service = MockService::start().await;
    service.shop.lock().unwrap().is_down = true;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nevents = ['action.denied']",
        service.url
    );
    let gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let agent = gate.agent("bot", "coder").await;
    let idle = async || gate.query_column("SELECT body FROM outbox WHERE lease IS NULL").await;
    agent.write("keys/old", "").await;
    gate.advance(Duration::from_secs(23 * 3600));
    let newer = agent.write("keys/new", "").await;
    wait_until(async || idle().await.len() == 2).await;
    gate.advance(Duration::from_secs(2 * 3600));
    wait_until(async || gate.query_column("SELECT body FROM outbox").await.len() < 2).await;
    wait_until(async || idle().await.concat().contains(newer.id())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_an_outage_the_newest_actions_are_named_and_no_pending_one_is_dropped() {
    let service = MockService::start().await;
    service.shop.lock().unwrap().is_down = true;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nevents = ['action.needs_approval']",
        service.url
    );
    let policy = "roles.coder.tools = ['send_email']\ntools.send_email.class = 'irreversible_write'\n\
        routes = [{ name = 'mail', control = 'approve', answer_within = '7d' }]";
    let mut gate = TestGate::with_connectors(Db::Sqlite, policy, |_| channel).await;
    let agent = gate.agent("bot", "coder").await;
    for number in 0..6 {
        agent.propose_email(&number.to_string()).await.assert_status("needs_approval");
    }
    gate.advance(DAY + HOUR);
    let newest = agent.propose_email("newest").await;
    let tried_since = format!(
        "SELECT body FROM outbox WHERE lease IS NULL AND due > {}",
        gate.gate().clock.now().0
    );
    wait_until(async || gate.query_column(&tried_since).await.len() == 7).await;
    gate.shut_down().await;
    *service.shop.lock().unwrap() = Default::default();
    gate.advance(HOUR);
    gate.restart().await;
    wait_until(async || !service.writes().is_empty()).await;
    let text = bodies(&service)[0]["text"].to_string();
    assert!(text.contains(newest.id()) && text.contains("And 2 more"), "{text}");
}

/// Starts a webhook that answers its first request with `status`, and accepts the rest. Returns the
/// channel's configuration and the count of requests.
async fn webhook_that_refuses_once(
    status: u16,
    retry_after: Option<String>,
) -> (String, Arc<Mutex<u32>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, requests) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(0)));
    let counter = Arc::clone(&requests);
    let answer = async move || {
        let mut count = counter.lock().unwrap();
        *count += 1;
        let header =
            retry_after.map(|wait| ("retry-after".parse().unwrap(), wait.parse().unwrap()));
        let status = StatusCode::from_u16(if *count == 1 { status } else { 200 }).unwrap();
        let headers: HeaderMap = header.into_iter().collect();
        (status, headers)
    };
    tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await });
    let channel =
        format!("kind = 'webhook'\nurl = 'http://{address}'\nevents = ['action.denied']\n{SECRET}");
    (channel, requests)
}

async fn a_receiver_that_asks_for_a_pause_gets_one(db: Db) {
    let (mut channels, mut counts) = (String::new(), Vec::new());
    for (name, status, retry_after) in [
        ("seconds", 429, Some("1800")),
        ("date", 503, Some("Sat, 29 Oct 2101 09:30:00 GMT")),
        ("unsaid", 429, None),
        ("control", 500, None),
    ] {
        let (channel, count) =
            webhook_that_refuses_once(status, retry_after.map(str::to_owned)).await;
        channels += &format!("[notify.{name}]\n{channel}\n");
        counts.push(count);
    }
    let requests = || Vec::from_iter(counts.iter().map(|count| *count.lock().unwrap()));
    let mut gate = TestGate::with_connectors(db, POLICY, |_| channels).await;
    gate.advance_to("2101-10-29T09:00:00Z");
    let agent = gate.agent("bot", "coder").await;
    agent.write("keys/a", "x").await;
    let being_sent = "SELECT channel FROM outbox WHERE lease > 0";
    wait_until(async || !requests().contains(&0) && gate.query_column(being_sent).await.is_empty())
        .await;

    // The pause also applies to new notifications, and outlasts a restart.
    gate.restart().await;
    agent.write("keys/b", "x").await;
    gate.advance(MINUTE / 2);
    wait_until(async || requests()[3] == 3).await;
    assert_eq!(requests(), [1, 1, 1, 3]);
    gate.advance(20 * MINUTE);
    wait_until(async || requests()[2] == 3).await;
    assert_eq!(requests(), [1, 1, 3, 3]);
    gate.advance(11 * MINUTE);
    wait_until(async || requests() == [3; 4]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receiver_that_is_gone_gets_nothing_more_and_others_are_notified() {
    let ((gone, requests), service) =
        (webhook_that_refuses_once(410, None).await, MockService::start().await);
    let channels = format!(
        "[notify.old]\n{gone}\n[notify.new]\nkind = 'webhook'\nurl = '{}/hooks/a'\n\
         events = ['alert', 'action.denied']\n{SECRET}",
        service.url
    );
    let mut gate = TestGate::with_connectors(Db::Sqlite, POLICY, |_| channels).await;
    let agent = gate.agent("bot", "coder").await;
    let received = |fragment: &str| Value::from(bodies(&service)).to_string().contains(fragment);
    agent.write("keys/a", "x").await;
    wait_until(async || received("Channel old answered 410")).await;
    gate.advance(HOUR);
    let later = agent.write("keys/b", "x").await;
    wait_until(async || received(later.id())).await;
    assert_eq!(*requests.lock().unwrap(), 1);
    gate.restart().await;
    wait_until(async || *requests.lock().unwrap() == 3).await;
}

/// The recipients of the mails that the server has accepted, and of those that it has deferred.
#[derive(Default)]
struct Mail {
    accepted: Vec<String>,
    deferred: Vec<String>,
}

/// Serves one SMTP session. The server answers 452 to the first three mails for
/// `second@example.com`.
async fn serve_smtp(stream: TcpStream, mail: Arc<Mutex<Mail>>) -> std::io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let (mut lines, mut recipient, mut is_in_body) =
        (BufReader::new(reader).lines(), String::new(), false);
    writer.write_all(b"220 ready\r\n").await?;
    while let Some(line) = lines.next_line().await? {
        let reply = if is_in_body && line != "." {
            ""
        } else if is_in_body {
            is_in_body = false;
            mail.lock().unwrap().accepted.push(recipient.clone());
            "250 taken\r\n"
        } else if let Some(address) = line.strip_prefix("RCPT TO:<") {
            recipient = address.split('@').next().unwrap().to_owned();
            let deferred = &mut mail.lock().unwrap().deferred;
            let is_deferred = recipient == "second" && deferred.len() < 3;
            deferred.extend(is_deferred.then(|| recipient.clone()));
            if is_deferred { "452 mailbox full\r\n" } else { "250 ok\r\n" }
        } else if line == "DATA" {
            is_in_body = true;
            "354 go on\r\n"
        } else {
            "250 ok\r\n"
        };
        writer.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_address_gets_one_mail_though_another_is_deferred() {
    let (listener, mail) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Mail>>::default());
    let channel = format!(
        "[notify.mail]\nkind = 'email'\nurl = 'smtp://{}'\nfrom = 'gate@example.com'\nevents = ['action.denied']\n\
         addresses = ['first@example.com', 'second@example.com', 'third@example.com']",
        listener.local_addr().unwrap()
    );
    let shared = Arc::clone(&mail);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve_smtp(stream, Arc::clone(&shared)));
        }
    });
    let gate = TestGate::with_connectors(Db::Sqlite, POLICY, |_| channel).await;
    gate.agent("bot", "coder").await.write("keys/a", "x").await;
    wait_until(async || {
        gate.advance(Duration::from_millis(200));
        gate.query_column("SELECT channel FROM outbox").await.is_empty()
    })
    .await;
    assert_eq!(mail.lock().unwrap().accepted, ["first", "third", "second"]);
}

#[test]
fn an_error_in_a_channels_configuration_is_named() {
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
        Program::at(folder.path())
            .run("notify test a")
            .assert_fails_with(&["countersign.toml:", cause]);
    }
}
