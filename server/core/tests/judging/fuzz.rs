//! Checks that no input makes a parser panic, overflow its stack or take unbounded time.

use std::sync::LazyLock;

use countersign_core::json;
use countersign_core::policy::{Platform, Policy};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::{POLICY, evaluate, load, seeded};

static LOADED: LazyLock<Policy> = LazyLock::new(|| load(POLICY));

const TOOLS: [(&str, &str); 5] = [
    ("coder", "shell"),
    ("billing", "sql"),
    ("coder", "fetch"),
    ("coder", "search"),
    ("desktop", "read"),
];

/// Generates lines from `corpus` in which pieces are cut out, and noise or pieces of other lines
/// are inserted.
fn mutated(corpus: Vec<String>) -> impl Strategy<Value = String> {
    let noise = prop_oneof![
        select(corpus.clone()),
        "[ -~\n\t]{0,3}",
        "[$(){}\\[\\]<>'\"`\\\\#é]{1,3}",
        ".{0,2}"
    ];
    let edit = (any::<prop::sample::Index>(), 0..8_usize, noise, 0..40_usize);
    (select(corpus), prop::collection::vec(edit, 0..5)).prop_map(|(line, edits)| {
        let mut chars: Vec<_> = line.chars().collect();
        for (at, cut, noise, skip) in edits {
            let at = at.index(chars.len() + 1);
            let insert = noise.chars().skip(skip % (noise.len() / 2 + 1));
            chars.splice(at..chars.len().min(at + cut), insert);
        }
        chars.into_iter().collect()
    })
}

fn lines(table: &str) -> Vec<String> {
    table.lines().map(|line| line.replace('⏎', "\n")).collect()
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn any_resource_gets_a_verdict(
        text in mutated([include_str!("shell.txt"), include_str!("sql.txt"), include_str!("places.txt")].map(lines).concat()),
    ) {
        for (role, tool) in TOOLS {
            prop_assert_ne!(evaluate(&LOADED, role, tool, &json!({ "input": text })).as_str(), "blocked");
        }
    }

    #[test]
    fn json_that_is_accepted_means_the_same_to_another_parser(
        text in mutated(lines(r#"{"a":[1,-2.5e3,"\u00e9\n"],"b":{"c":null,"d":18446744073709551615}}"#)),
    ) {
        if let Ok(value) = json::parse(text.as_bytes()) {
            let rewritten = json::text(&value);
            prop_assert_eq!(&serde_json::from_str::<serde_json::Value>(rewritten.get()).unwrap(), &value);
            prop_assert!(text.contains("-0") || serde_json::from_str::<serde_json::Value>(&text).unwrap() == value);
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_damaged_policy_loads_or_reports_the_position(source in mutated(vec![POLICY.to_owned()])) {
        if let Err(diagnostic) = Policy::load(&source, &Platform::default()) {
            prop_assert!(source.is_char_boundary(diagnostic.offset) && !diagnostic.message.is_empty());
        }
    }
}

/// Each of these inputs would take years if the time grew exponentially, or would crash if the
/// stack were too small. The benchmark `decisions` measures how the time grows on them.
#[test]
fn deep_and_long_input_is_evaluated_or_refused() {
    for line in include_str!("shapes.txt").lines().filter(|line| !line.starts_with("# ")) {
        let [role, tool, start, open, middle, close] = line.split('¦').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        for times in [40, 450, 20_000] {
            let text = format!("{start}{}{middle}{}", open.repeat(times), close.repeat(times))
                .replace('⏎', "\n");
            let verdict = evaluate(&LOADED, role, tool, &json!({ "input": text }));
            assert!(!middle.contains("rm ") || verdict.as_str() != "allowed", "{line} × {times}");
        }
    }
}
