//! Tests who must approve the other ways of changing what a route protects.

use std::collections::BTreeMap;

use countersign_core::policy::{
    BuiltInTool, Call, ConnectorInfo, ConnectorTools, Evidence, Platform, Policy, Verdict,
    edit_to_allow,
};
use countersign_core::resource::NormalizedPath;
use countersign_types::{Class, Scope};
use serde_json::{Value, json};

const BASE_POLICY: &str = "[tools]
shell = { class = 'read', resources = { path = 'command' } }
sql = { class = 'read', resources = { path = 'sql' } }
read = { class = 'read', resources = { path = 'file' } }
write = { class = 'reversible_write', resources = { path = 'file' } }
edit = { class = 'reversible_write', resources = { path = 'file' } }
delete = { class = 'irreversible_write', resources = { path = 'path' } }
mail = { class = 'external', resources = { path = 'name' } }
[roles]
coder = { tools = ['*'], write = ['path:/**', 'name:*', 'table:*'], run = ['*'], otherwise = 'ask' }
other = { tools = ['*'], write = ['path:/**'] }
";

/// Returns whose approval a call needs: `nobody`, `anyone`, or the route's `two` people. For a call
/// that is refused, returns the verdict.
fn required_approvers(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Allowed { .. } => "nobody",
        Verdict::NeedsApproval(ask)
            if ask.requirements.iter().any(|requirement| requirement.quorum == 2) =>
        {
            "two"
        }
        Verdict::NeedsApproval(_) => "anyone",
        verdict => verdict.as_str(),
    }
}

/// Loads a policy with the connectors `repo` and `docs`, each of which writes in a folder of its
/// own name.
fn load(source: &str) -> Policy {
    let offer = |name: &str| {
        let write = BuiltInTool::with_string_arguments(
            "write",
            Class::ReversibleWrite,
            &[("path", Some("file"))],
            "",
        );
        let (root, tools) = (
            NormalizedPath::absolute(&format!("/w/{name}")),
            ConnectorTools::BuiltIn([write].into()),
        );
        (name.to_owned(), ConnectorInfo { target: name.to_owned(), root, tools })
    };
    let connectors = BTreeMap::from(["repo", "docs"].map(offer));
    Policy::load(source, &Platform { connectors, ..Platform::default() }).unwrap()
}

fn source(route: &str) -> String {
    let control = if route.contains("control") { "" } else { "control = 'approve'\n" };
    format!(
        "{BASE_POLICY}[[routes]]\nname = 'r'\nquorum = 2\n{control}{}",
        route.replace("; ", "\n")
    )
}

fn evaluate(policy: &Policy, role: &str, call: &str) -> Verdict {
    let (tool, path) = call.split_once(' ').unwrap();
    let args: Value = json!({ "path": path });
    policy
        .evaluate_offline(
            &Call { root: Some("/w"), ..Call::new(role, tool, &args) },
            &Evidence::default(),
        )
        .decision
        .verdict
}

#[track_caller]
fn check(route: &str, expected: &[(&str, &str)]) {
    let policy = load(&source(route));
    let found = expected
        .iter()
        .map(|(call, _)| (*call, required_approvers(&evaluate(&policy, "coder", call))));
    assert_eq!(Vec::from_iter(found), expected, "{route}");
}

#[test]
fn a_route_on_edits_applies_to_every_other_way_to_change_the_file() {
    for tests in ["classes = ['reversible_write']", "tools = ['write']"] {
        check(
            &format!("{tests}; touches = ['path:config/**']"),
            &[
                ("write config/a", "two"),
                ("edit config/a", "two"),
                ("delete config/a", "two"),
                ("delete .", "two"),
                ("shell echo > config/a", "two"),
                ("shell rm config/a", "two"),
                ("shell rm -r conf*", "two"),
                ("shell mv config old", "two"),
                ("shell git checkout config/a", "two"),
                ("shell curl -o config/a https://a.test", "two"),
                // These calls may change any file.
                ("shell python3 fix.py", "two"),
                ("shell git reset --hard", "two"),
                ("unknown a", "two"),
                ("read config/a", "nobody"),
                (
                    "shell cp config/a b",
                    if tests.starts_with("classes") { "two" } else { "nobody" },
                ),
                ("edit src/a", "nobody"),
                ("delete src/a", "anyone"),
                ("shell rm src/a", "anyone"),
                ("shell git push", "anyone"),
                ("mail config/a", "anyone"),
            ],
        );
    }
}

