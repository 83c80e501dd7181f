//! Changes to people, passkeys, sessions and agents.

use countersign_types::PersonRole::{Admin, Approver, Auditor};
use serde_json::{Value, json};

use crate::harness::{
    Agent, Browser, Db, MINUTE, POLICY, Service, TestGate, default_tenant, until,
};

on_both_databases!(
    one_of_two_admins_cannot_widen_alone,
    a_second_passkey_signs_and_a_removed_one_counts_for_nothing,
    a_recovery_is_confirmed_by_another_admin,
    a_recovery_that_nobody_confirms_waits_and_is_announced,
    an_agent_is_added_rotated_and_revoked,
    a_power_that_is_given_back_revives_nothing,
    what_a_former_admin_asked_for_is_withdrawn,
    a_revoked_persons_agents_are_frozen_until_they_have_a_new_owner,
);

fn powers(role: &str, groups: &[&str]) -> Value {
    json!({ "role": role, "groups": groups })
}

async fn one_of_two_admins_cannot_widen_alone(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, first) = gate.coder_and_admin().await;
    let second = gate.colleague(&first, "second", Admin, &[]).await;
    let refund = agent.propose("refund", json!({ "amount": 900 })).await;

    let invite = json!({ "invite": { "name": "puppet", "powers": powers("admin", &["finance"]) } });
    let puppet = Browser::new(&gate.url);
    puppet.enrol(first.direct(invite).await.secret()).await.ok();
    first.sign(gate.confirmation_of("puppet").await).await.says(403, "another admin");
    assert_eq!(puppet.approve(&refund).await.code, 403);

    let (own, other) = (gate.person("admin").await.id, gate.person("second").await.id);
    let wider = json!({ "person": own, "powers": powers("admin", &["finance"]) });
    first.direct(json!({ "set_powers": wider })).await.ok();
    assert_eq!(first.approve(&refund).await.code, 403);
    first.direct(json!({ "confirm": wider })).await.says(403, "another admin");
    first.direct(json!({ "revoke_person": { "person": other } })).await.says(409, "only admin");
    first
        .direct(json!({ "set_powers": { "person": other, "powers": powers("auditor", &[]) } }))
        .await
        .says(409, "only admin");
    first.direct(json!({ "recover": { "person": other } })).await.says(403, "console");
    second
        .direct(json!({ "confirm": { "person": own, "powers": powers("admin", &["other"]) } }))
        .await
        .says(409, "have changed");
    second.direct(json!({ "confirm": wider })).await.ok();
    first.approve(&refund).await.ok();

    // Narrowing holds at once, and takes back what has been signed.
    let member = gate.colleague(&first, "member", Approver, &["finance"]).await;
    member.approve(&refund).await.ok();
    let narrower =
        json!({ "person": gate.person("member").await.id, "powers": powers("approver", &[]) });
    member.direct(json!({ "set_powers": narrower })).await.says(403, "only an admin");
    first.direct(json!({ "set_powers": narrower })).await.ok();
    agent
        .commit_args(&refund, json!({ "amount": 900 }))
        .await
        .refused("stale", "authority_revoked");
    first.read(&refund).await.says(200, "What changed: The powers or the passkey of member");

    second.direct(json!({ "revoke_person": { "person": other } })).await.ok();
    first.direct(json!({ "revoke_person": { "person": own } })).await.says(409, "last admin");
}

