//! Rechecks everything that an approval depends on, just before the approved action is executed.

use std::collections::BTreeSet;

use countersign_core::action::{Action, StepDetail};
use countersign_core::claim::Charge;
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::{Executor, Versions};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_core::policy::{Call, CallAnalysis, Verdict};
use countersign_core::requirement::{self, ApprovalRequirement};
use countersign_core::resource::Findings;
use countersign_types::view::Person;
use countersign_types::{Class, PasskeyState, Reason, UndoSupport};

use super::evaluate::EvaluationContext;
use super::secrets;
use crate::answer::cause_for_agent;
use crate::connector::Plan;
use crate::runs::Actor;
use crate::tenant_state::TenantSnapshot;
use crate::vault::UnmaskedAction;
use crate::{Error, Gate, ProgressRelay};

/// The right to execute one action. Only this module can create a permit, and a permit cannot be
/// cloned.
pub(crate) struct Permit(());

impl Permit {
    /// Returns a permit if `verdict` allows the call. An allowed call needs no recheck: it has just
    /// been evaluated, and its write verifies that the epoch has not changed.
    pub(super) fn for_allowed(verdict: &Verdict) -> Option<Self> {
        matches!(verdict, Verdict::Allowed { .. }).then_some(Self(()))
    }

    /// Returns a permit for a lookup, if it only reads. A lookup is a call that the policy makes,
    /// and not the agent.
    pub(super) fn for_lookup(analysis: &CallAnalysis<'_>) -> Option<Self> {
        (analysis.class() == Class::Read).then_some(Self(()))
    }
}

/// Why an approval is void.
pub(crate) struct VoidCause {
    pub reason: Reason,
    /// The error, if something failed. The agent sees this text.
    pub cause: Option<String>,
    /// A description of what has changed since the approval, for people.
    pub changed: Option<String>,
}

impl VoidCause {
    pub fn new(reason: Reason, changed: impl Into<String>) -> Self {
        Self { reason, cause: None, changed: Some(changed.into()) }
    }

    /// Returns the cause for a changed target, and names the first target whose version differs.
    pub fn target_changed(before: &Versions, now: &Versions) -> Self {
        let names: BTreeSet<_> = before.keys().chain(now.keys()).collect();
        let mut differing = names.into_iter().filter(|name| before.get(*name) != now.get(*name));
        let changed = match (differing.next(), differing.count()) {
            (None, _) => "What the gate looked up".to_owned(),
            (Some(name), 0) => excerpt(name),
            (Some(name), more) => format!("{}, and {more} more", excerpt(name)),
        };
        Self::new(Reason::TargetChanged, changed)
    }
}

impl From<Reason> for VoidCause {
    fn from(reason: Reason) -> Self {
        Self { reason, cause: None, changed: None }
    }
}

/// What the caller contributes to a recheck. The default is for a commit by the gate itself.
#[derive(Default)]
pub(super) struct RecheckInput<'a> {
    /// What the caller finds on its own disk now.
    pub found: Option<&'a Findings>,
    pub relay: ProgressRelay,
}

/// What a successful recheck provides for executing the action.
pub(super) struct PassedRecheck {
    pub permit: Permit,
    pub plan: Option<Plan>,
    pub charges: Vec<Charge>,
}

/// Why a recheck did not pass.
pub(crate) enum RecheckError {
    /// The approval is no longer valid.
    Void(VoidCause),
    /// The recheck could not be completed, so the approval is still valid.
    Error(Error),
}

impl<E: Into<Error>> From<E> for RecheckError {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

type RecheckResult<T> = Result<T, RecheckError>;

fn void<T>(reason: Reason) -> RecheckResult<T> {
    Err(RecheckError::Void(reason.into()))
}

fn void_with_change<T>(reason: Reason, what: impl Into<String>) -> RecheckResult<T> {
    Err(RecheckError::Void(VoidCause::new(reason, what)))
}

impl Gate {
    /// Records that the action is stale. Returns false if the action changed in the meantime, or if
    /// the tenant is no longer at `epoch`.
    pub(crate) async fn make_stale(
        &self,
        action: &mut Action,
        stale: VoidCause,
        epoch: Option<i64>,
    ) -> crate::Result<bool> {
        let detail = StepDetail {
            message: stale.cause,
            stale_cause: stale.changed,
            ..StepDetail::default()
        };
        self.advance(action, LifecycleEvent::Invalidate(stale.reason), detail, epoch).await
    }

