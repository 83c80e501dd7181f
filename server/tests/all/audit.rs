//! The audit log: searches, the history of an action, exports and traces.

use countersign_types::PersonRole::Auditor;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{DAY, Db, MockService, POLICY, Reply, SqlFixture, TestGate, wait_until};

on_both_databases!(
    each_filter_finds_its_actions,
    an_actions_history_runs_from_the_turn_to_the_undo,
    one_command_lists_a_months_changes_and_their_approvers
);

async fn each_filter_finds_its_actions(db: Db) {
    let gate = TestGate::start(db).await;
    let ((agent, admin), planner) =
        (gate.coder_and_admin().await, gate.agent("other", "planner").await);
    for number in 0..60 {
        agent
            .propose_in_run(
                "long",
                "repo_write",
                json!({ "path": format!("src/{number}.rs"), "content": "" }),
            )
            .await
            .assert_status("succeeded");
    }
    gate.advance(3 * DAY);
    planner.write("src/a.txt", "x").await.assert_status("denied");
    admin.sign_in().await.assert_ok();
    admin.reject(&agent.propose_email("kim").await, "No").await.assert_ok();
    gate.agent_in("acme", "bot", "coder").await.propose_email("foreign").await;
    for (search, found) in [
        ("run=long", 60),
        ("agent=other&event=call", 1),
        ("role=coder", 61),
        ("person=admin&event=call", 1),
        ("tool=repo_write", 61),
        ("resource=src", 61),
        ("resource=path:src/*.rs", 60),
        ("resource=**/1.rs", 1),
        ("resource=**/a.txt&resource=*/*", 1),
        ("resource=name:kim", 1),
        ("event=denied&reason=forbidden_path", 1),
        ("event=call&since=1d", 2),
        ("event=call&until=1d", 60),
    ] {
        admin.page(&format!("/audit?{search}")).await.assert_contains(&format!("\n{found} found"));
    }
    admin.page("/audit?resource=foreign").await.assert_contains("Nothing matches");
    admin.page("/audit?resource=*.rs").await.assert_contains("Nothing matches");
    admin.get("/audit?since=March").await.assert_error(400, "is not a time");
    let page = admin.get("/audit?run=long").await.text;
    let before = page.split("before=").nth(1).unwrap().split('"').next().unwrap();
    let older = admin.page_text(&format!("/audit?run=long&before={before}")).await;
    assert_eq!([&page, &older].map(|html| html.matches(".rs").count()), [50, 10]);
}

async fn an_actions_history_runs_from_the_turn_to_the_undo(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let call = json!({ "tool": "repo_write", "args": { "path": "guarded/a", "content": "new" }, "run": "r1", "turn": "t7" });
    let write = agent.post("/v1/actions", call).await;
    let citations = json!({ "citations": [{ "source": "ticket 12", "quote": "make it so" }] });
    agent.post_to_action(&write, "citations", citations.clone()).await.assert_code(409);
    admin.approve(&write).await.assert_ok();
    agent.commit(&write).await.assert_status("succeeded");
    agent.post_to_action(&write, "citations", citations).await.assert_status("succeeded");
    agent.undo(&write).await.assert_status("needs_approval");
    gate.execute("DELETE FROM actions").await;

    let history = gate
        .enrol_confirmed(&admin, "auditor", Auditor, &[])
        .await
        .page_text(&format!("/audit/{}", write.id()))
        .await;
    let mut rest = history.as_str();
    for fragment in [
        "Turn t7",
        "repo_write by agent bot",
        "\"new\"",
        "guarded files",
        "measured by the gate",
        "admin signed",
        "Policy version 1",
        "succeeded",
        "which is needs_approval",
        "ticket 12: “make it so”",
        "result.cited",
    ] {
        rest = rest
            .split_once(fragment)
            .unwrap_or_else(|| panic!("no `{fragment}` in its place: {history}"))
            .1;
    }
}

