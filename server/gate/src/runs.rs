//! Who acts: an agent, or a child run that one started. And the signed list of its tools.

use std::time::Duration;

use countersign_core::action::Action;
use countersign_core::envelope::Envelope;
use countersign_core::hash::sha256;
use countersign_core::log::{Entry, rfc3339};
use countersign_core::manifest::{Manifest, Run, SignedManifest};
use countersign_core::policy::{Call, Denial, Lineage, Policy};
use countersign_store::Agent;
use countersign_types::{AgentId, Next, Reason, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::answer::explain;
use crate::authority::Authority;
use crate::team::check_name;
use crate::{Caller, Error, Gate, Result, random};

const RUN_LASTS: Duration = Duration::from_secs(60 * 60);
const TOKEN_PREFIX: &str = "csr_";

/// A child run has its own id and role, and its origin's name and owner.
pub(crate) struct Actor {
    pub agent: Agent,
    pub child: Option<Child>,
}

pub(crate) struct Child {
    pub run: Run,
    limits: Vec<String>,
    tools: Vec<String>,
}

impl Actor {
    pub fn call<'a>(&'a self, tool: &'a str, args: &'a Value) -> Call<'a> {
        let Self { agent, child } = self;
        Call {
            agent: &agent.name,
            owner: agent.owner.as_deref(),
            limits: self.limits(),
            manifest: child.as_ref().map(|child| child.tools.as_slice()),
            on_behalf_of: child.as_ref().and_then(|child| child.run.on_behalf_of.as_deref()),
            ..Call::new(&agent.role, tool, args)
        }
    }

    fn limits(&self) -> &[String] {
        self.child.as_ref().map_or(&[], |child| &child.limits)
    }

    pub fn expires_at(&self) -> Timestamp {
        self.child.as_ref().map_or(Timestamp::END, |child| child.run.expires_at)
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `role`")]
pub struct StartRun {
    #[schemars(length(min = 1, max = 100))]
    pub role: String,
    #[schemars(length(min = 1, max = 100))]
    pub on_behalf_of: Option<String>,
    #[schemars(length(min = 1, max = 100))]
    pub user_role: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Started {
    Started {
        run: AgentId,
        role: String,
        token: String,
        expires_at: String,
        manifest: Box<SignedManifest>,
    },
    Denied {
        next: Next,
        reason: Reason,
        message: &'static str,
    },
}

impl Gate {
    /// The agent or child run with this id, if it may still act under `authority`.
    pub(crate) async fn actor(
        &self,
        tenant: &Tenant,
        id: AgentId,
        authority: &Authority,
    ) -> Result<Option<Actor>> {
        if let Some(agent) = self.store().agent(tenant, id).await? {
            return Ok(Some(Actor { agent, child: None }));
        }
        let manifest =
            self.store().child_run(tenant, id).await?.and_then(|signed| self.0.key.open(signed));
        let Some(Manifest { role, tools, run: Some(run), .. }) = manifest else { return Ok(None) };
        let limits = (*authority.policy)
            .as_ref()
            .ok()
            .and_then(|policy| policy.limits(&role, &run.lineage).ok());
        let origin = self.store().agent(tenant, run.origin).await?;
        let holds = run.id == id && self.now() < run.expires_at;
        Ok(origin.zip(limits).filter(|_| holds).map(|(origin, limits)| {
            let tools = tools.into_iter().map(|tool| tool.name).collect();
            Actor { agent: Agent { id, role, ..origin }, child: Some(Child { run, limits, tools }) }
        }))
    }

    /// The operator, held to the role of the action that they undo.
    pub(crate) async fn operator_for(&self, original: &Action) -> Result<Actor> {
        let Envelope { tenant, agent_id, role, .. } = original.envelope();
        let id = AgentId(uuid::Uuid::nil());
        let owner =
            self.store().agent(tenant, agent_id.unwrap_or(id)).await?.and_then(|agent| agent.owner);
        let agent = Agent {
            tenant: tenant.clone(),
            id,
            name: "the operator".to_owned(),
            role: role.clone(),
            owner,
            needs_owner: false,
        };
        Ok(Actor { agent, child: None })
    }

    pub async fn manifest(&self, caller: &Caller) -> Result<SignedManifest> {
        Ok(self.0.key.sign(own_manifest(&self.confirm(caller).await?)?))
    }

    /// The tools of the manifest that the gate executes, as MCP defines tools.
    pub async fn listing(&self, caller: &Caller) -> Result<Vec<Value>> {
        let caller = self.confirm(caller).await?;
        let (policy, tools) = (policy(&caller)?, own_manifest(&caller)?.tools);
        let executed = tools.iter().filter(|tool| tool.gate_executes);
        Ok(executed.filter_map(|it| Some(policy.tool(&it.name)?.listing(&it.name))).collect())
    }

    /// Whether the tool's results are an MCP server's.
    pub fn is_upstream(&self, tool: &str) -> bool {
        tool.split_once('_').is_some_and(|(name, _)| self.0.connectors.upstreams.contains_key(name))
    }

    /// Starts a child run. The gate stamps its role: the parent only asks.
    pub async fn start_run(&self, caller: &Caller, request: &StartRun) -> Result<Started> {
        [&request.role]
            .into_iter()
            .chain(&request.on_behalf_of)
            .chain(&request.user_role)
            .try_for_each(|name| check_name(name))?;
        self.check_allowance(caller)?;
        let caller = self.confirm(caller).await?;
        let (Actor { agent, child }, now) = (&*caller.actor, self.now());
        let parent = child.as_ref().map(|child| &child.run);
        let inherited = parent.and_then(|parent| parent.on_behalf_of.as_ref());
        if inherited.zip(request.on_behalf_of.as_ref()).is_some_and(|(before, now)| before != now) {
            return Err(Error::Invalid("a child acts for the same user as its parent".to_owned()));
        }
        let mut lineage = parent.map_or_else(Lineage::default, |parent| parent.lineage.clone());
        lineage.parents.push(agent.role.clone());
        lineage.user_roles.extend(request.user_role.clone());

        let frozen = caller.authority.frozen(&caller.actor, None);
        let frozen =
            frozen.map(|target| Denial::new(Reason::Frozen, format!("the freeze of {target}")));
        let limits = match frozen.map_or(policy(&caller)?.limits(&request.role, &lineage), Err) {
            Ok(limits) => limits,
            Err(denial) => return self.deny_run(&caller, request, denial).await,
        };
        let run = Run {
            id: AgentId(random::id(now)),
            origin: parent.map_or(agent.id, |parent| parent.origin),
            lineage,
            on_behalf_of: inherited.or(request.on_behalf_of.as_ref()).cloned(),
            expires_at: caller.actor.expires_at().min(now + RUN_LASTS),
        };
        let manifest = self.0.key.sign(Manifest {
            run: Some(run.clone()),
            ..manifest(&caller, &request.role, &limits)?
        });
        let token = format!("{TOKEN_PREFIX}{}", random::secret());
        let payload = json!({ "parent": agent.id, "manifest": manifest });
        let entry = Entry::new(&agent.tenant, now, "run.started", &payload, random::salt());
        self.store().add_child_run(&run, &manifest, sha256(&token), &entry).await?;
        let (role, expires_at) = (request.role.clone(), rfc3339(run.expires_at));
        Ok(Started::Started { run: run.id, role, token, expires_at, manifest: Box::new(manifest) })
    }

    /// The parent is not told whether the role exists.
    async fn deny_run(
        &self,
        caller: &Caller,
        request: &StartRun,
        denial: Denial,
    ) -> Result<Started> {
        let parent = &caller.actor.agent;
        let payload = json!({ "parent": parent, "request": request, "reason": denial.reason, "why": denial.why });
        let kind = if denial.reason == Reason::UnknownRole { UNKNOWN_ROLE } else { "run.denied" };
        let entry = Entry::new(&parent.tenant, self.now(), kind, &payload, random::salt());
        self.count_against_allowance(caller, entry.payload.len());
        self.store().check_room().await?;
        self.store().record(&entry).await?;
        let reason =
            if denial.reason == Reason::Frozen { Reason::Frozen } else { Reason::ForbiddenRole };
        Ok(Started::Denied { next: Next::Stop, reason, message: explain(reason) })
    }
}

/// The kind of the log entry for a role that the policy does not have.
pub(crate) const UNKNOWN_ROLE: &str = "incident.unknown_role";

fn policy(caller: &Caller) -> Result<&Policy> {
    (*caller.authority.policy).as_ref().map_err(Error::internal)
}

fn own_manifest(caller: &Caller) -> Result<Manifest> {
    let Actor { agent, child } = &*caller.actor;
    let mut manifest = manifest(caller, &agent.role, caller.actor.limits())?;
    if let Some(child) = child {
        manifest.tools.retain(|tool| child.tools.contains(&tool.name));
        manifest.run = Some(child.run.clone());
    }
    Ok(manifest)
}

fn manifest(caller: &Caller, role: &str, limits: &[String]) -> Result<Manifest> {
    let Agent { tenant, name, .. } = &caller.actor.agent;
    Ok(Manifest {
        tenant: tenant.clone(),
        agent: name.clone(),
        role: role.to_owned(),
        policy_version: caller.authority.policy_version,
        tools: policy(caller)?.manifest(role, limits),
        run: None,
    })
}