#[test]
fn a_route_does_not_extend_to_what_is_less_risky_or_elsewhere() {
    check(
        "tools = ['delete']; touches = ['path:config/**']",
        &[("shell rm config/a", "two"), ("write config/a", "nobody")],
    );
    check(
        "tools = ['repo_write']; touches = ['path:config/**']",
        &[("shell rm repo/config/a", "two"), ("docs_write config/a", "nobody")],
    );
    check(
        "tools = ['repo_write']",
        &[("delete repo/a", "two"), ("delete docs/a", "anyone"), ("docs_write a", "nobody")],
    );
    check("tools = ['shell']", &[("write a", "nobody")]);
    check("tools = ['mail']", &[("delete a", "anyone"), ("shell python3 a.py", "anyone")]);
    check(
        "classes = ['reversible_write']",
        &[("delete a", "two"), ("sql DELETE FROM a", "two"), ("mail a", "anyone")],
    );
    check(
        "tools = ['write']; touches = ['path:config/**']; except = ['path:config/free']",
        &[("delete config/free", "anyone"), ("shell rm config/free", "anyone")],
    );
}

#[test]
fn a_route_on_reads_or_tables_extends_too() {
    check(
        "tools = ['read']; touches = ['path:private/**']",
        &[("shell cat private/a", "two"), ("shell mv private/a b", "two"), ("read b", "nobody")],
    );
    check(
        "classes = ['reversible_write']; touches = ['table:ledger']",
        &[
            ("sql DROP TABLE ledger", "two"),
            ("sql SELECT wipe()", "two"),
            ("sql SELECT * FROM ledger", "nobody"),
            ("sql DELETE FROM notes", "anyone"),
        ],
    );
}

#[test]
fn a_condition_on_an_edit_does_not_exempt_a_deletion() {
    let route =
        |when: &str| format!("tools = ['write']; touches = ['path:config/**']; when = \"{when}\"");
    check(&route("count > 200"), &[("delete config/a", "two"), ("edit config/a", "two")]);
    check(
        &route("has(args.content)"),
        &[("delete config/a", "two"), ("edit config/a", "nobody"), ("write config/a", "nobody")],
    );
    check(&route("role == 'other' && count > 200"), &[("delete config/a", "anyone")]);
}

#[test]
fn what_may_not_be_edited_may_not_be_deleted() {
    check(
        "control = 'deny'; classes = ['reversible_write']; touches = ['path:config/**']",
        &[
            ("delete config/a", "denied"),
            ("shell rm config/a", "denied"),
            ("read config/a", "nobody"),
        ],
    );
    check("control = 'deny'; tools = ['write']", &[("edit a", "nobody"), ("delete a", "anyone")]);
}

#[test]
fn a_route_gives_no_wider_terms_to_a_call_that_it_only_extends_to() {
    let route = "tools = ['write']; touches = ['path:a']; scopes = ['call', 'run']; commit_within = '1d'; \
        answer_within = '1m'; reviewer = 'machine'\n[validators.machine]\nrequire = 'true'\nfeedback = ''";
    let Verdict::NeedsApproval(ask) = evaluate(&load(&source(route)), "coder", "delete a") else {
        panic!()
    };
    assert_eq!(ask.scopes, [Scope::Once, Scope::Call]);
    assert_eq!((ask.commit_within.as_secs(), ask.answer_within.as_secs()), (600, 60));
    assert_eq!(ask.validators, []);
}

#[test]
fn the_scope_policy_exempts_only_the_role_and_tool_that_asked() {
    let mut source = source("touches = ['path:config/**']");
    for call in ["write config/a", "write config/b"] {
        let Verdict::NeedsApproval(ask) = evaluate(&load(&source), "coder", call) else { panic!() };
        source = edit_to_allow(&source, "coder", "write", &ask.needs).unwrap();
    }
    let policy = load(&source);
    for (role, call, expected) in [
        ("coder", "write config/a", "nobody"),
        ("coder", "write config/b", "nobody"),
        ("coder", "write config/c", "two"),
        ("coder", "delete config/a", "two"),
        ("other", "write config/a", "two"),
    ] {
        assert_eq!(required_approvers(&evaluate(&policy, role, call)), expected, "{role} {call}");
    }
}
