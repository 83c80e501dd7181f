//! Loads whoever makes a call: an agent, a child run, or the operator.

use countersign_core::action::Action;
use countersign_core::envelope::Envelope;
use countersign_core::manifest::{ChildRun, Manifest};
use countersign_core::policy::Call;
use countersign_runtime::Result;
use countersign_store::Agent;
use countersign_types::{AgentId, Tenant, Timestamp};
use serde_json::Value;

use crate::callers::Callers;
use crate::tenants::TenantSnapshot;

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
    pub tools: Vec<String>,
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

    pub fn limits(&self) -> &[String] {
        self.child.as_ref().map_or(&[], |child| &child.limits)
    }

    pub fn expires_at(&self) -> Timestamp {
        self.child.as_ref().map_or(Timestamp::MAX, |child| child.run.expires_at)
    }
}

impl Callers {
    /// Loads the agent or child run with this id. Returns `None` if it may no longer act under
    /// `snapshot`.
    pub(crate) async fn load_actor(
        &self,
        tenant: &Tenant,
        id: AgentId,
        snapshot: &TenantSnapshot,
    ) -> Result<Option<Actor>> {
        if let Some(agent) = self.store.load_agent(tenant, id).await? {
            return Ok(Some(Actor { agent, child: None }));
        }
        let manifest = self
            .store
            .load_child_run(tenant, id)
            .await?
            .and_then(|signed| signed.verify(&self.key));
        let Some(Manifest { role, tools, run: Some(run), .. }) = manifest else { return Ok(None) };
        let limits = (*snapshot.policy)
            .as_ref()
            .ok()
            .and_then(|policy| policy.limiting_roles(&role, &run.lineage).ok());
        let origin = self.store.load_agent(tenant, run.origin).await?;
        let is_valid = run.id == id && self.clock.now() < run.expires_at;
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
            .store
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
}
