//! Tests that a policy which does not load says where and why, and that a rule which can never
//! match is reported.

use countersign_core::policy::{Evidence, Platform, Policy};

use crate::load;

const TOOLS: &str = "[tools.write_file]\nclass = 'reversible_write'\nresources = { path = 'path' }\n\
    [tools.refund]\nclass = 'external'\n[roles.other]\ntools = ['refund']\n";
const ROLE: &str = "[roles.coder]\ntools = ['write_file']\n";
const ROUTE: &str = "[[routes]]\nname = 'r'\ncontrol = 'approve'\n";

#[test]
fn a_diagnostic_names_its_line_and_the_likely_fix() {
    for (start, last_line, words) in [
        ("[roles.coder]\n", "tools = ['write_fle']", "did you mean `write_file`?"),
        ("[roles.coder]\n", "tools = 'write_file'", "in brackets"),
        (ROLE, "nevr = []", "did you mean `never`?"),
        (ROLE, "otherwise = 'asks'", "did you mean `ask`?"),
        (ROLE, "never = ['keys/**']", "`path:keys/**`"),
        (ROLE, "never = ['paht:keys']", "did you mean `path:keys`?"),
        (ROLE, "never = ['path: keys']", "no space"),
        (ROLE, "never = ['path:$HOME/.ssh']", "write `~`"),
        (ROLE, "never = ['path:{a,b']", "unclosed"),
        (ROLE, "read = ['https://docs.test/**']", "`url:https://docs.test/**`"),
        (ROLE, "read = ['url:docs.test']", "`url:https://docs.test`"),
        (ROLE, "read = ['command:ls']", "in `run`"),
        (ROLE, "root = 'app'", "not an absolute path"),
        (ROLE, "root = \"E:\\work\"", "single quotes"),
        (ROLE, "starts = ['otehr']", "did you mean `other`?"),
        (ROUTE, "tools = ['refnd*']", "did you mean `refund`?"),
        (ROUTE, "roles = ['othr']", "did you mean `other`?"),
        (ROUTE, "classes = ['extrnal']", "did you mean `external`?"),
        (ROUTE, "when = 'amount > 5'", "`args.amount`"),
        (ROUTE, "when = 'arg.amount > 5'", "did you mean `args`?"),
        (ROUTE, "when = 'args.amount > 5 and true'", "does not parse"),
        (ROUTE, "when = \"args.a.startswith('x')\"", "did you mean `startsWith`?"),
        (ROLE, "read = ['path:{src/a,docs}/**']", "braces cannot contain `/`"),
        (ROUTE, "answer_within = '60'", "\"10m\""),
        (ROUTE, "approvers = ['team:a']", "`group:NAME`"),
        (ROUTE, "validator = ['limits']", "did you mean `validators`"),
        ("[tools.a]\n", "resources = { p = 'pth' }", "did you mean `path`?"),
        ("[tools.a]\n", "schema = { properties.a = { maximun = 1 } }", "did you mean `maximum`?"),
        ("[tools.a]\n", "schema = { type = 'strin' }", "not valid"),
        ("[commands]\n", "make = 'reed'", "did you mean `read`?"),
        ("[commands]\n", "render = { operands = 'inptu' }", "did you mean `input`?"),
        ("", "[[budgets]]", "missing field `tools`"),
    ] {
        let source = format!("{TOOLS}{start}{last_line}");
        let report =
            Policy::load(&source, &Platform::default()).unwrap_err().render("policy.toml", &source);
        let position = format!("policy.toml:{}:", source.lines().count());
        assert!(report.starts_with(&position) && report.contains(words), "{last_line}: {report}");
    }
}

