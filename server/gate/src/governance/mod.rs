//! Changes to the gate's own rules: a new policy, or new definitions of upstream tools.
//!
//! Such a change is called an amendment. Each one is an action that admins must sign, and that the
//! gate itself executes.

mod editor;
mod policy;
mod replay;
mod tools;
mod try_call;
mod upstream_job;

use std::sync::Arc;
use std::time::Duration;

use countersign_audit::AuditLog;
use countersign_connectors::{Connectors, Outcome, Plan};
use countersign_core::action::{Action, ActionStep, Proposal, StepDetail, preview_hash};
use countersign_core::envelope::{ApprovalWindows, Envelope, Executor, Versions};
use countersign_core::event::{AmendmentApplied, AuditEvent};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_core::policy::{ApprovalRequest, ToolDefinitions};
use countersign_core::requirement::{ApprovalRequirement, Approver};
use countersign_core::{hash, json};
use countersign_identity::Identity;
use countersign_runtime::{
    Attempt, Clock, Error, LogWriter, Notification, PublicUrl, Result, TenantUpdate, random,
    retry_on_conflict,
};
use countersign_store::{ActionKeys, Store, TenantChange};
use countersign_types::policy_editor::PolicyVersion;
use countersign_types::{ActionId, Class, Count, Preview, Status, Tenant, UndoSupport};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::editor::PolicyEditorOutcome;
pub use self::policy::{PolicyComparison, PolicyFileStatus};
pub(crate) use self::replay::RunningReplays;
pub use self::replay::{DEFAULT_REPLAY_CALLS, ReplayReport, VerdictChange};
pub(crate) use self::upstream_job::UpstreamJob;
use crate::actions::Actions;
use crate::queue;
use crate::tenants::Tenants;

/// How long an amendment waits for its signatures.
const AMENDMENT_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Proposes and applies changes to each tenant's policy and accepted tools.
pub struct Governance {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) public_url: PublicUrl,
    pub(crate) log: LogWriter,
    pub(crate) connectors: Arc<Connectors>,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) actions: Arc<Actions>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) replays: RunningReplays,
}

/// A change to the policy, to the accepted tool definitions, or to both. These are the arguments of
/// its action.
#[derive(Default, Serialize, Deserialize)]
struct Amendment {
    /// The text of the new policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// The tool definitions to accept.
    #[serde(default, skip_serializing_if = "ToolDefinitions::is_empty")]
    tools: ToolDefinitions,
}

/// What an amendment's card says about where the amendment came from.
struct AmendmentOrigin<'a> {
    /// The name that the action has in place of a tool's name.
    tool: &'static str,
    /// Who or what proposed the amendment.
    author: &'a str,
    /// Why the amendment needs approval.
    why: &'a str,
}

/// The policy version that an amendment changes, and who is recorded as having changed it.
struct AmendmentContext<'a> {
    tenant: &'a Tenant,
    base_version: i64,
    author: &'a str,
    /// The action that admins signed. A tenant's first policy has none.
    action: Option<ActionId>,
}

/// An amendment that is ready to propose, with its preview and its approval requirements.
struct PreparedAmendment {
    amendment: Amendment,
    preview: Preview,
    requirements: Vec<ApprovalRequirement>,
}

impl PreparedAmendment {
    fn new(
        amendment: Amendment,
        title: String,
        changes: Vec<countersign_types::FileChange>,
        requirements: Vec<ApprovalRequirement>,
    ) -> Self {
        Self {
            amendment,
            preview: Preview::measured(
                title,
                Count::lines(&changes),
                UndoSupport::Unavailable,
                changes,
            ),
            requirements,
        }
    }
}

/// Returns the requirement that `quorum` admins sign.
fn require_admins(quorum: usize) -> Vec<ApprovalRequirement> {
    vec![ApprovalRequirement { quorum, ..ApprovalRequirement::one_of(vec![Approver::Admin]) }]
}

fn parse_amendment(action: &Action) -> Result<Amendment> {
    serde_json::from_str(action.proposal.args.get()).map_err(Error::internal)
}

impl Governance {
    /// Returns who must sign an amendment: those required when it was proposed, and those required
    /// now.
    pub(crate) async fn amendment_requirements(
        &self,
        action: &Action,
    ) -> Result<Vec<ApprovalRequirement>> {
        let mut requirements = action.proposal.requirements.clone();
        requirements.extend(match parse_amendment(action)?.policy {
            Some(source) => {
                self.compare_policy(&action.envelope().tenant, &source).await?.requirements
            }
            None => require_admins(1),
        });
        Ok(requirements)
    }

    /// Returns the plan that executes an approved amendment.
    pub(crate) fn amendment_plan(self: &Arc<Self>, action: &Action) -> Result<Plan> {
        let governance = Arc::clone(self);
        let amendment = parse_amendment(action)?;
        let envelope = action.envelope().clone();
        Ok(Plan::from_effect(move |_| async move {
            let context = AmendmentContext {
                tenant: &envelope.tenant,
                base_version: envelope.policy_version,
                author: &envelope.agent,
                action: Some(envelope.action),
            };
            match governance.apply_amendment(&amendment, context).await {
                Ok(Some(version)) => Outcome::success(&json!({ "version": version })),
                Ok(None) => Outcome::TargetChanged,
                Err(error) => Outcome::Unknown(error.to_string()),
            }
        }))
    }

