//! Pins the tool definitions of upstream MCP servers.
//!
//! A tool is available only while its server offers exactly the definition that was accepted. The
//! tools that a server offers when the gate first lists them are accepted without approval, as the
//! first policy is.

use countersign_connectors::McpConnector;
use countersign_core::event::{AuditEvent, ToolsOffered};
use countersign_core::hash::canonical;
use countersign_core::policy::{Policy, ToolDefinitions};
use countersign_disk::diff;
use countersign_runtime::{Attempt, Error, Result, TenantUpdate, retry_on_conflict};
use countersign_store::{TenantChange, Upstream};
use countersign_types::format::format_count;
use countersign_types::{Digest, Tenant};
use futures_util::future::{join_all, try_join_all};
use serde_json::Value;

use super::{Amendment, AmendmentOrigin, PreparedAmendment, require_admins};
use crate::governance::Governance;
use crate::tenants::TenantSnapshot;

const FROM_UPSTREAM: AmendmentOrigin<'_> = AmendmentOrigin {
    tool: "accept tools",
    author: "an upstream server",
    why: "no agent has a new or changed tool until it is accepted",
};

/// Marks `tools` as accepted, and returns only the upstreams that they belong to.
pub(super) fn accept_tools(mut upstreams: Vec<Upstream>, tools: &ToolDefinitions) -> Vec<Upstream> {
    upstreams.retain_mut(|upstream| {
        let prefix = format!("{}_", upstream.connector);
        let mut has_changed = false;
        for (name, definition) in tools.iter().filter(|(name, _)| name.starts_with(&prefix)) {
            upstream.accepted.insert(name.clone(), definition.clone());
            has_changed = true;
        }
        has_changed
    });
    upstreams
}

/// Returns the offered definitions that have not been accepted, and their diffs. Only tools to
/// which `policy` gives a class are included.
pub(super) fn unaccepted_tools(
    policy: &Policy,
    upstreams: &[Upstream],
) -> (ToolDefinitions, Vec<countersign_types::FileChange>) {
    let mut tools = ToolDefinitions::new();
    let mut changes = Vec::new();
    for Upstream { offered, accepted, .. } in upstreams {
        for (name, new) in offered.iter().filter(|(name, new)| accepted.get(*name) != Some(new)) {
            if policy.tool(name).is_some_and(|tool| tool.class.is_some()) {
                let text = |definition: Option<&Value>| {
                    definition.map(|json| format!("{json:#}\n")).unwrap_or_default()
                };
                changes.push(diff::between(name, &text(accepted.get(name)), &text(Some(new))));
                tools.insert(name.clone(), new.clone());
            }
        }
    }
    (tools, changes)
}

impl Governance {
    /// Asks upstreams for their tools, and records what they offer. Unless `refresh_all` is set,
    /// asks only the upstreams that have never been listed.
    pub async fn discover_upstream_tools(&self, refresh_all: bool) -> Result<()> {
        let discover = async |(name, upstream): (&String, &std::sync::Arc<McpConnector>)| {
            let mut is_known = !refresh_all;
            for tenant in self.tenants.names() {
                is_known &= self
                    .store
                    .list_upstreams(tenant)
                    .await?
                    .iter()
                    .any(|known| known.connector == *name);
            }
            if !is_known && let Ok(offered) = upstream.fetch_tools().await {
                self.record_offered_tools(name, &offered).await?;
            }
            Ok::<_, Error>(())
        };
        try_join_all(self.connectors.upstreams.iter().map(discover)).await.map(drop)
    }

    pub async fn stop_upstreams(&self) {
        join_all(self.connectors.upstreams.values().map(|upstream| upstream.stop())).await;
    }

    /// Stores and logs the tools that an upstream offers, for each tenant that has not seen this
    /// offer.
    pub(super) async fn record_offered_tools(
        &self,
        connector: &str,
        offered: &ToolDefinitions,
    ) -> Result<()> {
        for tenant in self.tenants.names() {
            retry_on_conflict(|| async {
                let epoch = self.log.load_epoch(tenant).await?;
                let known = self.store.list_upstreams(tenant).await?.into_iter();
                let accepted =
                    match known.into_iter().find(|upstream| upstream.connector == connector) {
                        Some(known) if known.offered == *offered => return Ok(Attempt::Done(())),
                        Some(known) => known.accepted,
                        None => offered.clone(),
                    };
                let upstream = Upstream {
                    connector: connector.to_owned(),
                    offered: offered.clone(),
                    accepted,
                };
                let offer =
                    ToolsOffered { connector: connector.to_owned(), tools: offered.clone() };
                let update = TenantUpdate {
                    tenant,
                    epoch,
                    changes: &[TenantChange::SaveUpstream(upstream)],
                    event: &AuditEvent::ToolsOffered(offer),
                    notification: None,
                };
                Ok(Attempt::done_if(self.log.apply(update).await?, ()))
            })
            .await?;
        }
        Ok(())
    }

    /// Proposes that an admin accept the upstream tools that have changed.
    ///
    /// `last_proposed` is the hash of the last such proposal. Nothing happens while it is the same.
    pub(crate) async fn propose_changed_tools(
        &self,
        tenant: &Tenant,
        snapshot: &TenantSnapshot,
        last_proposed: &mut Option<Digest>,
    ) -> Result<()> {
        let Ok(policy) = &*snapshot.policy else { return Ok(()) };
        let (tools, changes) = unaccepted_tools(policy, &snapshot.upstreams);
        let proposal_hash = Some(canonical(&(snapshot.policy_version, &tools)));
        if *last_proposed == proposal_hash || snapshot.upstreams.is_empty() {
            return Ok(());
        }
        let title = match tools.keys().next() {
            Some(name) if tools.len() == 1 => format!("Accept the definition of {name}"),
            _ => format!("Accept the definitions of {}", format_count(tools.len() as u64, "tool")),
        };
        let amendment = Amendment { policy: None, tools };
        let version = snapshot.policy_version;
        let wanted = (!changes.is_empty()).then_some(&amendment);
        if self
            .cancel_superseded_amendments(tenant, version, &FROM_UPSTREAM, wanted)
            .await?
            .is_none()
            && wanted.is_some()
        {
            let id = self
                .submit_amendment(
                    tenant,
                    version,
                    &FROM_UPSTREAM,
                    PreparedAmendment::new(amendment, title, changes, require_admins(1)),
                )
                .await?;
            tracing::warn!(
                "an upstream's tools have changed, and wait for an admin at {}",
                self.public_url.card(id)
            );
        }
        *last_proposed = proposal_hash;
        Ok(())
    }
}
