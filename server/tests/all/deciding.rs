//! Answers besides yes and no, and finding what to answer.

use countersign_types::PersonRole;
use serde_json::json;

use crate::harness::{Browser, Db, MINUTE, POLICY, TestGate, until};

on_both_databases!(
    feedback_reaches_the_agent_and_only_a_changed_call_asks_again,
    escalation_brings_in_only_those_whom_the_route_names,
    a_search_finds_by_words_and_by_filters,
);

async fn feedback_reaches_the_agent_and_only_a_changed_call_asks_again(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.email("everyone").await;
    let send_back = async |words: &str| {
        admin.post("/console/send_back", json!({ "action": action.id(), "feedback": words })).await
    };
    send_back(" ").await.says(400, "what the agent should change");
    send_back("Only the team").await.ok();
    assert_eq!(
        agent.look(&action).await.is("needs_revision").says(200, "Only the team")["next"],
        "revise"
    );
    agent.commit_email(&action, "everyone").await.refused("needs_revision", "not_approved");

    let refused = agent.email("team").await.is("needs_approval");
    admin.reject(&refused, "").await.ok();
    for _ in 0..20 {
        assert_eq!(agent.email("everyone").await.is("needs_revision").id(), action.id());
        assert_eq!(agent.email("team").await.is("rejected").id(), refused.id());
    }
    assert!(admin.queue().await.is_empty());
}

async fn escalation_brings_in_only_those_whom_the_route_names(db: Db) {
    let route = "[[routes]]\nname = 'mail'\ntools = ['send_email']\ncontrol = 'approve'\n\
        approvers = ['clerk']\nescalate_to = ['group:leads']\nescalate_after = '20m'";
    let gate = TestGate::with_policy(db, &[POLICY, route].concat()).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let clerk = gate.colleague(&admin, "clerk", PersonRole::Approver, &[]).await;
    let lead = gate.colleague(&admin, "lead", PersonRole::Approver, &["leads"]).await;
    let (by_hand, by_time) = (agent.email("a").await, agent.email("b").await);
    let note = json!({ "action": by_hand.id(), "note": "Above my limit" });
    assert_eq!(lead.approve(&by_hand).await.code, 403);
    assert_eq!(lead.post("/console/escalate", note.clone()).await.code, 403);
    clerk.post("/console/escalate", note).await.ok();
    lead.read(&by_hand).await.says(200, "clerk escalated it: “Above my limit”");
    assert!(!agent.look(&by_hand).await.is("needs_approval").text.contains("limit"));
    assert_eq!(admin.approve(&by_hand).await.code, 403);
    lead.approve(&by_hand).await.ok();
    agent.commit_email(&by_hand, "a").await.is("released");

    assert_eq!(lead.approve(&by_time).await.code, 403);
    gate.advance(20 * MINUTE);
    until(async || lead.queue().await[0]["is_escalated"] == true).await;
    lead.approve(&by_time).await.ok();
    agent.commit_email(&by_time, "b").await.is("released");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_count_must_be_typed() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mail = async |count: u64| {
        let call = json!({ "tool": "send_email", "args": { "to": count.to_string() }, "preview": { "count": count } });
        agent.post("/v1/actions", call).await
    };
    admin.approve(&mail(5000).await).await.ok();
    let mut intent = Browser::approval_of(&mail(5001).await);
    for (count, code) in [(json!(null), 400), (json!(501), 400), (json!(5001), 200)] {
        intent["approve"]["count"] = count;
        assert_eq!(admin.sign(intent.clone()).await.code, code);
    }
}

async fn a_search_finds_by_words_and_by_filters(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mail = |run, to: &str| agent.in_run(run, "send_email", json!({ "to": to }));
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
        let page = admin.get(&format!("/?q={search}")).await.ok().text;
        assert_eq!(all.each_ref().map(|it| page.contains(it.id())), expected, "{search}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn changed_words_are_marked() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("guarded/a", "replicas = 12 # é\naa\nsame\nx\n");
    let action = agent.write("guarded/a", "replicas = 16 # é\naa aa\nsame\nwholly new\n").await;
    let page = admin.get(&format!("/actions/{}", action.id())).await.text;
    let marked = page.split("<mark>").skip(1).map(|it| it.split(['<', '>']).nth(2).unwrap());
    assert_eq!(marked.collect::<Vec<_>>(), ["12", "16", " aa"]);
}
