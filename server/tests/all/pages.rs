//! What the server sends to browsers. How the pages behave is tested in `end2end`.

use reqwest::Method;
use serde_json::json;

use crate::harness::{Browser, Db, Reply, TestGate};

#[tokio::test(flavor = "multi_thread")]
async fn another_origin_can_change_nothing() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("a").await;
    let body = json!({ "action": action.id(), "reason": "" });
    for origin in [None, Some("null"), Some("http://localhost:1"), Some("https://other.test")] {
        let request = admin.request(Method::POST, "/console/reject").json(&body);
        let request =
            origin.into_iter().fold(request, |request, origin| request.header("origin", origin));
        Reply::fetch(request).await.assert_error(403, &format!("only at {}", gate.url));
    }
    agent.get_action(&action).await.assert_status("needs_approval");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_has_one_heading_and_a_strict_policy() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let empty = admin.get("/").await;
    let card = format!("/actions/{}", agent.propose_email("a").await.id());
    let mut pages = vec![empty];
    for path in [
        "/",
        &card,
        &format!("{card}/edit"),
        "/review",
        "/agents",
        "/people",
        "/login",
        "/enrol/wrong",
        "/nowhere",
    ] {
        pages.push(admin.get(path).await);
    }
    for page in pages {
        assert_eq!(page.text.matches("<h1").count(), 1, "{}", page.text);
        let policy = page.header("content-security-policy");
        let nonce = policy.split("'nonce-").nth(1).unwrap().split('\'').next().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("'unsafe-"));
        assert_eq!(
            page.text.matches("<script").count(),
            page.text.matches(&format!(" nonce=\"{nonce}\"")).count()
        );
        assert_eq!(page.header("cache-control"), "no-store");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn signing_in_leads_back_to_this_site_only() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (stranger, id) = (Browser::new(&gate.url), "0198c5a0-0000-7000-8000-000000000000");
    let login = stranger.get(&format!("/actions/{id}")).await.header("location").to_owned();
    stranger.get(&login).await.assert_contains(&format!("/actions/{id}"));
    for elsewhere in ["//other.test", "https://other.test", "/%5Cother.test", "/%09/other.test"] {
        assert!(
            !stranger
                .get(&format!("/login?then={elsewhere}"))
                .await
                .assert_ok()
                .text
                .contains("other.test")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_https_the_cookie_is_secure_and_bound_to_the_host() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    gate.prepend_config("public_url = 'https://gate.test'");
    gate.restart().await;
    let request = Browser::new(&gate.url).request(Method::POST, "/console/begin_prompt");
    let reply = Reply::fetch(
        request.header("origin", "https://gate.test").json(&json!({ "intent": "sign_in" })),
    )
    .await
    .assert_ok();
    let cookie = reply.header("set-cookie");
    assert!(
        cookie.starts_with("__Host-countersign=") && cookie.contains("; Secure; Path=/"),
        "{cookie}"
    );
    assert_eq!(Browser::prompt_options(&reply)["rpId"], "gate.test");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_says_where_its_count_comes_from() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let preview = json!({ "count": 1142, "note": "all leads" });
    let claimed = json!({ "tool": "send_email", "args": { "to": "b" }, "preview": preview });
    for (action, fragments) in [
        (agent.write("guarded/a", "x\n").await, ["measured by the gate", "Approve 1 line once"]),
        (agent.propose_email("a").await, ["Unknown\nnot measured", "Approve once"]),
        (agent.post("/v1/actions", claimed).await, ["1,142\nsupplied by the caller", "all leads"]),
    ] {
        let card = admin.card_text(&action).await;
        assert!(fragments.iter().all(|fragment| card.contains(fragment)), "{card}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_field_can_make_a_page_huge() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let hidden = "\u{7F}".repeat(300_000);
    let fields = json!({ "to": hidden, &hidden: 1 });
    let call = json!({ "tool": "send_email", "args": fields, "preview": fields });
    agent.post("/v1/actions", call).await.assert_status("needs_approval");
    assert!(admin.get("/").await.assert_contains("This is page 1 of").text.len() < 3 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_is_headed_by_the_part_that_needs_a_person() {
    let policy = "[tools.shell]\nclass = 'read'\nresources = { command = 'command' }\n\
        [roles.coder]\ntools = ['shell']\nwrite = ['path:**']\nrun = ['*']";
    let gate = TestGate::with_policy(Db::Sqlite, policy).await;
    let (agent, admin) = gate.coder_and_admin().await;
    agent.propose("shell", json!({ "command": "ls && cd web && git push | tail; rm a" })).await;
    assert_eq!(admin.queue().await[0]["title"], "Run git push (in web), and 1 more");
}
