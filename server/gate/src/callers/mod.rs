//! Finds out which agent is calling, and limits how much of the gate each agent can use.
//!
//! Callers are cached. The cache is safe to use because every write checks that the tenant's epoch
//! is still the one that was cached.

mod actor;
mod allowance;
pub(crate) mod memory;
mod rate_limit;

use std::collections::HashMap;
use std::sync::Arc;

use countersign_core::hash::sha256;
use countersign_core::key::GateKey;
use countersign_runtime::{Clock, Error, Result};
use countersign_store::Store;
use countersign_types::{AgentId, Digest, Tenant, Timestamp};
use parking_lot::RwLock;

pub(crate) use self::actor::Actor;
pub(crate) use self::allowance::TurnedAwayJob;
pub(crate) use self::rate_limit::AgentLimiters;
pub use self::rate_limit::RequestPermit;
use crate::callers::memory::MemoryPools;
use crate::callers::rate_limit::AgentLimiter;
use crate::tenants::{TenantSnapshot, Tenants};

/// An authenticated agent. Its token was valid at the epoch of its snapshot.
#[derive(Clone)]
pub struct Caller {
    pub(crate) actor: Arc<Actor>,
    pub(crate) snapshot: Arc<TenantSnapshot>,
    auth_method: AuthMethod,
    pub(crate) limiter: Arc<AgentLimiter>,
}

/// How a caller was authenticated.
#[derive(Clone, Copy, PartialEq)]
enum AuthMethod {
    /// The agent sent a token that has this hash.
    Token(Digest),
    /// The gate acts as the agent, to propose an edited call or the preview of a go-ahead.
    GateAsAgent,
    /// The operator acts, to propose an undo.
    Operator,
}

impl Caller {
    pub(crate) fn operator(actor: Actor, snapshot: Arc<TenantSnapshot>) -> Self {
        Self {
            actor: Arc::new(actor),
            snapshot,
            auth_method: AuthMethod::Operator,
            limiter: Arc::default(),
        }
    }

    /// Returns the agent's id, or `None` if the caller is the operator.
    pub(crate) fn agent_id(&self) -> Option<AgentId> {
        (self.auth_method != AuthMethod::Operator).then(|| self.id())
    }

    pub fn id(&self) -> AgentId {
        self.actor.agent.id
    }
}

/// The authenticated callers, by the hash of their token.
#[derive(Default)]
pub(crate) struct CallerCache(RwLock<HashMap<Digest, Caller>>);

impl CallerCache {
    pub fn forget_tenant(&self, tenant: &Tenant) {
        self.0.write().retain(|_, caller| caller.actor.agent.tenant != *tenant);
    }

    pub fn forget_expired(&self, now: Timestamp) {
        self.0.write().retain(|_, caller| now < caller.actor.expires_at());
    }
}

const BAD_TOKEN: Error = Error::Unauthenticated("the token is wrong, revoked or expired");

/// Authenticates agents, and keeps the limits of each.
pub struct Callers {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) key: Arc<GateKey>,
    pub(crate) caller_cache: Arc<CallerCache>,
    pub(crate) tenants: Arc<Tenants>,
    /// The most bytes that one agent's refused calls may store in a day.
    pub(crate) max_refused_bytes: u64,
    pub(crate) limiters: AgentLimiters,
    pub(crate) memory: Arc<MemoryPools>,
}

impl Callers {
    /// Returns the agent that owns `token`, from the cache if possible.
    ///
    /// A cached caller may have been revoked since. Each operation detects that itself, by checking
    /// the caller's epoch.
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let token_hash = sha256(token);
        let cached = self.caller_cache.0.read().get(&token_hash).cloned();
        match cached.filter(|caller| self.clock.now() < caller.actor.expires_at()) {
            Some(caller) => Ok(caller),
            None => Box::pin(self.load_caller(token_hash)).await,
        }
    }

    /// Returns the caller as the database has it now. Fails if the caller has been revoked or has
    /// expired.
    pub(crate) async fn refresh_caller(&self, caller: &Caller) -> Result<Caller> {
        let (epoch, _) = self.store.load_epoch(&caller.actor.agent.tenant).await?;
        if epoch == caller.snapshot.epoch && self.clock.now() < caller.actor.expires_at() {
            return Ok(caller.clone());
        }
        let tenant = &caller.actor.agent.tenant;
        match caller.auth_method {
            AuthMethod::Operator => {
                Ok(Caller { snapshot: self.tenants.load_snapshot(tenant).await?, ..caller.clone() })
            }
            AuthMethod::GateAsAgent => Box::pin(self.act_as_agent(tenant, caller.id())).await,
            AuthMethod::Token(token_hash) => {
                self.caller_cache.0.write().remove(&token_hash);
                Box::pin(self.load_caller(token_hash)).await
            }
        }
    }

    /// Loads the owner of a token from the database, and caches it.
    async fn load_caller(&self, token_hash: Digest) -> Result<Caller> {
        let load_owner = async || self.store.find_token_holder(token_hash).await?.ok_or(BAD_TOKEN);
        let (tenant, id) = load_owner().await?;
        self.tenants.state(&tenant).map_err(|_| BAD_TOKEN)?;
        let snapshot = self.tenants.load_snapshot(&tenant).await?;
        // Read the token and the agent after the epoch, so that a rotation or revocation in between
        // is not missed.
        load_owner().await?;
        let actor = Arc::new(self.load_actor(&tenant, id, &snapshot).await?.ok_or(BAD_TOKEN)?);
        let limiter = self.limiters.get_or_create(&actor.agent);
        let caller =
            Caller { actor, snapshot, auth_method: AuthMethod::Token(token_hash), limiter };
        self.caller_cache.0.write().insert(token_hash, caller.clone());
        Ok(caller)
    }

    /// Returns a caller with which the gate can act as the agent `id`, without its token.
    pub(crate) async fn act_as_agent(&self, tenant: &Tenant, id: AgentId) -> Result<Caller> {
        let snapshot = self.tenants.load_snapshot(tenant).await?;
        let actor = self.load_actor(tenant, id, &snapshot).await?;
        let actor = Arc::new(actor.ok_or(Error::Conflict(
            "the action's agent was revoked, or its run has ended".to_owned(),
        ))?);
        Ok(Caller {
            actor,
            snapshot,
            auth_method: AuthMethod::GateAsAgent,
            limiter: Arc::default(),
        })
    }
}
