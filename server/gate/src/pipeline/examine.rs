//! Judges a call and measures its change. A proposal and its recheck both come through here.

use countersign_core::action::Action;
use countersign_core::claim::{Charge, Hold};
use countersign_core::envelope::Executor;
use countersign_core::grant::Terms;
use countersign_core::policy::{Call, Policy, Tool, Verdict};
use countersign_core::resource::Findings;
use countersign_types::{ActionId, Brief, Class, Digest, Opinion, Reason, Tenant, Undo};
use serde_json::Value;

use super::Permit;
use super::validate::{self, Scrutiny};
use crate::Gate;
use crate::authority::Authority;
use crate::connector::{Connector, Execution, Fault, Order, Outcome, Plan, Relay};

/// A result any larger could not be read on a card, and is logged with every call.
const MAX_LOOKUP_BYTES: usize = 256 << 10;

/// What comes with a call besides its arguments.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    /// What the caller found on its own disk.
    pub found: Option<&'a Findings>,
    pub relay: &'a Relay,
    pub sealed: Option<&'a Action>,
    pub go_ahead: Option<ActionId>,
    /// The action to reverse. It is its call that is judged, so `call` has its arguments.
    pub undoes: Option<&'a Action>,
    /// The caller cannot keep what it would overwrite.
    pub lacks_undo: bool,
    pub overspent: Option<usize>,
    /// The agent has said what change it expects.
    pub has_expectation: bool,
    /// An identical action that succeeded, of which the call may or may not be a retry.
    pub repeats: Option<ActionId>,
}

pub(super) struct Examined {
    pub verdict: Verdict,
    pub class: Option<Class>,
    pub executor: Executor,
    pub tool_hash: Option<Digest>,
    pub resources: Vec<String>,
    /// Present where a connector is ready to execute the call.
    pub plan: Option<Plan>,
    pub title: Option<String>,
    pub brief: Option<Brief>,
    pub holds: Vec<Hold>,
    pub charges: Vec<Charge>,
    /// What may be granted with its approval.
    pub terms: Option<Terms>,
    /// The grants that allow it.
    pub grants: Vec<ActionId>,
    pub granted_by: Vec<String>,
    /// Present where it has validators.
    pub scrutiny: Option<Box<Scrutiny>>,
}

impl Examined {
    pub fn unread(verdict: Verdict) -> Self {
        Self {
            verdict,
            class: None,
            executor: Executor::Caller,
            tool_hash: None,
            resources: Vec::new(),
            plan: None,
            title: None,
            brief: None,
            holds: Vec::new(),
            charges: Vec::new(),
            terms: None,
            grants: Vec::new(),
            granted_by: Vec::new(),
            scrutiny: None,
        }
    }
}

fn blocked(reason: Reason) -> impl Fn(String) -> Verdict {
    move |why| Verdict::Blocked { reason, why }
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied(denial) => Self::Denied(denial),
            Fault::Moved(why) => blocked(Reason::TargetChanged)(why),
            Fault::Failed(why) => blocked(Reason::PreviewFailed)(why),
        }
    }
}

impl Gate {
    pub(super) async fn examine(
        &self,
        authority: &Authority,
        call: &Call<'_>,
        context: Context<'_>,
    ) -> Examined {
        let policy = match &*authority.policy {
            Ok(policy) => policy,
            Err(why) => return Examined::unread(blocked(Reason::PolicyError)(why.clone())),
        };
        let mut reading = match policy.read(call) {
            Ok(reading) => reading,
            Err(denial) => return Examined::unread(Verdict::Denied(denial)),
        };
        let mut examined = Examined {
            executor: reading.tool.map_or(Executor::Caller, |tool| tool.executor.clone()),
            tool_hash: reading.tool.map(|tool| tool.hash),
            resources: reading.resources(),
            ..Examined::unread(blocked(Reason::PolicyError)(String::new()))
        };
        if let Some(found) = context.found.filter(|_| examined.executor == Executor::Caller) {
            reading.take_in(found);
        }
        reading.overspent = context.overspent;
        if context.lacks_undo || context.undoes.is_some() {
            reading.raise(Class::IrreversibleWrite);
        }
        reading.insists = call.editor.map(|editor| format!("{editor} edited its arguments"));
        if context.repeats.is_some() {
            reading.insists = Some(super::repeat::MAY_BE_A_RETRY.to_owned());
        }
        if context.sealed.is_some_and(|it| it.proposal.opinion() != Opinion::Pass) {
            reading.insists = Some(validate::NOT_PASSED.to_owned());
        }
        if let Some(original) = context.undoes {
            // The same name may since have come to mean another target.
            if original.envelope().tool_hash != examined.tool_hash {
                return Examined::unread(blocked(Reason::ToolChanged)(format!(
                    "`{}` has changed since",
                    call.tool
                )));
            }
            reading.facts =
                original.brief().and_then(|brief| serde_json::from_str(&brief.facts).ok());
            (reading.is_undo, reading.insists) =
                (true, Some("an undo always needs a person".to_owned()));
        }
        let needs_a_look =
            |tool: &&Tool| tool.executor != Executor::Caller || !tool.briefing.is_empty();
        let mut failure = None;
        if let Some(tool) = reading.tool.filter(needs_a_look) {
            let Context { relay, sealed, go_ahead, .. } = context;
            let mut order = Order {
                call: *call,
                tool,
                sealed,
                go_ahead,
                relay,
                tenant: &authority.tenant,
                store: self.store(),
                cipher: &self.vault().cipher,
                reading,
                policy: Some(policy),
            };
            failure = Box::pin(self.measure(&mut order, context.undoes, &mut examined)).await.err();
            reading = order.reading;
        }
        let mut verdict = failure.unwrap_or_else(|| policy.decide(call, &reading));
        // The original may have reached more than its arguments name, through a link or in a folder.
        if let (Verdict::Ask(ask), Some(original)) = (&mut verdict, context.undoes)
            && original.envelope().policy_version == authority.policy_version
        {
            ask.require(original.proposal.quotas.iter().cloned());
        }
        // A go-ahead changes nothing, so it holds no record, spends no budget and needs no validator.
        let is_go_ahead = examined.plan.as_ref().is_some_and(Plan::asks_for_go_ahead);
        if matches!(verdict, Verdict::Allowed { .. } | Verdict::Ask(_)) && !is_go_ahead {
            let connector =
                call.tool.split_once('_').filter(|_| examined.plan.is_some()).map_or("", |it| it.0);
            examined.holds = reading.holds(connector);
            examined.holds.extend(examined.plan.iter_mut().flat_map(|plan| plan.holds.drain(..)));
            examined.charges = policy.charges(call, &reading).unwrap_or_default();
            if context.sealed.is_none() && context.undoes.is_none() {
                examined.scrutiny = Scrutiny::of(
                    policy,
                    (call, &mut reading),
                    &verdict,
                    examined.plan.as_ref(),
                    context.has_expectation,
                );
            }
        }
        Examined { verdict, class: Some(reading.class()), ..examined }
    }

