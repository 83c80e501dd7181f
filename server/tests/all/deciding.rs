//! Decisions other than a plain approval or rejection, and searching the queue.

use countersign_types::PersonRole;
use serde_json::json;

use crate::harness::{Agent, Browser, Db, MINUTE, POLICY, TestGate, wait_until};

on_both_databases!(
    feedback_reaches_the_agent_and_only_a_changed_call_asks_again,
    escalation_brings_in_only_those_whom_the_route_names,
    a_search_of_the_queue_matches_words_and_filters,
    a_batch_is_signed_at_once_if_each_card_was_shown,
    a_card_lists_the_earlier_actions_of_its_run,
);

async fn feedback_reaches_the_agent_and_only_a_changed_call_asks_again(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("everyone").await;
    let send_back = async |text: &str| {
        admin.post("/console/send_back", json!({ "action": action.id(), "feedback": text })).await
    };
    send_back(" ").await.assert_error(400, "what the agent should change");
    send_back("Only the team").await.assert_ok();
    assert_eq!(
        agent
            .get_action(&action)
            .await
            .assert_status("needs_revision")
            .assert_contains("Only the team")["next"],
        "revise"
    );
    agent.commit_email(&action, "everyone").await.assert_refused("needs_revision", "not_approved");

    let refused = agent.propose_email("team").await.assert_status("needs_approval");
    admin.reject(&refused, "").await.assert_ok();
    for _ in 0..20 {
        assert_eq!(
            agent.propose_email("everyone").await.assert_status("needs_revision").id(),
            action.id()
        );
        assert_eq!(agent.propose_email("team").await.assert_status("rejected").id(), refused.id());
    }
    assert!(admin.queue().await.is_empty());
}

async fn escalation_brings_in_only_those_whom_the_route_names(db: Db) {
    let route = "[[routes]]\nname = 'mail'\ntools = ['send_email']\ncontrol = 'approve'\n\
        approvers = ['clerk']\nescalate_to = ['group:leads']\nescalate_after = '20m'";
    let gate = TestGate::with_policy(db, &[POLICY, route].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let clerk = gate.enrol_confirmed(&admin, "clerk", PersonRole::Approver, &[]).await;
    let lead = gate.enrol_confirmed(&admin, "lead", PersonRole::Approver, &["leads"]).await;
    let (by_hand, by_time) = (agent.propose_email("a").await, agent.propose_email("b").await);
    let note = json!({ "action": by_hand.id(), "note": "Above my limit" });
    lead.approve(&by_hand).await.assert_code(403);
    lead.post("/console/escalate", note.clone()).await.assert_code(403);
    clerk.post("/console/escalate", note).await.assert_ok();
    lead.card(&by_hand).await.assert_contains("clerk escalated this action: “Above my limit”");
    assert!(
        !agent.get_action(&by_hand).await.assert_status("needs_approval").text.contains("limit")
    );
    admin.approve(&by_hand).await.assert_code(403);
    lead.approve(&by_hand).await.assert_ok();
    agent.commit_email(&by_hand, "a").await.assert_status("released");

    lead.approve(&by_time).await.assert_code(403);
    gate.advance(20 * MINUTE);
    wait_until(async || lead.queue().await[0]["is_escalated"] == true).await;
    lead.approve(&by_time).await.assert_ok();
    agent.commit_email(&by_time, "b").await.assert_status("released");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_may_ask_for_the_agents_owner() {
    let route = "[[routes]]\nname = 'mail'\ntools = ['send_email']\ncontrol = 'approve'\napprovers = ['owner']";
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, route].concat()).await;
    let (ownerless, admin) = gate.coder_and_admin().await;
    let owner = gate.enrol_confirmed(&admin, "keeper", PersonRole::Approver, &[]).await;
    let token = gate.run("agents add owned --role coder --owner keeper").assert_ok().stdout;
    let owned = Agent::new(&gate.url, token.trim());
    let mail = owned.propose_email("a").await;
    admin.approve(&mail).await.assert_error(403, "1 approval from keeper");
    owner.approve(&mail).await.assert_ok();
    owned.commit_email(&mail, "a").await.assert_status("released");
    ownerless.propose_email("b").await.assert_status("blocked").assert_reason("policy_error");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_count_must_be_typed() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mail = async |count: u64| {
        let call = json!({ "tool": "send_email", "args": { "to": count.to_string() }, "preview": { "count": count } });
        agent.post("/v1/actions", call).await
    };
    admin.approve(&mail(5000).await).await.assert_ok();
    let mut intent = Browser::approval_intent(&mail(5001).await);
    for (count, code) in [(json!(null), 400), (json!(501), 400), (json!(5001), 200)] {
        intent["approve"]["count"] = count;
        assert_eq!(admin.sign(intent.clone()).await.code, code);
    }
}

