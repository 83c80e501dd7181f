//! Changes to people, passkeys, sessions and agents.

use countersign_types::PersonRole::{Admin, Approver, Auditor};
use serde_json::{Value, json};

use crate::harness::{
    Agent, Browser, Db, MINUTE, MockService, POLICY, TestGate, default_tenant, wait_until,
};

on_both_databases!(
    one_of_two_admins_cannot_widen_alone,
    a_second_passkey_signs_and_a_removed_one_counts_for_nothing,
    a_recovery_is_confirmed_by_another_admin,
    a_recovery_that_nobody_confirms_waits_and_is_announced,
    an_agent_is_added_rotated_and_revoked,
    a_permission_that_is_given_back_revives_nothing,
    what_a_former_admin_asked_for_is_withdrawn,
    a_revoked_persons_agents_are_frozen_until_they_have_a_new_owner,
);

fn permissions(role: &str, groups: &[&str]) -> Value {
    json!({ "role": role, "groups": groups })
}

async fn one_of_two_admins_cannot_widen_alone(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, first) = gate.coder_and_admin().await;
    let second = gate.enrol_confirmed(&first, "second", Admin, &[]).await;
    let refund = agent.propose("refund", json!({ "amount": 900 })).await;

    let invite =
        json!({ "invite": { "name": "puppet", "powers": permissions("admin", &["finance"]) } });
    let puppet = Browser::new(&gate.url);
    puppet.enrol(first.sign_command(invite).await.secret()).await.assert_ok();
    first.sign(gate.confirmation_intent("puppet").await).await.assert_error(403, "another admin");
    puppet.approve(&refund).await.assert_code(403);

    let (own, other) = (gate.person("admin").await.id, gate.person("second").await.id);
    let wider = json!({ "person": own, "powers": permissions("admin", &["finance"]) });
    first.sign_command(json!({ "set_powers": wider })).await.assert_ok();
    first.approve(&refund).await.assert_code(403);
    first.sign_command(json!({ "confirm": wider })).await.assert_error(403, "another admin");
    first
        .sign_command(json!({ "revoke_person": { "person": other } }))
        .await
        .assert_error(409, "only admin");
    first
        .sign_command(
            json!({ "set_powers": { "person": other, "powers": permissions("auditor", &[]) } }),
        )
        .await
        .assert_error(409, "only admin");
    first
        .sign_command(json!({ "recover": { "person": other } }))
        .await
        .assert_error(403, "only the operator");
    second
        .sign_command(
            json!({ "confirm": { "person": own, "powers": permissions("admin", &["other"]) } }),
        )
        .await
        .assert_error(409, "have changed");
    second.sign_command(json!({ "confirm": wider })).await.assert_ok();
    first.approve(&refund).await.assert_ok();

    // Narrowing holds at once, and takes back what has been signed.
    let member = gate.enrol_confirmed(&first, "member", Approver, &["finance"]).await;
    member.approve(&refund).await.assert_ok();
    let narrower =
        json!({ "person": gate.person("member").await.id, "powers": permissions("approver", &[]) });
    member.sign_command(json!({ "set_powers": narrower })).await.assert_error(403, "only an admin");
    first.sign_command(json!({ "set_powers": narrower })).await.assert_ok();
    agent
        .commit_args(&refund, json!({ "amount": 900 }))
        .await
        .assert_refused("stale", "authority_revoked");
    first
        .card(&refund)
        .await
        .assert_contains("What changed: The permissions or the passkey of member");

    second.sign_command(json!({ "revoke_person": { "person": other } })).await.assert_ok();
    first
        .sign_command(json!({ "revoke_person": { "person": own } }))
        .await
        .assert_error(409, "last admin");
}

