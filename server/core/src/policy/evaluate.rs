//! The one function that decides a call. The live gate, `countersign check`, replay and the policy
//! editor's trial all use it.

use countersign_types::Reason;
use serde_json::Value;

use super::expression::Variables;
use super::{Call, CallAnalysis, CallFacts, Denial, Evidence, Policy, RuleId, Verdict};
use crate::claim::Charge;
use crate::resource::NormalizedPath;

/// The result of evaluating a call.
#[derive(Clone, Debug)]
pub struct Decision {
    pub verdict: Verdict,
    /// The rule that decided. If several rules ask for approval, this is the first of them.
    pub rule: RuleId,
    /// What the tool's `facts` and `title` gave, if it has them.
    pub facts: Option<CallFacts>,
    /// What the call takes from budgets if it is executed. Empty if it is denied or blocked.
    pub charges: Vec<Charge>,
}

/// The result of `Policy::evaluate_offline`.
#[derive(Debug)]
pub struct OfflineEvaluation<'a> {
    /// `None` if the call was denied before it could be analyzed.
    pub analysis: Option<CallAnalysis<'a>>,
    pub decision: Decision,
}

/// A call with everything that the policy's CEL expressions can see of it.
#[derive(Clone, Copy)]
pub struct MeasuredCall<'a> {
    pub call: &'a Call<'a>,
    pub analysis: &'a CallAnalysis<'a>,
    pub count: Option<u64>,
    pub facts: Option<&'a Value>,
}

/// A denial, with the rule that caused it.
pub(super) struct RuleDenial {
    pub rule: RuleId,
    pub denial: Denial,
}

/// A verdict that denies or blocks a call, with the rule that caused it.
#[derive(Clone)]
pub(super) struct Refusal {
    rule: RuleId,
    verdict: Verdict,
}

impl Policy {
    /// Decides an analyzed call. The result depends only on the arguments and the policy.
    ///
    /// The checks run in this order, and the first that refuses the call decides:
    ///
    /// 1. A role's lists deny it.
    /// 2. The tool's facts cannot be computed, which blocks it.
    /// 3. A route or a budget denies it.
    /// 4. The expression of a route or a budget fails, which blocks it.
    /// 5. Its class is `credential`, and no route lets people approve that.
    ///
    /// Otherwise the call needs approval if any rule asks for it, and is allowed if none does.
    pub fn evaluate(
        &self,
        call: &Call<'_>,
        analysis: &CallAnalysis<'_>,
        evidence: &Evidence,
    ) -> Decision {
        let causes = match self.check_roles(analysis) {
            Ok(causes) => causes,
            Err(denial) => return Refusal::from(denial).into(),
        };
        let computed = match compute_facts(call, analysis, evidence) {
            Ok(computed) => computed,
            Err(why) => return Refusal::blocked(RuleId::Facts, why).into(),
        };
        let facts = match &evidence.undo {
            Some(undo) => undo.facts.as_ref(),
            None => computed.as_ref().map(|computed| &computed.values),
        };
        let measured = MeasuredCall { call, analysis, count: evidence.count, facts };
        let mut decision = self.route(measured, evidence, causes).unwrap_or_else(Decision::from);
        if let (Verdict::NeedsApproval(request), Some(undo)) =
            (&mut decision.verdict, &evidence.undo)
        {
            request.add_requirements(undo.requirements.iter().cloned());
        }
        Decision { facts: computed, ..decision }
    }

    /// Analyzes and evaluates a call in one go, without looking at any disk or target.
    pub fn evaluate_offline(&self, call: &Call<'_>, evidence: &Evidence) -> OfflineEvaluation<'_> {
        match self.analyze(call) {
            Ok(analysis) => OfflineEvaluation {
                decision: self.evaluate(call, &analysis, evidence),
                analysis: Some(analysis),
            },
            Err(denial) => {
                let rule = match denial.reason {
                    Reason::InvalidArguments => RuleId::Arguments,
                    _ => RuleId::ToolAccess,
                };
                OfflineEvaluation { analysis: None, decision: Refusal::denied(rule, denial).into() }
            }
        }
    }
}

/// Computes the tool's facts and title. Returns `None` if the tool has none, if its lookup has not
/// been made, or if the call is an undo.
fn compute_facts(
    call: &Call<'_>,
    analysis: &CallAnalysis<'_>,
    evidence: &Evidence,
) -> Result<Option<CallFacts>, String> {
    let Some(rules) = analysis.tool.map(|tool| &tool.fact_rules) else { return Ok(None) };
    let lacks_lookup = rules.lookup_tool().is_some() && evidence.lookup.is_none();
    if rules.is_empty() || lacks_lookup || evidence.undo.is_some() {
        return Ok(None);
    }
    rules.compute(call.args, evidence.lookup.as_ref()).map(Some)
}

impl MeasuredCall<'_> {
    /// Returns the variables for a CEL expression about the call, as `role` makes it in `root`.
    pub(super) fn variables(&self, role: &str, root: &NormalizedPath) -> Variables {
        Variables::for_caller(role, self.call.agent, root)
            .with("args", Some(self.call.args))
            .with("count", self.count.map(Value::from).as_ref())
            .with("facts", self.facts)
    }

    /// Returns the variables for the caller's own role, in the call's root.
    pub(super) fn caller_variables(&self) -> Variables {
        self.variables(self.call.role, &self.analysis.dirs.root)
    }
}

impl Refusal {
    pub fn denied(rule: RuleId, denial: Denial) -> Self {
        Self { rule, verdict: Verdict::Denied(denial) }
    }

    /// Returns the refusal for a rule that could not be applied to the call.
    pub fn blocked(rule: RuleId, why: String) -> Self {
        Self { rule, verdict: Verdict::Blocked { reason: Reason::PolicyError, why } }
    }
}

impl From<Refusal> for Decision {
    fn from(Refusal { rule, verdict }: Refusal) -> Self {
        Self { verdict, rule, facts: None, charges: Vec::new() }
    }
}

impl From<RuleDenial> for Refusal {
    fn from(RuleDenial { rule, denial }: RuleDenial) -> Self {
        Self::denied(rule, denial)
    }
}
