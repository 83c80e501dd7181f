//! Tells a retry from a new call.

use countersign_core::action::{Action, Proposal};
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::hash::{canonical, sha256_of_parts};
use countersign_core::policy::Verdict;
use countersign_core::{claim, lifecycle};
use countersign_store::Index;
use countersign_types::{ActionId, Class, Digest, Reason, Status};

use super::Propose;
use super::recheck::Void;
use super::seal::Draft;
use super::validate::is_alike;
use crate::connector::{CONTENT, TargetState};
use crate::{Caller, Error, Gate, Result};

pub(super) enum Retry {
    Of(Box<Action>),
    New(Box<Index>),
    /// The call may be a retry of this action, so it must be judged again as one that needs a person.
    Doubtful(ActionId),
}

/// A retry key, and the call that wants it.
pub(super) struct Claim {
    key: Digest,
    call_hash: Digest,
}

impl Claim {
    pub fn new(key: Digest, envelope: &Envelope) -> Self {
        Self { key, call_hash: call_hash(envelope) }
    }
}

impl Gate {
    pub(super) async fn match_retry(
        &self,
        caller: &Caller,
        request: &Propose,
        new: &Draft,
        is_validated: bool,
    ) -> Result<Retry> {
        let agent = caller.actor.agent.id.0;
        let key = request.idempotency_key.as_ref();
        let key = key.map(|key| sha256_of_parts(&[b"key", agent.as_bytes(), key.as_bytes()]));
        // The common call needs no look-up: if its key is taken, its write loses.
        let edits = &caller.authority.edits;
        let is_edit = !edits.is_empty() && edits.contains(&call_hash(&new.proposal.envelope));
        if !is_edit && !is_validated && !is_worth_tracking(new) {
            return Ok(Retry::New(Box::new(Index { retry_key: key, ..Index::default() })));
        }
        Box::pin(self.find_earlier(caller, request, new, (key, is_edit))).await
    }

    async fn find_earlier(
        &self,
        caller: &Caller,
        request: &Propose,
        new: &Draft,
        (key, is_edit): (Option<Digest>, bool),
    ) -> Result<Retry> {
        let tenant = &caller.actor.agent.tenant;
        let call_hash = call_hash(&new.proposal.envelope);
        if let Some(key) = key
            && let Some(earlier) = self.holder_of(caller, &Claim { key, call_hash }).await?
        {
            return Ok(Retry::Of(Box::new(earlier)));
        }

        // Read first: of two calls that race, the later sees the earlier below, or shares its number.
        let number = self.store().next_call_number(tenant, call_hash).await?;
        let open = match number {
            0 => Vec::new(),
            _ => self.store().taking_retries(tenant, call_hash, self.now()).await?,
        };
        // Of identical calls that succeeded, only the latest can still be in effect.
        let mut latest_success = None;
        for (id, status) in open {
            let is_open = matches!(status, Status::NeedsApproval | Status::Approved);
            // A fresh key means a fresh action, but it is no way around a person's word.
            let is_refused = status == Status::Rejected
                || (status == Status::NeedsRevision && request.revises.is_none());
            let is_wanted = is_refused || (key.is_none() && status != Status::NeedsRevision);
            let is_resumed = request.resume && is_open;
            if !(is_wanted || is_resumed || is_edit) {
                continue;
            }
            let earlier = self.current(tenant, id).await?.action;
            // Whoever is told to send an edit back has only a new key to send it with.
            let is_sent_back = earlier.envelope().revises.is_some() && request.revises.is_none();
            if !(is_wanted || is_resumed || is_sent_back) {
                continue;
            }
            match Box::pin(self.joinable(earlier, new)).await? {
                // An undo's arguments name one action, so to repeat it is always a retry.
                Some(earlier)
                    if earlier.status() == Status::Succeeded && request.undoes.is_none() =>
                {
                    if latest_success.is_none() {
                        let state =
                            Box::pin(self.target_state(&earlier, new, &request.args)).await?;
                        if state == TargetState::AsLeft {
                            return Ok(Retry::Of(Box::new(earlier)));
                        }
                        latest_success = Some((id, state));
                    }
                }
                Some(earlier) => return Ok(Retry::Of(Box::new(earlier))),
                None => {}
            }
        }
        if let Some((id, TargetState::Changed)) = latest_success
            && new.proposal.repeats.is_none()
            && matches!(new.ruling.verdict, Verdict::Allowed { .. } | Verdict::Ask(_))
        {
            return Ok(Retry::Doubtful(id));
        }
        let key = key.unwrap_or_else(|| claim::key_of_call(call_hash, number));
        Ok(Retry::New(Box::new(Index {
            retry_key: Some(key),
            call: Some((call_hash, number)),
            queued: None,
        })))
    }

