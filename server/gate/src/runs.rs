//! Starts child runs, and builds manifests. A manifest is the signed list of the tools that an
//! agent or a child run may use.

use std::time::Duration;

use countersign_core::action::Action;
use countersign_core::envelope::Envelope;
use countersign_core::event::{AuditEvent, RequestedRun, RunDenied, RunStarted, UnknownRole};
use countersign_core::hash::sha256;
use countersign_core::log::{LogEntry, rfc3339};
use countersign_core::manifest::{ChildRun, Manifest, SignedManifest};
use countersign_core::policy::{Call, Denial, Lineage, Policy};
use countersign_protocol::{StartRunRequest, StartRunResponse};
use countersign_store::Agent;
use countersign_types::{AgentId, Next, Reason, Tenant, Timestamp};
use serde_json::Value;

use crate::answer::explain_reason;
use crate::team::check_name;
use crate::tenant_state::TenantSnapshot;
use crate::{Caller, Error, Gate, Result, random};

const CHILD_RUN_LIFETIME: Duration = Duration::from_secs(60 * 60);
const TOKEN_PREFIX: &str = "csr_";

/// Whoever makes a call: an agent, or a child run that an agent started.
///
/// A child run has its own id and role. Its name and owner are those of the agent that it descends
/// from.
pub(crate) struct Actor {
    pub agent: Agent,
    pub child: Option<ChildLimits>,
}

/// What restricts an actor that is a child run.
pub(crate) struct ChildLimits {
    pub run: ChildRun,
    /// The other roles whose limits also apply to the run.
    limits: Vec<String>,
    /// The tools in the manifest that the run started with.
    tools: Vec<String>,
}

impl Actor {
    /// Returns this actor's call of `tool`, in the form that the policy evaluates.
    pub fn call<'a>(&'a self, tool: &'a str, args: &'a Value) -> Call<'a> {
        let Self { agent, child } = self;
        Call {
            agent: &agent.name,
            owner: agent.owner.as_deref(),
            limiting_roles: self.limits(),
            manifest: child.as_ref().map(|child| child.tools.as_slice()),
            on_behalf_of: child.as_ref().and_then(|child| child.run.on_behalf_of.as_deref()),
            ..Call::new(&agent.role, tool, args)
        }
    }

    fn limits(&self) -> &[String] {
        self.child.as_ref().map_or(&[], |child| &child.limits)
    }

    pub fn expires_at(&self) -> Timestamp {
        self.child.as_ref().map_or(Timestamp::MAX, |child| child.run.expires_at)
    }
}

impl Gate {
    /// Loads the agent or child run with this id. Returns `None` if it may no longer act under
    /// `snapshot`.
    pub(crate) async fn load_actor(
        &self,
        tenant: &Tenant,
        id: AgentId,
        snapshot: &TenantSnapshot,
    ) -> Result<Option<Actor>> {
        if let Some(agent) = self.store().load_agent(tenant, id).await? {
            return Ok(Some(Actor { agent, child: None }));
        }
        let manifest = self
            .store()
            .load_child_run(tenant, id)
            .await?
            .and_then(|signed| self.0.key.verify_manifest(signed));
        let Some(Manifest { role, tools, run: Some(run), .. }) = manifest else { return Ok(None) };
        let limits = (*snapshot.policy)
            .as_ref()
            .ok()
            .and_then(|policy| policy.limiting_roles(&role, &run.lineage).ok());
        let origin = self.store().load_agent(tenant, run.origin).await?;
        let is_valid = run.id == id && self.now() < run.expires_at;
        Ok(origin.zip(limits).filter(|_| is_valid).map(|(origin, limits)| {
            let tools = tools.into_iter().map(|tool| tool.name).collect();
            Actor {
                agent: Agent { id, role, ..origin },
                child: Some(ChildLimits { run, limits, tools }),
            }
        }))
    }

