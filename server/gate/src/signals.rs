//! Wakes the requests that wait for an action or watch a queue, and signals that the gate is
//! closing.

use std::collections::HashMap;
use std::time::Duration;

use countersign_core::action::Action;
use countersign_types::{ActionId, Tenant};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Caller, Error, Gate, Result};

const RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// The channels that signal a change to an action, and the closing of the gate.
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
    /// Reports the last step of `action` to telemetry, metrics and whoever waits for it. Call this
    /// once the step is durable.
    pub(crate) fn announce(&self, action: &Action) {
        self.0.telemetry.iter().for_each(|telemetry| telemetry.record(action));
        self.0.metrics.iter().for_each(|metrics| metrics.count_step(action));
        let watched_id = (action.last_step_number() > 0).then(|| action.id());
        self.wake(&action.envelope().tenant, watched_id.as_slice(), action.involves_people());
    }

    fn wake(&self, tenant: &Tenant, actions: &[ActionId], is_for_people: bool) {
        for id in actions {
            if let Some(sender) = self.0.signals.actions.lock().get(id) {
                sender.send_replace(());
            }
        }
        if is_for_people && let Ok(state) = self.tenant_state(tenant) {
            state.queue_changed.send_replace(());
        }
    }

    /// Wakes everyone who waits. Use this when another process may have logged steps without
    /// notifying this one.
    pub(crate) fn wake_all(&self) {
        self.0.signals.actions.lock().values().for_each(|sender| sender.send_replace(()));
        self.0.tenants.values().for_each(|state| state.queue_changed.send_replace(()));
    }

    /// Runs the background job that wakes local waiters when another gate logs a step.
    pub(crate) async fn run_listener_job(&self) {
        let listen = async || {
            let Some(mut listener) = self.store().listen_for_changes().await? else {
                return Ok(());
            };
            self.wake_all();
            loop {
                match listener.next().await? {
                    Some((tenant, actions, is_for_people)) => {
                        self.wake(&tenant, &actions, is_for_people)
                    }
                    None => self.wake_all(),
                }
            }
        };
        while let Err::<_, Error>(error) = listen().await {
            tracing::error!("listening for other gates: {error}");
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
        std::future::pending().await
    }

    /// Returns a receiver that signals whenever an action in the tenant's queue changes.
    pub fn watch_queue(&self, tenant: &Tenant) -> Result<watch::Receiver<()>> {
        Ok(self.tenant_state(tenant)?.queue_changed.subscribe())
    }

    /// Returns a receiver that signals whenever the caller's tools may have changed.
    pub fn watch_tools(&self, caller: &Caller) -> Result<watch::Receiver<()>> {
        Ok(self.tenant_state(&caller.actor.agent.tenant)?.tools_changed.subscribe())
    }

    /// Ends every wait, so that the server can stop.
    pub fn close(&self) {
        self.0.signals.closing.send_replace(true);
    }

    /// Waits until the connectors have finished every action that they started, even for callers
    /// who have disconnected. Then sends the remaining spans.
    pub async fn wait_for_executions(&self) {
        self.0.executions.close();
        self.0.executions.wait().await;
        self.send_spans().await;
    }

    pub fn is_closed(&self) -> bool {
        *self.0.signals.closing.borrow()
    }

    /// Waits until the gate is closed.
    pub async fn closed(&self) {
        // This cannot fail, because the sender lives as long as the gate.
        let _ = self.0.signals.closing.subscribe().wait_for(|closing| *closing).await;
    }
}
