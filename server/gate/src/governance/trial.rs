//! Explains the verdict on a call that someone has typed.

use countersign_core::json;
use countersign_core::policy::{Call, Policy, Verdict};
use countersign_types::governing::Trial;
use countersign_types::words::span;

pub(super) fn explain(trial: &Trial, policy: &Policy) -> Vec<String> {
    let args = match json::parse(
        Some(trial.args.trim()).filter(|it| !it.is_empty()).unwrap_or("{}").as_bytes(),
    ) {
        Ok(args) => args,
        Err(cause) => return vec![format!("The arguments cannot be read: {cause}")],
    };
    let call =
        Call { owner: Some("its owner"), ..Call::new(trial.role.trim(), trial.tool.trim(), &args) };
    let (reading, verdict) = policy.judge(&call);
    let quoted = |names: &[String]| {
        names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    };
    let mut sentences = vec![match &verdict {
        Verdict::Allowed { why, .. } => format!("Allowed, by {why}"),
        Verdict::Ask(ask) => format!("Needs approval, because of {}", ask.why),
        Verdict::Denied(denial) => format!("Denied as `{}`: {}", denial.reason, denial.why),
        Verdict::Blocked { why, .. } => {
            format!("Blocked: {why}. A trial measures nothing, and looks nothing up")
        }
    }];
    if let Some(reading) = reading {
        let resources = Some(reading.resources()).filter(|it| !it.is_empty());
        let touches = resources
            .map_or("it names no resource".to_owned(), |it| format!("it touches {}", quoted(&it)));
        sentences.push(format!("Its class is `{}`, and {touches}", reading.class()));
    }
    sentences.extend(verdict.demands().iter().map(|it| match it.is_reviewer {
        true => format!("The machine reviewer `{}` may decide in place of a person", it.name),
        false => format!("The validator `{}` must pass it", it.name),
    }));
    if let Verdict::Ask(ask) = &verdict {
        sentences.extend(
            ask.quotas
                .iter()
                .map(|quota| format!("It needs {quota}, within {}", span(ask.answer_within))),
        );
        let scopes: Vec<_> = ask.scopes.iter().map(ToString::to_string).collect();
        let lasts = ask
            .scopes
            .iter()
            .any(|it| it.is_grant())
            .then(|| format!(", and a grant lasts {}", span(ask.grant_for)));
        sentences.push(format!(
            "The scopes on offer are {}{}",
            quoted(&scopes),
            lasts.unwrap_or_default()
        ));
    }
    sentences
}
