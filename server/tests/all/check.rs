//! `countersign check`, and the presets.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Db, Program, TestGate};

const POLICY: &str = include_str!("cases/policy.toml");
const CALLS: &str = include_str!("cases/calls.jsonl");

fn in_cases() -> Program {
    Program::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/all/cases"))
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_case_gets_its_verdict() {
    assert_eq!(
        lines(&in_cases().run("check calls.jsonl").assert_ok().stdout).len(),
        CALLS.lines().count()
    );
}

/// The gate and `check` share one engine, so a verdict in CI is the verdict in production.
#[tokio::test(flavor = "multi_thread")]
async fn the_gate_gives_the_same_verdicts() {
    let gate = TestGate::with_policy(Db::Sqlite, POLICY).await;
    let verdicts = lines(&in_cases().run("check calls.jsonl").assert_ok().stdout);
    for (number, (call, verdict)) in lines(CALLS).iter().zip(verdicts).enumerate() {
        let agent = gate.agent(&format!("agent{number}"), call["role"].as_str().unwrap()).await;
        let answer = agent
            .post(
                "/v1/actions",
                json!({ "tool": call["tool"], "args": call["args"], "cwd": call["cwd"] }),
            )
            .await;
        let answer = answer
            .assert_status(&verdict["status"].as_str().unwrap().replace("allowed", "released"));
        // End the action, so that its hold does not block the next call.
        agent.post_to_action(&answer, "cancel", json!({})).await;
        agent.post_to_action(&answer, "outcome", json!({ "status": "succeeded" })).await;
    }
}

#[test]
fn a_verdict_has_the_documented_shape() {
    let call =
        br#"{"role":"coder","tool":"shell","args":{"command":"git push origin main"},"note":1}"#;
    assert_eq!(
        in_cases().run_with_input("check", call).assert_ok().stdout.trim(),
        r#"{"status":"needs_approval","class":"external","reason":null,"asks":["command:git push origin main"],"scopes":["once"],"why":"the default for class `external`"}"#
    );
}

#[test]
fn a_widened_role_fails_and_a_broken_policy_exits_2() {
    let folder = tempfile::tempdir().unwrap();
    let program = Program::at(folder.path());
    let check = |policy: String| {
        fs::write(folder.path().join("team.toml"), policy).unwrap();
        program.run_with_input("check --policy team.toml", CALLS.as_bytes())
    };
    let widened = check(POLICY.replace(r#"["path:PLAN.md"]"#, r#"["path:**"]"#));
    assert_eq!(
        widened.assert_fails_with(&[r#"stdin:1: expected status "denied", got "allowed""#]).code,
        1
    );

    fs::write(folder.path().join("team.toml"), POLICY.replace(r#"["sql"]"#, r#"["sqll"]"#))
        .unwrap();
    let misspelled = program
        .run("check --policy team.toml")
        .assert_fails_with(&["team.toml:", "did you mean `sql`?"]);
    assert_eq!((misspelled.code, misspelled.stdout.as_str()), (2, ""));
}

#[test]
fn a_malformed_line_fails_and_still_gets_a_line_of_output() {
    let good = CALLS.lines().next().unwrap();
    let input =
        [good, "{", "", r#"{"role":"coder"}"#, &good.replace("\"status\"", "\"stat\""), good]
            .join("\n");
    let output = in_cases().run_with_input("check -", input.as_bytes());
    let output = output.assert_fails_with(&[
        "stdin:2: malformed",
        "stdin:4: missing field `tool`",
        "stdin:5: a verdict has no `stat`",
    ]);
    assert_eq!((output.code, lines(&output.stdout).len()), (1, 5));
}

#[test]
fn files_saved_by_windows_editors_load() {
    let folder = tempfile::tempdir().unwrap();
    let expected = in_cases().run("check calls.jsonl").assert_ok().stdout;
    let windows = |text: &str| format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let encodings: [fn(String) -> Vec<u8>; 2] =
        [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for encode in encodings {
        fs::write(folder.path().join("policy.toml"), encode(windows(POLICY))).unwrap();
        fs::write(folder.path().join("calls.jsonl"), encode(windows(CALLS))).unwrap();
        assert_eq!(
            Program::at(folder.path()).run("check calls.jsonl").assert_ok().stdout,
            expected
        );
    }
    fs::write(folder.path().join("policy.toml"), b"\n# caf\xE9\n").unwrap();
    Program::at(folder.path())
        .run("check")
        .assert_fails_with(&["policy.toml:2:6", "save the file as UTF-8"]);
}

#[test]
fn each_preset_loads_clean_and_does_what_it_says() {
    let write = |path| ("repo_write", json!({ "path": path, "content": "" }));
    let mail = |to| ("send_email", json!({ "to": to, "subject": "", "body": "" }));
    for (preset, (tool, args), status) in [
        ("starter", write("src/a"), "allowed"),
        ("starter", write("config/a"), "needs_approval"),
        ("starter", mail("a@example.com"), "needs_approval"),
        ("starter", mail("b@other.test,a@example.com"), "denied"),
        ("regulated", ("repo_read", json!({ "path": "src/a" })), "allowed"),
        ("regulated", write("src/a"), "needs_approval"),
        ("regulated", ("sql", json!({ "query": "DELETE FROM leads" })), "needs_approval"),
        ("coding", ("Bash", json!({ "command": "git status" })), "allowed"),
        ("coding", ("Write", json!({ "file_path": "policy.toml" })), "denied"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let program = Program::at(folder.path());
        program.run(&format!("init --preset {preset}")).assert_ok();
        let call = json!({ "role": "coder", "tool": tool, "args": args, "root": folder.path(), "expect": { "status": status } });
        assert_eq!(
            program.run_with_input("check", call.to_string().as_bytes()).assert_ok().stderr,
            ""
        );
    }
}

#[test]
fn a_call_that_alone_is_over_a_budget_is_not_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let policy = "tools.pay.class = 'reversible_write'\nroles.a.tools = ['pay']\n\
        [[budgets]]\ntools = ['pay']\nsum = 'args.n'\nmax = 10\nwindow = '1h'";
    fs::write(folder.path().join("policy.toml"), policy).unwrap();
    let line = |(n, status)| {
        json!({ "role": "a", "tool": "pay", "args": { "n": n }, "expect": { "status": status } })
            .to_string()
    };
    let calls = [(10, "allowed"), (11, "needs_approval"), (-1, "blocked")].map(line).join("\n");
    Program::at(folder.path()).run_with_input("check", calls.as_bytes()).assert_ok();
}
