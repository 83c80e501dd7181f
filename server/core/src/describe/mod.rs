//! Describes actions in words. Answers, cards, notifications and exports all use these functions,
//! so that they agree.

mod status;

use countersign_types::format::format_count;
use countersign_types::{PreviewSource, ResourceKind};

pub use self::status::{cause_for_agent, reason, status, status_with_name, validator_feedback};
use crate::action::{Action, Proposal};
use crate::diagnostic::excerpt;
use crate::envelope::Envelope;

/// Returns the action's title. The gate writes the title if it measured the change. Otherwise the
/// title names the part of the call that is at issue.
pub fn title(action: &Action) -> String {
    let own = base_title(action);
    match action.envelope() {
        Envelope { undoes: Some(_), .. } => format!("Undo: {own}"),
        Envelope { contests: Some(_), .. } => format!("Overrule: {own}"),
        _ => own,
    }
}

fn base_title(action: &Action) -> String {
    let Proposal { envelope: Envelope { tool, resources, .. }, flagged_resources, preview, .. } =
        &*action.proposal;
    if let Some(measured) = preview.as_ref().and_then(|preview| preview.title.as_ref()) {
        return excerpt(measured);
    }
    let names = if flagged_resources.is_empty() { resources } else { flagged_resources };
    let lead = match names.first() {
        None => format!("Call {tool}"),
        Some(name) if name.is(ResourceKind::Command) => format!("Run {}", name.text()),
        Some(name) => format!("Call {tool} on {}", name.text()),
    };
    match names.len() {
        0 | 1 => excerpt(&lead),
        all => format!("{}, and {} more", excerpt(&lead), all - 1),
    }
}

/// Returns the size of the change in words, such as "3 rows", if the gate measured it.
pub fn measured_size(action: &Action) -> Option<String> {
    let preview = action
        .proposal
        .preview
        .as_ref()
        .filter(|preview| preview.source == PreviewSource::Measured)?;
    preview.count.as_ref().map(|count| format_count(count.number, &count.unit))
}

/// Describes whose approval the action needs.
pub fn requirements(action: &Action) -> String {
    let requirements: Vec<_> = action.requirements().iter().map(ToString::to_string).collect();
    requirements.join(", and ")
}

/// Returns everyone who approved the action: its signers, the signers of its grants, and machine
/// reviewers, which are named as such.
pub fn approvers(action: &Action) -> Vec<String> {
    let granters = action
        .steps()
        .flat_map(|step| &step.detail.granted_by)
        .map(|name| format!("{name}, by a grant"));
    action
        .signed_by()
        .map(str::to_owned)
        .chain(granters)
        .chain(action.reviewers().map(ToString::to_string))
        .collect()
}

/// Returns the names of the validators that the action's signers overruled, if any.
pub fn overruled_validators(action: &Action) -> Option<String> {
    action.find_latest(|detail| {
        Some(detail.overruled.join(" and ")).filter(|names| !names.is_empty())
    })
}

/// Returns each validator's name with its verdict.
pub fn validator_verdicts(action: &Action) -> impl Iterator<Item = String> {
    action
        .proposal
        .validations
        .iter()
        .map(|validation| format!("{validation}: {}", validation.verdict))
}