async fn a_search_of_the_queue_matches_words_and_filters(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mail = |run, to: &str| agent.propose_in_run(run, "send_email", json!({ "to": to }));
    let all =
        [mail("r1", "Émile").await, mail("r12", "100%").await, mail("x run:r1", "run:r1").await];
    for (search, expected) in [
        ("", [true; 3]),
        ("éMILE", [true, false, false]),
        ("%25", [false, true, false]),
        ("run:r1", [true, false, false]),
        ("role:coder+100", [false, true, false]),
        ("role:code", [false; 3]),
        ("role", [false; 3]),
        ("%00'--", [false; 3]),
    ] {
        let page = admin.get(&format!("/?q={search}")).await.assert_ok().text;
        assert_eq!(all.each_ref().map(|action| page.contains(action.id())), expected, "{search}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn changed_words_are_marked() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("guarded/a", "replicas = 12 # é\naa\nsame\nx\n");
    let action = agent.write("guarded/a", "replicas = 16 # é\naa aa\nsame\nwholly new\n").await;
    let page = admin.get(&format!("/actions/{}", action.id())).await.text;
    let marked = page.split("<mark>").skip(1).map(|html| html.split(['<', '>']).nth(2).unwrap());
    assert_eq!(marked.collect::<Vec<_>>(), ["12", "16", " aa"]);
}

async fn a_batch_is_signed_at_once_if_each_card_was_shown(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let other = gate.enrol_confirmed(&admin, "other", PersonRole::Approver, &[]).await;
    let [a, b, unseen] = [
        agent.propose_email("a").await,
        agent.propose_email("b").await,
        agent.propose_email("c").await,
    ];
    let large =
        json!({ "tool": "send_email", "args": { "to": "d" }, "preview": { "count": 9000 } });
    let large = agent.post("/v1/actions", large).await;
    let intent = admin.batch_intent(&[&a, &b, &large]).await;

    other.sign(intent.clone()).await.assert_error(403, "shown to you");
    let mut swapped = intent.clone();
    swapped["approve_all"][1]["action"] = unseen["id"].clone();
    swapped["approve_all"][1]["envelope"] = unseen["envelope_hash"].clone();
    admin.sign(swapped).await.assert_error(403, "shown to you");
    admin.sign(intent).await.assert_ok();

    let logged = gate.query_column("SELECT payload FROM log WHERE kind = 'action.approved'").await;
    let lists_both = |payload: &String| {
        [&a, &b].iter().all(|each| payload.contains(each["envelope_hash"].as_str().unwrap()))
    };
    assert!(logged.len() == 2 && logged.iter().all(lists_both));
    agent.commit_email(&b, "b").await.assert_status("released");
    for waiting in [&unseen, &large] {
        agent.get_action(waiting).await.assert_status("needs_approval");
    }

    let withdrawn = agent.propose_email("e").await;
    let prompt = admin.begin_prompt(admin.batch_intent(&[&unseen, &withdrawn]).await).await;
    agent.post_to_action(&withdrawn, "cancel", json!({})).await.assert_status("cancelled");
    admin
        .finish_prompt(&admin.assertion(Browser::prompt_options(&prompt)))
        .await
        .assert_error(409, "1 of the 2");
    agent.commit_email(&unseen, "c").await.assert_status("released");
}

async fn a_card_lists_the_earlier_actions_of_its_run(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let write = async |agent: &Agent, run, path| {
        agent.propose_in_run(run, "repo_write", json!({ "path": path, "content": "" })).await
    };
    write(&agent, "r", "before").await;
    write(&agent, "r", "keys/refused").await;
    write(&agent, "another", "apart").await;
    write(&gate.agent("namesake", "coder").await, "r", "foreign").await;
    let action = write(&agent, "r", "guarded/a").await;
    write(&agent, "r", "later").await;
    let card = admin
        .card(&action)
        .await
        .assert_contains("Succeeded Create before")
        .assert_contains("Denied Call repo_write on keys/refused")
        .text;
    assert!(!["apart", "foreign", "later"].iter().any(|path| card.contains(path)), "{card}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_card_of_a_stale_or_expired_action_says_why() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (moved, idle) = (agent.write("guarded/a", "1").await, agent.propose_email("a").await);
    gate.write("guarded/a", "someone else's");
    admin.approve(&moved).await.assert_ok();
    agent.commit(&moved).await;
    admin.card(&moved).await.assert_contains("What changed: guarded/a.");
    gate.advance(60 * MINUTE);
    admin.card(&idle).await.assert_contains("waited 60 min");
    let outdated = agent.propose_email("b").await;
    gate.change_policy(&admin, &format!("{POLICY}\n")).await;
    wait_until(async || {
        admin.card_text(&outdated).await.contains("The policy, from version 1 to 2")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hidden_character_is_shown_everywhere_and_sent_as_it_is() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_in_run("r", "send_email", json!({ "to": "ac\u{200B}me" })).await;
    let next = agent.propose_in_run("r", "send_email", json!({ "to": "b" })).await;
    admin.card(&action).await.assert_contains("Goes to \nac[U+200B]me");
    let (id, later) = (action.id(), next.id());
    for path in [
        "/?grouped=true".to_owned(),
        format!("/actions/{later}"),
        format!("/actions/{id}/edit"),
        format!("/review?action={id}"),
    ] {
        let page = admin.get(&path).await.assert_ok().text;
        let text: String =
            page.split('<').filter_map(|piece| Some(piece.split_once('>')?.1)).collect();
        assert!(text.contains("U+200B") && !text.contains('\u{200B}'), "{path}");
    }
    admin.approve(&action).await.assert_ok();
    agent.commit_email(&action, "ac\u{200B}me").await.assert_status("released");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_part_of_a_command_that_needs_a_person_is_marked() {
    let policy = "[tools.shell]\nclass = 'read'\nresources = { command = 'command' }\n\
        [roles.coder]\ntools = ['shell']\nwrite = ['path:**', 'url:https://a.test/**']\nrun = ['*']";
    let gate = TestGate::with_policy(Db::Sqlite, policy).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let command = "echo rm ab; cd web && git  push | tail; rm \"a\" && curl -d 1 https://a.test/in";
    let action = agent.propose("shell", json!({ "command": command })).await;
    let page = admin.get(&format!("/actions/{}", action.id())).await.text;
    let marked = page.split("<mark>").skip(1).map(|html| html.split(['<', '>']).nth(2).unwrap());
    assert_eq!(
        marked.collect::<Vec<_>>(),
        ["git  push", "rm \"a\"", "curl -d 1 https://a.test/in"]
    );
    admin.card(&action).await.assert_contains("Goes to \nhttps://a.test ");
}