    /// Applies an amendment, and returns the policy's version afterwards. Changes nothing and
    /// returns `None` if the version in force is no longer `base_version`.
    async fn apply_amendment(
        &self,
        Amendment { policy, tools }: &Amendment,
        AmendmentContext { tenant, base_version, author, action }: AmendmentContext<'_>,
    ) -> Result<Option<i64>> {
        let number = base_version + i64::from(policy.is_some());
        let applied = AmendmentApplied {
            version: number,
            policy: policy.clone(),
            tools: tools.clone(),
            action,
        };
        let event = match policy {
            Some(_) => AuditEvent::PolicyInstalled(applied),
            None => AuditEvent::ToolsAccepted(applied),
        };
        let notification = policy
            .as_ref()
            .and(action)
            .map(|_| format!("Version {number} of the policy is in force"));
        retry_on_conflict(|| async {
            let (epoch, current_version) = self.store.load_epoch(tenant).await?;
            if current_version != base_version {
                return Ok(Attempt::Done(None));
            }
            let version =
                PolicyVersion { number, at: self.clock.now(), author: author.to_owned(), action };
            let upstreams = tools::accept_tools(self.store.list_upstreams(tenant).await?, tools);
            let installed =
                policy.clone().map(|source| TenantChange::InstallPolicy(version, source));
            let changes: Vec<_> =
                upstreams.into_iter().map(TenantChange::SaveUpstream).chain(installed).collect();
            let notification =
                notification.as_deref().map(|text| Notification { text, page: "policy" });
            let update =
                TenantUpdate { tenant, epoch, changes: &changes, event: &event, notification };
            let is_saved = self.log.apply(update).await?;
            Ok(Attempt::done_if(is_saved, Some(number)))
        })
        .await
    }

    /// Returns the amendments that are waiting for approval.
    async fn pending_amendments(&self, tenant: &Tenant) -> Result<Vec<Action>> {
        let mut pending = Vec::new();
        for item in queue::search(&self.store, tenant, "class:credential").await?.items {
            let open =
                self.actions.load_and_expire(tenant, item.id).await.map(|stored| stored.action);
            pending.extend(open.ok().filter(|action| {
                action.envelope().executor == Executor::Gate
                    && action.status() == Status::NeedsApproval
            }));
        }
        Ok(pending)
    }

    /// Cancels the pending amendments that have the same origin, unless they equal `wanted`.
    /// Returns the id of the one that equals `wanted`, if there is one.
    async fn cancel_superseded_amendments(
        &self,
        tenant: &Tenant,
        version: i64,
        origin: &AmendmentOrigin<'_>,
        wanted: Option<&Amendment>,
    ) -> Result<Option<ActionId>> {
        let wanted = wanted.map(|amendment| (hash::sha256(json::text(amendment).get()), version));
        let mut waiting = None;
        for mut action in self.pending_amendments(tenant).await? {
            let envelope = action.envelope();
            if (&*envelope.tool, &*envelope.agent) != (origin.tool, origin.author) {
                continue;
            } else if wanted == Some((envelope.args_hash, envelope.policy_version)) {
                waiting = Some(action.id());
            } else {
                self.actions
                    .advance(&mut action, LifecycleEvent::Cancel, StepDetail::default(), None)
                    .await?;
            }
        }
        Ok(waiting)
    }

    /// Logs an amendment as an action that waits for approval, and returns the action's id.
    async fn submit_amendment(
        &self,
        tenant: &Tenant,
        version: i64,
        origin: &AmendmentOrigin<'_>,
        prepared: PreparedAmendment,
    ) -> Result<ActionId> {
        let action = self.build_amendment_action(tenant, version, origin, prepared);
        self.store
            .write_step(self.actions.build_first_write(&action, ActionKeys::default()))
            .await?;
        self.actions.announce(&action);
        Ok(action.id())
    }

    /// Builds the action for an amendment, without storing it.
    fn build_amendment_action(
        &self,
        tenant: &Tenant,
        policy_version: i64,
        origin: &AmendmentOrigin<'_>,
        PreparedAmendment { amendment, preview, requirements }: PreparedAmendment,
    ) -> Action {
        let now = self.clock.now();
        let args = json::text(&amendment);
        let envelope = Envelope {
            action: ActionId(random::id(now)),
            tenant: tenant.clone(),
            agent_id: None,
            agent: origin.author.to_owned(),
            role: "operator".to_owned(),
            run: None,
            on_behalf_of: None,
            tool: origin.tool.into(),
            executor: Executor::Gate,
            tool_hash: None,
            args_hash: hash::sha256(args.get()),
            cwd: None,
            root: None,
            resources: Vec::new(),
            class: Some(Class::Credential),
            policy_version,
            versions: Versions::new(),
            preview_hash: Some(preview_hash(&preview)),
            windows: Some(ApprovalWindows::new(
                now,
                AMENDMENT_LIFETIME,
                ApprovalRequest::DEFAULT_COMMIT_WITHIN,
            )),
            terms: None,
            undoes: None,
            revises: None,
            validations_hash: None,
            contests: None,
            nonce: random::nonce(),
        };
        let proposal = Proposal {
            why: origin.why.to_owned(),
            requirements,
            ..Proposal::new(envelope, args, Some(preview))
        };
        let step =
            ActionStep { status: Status::NeedsApproval, at: now, detail: StepDetail::default() };
        Action::new(proposal, step)
    }
}
