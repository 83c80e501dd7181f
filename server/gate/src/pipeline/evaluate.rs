//! Evaluates a call against the policy, and measures what it would change. Both a proposal and its
//! recheck use this module.

use countersign_connectors::{
    Connector, ConnectorError, ExecutionContext, Outcome, Plan, PreviewContext, ProgressRelay,
};
use countersign_core::action::Action;
use countersign_core::claim::{Charge, Hold};
use countersign_core::envelope::Executor;
use countersign_core::policy::{
    BudgetEvidence, Call, CallFacts, Decision, Evidence, MeasuredCall, Policy, RuleId, Tool,
    UndoEvidence, Verdict,
};
use countersign_core::resource::Findings;
use countersign_types::{
    ActionId, Class, Digest, Reason, ResourceName, Tenant, ToolFacts, UndoSupport, ValidatorVerdict,
};
use serde_json::Value;

use super::Permit;
use super::validate::{self, ValidationPlan};
use crate::pipeline::Pipeline;
use crate::tenants::TenantSnapshot;

/// The largest result that a lookup may return. A larger one could not be read on a card, and the
/// result is logged with every call.
const MAX_LOOKUP_BYTES: usize = 256 << 10;

/// What an evaluation needs to know besides the call itself.
#[derive(Clone, Copy)]
pub(super) struct EvaluationContext<'a> {
    /// What the caller found on its own disk.
    pub found: Option<&'a Findings>,
    pub relay: &'a ProgressRelay,
    /// The approved action, if this evaluation is its recheck.
    pub sealed: Option<&'a Action>,
    /// The go-ahead that allows this call's preview to run.
    pub go_ahead: Option<ActionId>,
    /// The action to undo. The policy evaluates that action's call, so the call has its arguments.
    pub undoes: Option<&'a Action>,
    /// True if the caller cannot keep what the call would overwrite.
    pub lacks_undo: bool,
    /// The index of a budget that the call has turned out to exceed.
    pub exceeded_budget: Option<usize>,
    /// True if the agent has said which change it expects.
    pub has_expectation: bool,
    /// An identical action that succeeded, if the gate cannot tell whether this call is a retry of
    /// it.
    pub repeats: Option<ActionId>,
}

impl EvaluationContext<'_> {
    /// Returns the evidence that the gate has about `call` before it measures anything.
    fn initial_evidence(&self, call: &Call<'_>, policy_version: i64) -> Evidence {
        let failed_validation = self.sealed.is_some_and(|action| {
            action.proposal.worst_validator_verdict() != ValidatorVerdict::Pass
        });
        let forced_approval_reason = if self.undoes.is_some() {
            Some("an undo always needs a person".to_owned())
        } else if failed_validation {
            Some(validate::NOT_PASSED.to_owned())
        } else if self.repeats.is_some() {
            Some(super::target_state::MAY_BE_A_RETRY.to_owned())
        } else {
            call.editor.map(|editor| format!("{editor} edited its arguments"))
        };
        Evidence {
            budgets: self
                .exceeded_budget
                .map_or(BudgetEvidence::CheckedOnWrite, BudgetEvidence::Exceeded),
            forced_approval_reason,
            undo: self.undoes.map(|original| UndoEvidence::new(original, policy_version)),
            ..Evidence::default()
        }
    }
}

/// The verdict on a call, with everything that was measured to reach it.
pub(super) struct Evaluation {
    pub verdict: Verdict,
    pub class: Option<Class>,
    pub executor: Executor,
    pub tool_hash: Option<Digest>,
    pub resources: Vec<ResourceName>,
    /// The plan that executes the call, if a connector executes it.
    pub plan: Option<Plan>,
    pub title: Option<String>,
    pub brief: Option<ToolFacts>,
    pub holds: Vec<Hold>,
    pub charges: Vec<Charge>,
    /// The validation that the call needs, if any.
    pub validation_plan: Option<Box<ValidationPlan>>,
}

impl Evaluation {
    /// Returns an evaluation that has only a verdict, for a call that was refused before it was
    /// measured.
    pub fn refused(verdict: Verdict) -> Self {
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
            validation_plan: None,
        }
    }
}