#[test]
fn a_rule_that_can_never_match_is_reported() {
    for (start, rule, words) in [
        ("[roles.coder]\n", "tools = ['mail_*']", "names no tool"),
        (ROLE, "read = ['table:leads']", "has a `table`"),
        (ROLE, "run = ['ls']", "has a `command`"),
        (
            ROLE,
            "write = ['path:keys/a/**']\nnever = ['path:keys/**']",
            "`never` list has `path:keys/**`",
        ),
        (ROUTE, "tools = ['write_file']\nroles = ['other']", "any of the route's tools"),
        (ROUTE, "tools = ['refund']\nclasses = ['read']", "any of the route's classes"),
        (ROUTE, "tools = ['refund']\ntouches = ['path:**']", "has a `path`"),
        ("[tools.a]\n[roles.coder]\n", "tools = ['a']", "has no class"),
    ] {
        let warnings = load(&format!("{TOOLS}{start}{rule}")).warnings;
        assert!(matches!(&*warnings, [one] if one.message.contains(words)), "{rule}: {warnings:?}");
    }
    let valid = format!(
        "{TOOLS}{ROLE}write = ['path:**']\nnever = ['path:keys/**', 'path:**/.env']\n{ROUTE}"
    );
    assert_eq!(load(&valid).warnings, []);
}

#[test]
fn common_conditions_load_and_match() {
    let args = serde_json::json!({ "to": "a@example.com", "items": [{ "n": 2 }], "amount": 2.5, "id": u64::MAX });
    for when in [
        "args.to.endsWith('.com') && args.to.startsWith('a') && args.to.contains('@') && args.to.matches('^a@')",
        "size(args.items) == 1 && args.items.all(item, item.n + 1 == 3) && !has(args.bcc)",
        "args.amount > 2 && int(args.amount) == 2 && string(2) == '2' && double(2) < args.amount && args.id > 0",
        "role in ['other'] && root == '/w/app' && type(args.to) == string",
    ] {
        let policy =
            load(&format!("{TOOLS}[[routes]]\nname = 'r'\ncontrol = 'allow'\nwhen = \"{when}\""));
        let verdict = crate::evaluate(&policy, "other", "refund", &args);
        assert_eq!(verdict.as_str(), "allowed", "{when}: {}", verdict.why());
    }
}

#[test]
fn facts_are_computed_offline_from_a_given_lookup() {
    use countersign_core::policy::{Call, ConnectorInfo, ConnectorTools};
    use serde_json::json;

    let offer =
        ConnectorInfo { target: String::new(), root: None, tools: ConnectorTools::Upstream(None) };
    let platform =
        Platform { connectors: [("air".to_owned(), offer)].into(), ..Platform::default() };
    let load = |more: &str| {
        let start = "roles.a.tools = ['*']\n[[routes]]\nname = 'r'\ncontrol = 'allow'\nwhen = 'facts.due < 1'\n\
            [tools]\nair_get.class = 'read'\nown.class = 'read'\n[tools.air_cancel]\nclass = 'external'\n";
        Policy::load(&format!("{start}{more}"), &platform)
    };
    let policy =
        load("lookup = { tool = 'air_get' }\nfacts.due = 'lookup.paid.sum() - double(args.fee)'")
            .unwrap();
    let verdict = |lookup: Option<serde_json::Value>| {
        let args = json!({ "fee": 1 });
        let evidence = Evidence { lookup, ..Evidence::default() };
        policy
            .evaluate_offline(&Call::new("a", "air_cancel", &args), &evidence)
            .decision
            .verdict
            .as_str()
    };
    let lookups = [
        Some(json!({ "paid": [1, 0.5] })),
        Some(json!({ "paid": [1, 1.5] })),
        Some(json!({ "paid": ["1"] })),
        None,
    ];
    assert_eq!(lookups.map(verdict), ["allowed", "needs_approval", "blocked", "blocked"]);

    for (wrong, words) in [
        ("lookup = { tool = 'air_cancel' }", "cannot serve as a lookup"),
        ("lookup = { tool = 'own' }", "cannot serve as a lookup"),
        ("facts.due = 'lookup.total'", "unknown variable `lookup`"),
        ("title = 'Cancel {args.id'", "is not closed"),
        ("title = 'Cancel {id}'", "unknown variable `id`"),
        ("preview = { file = 'path', content = 'text' }", "cannot have this `preview`"),
    ] {
        assert!(load(wrong).unwrap_err().message.contains(words), "{wrong}");
    }
}
