//! Finds earlier calls in the audit log, for the parts of the gate that need to look back.

use std::collections::BTreeMap;

use countersign_core::action::{Action, RecordedCall};
use countersign_core::search_term;
use countersign_runtime::Result;
use countersign_store::{LeafLocator, LeafSet, StoredEntry};
use countersign_types::{Facet, Status, Tenant, ToolName};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;

use crate::AuditLog;
use crate::index::latest;
use crate::search::rebuild_action;

/// The most later calls of a tool that are searched for one with the same target.
const MAX_LATER_CALLS: u64 = 1024;

/// How many of the latest calls are searched for project folders.
const RECENT_CALLS: u64 = 1000;

impl AuditLog {
    /// Returns how many of the latest `max_calls` calls there are, and their first log entries. Erased
    /// calls are left out.
    pub async fn latest_calls(
        &self,
        tenant: &Tenant,
        max_calls: u64,
    ) -> Result<(u64, BoxStream<'static, Result<StoredEntry>>)> {
        self.sequence_all().await?;
        let index = self.audit_index(tenant).await?;
        let erased = index.lookup(Facet::Event, search_term::ERASED).await?;
        let calls =
            latest(index.lookup(Facet::Event, search_term::CALL).await? - erased, max_calls);
        Ok((calls.len(), index.entries(calls)))
    }

    /// Calls `each` for every action of any tenant that called one of `tools`, and has not been erased.
    pub async fn for_each_call_of(
        &self,
        tools: &[ToolName],
        mut each: impl FnMut(&Action),
    ) -> Result<()> {
        self.sequence_all().await?;
        for tenant in self.tenant_names.iter() {
            let index = self.audit_index(tenant).await?;
            let mut calls = LeafSet::new();
            for tool in tools {
                calls |= index.lookup(Facet::Tool, tool).await?;
            }
            let erased = index.lookup(Facet::Event, search_term::ERASED).await?;
            let mut histories = index.histories(calls - erased);
            while let Some(history) = histories.try_next().await? {
                rebuild_action(&history).iter().for_each(&mut each);
            }
        }
        Ok(())
    }

    /// Returns the project folders that recent calls have named, each with one agent that named it.
    pub async fn recent_project_folders(
        &self,
        tenant: &Tenant,
    ) -> Result<BTreeMap<String, String>> {
        let index = self.audit_index(tenant).await?;
        let calls = index
            .entries(latest(index.lookup(Facet::Event, search_term::CALL).await?, RECENT_CALLS));
        let folder_and_agent = |call: RecordedCall| Some((call.root?, call.agent));
        calls
            .try_filter_map(|row| {
                std::future::ready(Ok(
                    RecordedCall::from_entry(&row.entry).and_then(folder_and_agent)
                ))
            })
            .try_collect()
            .await
    }

    /// Returns true if the audit log has a later action that ran and wrote to one of the targets of
    /// `action`.
    pub async fn has_later_write(&self, action: &Action) -> Result<bool> {
        let envelope = action.envelope();
        if envelope.resources.is_empty() && envelope.versions.is_empty() {
            return Ok(false);
        }
        self.sequence_all().await?;
        let tenant = &envelope.tenant;
        let store = &self.store;
        let mut index = self.audit_index(tenant).await?;
        let own_id = store.first_entry_id(tenant, action.id()).await?.unwrap_or_default();
        let own_leaf_index = LeafLocator::default().find_leaf_index(store, tenant, own_id).await?;
        index.range.start = own_leaf_index.map_or(index.range.end, |leaf_index| leaf_index + 1);

        let mut writes = LeafSet::new();
        for status in [Status::Released, Status::Succeeded, Status::Unknown] {
            writes |= index.lookup(Facet::Event, status.as_str()).await?;
        }
        writes &= index.lookup(Facet::Event, search_term::WRITE).await?;
        for resource in &envelope.resources {
            if !writes.is_disjoint(&index.lookup(Facet::Resource, resource).await?) {
                return Ok(true);
            }
        }
        if envelope.versions.is_empty() {
            return Ok(false);
        }
        let calls =
            latest(writes & index.lookup(Facet::Tool, &envelope.tool).await?, MAX_LATER_CALLS);
        let shares_target = |later: Action| {
            later.envelope().versions.keys().any(|target| envelope.versions.contains_key(target))
        };
        let histories = index.histories(calls);
        histories
            .try_any(|history| {
                std::future::ready(rebuild_action(&history).is_some_and(shares_target))
            })
            .await
    }
}
