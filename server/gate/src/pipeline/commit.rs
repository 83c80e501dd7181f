use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::hash;
use countersign_core::lifecycle::{self, Event};
use countersign_core::secret::Secrets;
use countersign_store::{Claims, Stored, Written};
use countersign_types::{ActionId, Reason, Status};

use super::execute::Spent;
use super::recheck::{Cleared, Halt, Void};
use super::request::{self, Commit};
use crate::authority::Authority;
use crate::error::ATTEMPTS;
use crate::{Caller, Committed, Error, Gate, Result};

impl Gate {
    /// Rechecks an approved action, then executes or releases it, once.
    pub async fn commit(
        &self,
        caller: &Caller,
        id: ActionId,
        request: &Commit,
    ) -> Result<Committed> {
        for _ in 0..ATTEMPTS {
            let caller = self.confirm(caller).await?;
            let Stored { action, row_agrees } = self.own(&caller, id).await?;
            let status = action.status();
            let committed = match status {
                _ if !row_agrees => {
                    tracing::error!(action = %id, "an action's row disagrees with the log");
                    Some(self.refusal(&action, Reason::NotApproved))
                }
                Status::Approved => {
                    check_complete(&action, request)?;
                    match self.difference(&action, request) {
                        Some(void) => self.void(action, void).await?,
                        None => self.carry_out(action, &caller.authority, Some(request)).await?,
                    }
                }
                _ if lifecycle::is_spent(status) => Some(match self.difference(&action, request) {
                    Some(void) => self.refusal(&action, void.reason),
                    None => Committed::Accepted(self.answer_in_clear(&action).await),
                }),
                Status::Expired | Status::Stale => Some(
                    self.refusal(&action, action.last().detail.reason.unwrap_or(Reason::Expired)),
                ),
                _ => Some(self.refusal(&action, Reason::NotApproved)),
            };
            match committed {
                Some(Committed::Accepted(answer)) => {
                    return self.follow_go_ahead(&caller, answer).await.map(Committed::Accepted);
                }
                Some(refused) => return Ok(refused),
                None => {}
            }
        }
        Err(Error::Contended)
    }

    /// `None` if the action or the authority moved on meanwhile.
    pub(super) async fn carry_out(
        &self,
        mut action: Action,
        authority: &Authority,
        request: Option<&Commit>,
    ) -> Result<Option<Committed>> {
        let Cleared { permit, mut plan, mut charges } =
            match Box::pin(self.recheck(&action, authority, request)).await {
                Ok(cleared) => cleared,
                Err(Halt::Void(void)) => return self.void(action, void).await,
                Err(Halt::Error(error)) => return Err(error),
            };
        if action.is_go_ahead() {
            plan = Some(Box::pin(self.plan_preview(&action)).await?);
        }
        // Measuring again takes time, and the window may have closed during it.
        if action.deadline().is_some_and(|deadline| self.now() >= deadline) {
            return Ok(None);
        }
        let event = if plan.is_some() { Event::Run } else { Event::Release };
        let (detail, kept) = self.intent(plan.as_mut(), &charges, self.now());
        let (step, write) = self.next_step(&action, event, detail, kept).await?;
        // A person has let it past any budget that a person can.
        charges.retain(|charge| charge.is_hard);
        let write = write.claiming(Claims { holds: None, limits: charges });
        let (tenant, id) = (action.envelope().tenant.clone(), action.id());
        action.push(step);
        match self.spend(permit, action, write.under_epoch(Some(authority.epoch)), plan).await? {
            Spent::Done(answer) if answer.status == Status::Stale => {
                Ok(Some(Committed::Refused(answer)))
            }
            Spent::Done(answer) => Ok(Some(Committed::Accepted(answer))),
            Spent::Not(_, Written::Over(_)) => match self.current(&tenant, id).await?.action {
                action if action.status() != Status::Approved => Ok(None),
                action => self.void(action, Reason::OverBudget.into()).await,
            },
            Spent::Not(..) => Ok(None),
        }
    }

    async fn void(&self, mut action: Action, void: Void) -> Result<Option<Committed>> {
        let reason = void.reason;
        Ok(self.make_stale(&mut action, void, None).await?.then(|| self.refusal(&action, reason)))
    }

    fn difference(&self, action: &Action, request: &Commit) -> Option<Void> {
        let envelope = action.envelope();
        let pointers = action.proposal.secrets.as_ref().map_or(&[][..], |(pointers, _)| pointers);
        let args = request.args.as_ref().unwrap_or_default();
        let mut sent = self.mask_call(Secrets::at(pointers, args), args);
        if request.envelope_hash != action.envelope_hash {
            return Some(Void::new(Reason::EnvelopeMismatch, "The envelope that the agent named"));
        } else if request.args.is_some() && hash::sha256(sent.args.get()) != envelope.args_hash {
            return Some(Void::new(Reason::EnvelopeMismatch, "The arguments that the agent sent"));
        }
        let mut versions = request::versions(&request.versions);
        if request.versions.is_none() || versions == envelope.versions {
            return None;
        }
        // The envelope has its versions masked if the action has a secret.
        if action.has_secrets() {
            sent.masker.note_secret();
        }
        sent.masker.mask(&mut versions);
        (versions != envelope.versions).then(|| Void::moved(&envelope.versions, &versions))
    }
}

/// A commit that leaves something out is malformed, and does not void the approval.
fn check_complete(action: &Action, request: &Commit) -> Result<()> {
    let envelope = action.envelope();
    let missing = match envelope.executor {
        Executor::Caller if request.args.is_none() => "the `args` that it will run",
        Executor::Caller if request.versions.is_none() && !envelope.versions.is_empty() => {
            "the `versions` of its targets as they are now"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("the caller executes this action, so the commit needs {missing}")))
}
