//! Builds the views of actions that the web app shows.

mod card;
mod status;

use countersign_core::action::{Action, Proposal};
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::Envelope;
use countersign_types::format::format_count;
use countersign_types::view::{Field, Person};
use countersign_types::{ActionId, PreviewSource};
use serde_json::Value;

pub(crate) use self::status::card_status;
use crate::{Error, Gate, Result};

impl Gate {
    /// Loads an action for `viewer`. A person sees only their own tenant's actions, and sees none
    /// until an admin has confirmed them.
    pub(crate) async fn load_for_viewer(&self, viewer: &Person, id: ActionId) -> Result<Action> {
        check_may_read(viewer)?;
        Ok(self.load_and_expire(&viewer.tenant, id).await?.action)
    }
}

pub(crate) fn check_may_read(viewer: &Person) -> Result<()> {
    let unconfirmed = || Error::Forbidden("an admin has not confirmed your account yet".to_owned());
    viewer.is_active().then_some(()).ok_or_else(unconfirmed)
}

/// Returns the size of the change in words, such as "3 rows", if the gate measured it.
pub(crate) fn measured_size(action: &Action) -> Option<String> {
    let preview = action
        .proposal
        .preview
        .as_ref()
        .filter(|preview| preview.source == PreviewSource::Measured)?;
    preview.count.as_ref().map(|count| format_count(count.number, &count.unit))
}

/// Describes whose approval the action needs.
pub(crate) fn describe_requirements(action: &Action) -> String {
    let requirements: Vec<_> = action.requirements().iter().map(ToString::to_string).collect();
    requirements.join(", and ")
}

/// Returns the names of the validators that the action's signers overruled, if any.
pub(crate) fn overruled_validators(action: &Action) -> Option<String> {
    action.find_latest(|detail| {
        Some(detail.overruled.join(" and ")).filter(|names| !names.is_empty())
    })
}

/// Returns everyone who approved the action: its signers, the signers of its grants, and machine
/// reviewers, which are named as such.
pub(crate) fn approvers(action: &Action) -> Vec<String> {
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

/// Returns each validator's name with its verdict.
pub(crate) fn validator_verdicts(action: &Action) -> impl Iterator<Item = String> {
    action
        .proposal
        .validations
        .iter()
        .map(|validation| format!("{validation}: {}", validation.verdict))
}

/// Returns the action's title. The gate writes the title if it measured the change. Otherwise the
/// title names the part of the call that is at issue.
pub(crate) fn title(action: &Action) -> String {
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
    let lead = match names.first().and_then(|name| name.split_once(':')) {
        None => format!("Call {tool}"),
        Some(("command", command)) => format!("Run {command}"),
        Some((_, name)) => format!("Call {tool} on {name}"),
    };
    match names.len() {
        0 | 1 => excerpt(&lead),
        all => format!("{}, and {} more", excerpt(&lead), all - 1),
    }
}

/// Returns a field that shows a string as plain text, and any other value as JSON.
pub(crate) fn field(name: String, value: Value) -> Field {
    match value {
        Value::String(value) => Field { name, value, is_text: true },
        value => Field { name, value: format!("{value:#}"), is_text: false },
    }
}
