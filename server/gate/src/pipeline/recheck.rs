//! Just before an approved action runs, everything that its approval rested on is checked again.

use std::collections::BTreeSet;

use countersign_core::action::{Action, Detail};
use countersign_core::claim::Charge;
use countersign_core::envelope::{Executor, Versions};
use countersign_core::lifecycle::Event;
use countersign_core::mistake::excerpt;
use countersign_core::policy::{Call, Reading, Verdict};
use countersign_core::quota::{self, Quota};
use countersign_types::view::Person;
use countersign_types::{Class, PasskeyState, Reason, Undo};

use super::examine::Context;
use super::{Commit, masks};
use crate::answer::cause_for_agent;
use crate::authority::Authority;
use crate::connector::Plan;
use crate::runs::Actor;
use crate::vault::InClear;
use crate::{Error, Gate};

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
    /// What is no longer as it was, for people.
    pub changed: Option<String>,
}

impl Void {
    pub fn new(reason: Reason, changed: impl Into<String>) -> Self {
        Self { reason, cause: None, changed: Some(changed.into()) }
    }

    pub fn moved(before: &Versions, now: &Versions) -> Self {
        let names: BTreeSet<_> = before.keys().chain(now.keys()).collect();
        let mut moved = names.into_iter().filter(|name| before.get(*name) != now.get(*name));
        let changed = match (moved.next(), moved.count()) {
            (None, _) => "What the gate looked up".to_owned(),
            (Some(name), 0) => excerpt(name),
            (Some(name), more) => format!("{}, and {more} more", excerpt(name)),
        };
        Self::new(Reason::TargetChanged, changed)
    }
}

impl From<Reason> for Void {
    fn from(reason: Reason) -> Self {
        Self { reason, cause: None, changed: None }
    }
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
    Err(Halt::Void(reason.into()))
}

fn changed<T>(reason: Reason, what: impl Into<String>) -> Checked<T> {
    Err(Halt::Void(Void::new(reason, what)))
}

impl Gate {
    /// False if the action, or the authority at `epoch`, has moved on meanwhile.
    pub(crate) async fn make_stale(
        &self,
        action: &mut Action,
        void: Void,
        epoch: Option<i64>,
    ) -> crate::Result<bool> {
        let detail = Detail { message: void.cause, changed: void.changed, ..Detail::default() };
        self.advance(action, Event::Void(void.reason), detail, epoch).await
    }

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
            None => (
                self.amendment_quotas(action).await?,
                Some(self.amendment_plan(action)?),
                Vec::new(),
            ),
        };
        let quotas = action.in_force(&quotas);
        if !quota::all_met(&quotas, &signers) {
            let is_fit = |name: &str| {
                signers
                    .iter()
                    .any(|it| it.name == name && quotas.iter().any(|quota| quota.admits(it)))
            };
            return match action.signed_by().find(|name| !is_fit(name)) {
                Some(name) => changed(
                    Reason::AuthorityRevoked,
                    format!("The powers or the passkey of {name}, who signed it"),
                ),
                None => void(Reason::NotApproved),
            };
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
            let (before, now) = (envelope.policy_version, authority.policy_version);
            return changed(
                Reason::PolicyChanged,
                format!("The policy, from version {before} to {now}"),
            );
        }
        if envelope.executor == Executor::Gate {
            return Ok(None);
        }
        let tool =
            authority.policy.iter().map(|policy| policy.tool(&envelope.tool).map(|tool| tool.hash));
        if !tool.eq([envelope.tool_hash]) {
            return changed(
                Reason::ToolChanged,
                format!("The definition of {}, or its connector's target", envelope.tool),
            );
        }
        let actor = match (envelope.agent_id, self.original_of(action).await?) {
            (Some(id), _) => self.actor(&envelope.tenant, id, authority).await?,
            (None, Some(original)) => Some(self.operator_for(&original).await?),
            (None, None) => None,
        };
        let Some(actor) = actor else {
            return changed(
                Reason::AuthorityRevoked,
                format!("The agent {} was revoked, or its run ended", envelope.agent),
            );
        };
        match authority.frozen(&actor, Some(&envelope.tool)) {
            Some(target) => changed(Reason::Frozen, format!("There was a freeze of {target}")),
            None => Ok(Some(actor)),
        }
    }

    /// The people, as they are now, whose stored signatures cover this very envelope. One made with
    /// a passkey that has been removed no longer counts. Each has only the powers that they have held
    /// ever since they signed, so that giving a power back does not revive what its loss voided.
    pub(super) async fn signers(&self, action: &Action) -> Checked<Vec<Person>> {
        let mut signers = Vec::new();
        for (number, step) in (0..).zip(action.steps()) {
            let Some(signature) = &step.detail.signature else { continue };
            let passkey = match self.verify(signature).await {
                Ok(verified) => verified.passkey,
                Err(error) if error.is_failure() => return Err(error.into()),
                Err(_) => return void(Reason::NotApproved),
            };
            if signature.statement.approver_of(action.envelope_hash) != Some(passkey.person) {
                return void(Reason::NotApproved);
            }
            if passkey.state == PasskeyState::Active {
                let (tenant, id) = (&action.envelope().tenant, action.id());
                signers
                    .extend(self.store().person_since(tenant, passkey.person, id, number).await?);
            }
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
        let (own, original) =
            (self.vault().in_clear(action).await?, self.original_of(action).await?);
        let original = match &original {
            Some(original) => Some(self.vault().in_clear(original).await?),
            None => None,
        };
        let (action, InClear { args, marked, .. }) =
            (&*own.action, original.as_ref().unwrap_or(&own));
        let envelope = action.envelope();
        let editor = envelope.revises.as_ref().map(|(_, by)| by.as_str());
        let (cwd, root) = (envelope.cwd.as_deref(), envelope.root.as_deref());
        let call = Call { cwd, root, editor, ..actor.call(&envelope.tool, args) };
        let relay = &request.map(|request| request.relay.clone()).unwrap_or_default();
        let context = Context {
            found: request.and_then(|request| request.found.as_ref()),
            relay,
            sealed: Some(action),
            go_ahead: None,
            undoes: original.as_ref().map(|original| &*original.action),
            lacks_undo: action
                .proposal
                .preview
                .as_ref()
                .is_some_and(|it| it.undo == Undo::TooLarge),
            overspent: action.proposal.overspent,
            has_expectation: false,
            repeats: action.proposal.repeats,
        };
        let mut examined = self.examine(authority, &call, context).await;
        masks::blot(marked, &mut examined);
        let versions = examined.plan.as_ref().map_or(&envelope.versions, |plan| &plan.versions);
        let is_same = examined.executor == envelope.executor
            && examined.brief.as_ref() == action.brief()
            && *versions == envelope.versions;
        match examined.verdict {
            Verdict::Ask(ask) if is_same => Ok((ask.quotas, examined.plan, examined.charges)),
            verdict if verdict.reason() == Some(Reason::UnknownTool) => void(Reason::ToolChanged),
            Verdict::Ask(_) => Err(Halt::Void(Void::moved(&envelope.versions, versions))),
            verdict => Err(Halt::Void(Void {
                cause: cause_for_agent(&verdict),
                ..Void::new(
                    Reason::TargetChanged,
                    format!("Its verdict, which is now {}", verdict.word()),
                )
            })),
        }
    }
}