async fn a_second_passkey_signs_and_a_removed_one_counts_for_nothing(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, laptop) = gate.coder_and_admin().await;
    let auditor = gate.enrol_confirmed(&laptop, "auditor", Auditor, &[]).await;
    let late = auditor.sign_command("add_passkey".into()).await;
    gate.advance(10 * MINUTE);
    Browser::new(&gate.url).enrol(late.secret()).await.assert_error(404, "expired");
    let remove = async |index: usize| json!({ "remove_passkey": { "passkey": gate.person_row("admin").await.passkeys[index].id } });
    laptop.sign_command(remove(0).await).await.assert_error(409, "only passkey");

    let phone = Browser::new(&gate.url);
    phone.enrol(laptop.sign_command("add_passkey".into()).await.secret()).await.assert_ok();
    let (committed, uncommitted) = (agent.propose_email("a").await, agent.propose_email("b").await);
    phone.approve(&committed).await.assert_ok();
    phone.approve(&uncommitted).await.assert_ok();
    agent.commit_email(&committed, "a").await.assert_status("released");

    let end =
        json!({ "end_session": { "session": gate.person_row("admin").await.sessions[0].id } });
    auditor.sign_command(end.clone()).await.assert_error(403, "only an admin");
    auditor.sign_command(remove(1).await).await.assert_error(403, "only an admin");
    laptop.sign_command(end).await.assert_ok();
    assert_eq!((phone.get("/").await.code, laptop.get("/").await.code), (303, 200));
    phone.sign_in().await.assert_ok();

    laptop.sign_command(remove(1).await).await.assert_ok();
    phone.get("/").await.assert_code(303);
    phone.sign_in().await.assert_error(403, "revoked");
    agent.commit_email(&uncommitted, "b").await.assert_refused("stale", "authority_revoked");
}

async fn start_recovery(gate: &TestGate, name: &str) -> Browser {
    let (link, browser) =
        (gate.gate().admin.recover_person(&default_tenant(), name).await, Browser::new(&gate.url));
    browser.enrol(&link.unwrap()).await.assert_contains("24 hours");
    browser.get("/").await.assert_code(303);
    browser
}

async fn a_recovery_is_confirmed_by_another_admin(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, lost) = gate.coder_and_admin().await;
    let other = gate.enrol_confirmed(&lost, "other", Admin, &[]).await;
    let waiting = async || json!({ "passkey": gate.person_row("admin").await.passkeys[1].id });

    let impostor = start_recovery(&gate, "admin").await;
    lost.get("/").await.assert_contains("A new passkey for admin is waiting");
    lost.sign_command(json!({ "remove_passkey": waiting().await })).await.assert_ok();
    let new = start_recovery(&gate, "admin").await;
    new.sign_in().await.assert_error(403, "once an admin has confirmed it");
    lost.sign_command(json!({ "confirm_passkey": waiting().await }))
        .await
        .assert_error(403, "another admin");
    other.sign_command(json!({ "confirm_passkey": waiting().await })).await.assert_ok();
    new.sign_in().await.assert_ok();
    gate.advance(24 * 60 * MINUTE);
    for old in [&lost, &impostor] {
        old.sign_in().await.assert_error(403, "revoked");
    }
}

async fn a_recovery_that_nobody_confirms_waits_and_is_announced(db: Db) {
    let service = MockService::start().await;
    let channel = format!(
        "[notify.chat]\nkind = 'slack'\nurl = '{}/hooks/a'\nto = ['group:dba']",
        service.url
    );
    let gate = TestGate::with_connectors(db, POLICY, |_| channel).await;
    let (_, lost) = gate.coder_and_admin().await;
    let new = start_recovery(&gate, "admin").await;
    wait_until(async || {
        service
            .writes()
            .iter()
            .any(|request| request.body.to_string().contains("a recovery for admin"))
    })
    .await;
    gate.advance(24 * 60 * MINUTE - MINUTE);
    new.sign_in().await.assert_code(403);
    lost.sign_in().await.assert_ok();
    gate.advance(MINUTE);
    new.sign_in().await.assert_ok();
    lost.get("/").await.assert_code(303);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_public_url_locks_nobody_out() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, old) = gate.coder_and_admin().await;
    gate.enrol_confirmed(&old, "clerk", Approver, &[]).await;
    let (signed, waiting) = (agent.propose_email("a").await, agent.propose_email("b").await);
    old.approve(&signed).await.assert_ok();

    let moved = "https://gate.test".to_owned();
    gate.prepend_config(&format!("public_url = '{moved}'"));
    gate.restart().await;
    assert_eq!(gate.gate().identity.locked_out_admins(&default_tenant()).await.unwrap(), ["admin"]);
    agent.commit_email(&signed, "a").await.assert_status("released");
    let enrol = async |name| {
        let browser = Browser { origin: moved.clone(), ..Browser::new(&gate.url) };
        browser
            .enrol(&gate.gate().admin.recover_person(&default_tenant(), name).await.unwrap())
            .await
            .assert_ok();
        browser
    };
    let (clerk, admin) = (enrol("clerk").await, enrol("admin").await);
    clerk.sign_in().await.assert_code(403);
    admin
        .sign_command(
            json!({ "confirm_passkey": { "passkey": gate.person_row("clerk").await.passkeys[1].id } }),
        )
        .await
        .assert_ok();
    clerk.sign_in().await.assert_ok();
    clerk.approve(&waiting).await.assert_ok();
    assert_eq!(enrol("admin").await.sign_in().await.code, 403, "only the first is at once");
    assert_eq!(
        gate.person_row("admin").await.passkeys[0].former_host.as_deref(),
        Some("localhost")
    );
}

