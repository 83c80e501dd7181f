//! Shares a database's connections among agents, so that an agent whose calls are stuck delays only
//! itself.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use countersign_types::Tenant;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{ConnectorError, PreviewContext};

/// Identifies an agent by tenant and name. Its child runs share the same key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct AgentKey(Tenant, String);

impl AgentKey {
    pub fn of(context: &PreviewContext<'_>) -> Self {
        Self(context.tenant.clone(), context.call.agent.to_owned())
    }
}

/// Limits how many calls use a database at once, in total and for each agent.
pub(super) struct ConnectionLimiter {
    all: Arc<Semaphore>,
    per_agent: usize,
    /// Each agent's own semaphore, which lives only while the agent has a call in progress.
    shares: Mutex<HashMap<AgentKey, Weak<Semaphore>>>,
}

/// The right to use the database, until this is dropped.
pub(super) struct ConnectionPermit {
    _total: OwnedSemaphorePermit,
    _agent: Option<OwnedSemaphorePermit>,
}

impl ConnectionLimiter {
    pub fn new(total: usize, per_agent: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(total)), per_agent, shares: Mutex::default() }
    }

    /// Waits for a permit. The gate's own checks pass no `agent`, and count only towards the total.
    pub async fn acquire(
        &self,
        agent: Option<&AgentKey>,
    ) -> Result<ConnectionPermit, ConnectorError> {
        let mut agent_permit = None;
        if let Some(agent) = agent {
            agent_permit = Some(
                self.agent_semaphore(agent)
                    .acquire_owned()
                    .await
                    .map_err(ConnectorError::failed)?,
            );
        }
        let total_permit =
            Arc::clone(&self.all).acquire_owned().await.map_err(ConnectorError::failed)?;
        Ok(ConnectionPermit { _total: total_permit, _agent: agent_permit })
    }

    fn agent_semaphore(&self, agent: &AgentKey) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.get(agent).and_then(Weak::upgrade).unwrap_or_else(|| {
            shares.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(self.per_agent));
            shares.insert(agent.clone(), Arc::downgrade(&share));
            share
        })
    }
}
