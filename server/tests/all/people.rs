//! Enrolment, sessions, and who may sign.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_core::hash::sha256;
use countersign_types::PersonRole::{Admin, Approver, Auditor};
use serde_json::{Value, json};

use crate::harness::{Agent, Browser, Db, MINUTE, POLICY, TestGate, default_tenant};

on_both_databases!(
    a_link_works_once_and_for_a_day,
    a_newcomer_has_no_permissions_until_confirmed,
    of_two_first_admins_only_one_starts_active,
    sessions_end,
    the_challenge_is_the_hash_of_the_logged_statement,
    only_a_fresh_verified_signature_of_ones_own_counts,
    a_quorum_needs_distinct_people_from_the_group,
    a_changed_policy_file_waits_for_an_admin,
);

async fn a_link_works_once_and_for_a_day(db: Db) {
    let gate = TestGate::start(db).await;
    let invite = async |name| gate.gate().admin.invite(&default_tenant(), name, Admin, &[]).await;
    let (replaced, link, late) =
        (invite("a").await.unwrap(), invite("a").await.unwrap(), invite("b").await.unwrap());
    let (browser, rival) = (Browser::new(&gate.url), Browser::new(&gate.url));

    browser.enrol(&replaced).await.assert_error(404, "has been used");
    browser.get(link.strip_prefix(&gate.url).unwrap()).await.assert_contains("Create passkey");
    let begun = rival.begin_prompt(json!({ "enrol": { "secret": link.rsplit('/').next() } })).await;
    browser.enrol(&link).await.assert_ok();
    browser.get("/").await.assert_contains("Sign out");
    rival.finish_prompt(&rival.create_credential(&begun)).await.assert_error(404, "has been used");
    assert!(invite("A").await.is_err(), "a link must not add a passkey to someone who has one");

    gate.advance(24 * 60 * MINUTE);
    rival.enrol(&late).await.assert_error(404, "expired");
}

async fn a_newcomer_has_no_permissions_until_confirmed(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let approver = gate.enrol_confirmed(&admin, "approver", Approver, &[]).await;
    let action = agent.propose_email("a").await;
    let newcomer = gate.enrol("default", "newcomer", Admin, &[]).await;
    let confirmation = gate.confirmation_intent("newcomer").await;

    newcomer.get("/").await.assert_error(403, "must now confirm you");
    newcomer.approve(&action).await.assert_error(403, "not confirmed");
    newcomer.sign(confirmation.clone()).await.assert_error(403, "not confirmed");
    approver.sign(confirmation.clone()).await.assert_error(403, "only an admin");
    assert!(
        gate.gate().admin.revoke_person(&default_tenant(), "admin").await.is_err(),
        "the last admin stays"
    );
    admin.sign(confirmation).await.assert_ok();
    newcomer.approve(&action).await.assert_ok();
}

async fn of_two_first_admins_only_one_starts_active(db: Db) {
    let gate = TestGate::start(db).await;
    tokio::join!(gate.enrol("default", "a", Admin, &[]), gate.enrol("default", "b", Admin, &[]));
    assert_eq!(
        gate.query_column("SELECT state FROM people ORDER BY state").await,
        ["active", "unconfirmed"]
    );
}

async fn sessions_end(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, admin) = gate.coder_and_admin().await;
    let is_signed_in = async |browser: &Browser| browser.get("/").await.code == 200;

    let thief = Browser::new(&gate.url);
    thief.cookie.lock().unwrap().clone_from(&admin.cookie.lock().unwrap());
    assert!(is_signed_in(&thief).await);
    admin.post("/logout", Value::Null).await;
    assert!(!is_signed_in(&thief).await);

    // A cookie from before the sign-in is worth nothing after it.
    let prompt = admin.begin_prompt("sign_in".into()).await;
    assert_eq!(Browser::prompt_options(&prompt)["allowCredentials"], json!([]));
    thief.cookie.lock().unwrap().clone_from(&admin.cookie.lock().unwrap());
    let signed_in =
        admin.finish_prompt(&admin.assertion(Browser::prompt_options(&prompt))).await.assert_ok();
    assert!(signed_in.header("set-cookie").contains("HttpOnly; SameSite=Lax"));
    assert!(is_signed_in(&admin).await && !is_signed_in(&thief).await);
    let cookie = admin.cookie.lock().unwrap().clone();
    assert!(
        !gate
            .query_column("SELECT data FROM sessions")
            .await
            .concat()
            .contains(cookie.split_once('=').unwrap().1)
    );

    let leaver = gate.enrol_confirmed(&admin, "leaver", Approver, &[]).await;
    gate.gate().admin.revoke_person(&default_tenant(), "leaver").await.unwrap();
    assert!(!is_signed_in(&leaver).await);
    leaver.sign_in().await.assert_error(403, "revoked");
    gate.advance(12 * 60 * MINUTE);
    assert!(!is_signed_in(&admin).await);
}