    /// Verifies the signatures and evaluates the call again. Returns a permit only if nothing that
    /// the approval depends on has changed.
    pub(super) async fn recheck(
        &self,
        action: &Action,
        snapshot: &TenantSnapshot,
        input: &RecheckInput<'_>,
    ) -> RecheckResult<PassedRecheck> {
        let actor = self.check_bindings(action, snapshot).await?;
        let signers = self.load_signers(action).await?;
        // Take the approval requirements from the policy again, and not from what the action
        // stores.
        let (requirements, plan, charges) = match &actor {
            Some(actor) => self.evaluate_again(action, actor, snapshot, input).await?,
            None => (
                self.amendment_requirements(action).await?,
                Some(self.amendment_plan(action)?),
                Vec::new(),
            ),
        };
        let requirements = action.apply_escalation(&requirements);
        if !requirement::all_met(&requirements, &signers) {
            let may_still_sign = |name: &str| {
                signers.iter().any(|signer| {
                    signer.name == name
                        && requirements.iter().any(|requirement| requirement.is_eligible(signer))
                })
            };
            return match action.signed_by().find(|name| !may_still_sign(name)) {
                Some(name) => void_with_change(
                    Reason::AuthorityRevoked,
                    format!("The permissions or the passkey of {name}, who signed it"),
                ),
                None => void(Reason::NotApproved),
            };
        }
        // The log's timestamp is unsigned, so also enforce the commit window from the signed
        // `expires_at`.
        let latest_signing_time =
            action.signatures().map(|signature| signature.statement.expires_at).max();
        if latest_signing_time
            .is_none_or(|time| self.now() >= time + action.envelope().commit_within())
        {
            return void(Reason::Expired);
        }
        Ok(PassedRecheck { permit: Permit(()), plan, charges })
    }

    /// Checks that the policy and the tool are unchanged, and that the agent is neither revoked nor
    /// frozen. These checks need neither the target nor a signature.
    ///
    /// Returns who proposed the action, or `None` if the action changes the gate itself.
    pub(crate) async fn check_bindings(
        &self,
        action: &Action,
        snapshot: &TenantSnapshot,
    ) -> RecheckResult<Option<Actor>> {
        let envelope = action.envelope();
        if envelope.policy_version != snapshot.policy_version {
            let (before, now) = (envelope.policy_version, snapshot.policy_version);
            return void_with_change(
                Reason::PolicyChanged,
                format!("The policy, from version {before} to {now}"),
            );
        }
        if envelope.executor == Executor::Gate {
            return Ok(None);
        }
        let tool =
            snapshot.policy.iter().map(|policy| policy.tool(&envelope.tool).map(|tool| tool.hash));
        if !tool.eq([envelope.tool_hash]) {
            return void_with_change(
                Reason::ToolChanged,
                format!("The definition of {}, or its connector's target", envelope.tool),
            );
        }
        let actor = match (envelope.agent_id, self.load_undone_action(action).await?) {
            (Some(id), _) => self.load_actor(&envelope.tenant, id, snapshot).await?,
            (None, Some(original)) => Some(self.load_operator_for_undo(&original).await?),
            (None, None) => None,
        };
        let Some(actor) = actor else {
            return void_with_change(
                Reason::AuthorityRevoked,
                format!("The agent {} was revoked, or its run ended", envelope.agent),
            );
        };
        match snapshot.find_freeze(&actor, Some(&envelope.tool)) {
            Some(target) => {
                void_with_change(Reason::Frozen, format!("There was a freeze of {target}"))
            }
            None => Ok(Some(actor)),
        }
    }

