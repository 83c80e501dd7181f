//! Snapshots of the sentences that agents and operators read.
//!
//! Other tests assert codes, so that a change of wording shows up here. After such a change, run
//! these tests with `INSTA_UPDATE=always`, and read the difference in `snapshots/`.

use std::fs;

use countersign_types::{ActionId, PersonRole, Reason, Status};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::hook::HookFixture;
use crate::harness::mcp::McpVersion;
use crate::harness::{
    Agent, CommandOutput, Db, HOUR, OVERRULABLE_VALIDATOR, POLICY, Program, Reply, SqlFixture,
    TestGate, UPSTREAM_POLICY, closed_url,
};

/// Policy text to append, whose role `limited` can be refused in every way.
const LIMITED_ROLE: &str = r#"
[tools]
fetch = { class = "read", resources = { url = "url" } }
shell = { class = "read", resources = { command = "command" } }
sql = { class = "read", resources = { query = "sql" } }
pay = { class = "reversible_write" }
note = { class = "reversible_write" }

[roles.limited]
tools = ["*"]
read = ["path:src/**"]
run = ["cat"]

[validators.broken]
require = "args.missing > 0"
feedback = "No"

[[routes]]
name = "notes"
tools = ["note"]
control = "allow"
validators = ["broken"]

[[budgets]]
tools = ["pay"]
sum = "args.amount"
max = 10
window = "1h"
over = "deny"
"#;

/// The text of a snapshot: a heading for each case, followed by what the product said.
#[derive(Default)]
struct Transcript(String);

impl Transcript {
    fn add(&mut self, case: &str, text: &str) {
        self.0 += &format!("## {case}\n{}\n\n", with_fixed_words(text.trim_end()));
    }

    fn add_answer(&mut self, case: &str, answer: &Reply) {
        let codes = ["status", "reason", "next"]
            .into_iter()
            .filter_map(|key| Some(format!("{key}={}", answer[key].as_str()?)));
        let codes = codes.collect::<Vec<_>>().join(" ");
        let message = answer["message"].as_str().unwrap_or_else(|| panic!("{}", answer.text));
        self.add(case, &format!("[{codes}]\n{message}"));
    }

    fn add_problem(&mut self, case: &str, problem: &Reply) {
        assert_eq!(problem.header("content-type"), "application/problem+json", "{case}");
        assert_eq!(problem["status"], problem.code, "{case}");
        self.add(case, &problem.text);
    }

    fn add_output(&mut self, case: &str, output: &CommandOutput) {
        self.add(case, &format!("[exit={}]\n{}{}", output.code, output.stdout, output.stderr));
    }

    fn add_tool_result(&mut self, case: &str, result: &Value) {
        let blocks = result["content"].as_array().unwrap();
        let texts: Vec<_> = blocks.iter().map(|block| block["text"].as_str().unwrap()).collect();
        self.add(case, &format!("[isError={}]\n{}", result["isError"] == true, texts.join("\n")));
    }
}

/// Replaces action ids, times, ports and the system's error numbers with fixed words.
fn with_fixed_words(text: &str) -> String {
    const ID_LENGTH: usize = 36;
    const TIME_LENGTH: usize = "2027-01-01T00:00:00.000Z".len();
    let is_time = |start: Option<&str>| {
        start.is_some_and(|start| start.ends_with('Z') && start.parse::<jiff::Timestamp>().is_ok())
    };
    let mut fixed = String::new();
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        let is_port = fixed.ends_with("localhost:") || fixed.ends_with("127.0.0.1:");
        if rest.get(..ID_LENGTH).is_some_and(|start| start.parse::<ActionId>().is_ok()) {
            fixed.push_str("ID");
            rest = rest.split_at(ID_LENGTH).1;
        } else if let Some(length) = (0..=TIME_LENGTH).find(|length| is_time(rest.get(..*length))) {
            fixed.push_str("TIME");
            rest = rest.split_at(length).1;
        } else if character.is_ascii_digit() && (is_port || fixed.ends_with("os error ")) {
            fixed.push_str(if is_port { "PORT" } else { "NUMBER" });
            rest = rest.trim_start_matches(|digit: char| digit.is_ascii_digit());
        } else {
            fixed.push(character);
            rest = rest.split_at(character.len_utf8()).1;
        }
    }
    fixed
}

