//! Checks whether an open action, its signatures or its grant are still valid.
//!
//! These checks need no contact with the action's target. The recheck before a commit adds that.

use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::{Executor, Versions};
use countersign_core::grant::Grant;
use countersign_core::requirement;
use countersign_identity::Identity;
use countersign_runtime::{Clock, Error, Result};
use countersign_store::Store;
use countersign_types::view::Person;
use countersign_types::{ActionId, PasskeyState, Reason, Status, Tenant, Timestamp};
use futures_util::{StreamExt, stream};

use crate::actions::Actions;
use crate::callers::{Actor, Callers};
use crate::tenants::{TenantSnapshot, Tenants};

/// How many actions are checked concurrently, so that their writes can share the writer's batches.
const MAX_CONCURRENT_CHECKS: usize = 16;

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

pub(crate) type RecheckResult<T> = std::result::Result<T, RecheckError>;

pub(crate) fn void<T>(reason: Reason) -> RecheckResult<T> {
    Err(RecheckError::Void(reason.into()))
}

pub(crate) fn void_with_change<T>(reason: Reason, what: impl Into<String>) -> RecheckResult<T> {
    Err(RecheckError::Void(VoidCause::new(reason, what)))
}

/// Compares what an approval depends on with how things are now.
pub(crate) struct Validity {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) callers: Arc<Callers>,
    pub(crate) actions: Arc<Actions>,
    pub(crate) identity: Arc<Identity>,
}

impl Validity {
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
            (Some(id), _) => self.callers.load_actor(&envelope.tenant, id, snapshot).await?,
            (None, Some(original)) => Some(self.callers.load_operator_for_undo(&original).await?),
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
                void_with_change(Reason::Frozen, format!("Calls were frozen for {target}"))
            }
            None => Ok(Some(actor)),
        }
    }

    /// Returns the current state of the people whose stored signatures cover exactly this envelope.
    ///
    /// A signature no longer counts once its passkey has been removed. Each signer has only the
    /// permissions that they have held without a break since they signed. Giving a permission back
    /// therefore does not revive an approval that its loss voided.
    pub(crate) async fn load_signers(&self, action: &Action) -> RecheckResult<Vec<Person>> {
        let mut signers = Vec::new();
        for (number, step) in (0..).zip(action.steps()) {
            let Some(signature) = &step.detail.signature else { continue };
            let passkey = match self.identity.verify_signature(signature).await {
                Ok(verified) => verified.passkey,
                Err(error) if error.is_server_error() => return Err(error.into()),
                Err(_) => return void(Reason::NotApproved),
            };
            if signature.statement.approver_of(action.envelope_hash) != Some(passkey.person) {
                return void(Reason::NotApproved);
            }
            if passkey.state == PasskeyState::Active {
                let tenant = &action.envelope().tenant;
                let id = action.id();
                signers.extend(
                    self.store.load_person_since(tenant, passkey.person, id, number).await?,
                );
            }
        }
        Ok(signers)
    }

    /// Loads the action that `action` undoes, if it is an undo.
    pub(crate) async fn load_undone_action(
        &self,
        action: &Action,
    ) -> RecheckResult<Option<Action>> {
        let Some(id) = action.envelope().undoes else { return Ok(None) };
        Ok(Some(self.actions.load_and_expire(&action.envelope().tenant, id).await?.action))
    }

    /// Returns the people who signed `grant`, or `None` if the grant is no longer valid. A grant
    /// ends when it expires, its run ends, the policy or the tool changes, or its signers could no
    /// longer approve it.
    pub(crate) async fn signers_of_valid_grant(
        &self,
        grant: Grant<'_>,
        snapshot: &TenantSnapshot,
    ) -> Result<Option<Vec<Person>>> {
        let Grant { action, expires_at, .. } = grant;
        if self.clock.now() >= expires_at {
            return Ok(None);
        }
        let checked = async {
            self.check_bindings(action, snapshot).await?;
            self.load_signers(action).await
        };
        match checked.await {
            Ok(signers) => {
                Ok(requirement::all_met(&action.proposal.requirements, &signers).then_some(signers))
            }
            Err(RecheckError::Void(_)) => Ok(None),
            Err(RecheckError::Error(error)) => Err(error),
        }
    }

    /// Expires or voids each of the tenant's open actions that can no longer run.
    pub(crate) async fn check_open_actions(&self, tenant: &Tenant) -> Result<()> {
        let snapshot = self.tenants.load_snapshot(tenant).await?;
        self.check_due_actions(tenant, &snapshot, Timestamp::MAX).await
    }

    /// Expires, escalates or voids each open action that is due by `horizon`, as needed.
    pub(crate) async fn check_due_actions(
        &self,
        tenant: &Tenant,
        snapshot: &TenantSnapshot,
        horizon: Timestamp,
    ) -> Result<()> {
        let open = stream::iter(self.store.list_due_actions(tenant, horizon).await?);
        open.for_each_concurrent(MAX_CONCURRENT_CHECKS, |id| async move {
            if let Err(error) = self.expire_or_void(tenant, id, snapshot).await {
                tracing::error!(action = %id, "cannot check the open action: {error}");
            }
        })
        .await;
        Ok(())
    }

    /// Expires an open action if it is overdue, and makes it stale if its policy, tool or agent no
    /// longer allows it.
    async fn expire_or_void(
        &self,
        tenant: &Tenant,
        id: ActionId,
        snapshot: &TenantSnapshot,
    ) -> Result<()> {
        let mut action = self.actions.load_and_expire(tenant, id).await?.action;
        if !matches!(action.status(), Status::NeedsApproval | Status::Approved) {
            return Ok(());
        }
        match self.check_bindings(&action, snapshot).await {
            Ok(_) => Ok(()),
            Err(RecheckError::Error(error)) => Err(error),
            Err(RecheckError::Void(cause)) => {
                self.actions.make_stale(&mut action, cause, Some(snapshot.epoch)).await.map(drop)
            }
        }
    }
}