async fn an_agent_is_added_rotated_and_revoked(db: Db) {
    let gate = TestGate::start(db).await;
    let admin = gate.enrol("default", "admin", Admin, &[]).await;
    let add = async |role| {
        admin
            .sign_command(json!({ "add_agent": { "name": "bot", "role": role, "owner": "admin" } }))
            .await
    };
    add("codr").await.assert_error(404, "did you mean `coder`");
    let old = Agent::new(&gate.url, add("coder").await.secret());
    let child = Agent::new(
        &gate.url,
        old.post("/v1/runs", json!({ "role": "reader" })).await["token"].as_str().unwrap(),
    );
    child.propose("repo_list", json!({ "path": "." })).await.assert_status("succeeded");
    let action = old.propose_email("a").await;

    let id =
        json!({ "agent": gate.gate().identity.agents(&default_tenant()).await.unwrap()[0].id });
    let new =
        Agent::new(&gate.url, admin.sign_command(json!({ "rotate_agent": id })).await.secret());
    for ended in [&old, &child] {
        ended.propose_email("b").await.assert_code(401);
    }
    new.get_action(&action).await.assert_status("needs_approval");
    admin.sign_command(json!({ "revoke_agent": id })).await.assert_ok();
    new.get_action(&action).await.assert_code(401);
    let logged = gate.query_column("SELECT payload FROM log WHERE kind LIKE 'agent.%'").await;
    assert!(
        logged.len() == 3
            && logged
                .iter()
                .all(|payload| payload.contains("assertion") && !payload.contains("csa_"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_ends_twelve_hours_after_its_sign_in_however_it_is_used() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.advance(11 * 60 * MINUTE);
    admin.approve(&agent.propose_email("a").await).await.assert_ok();
    gate.advance(61 * MINUTE);
    admin.get("/").await.assert_code(303);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_takes_and_gives_takes_at_once() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (_, first) = gate.coder_and_admin().await;
    gate.enrol_confirmed(&first, "second", Admin, &[]).await;
    gate.enrol_confirmed(&first, "member", Approver, &["finance"]).await;
    let moved = json!({ "person": gate.person("member").await.id, "powers": permissions("approver", &["dba"]) });
    first.sign_command(json!({ "set_powers": moved })).await.assert_ok();
    assert!(gate.person("member").await.groups.is_empty());
}

async fn a_permission_that_is_given_back_revives_nothing(db: Db) {
    let policy = POLICY.replace("guarded/**\"]", "guarded/**\"]\napprovers = ['group:ops']");
    let gate = TestGate::with_policy(db, &policy).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let member = gate.enrol_confirmed(&admin, "member", Approver, &["ops", "other"]).await;
    let set = async |permissions: Value| {
        let change = json!({ "person": gate.person("member").await.id, "powers": permissions });
        admin.sign_command(json!({ "set_powers": change })).await.assert_ok()
    };
    let write = async |path: &str, content: &str| {
        agent.propose_in_run("r", "repo_write", json!({ "path": path, "content": content })).await
    };
    for (name, lower, is_voided) in [
        ("demoted", permissions("auditor", &["ops", "other"]), true),
        ("ungrouped", permissions("approver", &["other"]), true),
        ("unaffected", permissions("approver", &["ops"]), false),
    ] {
        let (granted, approved) = (format!("guarded/{name}-1"), format!("guarded/{name}-2"));
        let (grant, approval) = (write(&granted, "1").await, write(&approved, "1").await);
        member.grant(&grant, "resource").await.assert_ok();
        agent.commit(&grant).await.assert_status("succeeded");
        member.approve(&approval).await.assert_ok();

        set(lower).await;
        set(permissions("approver", &["ops", "other"])).await;
        let (again, commit) = (write(&granted, "2").await, agent.commit(&approval).await);
        if is_voided {
            again.assert_status("needs_approval");
            commit.assert_refused("stale", "authority_revoked");
        }
        let expected = if is_voided { ("1".to_owned(), false) } else { ("2".to_owned(), true) };
        assert_eq!((gate.read(&granted), gate.path(&approved).exists()), expected, "{name}");
    }
}

async fn what_a_former_admin_asked_for_is_withdrawn(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, first) = gate.coder_and_admin().await;
    gate.enrol_confirmed(&first, "member", Approver, &[]).await;
    let wider =
        json!({ "person": gate.person("member").await.id, "powers": permissions("admin", &[]) });
    for name in ["revoked", "demoted"] {
        let leaver = gate.enrol_confirmed(&first, name, Admin, &[]).await;
        let invite = async |name: &str| {
            leaver
                .sign_command(
                    json!({ "invite": { "name": name, "powers": permissions("admin", &[]) } }),
                )
                .await
        };
        let (unused, newcomer) = (invite("late").await, Browser::new(&gate.url));
        newcomer.enrol(invite("early").await.secret()).await.assert_ok();
        let confirmation = gate.confirmation_intent("early").await;
        leaver.sign_command(json!({ "set_powers": wider })).await.assert_ok();

        if name == "revoked" {
            gate.run("people revoke revoked").assert_ok();
        } else {
            let id = gate.person(name).await.id;
            let change =
                |role| json!({ "set_powers": { "person": id, "powers": permissions(role, &[]) } });
            leaver.sign_command(change("approver")).await.assert_ok();
            first.sign_command(change("admin")).await.assert_ok();
        }
        Browser::new(&gate.url).enrol(unused.secret()).await.assert_error(404, "ask for a new one");
        first.sign(confirmation).await.assert_error(404, "no such person");
        newcomer.sign_in().await.assert_error(403, "revoked");
        first
            .sign_command(json!({ "confirm": wider }))
            .await
            .assert_error(404, "`member` has nothing");
    }
}

async fn a_revoked_persons_agents_are_frozen_until_they_have_a_new_owner(db: Db) {
    let gate = TestGate::start(db).await;
    let (unowned, admin) = gate.coder_and_admin().await;
    gate.enrol_confirmed(&admin, "leaver", Approver, &[]).await;
    let token = gate.run("agents add theirs --role coder --owner leaver").assert_ok().stdout;
    let agent = Agent::new(&gate.url, token.trim());
    let child = agent.post("/v1/runs", json!({ "role": "reader" })).await;
    let child = Agent::new(&gate.url, child["token"].as_str().unwrap());
    let write = async |content: &str| {
        agent
            .propose_in_run("r", "repo_write", json!({ "path": "guarded/a", "content": content }))
            .await
    };
    let (grant, email) = (write("1").await, agent.propose_email("a").await);
    admin.grant(&grant, "resource").await.assert_ok();
    agent.commit(&grant).await.assert_status("succeeded");
    admin.approve(&email).await.assert_ok();

    assert!(
        gate.run("people revoke leaver").assert_ok().stderr.contains("agents set-owner theirs")
    );
    gate.run("agents add new --role coder --owner leaver").assert_fails_with(&["has been revoked"]);
    // A newcomer of the same name inherits nothing.
    gate.enrol_confirmed(&admin, "leaver", Approver, &[]).await;
    admin
        .sign_command(json!({ "thaw": { "agent": "theirs" } }))
        .await
        .assert_error(409, "a new owner");
    agent.write("free", "1").await.assert_status("denied").assert_reason("frozen");
    child
        .propose("repo_list", json!({ "path": "." }))
        .await
        .assert_status("denied")
        .assert_reason("frozen");
    assert!(!gate.path("free").exists());
    unowned.write("other", "1").await.assert_status("succeeded");
    admin.page("/agents").await.assert_contains("frozen until it has a new owner");

    gate.run("agents set-owner theirs nobody").assert_fails_with(&["no person `nobody`"]);
    let id = gate.gate().identity.agents(&default_tenant()).await.unwrap()[1].id;
    admin.sign_command(json!({ "set_owner": { "agent": id, "owner": "admin" } })).await.assert_ok();
    agent.write("free", "1").await.assert_status("succeeded");
    agent.commit_email(&email, "a").await.assert_refused("stale", "frozen");
    write("2").await.assert_status("needs_approval");
}
