//! Installs and proposes policies.
//!
//! A tenant's first policy is installed without approval. Each later policy is compared with the
//! one in force, replayed against recorded calls, and then waits for admins.

use std::sync::Arc;

use countersign_core::action::{Action, RecordedCall};
use countersign_core::describe;
use countersign_core::policy::{self, Policy, Verdict};
use countersign_core::requirement::ApprovalRequirement;
use countersign_disk::diff;
use countersign_runtime::{Error, Result};
use countersign_types::format::{format_count, format_number};
use countersign_types::view::Person;
use countersign_types::{ActionId, FileChange, PreviewList, Tenant};

use super::replay::{DEFAULT_REPLAY_CALLS, evaluate_again};
use super::{
    Amendment, AmendmentContext, AmendmentOrigin, PreparedAmendment, require_admins, tools,
};
use crate::ReplayReport;
use crate::governance::Governance;
use crate::tenants::with_accepted_tools;

const INSTALL_POLICY: &str = "install policy";
/// The origin of a policy that the gate found in the policy file when it started.
const FROM_POLICY_FILE: AmendmentOrigin<'_> = AmendmentOrigin {
    tool: INSTALL_POLICY,
    author: "the policy file",
    why: "the policy file differs from the policy in force",
};

/// How the policy file relates to the policy in force.
#[derive(Debug, PartialEq)]
pub enum PolicyFileStatus {
    /// The file holds the policy in force.
    InForce,
    /// The file holds an earlier policy, which was replaced by a change that did not come from the
    /// file.
    Behind,
    /// The file holds a new policy, which waits for admins. The older policy stays in force
    /// meanwhile.
    Proposed(ActionId),
}

/// A new policy, compared with the one in force.
pub struct PolicyComparison {
    /// The version of the policy in force.
    pub version: i64,
    pub diff: FileChange,
    /// A sentence for each way in which the new policy allows more.
    pub widenings: Vec<String>,
    /// Who must sign the new policy.
    pub requirements: Vec<ApprovalRequirement>,
    pub(super) source: String,
    pub(super) policy: Arc<Policy>,
}

impl Governance {
    /// Returns the number and text of a version of the policy. The default is the version in force.
    pub async fn policy_source(
        &self,
        tenant: &Tenant,
        version: Option<i64>,
    ) -> Result<(i64, String)> {
        self.tenants.state(tenant)?;
        let number = version.unwrap_or(self.store.load_epoch(tenant).await?.1);
        let source = self.store.load_policy(tenant, number).await?;
        source.map(|source| (number, source)).ok_or_else(|| match version {
            Some(_) => Error::NotFound(format!("the policy has no version {number}")),
            None => Error::NotFound(
                "no policy is installed yet; `countersign serve` installs the first".to_owned(),
            ),
        })
    }

    /// Parses and checks a policy against the tenant's connectors and accepted tools. Installs
    /// nothing.
    pub(super) async fn parse_policy(&self, tenant: &Tenant, source: &str) -> Result<Policy> {
        let platform = with_accepted_tools(
            &self.tenants.state(tenant)?.platform,
            &self.store.list_upstreams(tenant).await?,
        );
        Policy::load(source, &platform)
            .map_err(|diagnostic| Error::Invalid(diagnostic.render("policy", source)))
    }

    /// Compares the policy in `source` with the one in force. A policy that allows more needs two
    /// admins, if the tenant has two.
    pub async fn compare_policy(&self, tenant: &Tenant, source: &str) -> Result<PolicyComparison> {
        // Line endings depend on the text editor, and do not change the policy.
        let source = source.replace("\r\n", "\n");
        let policy = Arc::new(self.parse_policy(tenant, &source).await?);
        let (version, installed) = self.policy_source(tenant, None).await?;
        let widenings =
            policy::widenings(&installed, &source, &self.tenants.state(tenant)?.platform);
        let has_second_admin =
            self.identity.people(tenant).await?.into_iter().filter(Person::is_admin).count() > 1;
        let requirements =
            require_admins(if has_second_admin && !widenings.is_empty() { 2 } else { 1 });
        Ok(PolicyComparison {
            version,
            diff: diff::between("policy", &installed, &source),
            widenings,
            requirements,
            source,
            policy,
        })
    }

    /// Installs the text of the policy file if the tenant has no policy yet. Otherwise proposes the
    /// text, if it is new.
    pub async fn sync_policy_file(
        &self,
        tenant: &Tenant,
        source: &str,
    ) -> Result<PolicyFileStatus> {
        if self.store.load_epoch(tenant).await?.1 == 0 {
            self.parse_policy(tenant, source).await?;
            let first =
                Amendment { policy: Some(source.replace("\r\n", "\n")), ..Amendment::default() };
            // Another gate may install its policy first. Either way, the tenant has one afterwards.
            let context = AmendmentContext {
                tenant,
                base_version: 0,
                author: FROM_POLICY_FILE.author,
                action: None,
            };
            self.apply_amendment(&first, context).await?;
        }
        let comparison = self.compare_policy(tenant, source).await?;
        let versions = self.store.list_policy_versions(tenant).await?;
        let is_from_file =
            versions.first().is_some_and(|version| version.author == FROM_POLICY_FILE.author);
        let status = if comparison.diff.hunks.is_empty() {
            PolicyFileStatus::InForce
        } else if !is_from_file && self.store.has_had_policy(tenant, &comparison.source).await? {
            PolicyFileStatus::Behind
        } else {
            let id = self.propose_compared_policy(tenant, comparison, &FROM_POLICY_FILE).await?;
            return Ok(PolicyFileStatus::Proposed(id));
        };
        self.cancel_superseded_amendments(tenant, comparison.version, &FROM_POLICY_FILE, None)
            .await?;
        Ok(status)
    }

