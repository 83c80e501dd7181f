//! Tests which rule a decision names, how denials are worded, and what evidence changes.

use countersign_core::policy::{BudgetEvidence, Call, Decision, Evidence, RuleId};
use countersign_types::Class;
use serde_json::{Value, json};

use super::load;

const POLICY: &str = r#"
[tools]
read = { class = "read", resources = { path = "file" } }
write = { class = "reversible_write", resources = { path = "file" } }
shell = { class = "read", resources = { command = "command" } }
pay = { class = "external", facts = { cents = "args.amount * 100" } }
mail = { class = "external" }
keys = { class = "credential" }

[roles.coder]
tools = ["*"]
read = ["path:**"]
write = ["path:src/**"]
run = ["git"]
never = ["path:.env", "command:git push"]

[roles.reader]
tools = ["write"]
write = ["path:**"]
read_only = true

[[routes]]
name = "generated"
touches = ["path:src/generated/**"]
control = "deny"

[[routes]]
name = "small payments"
tools = ["pay"]
when = "facts.cents <= 5000"
control = "allow"

[[budgets]]
name = "daily"
tools = ["pay"]
sum = "args.amount"
max = 20
window = "24h"
"#;

fn decide(role: &str, tool: &str, args: &Value, evidence: &Evidence) -> Decision {
    let call = Call { root: Some("/w"), ..Call::new(role, tool, args) };
    load(POLICY).evaluate_offline(&call, evidence).decision
}

#[test]
fn a_denial_names_its_rule_and_the_role_verb_and_resource() {
    let lists = || RuleId::RoleLists { role: "coder".to_owned() };
    let never =
        |pattern: &str| RuleId::Never { role: "coder".to_owned(), pattern: pattern.to_owned() };
    let cases = [
        (
            "coder",
            "read",
            json!({ "path": ".env" }),
            never("path:.env"),
            "role `coder` may not read `path:.env`: the role's `never` list has `path:.env`",
        ),
        (
            "coder",
            "shell",
            json!({ "command": "git push origin" }),
            never("command:git push"),
            "role `coder` may not run this `git` command: the role's `never` list has `command:git push`",
        ),
        (
            "coder",
            "write",
            json!({ "path": "README.md" }),
            lists(),
            "role `coder` may not write `path:README.md`: the role's `write` list does not cover it",
        ),
        (
            "coder",
            "write",
            json!({ "path": "x".repeat(250) }),
            lists(),
            "role `coder` may not write this path: the role's `write` list does not cover it",
        ),
        (
            "coder",
            "write",
            json!({ "path": "src/generated/a.rs" }),
            RuleId::Route("generated".to_owned()),
            "role `coder` may not write `path:src/generated/a.rs`: route `generated` denies it",
        ),
        (
            "coder",
            "keys",
            json!({}),
            RuleId::ClassDefault(Class::Credential),
            "role `coder` may not make this call: the class `credential` is denied",
        ),
        (
            "reader",
            "write",
            json!({ "path": "a.rs" }),
            RuleId::ReadOnly { role: "reader".to_owned() },
            "role `reader` may not write `path:a.rs`: the role is read-only",
        ),
        (
            "reader",
            "mail",
            json!({}),
            RuleId::ToolAccess,
            "role `reader` may not call `mail`: the role's `tools` list does not cover it",
        ),
    ];
    for (role, tool, args, rule, why) in cases {
        let Decision { verdict, rule: found, .. } = decide(role, tool, &args, &Evidence::default());
        assert_eq!((verdict.as_str(), found, verdict.why()), ("denied", rule, why));
    }
}

#[test]
fn other_decisions_name_their_rule_too() {
    let outcome = |tool, args| {
        let decision = decide("coder", tool, &args, &Evidence::default());
        (decision.verdict.as_str(), decision.rule)
    };
    assert_eq!(
        outcome("read", json!({ "path": "a.rs" })),
        ("allowed", RuleId::RoleLists { role: "coder".to_owned() })
    );
    assert_eq!(
        outcome("pay", json!({ "amount": 5 })),
        ("allowed", RuleId::Route("small payments".to_owned()))
    );
    assert_eq!(
        outcome("mail", json!({})),
        ("needs_approval", RuleId::ClassDefault(Class::External))
    );
    assert_eq!(outcome("pay", json!({})), ("blocked", RuleId::Facts));
}

#[test]
fn evidence_can_make_an_allowed_call_need_approval() {
    let pay = |amount, evidence| decide("coder", "pay", &json!({ "amount": amount }), &evidence);
    let with_budgets = |budgets| Evidence { budgets, ..Evidence::default() };

    let unchecked = pay(30, with_budgets(BudgetEvidence::CheckedOnWrite));
    assert_eq!((unchecked.verdict.as_str(), unchecked.charges.len()), ("allowed", 1));
    for (amount, budgets) in [(30, BudgetEvidence::Unspent), (5, BudgetEvidence::Exceeded(0))] {
        let decision = pay(amount, with_budgets(budgets));
        assert_eq!(decision.verdict.as_str(), "needs_approval");
        assert!(matches!(decision.rule, RuleId::Budget(_)), "{decision:?}");
    }

    let reason = Some("a reason".to_owned());
    let forced = pay(5, Evidence { forced_approval_reason: reason, ..Evidence::default() });
    assert_eq!((forced.verdict.why(), &forced.rule), ("a reason", &RuleId::ForcedApproval));
}
