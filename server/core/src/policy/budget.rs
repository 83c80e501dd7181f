//! Budgets, which stop many small actions from adding up to a large one.

use std::time::Duration;

use countersign_types::Digest;
use serde_json::{Value, json};
use toml::Spanned;

use super::evaluate::Refusal;
use super::expression::{Expression, Variables, compile_call_expression};
use super::file::{BudgetFile, OverBudget, SpannedText, parse_duration};
use super::load::PolicyLoader;
use super::{BudgetEvidence, MeasuredCall, Policy, RuleId};
use crate::claim::Charge;
use crate::diagnostic::Diagnostic;
use crate::hash::{sha256, sha256_of_parts};
use crate::resource::{Glob, PatternMode};

/// Amounts are stored as whole millionths.
const MILLIONTHS_PER_UNIT: f64 = 1e6;
const MAX_AMOUNT: f64 = 1e12;

/// A compiled `[[budgets]]` entry.
#[derive(Debug)]
pub(super) struct Budget {
    /// A description of the budget, for messages to people.
    pub title: String,
    /// Whether a call that exceeds the budget is denied. Otherwise a person may approve it.
    pub is_hard: bool,
    /// The hash that identifies the budget's accounts. The amount spent so far survives any change
    /// of policy that leaves this hash the same.
    identity: Digest,
    tools: Vec<Glob>,
    roles: Option<Vec<String>>,
    sum: Option<Expression>,
    per: Option<Expression>,
    max: i64,
    window: Duration,
}

impl Budget {
    pub fn new(
        spanned: &Spanned<BudgetFile>,
        loader: &mut PolicyLoader<'_>,
    ) -> Result<Self, Diagnostic> {
        let BudgetFile { name, tools, roles, sum, per, max, window: span, over } =
            spanned.get_ref();
        if tools.is_empty() || roles.as_ref().is_some_and(Vec::is_empty) {
            return Err(Diagnostic::new(spanned.span(), "this budget has an empty list"));
        }
        let out_of_range =
            || Diagnostic::new(max.span(), "`max` is not a number from 0 to a trillion");
        let to_string = |text: &SpannedText| text.get_ref().clone();
        let names: Vec<_> = tools.iter().map(to_string).collect();
        let subject = match name {
            Some(name) => json!(name),
            None => json!([names, roles.iter().flatten().map(to_string).collect::<Vec<_>>()]),
        };
        let window = parse_duration(span)?;
        let identity = json!([
            subject,
            sum.as_ref().map(to_string),
            per.as_ref().map(to_string),
            window.as_secs()
        ]);
        let label = name.as_ref().map_or_else(
            || format!("for `{}`", names.join("`, `")),
            |budget_name| format!("`{budget_name}`"),
        );
        Ok(Self {
            title: format!("the budget {label}, of {max} in {span}"),
            is_hard: *over == OverBudget::Deny,
            identity: sha256(identity.to_string()),
            tools: loader.compile_tool_globs(tools, PatternMode::Restrict)?,
            roles: roles.as_ref().map(|roles| loader.resolve_roles(roles)).transpose()?,
            sum: sum.as_ref().map(compile_call_expression).transpose()?,
            per: per.as_ref().map(compile_call_expression).transpose()?,
            max: to_millionths(*max.get_ref()).ok_or_else(out_of_range)?,
            window,
        })
    }

    pub fn rule_id(&self) -> RuleId {
        RuleId::Budget(self.title.clone())
    }

    /// Returns whether calls of `tool` by `role` count towards this budget.
    pub fn applies_to(&self, role: &str, tool: &str) -> bool {
        self.tools.iter().any(|glob| glob.matches(tool))
            && self.roles.iter().all(|roles| roles.iter().any(|name| name == role))
    }

    /// Computes what one call takes from this budget, whose index in the policy is `budget_index`.
    fn charge(&self, budget_index: usize, variables: &Variables) -> Result<Charge, String> {
        let amount = self.sum.as_ref().map_or(Ok(1.into()), |sum| sum.evaluate(variables))?;
        let amount = amount
            .as_f64()
            .and_then(to_millionths)
            .ok_or("the value of `sum` is not a number from 0 to a trillion")?;
        // The value is normalised, so that a caller cannot get a second account by spelling an id
        // differently.
        let per = match self.per.as_ref().map(|per| per.evaluate(variables)).transpose()? {
            None => String::new(),
            Some(Value::String(text)) => text
                .trim()
                .parse::<i128>()
                .map_or_else(|_| text.trim().to_lowercase(), |id| id.to_string()),
            Some(Value::Number(number)) => number.as_i128().map_or_else(
                || number.as_f64().unwrap_or_default().to_string(),
                |id| id.to_string(),
            ),
            Some(_) => return Err("the value of `per` is neither a string nor a number".to_owned()),
        };
        let account = sha256_of_parts(&[&self.identity.0, per.as_bytes()]);
        Ok(Charge {
            budget_index,
            account,
            amount,
            max: self.max,
            window: self.window,
            is_hard: self.is_hard,
        })
    }
}

/// Converts `amount` to millionths, or returns `None` if it is out of range. A positive amount
/// never rounds down to zero.
fn to_millionths(amount: f64) -> Option<i64> {
    let least = i64::from(amount > 0.0);
    (0.0..=MAX_AMOUNT)
        .contains(&amount)
        .then(|| ((amount * MILLIONTHS_PER_UNIT).round() as i64).max(least))
}

impl Policy {
    /// Returns what the call takes from each budget that applies to it. Budgets that deny come
    /// first.
    pub(super) fn charges(&self, measured: MeasuredCall<'_>) -> Result<Vec<Charge>, Refusal> {
        let MeasuredCall { call, analysis, .. } = measured;
        let mut charges = Vec::new();
        for (index, budget) in self.budgets.iter().enumerate() {
            if analysis.roles.iter().any(|(role, _)| budget.applies_to(role, call.tool)) {
                let failed = |cause| {
                    Refusal::blocked(budget.rule_id(), format!("{} failed: {cause}", budget.title))
                };
                charges.push(budget.charge(index, &measured.caller_variables()).map_err(failed)?);
            }
        }
        charges.sort_by_key(|charge| !charge.is_hard);
        Ok(charges)
    }

    /// Returns the budget that has no room for `charges`, as far as `evidence` shows.
    pub(super) fn exceeded_budget(
        &self,
        charges: &[Charge],
        evidence: BudgetEvidence,
    ) -> Option<&Budget> {
        let index = match evidence {
            BudgetEvidence::Unspent => {
                charges.iter().find(|charge| charge.amount > charge.max)?.budget_index
            }
            BudgetEvidence::CheckedOnWrite => return None,
            BudgetEvidence::Exceeded(index) => index,
        };
        self.budgets.get(index)
    }
}
