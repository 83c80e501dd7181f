//! Commits an approved action: compares the request with the envelope, rechecks the action, and
//! executes it.

use std::sync::Arc;

use countersign_connectors::ProgressRelay;
use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::hash;
use countersign_core::lifecycle::{self, LifecycleEvent};
use countersign_core::secret::Secrets;
use countersign_protocol::CommitRequest;
use countersign_runtime::{Attempt, Error, Result, retry_on_conflict};
use countersign_store::{Claims, StoredAction, WriteOutcome};
use countersign_types::{ActionId, Reason, Status};

use super::command::to_versions;
use super::execute::ExecuteResult;
use super::recheck::{PassedRecheck, RecheckInput};
use crate::pipeline::Pipeline;
use crate::tenants::TenantSnapshot;
use crate::validity::{RecheckError, VoidCause};
use crate::{ActionChangeResponse, Caller};

impl Pipeline {
    /// Rechecks an approved action, then executes it or releases it to the caller. This happens at
    /// most once: repeating the commit only returns the action's current state.
    pub async fn commit(
        self: &Arc<Self>,
        caller: &Caller,
        id: ActionId,
        request: &CommitRequest,
        relay: &ProgressRelay,
    ) -> Result<ActionChangeResponse> {
        retry_on_conflict(|| async {
            let caller = self.callers.refresh_caller(caller).await?;
            let StoredAction { action, row_matches_log } =
                self.actions.load_for_agent(&caller, id).await?;
            let status = action.status();
            let response = match status {
                _ if !row_matches_log => {
                    tracing::error!(action = %id, "an action's row disagrees with the log");
                    Some(self.actions.refusal_for(&action, Reason::NotApproved))
                }
                Status::Approved => {
                    check_complete(&action, request)?;
                    match self.find_mismatch(&action, request) {
                        Some(cause) => self.void_and_refuse(action, cause).await?,
                        None => {
                            let input = RecheckInput {
                                found: request.found.as_ref(),
                                relay: relay.clone(),
                            };
                            self.commit_approved(action, &caller.snapshot, &input).await?
                        }
                    }
                }
                _ if lifecycle::has_started_execution(status) => {
                    Some(match self.find_mismatch(&action, request) {
                        Some(cause) => self.actions.refusal_for(&action, cause.reason),
                        None => ActionChangeResponse::Accepted(
                            self.actions.answer_in_clear(&action).await,
                        ),
                    })
                }
                Status::Expired | Status::Stale => Some(self.actions.refusal_for(
                    &action,
                    action.last_step().detail.reason.unwrap_or(Reason::Expired),
                )),
                _ => Some(self.actions.refusal_for(&action, Reason::NotApproved)),
            };
            Ok(match response {
                Some(ActionChangeResponse::Accepted(answer)) => Attempt::Done(
                    ActionChangeResponse::Accepted(self.follow_go_ahead(&caller, answer).await?),
                ),
                Some(refused) => Attempt::Done(refused),
                None => Attempt::Conflict,
            })
        })
        .await
    }

    /// Commits an approved action that the operator proposed, because it has no agent to ask for
    /// the commit.
    pub(crate) async fn commit_if_operator_action(self: &Arc<Self>, action: &Action) -> Result<()> {
        let envelope = action.envelope();
        if envelope.agent_id.is_some() {
            return Ok(());
        }
        retry_on_conflict(|| async {
            let snapshot = self.tenants.load_snapshot(&envelope.tenant).await?;
            let action =
                self.actions.load_and_expire(&envelope.tenant, envelope.action).await?.action;
            if action.status() != Status::Approved {
                return Ok(Attempt::Done(()));
            }
            let response =
                self.commit_approved(action, &snapshot, &RecheckInput::default()).await?;
            Ok(Attempt::done_if(response.is_some(), ()))
        })
        .await
    }

