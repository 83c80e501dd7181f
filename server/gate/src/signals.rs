//! Wakes whoever waits on an action or watches a queue.

use std::collections::HashMap;
use std::time::Duration;

use countersign_core::action::Action;
use countersign_types::{ActionId, Tenant};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Caller, Error, Gate, Result};

const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(2);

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
        self.0.metrics.iter().for_each(|metrics| metrics.count(action));
        let later = (action.version() > 0).then(|| action.id());
        self.wake(&action.envelope().tenant, later.as_slice(), action.is_for_people());
    }

    fn wake(&self, tenant: &Tenant, actions: &[ActionId], is_for_people: bool) {
        for id in actions {
            self.0.signals.actions.lock().get(id).inspect(|sender| sender.send_replace(()));
        }
        if is_for_people && let Ok(tenancy) = self.tenancy(tenant) {
            tenancy.queue.send_replace(());
        }
    }

    /// For when another process may have logged steps unannounced.
    pub(crate) fn wake_all(&self) {
        self.0.signals.actions.lock().values().for_each(|sender| sender.send_replace(()));
        self.0.tenants.values().for_each(|tenancy| tenancy.queue.send_replace(()));
    }

    /// Passes on what the other gates announce. It never returns.
    pub(crate) async fn keep_listening(&self) {
        let listen = async || {
            let Some(mut news) = self.store().news().await? else { return Ok(()) };
            self.wake_all();
            loop {
                match news.next().await? {
                    Some((tenant, actions, is_for_people)) => {
                        self.wake(&tenant, &actions, is_for_people)
                    }
                    None => self.wake_all(),
                }
            }
        };
        while let Err::<_, Error>(error) = listen().await {
            tracing::error!("listening for other gates: {error}");
            tokio::time::sleep(LISTEN_AGAIN_AFTER).await;
        }
        std::future::pending().await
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

    /// Returns once the connectors have finished what they have begun, even for callers who have gone.
    pub async fn finish_running(&self) {
        self.0.running.close();
        self.0.running.wait().await;
        self.send_spans().await;
    }

    pub fn is_closed(&self) -> bool {
        *self.0.signals.closing.borrow()
    }

    pub async fn closed(&self) {
        // The sender lives as long as the gate.
        let _ = self.0.signals.closing.subscribe().wait_for(|closing| *closing).await;
    }
}