fn blocked(reason: Reason) -> impl Fn(String) -> Verdict {
    move |why| Verdict::Blocked { reason, why }
}

impl Pipeline {
    /// Analyzes a call, gathers the evidence about it, and has the policy decide. Records nothing.
    pub(super) async fn evaluate(
        &self,
        snapshot: &TenantSnapshot,
        call: &Call<'_>,
        context: EvaluationContext<'_>,
    ) -> Evaluation {
        let policy = match &*snapshot.policy {
            Ok(policy) => policy,
            Err(why) => return Evaluation::refused(blocked(Reason::PolicyError)(why.clone())),
        };
        let mut analysis = match policy.analyze(call) {
            Ok(analysis) => analysis,
            Err(denial) => return Evaluation::refused(Verdict::Denied(denial)),
        };
        let executor = analysis.tool.map_or(Executor::Caller, |tool| tool.executor.clone());
        let tool_hash = analysis.tool.map(|tool| tool.hash);
        let resources = analysis.resources();
        // The tool's name may now refer to a different target.
        if context.undoes.is_some_and(|original| original.envelope().tool_hash != tool_hash) {
            let why = format!("`{}` has changed since the original action ran", call.tool);
            return Evaluation::refused(blocked(Reason::ToolChanged)(why));
        }
        if let Some(found) = context.found.filter(|_| executor == Executor::Caller) {
            analysis.apply_findings(found);
        }
        if context.lacks_undo || context.undoes.is_some() {
            analysis.raise_class(Class::IrreversibleWrite);
        }

        let mut evidence = context.initial_evidence(call, snapshot.policy_version);
        let mut measurement = Ok(None);
        let needs_measuring =
            |tool: &&Tool| tool.executor != Executor::Caller || !tool.fact_rules.is_empty();
        if let Some(tool) = analysis.tool.filter(needs_measuring) {
            let EvaluationContext { relay, sealed, go_ahead, .. } = context;
            let mut preview_context = PreviewContext {
                call: *call,
                tool,
                approved: sealed,
                go_ahead,
                relay,
                tenant: &snapshot.tenant,
                storage: &self.connector_storage,
                analysis,
                evidence,
                policy: Some(policy),
            };
            measurement = Box::pin(self.measure(&mut preview_context, context.undoes)).await;
            (analysis, evidence) = (preview_context.analysis, preview_context.evidence);
        }
        let class = Some(analysis.class());
        let unmeasured = |verdict| Evaluation {
            class,
            executor,
            tool_hash,
            resources,
            ..Evaluation::refused(verdict)
        };
        let mut plan = match measurement {
            Ok(plan) => plan,
            Err(verdict) => return unmeasured(verdict),
        };

        let Decision { verdict, rule, facts, charges } =
            policy.evaluate(call, &analysis, &evidence);
        if rule == RuleId::Facts {
            return unmeasured(verdict);
        }
        let mut evaluation = unmeasured(verdict);
        // A go-ahead changes nothing, so it holds no record, uses no budget and needs no validator.
        let is_go_ahead = plan.as_ref().is_some_and(Plan::asks_for_go_ahead);
        let may_run =
            matches!(evaluation.verdict, Verdict::Allowed { .. } | Verdict::NeedsApproval(_));
        if may_run && !is_go_ahead {
            let connector = match &evaluation.executor {
                Executor::Connector(name) => name.as_str(),
                Executor::Caller | Executor::Gate => "",
            };
            evaluation.holds = analysis.holds(connector);
            evaluation.holds.extend(plan.iter_mut().flat_map(|plan| plan.holds.drain(..)));
            evaluation.charges = charges;
            if context.sealed.is_none() && context.undoes.is_none() {
                let facts = facts.as_ref().map(|facts| &facts.values);
                let measured =
                    MeasuredCall { call, analysis: &analysis, count: evidence.count, facts };
                evaluation.validation_plan = ValidationPlan::for_call(
                    policy,
                    measured,
                    &evidence,
                    &evaluation.verdict,
                    plan.as_ref(),
                    context.has_expectation,
                );
            }
        }
        if let Some(CallFacts { values, title }) = facts {
            let lookup_tool = analysis.tool.and_then(|tool| tool.fact_rules.lookup_tool());
            let lookup = lookup_tool.zip(evidence.lookup);
            let lookup = lookup.map(|(tool, result)| (tool.to_owned(), result.to_string()));
            evaluation.title = title;
            evaluation.brief = Some(ToolFacts { facts: values.to_string(), lookup });
        }
        Evaluation { plan, ..evaluation }
    }