async fn a_second_passkey_signs_and_a_removed_one_counts_for_nothing(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, desk) = gate.coder_and_admin().await;
    let auditor = gate.colleague(&desk, "auditor", Auditor, &[]).await;
    let late = auditor.direct("add_passkey".into()).await;
    gate.advance(10 * MINUTE);
    Browser::new(&gate.url).enrol(late.secret()).await.says(404, "expired");
    let remove = async |index: usize| json!({ "remove_passkey": { "passkey": gate.member("admin").await.passkeys[index].id } });
    desk.direct(remove(0).await).await.says(409, "only passkey");

    let phone = Browser::new(&gate.url);
    phone.enrol(desk.direct("add_passkey".into()).await.secret()).await.ok();
    let (spent, unspent) = (agent.email("a").await, agent.email("b").await);
    phone.approve(&spent).await.ok();
    phone.approve(&unspent).await.ok();
    agent.commit_email(&spent, "a").await.is("released");

    let end = json!({ "end_session": { "session": gate.member("admin").await.sessions[0].id } });
    auditor.direct(end.clone()).await.says(403, "only an admin");
    auditor.direct(remove(1).await).await.says(403, "only an admin");
    desk.direct(end).await.ok();
    assert_eq!((phone.get("/").await.code, desk.get("/").await.code), (303, 200));
    phone.sign_in().await.ok();

    desk.direct(remove(1).await).await.ok();
    assert_eq!(phone.get("/").await.code, 303);
    phone.sign_in().await.says(403, "revoked");
    agent.commit_email(&unspent, "b").await.refused("stale", "authority_revoked");
}

async fn recovering(gate: &TestGate, name: &str) -> Browser {
    let (link, browser) =
        (gate.gate().recover_person(&default_tenant(), name).await, Browser::new(&gate.url));
    browser.enrol(&link.unwrap()).await.says(200, "24 hours");
    assert_eq!(browser.get("/").await.code, 303);
    browser
}

async fn a_recovery_is_confirmed_by_another_admin(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, lost) = gate.coder_and_admin().await;
    let other = gate.colleague(&lost, "other", Admin, &[]).await;
    let waiting = async || json!({ "passkey": gate.member("admin").await.passkeys[1].id });

    let impostor = recovering(&gate, "admin").await;
    lost.get("/").await.says(200, "A new passkey for admin waits");
    lost.direct(json!({ "remove_passkey": waiting().await })).await.ok();
    let new = recovering(&gate, "admin").await;
    new.sign_in().await.says(403, "once an admin has confirmed it");
    lost.direct(json!({ "confirm_passkey": waiting().await })).await.says(403, "another admin");
    other.direct(json!({ "confirm_passkey": waiting().await })).await.ok();
    new.sign_in().await.ok();
    gate.advance(24 * 60 * MINUTE);
    for old in [&lost, &impostor] {
        old.sign_in().await.says(403, "revoked");
    }
}

async fn a_recovery_that_nobody_confirms_waits_and_is_announced(db: Db) {
    let service = Service::start().await;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nto = ['group:dba']",
        service.url
    );
    let gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let (_, lost) = gate.coder_and_admin().await;
    let new = recovering(&gate, "admin").await;
    until(async || {
        service.writes().iter().any(|it| it.2.to_string().contains("a recovery for admin"))
    })
    .await;
    gate.advance(24 * 60 * MINUTE - MINUTE);
    assert_eq!(new.sign_in().await.code, 403);
    lost.sign_in().await.ok();
    gate.advance(MINUTE);
    new.sign_in().await.ok();
    assert_eq!(lost.get("/").await.code, 303);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_public_url_locks_nobody_out() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, old) = gate.coder_and_admin().await;
    gate.colleague(&old, "clerk", Approver, &[]).await;
    let (signed, waiting) = (agent.email("a").await, agent.email("b").await);
    old.approve(&signed).await.ok();

    let moved = "https://gate.test".to_owned();
    gate.configure(&format!("public_url = '{moved}'"));
    gate.restart().await;
    assert_eq!(gate.gate().locked_out_admins(&default_tenant()).await.unwrap(), ["admin"]);
    agent.commit_email(&signed, "a").await.is("released");
    let enrol = async |name| {
        let browser = Browser { origin: moved.clone(), ..Browser::new(&gate.url) };
        browser
            .enrol(&gate.gate().recover_person(&default_tenant(), name).await.unwrap())
            .await
            .ok();
        browser
    };
    let (clerk, admin) = (enrol("clerk").await, enrol("admin").await);
    assert_eq!(clerk.sign_in().await.code, 403);
    admin
        .direct(
            json!({ "confirm_passkey": { "passkey": gate.member("clerk").await.passkeys[1].id } }),
        )
        .await
        .ok();
    clerk.sign_in().await.ok();
    clerk.approve(&waiting).await.ok();
    assert_eq!(enrol("admin").await.sign_in().await.code, 403, "only the first is at once");
    assert_eq!(gate.member("admin").await.passkeys[0].former_host.as_deref(), Some("localhost"));
}

