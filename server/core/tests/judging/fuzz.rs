//! No input makes a parser panic, overflow its stack or run away.

use std::sync::LazyLock;

use countersign_core::json;
use countersign_core::policy::{Platform, Policy};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::{POLICY, judge, load, seeded};

static LOADED: LazyLock<Policy> = LazyLock::new(|| load(POLICY));

const TOOLS: [(&str, &str); 5] = [
    ("coder", "shell"),
    ("billing", "sql"),
    ("coder", "fetch"),
    ("coder", "search"),
    ("desktop", "read"),
];

/// Real lines from `corpus`, with pieces cut out, repeated, and spliced in from others.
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
            prop_assert_ne!(judge(&LOADED, role, tool, &json!({ "it": text })).word(), "blocked");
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
    fn a_damaged_policy_loads_or_says_where(source in mutated(vec![POLICY.to_owned()])) {
        if let Err(mistake) = Policy::load(&source, &Platform::default()) {
            prop_assert!(source.is_char_boundary(mistake.offset) && !mistake.message.is_empty());
        }
    }
}

/// Any of these would take years if time grew exponentially, or crash if the stack did not hold.
/// The benchmark `decisions` measures how time grows on them.
#[test]
fn deep_and_long_input_is_judged_or_refused() {
    for line in include_str!("shapes.txt").lines().filter(|line| !line.starts_with("# ")) {
        let [role, tool, start, open, middle, close] = line.split('¦').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        for times in [40, 450, 20_000] {
            let text = format!("{start}{}{middle}{}", open.repeat(times), close.repeat(times))
                .replace('⏎', "\n");
            let verdict = judge(&LOADED, role, tool, &json!({ "it": text }));
            assert!(!middle.contains("rm ") || verdict.word() != "allowed", "{line} × {times}");
        }
    }
}
