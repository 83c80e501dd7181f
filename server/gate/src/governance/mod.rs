//! Changes to the gate itself. Each is an action that an admin must sign, and the gate commits.

mod policy;
mod tools;

use std::time::Duration;

use countersign_core::action::{Action, Detail, Proposal, Step, preview_hash};
use countersign_core::envelope::{Envelope, Executor, Versions, Windows};
use countersign_core::lifecycle::Event;
use countersign_core::policy::{Ask, Definitions};
use countersign_core::quota::{Approver, Quota};
use countersign_core::{hash, json};
use countersign_store::{Change, Index, InstalledPolicy};
use countersign_types::{ActionId, Class, Count, Preview, Status, Tenant, Timestamp, Undo};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::policy::Offered;
pub(crate) use self::tools::in_force;
use crate::connector::{Outcome, Plan};
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, random};

const ANSWER_WITHIN: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The arguments of such an action.
#[derive(Default, Serialize, Deserialize)]
struct Amendment {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// The definitions to accept.
    #[serde(default, skip_serializing_if = "Definitions::is_empty")]
    tools: Definitions,
}

/// How one kind of amendment is named on its card.
struct Motion {
    tool: &'static str,
    by: &'static str,
    why: &'static str,
}

/// An amendment with what its card shows.
struct Draft {
    amendment: Amendment,
    title: String,
    changes: Vec<countersign_types::Change>,
}

pub(crate) fn quotas() -> Vec<Quota> {
    vec![Quota::one_of(vec![Approver::Admin])]
}

impl Gate {
    pub(crate) fn amendment_plan(&self, action: &Action) -> Result<Plan> {
        let amendment =
            serde_json::from_str(action.proposal.args.get()).map_err(Error::internal)?;
        let (gate, tenant) = (self.clone(), action.envelope().tenant.clone());
        let version = action.envelope().policy_version;
        Ok(Plan::unmeasured(move |_| async move {
            match gate.amend(&tenant, version, &amendment).await {
                Ok(Some(version)) => Outcome::success(&json!({ "version": version })),
                Ok(None) => Outcome::TargetChanged,
                Err(error) => Outcome::Unknown(error.to_string()),
            }
        }))
    }

    /// Returns the policy's version afterwards; `None` if it was no longer `version`.
    async fn amend(
        &self,
        tenant: &Tenant,
        version: i64,
        amendment: &Amendment,
    ) -> Result<Option<i64>> {
        let Amendment { policy, tools } = amendment;
        let after = version + i64::from(policy.is_some());
        let kind = if policy.is_some() { "policy.installed" } else { "tools.accepted" };
        let payload = json!({ "version": after, "policy": policy, "tools": tools });
        for _ in 0..ATTEMPTS {
            let (epoch, in_force) = self.store().epoch(tenant).await?;
            if in_force != version {
                return Ok(None);
            }
            let installed = policy.clone().map(|source| InstalledPolicy { version: after, source });
            let upstreams = tools::accepting(self.store().upstreams(tenant).await?, tools);
            let upstreams = upstreams.into_iter().map(Change::SaveUpstream);
            let changes: Vec<_> = upstreams.chain(installed.map(Change::InstallPolicy)).collect();
            if self.change((tenant, epoch), &changes, kind, &payload).await? {
                return Ok(Some(after));
            }
        }
        Err(Error::Contended)
    }

    /// Leaves `draft` as the only motion of its kind that waits.
    async fn put_forward(
        &self,
        (tenant, version): (&Tenant, i64),
        motion: &Motion,
        draft: Option<Draft>,
    ) -> Result<Option<ActionId>> {
        let wanted = draft.map(|draft| self.motion(tenant, version, motion, draft));
        let content =
            |action: &Action| (action.envelope().args_hash, action.envelope().policy_version);
        let mut waiting = None;
        for id in self.store().due_by(tenant, Timestamp::END).await? {
            let Ok(mut open) = self.current(tenant, id).await.map(|stored| stored.action) else {
                continue;
            };
            let is_of_its_kind = open.envelope().executor == Executor::Gate
                && open.envelope().tool == motion.tool
                && open.status() == Status::NeedsApproval;
            if is_of_its_kind && wanted.as_ref().map(content) == Some(content(&open)) {
                waiting = Some(id);
            } else if is_of_its_kind {
                self.advance(&mut open, Event::Cancel, Detail::default(), None).await?;
            }
        }
        let (None, Some(action)) = (waiting, wanted) else { return Ok(waiting) };
        self.store().write(self.first_write(&action, Index::default())).await?;
        self.announce(&action);
        Ok(Some(action.id()))
    }

    fn motion(
        &self,
        tenant: &Tenant,
        policy_version: i64,
        motion: &Motion,
        draft: Draft,
    ) -> Action {
        let (now, args) = (self.now(), json::text(&draft.amendment));
        let count = Count::lines(&draft.changes);
        let preview = Preview::measured(draft.title, count, Undo::Kept, draft.changes);
        let envelope = Envelope {
            action: ActionId(random::id(now)),
            tenant: tenant.clone(),
            agent_id: None,
            agent: motion.by.to_owned(),
            role: "operator".to_owned(),
            run: None,
            on_behalf_of: None,
            tool: motion.tool.to_owned(),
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
            windows: Some(Windows::new(now, ANSWER_WITHIN, Ask::COMMIT_WITHIN)),
            terms: None,
            undoes: None,
            revises: None,
            nonce: random::nonce(),
        };
        let proposal = Proposal {
            envelope,
            args,
            secrets: None,
            why: motion.why.to_owned(),
            at_issue: Vec::new(),
            preview: Some(preview),
            quotas: quotas(),
            escalate_at: None,
            confirm_count: None,
            overspent: None,
            turn: None,
            agent_says: None,
            traceparent: None,
        };
        let step = Step { status: Status::NeedsApproval, at: now, detail: Detail::default() };
        Action::new(proposal, step)
    }
}