    /// Returns the operator as an actor who undoes `original`. The operator is limited to that
    /// action's role.
    pub(crate) async fn load_operator_for_undo(&self, original: &Action) -> Result<Actor> {
        let Envelope { tenant, agent_id, role, .. } = original.envelope();
        let id = AgentId(uuid::Uuid::nil());
        let owner = self
            .store()
            .load_agent(tenant, agent_id.unwrap_or(id))
            .await?
            .and_then(|agent| agent.owner);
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

    /// Returns the signed list of the caller's tools.
    pub async fn signed_manifest(&self, caller: &Caller) -> Result<SignedManifest> {
        Ok(self.0.key.sign_manifest(own_manifest(&self.refresh_caller(caller).await?)?))
    }

    /// Returns the MCP definitions of those of the caller's tools that the gate executes.
    pub async fn list_mcp_tools(&self, caller: &Caller) -> Result<Vec<Value>> {
        let caller = self.refresh_caller(caller).await?;
        let (policy, tools) = (policy_of(&caller)?, own_manifest(&caller)?.tools);
        let executed = tools.iter().filter(|tool| tool.gate_executes);
        Ok(executed
            .filter_map(|tool| Some(policy.tool(&tool.name)?.mcp_listing(&tool.name)))
            .collect())
    }

    /// Returns true if `tool` belongs to an upstream MCP server.
    pub fn is_upstream(&self, tool: &str) -> bool {
        tool.split_once('_').is_some_and(|(name, _)| self.0.connectors.upstreams.contains_key(name))
    }

    /// Starts a child run. The parent only requests a role: the gate checks it, and signs it into
    /// the run's manifest.
    pub async fn start_run(
        &self,
        caller: &Caller,
        request: &StartRunRequest,
    ) -> Result<StartRunResponse> {
        [&request.role]
            .into_iter()
            .chain(&request.on_behalf_of)
            .chain(&request.user_role)
            .try_for_each(|name| check_name(name))?;
        self.check_allowance(caller)?;
        let caller = self.refresh_caller(caller).await?;
        let Actor { agent, child } = &*caller.actor;
        let now = self.now();
        let parent = child.as_ref().map(|child| &child.run);
        let inherited = parent.and_then(|parent| parent.on_behalf_of.as_ref());
        if inherited.zip(request.on_behalf_of.as_ref()).is_some_and(|(before, now)| before != now) {
            return Err(Error::Invalid(
                "a child run must act for the same user as its parent".to_owned(),
            ));
        }
        let mut lineage = parent.map_or_else(Lineage::default, |parent| parent.lineage.clone());
        lineage.parents.push(agent.role.clone());
        lineage.user_roles.extend(request.user_role.clone());

        let frozen = caller.snapshot.find_freeze(&caller.actor, None);
        let frozen =
            frozen.map(|target| Denial::new(Reason::Frozen, format!("the freeze of {target}")));
        let limits =
            match frozen.map_or(policy_of(&caller)?.limiting_roles(&request.role, &lineage), Err) {
                Ok(limits) => limits,
                Err(denial) => return self.deny_run(&caller, request, denial).await,
            };
        let run = ChildRun {
            id: AgentId(random::id(now)),
            origin: parent.map_or(agent.id, |parent| parent.origin),
            lineage,
            on_behalf_of: inherited.or(request.on_behalf_of.as_ref()).cloned(),
            expires_at: caller.actor.expires_at().min(now + CHILD_RUN_LIFETIME),
        };
        let manifest = self.0.key.sign_manifest(Manifest {
            run: Some(run.clone()),
            ..build_manifest(&caller, &request.role, &limits)?
        });
        let token = format!("{TOKEN_PREFIX}{}", random::secret());
        let event = AuditEvent::RunStarted(RunStarted {
            parent: agent.id,
            manifest: Box::new(manifest.clone()),
        });
        let entry = LogEntry::for_event(&agent.tenant, now, &event, random::salt());
        self.store().add_child_run(&run, &manifest, sha256(&token), &entry).await?;
        let (role, expires_at) = (request.role.clone(), rfc3339(run.expires_at));
        Ok(StartRunResponse::Started {
            run: run.id,
            role,
            token,
            expires_at,
            manifest: Box::new(manifest),
        })
    }

    /// Logs that a child run was denied, and builds the response. The response does not reveal
    /// whether the role exists.
    async fn deny_run(
        &self,
        caller: &Caller,
        request: &StartRunRequest,
        denial: Denial,
    ) -> Result<StartRunResponse> {
        let parent = &caller.actor.agent;
        let request = RequestedRun {
            role: request.role.clone(),
            on_behalf_of: request.on_behalf_of.clone(),
            user_role: request.user_role.clone(),
        };
        let denied =
            RunDenied { parent: parent.into(), request, reason: denial.reason, why: denial.why };
        let event = match denied.reason {
            Reason::UnknownRole => AuditEvent::UnknownRole(UnknownRole::ChildRun(Box::new(denied))),
            _ => AuditEvent::RunDenied(denied),
        };
        let entry = self.new_entry(&parent.tenant, &event);
        self.count_against_allowance(caller, entry.payload.len());
        self.store().check_disk_space().await?;
        self.store().append_entry(&entry).await?;
        let reason =
            if denial.reason == Reason::Frozen { Reason::Frozen } else { Reason::ForbiddenRole };
        Ok(StartRunResponse::Denied { next: Next::Stop, reason, message: explain_reason(reason) })
    }
}

fn policy_of(caller: &Caller) -> Result<&Policy> {
    (*caller.snapshot.policy).as_ref().map_err(Error::internal)
}

/// Returns the caller's own manifest. A child run never gets more tools than it started with.
fn own_manifest(caller: &Caller) -> Result<Manifest> {
    let Actor { agent, child } = &*caller.actor;
    let mut manifest = build_manifest(caller, &agent.role, caller.actor.limits())?;
    if let Some(child) = child {
        manifest.tools.retain(|tool| child.tools.contains(&tool.name));
        manifest.run = Some(child.run.clone());
    }
    Ok(manifest)
}

fn build_manifest(caller: &Caller, role: &str, limits: &[String]) -> Result<Manifest> {
    let Agent { tenant, name, .. } = &caller.actor.agent;
    Ok(Manifest {
        tenant: tenant.clone(),
        agent: name.clone(),
        role: role.to_owned(),
        policy_version: caller.snapshot.policy_version,
        tools: policy_of(caller)?.manifest_tools(role, limits),
        run: None,
    })
}
