//! Judges a call and measures its change. A proposal and its recheck both come through here.

use countersign_core::envelope::Executor;
use countersign_core::policy::{Call, Denial, Policy, Reading, Verdict};
use countersign_types::{Class, Digest, Reason, Undo};

use crate::Gate;
use crate::authority::Authority;
use crate::connector::{Fault, Plan};

pub(super) struct Examined {
    pub verdict: Verdict,
    pub class: Option<Class>,
    pub executor: Executor,
    pub tool_hash: Option<Digest>,
    pub resources: Vec<String>,
    /// Present where a connector is ready to execute the call.
    pub plan: Option<Plan>,
}

impl Examined {
    fn unread(verdict: Verdict) -> Self {
        let executor = Executor::Caller;
        Self { verdict, class: None, executor, tool_hash: None, resources: Vec::new(), plan: None }
    }
}

impl Gate {
    pub(super) fn examine(&self, authority: &Authority, call: &Call<'_>) -> Examined {
        let policy = match &*authority.policy {
            Ok(policy) => policy,
            Err(why) => {
                return Examined::unread(Verdict::Blocked {
                    reason: Reason::PolicyError,
                    why: why.clone(),
                });
            }
        };
        let mut reading = match policy.read(call) {
            Ok(reading) => reading,
            Err(denial) => return Examined::unread(Verdict::Denied(denial)),
        };
        let resources = reading.resources();
        let executor = reading.tool.map_or(Executor::Caller, |tool| tool.executor.clone());
        let measured = match &executor {
            Executor::Connector(name) => {
                tokio::task::block_in_place(|| self.measure(name, policy, call, &mut reading))
                    .map(Some)
            }
            Executor::Caller | Executor::Gate => Ok(None),
        };
        let (verdict, plan) = match measured {
            Ok(plan) => (policy.decide(call, &reading, plan.as_ref().map(Plan::count)), plan),
            Err(verdict) => (verdict, None),
        };
        let tool_hash = reading.tool.map(|tool| tool.hash);
        Examined { verdict, class: Some(reading.class()), executor, tool_hash, resources, plan }
    }

    /// Each step is authorized before the next, so that no error tells of a forbidden target.
    fn measure(
        &self,
        connector: &str,
        policy: &Policy,
        call: &Call<'_>,
        reading: &mut Reading<'_>,
    ) -> Result<Plan, Verdict> {
        let refuse = |fault| match fault {
            Fault::Outside(path) => {
                let why = "the path leads out of the connector's root";
                let resource = Some(format!("path:{path}"));
                Verdict::Denied(Denial { resource, ..Denial::new(Reason::ForbiddenPath, why) })
            }
            Fault::Failed(why) => Verdict::Blocked { reason: Reason::PreviewFailed, why },
        };
        policy.authorize(reading).map_err(Verdict::Denied)?;
        let gone = || refuse(Fault::Failed("its connector is not configured".to_owned()));
        let connector = self.0.connectors.get(connector).ok_or_else(gone)?;
        let target = connector.locate(call.tool, call.args).map_err(refuse)?;
        let (access, paths) = target.reach();
        reading.also_touches(paths, access);
        policy.authorize(reading).map_err(Verdict::Denied)?;

        let plan = target.measure().map_err(refuse)?;
        if plan.preview.as_ref().is_some_and(|preview| preview.undo != Undo::Kept) {
            reading.raise(Class::IrreversibleWrite);
        }
        Ok(plan)
    }
}
