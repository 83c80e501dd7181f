//! Limits what a denied or blocked call stores. Any token can make such calls, even one whose role
//! has no tools.

use countersign_core::action::{Action, Proposal};
use countersign_core::json;
use countersign_core::search_term::MAX_FOLDERS;
use countersign_types::{ResourceName, Status};
use serde_json::Value;

use super::seal::SealedAction;
use crate::Caller;
use crate::pipeline::Pipeline;
use crate::vault::Attachments;

/// A refused call that would take more disk space than this is abridged.
const MAX_UNABRIDGED_BYTES: usize = 32 << 10;
const MAX_ARGUMENT_BYTES: usize = 8 << 10;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_RESOURCE_BYTES: usize = 256;
const MAX_RESOURCES: usize = 4;
/// The approximate size of one row of the search index.
const INDEX_ROW_BYTES: usize = 128;

impl Pipeline {
    /// Abridges a large denied or blocked action, and counts any such action against its agent's
    /// allowance. Returns other actions unchanged.
    pub(super) fn limit_refusal_size(
        &self,
        caller: &Caller,
        mut sealed: SealedAction,
    ) -> SealedAction {
        if !matches!(sealed.action.status(), Status::Denied | Status::Blocked) {
            return sealed;
        }
        let mut size = stored_size(&sealed);
        if size > MAX_UNABRIDGED_BYTES {
            sealed.attachments = Attachments::default();
            sealed.action = abridged(sealed.action);
            size = stored_size(&sealed);
        }
        self.callers.count_against_allowance(caller, size);
        sealed
    }
}

/// Estimates how many bytes the action adds to the database. This includes an index row for each
/// resource and for each of its folders.
fn stored_size(SealedAction { action, attachments, .. }: &SealedAction) -> usize {
    let terms = |resource: &ResourceName| 1 + resource.matches('/').take(MAX_FOLDERS).count();
    let terms: usize = action.envelope().resources.iter().map(terms).sum();
    let secrets = attachments.secrets.iter().map(|secret| secret.ciphertext.len());
    let attached: usize =
        attachments.blobs.iter().map(|(_, bytes)| bytes.len()).chain(secrets).sum();
    json::text(&(&action.proposal, &action.last_step().detail)).get().len()
        + terms * INDEX_ROW_BYTES
        + attached
}

/// Returns `action` with its texts shortened and without its preview. The envelope keeps the hash
/// of the complete arguments, so that a retry still finds the action.
fn abridged(action: Action) -> Action {
    let mut step = action.last_step().clone();
    step.detail.has_redactions = false;
    let mut proposal = *action.proposal;
    let Proposal { envelope, flagged_resources, why, agent_says, validations, .. } = &mut proposal;
    for resources in [&mut envelope.resources, flagged_resources] {
        resources.truncate(MAX_RESOURCES);
        resources
            .iter_mut()
            .for_each(|resource| shorten(resource.as_mut_string(), MAX_RESOURCE_BYTES));
    }
    let verdicts = validations
        .iter_mut()
        .flat_map(|validation| validation.feedback.iter_mut().chain(&mut validation.evidence));
    for text in [why].into_iter().chain(agent_says).chain(&mut step.detail.message).chain(verdicts)
    {
        shorten(text, MAX_TEXT_BYTES);
    }
    envelope.versions.clear();
    envelope.preview_hash = None;
    proposal.envelope.validations_hash = proposal.validations_hash();

    let arguments = serde_json::from_str(proposal.args.get()).unwrap_or_default();
    let mut bytes_left = MAX_ARGUMENT_BYTES;
    let proposal = Proposal {
        args: json::text(&abridged_value(arguments, &mut bytes_left)),
        is_abridged: true,
        secrets: None,
        preview: None,
        expect: None,
        reasoning_steps: Vec::new(),
        ..proposal
    };
    Action::new(proposal, step)
}

fn shorten(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        let (start, rest) = text.split_at(text.floor_char_boundary(max_bytes));
        *text = format!("{start}… ({} more bytes were not stored)", rest.len());
    }
}

/// Keeps the structure of `value` and the start of each text, until `bytes_left` is used up.
fn abridged_value(value: Value, bytes_left: &mut usize) -> Value {
    let left_out = |count: usize| Value::from(format!("… ({count} more were not stored)"));
    *bytes_left = bytes_left.saturating_sub(2);
    match value {
        Value::Array(items) => {
            let count = items.len();
            let mut kept = Vec::new();
            for item in items {
                if *bytes_left == 0 {
                    kept.push(left_out(count - kept.len()));
                    break;
                }
                kept.push(abridged_value(item, bytes_left));
            }
            kept.into()
        }
        Value::Object(members) => {
            let count = members.len();
            let mut kept = serde_json::Map::new();
            for (index, (mut name, member)) in members.into_iter().enumerate() {
                if *bytes_left == 0 {
                    kept.insert("…".to_owned(), left_out(count - index));
                    break;
                }
                shorten(&mut name, MAX_RESOURCE_BYTES);
                *bytes_left = bytes_left.saturating_sub(json::text(&name).get().len());
                kept.insert(name, abridged_value(member, bytes_left));
            }
            kept.into()
        }
        mut scalar => {
            if let Value::String(text) = &mut scalar {
                shorten(text, MAX_TEXT_BYTES);
            }
            *bytes_left = bytes_left.saturating_sub(json::text(&scalar).get().len());
            scalar
        }
    }
}