    /// Each step is authorized before the next, so that no error tells of a forbidden target.
    async fn measure(
        &self,
        order: &mut Order<'_>,
        undoes: Option<&Action>,
        examined: &mut Examined,
    ) -> Result<(), Verdict> {
        order.reaches(|_| ())?;
        let mut plan = None;
        if let Executor::Connector(name) = &order.tool.executor {
            let connector = self.connector(name)?;
            let plan = plan.insert(match undoes {
                Some(original) => {
                    connector.compensate(order, &self.past(original, order.call.args)).await?
                }
                None => connector.preview(order).await?,
            });
            if plan.preview.as_ref().is_some_and(|preview| preview.undo == Undo::TooLarge) {
                order.reading.raise(Class::IrreversibleWrite);
            }
            let changes_nothing = order.reading.class() == Class::Read;
            order.reading.count =
                plan.count().or(order.reading.count).or(changes_nothing.then_some(0));
        }
        let briefing = &order.tool.briefing;
        if let Some(policy) = order.policy.filter(|_| !briefing.is_empty() && undoes.is_none()) {
            let mut lookup = None;
            if let Some((name, args)) =
                briefing.lookup(order.call.args).map_err(blocked(Reason::PolicyError))?
            {
                let call = Call { tool: name, args: &args, ..order.call };
                lookup = Some((name, self.look_up(order.tenant, policy, &call).await?));
            }
            let brief = briefing.brief(order.call.args, lookup.as_ref().map(|(_, result)| result));
            let brief = brief.map_err(blocked(Reason::PolicyError))?;
            let facts = order.reading.facts.insert(brief.facts.into()).to_string();
            let lookup = lookup.map(|(name, result)| (name.to_owned(), result.to_string()));
            (examined.title, examined.brief) = (brief.title, Some(Brief { facts, lookup }));
        }
        examined.plan = plan;
        Ok(())
    }

    /// The agent may not have the lookup's tool, so it is told nothing of what that said.
    async fn look_up(
        &self,
        tenant: &Tenant,
        policy: &Policy,
        call: &Call<'_>,
    ) -> Result<Value, Fault> {
        let failed = |what: &str| Fault::Failed(format!("the gate's look at its target {what}"));
        let reading = policy.read_lookup(call).map_err(|_| failed("could not be made"))?;
        let (Some(tool), Some(permit)) = (reading.tool, Permit::for_lookup(&reading)) else {
            return Err(failed("would do more than read"));
        };
        let Executor::Connector(name) = &tool.executor else {
            return Err(failed("has no connector"));
        };
        let (connector, relay) = (self.connector(name)?, &Relay::default());
        let mut order = Order {
            call: *call,
            tool,
            sealed: None,
            go_ahead: None,
            relay,
            tenant,
            store: self.store(),
            cipher: &self.vault().cipher,
            reading,
            policy: None,
        };
        let plan = connector.preview(&mut order).await.map_err(|_| failed("could not be made"))?;
        let (execution, _) = Execution::new(permit, None, None);
        match (plan.effect)(execution).await {
            Outcome::Succeeded(result) if result.get().len() > MAX_LOOKUP_BYTES => {
                Err(failed("gave more than 256 KiB"))
            }
            Outcome::Succeeded(result) => serde_json::from_str(result.get())
                .map(|result| connector.as_lookup(result))
                .map_err(|_| failed("cannot be read")),
            _ => Err(failed("failed; check that the target exists")),
        }
    }

    fn connector(&self, name: &str) -> Result<&dyn Connector, Fault> {
        let gone = || Fault::Failed("its connector is not configured".to_owned());
        self.0.connectors.all.get(name).map(AsRef::as_ref).ok_or_else(gone)
    }
}
