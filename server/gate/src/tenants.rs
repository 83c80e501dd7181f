//! Caches each tenant's policy, upstream tools and freezes.
//!
//! The cache is safe to use because every write checks that the tenant's epoch is still the one
//! that was cached.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use countersign_core::policy::{ConnectorTools, Platform, Policy, Tool};
use countersign_runtime::{Error, Result};
use countersign_store::{Store, Upstream};
use countersign_types::team::FreezeTarget;
use countersign_types::{Digest, Tenant, ToolName};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::callers::{Actor, CallerCache};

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

impl TenantSnapshot {
    /// Returns the freeze that stops `actor`, or that stops its call of `tool`.
    pub fn find_freeze(&self, actor: &Actor, tool: Option<&str>) -> Option<&FreezeTarget> {
        self.freezes.iter().find(|target| self.freeze_applies(target, actor, tool))
    }

    /// Returns whether a freeze of `target` stops `actor`, or stops its call of `tool`.
    pub fn freeze_applies(&self, target: &FreezeTarget, actor: &Actor, tool: Option<&str>) -> bool {
        let parents = || actor.child.iter().flat_map(|child| &child.run.lineage.parents);
        match target {
            FreezeTarget::Tenant => true,
            // A nil id means that a person is acting. A person can still undo what a frozen agent
            // did.
            FreezeTarget::Agent(_) | FreezeTarget::Role(_) if actor.agent.id.0.is_nil() => false,
            FreezeTarget::Agent(name) => *name == actor.agent.name,
            FreezeTarget::Role(name) => {
                *name == actor.agent.role || parents().any(|parent| parent == name)
            }
            FreezeTarget::Connector(name) => {
                let known: Option<&Tool> = self.policy.iter().find_map(|policy| policy.tool(tool?));
                let mut used = tool
                    .into_iter()
                    .chain(known.and_then(|definition| definition.fact_rules.lookup_tool()));
                used.any(|tool| {
                    ToolName::split(tool).is_some_and(|(connector, _)| connector == name)
                })
            }
        }
    }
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

/// What this process keeps in memory for each tenant.
pub struct Tenants {
    pub(crate) store: Store,
    pub(crate) caller_cache: Arc<CallerCache>,
    pub(crate) states: HashMap<Tenant, TenantState>,
}

impl Tenants {
    pub(crate) fn names(&self) -> impl Iterator<Item = &Tenant> {
        self.states.keys()
    }

    pub(crate) fn state(&self, tenant: &Tenant) -> Result<&TenantState> {
        self.states.get(tenant).ok_or_else(|| Error::no_such_tenant(tenant))
    }

    /// Returns the tenant's snapshot for the current epoch. Reuses the cached snapshot if the epoch
    /// has not changed.
    pub(crate) async fn load_snapshot(&self, tenant: &Tenant) -> Result<Arc<TenantSnapshot>> {
        let state = self.state(tenant)?;
        let (epoch, policy_version) = self.store.load_epoch(tenant).await?;
        let mut latest = state.latest_snapshot.lock().await;
        if let Some(cached) = latest.as_ref().filter(|cached| cached.epoch == epoch) {
            return Ok(Arc::clone(cached));
        }
        let upstreams = self.store.list_upstreams(tenant).await?;
        let policy = match &*latest {
            Some(cached)
                if cached.policy_version == policy_version && cached.upstreams == upstreams =>
            {
                Arc::clone(&cached.policy)
            }
            _ => {
                let installed = self.store.load_policy(tenant, policy_version).await?;
                let platform = with_accepted_tools(&state.platform, &upstreams);
                state.tools_changed.send_replace(());
                Arc::new(match installed {
                    Some(installed) => Policy::load(&installed, &platform).map_err(|diagnostic| {
                        diagnostic.render("the installed policy", &installed)
                    }),
                    None => Err("no policy is installed".to_owned()),
                })
            }
        };
        self.caller_cache.forget_tenant(tenant);
        Ok(Arc::clone(latest.insert(Arc::new(TenantSnapshot {
            tenant: tenant.clone(),
            epoch,
            policy_version,
            upstreams,
            freezes: self.store.list_freezes(tenant).await?,
            edited_calls: self.store.list_edited_calls(tenant).await?,
            policy,
        }))))
    }

    /// Returns the sorted names of the roles in force. The inner error says why the installed
    /// policy cannot be used.
    pub async fn installed_roles(
        &self,
        tenant: &Tenant,
    ) -> Result<std::result::Result<Vec<String>, String>> {
        Ok(match &*self.load_snapshot(tenant).await?.policy {
            Ok(policy) => {
                Ok(Vec::from_iter(policy.role_names().map(str::to_owned).collect::<BTreeSet<_>>()))
            }
            Err(why) => Err(why.clone()),
        })
    }
}

/// Returns `platform` with the upstream tools that are offered exactly as they were accepted.
pub(crate) fn with_accepted_tools(platform: &Platform, upstreams: &[Upstream]) -> Platform {
    let mut platform = platform.clone();
    for (name, offer) in &mut platform.connectors {
        if let ConnectorTools::Upstream(Some(tools)) = &mut offer.tools {
            for upstream in upstreams.iter().filter(|upstream| upstream.connector == *name) {
                tools.clone_from(&upstream.offered);
                tools.retain(|name, offered| upstream.accepted.get(name) == Some(offered));
            }
        }
    }
    platform
}
