//! Tells a retry from a new call.

use countersign_core::action::Action;
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::hash::{canonical, sha256, sha256_of_parts};
use countersign_core::{json, lifecycle};
use countersign_store::Index;
use countersign_types::{Class, Digest, Status};

use super::Propose;
use crate::{Caller, Error, Gate, Result};

pub(super) enum Retry {
    Of(Box<Action>),
    New(Index),
}

impl Gate {
    pub(super) async fn match_retry(
        &self,
        caller: &Caller,
        request: &Propose,
        new: &Action,
    ) -> Result<Retry> {
        let (agent, tenant) = (caller.agent.id.0, &caller.agent.tenant);
        let key = request.idempotency_key.as_ref();
        let key = key.map(|key| sha256_of_parts(&[b"key", agent.as_bytes(), key.as_bytes()]));
        // The common call needs no look-up: if its key is taken, its write loses.
        if !is_worth_tracking(new) {
            return Ok(Retry::New(Index { retry_key: key, ..Index::default() }));
        }
        if let Some(key) = key
            && let Some(earlier) = self.holder_of_key(caller, request, key).await?
        {
            return Ok(Retry::Of(Box::new(earlier)));
        }

        let call_hash = call_hash(new.envelope());
        let mut number = 0;
        if let Some((id, latest)) = self.store().latest_call(tenant, call_hash).await? {
            let earlier = self.current(tenant, id).await?.action;
            let age = earlier.last().at.until(self.now());
            // A fresh key means a fresh action, but it is no way around a person's rejection.
            if (key.is_none() || earlier.status() == Status::Rejected)
                && lifecycle::takes_retries(earlier.status(), earlier.envelope(), age)
            {
                return Ok(Retry::Of(Box::new(earlier)));
            }
            number = latest + 1;
        }
        // Identical calls that race have seen the same predecessor, so they share this key.
        let key =
            key.unwrap_or_else(|| sha256_of_parts(&[b"call", &call_hash.0, &number.to_be_bytes()]));
        Ok(Retry::New(Index {
            retry_key: Some(key),
            call: Some((call_hash, number)),
            queue_item: None,
        }))
    }

    /// The action that has `key`, which must be the same call as `request`.
    pub(super) async fn holder_of_key(
        &self,
        caller: &Caller,
        request: &Propose,
        key: Digest,
    ) -> Result<Option<Action>> {
        let tenant = &caller.agent.tenant;
        let Some(id) = self.store().action_with_key(tenant, key).await? else { return Ok(None) };
        let earlier = self.current(tenant, id).await?.action;
        let Envelope { tool, args_hash, cwd, .. } = earlier.envelope();
        if (tool, *args_hash, cwd)
            != (&request.tool, sha256(json::text(&request.args).get()), &request.cwd)
        {
            return Err(Error::KeyReused);
        }
        Ok(Some(earlier))
    }
}

/// A blocked call counts: a delete that is retried finds nothing left to measure.
fn is_worth_tracking(action: &Action) -> bool {
    let envelope = action.envelope();
    let is_gate_write = envelope.executor != Executor::Caller && envelope.class > Some(Class::Read);
    match action.status() {
        Status::Denied => false,
        Status::NeedsApproval => true,
        _ => envelope.is_consequential() || is_gate_write,
    }
}

/// The run is left out, since an agent that restarts and tries again often has a new one.
fn call_hash(envelope: &Envelope) -> Digest {
    canonical(&(
        envelope.agent_id,
        &envelope.tool,
        envelope.args_hash,
        &envelope.cwd,
        &envelope.root,
    ))
}
