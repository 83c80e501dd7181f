//! Faults that are common in approval tools, and that the gate must not have.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Browser, Db, MINUTE, TestGate};

on_both_databases!(
    a_changed_argument_voids_the_approval,
    a_line_added_while_pending_survives,
    thirty_two_commits_make_one_execution,
    a_pending_action_survives_a_kill,
    answers_go_to_the_action_that_was_answered,
    the_commit_window_starts_at_the_signature,
    silence_expires_and_is_no_refusal,
    large_ids_stay_exact,
    an_assertion_serves_once_and_for_one_purpose,
    a_folder_swapped_for_a_link_is_refused,
    a_finished_action_set_back_by_hand_is_refused,
);

async fn a_changed_argument_voids_the_approval(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("a@example.com").await.assert_status("needs_approval");
    admin.approve(&action).await.assert_ok();
    agent.commit_email(&action, "b@example.com").await.assert_refused("stale", "envelope_mismatch");
    agent.commit_email(&action, "a@example.com").await.assert_refused("stale", "envelope_mismatch");
}

async fn a_line_added_while_pending_survives(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("guarded/a", "one\n");
    let action = agent.write("guarded/a", "two\n").await;
    gate.write("guarded/a", "one\nmine\n");
    admin.approve(&action).await.assert_ok();
    assert_eq!(
        agent.commit(&action).await.assert_refused("stale", "target_changed")["next"],
        "propose_again"
    );
    assert_eq!(gate.read("guarded/a"), "one\nmine\n");
}

async fn thirty_two_commits_make_one_execution(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    gate.write("guarded/n", "1");
    let edit =
        agent.propose("repo_edit", json!({ "path": "guarded/n", "old": "1", "new": "1+" })).await;
    let email = agent.propose_email("a").await;
    admin.approve(&edit).await.assert_ok();
    admin.approve(&email).await.assert_ok();

    let edits = join_all((0..32).map(|_| agent.commit(&edit))).await;
    assert!(edits.iter().all(|reply| reply.code == 200), "{edits:?}");
    assert_eq!(gate.read("guarded/n"), "1+");
    let emails = join_all((0..32).map(|_| agent.commit_email(&email, "a"))).await;
    assert_eq!(
        emails
            .into_iter()
            .map(|reply| reply.assert_status("released"))
            .filter(|reply| reply["execute"] == true)
            .count(),
        1
    );
    assert_eq!(gate.logged_steps().await[4..], ["running", "succeeded", "released"]);
}

async fn a_pending_action_survives_a_kill(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let process = gate.restart_as_process().await;
    let action = agent.write("guarded/a", "x").await.assert_status("needs_approval");
    drop(process);

    gate.restart().await;
    assert_eq!(agent.get_action(&action).await.json, action.json);
    admin.approve(&action).await.assert_ok();
    agent.commit(&action).await.assert_status("succeeded");
}

async fn answers_go_to_the_action_that_was_answered(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (first, second) = (agent.propose_email("first").await, agent.propose_email("second").await);
    admin.approve(&second).await.assert_ok();
    admin.reject(&first, "wrong list").await.assert_ok();
    agent
        .commit_email(&first, "first")
        .await
        .assert_refused("rejected", "not_approved")
        .assert_error(409, "wrong list");
    assert_eq!(
        agent.commit_email(&second, "second").await.assert_status("released")["execute"],
        true
    );
}

async fn the_commit_window_starts_at_the_signature(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (action, second) = (agent.propose_email("a").await, Duration::from_secs(1));
    gate.advance(60 * MINUTE - second);
    admin.approve(&action).await.assert_ok();
    gate.advance(10 * MINUTE - second);
    agent.commit_email(&action, "a").await.assert_status("released");
}

async fn silence_expires_and_is_no_refusal(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("a").await;
    gate.advance(59 * MINUTE);
    let prompt = admin.begin_prompt(Browser::approval_intent(&action)).await;
    let (waited, ()) = tokio::join!(agent.wait(&action, 60), async { gate.advance(MINUTE) });
    assert_eq!(
        waited.assert_status("expired").assert_contains("not a refusal")["next"],
        "propose_again"
    );
    admin
        .finish_prompt(&admin.assertion(Browser::prompt_options(&prompt)))
        .await
        .assert_error(409, "no longer waiting");
    assert_eq!(gate.logged_steps().await, ["needs_approval", "expired"]);
    assert_ne!(agent.propose_email("a").await.assert_status("needs_approval").id(), action.id());
}

async fn large_ids_stay_exact(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let args = |id: u64| json!({ "id": id, "amount": 100 });
    let [low, high] = [9_007_199_254_740_995, 9_007_199_254_740_996];
    let (first, second) =
        (agent.propose("refund", args(low)).await, agent.propose("refund", args(high)).await);
    assert_ne!(first.id(), second.id());
    for (action, id) in [(&first, low), (&second, high)] {
        assert!(admin.card_text(action).await.contains(&format!("id{id}")));
        admin.approve(action).await.assert_ok();
    }
    agent.commit_args(&first, args(high)).await.assert_refused("stale", "envelope_mismatch");
    agent.commit_args(&second, args(high)).await.assert_status("released");
    let report = json!({ "status": "succeeded", "result": args(low) });
    agent.post_to_action(&second, "outcome", report).await.assert_contains("9007199254740995");
}

async fn an_assertion_serves_once_and_for_one_purpose(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (first, second) = (agent.propose_email("first").await, agent.propose_email("second").await);
    let answer =
        async |intent| admin.assertion(Browser::prompt_options(&admin.begin_prompt(intent).await));

    let for_sign_in = answer("sign_in".into()).await;
    let for_first = answer(Browser::approval_intent(&first)).await;
    admin.finish_prompt(&for_first).await.assert_ok();
    admin.finish_prompt(&for_first).await.assert_error(409, "no passkey prompt");
    for assertion in [&for_first, &for_sign_in] {
        for intent in [Browser::approval_intent(&second), "sign_in".into()] {
            admin.begin_prompt(intent).await.assert_ok();
            admin.finish_prompt(assertion).await.assert_error(403, "challenge");
        }
    }
    agent.get_action(&second).await.assert_status("needs_approval");
}

async fn a_folder_swapped_for_a_link_is_refused(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    // One link leaves the root; the other stays inside it. Both lead to the same contents.
    for (folder, target) in [("guarded/out", "../../outside"), ("guarded/in", "../inside")] {
        let file = format!("{folder}/a");
        gate.write(&file, "old");
        let action = agent.write(&file, "new").await;
        admin.approve(&action).await.assert_ok();
        fs::rename(gate.path(folder), gate.path("guarded").join(target)).unwrap();
        symlink(target, gate.path(folder)).unwrap();
        agent.commit(&action).await.assert_refused("stale", "target_changed");
        assert_eq!(gate.read(&file), "old");
    }
}

async fn a_finished_action_set_back_by_hand_is_refused(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.propose_email("a").await;
    admin.approve(&action).await.assert_ok();
    agent.commit_email(&action, "a").await.assert_status("released");
    agent
        .post_to_action(&action, "outcome", json!({ "status": "succeeded" }))
        .await
        .assert_status("succeeded");
    for edit in ["status = 'approved'", "step = 1"] {
        gate.execute(&format!("UPDATE actions SET {edit}")).await;
        agent.commit_email(&action, "a").await.assert_refused("succeeded", "not_approved");
    }
}
