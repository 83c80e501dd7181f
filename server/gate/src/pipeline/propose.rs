use countersign_core::action::Action;
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::log::{Entry, rfc3339};
use countersign_core::policy::{Call, Denial, Reading, Tool, Verdict};
use countersign_store::{ActionWrite, Index, Written};
use countersign_types::{Reason, Status, Timestamp};
use serde_json::json;

use super::examine::{Context, Examined};
use super::execute::Spent;
use super::request::{Propose, Surveyed};
use super::retry::{Claim, Retry};
use super::seal::Sealed;
use super::{Permit, masks};
use crate::error::ATTEMPTS;
use crate::metrics::Metrics;
use crate::runs::UNKNOWN_ROLE;
use crate::{Answer, Caller, Error, Gate, Result, queue, random};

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
        let _timing = self.0.metrics.as_ref().map(Metrics::time_proposal);
        request.check_lengths()?;
        let place = self.place_of(&caller, request).await?;
        let original = match &request.undoes {
            Some(original) => Some(Box::pin(self.vault().in_clear(original)).await?),
            None => None,
        };
        let mut context = Context {
            found: request.found.as_ref(),
            relay: &request.relay,
            sealed: None,
            go_ahead: request.go_ahead,
            undoes: original.as_ref().map(|original| &*original.action),
            lacks_undo: request.keeps_undo == Some(false),
            overspent: None,
            has_expectation: request.expect.is_some(),
            repeats: None,
        };
        let (mut refusal, editor) = (None, request.revises.as_ref().map(|(_, by)| by.as_str()));
        for _ in 0..ATTEMPTS {
            let args = original.as_ref().map_or(&request.args, |original| &original.args);
            let call = Call { editor, ..place.around(caller.actor.call(&request.tool, args)) };
            let mut examined = match refusal.take().or_else(|| {
                frozen(&caller, request)
                    .or_else(|| misfit(&caller, request))
                    .map(Verdict::Denied)
                    .map(Examined::unread)
            }) {
                Some(refused) => refused,
                None => self.examine(&caller.authority, &call, context).await,
            };
            let marked = match &original {
                Some(original) => original.marked.clone(),
                None => masks::secrets_of(&caller.authority, &call, &mut examined),
            };
            masks::blot(&marked, &mut examined);
            let mut masked = self.mask_call(marked, &request.args);
            original.iter().for_each(|original| masked.masker.learn(&original.redactions));
            if let Verdict::Ask(_) = examined.verdict
                && let Some(run) = request.run_of(&caller)
            {
                Box::pin(self.apply_grants(&caller, &run, (&call, &mut masked), &mut examined))
                    .await?;
            }
            let scrutiny = examined.scrutiny.take();
            let mut draft = self.draft(&caller, request, (&call, masked), examined, &context)?;
            let index = match self.match_retry(&caller, request, &draft, scrutiny.is_some()).await?
            {
                Retry::Of(earlier) => return Box::pin(self.repeat(&caller, &earlier)).await,
                Retry::New(index) => *index,
                Retry::Doubtful(earlier) => {
                    context.repeats = Some(earlier);
                    continue;
                }
            };
            if let Some(scrutiny) = scrutiny {
                Box::pin(self.validate(&mut draft, request, *scrutiny)).await?;
            }
            let Envelope { tenant, agent, .. } = &draft.proposal.envelope;
            if matches!(draft.ruling.verdict, Verdict::Ask(_))
                && editor.is_none()
                && self.tenancy(tenant)?.flooding.read().contains(agent)
            {
                return Err(Error::Flooding(
                    "this agent has as many actions waiting for people as it may",
                ));
            }
            let permit = Permit::for_allowed(&draft.ruling.verdict);
            let Sealed { action, plan, claims, attachments, redactions } =
                self.bound_refusal(&caller, self.seal(&caller, draft));
            let claim = index.retry_key.map(|key| Claim::new(key, action.envelope()));
            let write = self.first_write(&action, index).with_incident(incident(&action));
            let write = write.claiming(claims).keeping(attachments.kept, attachments.secrets);
            let write = write.under_epoch(Some(caller.authority.epoch));
            let (action, written) = match permit {
                Some(permit) => match self.spend(permit, action, write, plan).await? {
                    Spent::Done(answer) => return Ok(answer),
                    Spent::Not(action, written) => (*action, written),
                },
                None => (action, self.store().write(write).await?),
            };
            match (written, claim) {
                (Written::Done, _) => {
                    self.announce(&action);
                    let mut answer = self.answer(&action);
                    redactions.restore(&mut answer);
                    return Ok(answer);
                }
                (Written::Held(until), _) => refusal = Some(held(action, until)),
                (Written::Over(budget), _) => context.overspent = Some(budget),
                (Written::Lost, Some(claim)) => {
                    if let Some(earlier) = Box::pin(self.holder_of(&caller, &claim)).await? {
                        return Box::pin(self.repeat(&caller, &earlier)).await;
                    }
                }
                (Written::Lost, None) => {}
                // Another policy may have other budgets.
                (Written::OldEpoch, _) => {
                    (caller, context.overspent) = (Box::pin(self.confirm(&caller)).await?, None)
                }
            }
        }
        Err(Error::Contended)
    }

    /// No write has checked this caller's epoch, so a read must.
    async fn repeat(&self, caller: &Caller, earlier: &Action) -> Result<Answer> {
        self.confirm(caller).await?;
        let mut answer = self.follow_go_ahead(caller, self.answer_in_clear(earlier).await).await?;
        if answer.status == Status::Succeeded {
            answer.message = format!(
                "This call repeats an earlier one, and did not run again. {}",
                answer.message
            );
        }
        Ok(Answer { repeat: true, ..answer })
    }

    pub(crate) fn first_write(&self, action: &Action, index: Index) -> ActionWrite {
        let queued = action.envelope().windows.and_then(|_| queue::entry(action, action.last()));
        ActionWrite::first(action, Index { queued, ..index }, random::salt())
            .with_notices(self.notices(action, action.last()))
    }
}

fn held(action: Action, until: Timestamp) -> Examined {
    let Envelope { class, executor, tool_hash, resources, .. } = action.proposal.envelope;
    let why =
        format!("the hold ends when that write is done or rejected, or else at {}", rfc3339(until));
    let refused = Examined::unread(Verdict::Blocked { reason: Reason::Held, why });
    Examined { class, executor, tool_hash, resources, ..refused }
}

fn frozen(caller: &Caller, request: &Propose) -> Option<Denial> {
    let target = caller.authority.frozen(&caller.actor, Some(&request.tool))?;
    Some(Denial::new(Reason::Frozen, format!("the freeze of {target}")))
}

/// Why the request does not suit whoever executes its tool, if the caller has that tool at all.
fn misfit(caller: &Caller, request: &Propose) -> Option<Denial> {
    if request.undoes.is_some() || !(request.is_for_gate || request.describes_target()) {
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
            "the gate executes this tool, so it takes no `cwd`, `root`, `preview`, `versions`, `found` or `keeps_undo`",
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
