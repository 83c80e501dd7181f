//! The figures on `/denies`, and its alerts.

use std::time::Duration;

use countersign_types::audit::DeniesQuery;
use jiff::Timestamp;
use serde_json::json;

use crate::harness::{
    Agent, DAY, Db, HOUR, MINUTE, MockService, POLICY, TestGate, default_tenant, wait_until,
};

on_both_databases!(the_chart_equals_a_direct_count_of_the_log, each_spike_is_logged_and_sent);

/// Europe puts its clocks back on 30 October 2101, and Lord Howe has moved its own by half an hour.
async fn the_chart_equals_a_direct_count_of_the_log(db: Db) {
    let gate = TestGate::start(db).await;
    let ((coder, admin), planner) =
        (gate.coder_and_admin().await, gate.agent("other", "planner").await);
    gate.advance_to("2101-10-29T09:00:00Z");
    for number in 0..150 {
        gate.advance(Duration::from_secs(60 + number * 7919 % 1900));
        [&coder, &planner][usize::from(number % 3 == 0)]
            .write(if number % 4 == 0 { "PLAN.md" } else { "keys/a" }, "x")
            .await;
    }
    let select = "SELECT at || ' ' || kind || ' ' || payload FROM log WHERE step = 0";
    let log = gate.query_column(select).await;
    let viewer = gate.person("admin").await;
    for (zone, last, format) in [
        ("Europe/Berlin", "48h", "%F %H %:z"),
        ("Europe/Berlin", "7d", "%F"),
        ("Asia/Kathmandu", "48h", "%F %H"),
        ("America/St_Johns", "7d", "%F"),
        ("Australia/Lord_Howe", "24h", "%F %H"),
        ("UTC", "90d", "%F"),
    ] {
        let local = |time: Timestamp| time.in_tz(zone).unwrap().strftime(format).to_string();
        let denies = gate
            .gate()
            .views
            .denies_page(&viewer, DeniesQuery { last: last.into(), ..DeniesQuery::default() }, zone)
            .await
            .unwrap();
        let mut shown = 0;
        for (role, (index, bucket)) in denies
            .roles
            .iter()
            .flat_map(|role| denies.buckets.iter().enumerate().map(move |bucket| (role, bucket)))
        {
            let own = log.iter().filter_map(|row| row.split_once(' ')).filter(|(at, rest)| {
                rest.contains(&format!(r#""role":"{}""#, role.role))
                    && local(Timestamp::from_millisecond(at.parse().unwrap()).unwrap())
                        == local(bucket.since.parse().unwrap())
            });
            let (calls, denied) = own.fold((0, 0), |(calls, denied), (_, rest)| {
                (calls + 1, denied + u64::from(rest.starts_with("action.denied")))
            });
            assert_eq!(
                (role.calls[index], role.denied[index]),
                (calls, denied),
                "{zone} {} {}",
                bucket.name,
                role.role
            );
            shown += calls;
        }
        assert!(shown == 150 || (last == "24h" && shown > 50), "{zone} {shown}");
        let twice = denies
            .buckets
            .iter()
            .filter(|bucket| bucket.name.starts_with("Sun Oct 30, 02:00"))
            .count();
        assert!(twice == 2 || (zone, last) != ("Europe/Berlin", "48h"));
    }

    admin.sign_in().await.assert_ok();
    let page =
        admin.get("/denies?last=7d&tz=Europe/Berlin").await.assert_ok().text.replace("&amp;", "&");
    let marks: Vec<_> = page
        .split("<a href=\"")
        .filter_map(|html| html.split('>').next()?.split_once("\" aria-label=\""))
        .collect();
    assert_eq!(marks.len(), 6);
    for (link, label) in marks {
        admin
            .page(link)
            .await
            .assert_contains(&format!("\n{} found", label.split(' ').nth(1).unwrap()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn denials_rejections_and_failures_are_kept_apart() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    agent.write("keys/a", "x").await.assert_status("denied");
    agent.propose("refund", json!({})).await.assert_status("blocked");
    agent.propose("repo_read", json!({ "path": "missing" })).await.assert_status("failed");
    admin.reject(&agent.propose_email("a").await, "").await.assert_ok();
    let (hasty, careful, late) = (
        agent.propose_email("b").await,
        agent.propose_email("c").await,
        agent.propose_email("d").await,
    );
    admin.sign(admin.batch_intent(&[&hasty]).await).await.assert_ok();
    agent.commit_email(&hasty, "b").await.assert_status("released");
    gate.advance(2 * MINUTE);
    admin.approve(&careful).await.assert_ok();
    agent.commit_email(&careful, "c").await.assert_status("released");
    gate.advance(2 * HOUR);
    agent.get_action(&late).await.assert_status("expired");
    let page = admin.page_text("/denies").await.replace('\n', "");
    for fragment in [
        "Denied by policy 1 14.3% of 7 calls",
        "Rejected by a person 1 of 4 asked",
        "Blocked 1",
        "Failed 1",
        "Expired 1",
        "57.1 prompts",
        "1 approval too quick",
        "up to 10s 2",
        "up to 5m 1",
        "forbidden_path 1",
        "path:keys/a 1",
    ] {
        assert!(page.contains(fragment), "no `{fragment}` in {page}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_alert_is_shown_and_sent_once() {
    let service = MockService::start().await;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nevents = ['alert']",
        service.url
    );
    let gate = TestGate::with_connectors(Db::Sqlite, POLICY, |_| channel).await;
    let (coder, admin) = gate.coder_and_admin().await;
    let (planner, reader, lost) = (
        gate.agent("busy", "planner").await,
        gate.agent("quiet", "reader").await,
        gate.agent("lost", "gone").await,
    );
    for day in 0..8 {
        gate.advance(DAY + 20 * MINUTE);
        for _ in 0..6 {
            coder.write(if day < 7 { "keys/a" } else { "a" }, "x").await;
        }
        if day < 3 {
            reader.propose("repo_list", json!({ "path": "." })).await;
        }
    }
    for _ in 0..12 {
        planner.write("src/a", "x").await.assert_status("denied");
    }
    lost.write("a", "x").await.assert_reason("unknown_role");
    admin.sign_in().await.assert_ok();
    for fragment in [
        "Role planner was denied 1",
        "Agent lost used a role",
        "Role coder made 6 calls in the last day with no denial",
        "Agent quiet has sent nothing",
    ] {
        let sent = || {
            service
                .writes()
                .iter()
                .map(|request| request.body.to_string().matches(fragment).count())
                .sum::<usize>()
        };
        wait_until(async || (gate.advance(Duration::from_millis(100)), sent() > 0).1).await;
        admin.page("/denies").await.assert_contains(fragment);
        assert_eq!(sent(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_least_denied_of_many_roles_share_one_bar() {
    let gate = TestGate::start(Db::Sqlite).await;
    gate.advance_to("2101-10-29T09:00:00Z");
    let (_, admin) = gate.coder_and_admin().await;
    for number in 0..9 {
        gate.agent(&format!("agent{number}"), &format!("role{number}"))
            .await
            .write("a", "x")
            .await
            .assert_status("denied");
    }
    admin
        .get("/denies")
        .await
        .assert_contains("role5: 1 of its 1 call denied")
        .assert_contains("Other roles: 3 of their 3 calls denied");
}

async fn each_spike_is_logged_and_sent(db: Db) {
    let service = MockService::start().await;
    let channel = format!(
        "[notify.backend]\nkind = 'webhook'\nurl = '{}/hooks/a'\nevents = ['alert']\n\
         secret = 'whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA'",
        service.url
    );
    let gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let (first, second) = (gate.agent("first", "coder").await, gate.agent("second", "coder").await);
    let spikes_after = async |agent: &Agent, denials: u32| {
        for _ in 0..denials {
            agent.write("keys/a", "x").await.assert_status("denied");
        }
        gate.gate().audit.check_alerts_now(&default_tenant()).await.unwrap();
        gate.query_column("SELECT payload FROM log WHERE kind = 'alert.raised' ORDER BY id").await
    };
    assert_eq!(spikes_after(&first, 30).await.len(), 1);
    assert_eq!(spikes_after(&first, 2).await.len(), 1);
    assert!(spikes_after(&second, 10).await[1].contains("through agent second"));
    gate.advance(2 * HOUR);
    assert_eq!(spikes_after(&first, 0).await.len(), 2);
    assert!(spikes_after(&first, 10).await[2].contains("through agent first"));
    wait_until(async || service.writes().len() == 3).await;
}