    /// Rechecks and executes an approved action. Returns `None` if the action or the tenant's epoch
    /// changed in the meantime, so that the caller must try again.
    pub(super) async fn commit_approved(
        self: &Arc<Self>,
        mut action: Action,
        snapshot: &TenantSnapshot,
        input: &RecheckInput<'_>,
    ) -> Result<Option<ActionChangeResponse>> {
        let PassedRecheck { permit, mut plan, mut charges } =
            match Box::pin(self.recheck(&action, snapshot, input)).await {
                Ok(cleared) => cleared,
                Err(RecheckError::Void(cause)) => return self.void_and_refuse(action, cause).await,
                Err(RecheckError::Error(error)) => return Err(error),
            };
        if action.is_go_ahead() {
            plan = Some(Box::pin(self.plan_go_ahead(&action)).await?);
        }
        // The recheck measures the change again, which takes time. The commit window may have
        // closed since.
        if action.deadline().is_some_and(|deadline| self.clock.now() >= deadline) {
            return Ok(None);
        }
        let event = if plan.is_some() { LifecycleEvent::Run } else { LifecycleEvent::Release };
        let (detail, blobs) = self.start_detail(plan.as_mut(), &charges, self.clock.now());
        let (step, write) = self.actions.build_next_step(&action, event, detail, blobs).await?;
        // The approval overrides every budget that a person can override, so only hard budgets
        // still apply.
        charges.retain(|charge| charge.is_hard);
        let write = write.with_claims(Claims { holds: None, budgets: charges });
        let tenant = action.envelope().tenant.clone();
        let id = action.id();
        action.push(step);
        match self.execute(permit, action, write.with_epoch(Some(snapshot.epoch)), plan).await? {
            ExecuteResult::Recorded(answer) if answer.status == Status::Stale => {
                Ok(Some(ActionChangeResponse::Refused(answer)))
            }
            ExecuteResult::Recorded(answer) => Ok(Some(ActionChangeResponse::Accepted(answer))),
            ExecuteResult::NotRecorded(_, WriteOutcome::OverBudget(_)) => {
                match self.actions.load_and_expire(&tenant, id).await?.action {
                    action if action.status() != Status::Approved => Ok(None),
                    action => self.void_and_refuse(action, Reason::OverBudget.into()).await,
                }
            }
            ExecuteResult::NotRecorded(..) => Ok(None),
        }
    }

    /// Makes the action stale, and returns the refusal. Returns `None` if the action changed in the
    /// meantime.
    async fn void_and_refuse(
        &self,
        mut action: Action,
        cause: VoidCause,
    ) -> Result<Option<ActionChangeResponse>> {
        let reason = cause.reason;
        Ok(self
            .actions
            .make_stale(&mut action, cause, None)
            .await?
            .then(|| self.actions.refusal_for(&action, reason)))
    }

    /// Returns how the commit request differs from the approved envelope, or `None` if they match.
    fn find_mismatch(&self, action: &Action, request: &CommitRequest) -> Option<VoidCause> {
        let envelope = action.envelope();
        let pointers = action.proposal.secrets.as_ref().map_or(&[][..], |(pointers, _)| pointers);
        let args = request.args.as_ref().unwrap_or_default();
        let mut sent = self.mask_call(Secrets::extract(pointers, args), args);
        if request.envelope_hash != action.envelope_hash {
            return Some(VoidCause::new(
                Reason::EnvelopeMismatch,
                "The envelope that the agent named",
            ));
        } else if request.args.is_some() && hash::sha256(sent.args.get()) != envelope.args_hash {
            return Some(VoidCause::new(
                Reason::EnvelopeMismatch,
                "The arguments that the agent sent",
            ));
        }
        let mut versions = to_versions(&request.versions);
        if request.versions.is_none() || versions == envelope.versions {
            return None;
        }
        // If the action has a secret, the envelope's versions are masked. Mask these in the same
        // way.
        if action.has_secrets() {
            sent.masker.note_secret();
        }
        sent.masker.mask(&mut versions);
        (versions != envelope.versions)
            .then(|| VoidCause::target_changed(&envelope.versions, &versions))
    }
}

/// Fails if the commit lacks a field that the action needs. Such a request is only malformed, and
/// does not void the approval.
fn check_complete(action: &Action, request: &CommitRequest) -> Result<()> {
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
