//! Writes audit events, each in one transaction with the changes and notifications that it records.
//!
//! The steps of actions do not come through here. They go through the store's group commit.

use std::sync::Arc;

use countersign_core::event::AuditEvent;
use countersign_core::log::LogEntry;
use countersign_store::{Notice, Store, TenantChange, WriteOutcome};
use countersign_types::Tenant;

use crate::{Clock, Result, TenantNames, random};

/// A change to a tenant's people, agents, policy, tools or freezes, with the event that records it.
pub struct TenantUpdate<'a> {
    pub tenant: &'a Tenant,
    /// The epoch that was read before anything else that the update depends on.
    pub epoch: i64,
    pub changes: &'a [TenantChange],
    pub event: &'a AuditEvent,
    pub notification: Option<Notification<'a>>,
}

/// What a tenant's channels are told about an event.
#[derive(Clone, Copy)]
pub struct Notification<'a> {
    /// A sentence that contains nothing that an agent wrote.
    pub text: &'a str,
    /// The page of the web app that says more.
    pub page: &'a str,
}

/// The notification channels, as the log's writer needs them.
pub trait AlertChannels: Send + Sync {
    /// Returns the notices to queue with `entry`, one for each recipient who wants alerts.
    fn alert_notices(&self, entry: &LogEntry, notification: Notification<'_>) -> Vec<Notice>;
}

/// Appends events to the audit log. A method returns `Ok` only once its event is durable.
#[derive(Clone)]
pub struct LogWriter {
    store: Store,
    clock: Clock,
    tenant_names: TenantNames,
    channels: Arc<dyn AlertChannels>,
}

impl LogWriter {
    pub fn new(
        store: Store,
        clock: Clock,
        tenant_names: TenantNames,
        channels: Arc<dyn AlertChannels>,
    ) -> Self {
        Self { store, clock, tenant_names, channels }
    }

    /// Returns the entry that records `event` now, for a caller that stores it with other rows.
    pub fn entry(&self, tenant: &Tenant, event: &AuditEvent) -> LogEntry {
        LogEntry::for_event(tenant, self.clock.now(), event, random::salt())
    }

    /// Returns the notices to store together with `entry`.
    pub fn notices(&self, entry: &LogEntry, notification: Notification<'_>) -> Vec<Notice> {
        self.channels.alert_notices(entry, notification)
    }

    /// Appends `event` to the audit log, in a transaction of its own.
    pub async fn append(&self, tenant: &Tenant, event: &AuditEvent) -> Result<()> {
        Ok(self.store.append_entry(&self.entry(tenant, event)).await?)
    }

    /// Returns the tenant's current epoch. Read it before anything else that a write depends on.
    pub async fn load_epoch(&self, tenant: &Tenant) -> Result<i64> {
        self.tenant_names.check(tenant)?;
        Ok(self.store.load_epoch(tenant).await?.0)
    }

    /// Applies an update, logs it and raises the tenant's epoch. Returns false, and changes nothing,
    /// if the tenant is no longer at the update's epoch.
    pub async fn apply(&self, update: TenantUpdate<'_>) -> Result<bool> {
        let TenantUpdate { tenant, epoch, changes, event, notification } = update;
        let entry = self.entry(tenant, event);
        let notices = notification.map(|notification| self.notices(&entry, notification));
        let notices = notices.unwrap_or_default();
        Ok(self.store.apply_changes(epoch, changes, &entry, &notices).await? == WriteOutcome::Saved)
    }
}
