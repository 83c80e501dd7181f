//! Decides whether a call is a retry of an earlier action, or a new call.

use countersign_connectors::{CONTENT_VERSION_KEY, TargetState};
use countersign_core::action::{Action, Proposal};
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::hash::{canonical, sha256_of_parts};
use countersign_core::policy::Verdict;
use countersign_core::{claim, lifecycle};
use countersign_runtime::{Error, Result};
use countersign_store::ActionKeys;
use countersign_types::{ActionId, Class, Digest, Reason, Status};

use super::ProposeCommand;
use super::draft::DraftAction;
use super::validate::rejection_still_applies;
use crate::Caller;
use crate::pipeline::Pipeline;
use crate::validity::VoidCause;

/// The result of looking for an earlier action that a call repeats.
pub(super) enum RetryMatch {
    /// The call is a retry of this action.
    Earlier(Box<Action>),
    /// The call is new. Later retries will find it by these keys.
    New(Box<ActionKeys>),
    /// The call may or may not be a retry of this action. The call must be evaluated again, and
    /// then needs approval.
    Uncertain(ActionId),
}

/// A retry key, and the hash of the call that wants to use it.
pub(super) struct RetryKeyClaim {
    key: Digest,
    call_hash: Digest,
}

impl RetryKeyClaim {
    pub fn new(key: Digest, envelope: &Envelope) -> Self {
        Self { key, call_hash: call_hash(envelope) }
    }
}

impl Pipeline {
    /// Looks for an earlier action that the `new` call repeats.
    pub(super) async fn match_retry(
        &self,
        caller: &Caller,
        command: &ProposeCommand,
        new: &DraftAction,
    ) -> Result<RetryMatch> {
        let agent = caller.actor.agent.id.0;
        let key = command.idempotency_key.as_ref();
        let key = key.map(|key| sha256_of_parts(&[b"key", agent.as_bytes(), key.as_bytes()]));
        // Most calls need no lookup. If such a call's key is already taken, its write conflicts.
        let edited_calls = &caller.snapshot.edited_calls;
        let is_edit =
            !edited_calls.is_empty() && edited_calls.contains(&call_hash(&new.proposal.envelope));
        if !is_edit && new.validation_plan.is_none() && !needs_retry_tracking(new) {
            return Ok(RetryMatch::New(Box::new(ActionKeys {
                retry_key: key,
                ..ActionKeys::default()
            })));
        }
        Box::pin(self.find_earlier_action(caller, command, new, key, is_edit)).await
    }

    /// Searches the database for an earlier action with the same idempotency key, or else for an
    /// identical call.
    async fn find_earlier_action(
        &self,
        caller: &Caller,
        command: &ProposeCommand,
        new: &DraftAction,
        key: Option<Digest>,
        is_edit: bool,
    ) -> Result<RetryMatch> {
        let tenant = &caller.actor.agent.tenant;
        let call_hash = call_hash(&new.proposal.envelope);
        if let Some(key) = key
            && let Some(earlier) =
                self.find_by_retry_key(caller, &RetryKeyClaim { key, call_hash }).await?
        {
            return Ok(RetryMatch::Earlier(Box::new(earlier)));
        }

        // Read the call number first. If two identical calls race, the later one either sees the
        // earlier one below, or gets the same number and conflicts with it.
        let number = self.store.next_call_number(tenant, call_hash).await?;
        let candidates = match number {
            0 => Vec::new(),
            _ => self.store.list_retry_candidates(tenant, call_hash, self.clock.now()).await?,
        };
        // Among identical calls that succeeded, only the latest can still be in effect.
        let mut latest_success = None;
        for (id, status) in candidates {
            let is_open = matches!(status, Status::NeedsApproval | Status::Approved);
            // A new key normally means a new action, but it must not bypass a person's rejection or
            // feedback.
            let is_refused = status == Status::Rejected
                || (status == Status::NeedsRevision && command.origin.edit().is_none());
            let is_match = is_refused || (key.is_none() && status != Status::NeedsRevision);
            let is_resumed = command.request.resume && is_open;
            if !(is_match || is_resumed || is_edit) {
                continue;
            }
            let earlier = self.actions.load_and_expire(tenant, id).await?.action;
            // After a person edits a call, the agent resubmits it under a new idempotency key.
            // Match it to the edited action anyway.
            let is_resubmitted_edit =
                earlier.envelope().revises.is_some() && command.origin.edit().is_none();
            if !(is_match || is_resumed || is_resubmitted_edit) {
                continue;
            }
            match Box::pin(self.join_or_make_stale(earlier, new)).await? {
                // An undo's arguments name one action, so repeating an undo is always a retry.
                Some(earlier)
                    if earlier.status() == Status::Succeeded
                        && command.origin.undone_action().is_none() =>
                {
                    if latest_success.is_none() {
                        let state =
                            Box::pin(self.target_state(&earlier, new, &command.request.args))
                                .await?;
                        if state == TargetState::Unchanged {
                            return Ok(RetryMatch::Earlier(Box::new(earlier)));
                        }
                        latest_success = Some((id, state));
                    }
                }
                Some(earlier) => return Ok(RetryMatch::Earlier(Box::new(earlier))),
                None => {}
            }
        }
        if let Some((id, TargetState::Ambiguous)) = latest_success
            && new.proposal.repeats.is_none()
            && matches!(new.decision.verdict, Verdict::Allowed { .. } | Verdict::NeedsApproval(_))
        {
            return Ok(RetryMatch::Uncertain(id));
        }
        let key = key.unwrap_or_else(|| claim::implicit_idempotency_key(call_hash, number));
        Ok(RetryMatch::New(Box::new(ActionKeys {
            retry_key: Some(key),
            call: Some((call_hash, number)),
            queued: None,
        })))
    }