#[tokio::test(flavor = "multi_thread")]
async fn answers() {
    let mut transcript = Transcript::default();
    add_refused_calls(&mut transcript).await;
    add_decisions(&mut transcript).await;
    add_outcomes(&mut transcript).await;
    add_stale_approvals(&mut transcript).await;

    // `go_ahead_answers_on_postgres` covers `previewed`. No agent is ever told `forbidden_tool`.
    let statuses = Status::ALL.iter().filter(|status| **status != Status::Previewed);
    let reasons = Reason::ALL.iter().filter(|reason| **reason != Reason::ForbiddenTool);
    let statuses = statuses.map(|status| format!("status={}", status.as_str()));
    for code in statuses.chain(reasons.map(|reason| format!("reason={}", reason.as_str()))) {
        assert!(transcript.0.contains(&code), "no case has {code}:\n{}", transcript.0);
    }
    insta::assert_snapshot!(transcript.0);
}

async fn add_refused_calls(transcript: &mut Transcript) {
    let policy = [LIMITED_ROLE, POLICY, OVERRULABLE_VALIDATOR].concat();
    let gate = TestGate::with_policy(Db::Sqlite, &policy).await;
    let limited = gate.agent("limited", "limited").await;
    for (case, tool, args) in [
        ("A tool that does not exist", "purge", json!({})),
        ("A read of a forbidden path", "repo_read", json!({ "path": ".env" })),
        ("A write to a forbidden path", "repo_write", json!({ "path": "src/a", "content": "" })),
        ("A forbidden URL", "fetch", json!({ "url": "https://example.com/a" })),
        ("A forbidden name", "send_email", json!({ "to": "kim@example.com" })),
        ("A forbidden table", "sql", json!({ "query": "SELECT * FROM users" })),
        ("A forbidden command", "shell", json!({ "command": "git push" })),
        ("A command that reads a forbidden path", "shell", json!({ "command": "cat .env" })),
        ("A command that cannot be analyzed", "shell", json!({ "command": "cat $FILE" })),
        ("A forbidden class", "rotate_key", json!({})),
        ("A missing argument", "repo_write", json!({ "path": "a" })),
        ("A condition that cannot be evaluated", "refund", json!({})),
        ("A validator rejects", "refund", json!({ "amount": 30, "doubtful": true })),
        ("A validator fails", "note", json!({})),
        ("Over a budget", "pay", json!({ "amount": 11 })),
    ] {
        transcript.add_answer(case, &limited.propose(tool, args).await);
    }
    let child_run = limited.post("/v1/runs", json!({ "role": "coder" })).await;
    transcript.add_answer("A child run with a forbidden role", &child_run);
    let reader = gate.agent("reader", "reader").await;
    transcript.add_answer("Another role's tool", &reader.write("a", "x").await);
    let ghost = gate.agent("ghost", "ghost").await;
    transcript.add_answer("A role that is not in the policy", &ghost.write("a", "x").await);

    let coder = gate.agent("first", "coder").await;
    let edit = json!({ "path": "missing", "old": "a", "new": "b" });
    transcript.add_answer("A preview fails", &coder.propose("repo_edit", edit).await);
    coder.write("guarded/a", "x").await.assert_status("needs_approval");
    let other = gate.agent("second", "coder").await;
    transcript.add_answer("Another run holds the file", &other.write("guarded/a", "y").await);
    gate.run("freeze").assert_ok();
    transcript.add_answer("A call during a freeze", &coder.write("a", "x").await);
}

