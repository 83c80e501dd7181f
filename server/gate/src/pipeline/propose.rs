use countersign_core::action::Action;
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::log::Entry;
use countersign_core::policy::{Denial, Reading, Tool, Verdict};
use countersign_store::{ActionWrite, Index, Written};
use countersign_types::Reason;
use serde_json::json;

use super::Permit;
use super::examine::{Context, Examined};
use super::execute::Spent;
use super::request::{Propose, Surveyed};
use super::retry::{Claim, Retry};
use crate::error::ATTEMPTS;
use crate::runs::UNKNOWN_ROLE;
use crate::{Answer, Caller, Error, Gate, Result, random, views};

impl Gate {
    /// The paths of a call that its caller should look at first. It decides and records nothing.
    pub async fn survey(&self, caller: &Caller, request: &Propose) -> Result<Surveyed> {
        request.check_lengths()?;
        let caller = self.confirm(caller).await?;
        let place = self.place_of(&caller, request).await?;
        let call = place.around(caller.actor.call(&request.tool, &request.args));
        let reading = caller.authority.policy.iter().find_map(|policy| policy.read(&call).ok());
        let is_callers = |tool: &Tool| tool.executor == Executor::Caller;
        let reading = reading.filter(|reading| reading.tool.is_some_and(is_callers));
        let surveyed = |it: Reading<'_>| Surveyed {
            root: it.place.root.as_str().to_owned(),
            paths: it.survey(),
        };
        Ok(reading.map(surveyed).unwrap_or_default())
    }

    /// Judges a call and records it. An allowed action is committed at once.
    pub async fn propose(&self, mut caller: Caller, request: &Propose) -> Result<Answer> {
        request.check_lengths()?;
        let place = self.place_of(&caller, request).await?;
        let context =
            Context { found: request.found.as_ref(), relay: &request.relay, sealed: None };
        for _ in 0..ATTEMPTS {
            let call = place.around(caller.actor.call(&request.tool, &request.args));
            let examined = match misfit(&caller, request) {
                Some(denial) => Examined::unread(Verdict::Denied(denial)),
                None => self.examine(&caller.authority, &call, context).await,
            };
            let permit = Permit::for_allowed(&examined.verdict);
            let (action, plan) = self.seal(&caller, request, &call, examined);

            let index = match self.match_retry(&caller, request, &action).await? {
                Retry::Of(earlier) => return self.repeat(&caller, &earlier).await,
                Retry::New(index) => index,
            };
            let claim = index.retry_key.map(|key| Claim::new(key, action.envelope()));
            let write = self.first_write(&action, index).with_incident(incident(&action));
            let write = write.under_epoch(Some(caller.authority.epoch));
            let written = match permit {
                Some(permit) => match self.spend(permit, action, write, plan).await? {
                    Spent::Done(answer) => return Ok(answer),
                    Spent::Not(written) => written,
                },
                None => match self.store().write(write).await? {
                    Written::Done => {
                        self.announce(&action);
                        return Ok(self.answer(&action));
                    }
                    written => written,
                },
            };
            if let (Written::Lost, Some(claim)) = (written, claim)
                && let Some(earlier) = self.holder_of(&caller, &claim).await?
            {
                return self.repeat(&caller, &earlier).await;
            }
            caller = self.confirm(&caller).await?;
        }
        Err(Error::Contended)
    }

    /// No write has checked this caller's epoch, so a read must.
    async fn repeat(&self, caller: &Caller, earlier: &Action) -> Result<Answer> {
        self.confirm(caller).await?;
        Ok(Answer { repeat: true, ..self.answer(earlier) })
    }

    pub(crate) fn first_write(&self, action: &Action, index: Index) -> ActionWrite {
        ActionWrite::first(
            action,
            Index { queue_item: views::queue_item(action), ..index },
            random::salt(),
        )
    }
}

/// Why the request does not suit whoever executes its tool, if the caller has that tool at all.
fn misfit(caller: &Caller, request: &Propose) -> Option<Denial> {
    if !request.is_for_gate && !request.describes_target() {
        return None;
    }
    let policy = (*caller.authority.policy).as_ref().ok()?;
    let tool = policy.tool_for(&caller.actor.call(&request.tool, &request.args)).ok()?;
    match tool.is_some_and(|tool| tool.executor != Executor::Caller) {
        false if request.is_for_gate => {
            Some(Denial::new(Reason::UnknownTool, "MCP has only the tools that the gate executes"))
        }
        true if request.describes_target() => Some(Denial::new(
            Reason::InvalidArguments,
            "the gate executes this tool, so it takes no `cwd`, `root`, `preview`, `versions` or `found`",
        )),
        _ => None,
    }
}

/// A token whose role the policy does not have is more than a denial: something is set up wrong.
fn incident(action: &Action) -> Option<Entry> {
    let (Envelope { tenant, agent, role, .. }, step) = (action.envelope(), action.last());
    (step.detail.reason == Some(Reason::UnknownRole)).then(|| {
        let payload = json!({ "action": action.id(), "agent": agent, "role": role });
        Entry::new(tenant, step.at, UNKNOWN_ROLE, &payload, random::salt())
    })
}
