//! Keeps a call's secrets out of everything that is stored about it, and restores them for those
//! who may see them.

use countersign_core::json;
use countersign_core::policy::{Call, Verdict};
use countersign_core::secret::{REDACTED, Secrets};
use countersign_types::{ResourceKind, ResourceName};
use serde_json::Value;
use serde_json::value::RawValue;

use super::draft::EvaluatedCall;
use super::evaluate::Evaluation;
use crate::Caller;
use crate::masking::Masker;
use crate::pipeline::Pipeline;
use crate::tenants::TenantSnapshot;
use crate::vault::UnmaskedAction;

/// A call's arguments as the envelope binds them, together with the secrets that were taken out.
pub(super) struct MaskedCall {
    pub args: Box<RawValue>,
    pub marked: Secrets,
    pub masker: Masker,
}

/// Returns the secrets of a call: the arguments that the policy marks as secret, and any content
/// that a denied call meant to write to a forbidden path.
///
/// A command's text is also its resource name, so a command with such content is redacted in
/// `evaluation` too.
fn find_secrets(
    snapshot: &TenantSnapshot,
    call: &Call<'_>,
    evaluation: &mut Evaluation,
) -> Secrets {
    let Ok(policy) = &*snapshot.policy else { return Secrets::all_arguments(call.args) };
    let marked = policy.secret_pointers(call.tool);
    let Verdict::Denied(denial) = &mut evaluation.verdict else {
        return Secrets::extract(marked, call.args);
    };
    let content = policy.forbidden_content(call, denial);
    if !content.is_empty() {
        if denial.is_undetermined {
            // The usual reason quotes the part of the call that the gate could not follow.
            "the gate cannot tell what this call does".clone_into(&mut denial.why);
        }
        for name in evaluation.resources.iter_mut().chain(&mut denial.resource) {
            if let Some(command) = name.text_if(ResourceKind::Command) {
                let program = command.split(' ').next().filter(|word| !word.contains('='));
                let redacted = format!("{} {REDACTED}", program.unwrap_or(REDACTED));
                *name = ResourceName::new(ResourceKind::Command, &redacted);
            }
        }
    }
    Secrets::extract(&[&content, marked].concat(), call.args)
}

/// Redacts `secrets` wherever the texts of `evaluation` repeat them.
pub(super) fn redact_evaluation(secrets: &Secrets, evaluation: &mut Evaluation) {
    if secrets.is_empty() {
        return;
    }
    let redactor = secrets.redactor();
    let Evaluation { verdict, plan, title, brief, validation_plan, .. } = evaluation;
    match verdict {
        Verdict::Denied(denial) => redactor.redact(&mut denial.why),
        Verdict::Blocked { why, .. } => redactor.redact(why),
        Verdict::Allowed { .. } | Verdict::NeedsApproval(_) => {}
    }
    for validation in validation_plan.iter_mut().flat_map(|checks| &mut checks.completed) {
        validation
            .feedback
            .iter_mut()
            .chain(&mut validation.evidence)
            .for_each(|text| redactor.redact(text));
    }
    title.iter_mut().for_each(|title| redactor.redact(title));
    if let Some(brief) = brief {
        let lookup = brief.lookup.as_mut().map(|(_, result)| result);
        lookup
            .into_iter()
            .chain([&mut brief.facts])
            .for_each(|json| redactor.redact_json_text(json));
    }
    if let Some(plan) = plan {
        plan.preview.iter_mut().for_each(|preview| redactor.redact_preview(preview));
        let versions = std::mem::take(&mut plan.versions).into_iter().enumerate();
        plan.versions.extend(versions.map(|(number, (target, version))| {
            let mut shown = target.clone();
            redactor.redact(&mut shown);
            // Two targets may look the same once they are redacted. Number them, so that the
            // envelope still binds both.
            (if shown == target { shown } else { format!("{shown} ({number})") }, version)
        }));
    }
}

impl Pipeline {
    /// Redacts a call's secrets in its `evaluation`, and masks `sent_args`, the arguments that its
    /// envelope will bind. An undo has the secrets of the `undone` action.
    pub(super) fn mask_evaluation<'a>(
        &self,
        caller: &Caller,
        sent_args: &Value,
        undone: Option<&UnmaskedAction<'_>>,
        call: Call<'a>,
        mut evaluation: Evaluation,
    ) -> EvaluatedCall<'a> {
        let marked = match undone {
            Some(undone) => undone.marked.clone(),
            None => find_secrets(&caller.snapshot, &call, &mut evaluation),
        };
        redact_evaluation(&marked, &mut evaluation);
        let mut masked = self.mask_call(marked, sent_args);
        if let Some(undone) = undone {
            masked.masker.learn(&undone.redactions);
        }
        EvaluatedCall { call, evaluation, masked }
    }

    /// Replaces the `marked` secrets and any recognised credentials in `args` with placeholders.
    pub(super) fn mask_call(&self, marked: Secrets, args: &Value) -> MaskedCall {
        let mut masker = self.vault.masker(!marked.is_empty());
        let text = match marked.is_empty() {
            true => json::text(args),
            false => json::text(&self.vault.mask_marked(&marked, args)),
        };
        // Only the contents of strings change. If that made the JSON invalid, `null` would be
        // stored in its place.
        let masked = masker.mask_arguments(text.get());
        let args = masked.map_or(text, |masked| RawValue::from_string(masked).unwrap_or_default());
        MaskedCall { args, marked, masker }
    }
}