async fn add_decisions(transcript: &mut Transcript) {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;

    let waiting = agent.propose_email("waiting").await;
    transcript.add_answer("Needs approval", &waiting);
    transcript
        .add_answer("A commit before approval", &agent.commit_email(&waiting, "waiting").await);

    let approved = agent.propose_email("approved").await;
    admin.approve(&approved).await.assert_ok();
    transcript.add_answer("Approved", &agent.get_action(&approved).await);

    let rejected = agent.propose_email("rejected").await;
    admin.reject(&rejected, "Wrong list").await.assert_ok();
    transcript.add_answer("Rejected", &agent.get_action(&rejected).await);
    transcript.add_answer("A rejected call, sent again", &agent.propose_email("rejected").await);

    let sent_back = agent.propose_email("everyone").await;
    let feedback = json!({ "action": sent_back.id(), "feedback": "Only the team" });
    admin.post("/console/send_back", feedback).await.assert_ok();
    transcript.add_answer("Sent back", &agent.get_action(&sent_back).await);

    let edited = agent.propose_email("before").await;
    admin.edit(&edited, &["after"]).await.assert_code(303);
    transcript.add_answer("Edited", &agent.get_action(&edited).await);

    let cancelled = agent.propose_email("cancelled").await;
    transcript
        .add_answer("Cancelled", &agent.post_to_action(&cancelled, "cancel", json!({})).await);

    gate.advance(2 * HOUR);
    transcript.add_answer("Expired with no decision", &agent.get_action(&waiting).await);
    transcript.add_answer("A late commit", &agent.commit_email(&approved, "approved").await);
}

async fn add_outcomes(transcript: &mut Transcript) {
    let gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    for (amount, status) in [(1, "succeeded"), (2, "failed"), (3, "unknown")] {
        let refund = agent.propose("refund", json!({ "amount": amount })).await;
        if amount == 1 {
            transcript.add_answer("Released", &refund);
        }
        let reported = agent.post_to_action(&refund, "outcome", json!({ "status": status })).await;
        transcript.add_answer(&format!("Reported as {status}"), &reported);
    }
    let repeated = agent.propose("refund", json!({ "amount": 1 })).await;
    transcript.add_answer("A call that succeeded, sent again", &repeated);
    let read = agent.propose("repo_read", json!({ "path": "missing" })).await;
    transcript.add_answer("Failed at the gate", &read);

    let write = agent.write("a", "x").await;
    gate.write("a", "someone else's");
    transcript.add_answer("An undo whose target has changed", &agent.undo(&write).await);

    gate.break_log("new.kind = 'action.succeeded'").await;
    transcript.add_answer("Running", &agent.write("b", "x").await);
}

