//! Who is calling, and under which policy. Both are cached; each write checks the cache's epoch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use countersign_core::hash::sha256;
use countersign_core::log::Entry;
use countersign_core::policy::{Platform, Policy};
use countersign_store::{Change, Upstream, Written};
use countersign_types::team::Target;
use countersign_types::{AgentId, Digest, Tenant, Timestamp};
use parking_lot::RwLock;
use serde::Serialize;
use tokio::sync::watch;

use crate::lanes::Lane;
use crate::runs::Actor;
use crate::{Error, Gate, Result, governance, random};

/// A tenant's policy, as of one epoch.
pub(crate) struct Authority {
    pub tenant: Tenant,
    pub epoch: i64,
    pub policy_version: i64,
    pub upstreams: Vec<Upstream>,
    pub freezes: Vec<Target>,
    /// The hashes of the calls that people have made by editing others.
    pub edits: HashSet<Digest>,
    /// Fails where the configuration has lost a tool that the installed policy names.
    pub policy: Arc<std::result::Result<Policy, String>>,
}

pub(crate) struct Tenancy {
    pub platform: Platform,
    pub queue: watch::Sender<()>,
    /// Changes when the policy or an upstream's tools do.
    pub tools: watch::Sender<()>,
    /// The agents that have as many actions waiting as they may.
    pub flooding: RwLock<HashSet<String>>,
    latest: tokio::sync::Mutex<Option<Arc<Authority>>>,
}

impl Tenancy {
    pub fn new(platform: Platform) -> Self {
        let (queue, tools, flooding, latest) = Default::default();
        Self { platform, queue, tools, flooding, latest }
    }
}

/// An agent whose token held at its authority's epoch.
#[derive(Clone)]
pub struct Caller {
    pub(crate) actor: Arc<Actor>,
    pub(crate) authority: Arc<Authority>,
    credential: Credential,
    pub(crate) lane: Arc<Lane>,
}

#[derive(Clone, Copy, PartialEq)]
enum Credential {
    /// By its hash.
    Token(Digest),
    /// The gate acts as the agent, for a person who edits its call.
    Deputy,
    Operator,
}

impl Caller {
    pub(crate) fn operator(actor: Actor, authority: Arc<Authority>) -> Self {
        Self {
            actor: Arc::new(actor),
            authority,
            credential: Credential::Operator,
            lane: Arc::default(),
        }
    }

    pub(crate) fn agent_id(&self) -> Option<AgentId> {
        (self.credential != Credential::Operator).then(|| self.id())
    }

    pub fn id(&self) -> AgentId {
        self.actor.agent.id
    }
}

#[derive(Default)]
pub(crate) struct Callers(RwLock<HashMap<Digest, Caller>>);

impl Callers {
    pub fn forget_expired(&self, now: Timestamp) {
        self.0.write().retain(|_, caller| now < caller.actor.expires_at());
    }
}

const BAD_TOKEN: Error = Error::Unauthenticated("the token is wrong, revoked or expired");

