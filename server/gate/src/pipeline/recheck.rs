//! Just before an approved action runs, everything that its approval rested on is checked again.

use countersign_core::action::Action;
use countersign_core::claim::Charge;
use countersign_core::envelope::Executor;
use countersign_core::policy::{Call, Reading, Verdict};
use countersign_core::quota::{self, Quota};
use countersign_types::view::Person;
use countersign_types::{Class, Reason, Undo};

use super::Commit;
use super::examine::Context;
use crate::answer::cause_for_agent;
use crate::authority::Authority;
use crate::connector::Plan;
use crate::runs::Actor;
use crate::{Error, Gate, Relay, governance};

/// The right to execute one action. Only this module makes one, and it cannot be cloned.
pub(crate) struct Permit(());

impl Permit {
    /// An allowed call has just been checked, under the epoch that its write will verify.
    pub(super) fn for_allowed(verdict: &Verdict) -> Option<Self> {
        matches!(verdict, Verdict::Allowed { .. }).then_some(Self(()))
    }

    /// A lookup is the policy's own call, and may only read.
    pub(super) fn for_lookup(reading: &Reading<'_>) -> Option<Self> {
        (reading.class() == Class::Read).then_some(Self(()))
    }
}

/// Why an approval is void.
pub(crate) struct Void {
    pub reason: Reason,
    /// What failed, where something did.
    pub cause: Option<String>,
}

pub(super) struct Cleared {
    pub permit: Permit,
    pub plan: Option<Plan>,
    pub charges: Vec<Charge>,
}

/// Why a recheck did not pass.
pub(crate) enum Halt {
    Void(Void),
    /// It could not be made, so the approval stands.
    Error(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

type Checked<T> = Result<T, Halt>;

fn void<T>(reason: Reason) -> Checked<T> {
    Err(Halt::Void(Void { reason, cause: None }))
}

impl Gate {
    pub(super) async fn recheck(
        &self,
        action: &Action,
        authority: &Authority,
        request: Option<&Commit>,
    ) -> Checked<Cleared> {
        let actor = self.check_bindings(action, authority).await?;
        let signers = self.signers(action).await?;
        // Who must sign comes from the policy afresh, and not from what the action stores.
        let (quotas, plan, charges) = match &actor {
            Some(actor) => self.judge_again(action, actor, authority, request).await?,
            None => (governance::quotas(), Some(self.amendment_plan(action)?), Vec::new()),
        };
        if !quota::all_met(&action.in_force(&quotas), &signers) {
            let is_revoked = signers.iter().any(|signer| !signer.is_active());
            return void(if is_revoked { Reason::AuthorityRevoked } else { Reason::NotApproved });
        }
        // The window counts from the log's time, which the passkey did not sign. This it did.
        let signed_by = action.signatures().map(|signature| signature.statement.expires_at).max();
        if signed_by.is_none_or(|time| self.now() >= time + action.envelope().commit_within()) {
            return void(Reason::Expired);
        }
        Ok(Cleared { permit: Permit(()), plan, charges })
    }

    /// The checks that need neither the target nor a signature. Returns who asked, unless the operator did.
    pub(crate) async fn check_bindings(
        &self,
        action: &Action,
        authority: &Authority,
    ) -> Checked<Option<Actor>> {
        let envelope = action.envelope();
        if envelope.policy_version != authority.policy_version {
            return void(Reason::PolicyChanged);
        }
        if envelope.executor == Executor::Gate {
            return Ok(None);
        }
        let Ok(policy) = &*authority.policy else { return void(Reason::ToolChanged) };
        if policy.tool(&envelope.tool).map(|tool| tool.hash) != envelope.tool_hash {
            return void(Reason::ToolChanged);
        }
        let Some(id) = envelope.agent_id else {
            let Some(original) = self.original_of(action).await? else {
                return void(Reason::AuthorityRevoked);
            };
            return Ok(Some(self.operator_for(&original).await?));
        };
        self.actor(&envelope.tenant, id, authority)
            .await?
            .map_or(void(Reason::AuthorityRevoked), |actor| Ok(Some(actor)))
    }

    /// The people, as they are now, whose stored signatures cover this very envelope.
    pub(super) async fn signers(&self, action: &Action) -> Checked<Vec<Person>> {
        let mut signers = Vec::new();
        for signature in action.signatures() {
            let passkey = match self.verify(signature).await {
                Ok(verified) => verified.passkey,
                Err(error) if error.is_failure() => return Err(error.into()),
                Err(_) => return void(Reason::NotApproved),
            };
            if signature.statement.approver_of(action.envelope_hash) != Some(passkey.person) {
                return void(Reason::NotApproved);
            }
            signers.extend(self.store().person(&action.envelope().tenant, passkey.person).await?);
        }
        Ok(signers)
    }

    async fn original_of(&self, action: &Action) -> Checked<Option<Action>> {
        let Some(id) = action.envelope().undoes else { return Ok(None) };
        Ok(Some(self.current(&action.envelope().tenant, id).await?.action))
    }

    /// Under the same policy and tool, only a changed target can alter the verdict.
    async fn judge_again(
        &self,
        action: &Action,
        actor: &Actor,
        authority: &Authority,
        request: Option<&Commit>,
    ) -> Checked<(Vec<Quota>, Option<Plan>, Vec<Charge>)> {
        let envelope = action.envelope();
        let args = serde_json::from_str(action.proposal.args.get()).map_err(Error::internal)?;
        let (cwd, root) = (envelope.cwd.as_deref(), envelope.root.as_deref());
        let call = Call { cwd, root, ..actor.call(&envelope.tool, &args) };
        let relay = &Relay {
            traceparent: action.proposal.traceparent.clone(),
            progress: request.and_then(|request| request.relay.progress.clone()),
        };
        let original = self.original_of(action).await?;
        let context = Context {
            found: request.and_then(|request| request.found.as_ref()),
            relay,
            sealed: Some(action),
            undoes: original.as_ref(),
            lacks_undo: action
                .proposal
                .preview
                .as_ref()
                .is_some_and(|it| it.undo == Undo::TooLarge),
            overspent: action.proposal.overspent,
        };
        let examined = self.examine(authority, &call, context).await;
        let is_same = examined.executor == envelope.executor
            && examined.brief.as_ref() == action.brief()
            && examined.plan.as_ref().is_none_or(|plan| plan.versions == envelope.versions);
        match examined.verdict {
            Verdict::Ask(ask) if is_same => Ok((ask.quotas, examined.plan, examined.charges)),
            verdict if verdict.reason() == Some(Reason::UnknownTool) => void(Reason::ToolChanged),
            verdict => Err(Halt::Void(Void {
                reason: Reason::TargetChanged,
                cause: cause_for_agent(&verdict),
            })),
        }
    }
}
