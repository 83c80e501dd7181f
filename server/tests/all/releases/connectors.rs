//! A release's signed actions: one for every connector, and an undo, an edit, a grant, an overrule
//! and secret arguments.

use std::fs;
use std::path::Path;

use countersign_types::ActionId;
use serde_json::{Value, json};

use super::{copy_data, open_data};
use crate::harness::mcp::install_upstream;
use crate::harness::{Agent, Db, MockService, Program, Reply, TargetDatabase, TestGate, git};

const POLICY: &str = r#"[tools]
refund = { class = "external" }
rotate = { class = "external", secret = ["password"] }
shop_change = { secret = ["password"] }
up_refund = { class = "external" }

[roles.coder]
tools = ["*"]
write = ["path:**", "table:*", "name:*"]

[validators.doubt]
require = "!has(args.doubtful)"
feedback = "No"

[[routes]]
name = "every write"
classes = ["reversible_write"]
control = "approve"

[[routes]]
name = "doubt"
tools = ["refund"]
control = "approve"
validators = ["doubt"]
overrule = true
"#;
const PASSWORD: &str = "a-dummy-password";

/// Starts a gate with a connector of each kind. The database must outlive it.
async fn start(db: Db, policy: &str) -> (TestGate, TargetDatabase) {
    let schema = "CREATE TABLE flags (name TEXT PRIMARY KEY, enabled INTEGER, changed TEXT); \
        INSERT INTO flags VALUES ('a', 0, NULL), ('b', 0, NULL)";
    let (crm, shop) = (TargetDatabase::new(Db::Sqlite, schema).await, MockService::start().await);
    let connectors = |folder: &Path| {
        git(folder, "init --bare -b main origin.git");
        git(folder, "init -b main work");
        fs::write(folder.join("work/app.txt"), "one\n").unwrap();
        git(&folder.join("work"), "add .");
        git(&folder.join("work"), "commit -m First");
        format!(
            "[connectors.team]\nkind = 'store'\n\
             [connectors.crm]\nkind = 'sql'\nurl = '{}'\n\
             [connectors.app]\nkind = 'git'\nrepository = 'work'\nremote = 'origin.git'\n\
             [connectors.shop]\nkind = 'http'\nurl = '{}/api'\n\
             tools.change = {{ method = 'PATCH', path = '/orders/{{id}}', schema = {{ type = 'object' }} }}\n{}",
            crm.url,
            shop.url,
            install_upstream(folder)
        )
    };
    (TestGate::with_connectors(db, policy, connectors).await, crm)
}