    /// Proposes a policy, and returns the id of the action. Cancels any other policy that `by`
    /// proposed and that still waits.
    pub async fn propose_policy(
        &self,
        tenant: &Tenant,
        source: &str,
        by: &str,
    ) -> Result<ActionId> {
        let origin = AmendmentOrigin {
            tool: INSTALL_POLICY,
            author: by,
            why: "this action changes the policy",
        };
        self.propose_compared_policy(tenant, self.compare_policy(tenant, source).await?, &origin)
            .await
    }

    /// Replays recorded calls under a new policy, and proposes the policy with the results on its
    /// card. If the same proposal is waiting already, returns its id.
    async fn propose_compared_policy(
        &self,
        tenant: &Tenant,
        comparison: PolicyComparison,
        origin: &AmendmentOrigin<'_>,
    ) -> Result<ActionId> {
        if comparison.diff.hunks.is_empty() {
            return Err(Error::Invalid(
                "that is the policy in force, so there is nothing to propose".to_owned(),
            ));
        }
        // The policy may give a class to a new tool. Its signers then see the tool's definition,
        // and accept it together with the policy.
        self.discover_upstream_tools(true).await?;
        let (tools, mut changes) =
            tools::unaccepted_tools(&comparison.policy, &self.store.list_upstreams(tenant).await?);
        let version = comparison.version;
        let amendment = Amendment { policy: Some(comparison.source.clone()), tools };
        if let Some(waiting) =
            self.cancel_superseded_amendments(tenant, version, origin, Some(&amendment)).await?
        {
            return Ok(waiting);
        }
        let progress = self.replays.begin(tenant, origin.author);
        let report = self
            .replay_calls(tenant, &comparison, DEFAULT_REPLAY_CALLS, |done, total| {
                progress.set(done, total)
            })
            .await?;
        let PolicyComparison { diff, widenings, requirements, .. } = comparison;
        changes.insert(0, diff);
        let title = if widenings.is_empty() { "Change the policy" } else { "Widen the policy" };
        let mut prepared =
            PreparedAmendment::new(amendment, title.to_owned(), changes, requirements);
        let widened = (!widenings.is_empty()).then(|| {
            widenings.into_iter().map(|widening| ("Wider".to_owned(), widening)).collect()
        });
        let items = widened.unwrap_or(vec![(
            "Nothing".to_owned(),
            "It allows no more than the policy in force".to_owned(),
        )]);
        prepared.preview.lists = vec![
            PreviewList { title: "What it widens".to_owned(), items },
            replay_summary(&report),
        ];
        self.submit_amendment(tenant, version, origin, prepared).await
    }

    /// Returns the text of a policy under which a call like `action` would need no approval.
    pub(crate) async fn policy_allowing(&self, action: &Action) -> Result<String> {
        let envelope = action.envelope();
        let refused =
            |why| Error::Invalid(format!("the policy cannot be made to allow this: {why}"));
        let needs = &envelope
            .terms
            .as_ref()
            .ok_or_else(|| refused("the action does not record what it needs".to_owned()))?
            .needs;
        let (_, installed) = self.policy_source(&envelope.tenant, None).await?;
        let source = policy::edit_to_allow(&installed, &envelope.role, &envelope.tool, needs)
            .map_err(refused)?;
        let recorded = RecordedCall::from_action(action)
            .ok_or_else(|| Error::internal("an action cannot be read"))?;
        match evaluate_again(&recorded, &self.parse_policy(&envelope.tenant, &source).await?) {
            Verdict::Allowed { .. } => Ok(source),
            verdict => Err(refused(format!("{} would still apply", verdict.why()))),
        }
    }

    /// Proposes a policy that allows calls like `action`, after `signer` has approved it with the
    /// scope `policy`.
    pub(crate) async fn propose_policy_allowing(
        &self,
        action: &Action,
        signer: &str,
    ) -> Result<ActionId> {
        let by = format!("{signer}, on action {}", action.id());
        let why = format!(
            "{signer} chose the scope `policy` for “{}”. The change applies only to the role {}. A command that it lists is allowed with any further arguments",
            describe::title(action),
            action.envelope().role
        );
        let tenant = &action.envelope().tenant;
        let source = self.policy_allowing(action).await?;
        self.propose_compared_policy(
            tenant,
            self.compare_policy(tenant, &source).await?,
            &AmendmentOrigin { tool: INSTALL_POLICY, author: &by, why: &why },
        )
        .await
    }
}

/// Returns the list that shows a replay's results on a card.
fn replay_summary(report: &ReplayReport) -> PreviewList {
    let title = format!(
        "Replayed: {} of the last {} would change",
        format_number(report.changed),
        format_count(report.calls, "call")
    );
    let items: Vec<_> = report
        .changes
        .iter()
        .map(|change| (format_count(change.count, "call"), change.to_string()))
        .collect();
    let none = || {
        vec![("None".to_owned(), "Each recorded call gets the verdict that it gets now".to_owned())]
    };
    PreviewList { title, items: if items.is_empty() { none() } else { items } }
}
