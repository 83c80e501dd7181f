//! Finds out which agent is calling, and which policy applies to it.
//!
//! Both are cached. The cache is safe to use because every write checks that the tenant's epoch is
//! still the one that was cached.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use countersign_core::event::AuditEvent;
use countersign_core::hash::sha256;
use countersign_core::policy::{Platform, Policy};
use countersign_store::{TenantChange, Upstream, WriteOutcome};
use countersign_types::team::FreezeTarget;
use countersign_types::{AgentId, Digest, Tenant, Timestamp};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::rate_limit::AgentLimiter;
use crate::runs::Actor;
use crate::{Error, Gate, Result, governance};

/// A tenant's policy, upstream tools and freezes, as they were at one epoch.
pub(crate) struct TenantSnapshot {
    pub tenant: Tenant,
    pub epoch: i64,
    pub policy_version: i64,
    pub upstreams: Vec<Upstream>,
    pub freezes: Vec<FreezeTarget>,
    /// The hashes of the calls that people have created by editing an action's arguments.
    pub edited_calls: HashSet<Digest>,
    /// The installed policy, or why it cannot be loaded. Loading fails, for example, if the policy
    /// names a tool that the configuration no longer has.
    pub policy: Arc<std::result::Result<Policy, String>>,
}

/// What this process keeps in memory for one tenant.
pub(crate) struct TenantState {
    pub platform: Platform,
    /// Signals when the tenant's queue changes.
    pub queue_changed: watch::Sender<()>,
    /// Signals when the policy or an upstream's tools change.
    pub tools_changed: watch::Sender<()>,
    /// The names of the agents that have reached the limit on actions waiting for people.
    pub agents_at_pending_limit: RwLock<HashSet<String>>,
    latest_snapshot: tokio::sync::Mutex<Option<Arc<TenantSnapshot>>>,
}

impl TenantState {
    pub fn new(platform: Platform) -> Self {
        Self {
            platform,
            queue_changed: watch::Sender::default(),
            tools_changed: watch::Sender::default(),
            agents_at_pending_limit: RwLock::default(),
            latest_snapshot: tokio::sync::Mutex::default(),
        }
    }
}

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
    pub fn forget_expired(&self, now: Timestamp) {
        self.0.write().retain(|_, caller| now < caller.actor.expires_at());
    }
}

const BAD_TOKEN: Error = Error::Unauthenticated("the token is wrong, revoked or expired");

