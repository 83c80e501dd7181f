//! Checks the calls in the `.txt` files next to this one, one call per line, against their expected
//! verdicts.
//!
//! `== role tool [argument]` starts a group, and `= status [class or reason]` sets what the
//! following lines expect. `⏎` stands for a line feed.

use countersign_core::policy::{Call, Evidence, OfflineEvaluation, Verdict};
use countersign_types::{ResourceName, Scope};
use serde_json::json;

use crate::{POLICY, evaluate, load};

fn check(policy: &str, table: &str) {
    let policy = load(policy);
    let (mut role, mut tool, mut key, mut expected) = ("", "", "", Vec::new());
    let (mut wrong, mut checked) = (Vec::new(), 0);
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        if let Some(group) = line.strip_prefix("== ") {
            let mut words = group.split(' ');
            [role, tool, key] =
                [words.next().unwrap(), words.next().unwrap(), words.next().unwrap_or("input")];
        } else if let Some(words) = line.strip_prefix("= ") {
            expected = words.split(' ').collect();
        } else {
            let args = json!({ key: line.replace('⏎', "\n") });
            let call = Call { root: Some("/w/app"), ..Call::new(role, tool, &args) };
            let OfflineEvaluation { analysis, decision } =
                policy.evaluate_offline(&call, &Evidence::default());
            let verdict = decision.verdict;
            let class = analysis.map(|analysis| analysis.class().as_str());
            let found =
                [Some(verdict.as_str()), class, verdict.reason().map(|reason| reason.as_str())];
            if !expected.iter().all(|word| found.contains(&Some(*word))) {
                wrong.push(format!(
                    "{line}\n    expected {expected:?}, got {found:?}: {}",
                    verdict.why()
                ));
            }
            checked += 1;
        }
    }
    assert!(checked > 0 && wrong.is_empty(), "{} of {checked}:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn shell_commands() {
    check(POLICY, include_str!("shell.txt"));
}

#[test]
fn sql_statements() {
    check(POLICY, include_str!("sql.txt"));
}

#[test]
fn paths_and_urls() {
    check(POLICY, include_str!("places.txt"));
}

#[test]
fn the_coding_preset() {
    let preset = include_str!("../../../presets/coding.toml");
    assert_eq!(load(preset).warnings, []);
    check(preset, include_str!("coding.txt"));
}

#[test]
fn an_approval_request_names_what_a_grant_would_cover() {
    use Scope::{Call, Once, Resource};
    let policy = load(POLICY);
    let repeatable = &[Once, Call, Resource][..];
    for (role, tool, text, asks, scopes) in [
        (
            "coder",
            "shell",
            "git status && git push origin main 2>&1 | tail",
            &["command:git push origin main"][..],
            &[Once][..],
        ),
        (
            "coder",
            "shell",
            "rm src/a; timeout 5 rm 'src/a b'",
            &["command:rm src/a", "command:rm 'src/a b'"],
            repeatable,
        ),
        ("coder", "shell", "cd src && rm -r build", &["command:rm -r build (in src)"], repeatable),
        ("coder", "shell", "python3 tool.py", &["command:python3 tool.py"], repeatable),
        ("coder", "shell", "echo 1 | python3", &["command:python3"], &[Once]),
        ("coder", "shell", "rm src/*.o", &["command:rm src/*.o"], &[Once]),
        ("coder", "shell", "cat $FILE", &["command:cat $FILE"], &[Once]),
        (
            "billing",
            "sql",
            "DELETE FROM invoices WHERE id IN (SELECT id FROM leads)",
            &["table:invoices"],
            repeatable,
        ),
    ] {
        let Verdict::NeedsApproval(ask) = evaluate(&policy, role, tool, &json!({ "input": text }))
        else {
            panic!("{text}")
        };
        assert_eq!(
            (ask.resources.iter().map(ResourceName::as_str).collect::<Vec<_>>(), &*ask.scopes),
            (asks.to_vec(), scopes)
        );
    }
}

#[test]
fn a_forbidden_url_is_denied_in_every_spelling() {
    let policy = load(&POLICY.replace("run = [\"*\"]", "otherwise = 'ask'"));
    for url in ["https://10.9.9.9:8080/a", "http://0x0a090909/", "http://[::ffff:10.9.9.9]/"] {
        assert_eq!(
            evaluate(&policy, "coder", "fetch", &json!({ "input": url })).as_str(),
            "denied",
            "{url}"
        );
    }
}

#[test]
fn resources_are_found_through_pointers_and_lists() {
    let policy = load(
        "[tools.copy]\nclass = 'read'\nresources = { '/files/from' = 'path', id = 'name?' }\n\
         [roles.r]\ntools = ['copy']\nread = ['path:src/**', 'name:9007199254740995']",
    );
    for (args, word) in [
        (json!({ "files": [{ "from": "src/a" }, { "from": ["src/b"] }] }), "allowed"),
        (json!({ "files": [{ "from": "src/a" }, { "from": ["src/b", "c"] }] }), "denied"),
        (json!({ "files": [{ "from": "src/a" }, {}] }), "denied"),
        (json!({ "files": { "from": "src/a", "FROM": "c" } }), "denied"),
        (json!({ "files": [], "id": 9_007_199_254_740_995_u64 }), "allowed"),
        (json!({ "files": [], "id": 9_007_199_254_740_996_u64 }), "denied"),
    ] {
        assert_eq!(evaluate(&policy, "r", "copy", &args).as_str(), word, "{args}");
    }
}