    /// `earlier`, unless it is over, or `new` shows that its target has since moved on.
    async fn joinable(&self, mut earlier: Action, new: &Draft) -> Result<Option<Action>> {
        let until =
            lifecycle::takes_retries_until(earlier.status(), earlier.envelope(), earlier.last().at);
        let (seen, brief) = (&new.proposal.envelope.versions, new.proposal.brief());
        let has_moved = !seen.is_empty() && earlier.envelope().versions != *seen;
        let is_rebriefed = brief.is_some() && brief != earlier.brief();
        let is_over = match earlier.status() {
            _ if until.is_none_or(|until| self.now() >= until) => true,
            // So a validator that errs by chance cannot be asked until it does.
            _ if earlier.is_refuted() => {
                new.proposal.envelope.contests.is_some()
                    || !is_alike(&earlier.proposal, &new.proposal)
            }
            // Nobody should be left to sign what could only go stale.
            Status::NeedsApproval | Status::Approved if has_moved || is_rebriefed => {
                let void = Void::moved(&earlier.envelope().versions, seen);
                self.make_stale(&mut earlier, void, None).await?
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

    /// The action that has the key, which must be for the same call.
    pub(super) async fn holder_of(&self, caller: &Caller, claim: &Claim) -> Result<Option<Action>> {
        let tenant = &caller.actor.agent.tenant;
        let Some(id) = self.store().action_with_key(tenant, claim.key).await? else {
            return Ok(None);
        };
        let earlier = self.current(tenant, id).await?.action;
        (call_hash(earlier.envelope()) == claim.call_hash)
            .then_some(Some(earlier))
            .ok_or(Error::KeyReused)
    }
}

/// The same arguments can stand for another change, as a branch's name does for its latest commit.
fn has_other_content(earlier: &Action, new: &Draft) -> bool {
    let [before, now] =
        [earlier.envelope(), &new.proposal.envelope].map(|it| it.versions.get(CONTENT));
    let is_done_already = new.ruling.verdict.reason() == Some(Reason::TargetChanged);
    earlier.envelope().executor != Executor::Caller
        && before.is_some()
        && before != now
        && !is_done_already
}

/// A blocked call counts: a delete that is retried finds nothing left to measure.
fn is_worth_tracking(Draft { proposal: Proposal { envelope, .. }, ruling, .. }: &Draft) -> bool {
    let is_gate_write = envelope.executor != Executor::Caller && envelope.class > Some(Class::Read);
    match ruling.verdict {
        Verdict::Denied(_) => false,
        Verdict::Ask(_) => true,
        // A grant is no way around a later rejection.
        _ if !ruling.grants.is_empty() => true,
        _ => envelope.is_consequential() || is_gate_write,
    }
}

/// The run is left out, since an agent that restarts and tries again often has a new one.
pub(super) fn call_hash(envelope: &Envelope) -> Digest {
    canonical(&(
        envelope.agent_id,
        &envelope.tool,
        envelope.args_hash,
        &envelope.cwd,
        &envelope.root,
    ))
}