async fn an_agent_is_added_rotated_and_revoked(db: Db) {
    let gate = TestGate::start(db).await;
    let admin = gate.enrol("default", "admin", Admin, &[]).await;
    let add = async |role| {
        admin
            .direct(json!({ "add_agent": { "name": "bot", "role": role, "owner": "admin" } }))
            .await
    };
    add("codr").await.says(404, "did you mean `coder`");
    let old = Agent::new(&gate.url, add("coder").await.secret());
    let child = Agent::new(
        &gate.url,
        old.post("/v1/runs", json!({ "role": "reader" })).await["token"].as_str().unwrap(),
    );
    child.propose("repo_list", json!({ "path": "." })).await.is("succeeded");
    let action = old.email("a").await;

    let id = json!({ "agent": gate.gate().agents(&default_tenant()).await.unwrap()[0].id });
    let new = Agent::new(&gate.url, admin.direct(json!({ "rotate_agent": id })).await.secret());
    for ended in [&old, &child] {
        assert_eq!(ended.email("b").await.code, 401);
    }
    new.look(&action).await.is("needs_approval");
    admin.direct(json!({ "revoke_agent": id })).await.ok();
    assert_eq!(new.look(&action).await.code, 401);
    let logged = gate.column("SELECT payload FROM log WHERE kind LIKE 'agent.%'").await;
    assert!(
        logged.len() == 3
            && logged.iter().all(|it| it.contains("assertion") && !it.contains("csa_"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_ends_twelve_hours_after_its_sign_in_however_it_is_used() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.advance(11 * 60 * MINUTE);
    admin.approve(&agent.email("a").await).await.ok();
    gate.advance(61 * MINUTE);
    assert_eq!(admin.get("/").await.code, 303);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_takes_and_gives_takes_at_once() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (_, first) = gate.coder_and_admin().await;
    gate.colleague(&first, "second", Admin, &[]).await;
    gate.colleague(&first, "member", Approver, &["finance"]).await;
    let moved =
        json!({ "person": gate.person("member").await.id, "powers": powers("approver", &["dba"]) });
    first.direct(json!({ "set_powers": moved })).await.ok();
    assert!(gate.person("member").await.groups.is_empty());
}

async fn a_power_that_is_given_back_revives_nothing(db: Db) {
    let policy = POLICY.replace("guarded/**\"]", "guarded/**\"]\napprovers = ['group:ops']");
    let gate = TestGate::with_policy(db, &policy).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let member = gate.colleague(&admin, "member", Approver, &["ops", "other"]).await;
    let set = async |powers: Value| {
        let change = json!({ "person": gate.person("member").await.id, "powers": powers });
        admin.direct(json!({ "set_powers": change })).await.ok()
    };
    let write = async |path: &str, content: &str| {
        agent.in_run("r", "repo_write", json!({ "path": path, "content": content })).await
    };
    for (name, lower, is_voided) in [
        ("demoted", powers("auditor", &["ops", "other"]), true),
        ("ungrouped", powers("approver", &["other"]), true),
        ("unaffected", powers("approver", &["ops"]), false),
    ] {
        let (granted, approved) = (format!("guarded/{name}-1"), format!("guarded/{name}-2"));
        let (grant, approval) = (write(&granted, "1").await, write(&approved, "1").await);
        member.grant(&grant, "resource").await.ok();
        agent.commit(&grant).await.is("succeeded");
        member.approve(&approval).await.ok();

        set(lower).await;
        set(powers("approver", &["ops", "other"])).await;
        let (again, commit) = (write(&granted, "2").await, agent.commit(&approval).await);
        if is_voided {
            again.is("needs_approval");
            commit.refused("stale", "authority_revoked");
        }
        let expected = if is_voided { ("1".to_owned(), false) } else { ("2".to_owned(), true) };
        assert_eq!((gate.read(&granted), gate.path(&approved).exists()), expected, "{name}");
    }
}

async fn what_a_former_admin_asked_for_is_withdrawn(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, first) = gate.coder_and_admin().await;
    gate.colleague(&first, "member", Approver, &[]).await;
    let wider = json!({ "person": gate.person("member").await.id, "powers": powers("admin", &[]) });
    for name in ["revoked", "demoted"] {
        let leaver = gate.colleague(&first, name, Admin, &[]).await;
        let invite = async |name: &str| {
            leaver
                .direct(json!({ "invite": { "name": name, "powers": powers("admin", &[]) } }))
                .await
        };
        let (unused, newcomer) = (invite("late").await, Browser::new(&gate.url));
        newcomer.enrol(invite("early").await.secret()).await.ok();
        let confirmation = gate.confirmation_of("early").await;
        leaver.direct(json!({ "set_powers": wider })).await.ok();

        if name == "revoked" {
            gate.run("people revoke revoked").ok();
        } else {
            let id = gate.person(name).await.id;
            let change =
                |role| json!({ "set_powers": { "person": id, "powers": powers(role, &[]) } });
            leaver.direct(change("approver")).await.ok();
            first.direct(change("admin")).await.ok();
        }
        Browser::new(&gate.url).enrol(unused.secret()).await.says(404, "ask for a new one");
        first.sign(confirmation).await.says(404, "no such person");
        newcomer.sign_in().await.says(403, "revoked");
        first.direct(json!({ "confirm": wider })).await.says(404, "nothing of member's waits");
    }
}

async fn a_revoked_persons_agents_are_frozen_until_they_have_a_new_owner(db: Db) {
    let gate = TestGate::start(db).await;
    let (unowned, admin) = gate.coder_and_admin().await;
    gate.colleague(&admin, "leaver", Approver, &[]).await;
    let token = gate.run("agents add theirs --role coder --owner leaver").ok().stdout;
    let agent = Agent::new(&gate.url, token.trim());
    let child = agent.post("/v1/runs", json!({ "role": "reader" })).await;
    let child = Agent::new(&gate.url, child["token"].as_str().unwrap());
    let write = async |content: &str| {
        agent.in_run("r", "repo_write", json!({ "path": "guarded/a", "content": content })).await
    };
    let (grant, email) = (write("1").await, agent.email("a").await);
    admin.grant(&grant, "resource").await.ok();
    agent.commit(&grant).await.is("succeeded");
    admin.approve(&email).await.ok();

    assert!(gate.run("people revoke leaver").ok().stderr.contains("agents set-owner theirs"));
    gate.run("agents add new --role coder --owner leaver").fails_saying(&["has been revoked"]);
    // A newcomer of the same name inherits nothing.
    gate.colleague(&admin, "leaver", Approver, &[]).await;
    admin.direct(json!({ "thaw": { "agent": "theirs" } })).await.says(409, "a new owner");
    agent.write("free", "1").await.is("denied").because("frozen");
    child.propose("repo_list", json!({ "path": "." })).await.is("denied").because("frozen");
    assert!(!gate.path("free").exists());
    unowned.write("other", "1").await.is("succeeded");
    admin.see("/agents").await.says(200, "frozen until it has a new owner");

    gate.run("agents set-owner theirs nobody").fails_saying(&["no person `nobody`"]);
    let id = gate.gate().agents(&default_tenant()).await.unwrap()[1].id;
    admin.direct(json!({ "set_owner": { "agent": id, "owner": "admin" } })).await.ok();
    agent.write("free", "1").await.is("succeeded");
    agent.commit_email(&email, "a").await.refused("stale", "frozen");
    write("2").await.is("needs_approval");
}