    /// Has the connector preview the call, and then runs the tool's lookup. Adds what they find to
    /// `context`, and returns the connector's plan.
    ///
    /// Each stage is authorized before the next one starts, so that no error message reveals
    /// anything about a forbidden target.
    async fn measure(
        &self,
        context: &mut PreviewContext<'_>,
        undoes: Option<&Action>,
    ) -> Result<Option<Plan>, Verdict> {
        context.authorize_resources(|_| ())?;
        let mut plan = None;
        if let Executor::Connector(name) = &context.tool.executor {
            let connector = self.connector(name)?;
            let plan = plan.insert(match undoes {
                Some(original) => {
                    connector
                        .preview_undo(context, &self.executed_action(original, context.call.args))
                        .await?
                }
                None => connector.preview(context).await?,
            });
            if plan.preview.as_ref().is_some_and(|preview| preview.undo == UndoSupport::TooLarge) {
                context.analysis.raise_class(Class::IrreversibleWrite);
            }
            let changes_nothing = context.analysis.class() == Class::Read;
            context.evidence.count =
                plan.count().or(context.evidence.count).or(changes_nothing.then_some(0));
        }
        if let Some(policy) = context.policy.filter(|_| undoes.is_none()) {
            let lookup_call = context.tool.fact_rules.lookup_call(context.call.args);
            if let Some((tool, args)) = lookup_call.map_err(blocked(Reason::PolicyError))? {
                let call = Call { tool, args: &args, ..context.call };
                context.evidence.lookup =
                    Some(self.run_lookup(context.tenant, policy, &call).await?);
            }
        }
        Ok(plan)
    }

    /// Runs the read-only call that the policy defines as a tool's lookup, and returns its result.
    ///
    /// The agent may not be allowed to use the lookup's tool, so errors contain nothing that the
    /// tool returned.
    async fn run_lookup(
        &self,
        tenant: &Tenant,
        policy: &Policy,
        call: &Call<'_>,
    ) -> Result<Value, ConnectorError> {
        let failed =
            |what: &str| ConnectorError::Failed(format!("the gate's lookup of the target {what}"));
        let analysis = policy.analyze_lookup(call).map_err(|_| failed("could not be made"))?;
        let (Some(tool), Some(permit)) = (analysis.tool, Permit::for_lookup(&analysis)) else {
            return Err(failed("would do more than read"));
        };
        let Executor::Connector(name) = &tool.executor else {
            return Err(failed("has no connector"));
        };
        let connector = self.connector(name)?;
        let relay = &ProgressRelay::default();
        let mut context = PreviewContext {
            call: *call,
            tool,
            approved: None,
            go_ahead: None,
            relay,
            tenant,
            storage: &self.connector_storage,
            analysis,
            evidence: Evidence::default(),
            policy: None,
        };
        let plan =
            connector.preview(&mut context).await.map_err(|_| failed("could not be made"))?;
        let (execution, _) = ExecutionContext::new(permit, None, None);
        match (plan.effect)(execution).await {
            Outcome::Succeeded(result) if result.get().len() > MAX_LOOKUP_BYTES => {
                Err(failed("returned more than 256 KiB"))
            }
            Outcome::Succeeded(result) => serde_json::from_str(result.get())
                .map(|result| connector.lookup_value(result))
                .map_err(|_| failed("returned a result that cannot be read")),
            _ => Err(failed("failed; check that the target exists")),
        }
    }

    fn connector(&self, name: &str) -> Result<&dyn Connector, ConnectorError> {
        let not_configured =
            || ConnectorError::Failed("the tool's connector is not configured".to_owned());
        self.connectors.all.get(name).map(AsRef::as_ref).ok_or_else(not_configured)
    }
}