async fn one_command_lists_a_months_changes_and_their_approvers(db: Db) {
    let schema = "CREATE TABLE invoices (id INTEGER PRIMARY KEY, total INTEGER); INSERT INTO invoices VALUES (1, 0); CREATE TABLE notes (id INTEGER PRIMARY KEY)";
    let shop =
        SqlFixture::new(db, schema, "[roles.coder]\ntools = ['crm_*']\nwrite = ['table:*']", "")
            .await;
    let mut actions = Vec::new();
    for time in [
        "2101-02-28T22:59:00Z",
        "2101-02-28T23:01:00Z",
        "2101-03-31T21:59:00Z",
        "2101-03-31T22:01:00Z",
    ] {
        shop.gate.advance_to(time);
        shop.admin.sign_in().await.assert_ok();
        let update =
            shop.propose(&format!("UPDATE invoices SET total = {}", actions.len() + 1)).await;
        actions.push(shop.sign_and_commit(&update).await.assert_status("succeeded"));
        shop.query("SELECT * FROM invoices").await.assert_status("succeeded");
        shop.propose(&format!("INSERT INTO notes VALUES ({})", actions.len())).await;
    }
    let march = "audit export --since 2101-03 --until 2101-04 --tz Europe/Berlin --touches table:invoices --writes --format";
    let csv = shop.gate.run(&format!("{march} csv")).assert_ok().stdout;
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    let column = |name| {
        Vec::from_iter(
            rows[1..]
                .iter()
                .map(|row| row[rows[0].iter().position(|header| *header == name).unwrap()]),
        )
    };
    assert_eq!(
        (column("id"), column("approved_by")),
        (vec![actions[1].id(), actions[2].id()], vec!["admin"; 2])
    );
    let events = shop.gate.run(&format!("{march} ocsf")).assert_ok().stdout;
    let events: Vec<Value> =
        events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        json!([
            events.len(),
            events[0]["type_uid"],
            events[0]["disposition"],
            events[0]["metadata"]["uid"],
            events[0]["metadata"]["version"]
        ]),
        json!([2, 600_303, "Approved", actions[1].id(), "1.4.0"])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn no_cell_of_a_download_is_a_formula() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    for run in ["=1+1", " +1", "@SUM(A1)", "a;-2", "\t=1", "\r=1", "a\",=1"] {
        agent.propose_in_run(run, run, json!({})).await.assert_status("denied");
    }
    let csv = admin.get("/audit/export?format=csv").await.assert_ok().text;
    let rows: Vec<_> =
        csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][8]), (7, "'=1+1"));
    let mut cells = rows.iter().flatten().flat_map(|cell| cell.split(';'));
    assert!(cells.all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@'])), "{csv}");
    admin.page("/audit?event=log.exported").await.assert_contains("1 found");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_is_carried_in_and_out_and_its_spans_are_sent() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let service = MockService::start().await;
    let settings = format!(
        "[telemetry]\notlp = '{0}/hooks/traces'\nheaders.x-key = 'k'\n[connectors.shop]\nkind = 'http'\nurl = '{0}/api'\n\
         [connectors.shop.tools.get]\nmethod = 'GET'\npath = '/orders/{{id}}'\nschema = {{ type = 'object' }}",
        service.url
    );
    let gate = TestGate::with_connectors(
        Db::Sqlite,
        &POLICY.replace("[\"repo_*\",", "[\"repo_*\", \"shop_*\","),
        |_| settings,
    )
    .await;
    let request = gate.agent("bot", "coder").await.request(Method::POST, "/v1/actions");
    let request = request
        .header("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01"))
        .header("tracestate", "own=1");
    Reply::fetch(request.json(&json!({ "tool": "shop_get", "args": { "id": 7 } })))
        .await
        .assert_status("succeeded");

    let spans = || -> Vec<Value> {
        let spans = |body: Value| {
            body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
        };
        service.writes().into_iter().flat_map(|request| spans(request.body)).collect()
    };
    wait_until(async || spans().last().is_some_and(|span| span["name"] == "shop_get succeeded"))
        .await;
    let first = &spans()[0];
    assert_eq!(
        json!([first["traceId"], first["parentSpanId"]]),
        json!([TRACE, "b7ad6b7169203331"])
    );
    let sent = service
        .shop
        .lock()
        .unwrap()
        .requests
        .iter()
        .find(|request| request.line.starts_with("GET"))
        .unwrap()
        .headers
        .clone();
    assert_eq!(sent["traceparent"], format!("00-{TRACE}-{}-01", first["spanId"].as_str().unwrap()));
    assert_eq!([&sent["tracestate"], &service.writes()[0].headers["x-key"]], ["own=1", "k"]);
}