    /// Returns `earlier` if the `new` call can still join it. If `new` shows that the target of an
    /// open action has changed, this makes that action stale.
    async fn join_or_make_stale(
        &self,
        mut earlier: Action,
        new: &DraftAction,
    ) -> Result<Option<Action>> {
        let until = lifecycle::matches_retries_until(
            earlier.status(),
            earlier.envelope(),
            earlier.last_step().at,
        );
        let current_versions = &new.proposal.envelope.versions;
        let brief = new.proposal.brief();
        let has_target_changed =
            !current_versions.is_empty() && earlier.envelope().versions != *current_versions;
        let has_brief_changed = brief.is_some() && brief != earlier.brief();
        let is_over = match earlier.status() {
            _ if until.is_none_or(|until| self.clock.now() >= until) => true,
            // A validator's rejection stays in force. Otherwise an agent could retry until an
            // unreliable validator passes the call by chance.
            _ if earlier.is_rejected_by_validator() => {
                new.proposal.envelope.contests.is_some()
                    || !rejection_still_applies(&earlier.proposal, &new.proposal)
            }
            // Nobody should be asked to sign an action that can only go stale.
            Status::NeedsApproval | Status::Approved if has_target_changed || has_brief_changed => {
                let cause =
                    VoidCause::target_changed(&earlier.envelope().versions, current_versions);
                self.actions.make_stale(&mut earlier, cause, None).await?
            }
            Status::Rejected | Status::NeedsRevision | Status::Succeeded
                if has_other_content(&earlier, new) =>
            {
                true
            }
            _ => false,
        };
        Ok((!is_over).then_some(earlier))
    }

    /// Returns the action that already uses the retry key. Fails if that action is for a different
    /// call.
    pub(super) async fn find_by_retry_key(
        &self,
        caller: &Caller,
        claim: &RetryKeyClaim,
    ) -> Result<Option<Action>> {
        let tenant = &caller.actor.agent.tenant;
        let Some(id) = self.store.find_action_by_retry_key(tenant, claim.key).await? else {
            return Ok(None);
        };
        let earlier = self.actions.load_and_expire(tenant, id).await?.action;
        if call_hash(earlier.envelope()) != claim.call_hash {
            return Err(Error::KeyReused);
        }
        Ok(Some(earlier))
    }
}

/// Returns true if the same arguments now stand for a different change. For example, a branch's
/// name stands for its latest commit.
fn has_other_content(earlier: &Action, new: &DraftAction) -> bool {
    let [before, now] = [earlier.envelope(), &new.proposal.envelope]
        .map(|envelope| envelope.versions.get(CONTENT_VERSION_KEY));
    let is_done_already = new.decision.verdict.reason() == Some(Reason::TargetChanged);
    earlier.envelope().executor != Executor::Caller
        && before.is_some()
        && before != now
        && !is_done_already
}

/// Returns true if identical calls must be matched with this one, even without an idempotency key.
/// That includes blocked calls, because a retried delete finds nothing left to measure.
fn needs_retry_tracking(
    DraftAction { proposal: Proposal { envelope, .. }, decision, .. }: &DraftAction,
) -> bool {
    let is_gate_write = envelope.executor != Executor::Caller && envelope.class > Some(Class::Read);
    match decision.verdict {
        Verdict::Denied(_) => false,
        Verdict::NeedsApproval(_) => true,
        // A grant must not bypass a later rejection of the same call.
        _ if !decision.grants.is_empty() => true,
        _ => envelope.is_consequential() || is_gate_write,
    }
}

/// Returns the hash that identical calls share. The run is left out, because an agent that restarts
/// and retries often has a new run.
pub(crate) fn call_hash(envelope: &Envelope) -> Digest {
    canonical(&(
        envelope.agent_id,
        &envelope.tool,
        envelope.args_hash,
        &envelope.cwd,
        &envelope.root,
    ))
}