impl Gate {
    /// Finds the token's agent, from the cache if it can. What it then asks for confirms it.
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let token_hash = sha256(token);
        let cached = self.0.callers.0.read().get(&token_hash).cloned();
        match cached.filter(|caller| self.now() < caller.actor.expires_at()) {
            Some(caller) => Ok(caller),
            None => Box::pin(self.find_caller(token_hash)).await,
        }
    }

    /// The caller as the database has it now.
    pub(crate) async fn confirm(&self, caller: &Caller) -> Result<Caller> {
        let (epoch, _) = self.store().epoch(&caller.actor.agent.tenant).await?;
        if epoch == caller.authority.epoch && self.now() < caller.actor.expires_at() {
            return Ok(caller.clone());
        }
        let tenant = &caller.actor.agent.tenant;
        match caller.credential {
            Credential::Operator => {
                Ok(Caller { authority: self.authority(tenant).await?, ..caller.clone() })
            }
            Credential::Deputy => Box::pin(self.deputy(tenant, caller.id())).await,
            Credential::Token(token_hash) => {
                self.0.callers.0.write().remove(&token_hash);
                Box::pin(self.find_caller(token_hash)).await
            }
        }
    }

    async fn find_caller(&self, token_hash: Digest) -> Result<Caller> {
        let holder = async || self.store().holder_of_token(token_hash).await?.ok_or(BAD_TOKEN);
        let (tenant, id) = holder().await?;
        self.tenancy(&tenant).map_err(|_| BAD_TOKEN)?;
        let authority = self.authority(&tenant).await?;
        // Both are read after the epoch, so that a rotation or revocation in between is not missed.
        holder().await?;
        let actor = Arc::new(self.actor(&tenant, id, &authority).await?.ok_or(BAD_TOKEN)?);
        let lane = self.0.lanes.of(&actor.agent);
        let caller = Caller { actor, authority, credential: Credential::Token(token_hash), lane };
        self.0.callers.0.write().insert(token_hash, caller.clone());
        Ok(caller)
    }

    pub(crate) async fn deputy(&self, tenant: &Tenant, id: AgentId) -> Result<Caller> {
        let authority = self.authority(tenant).await?;
        let actor = self.actor(tenant, id, &authority).await?;
        let actor =
            Arc::new(actor.ok_or(Error::Conflict("its agent or its run has ended".to_owned()))?);
        Ok(Caller { actor, authority, credential: Credential::Deputy, lane: Arc::default() })
    }

    pub(crate) fn tenancy(&self, tenant: &Tenant) -> Result<&Tenancy> {
        let unknown = || Error::NotFound(format!("the configuration has no tenant `{tenant}`"));
        self.0.tenants.get(tenant).ok_or_else(unknown)
    }

    /// The tenant's authority as the database has it now.
    pub(crate) async fn authority(&self, tenant: &Tenant) -> Result<Arc<Authority>> {
        let tenancy = self.tenancy(tenant)?;
        let (epoch, policy_version) = self.store().epoch(tenant).await?;
        let mut latest = tenancy.latest.lock().await;
        if let Some(known) = latest.as_ref().filter(|known| known.epoch == epoch) {
            return Ok(Arc::clone(known));
        }
        let upstreams = self.store().upstreams(tenant).await?;
        let policy = match &*latest {
            Some(known)
                if known.policy_version == policy_version && known.upstreams == upstreams =>
            {
                Arc::clone(&known.policy)
            }
            _ => {
                let installed = self.store().policy(tenant, policy_version).await?;
                let platform = governance::in_force(&tenancy.platform, &upstreams);
                tenancy.tools.send_replace(());
                Arc::new(match installed {
                    Some(installed) => Policy::load(&installed, &platform)
                        .map_err(|mistake| mistake.report("the installed policy", &installed)),
                    None => Err("no policy is installed".to_owned()),
                })
            }
        };
        self.0.callers.0.write().retain(|_, caller| caller.actor.agent.tenant != *tenant);
        Ok(Arc::clone(latest.insert(Arc::new(Authority {
            tenant: tenant.clone(),
            epoch,
            policy_version,
            upstreams,
            freezes: self.store().freezes(tenant).await?,
            edits: self.store().edits(tenant).await?,
            policy,
        }))))
    }

    /// The epoch to read before anything that a change will depend on.
    pub(crate) async fn epoch(&self, tenant: &Tenant) -> Result<i64> {
        self.tenancy(tenant)?;
        Ok(self.store().epoch(tenant).await?.0)
    }

    /// Makes and logs a change of authority. False if another came after `epoch`.
    pub(crate) async fn change(
        &self,
        at: (&Tenant, i64),
        changes: &[Change],
        kind: &str,
        payload: &impl Serialize,
    ) -> Result<bool> {
        self.change_telling(at, changes, (kind, payload), None).await
    }

    /// The same, with `news` for the tenant's channels: a sentence, and the page that it is about.
    pub(crate) async fn change_telling(
        &self,
        (tenant, epoch): (&Tenant, i64),
        changes: &[Change],
        (kind, payload): (&str, &impl Serialize),
        news: Option<(&str, &str)>,
    ) -> Result<bool> {
        let entry = Entry::new(tenant, self.now(), kind, payload, random::salt());
        let notices = news.map(|(text, page)| self.alert_notices(&entry, text, page));
        let written =
            self.store().change(epoch, changes, &entry, &notices.unwrap_or_default()).await?;
        Ok(written == Written::Done)
    }
}
