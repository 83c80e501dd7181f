//! Bounds what a denied or blocked call stores. Any token can make such calls, even one with no tools.

use countersign_core::action::{Action, Proposal};
use countersign_core::json;
use countersign_core::term::MAX_FOLDERS;
use countersign_types::Status;
use serde_json::Value;

use super::seal::Sealed;
use crate::vault::Attachments;
use crate::{Caller, Gate};

/// A refusal that would take more of the disk than this is abridged.
const MAX_WHOLE_BYTES: usize = 32 << 10;
const MAX_ARGUMENT_BYTES: usize = 8 << 10;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_RESOURCE_BYTES: usize = 256;
const MAX_RESOURCES: usize = 4;
/// About what one row of the index takes.
const TERM_BYTES: usize = 128;

impl Gate {
    /// Abridges a large refusal, and counts any refusal against its agent's allowance.
    pub(super) fn bound_refusal(&self, caller: &Caller, mut sealed: Sealed) -> Sealed {
        if !matches!(sealed.action.status(), Status::Denied | Status::Blocked) {
            return sealed;
        }
        let mut size = stored_size(&sealed);
        if size > MAX_WHOLE_BYTES {
            sealed.attachments = Attachments::default();
            sealed.action = abridged(sealed.action);
            size = stored_size(&sealed);
        }
        self.count_against_allowance(caller, size);
        sealed
    }
}

/// About how many bytes it adds to the database, where each resource's folders are indexed too.
fn stored_size(Sealed { action, attachments, .. }: &Sealed) -> usize {
    let terms = |resource: &String| 1 + resource.matches('/').take(MAX_FOLDERS).count();
    let terms: usize = action.envelope().resources.iter().map(terms).sum();
    let secrets = attachments.secrets.iter().map(|secret| secret.ciphertext.len());
    let kept: usize = attachments.kept.iter().map(|(_, bytes)| bytes.len()).chain(secrets).sum();
    json::text(&(&action.proposal, &action.last().detail)).get().len() + terms * TERM_BYTES + kept
}

/// The envelope keeps the hash of the whole arguments, by which a retry finds it.
fn abridged(action: Action) -> Action {
    let mut step = action.last().clone();
    step.detail.has_redactions = false;
    let mut proposal = *action.proposal;
    let Proposal { envelope, at_issue, why, agent_says, validations, .. } = &mut proposal;
    for resources in [&mut envelope.resources, at_issue] {
        resources.truncate(MAX_RESOURCES);
        resources.iter_mut().for_each(|resource| shorten(resource, MAX_RESOURCE_BYTES));
    }
    let verdicts =
        validations.iter_mut().flat_map(|said| said.feedback.iter_mut().chain(&mut said.evidence));
    for text in [why].into_iter().chain(agent_says).chain(&mut step.detail.message).chain(verdicts)
    {
        shorten(text, MAX_TEXT_BYTES);
    }
    envelope.versions.clear();
    envelope.preview_hash = None;
    proposal.envelope.validations_hash = proposal.validations_hash();

    let arguments = serde_json::from_str(proposal.args.get()).unwrap_or_default();
    let mut room = MAX_ARGUMENT_BYTES;
    let proposal = Proposal {
        args: json::text(&abridged_value(arguments, &mut room)),
        is_abridged: true,
        secrets: None,
        preview: None,
        expect: None,
        steps: Vec::new(),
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

/// Keeps the shape of `value` and the start of each text, until `room` is used up.
fn abridged_value(value: Value, room: &mut usize) -> Value {
    let left_out = |count: usize| Value::from(format!("… ({count} more were not stored)"));
    *room = room.saturating_sub(2);
    match value {
        Value::Array(items) => {
            let (count, mut kept) = (items.len(), Vec::new());
            for item in items {
                if *room == 0 {
                    kept.push(left_out(count - kept.len()));
                    break;
                }
                kept.push(abridged_value(item, room));
            }
            kept.into()
        }
        Value::Object(members) => {
            let (count, mut kept) = (members.len(), serde_json::Map::new());
            for (index, (mut name, member)) in members.into_iter().enumerate() {
                if *room == 0 {
                    kept.insert("…".to_owned(), left_out(count - index));
                    break;
                }
                shorten(&mut name, MAX_RESOURCE_BYTES);
                *room = room.saturating_sub(json::text(&name).get().len());
                kept.insert(name, abridged_value(member, room));
            }
            kept.into()
        }
        mut scalar => {
            if let Value::String(text) = &mut scalar {
                shorten(text, MAX_TEXT_BYTES);
            }
            *room = room.saturating_sub(json::text(&scalar).get().len());
            scalar
        }
    }
}
