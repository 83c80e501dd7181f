//! Shares a database's connections among agents, so that one whose calls are stuck waits behind itself.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use countersign_types::Tenant;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::connector::{Fault, Order};

/// An agent, together with its child runs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Asker(Tenant, String);

impl Asker {
    pub fn of(order: &Order<'_>) -> Self {
        Self(order.tenant.clone(), order.call.agent.to_owned())
    }
}

pub(super) struct Turns {
    all: Arc<Semaphore>,
    per_agent: usize,
    /// Only agents with a call under way have a share.
    shares: Mutex<HashMap<Asker, Weak<Semaphore>>>,
}

/// The right to use the database, until this is dropped.
pub(super) struct Turn {
    _of_all: OwnedSemaphorePermit,
    _of_share: Option<OwnedSemaphorePermit>,
}

impl Turns {
    pub fn new(at_once: usize, per_agent: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(at_once)), per_agent, shares: Mutex::default() }
    }

    /// Waits for a turn. The gate's own checks have no `asker`.
    pub async fn take(&self, asker: Option<&Asker>) -> Result<Turn, Fault> {
        let mut of_share = None;
        if let Some(asker) = asker {
            of_share = Some(self.share(asker).acquire_owned().await.map_err(Fault::failed)?);
        }
        let of_all = Arc::clone(&self.all).acquire_owned().await.map_err(Fault::failed)?;
        Ok(Turn { _of_all: of_all, _of_share: of_share })
    }

    fn share(&self, asker: &Asker) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.get(asker).and_then(Weak::upgrade).unwrap_or_else(|| {
            shares.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(self.per_agent));
            shares.insert(asker.clone(), Arc::downgrade(&share));
            share
        })
    }
}
