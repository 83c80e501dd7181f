//! Budgets, so that many small actions cannot add up to a large one.

use std::time::Duration;

use countersign_types::Digest;
use serde_json::{Value, json};
use toml::Spanned;

use super::expression::{Expression, Variables};
use super::file::{BudgetFile, Over, Text};
use super::load::Loader;
use super::route::{condition, window};
use super::{Call, Policy, Reading};
use crate::claim::Charge;
use crate::hash::{sha256, sha256_of_parts};
use crate::mistake::Mistake;
use crate::resource::{Glob, Stance};

const UNITS: f64 = 1e6;
const LARGEST: f64 = 1e12;

#[derive(Debug)]
pub(super) struct Budget {
    /// For people.
    pub title: String,
    pub is_hard: bool,
    /// What has been spent outlives a change of policy that leaves this the same.
    identity: Digest,
    tools: Vec<Glob>,
    roles: Option<Vec<String>>,
    sum: Option<Expression>,
    per: Option<Expression>,
    max: i64,
    window: Duration,
}

impl Budget {
    pub fn new(written: &Spanned<BudgetFile>, loader: &mut Loader<'_>) -> Result<Self, Mistake> {
        let BudgetFile { name, tools, roles, sum, per, max, window: span, over } =
            written.get_ref();
        if tools.is_empty() || roles.as_ref().is_some_and(Vec::is_empty) {
            return Err(Mistake::new(written.span(), "this budget has an empty list"));
        }
        let out_of_range =
            || Mistake::new(max.span(), "`max` is not a number from 0 to a trillion");
        let plain = |text: &Text| text.get_ref().clone();
        let names: Vec<_> = tools.iter().map(plain).collect();
        let reach = match name {
            Some(name) => json!(name),
            None => json!([names, roles.iter().flatten().map(plain).collect::<Vec<_>>()]),
        };
        let window = window(span)?;
        let identity =
            json!([reach, sum.as_ref().map(plain), per.as_ref().map(plain), window.as_secs()]);
        let named = name
            .as_ref()
            .map_or_else(|| format!("for `{}`", names.join("`, `")), |it| format!("`{it}`"));
        Ok(Self {
            title: format!("the budget {named}, of {max} in {span}"),
            is_hard: *over == Over::Deny,
            identity: sha256(identity.to_string()),
            tools: loader.tool_globs(tools, Stance::Restrict)?,
            roles: roles.as_ref().map(|roles| loader.roles(roles)).transpose()?,
            sum: sum.as_ref().map(condition).transpose()?,
            per: per.as_ref().map(condition).transpose()?,
            max: units(*max.get_ref()).ok_or_else(out_of_range)?,
            window,
        })
    }

    pub fn counts(&self, role: &str, tool: &str) -> bool {
        self.tools.iter().any(|glob| glob.matches(tool))
            && self.roles.iter().all(|it| it.iter().any(|name| name == role))
    }

    fn charge(&self, budget: usize, variables: &Variables) -> Result<Charge, String> {
        let amount = self.sum.as_ref().map_or(Ok(1.into()), |sum| sum.value(variables))?;
        let amount = amount
            .as_f64()
            .and_then(units)
            .ok_or("its sum is not a number from 0 to a trillion")?;
        // A caller must not get a second account by spelling an id another way.
        let per = match self.per.as_ref().map(|per| per.value(variables)).transpose()? {
            None => String::new(),
            Some(Value::String(text)) => text
                .trim()
                .parse::<i128>()
                .map_or_else(|_| text.trim().to_lowercase(), |it| it.to_string()),
            Some(Value::Number(number)) => number.as_i128().map_or_else(
                || number.as_f64().unwrap_or_default().to_string(),
                |it| it.to_string(),
            ),
            Some(_) => return Err("its `per` is neither a string nor a number".to_owned()),
        };
        let account = sha256_of_parts(&[&self.identity.0, per.as_bytes()]);
        Ok(Charge {
            budget,
            account,
            amount,
            max: self.max,
            window: self.window,
            is_hard: self.is_hard,
        })
    }
}

/// No amount above nothing is free.
fn units(amount: f64) -> Option<i64> {
    let least = i64::from(amount > 0.0);
    (0.0..=LARGEST).contains(&amount).then(|| ((amount * UNITS).round() as i64).max(least))
}

impl Policy {
    /// What the call takes from each budget that is about it, those that deny first.
    pub fn charges(&self, call: &Call<'_>, reading: &Reading<'_>) -> Result<Vec<Charge>, String> {
        let mut charges = Vec::new();
        for (index, budget) in self.budgets.iter().enumerate().filter(|_| !reading.is_undo) {
            if reading.roles.iter().any(|(role, _)| budget.counts(role, call.tool)) {
                let charge =
                    budget.charge(index, &reading.variables(call, call.role, &reading.place.root));
                charges.push(charge.map_err(|cause| format!("{} failed: {cause}", budget.title))?);
            }
        }
        charges.sort_by_key(|charge| !charge.is_hard);
        Ok(charges)
    }
}