impl Gate {
    /// Returns the agent that owns `token`, from the cache if possible.
    ///
    /// A cached caller may have been revoked since. Each operation detects that itself, by checking
    /// the caller's epoch.
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let token_hash = sha256(token);
        let cached = self.0.callers.0.read().get(&token_hash).cloned();
        match cached.filter(|caller| self.now() < caller.actor.expires_at()) {
            Some(caller) => Ok(caller),
            None => Box::pin(self.load_caller(token_hash)).await,
        }
    }

    /// Returns the caller as the database has it now. Fails if the caller has been revoked or has
    /// expired.
    pub(crate) async fn refresh_caller(&self, caller: &Caller) -> Result<Caller> {
        let (epoch, _) = self.store().load_epoch(&caller.actor.agent.tenant).await?;
        if epoch == caller.snapshot.epoch && self.now() < caller.actor.expires_at() {
            return Ok(caller.clone());
        }
        let tenant = &caller.actor.agent.tenant;
        match caller.auth_method {
            AuthMethod::Operator => {
                Ok(Caller { snapshot: self.load_snapshot(tenant).await?, ..caller.clone() })
            }
            AuthMethod::GateAsAgent => Box::pin(self.act_as_agent(tenant, caller.id())).await,
            AuthMethod::Token(token_hash) => {
                self.0.callers.0.write().remove(&token_hash);
                Box::pin(self.load_caller(token_hash)).await
            }
        }
    }

    /// Loads the owner of a token from the database, and caches it.
    async fn load_caller(&self, token_hash: Digest) -> Result<Caller> {
        let load_owner =
            async || self.store().find_token_holder(token_hash).await?.ok_or(BAD_TOKEN);
        let (tenant, id) = load_owner().await?;
        self.tenant_state(&tenant).map_err(|_| BAD_TOKEN)?;
        let snapshot = self.load_snapshot(&tenant).await?;
        // Read the token and the agent after the epoch, so that a rotation or revocation in between
        // is not missed.
        load_owner().await?;
        let actor = Arc::new(self.load_actor(&tenant, id, &snapshot).await?.ok_or(BAD_TOKEN)?);
        let limiter = self.0.limiters.get_or_create(&actor.agent);
        let caller =
            Caller { actor, snapshot, auth_method: AuthMethod::Token(token_hash), limiter };
        self.0.callers.0.write().insert(token_hash, caller.clone());
        Ok(caller)
    }

    /// Returns a caller with which the gate can act as the agent `id`, without its token.
    pub(crate) async fn act_as_agent(&self, tenant: &Tenant, id: AgentId) -> Result<Caller> {
        let snapshot = self.load_snapshot(tenant).await?;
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

    pub(crate) fn tenant_state(&self, tenant: &Tenant) -> Result<&TenantState> {
        let unknown = || Error::NotFound(format!("the configuration has no tenant `{tenant}`"));
        self.0.tenants.get(tenant).ok_or_else(unknown)
    }

    /// Returns the tenant's snapshot for the current epoch. Reuses the cached snapshot if the epoch
    /// has not changed.
    pub(crate) async fn load_snapshot(&self, tenant: &Tenant) -> Result<Arc<TenantSnapshot>> {
        let state = self.tenant_state(tenant)?;
        let (epoch, policy_version) = self.store().load_epoch(tenant).await?;
        let mut latest = state.latest_snapshot.lock().await;
        if let Some(cached) = latest.as_ref().filter(|cached| cached.epoch == epoch) {
            return Ok(Arc::clone(cached));
        }
        let upstreams = self.store().list_upstreams(tenant).await?;
        let policy = match &*latest {
            Some(cached)
                if cached.policy_version == policy_version && cached.upstreams == upstreams =>
            {
                Arc::clone(&cached.policy)
            }
            _ => {
                let installed = self.store().load_policy(tenant, policy_version).await?;
                let platform = governance::with_accepted_tools(&state.platform, &upstreams);
                state.tools_changed.send_replace(());
                Arc::new(match installed {
                    Some(installed) => Policy::load(&installed, &platform).map_err(|diagnostic| {
                        diagnostic.render("the installed policy", &installed)
                    }),
                    None => Err("no policy is installed".to_owned()),
                })
            }
        };
        self.0.callers.0.write().retain(|_, caller| caller.actor.agent.tenant != *tenant);
        Ok(Arc::clone(latest.insert(Arc::new(TenantSnapshot {
            tenant: tenant.clone(),
            epoch,
            policy_version,
            upstreams,
            freezes: self.store().list_freezes(tenant).await?,
            edited_calls: self.store().list_edited_calls(tenant).await?,
            policy,
        }))))
    }

    /// Returns the tenant's current epoch. Read it before reading anything that a change depends
    /// on.
    pub(crate) async fn load_epoch(&self, tenant: &Tenant) -> Result<i64> {
        self.tenant_state(tenant)?;
        Ok(self.store().load_epoch(tenant).await?.0)
    }

    /// Applies and logs `update`, and raises the epoch. Returns false, and changes nothing, if the
    /// tenant is no longer at the update's epoch.
    pub(crate) async fn write_update(&self, update: TenantUpdate<'_>) -> Result<bool> {
        let TenantUpdate { tenant, epoch, changes, event, notification } = update;
        let entry = self.new_entry(tenant, event);
        let notices = notification
            .map(|Notification { text, page }| self.alert_notices(&entry, text, page))
            .unwrap_or_default();
        let written = self.store().apply_changes(epoch, changes, &entry, &notices).await?;
        Ok(written == WriteOutcome::Saved)
    }
}

/// Changes to a tenant that are stored in one transaction, with the event that records them.
pub(crate) struct TenantUpdate<'a> {
    pub tenant: &'a Tenant,
    /// The epoch at which the changes were decided.
    pub epoch: i64,
    pub changes: &'a [TenantChange],
    pub event: &'a AuditEvent,
    pub notification: Option<Notification<'a>>,
}

/// What the tenant's channels are told about an update.
pub(crate) struct Notification<'a> {
    /// A sentence that contains nothing that an agent wrote.
    pub text: &'a str,
    /// The page of the web app that says more.
    pub page: &'a str,
}
