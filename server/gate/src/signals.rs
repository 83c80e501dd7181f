//! Wakes whoever waits on an action or watches a queue.

use std::collections::HashMap;

use countersign_core::action::Action;
use countersign_types::{ActionId, Status, Tenant};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Caller, Gate, Result};

#[derive(Default)]
pub(crate) struct Signals {
    actions: Mutex<HashMap<ActionId, watch::Sender<()>>>,
    closing: watch::Sender<bool>,
}

impl Signals {
    pub fn watch(&self, id: ActionId) -> watch::Receiver<()> {
        self.actions.lock().entry(id).or_default().subscribe()
    }

    pub fn forget_unwatched(&self) {
        self.actions.lock().retain(|_, sender| !sender.is_closed());
    }
}

impl Gate {
    /// Call it once a step of `action` is durable.
    pub(crate) fn announce(&self, action: &Action) {
        self.0.telemetry.iter().for_each(|telemetry| telemetry.record(action));
        if action.version() > 0
            && let Some(sender) = self.0.signals.actions.lock().get(&action.id())
        {
            sender.send_replace(());
        }
        if (action.envelope().windows.is_some()
            || action.steps().any(|step| step.status == Status::Unknown))
            && let Ok(tenancy) = self.tenancy(&action.envelope().tenant)
        {
            tenancy.queue.send_replace(());
        }
    }

    /// Changes whenever an action that people are asked about does.
    pub fn watch_queue(&self, tenant: &Tenant) -> Result<watch::Receiver<()>> {
        Ok(self.tenancy(tenant)?.queue.subscribe())
    }

    /// Changes whenever the caller's tools may have.
    pub fn watch_tools(&self, caller: &Caller) -> Result<watch::Receiver<()>> {
        Ok(self.tenancy(&caller.actor.agent.tenant)?.tools.subscribe())
    }

    /// Ends every wait, so that the server can stop.
    pub fn close(&self) {
        self.0.signals.closing.send_replace(true);
    }

    pub fn is_closed(&self) -> bool {
        *self.0.signals.closing.borrow()
    }

    pub async fn closed(&self) {
        // The sender lives as long as the gate.
        let _ = self.0.signals.closing.subscribe().wait_for(|closing| *closing).await;
    }
}