pub async fn store_in(folder: &Path) {
    let (mut gate, _crm) = start(Db::Sqlite, POLICY).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mut actions = Vec::new();
    gate.write("a", "old\n");
    for (tool, args) in [
        ("repo_write", json!({ "path": "a", "content": "new\n" })),
        (
            "crm_execute",
            json!({ "sql": "UPDATE flags SET enabled = 1, changed = datetime('now')" }),
        ),
        ("app_push", json!({ "branch": "main" })),
        ("shop_change", json!({ "id": 7, "status": "closed" })),
        ("shop_change", json!({ "id": 7, "password": PASSWORD })),
        ("up_refund", json!({ "amount": 12.5 })),
        ("team_write", json!({ "path": "plan", "content": "first" })),
    ] {
        let action = agent.propose(tool, args).await.assert_status("needs_approval");
        admin.approve(&action).await.assert_ok();
        actions.push(agent.commit(&action).await.assert_status("succeeded"));
    }
    let undoable = actions.last().unwrap().json.clone();

    for original in [0, 1] {
        let undo = agent.undo(&actions[original]).await.assert_status("needs_approval");
        admin.approve(&undo).await.assert_ok();
        actions.push(agent.commit(&undo).await.assert_status("succeeded"));
    }

    let original = agent.write("b", "from the agent\n").await;
    let edited = admin.edit(&original, &["from a person\n", "b"]).await.redirected_action();
    let edited = agent.get_action(&edited).await;
    admin.approve(&edited).await.assert_ok();
    actions.extend([original, agent.commit(&edited).await.assert_status("succeeded")]);

    let remember = |content| {
        agent.propose_in_run("r", "team_remember", json!({ "key": "note", "content": content }))
    };
    let granting = remember("first").await;
    admin.grant(&granting, "run").await.assert_ok();
    actions.push(agent.commit(&granting).await.assert_status("succeeded"));
    actions.push(remember("second").await.assert_status("succeeded"));

    let doubtful = json!({ "amount": 30, "doubtful": true });
    let rejected = agent.propose("refund", doubtful.clone()).await.assert_status("needs_revision");
    let overrule =
        agent.post_to_action(&rejected, "contest", json!({ "reason": "It is owed" })).await;
    admin.approve(&overrule).await.assert_ok();
    agent.commit_args(&overrule, doubtful).await.assert_status("released");
    agent.post_to_action(&overrule, "outcome", json!({ "status": "succeeded" })).await.assert_ok();
    actions.extend([rejected, overrule]);

    let approved = agent.propose("rotate", json!({ "password": PASSWORD })).await;
    admin.approve(&approved).await.assert_ok();

    let mut answers = Vec::new();
    for action in &actions {
        answers.push(agent.get_action(action).await.assert_ok().json);
    }
    let notes = json!({
        "token": agent.token,
        "at": gate.gate().clock.now().0,
        "approved": approved.json,
        "undoable": undoable,
        "answers": answers,
    });
    fs::create_dir(folder).unwrap();
    fs::write(folder.join("notes.json"), format!("{notes:#}\n")).unwrap();
    fs::write(folder.join("policy.toml"), POLICY).unwrap();
    for (name, command) in [("key", "audit key"), ("export.jsonl", "audit export")] {
        fs::write(folder.join(name), gate.run(command).assert_ok().stdout).unwrap();
    }
    copy_data(&mut gate, folder).await;
}

pub async fn check(db: Db, folder: &Path) {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let notes: Value = serde_json::from_str(&read("notes.json")).unwrap();
    let noted = |answer: &Value| Reply::from_parts(answer.clone(), String::new());
    Program::at(folder)
        .run(&format!("verify export.jsonl --key {}", read("key").trim()))
        .assert_prints(&["Verified", "overruling doubt"]);

    let (mut gate, _crm) = start(db, &read("policy.toml")).await;
    open_data(db, &mut gate, folder, &notes).await;
    let (agent, admin) =
        (Agent::new(&gate.url, notes["token"].as_str().unwrap()), gate.person("admin").await);
    for answer in notes["answers"].as_array().unwrap() {
        let now = agent.get_action(&noted(answer)).await.assert_ok();
        for key in ["status", "envelope_hash", "result", "revision"] {
            assert_eq!(now[key], answer[key]);
        }
        let id: ActionId = serde_json::from_value(answer["id"].clone()).unwrap();
        let (card, _) = gate.gate().views.card(&admin, id, None).await.unwrap();
        assert!(!card.arguments.is_empty());
        assert_eq!(card.tool == "crm_execute", card.rows.iter().any(|rows| rows.shown.len() == 2));
        gate.verify(&gate.run(&format!("audit receipt {id}")).assert_ok().stdout, "").assert_ok();
    }
    let (before, now) = (read("export.jsonl"), gate.run("audit export").assert_ok().stdout);
    assert!(now.starts_with(before.trim_end().rsplit_once('\n').unwrap().0));

    let blobs = sqlx::query_scalar("SELECT bytes FROM kept");
    let blobs: Vec<Vec<u8>> = blobs.fetch_all(&mut gate.connection().await).await.unwrap();
    assert!(!String::from_utf8_lossy(&blobs.concat()).contains(PASSWORD));

    // A restore ends approvals and freezes the gate, so only an upgrade in place goes on at once.
    if db == Db::Sqlite {
        agent.undo(&noted(&notes["undoable"])).await.assert_status("needs_approval");
        let args = json!({ "password": PASSWORD });
        agent.commit_args(&noted(&notes["approved"]), args).await.assert_status("released");
        let args = json!({ "key": "other", "content": "third" });
        agent.propose_in_run("r", "team_remember", args).await.assert_status("succeeded");
    }
}
