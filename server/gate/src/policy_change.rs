//! The first policy is installed as it is. Each later one is an action that an admin must sign.

use std::time::Duration;

use countersign_core::action::{Action, Detail, Proposal, Step, preview_hash};
use countersign_core::envelope::{Envelope, Executor, Versions, Windows};
use countersign_core::lifecycle::Event;
use countersign_core::policy::{Ask, Policy};
use countersign_core::quota::{Approver, Quota};
use countersign_core::{hash, json};
use countersign_store::{Change, Index, InstalledPolicy};
use countersign_types::{ActionId, Class, Count, Preview, Source, Status, Tenant, Timestamp, Undo};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connector::{Outcome, Plan, diff};
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, random};

const ANSWER_WITHIN: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, PartialEq)]
pub enum Offered {
    /// It is the policy in force.
    InForce,
    /// It waits for an admin; the older policy stays in force.
    Proposed(ActionId),
}

#[derive(Serialize, Deserialize)]
struct Args {
    policy: String,
}

pub(crate) fn quotas() -> Vec<Quota> {
    vec![Quota::one_of(vec![Approver::Admin])]
}

impl Gate {
    /// Installs `source` if the tenant has no policy, and proposes it if it has another.
    pub async fn offer_policy(&self, tenant: &Tenant, source: &str) -> Result<Offered> {
        Policy::load(source, &self.tenancy(tenant)?.platform)
            .map_err(|mistake| Error::Invalid(mistake.report("policy", source)))?;
        // Line endings are the editor's choice, and no change of policy.
        let source = source.replace("\r\n", "\n");
        let (_, version) = self.store().epoch(tenant).await?;
        let Some(installed) = self.store().policy(tenant, version).await? else {
            // Whether this gate installs it or another gets there first, there is one now.
            self.install(tenant, InstalledPolicy { version: 1, source: source.clone() }).await?;
            return Box::pin(self.offer_policy(tenant, &source)).await;
        };

        let wanted =
            (installed.source != source).then(|| self.proposal(tenant, &installed, source));
        let mut waiting = None;
        for id in self.store().due_by(tenant, Timestamp::END).await? {
            let Ok(mut open) = self.current(tenant, id).await.map(|stored| stored.action) else {
                continue;
            };
            if open.envelope().executor != Executor::Gate || open.status() != Status::NeedsApproval
            {
                continue;
            }
            let content =
                |action: &Action| (action.envelope().args_hash, action.envelope().policy_version);
            if wanted.as_ref().map(content) == Some(content(&open)) {
                waiting = Some(id);
            } else {
                self.advance(&mut open, Event::Cancel, Detail::default(), None).await?;
            }
        }
        match (waiting, wanted) {
            (Some(id), _) => Ok(Offered::Proposed(id)),
            (None, None) => Ok(Offered::InForce),
            (None, Some(action)) => {
                self.store().write(self.first_write(&action, Index::default())).await?;
                self.announce(&action);
                Ok(Offered::Proposed(action.id()))
            }
        }
    }

    /// The names of the roles in force, or why the installed policy cannot be used.
    pub async fn installed_roles(
        &self,
        tenant: &Tenant,
    ) -> Result<std::result::Result<Vec<String>, String>> {
        Ok(match &*self.authority(tenant).await?.policy {
            Ok(policy) => Ok(policy.role_names().map(str::to_owned).collect()),
            Err(why) => Err(why.clone()),
        })
    }

    /// False if `policy` is not the next version.
    async fn install(&self, tenant: &Tenant, policy: InstalledPolicy) -> Result<bool> {
        let payload = json!({ "version": policy.version, "policy": policy.source });
        for _ in 0..ATTEMPTS {
            let (epoch, version) = self.store().epoch(tenant).await?;
            if version + 1 != policy.version {
                return Ok(false);
            }
            let change = Change::InstallPolicy(policy.clone());
            if self.change((tenant, epoch), change, "policy.installed", &payload).await? {
                return Ok(true);
            }
        }
        Err(Error::Contended)
    }

    pub(crate) fn policy_plan(&self, action: &Action) -> Result<Plan> {
        let args: Args =
            serde_json::from_str(action.proposal.args.get()).map_err(Error::internal)?;
        let (gate, tenant) = (self.clone(), action.envelope().tenant.clone());
        let version = action.envelope().policy_version + 1;
        Ok(Plan::unmeasured(move |_permit| async move {
            match gate.install(&tenant, InstalledPolicy { version, source: args.policy }).await {
                Ok(true) => Outcome::Succeeded(json!({ "version": version })),
                Ok(false) => Outcome::TargetChanged,
                Err(error) => Outcome::Unknown(error.to_string()),
            }
        }))
    }

    fn proposal(&self, tenant: &Tenant, installed: &InstalledPolicy, source: String) -> Action {
        let now = self.now();
        let change = diff::between("policy", &installed.source, &source);
        let preview = Preview {
            source: Source::Measured,
            title: Some("Change the policy".to_owned()),
            count: Some(Count { number: change.added + change.removed, unit: "line".to_owned() }),
            undo: Undo::Kept,
            changes: vec![change],
        };
        let args = json::text(&Args { policy: source });
        let envelope = Envelope {
            action: ActionId(random::id(now)),
            tenant: tenant.clone(),
            agent_id: None,
            agent: "the policy file".to_owned(),
            role: "operator".to_owned(),
            run: None,
            on_behalf_of: None,
            tool: "install policy".to_owned(),
            executor: Executor::Gate,
            tool_hash: None,
            args_hash: hash::sha256(args.get()),
            cwd: None,
            root: None,
            resources: Vec::new(),
            class: Some(Class::Credential),
            policy_version: installed.version,
            versions: Versions::new(),
            preview_hash: Some(preview_hash(&preview)),
            windows: Some(Windows::new(now, ANSWER_WITHIN, Ask::COMMIT_WITHIN)),
            nonce: random::nonce(),
        };
        let proposal = Proposal {
            envelope,
            args,
            why: "the policy file differs from the policy in force".to_owned(),
            at_issue: Vec::new(),
            preview: Some(preview),
            quotas: quotas(),
            turn: None,
            agent_says: None,
            traceparent: None,
        };
        Action::new(
            proposal,
            Step { status: Status::NeedsApproval, at: now, detail: Detail::default() },
        )
    }
}
