//! Explains the verdict on a call that a person has typed into "Try a call" on the policy page.

use countersign_core::json;
use countersign_core::policy::{Call, Evidence, OfflineEvaluation, Policy, Verdict};
use countersign_types::format::format_duration;
use countersign_types::policy_editor::TrialCall;

/// Returns sentences that explain the verdict of `policy` on a typed call.
pub(super) fn explain_verdict(trial: &TrialCall, policy: &Policy) -> Vec<String> {
    let typed_args = if trial.args.trim().is_empty() { "{}" } else { trial.args.trim() };
    let args = match json::parse(typed_args.as_bytes()) {
        Ok(args) => args,
        Err(cause) => return vec![format!("The arguments cannot be read: {cause}")],
    };
    let call =
        Call { owner: Some("its owner"), ..Call::new(trial.role.trim(), trial.tool.trim(), &args) };
    let OfflineEvaluation { analysis, decision } =
        policy.evaluate_offline(&call, &Evidence::default());
    let verdict = decision.verdict;
    let quoted = |names: &[String]| {
        names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    };
    let mut sentences = vec![match &verdict {
        Verdict::Allowed { why, .. } => format!("Allowed, by {why}"),
        Verdict::NeedsApproval(ask) => format!("Needs approval, because of {}", ask.why),
        Verdict::Denied(denial) => format!("Denied as `{}`: {}", denial.reason, denial.why),
        Verdict::Blocked { why, .. } => {
            format!(
                "Blocked: {why}. A call that is tried here is not measured, and its lookups are not run"
            )
        }
    }];
    if let Some(analysis) = analysis {
        let resources: Vec<_> = analysis.resources().into_iter().map(String::from).collect();
        let touches = if resources.is_empty() {
            "it names no resource".to_owned()
        } else {
            format!("it touches {}", quoted(&resources))
        };
        sentences.push(format!("The call's class is `{}`, and {touches}", analysis.class()));
    }
    sentences.extend(verdict.validators().iter().map(|validator| {
        if validator.is_reviewer {
            format!("The machine reviewer `{}` may decide in place of a person", validator.name)
        } else {
            format!("The validator `{}` must pass the call", validator.name)
        }
    }));
    if let Verdict::NeedsApproval(ask) = &verdict {
        sentences.extend(ask.requirements.iter().map(|requirement| {
            format!("The call needs {requirement}, within {}", format_duration(ask.answer_within))
        }));
        let scopes: Vec<_> = ask.scopes.iter().map(ToString::to_string).collect();
        let lasts = ask
            .scopes
            .iter()
            .any(|scope| scope.is_grant())
            .then(|| format!(", and a grant lasts {}", format_duration(ask.grant_for)));
        sentences.push(format!(
            "The scopes on offer are {}{}",
            quoted(&scopes),
            lasts.unwrap_or_default()
        ));
    }
    sentences
}
