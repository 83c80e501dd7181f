//! Rechecks everything that an approval depends on, just before the approved action is executed.

use countersign_connectors::{Plan, ProgressRelay};
use countersign_core::action::Action;
use countersign_core::claim::Charge;
use countersign_core::describe;
use countersign_core::policy::{Call, CallAnalysis, Verdict};
use countersign_core::requirement::{self, ApprovalRequirement};
use countersign_core::resource::Findings;
use countersign_types::{Class, Reason, UndoSupport};

use super::evaluate::EvaluationContext;
use super::secrets;
use crate::callers::Actor;
use crate::pipeline::Pipeline;
use crate::tenants::TenantSnapshot;
use crate::validity::{RecheckError, RecheckResult, VoidCause, void, void_with_change};
use crate::vault::UnmaskedAction;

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

impl Pipeline {
    /// Verifies the signatures and evaluates the call again. Returns a permit only if nothing that
    /// the approval depends on has changed.
    pub(super) async fn recheck(
        &self,
        action: &Action,
        snapshot: &TenantSnapshot,
        input: &RecheckInput<'_>,
    ) -> RecheckResult<PassedRecheck> {
        let actor = self.validity.check_bindings(action, snapshot).await?;
        let signers = self.validity.load_signers(action).await?;
        // Take the approval requirements from the policy again, and not from what the action
        // stores.
        let (requirements, plan, charges) = match &actor {
            Some(actor) => self.evaluate_again(action, actor, snapshot, input).await?,
            None => (
                self.governance.amendment_requirements(action).await?,
                Some(self.governance.amendment_plan(action)?),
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
                None => {
                    let unmet =
                        requirements.iter().filter(|requirement| !requirement.is_met_by(&signers));
                    let needed = Vec::from_iter(unmet.map(ToString::to_string));
                    let change = format!("The action now needs {}", needed.join(", and "));
                    void_with_change(Reason::NotApproved, change)
                }
            };
        }
        // The log's timestamp is unsigned, so also enforce the commit window from the signed
        // `expires_at`.
        let latest_signing_time =
            action.signatures().map(|signature| signature.statement.expires_at).max();
        if latest_signing_time
            .is_none_or(|time| self.clock.now() >= time + action.envelope().commit_within())
        {
            return void(Reason::Expired);
        }
        Ok(PassedRecheck { permit: Permit(()), plan, charges })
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
        let in_clear = self.vault.unmask(action).await?;
        let original = self.validity.load_undone_action(action).await?;
        let original = match &original {
            Some(original) => Some(self.vault.unmask(original).await?),
            None => None,
        };
        let action = &*in_clear.action;
        let UnmaskedAction { args, marked, .. } = original.as_ref().unwrap_or(&in_clear);
        let envelope = action.envelope();
        let editor = envelope.revises.as_ref().map(|(_, by)| by.as_str());
        let cwd = envelope.cwd.as_deref();
        let root = envelope.root.as_deref();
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
                cause: describe::cause_for_agent(&verdict),
                ..VoidCause::new(
                    Reason::TargetChanged,
                    format!("The verdict, which is now {}", verdict.as_str()),
                )
            })),
        }
    }
}