async fn add_stale_approvals(transcript: &mut Transcript) {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let approved_write = async |name: &str| {
        let action = agent.write(&format!("guarded/{name}"), "x").await;
        admin.approve(&action).await.assert_ok();
        action
    };

    let email = agent.propose_email("a").await;
    admin.approve(&email).await.assert_ok();
    transcript.add_answer("A commit with other arguments", &agent.commit_email(&email, "b").await);

    let write = approved_write("target").await;
    gate.write("guarded/target", "someone else's");
    transcript.add_answer("The target changed", &agent.commit(&write).await);

    let leaver = gate.enrol_confirmed(&admin, "leaver", PersonRole::Approver, &[]).await;
    let write = agent.write("guarded/approver", "x").await;
    leaver.approve(&write).await.assert_ok();
    gate.run("people revoke leaver").assert_ok();
    transcript.add_answer("The approver was revoked", &agent.commit(&write).await);

    let write = approved_write("policy").await;
    gate.change_policy(&admin, &format!("{POLICY}\n[roles.newcomer]\n")).await;
    transcript.add_answer("The policy changed", &agent.commit(&write).await);

    let write = approved_write("tool").await;
    let config = gate.folder.path().join("countersign.toml");
    let repointed = fs::read_to_string(&config).unwrap().replace("\"repo\"", "\"repo/guarded\"");
    fs::write(&config, repointed).unwrap();
    gate.restart().await;
    transcript.add_answer("The tool changed", &agent.commit(&write).await);

    let write = approved_write("freeze").await;
    gate.run("freeze").assert_ok();
    transcript.add_answer("A commit during a freeze", &agent.commit(&write).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn go_ahead_answers_on_postgres() {
    let schema = "CREATE TABLE small (n integer, id smallserial)";
    let policy = "roles.coder = { tools = ['crm_*'], write = ['table:*'] }";
    let shop = SqlFixture::new(Db::Postgres, schema, policy, "").await;
    let mut transcript = Transcript::default();
    let request = shop.propose("INSERT INTO small SELECT generate_series(1, 1000)").await;
    transcript.add_answer("Needs a go-ahead", &request);
    shop.admin.approve(&request).await.assert_ok();
    transcript.add_answer("The go-ahead is approved", &shop.agent.get_action(&request).await);
    transcript.add_answer("The go-ahead is committed", &shop.agent.commit(&request).await);
    let previewed = shop.agent.get_action(&request).await.assert_status("previewed");
    transcript.add_answer("The go-ahead afterwards", &previewed);
    insta::assert_snapshot!(transcript.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn hook_messages() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("claude-code");
    let mut transcript = Transcript::default();
    transcript.add_output("Denied", &host.hook("", host.shell("cat .env")).await);

    let unanswered = host.hook(" --timeout 5", host.shell("git push")).await;
    transcript.add_output("Nobody answers in time", &unanswered);
    fixture.admin.reject(&fixture.admin.first_waiting().await, "Not yet").await.assert_ok();
    transcript.add_output("Rejected", &host.hook("", host.shell("git push")).await);

    host.write("AGENTS.md", "one\n");
    let (stale, ()) = tokio::join!(host.hook("", host.edit("AGENTS.md")), async {
        let waiting = fixture.admin.first_waiting().await;
        host.write("AGENTS.md", "mine\none\n");
        fixture.admin.approve_from_page(waiting.id()).await.assert_ok();
    });
    transcript.add_output("The file changed after approval", &stale);

    let event = host.shell("echo hello");
    host.assert_allows(&event).await;
    let rewritten = host.after_event(&event, json!({ "tool_input": { "command": "rm a" } }));
    transcript.add_output("The host ran other input", &host.hook("", rewritten).await);
    transcript.add_output("A malformed event", &host.hook("", "{").await);

    for (case, url, token) in [
        ("A wrong token", fixture.gate.url.clone(), "csa_wrong"),
        ("No token", fixture.gate.url.clone(), ""),
        ("The gate is down", closed_url(), fixture.token.as_str()),
    ] {
        let mut host = host.clone();
        host.program = host.program.for_agent(&url, token);
        transcript.add_output(case, &host.hook(" --timeout 5", host.shell("ls")).await);
    }
    let text = transcript.0.replace(fixture.home.path().to_str().unwrap(), "HOME");
    insta::assert_snapshot!(text);
}

#[tokio::test(flavor = "multi_thread")]
async fn mcp_messages() {
    let gate = TestGate::with_upstream(Db::Sqlite, UPSTREAM_POLICY).await;
    let (_, admin) = gate.coder_and_admin().await;
    let client = gate.mcp("coder", McpVersion::Newer).await;
    let reply = json!({ "result": { "content": [{ "type": "text", "text": "Refunded." }] } });
    let refund =
        |amount: u32| client.call("up_refund", json!({ "amount": amount, "reply": reply }));
    let mut transcript = Transcript::default();

    transcript.add("An unknown tool", &client.send("purge", json!({})).await["error"].to_string());
    transcript
        .add_tool_result("Denied", &client.call("repo_read", json!({ "path": ".env" })).await);
    transcript.add_tool_result("Blocked", &client.call("up_refund", json!({})).await);
    transcript.add_tool_result("Succeeded", &refund(5).await);
    transcript.add_tool_result("A call that succeeded, sent again", &refund(5).await);

    transcript.add_tool_result("Needs approval", &refund(100).await);
    admin.reject(&admin.first_waiting().await, "Too much").await.assert_ok();
    transcript.add_tool_result("Rejected", &refund(100).await);

    refund(200).await;
    let feedback = json!({ "action": admin.first_waiting().await.id(), "feedback": "Refund half" });
    admin.post("/console/send_back", feedback).await.assert_ok();
    transcript.add_tool_result("Sent back", &refund(200).await);

    refund(300).await;
    admin.edit(&admin.first_waiting().await, &["50", &reply.to_string()]).await.assert_code(303);
    admin.approve_first().await;
    transcript.add_tool_result("Edited and approved", &refund(300).await);

    let crashed = client.call("up_refund", json!({ "amount": 6, "crash": true })).await;
    transcript.add_tool_result("The upstream server crashes", &crashed);
    insta::assert_snapshot!(transcript.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn api_problems() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    gate.prepend_config("max_pending = 2");
    gate.restart().await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mut transcript = Transcript::default();

    for (case, body) in [
        ("Malformed JSON", "{".to_owned()),
        ("A missing field", r#"{"args":{}}"#.to_owned()),
        ("A field of the wrong type", r#"{"tool":7,"args":{}}"#.to_owned()),
        ("A duplicate key", r#"{"tool":"a","args":{"to":1,"to":2}}"#.to_owned()),
        ("An inexact number", format!(r#"{{"tool":"a","args":{{"id":{}}}}}"#, "9".repeat(30))),
        ("A body that is too large", " ".repeat(9 << 20)),
    ] {
        let request = agent.request(Method::POST, "/v1/actions").body(body);
        transcript.add_problem(case, &Reply::fetch(request).await);
    }
    for (case, token) in [("No token", ""), ("A wrong token", "csa_wrong")] {
        transcript.add_problem(case, &Agent::new(&gate.url, token).propose_email("a").await);
    }

    let action = agent.propose_with_key("k", "send_email", json!({ "to": "a" })).await;
    for (case, path) in [
        ("An unknown endpoint", "/v1/nothing".to_owned()),
        ("A wrong method", "/v1/actions".to_owned()),
        ("An unknown action", "/v1/actions/0198c5a0-0000-7000-8000-000000000000".to_owned()),
        ("A negative wait", format!("/v1/actions/{}?wait=-1", action.id())),
    ] {
        transcript.add_problem(case, &Reply::fetch(agent.request(Method::GET, &path)).await);
    }
    let reused = agent.propose_with_key("k", "send_email", json!({ "to": "b" })).await;
    transcript.add_problem("A reused idempotency key", &reused);
    transcript.add_problem("An undo of an action that has not run", &agent.undo(&action).await);
    let contest = agent.post_to_action(&action, "contest", json!({ "reason": "Why not" })).await;
    transcript.add_problem("A contest with no rejection", &contest);
    admin.approve(&action).await.assert_ok();
    transcript.add_problem("A commit without the arguments", &agent.commit(&action).await);

    // The gate may count an agent's pending actions a moment late.
    let mut number = 0;
    let too_many = loop {
        number += 1;
        let reply = agent.propose_email(&number.to_string()).await;
        if reply.code != 200 || number == 1000 {
            break reply;
        }
    };
    transcript.add_problem("Too many pending actions", &too_many);

    gate.break_log("true").await;
    transcript.add_problem("The log cannot be written", &agent.write("a", "x").await);
    insta::assert_snapshot!(transcript.0);
}

#[test]
fn help() {
    let folder = tempfile::tempdir().unwrap();
    let mut transcript = Transcript::default();
    add_help(&mut transcript, &Program::at(folder.path()), "");
    insta::assert_snapshot!(transcript.0);
}

/// Adds the help of a command and of each of its subcommands. `command` is empty or ends in a space.
fn add_help(transcript: &mut Transcript, program: &Program, command: &str) {
    let help = program.run(&format!("{command}--help")).assert_ok().stdout;
    let lines: Vec<_> = help.lines().map(str::trim_end).collect();
    transcript.add(&format!("countersign {command}--help"), &lines.join("\n"));
    let listed = lines.iter().skip_while(|line| **line != "Commands:").skip(1);
    for line in listed.take_while(|line| !line.is_empty()) {
        // A line with a deeper indent continues the description above it.
        let name = line.strip_prefix("  ").unwrap().split(' ').next().unwrap();
        if !name.is_empty() && name != "help" {
            add_help(transcript, program, &format!("{command}{name} "));
        }
    }
}
