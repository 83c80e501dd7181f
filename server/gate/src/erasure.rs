//! Erases actions from the audit log, and from the other places where the gate keeps their content.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_audit::{AuditLog, ErasedBy, ErasureReport};
use countersign_connectors::{Connectors, GitConnector};
use countersign_runtime::{Error, Job, NextRound, Result, TenantNames};
use countersign_store::Store;
use countersign_types::audit::AuditFilter;
use countersign_types::{ActionId, Tenant, ToolName};
use tokio::time::Instant;

const DROP_COPIES_INTERVAL: Duration = Duration::from_secs(2);
const ERASURE_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// Erases log entries, the git objects that only they needed, and SQLite's copies of both.
pub struct Erasure {
    pub(crate) store: Store,
    pub(crate) connectors: Arc<Connectors>,
    pub(crate) audit: Arc<AuditLog>,
}

impl Erasure {
    /// Erases the entries that `filter` finds. With `action`, erases only that action's chain.
    pub async fn erase(
        &self,
        tenant: &Tenant,
        filter: &AuditFilter,
        action: Option<ActionId>,
        by: ErasedBy<'_>,
    ) -> Result<ErasureReport> {
        let report = self.audit.erase(tenant, filter, action, by).await?;
        if by == ErasedBy::DryRun {
            return Ok(report);
        }
        // The operator's command always cleans up, which also finishes what an earlier erasure left
        // undone.
        let is_operator = matches!(by, ErasedBy::Operator(_));
        for (name, git) in &self.connectors.repositories {
            if is_operator || report.called_connectors.contains(name) {
                self.prune_mirror(name, git).await?;
            }
        }
        if (is_operator || report.entries > 0) && !self.store.truncate_wal().await? {
            let cause = "a long read is keeping a copy of the erased data in SQLite's -wal file; erase again when that read ends";
            return Err(Error::Conflict(cause.to_owned()));
        }
        Ok(report)
    }

    /// Deletes the objects in a git connector's mirror that neither its remote nor a remaining
    /// action needs.
    async fn prune_mirror(&self, name: &str, git: &GitConnector) -> Result<()> {
        let tools = GitConnector::VERBS.map(|verb| ToolName::new(name, verb));
        let mut needed = BTreeSet::new();
        self.audit
            .for_each_call_of(&tools, |action| {
                needed.extend(GitConnector::objects_needed_by(action))
            })
            .await?;
        git.prune(&needed).await.map_err(|cause| {
            Error::Conflict(format!(
                "the mirror of connector `{name}` was not cleaned: {cause}; erase again"
            ))
        })
    }
}

/// Erases the entries that are older than `erase_after`, once an hour.
pub(crate) struct ErasureJob {
    pub erasure: Arc<Erasure>,
    pub tenant_names: TenantNames,
    pub erase_after: Duration,
}

#[async_trait]
impl Job for ErasureJob {
    fn name(&self) -> String {
        "erasure".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        let until = format!("{}s", self.erase_after.as_secs());
        let filter = AuditFilter { until, ..AuditFilter::default() };
        for tenant in self.tenant_names.iter() {
            if let Err(error) = self.erasure.erase(tenant, &filter, None, ErasedBy::Age).await {
                tracing::error!(%tenant, "cannot erase old entries: {error}");
            }
        }
        let next_round = Instant::now() + ERASURE_INTERVAL;
        // A long read or a shutdown may have left a copy of what this round or an earlier one erased.
        while !self.erasure.store.try_truncate_wal().await.unwrap_or(false)
            && Instant::now() < next_round
        {
            tokio::time::sleep(DROP_COPIES_INTERVAL).await;
        }
        Ok(NextRound::After(next_round - Instant::now()))
    }
}