async fn the_challenge_is_the_hash_of_the_logged_statement(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("a").await;
    admin.approve(&action).await.assert_ok();

    let logged =
        gate.query_column("SELECT payload FROM log WHERE kind = 'action.approved'").await.remove(0);
    let signature = &serde_json::from_str::<Value>(&logged).unwrap()["detail"]["signature"];
    let decision =
        json!({ "envelope": action["envelope_hash"], "decision": "approve", "scope": "once" });
    assert_eq!(signature["statement"]["purpose"]["decide"]["decisions"], json!([decision]));

    let assertion: Value = serde_json::from_str(signature["assertion"].as_str().unwrap()).unwrap();
    let client_data =
        BASE64_URL_SAFE_NO_PAD.decode(assertion["response"]["clientDataJSON"].as_str().unwrap());
    let client_data: Value = serde_json::from_slice(&client_data.unwrap()).unwrap();
    assert_eq!(
        client_data["challenge"],
        BASE64_URL_SAFE_NO_PAD.encode(sha256(signature["statement"].to_string()).0)
    );
}

async fn only_a_fresh_verified_signature_of_ones_own_counts(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let other = gate.enrol_confirmed(&admin, "other", Approver, &[]).await;
    let action = agent.propose_email("a").await;
    let prompt = async || {
        Browser::prompt_options(&admin.begin_prompt(Browser::approval_intent(&action)).await)
    };

    admin.finish_prompt(&other.assertion(prompt().await)).await.assert_error(403, "another person");
    let mut lax = prompt().await;
    assert_eq!(lax["userVerification"], "required");
    lax["userVerification"] = "discouraged".into();
    admin.finish_prompt(&admin.assertion(lax)).await.assert_error(403, "verified");
    let slow = admin.assertion(prompt().await);
    gate.advance(5 * MINUTE);
    admin.finish_prompt(&slow).await.assert_error(409, "too long");
    gate.execute("UPDATE passkeys SET counter = 1000").await;
    admin.approve(&action).await.assert_error(403, "copied");
    agent.get_action(&action).await.assert_status("needs_approval");
}

async fn a_quorum_needs_distinct_people_from_the_group(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, admin) = gate.coder_and_admin().await;
    let token = gate
        .gate()
        .admin
        .add_agent(&default_tenant(), "owned", "coder", Some("owner"))
        .await
        .unwrap();
    let agent = Agent::new(&gate.url, &token);
    let member = async |name, role| gate.enrol_confirmed(&admin, name, role, &["finance"]).await;
    let (first, second) = (member("first", Approver).await, member("second", Approver).await);
    let action = agent.propose("refund", json!({ "amount": 900 })).await;

    for ineligible in [&admin, &member("owner", Admin).await] {
        ineligible
            .approve(&action)
            .await
            .assert_error(403, "2 approvals from group finance, not from owner");
    }
    member("auditor", Auditor).await.reject(&action, "").await.assert_error(403, "Auditors");
    first.approve(&action).await.assert_ok();
    first.approve(&action).await.assert_error(403, "already signed");
    agent
        .commit_args(&action, json!({ "amount": 900 }))
        .await
        .assert_refused("needs_approval", "not_approved");
    second.approve(&action).await.assert_ok();
    agent.commit_args(&action, json!({ "amount": 900 })).await.assert_status("released");
}

async fn a_changed_policy_file_waits_for_an_admin(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let approver = gate.enrol_confirmed(&admin, "approver", Approver, &[]).await;
    let (file, wider) =
        (gate.folder.path().join("policy.toml"), POLICY.replace("\"path:keys/**\", ", ""));

    for (text, waiting) in
        [(&wider, 1), (&wider, 1), (&POLICY.replace('\n', "\r\n"), 0), (&wider, 1)]
    {
        std::fs::write(&file, text).unwrap();
        gate.restart().await;
        assert_eq!(admin.queue().await.len(), waiting);
        agent.write("keys/a", "x").await.assert_status("denied");
    }
    let card = approver.page_text("/").await;
    assert!(card.contains("+1 −1") && card.contains("It needs 1 approval from an admin"), "{card}");
    admin.approve_from_page(admin.queue().await[0]["id"].as_str().unwrap()).await.assert_ok();
    agent.write("keys/a", "x").await.assert_status("succeeded");
}
