//! Changes to the gate itself. Each is an action that an admin must sign, and the gate commits.

mod policy;
mod replay;
mod tools;
mod trial;
mod workbench;

use std::time::Duration;

use countersign_core::action::{Action, Detail, Proposal, Step, preview_hash};
use countersign_core::envelope::{Envelope, Executor, Versions, Windows};
use countersign_core::lifecycle::Event;
use countersign_core::policy::{Ask, Definitions};
use countersign_core::quota::{Approver, Quota};
use countersign_core::{hash, json};
use countersign_store::{Change, Index};
use countersign_types::governing::Version;
use countersign_types::{ActionId, Class, Count, Preview, Status, Tenant, Undo};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::policy::{Comparison, Offered};
pub(crate) use self::replay::Replays;
pub use self::replay::{Replayed, Shift, USUAL_CALLS};
pub(crate) use self::tools::in_force;
pub use self::workbench::Submitted;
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

/// How an amendment is named on its card.
struct Motion<'a> {
    tool: &'static str,
    by: &'a str,
    why: &'a str,
}

/// An amendment with what its card shows.
struct Draft {
    amendment: Amendment,
    preview: Preview,
    quotas: Vec<Quota>,
}

impl Draft {
    fn new(
        amendment: Amendment,
        title: String,
        changes: Vec<countersign_types::Change>,
        quotas: Vec<Quota>,
    ) -> Self {
        Self {
            amendment,
            preview: Preview::measured(title, Count::lines(&changes), Undo::NotKept, changes),
            quotas,
        }
    }
}

fn admins(quorum: usize) -> Vec<Quota> {
    vec![Quota { quorum, ..Quota::one_of(vec![Approver::Admin]) }]
}

fn amendment_of(action: &Action) -> Result<Amendment> {
    serde_json::from_str(action.proposal.args.get()).map_err(Error::internal)
}

impl Gate {
    /// Who must sign, as things stand now.
    pub(crate) async fn amendment_quotas(&self, action: &Action) -> Result<Vec<Quota>> {
        let mut quotas = action.proposal.quotas.clone();
        quotas.extend(match amendment_of(action)?.policy {
            Some(source) => self.compare(&action.envelope().tenant, &source).await?.quotas,
            None => admins(1),
        });
        Ok(quotas)
    }

    pub(crate) fn amendment_plan(&self, action: &Action) -> Result<Plan> {
        let (gate, amendment, envelope) =
            (self.clone(), amendment_of(action)?, action.envelope().clone());
        Ok(Plan::unmeasured(move |_| async move {
            let (at, origin) = (
                (&envelope.tenant, envelope.policy_version),
                (&*envelope.agent, Some(envelope.action)),
            );
            match gate.amend(at, &amendment, origin).await {
                Ok(Some(version)) => Outcome::success(&json!({ "version": version })),
                Ok(None) => Outcome::TargetChanged,
                Err(error) => Outcome::Unknown(error.to_string()),
            }
        }))
    }

    /// Returns the policy's version afterwards; `None` if it was no longer `version`.
    async fn amend(
        &self,
        (tenant, version): (&Tenant, i64),
        Amendment { policy, tools }: &Amendment,
        (author, action): (&str, Option<ActionId>),
    ) -> Result<Option<i64>> {
        let number = version + i64::from(policy.is_some());
        let kind = if policy.is_some() { "policy.installed" } else { "tools.accepted" };
        let payload =
            json!({ "version": number, "policy": policy, "tools": tools, "action": action });
        let news = policy
            .as_ref()
            .and(action)
            .map(|_| format!("Version {number} of the policy is in force"));
        for _ in 0..ATTEMPTS {
            let (epoch, in_force) = self.store().epoch(tenant).await?;
            if in_force != version {
                return Ok(None);
            }
            let version = Version { number, at: self.now(), author: author.to_owned(), action };
            let upstreams = tools::accepting(self.store().upstreams(tenant).await?, tools);
            let installed = policy.clone().map(|source| Change::InstallPolicy(version, source));
            let changes: Vec<_> =
                upstreams.into_iter().map(Change::SaveUpstream).chain(installed).collect();
            if self
                .change_telling(
                    (tenant, epoch),
                    &changes,
                    (kind, &payload),
                    news.as_deref().map(|it| (it, "policy")),
                )
                .await?
            {
                return Ok(Some(number));
            }
        }
        Err(Error::Contended)
    }

    /// The changes to the gate that wait.
    async fn motions(&self, tenant: &Tenant) -> Result<Vec<Action>> {
        let mut motions = Vec::new();
        for item in self.search_queue(tenant, "class:credential").await?.items {
            let open = self.current(tenant, item.id).await.map(|stored| stored.action);
            motions.extend(open.ok().filter(|it| {
                it.envelope().executor == Executor::Gate && it.status() == Status::NeedsApproval
            }));
        }
        Ok(motions)
    }

    /// Cancels the others of its kind from the same source. Returns the one that waits with `wanted`, if one does.
    async fn keep_only(
        &self,
        at: (&Tenant, i64),
        motion: &Motion<'_>,
        wanted: Option<&Amendment>,
    ) -> Result<Option<ActionId>> {
        let (wanted, mut waiting) =
            (wanted.map(|it| (hash::sha256(json::text(it).get()), at.1)), None);
        for mut open in self.motions(at.0).await? {
            let envelope = open.envelope();
            if (&*envelope.tool, &*envelope.agent) != (motion.tool, motion.by) {
                continue;
            } else if wanted == Some((envelope.args_hash, envelope.policy_version)) {
                waiting = Some(open.id());
            } else {
                self.advance(&mut open, Event::Cancel, Detail::default(), None).await?;
            }
        }
        Ok(waiting)
    }

    async fn put_forward(
        &self,
        (tenant, version): (&Tenant, i64),
        motion: &Motion<'_>,
        draft: Draft,
    ) -> Result<ActionId> {
        let action = self.motion(tenant, version, motion, draft);
        self.store().write(self.first_write(&action, Index::default())).await?;
        self.announce(&action);
        Ok(action.id())
    }

    fn motion(
        &self,
        tenant: &Tenant,
        policy_version: i64,
        motion: &Motion<'_>,
        Draft { amendment, preview, quotas }: Draft,
    ) -> Action {
        let (now, args) = (self.now(), json::text(&amendment));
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
            validations_hash: None,
            contests: None,
            nonce: random::nonce(),
        };
        let proposal = Proposal {
            why: motion.why.to_owned(),
            quotas,
            ..Proposal::new(envelope, args, Some(preview))
        };
        let step = Step { status: Status::NeedsApproval, at: now, detail: Detail::default() };
        Action::new(proposal, step)
    }
}
