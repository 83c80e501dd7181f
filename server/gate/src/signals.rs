//! Wakes the requests that wait for an action or watch a queue, and signals that the gate is
//! closing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_runtime::{Job, NextRound, Result};
use countersign_store::Store;
use countersign_types::{ActionId, Tenant};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Caller;
use crate::tenants::Tenants;

const RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// The channels that signal a change to an action or to a queue, and the closing of the gate.
pub struct Signals {
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) watched_actions: Mutex<HashMap<ActionId, watch::Sender<()>>>,
    pub(crate) closing: watch::Sender<bool>,
}

impl Signals {
    pub(crate) fn watch(&self, id: ActionId) -> watch::Receiver<()> {
        self.watched_actions.lock().entry(id).or_default().subscribe()
    }

    pub(crate) fn forget_unwatched(&self) {
        self.watched_actions.lock().retain(|_, sender| !sender.is_closed());
    }

    pub(crate) fn wake(&self, tenant: &Tenant, actions: &[ActionId], is_for_people: bool) {
        for id in actions {
            if let Some(sender) = self.watched_actions.lock().get(id) {
                sender.send_replace(());
            }
        }
        if is_for_people && let Ok(state) = self.tenants.state(tenant) {
            state.queue_changed.send_replace(());
        }
    }

    /// Wakes everyone who waits. Use this when another process may have logged steps without
    /// notifying this one.
    pub(crate) fn wake_all(&self) {
        self.watched_actions.lock().values().for_each(|sender| sender.send_replace(()));
        self.tenants.states.values().for_each(|state| state.queue_changed.send_replace(()));
    }

    /// Returns a receiver that signals whenever an action in the tenant's queue changes.
    pub fn watch_queue(&self, tenant: &Tenant) -> Result<watch::Receiver<()>> {
        Ok(self.tenants.state(tenant)?.queue_changed.subscribe())
    }

    /// Returns a receiver that signals whenever the caller's tools may have changed.
    pub fn watch_tools(&self, caller: &Caller) -> Result<watch::Receiver<()>> {
        Ok(self.tenants.state(&caller.actor.agent.tenant)?.tools_changed.subscribe())
    }

    /// Ends every wait, so that the server can stop.
    pub fn close(&self) {
        self.closing.send_replace(true);
    }

    pub fn is_closed(&self) -> bool {
        *self.closing.borrow()
    }

    /// Waits until the gate is closed.
    pub async fn closed(&self) {
        // This cannot fail, because the sender lives as long as the gate.
        let _ = self.closing.subscribe().wait_for(|closing| *closing).await;
    }
}

/// Wakes this gate's waiters when another gate on the same database logs a step.
pub(crate) struct ChangeFeedJob {
    pub store: Store,
    pub signals: Arc<Signals>,
}

#[async_trait]
impl Job for ChangeFeedJob {
    fn name(&self) -> String {
        "change feed".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        let Some(mut listener) = self.store.listen_for_changes().await? else {
            return Ok(NextRound::Never);
        };
        // Steps may have been logged while this gate was not listening.
        self.signals.wake_all();
        loop {
            match listener.next().await? {
                Some((tenant, actions, is_for_people)) => {
                    self.signals.wake(&tenant, &actions, is_for_people)
                }
                None => self.signals.wake_all(),
            }
        }
    }

    fn retry_delay(&self) -> Duration {
        RECONNECT_DELAY
    }
}
