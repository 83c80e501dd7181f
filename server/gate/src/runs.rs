//! Starts child runs, and builds manifests. A manifest is the signed list of the tools that an
//! agent or a child run may use.

use std::sync::Arc;
use std::time::Duration;

use countersign_connectors::Connectors;
use countersign_core::describe;
use countersign_core::event::{AuditEvent, RequestedRun, RunDenied, RunStarted, UnknownRole};
use countersign_core::hash::sha256;
use countersign_core::key::GateKey;
use countersign_core::log::{LogEntry, rfc3339};
use countersign_core::manifest::{ChildRun, Manifest, SignedManifest};
use countersign_core::policy::{Denial, Lineage, Policy};
use countersign_identity::check_name;
use countersign_protocol::{StartRunRequest, StartRunResponse};
use countersign_runtime::{Clock, Error, LogWriter, Result, random};
use countersign_store::{Agent, Store};
use countersign_types::{AgentId, Next, Reason, ToolName};
use serde_json::Value;

use crate::Caller;
use crate::callers::{Actor, Callers};

const CHILD_RUN_LIFETIME: Duration = Duration::from_secs(60 * 60);
const TOKEN_PREFIX: &str = "csr_";

/// Starts child runs, and lists the tools that a caller may use.
pub struct Runs {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) key: Arc<GateKey>,
    pub(crate) log: LogWriter,
    pub(crate) connectors: Arc<Connectors>,
    pub(crate) callers: Arc<Callers>,
}

impl Runs {
    /// Returns the signed list of the caller's tools.
    pub async fn signed_manifest(&self, caller: &Caller) -> Result<SignedManifest> {
        Ok(own_manifest(&self.callers.refresh_caller(caller).await?)?.sign(&self.key))
    }

    /// Returns the MCP definitions of those of the caller's tools that the gate executes.
    pub async fn list_mcp_tools(&self, caller: &Caller) -> Result<Vec<Value>> {
        let caller = self.callers.refresh_caller(caller).await?;
        let policy = policy_of(&caller)?;
        let tools = own_manifest(&caller)?.tools;
        let executed = tools.iter().filter(|tool| tool.gate_executes);
        Ok(executed
            .filter_map(|tool| Some(policy.tool(&tool.name)?.mcp_listing(&tool.name)))
            .collect())
    }

    /// Returns true if `tool` belongs to an upstream MCP server.
    pub fn is_upstream(&self, tool: &str) -> bool {
        ToolName::split(tool).is_some_and(|(name, _)| self.connectors.upstreams.contains_key(name))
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
        self.callers.check_allowance(caller)?;
        let caller = self.callers.refresh_caller(caller).await?;
        let Actor { agent, child } = &*caller.actor;
        let now = self.clock.now();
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
        let manifest =
            Manifest { run: Some(run.clone()), ..build_manifest(&caller, &request.role, &limits)? }
                .sign(&self.key);
        let token = format!("{TOKEN_PREFIX}{}", random::secret());
        let event = AuditEvent::RunStarted(RunStarted {
            parent: agent.id,
            manifest: Box::new(manifest.clone()),
        });
        let entry = LogEntry::for_event(&agent.tenant, now, &event, random::salt());
        self.store.add_child_run(&run, &manifest, sha256(&token), &entry).await?;
        let role = request.role.clone();
        let expires_at = rfc3339(run.expires_at);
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
        let entry = self.log.entry(&parent.tenant, &event);
        self.callers.count_against_allowance(caller, entry.payload.len());
        self.store.check_disk_space().await?;
        self.store.append_entry(&entry).await?;
        let reason =
            if denial.reason == Reason::Frozen { Reason::Frozen } else { Reason::ForbiddenRole };
        Ok(StartRunResponse::Denied { next: Next::Stop, reason, message: describe::reason(reason) })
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