    /// Returns the current state of the people whose stored signatures cover exactly this envelope.
    ///
    /// A signature no longer counts once its passkey has been removed. Each signer has only the
    /// permissions that they have held without a break since they signed. Giving a permission back
    /// therefore does not revive an approval that its loss voided.
    pub(super) async fn load_signers(&self, action: &Action) -> RecheckResult<Vec<Person>> {
        let mut signers = Vec::new();
        for (number, step) in (0..).zip(action.steps()) {
            let Some(signature) = &step.detail.signature else { continue };
            let passkey = match self.verify_signature(signature).await {
                Ok(verified) => verified.passkey,
                Err(error) if error.is_server_error() => return Err(error.into()),
                Err(_) => return void(Reason::NotApproved),
            };
            if signature.statement.approver_of(action.envelope_hash) != Some(passkey.person) {
                return void(Reason::NotApproved);
            }
            if passkey.state == PasskeyState::Active {
                let (tenant, id) = (&action.envelope().tenant, action.id());
                signers.extend(
                    self.store().load_person_since(tenant, passkey.person, id, number).await?,
                );
            }
        }
        Ok(signers)
    }

    /// Loads the action that `action` undoes, if it is an undo.
    async fn load_undone_action(&self, action: &Action) -> RecheckResult<Option<Action>> {
        let Some(id) = action.envelope().undoes else { return Ok(None) };
        Ok(Some(self.load_and_expire(&action.envelope().tenant, id).await?.action))
    }

    /// Evaluates an approved action's call again. Returns its approval requirements, its plan and
    /// its budget charges. The policy and the tool are unchanged, so only a changed target can
    /// alter the verdict.
    async fn evaluate_again(
        &self,
        action: &Action,
        actor: &Actor,
        snapshot: &TenantSnapshot,
        input: &RecheckInput<'_>,
    ) -> RecheckResult<(Vec<ApprovalRequirement>, Option<Plan>, Vec<Charge>)> {
        let in_clear = self.vault().unmask(action).await?;
        let original = self.load_undone_action(action).await?;
        let original = match &original {
            Some(original) => Some(self.vault().unmask(original).await?),
            None => None,
        };
        let action = &*in_clear.action;
        let UnmaskedAction { args, marked, .. } = original.as_ref().unwrap_or(&in_clear);
        let envelope = action.envelope();
        let editor = envelope.revises.as_ref().map(|(_, by)| by.as_str());
        let (cwd, root) = (envelope.cwd.as_deref(), envelope.root.as_deref());
        let call = Call { cwd, root, editor, ..actor.call(&envelope.tool, args) };
        let context = EvaluationContext {
            found: input.found,
            relay: &input.relay,
            sealed: Some(action),
            go_ahead: None,
            undoes: original.as_ref().map(|original| &*original.action),
            lacks_undo: action
                .proposal
                .preview
                .as_ref()
                .is_some_and(|preview| preview.undo == UndoSupport::TooLarge),
            exceeded_budget: action.proposal.exceeded_budget,
            has_expectation: false,
            repeats: action.proposal.repeats,
        };
        let mut evaluation = self.evaluate(snapshot, &call, context).await;
        secrets::redact_evaluation(marked, &mut evaluation);
        let versions = evaluation.plan.as_ref().map_or(&envelope.versions, |plan| &plan.versions);
        let is_same = evaluation.executor == envelope.executor
            && evaluation.brief.as_ref() == action.brief()
            && *versions == envelope.versions;
        match evaluation.verdict {
            Verdict::NeedsApproval(ask) if is_same => {
                Ok((ask.requirements, evaluation.plan, evaluation.charges))
            }
            verdict if verdict.reason() == Some(Reason::UnknownTool) => void(Reason::ToolChanged),
            Verdict::NeedsApproval(_) => {
                Err(RecheckError::Void(VoidCause::target_changed(&envelope.versions, versions)))
            }
            verdict => Err(RecheckError::Void(VoidCause {
                cause: cause_for_agent(&verdict),
                ..VoidCause::new(
                    Reason::TargetChanged,
                    format!("The verdict, which is now {}", verdict.as_str()),
                )
            })),
        }
    }
}
