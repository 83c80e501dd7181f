//! The policy: its format, and the evaluation of a call under it.
//!
//! Evaluation has three stages. `analysis` finds what a call touches and its class, `authorize`
//! checks that against the roles' lists, and `routing` applies the routes and gives the verdict.

mod allow_edit;
mod analysis;
mod authorize;
mod budget;
mod expression;
mod facts;
mod file;
mod file_edit;
mod forbidden_content;
pub mod form;
mod handoff;
mod lineage;
mod lint;
mod load;
mod matrix;
mod platform;
mod probe;
mod protection;
mod role;
mod route;
mod routing;
mod schema;
mod scopes;
mod tool;
mod validator;
mod value_types;
mod verdict;
mod weakness;
mod widening;

use std::collections::{BTreeMap, HashMap};

use countersign_types::{Class, Reason};
use serde_json::Value;

pub use self::allow_edit::{can_allow, edit_to_allow};
pub use self::analysis::{Call, CallAnalysis};
pub use self::facts::{CallFacts, FactRules};
pub use self::file_edit::FileEdit;
pub use self::handoff::Handoff;
pub use self::lineage::Lineage;
pub use self::platform::{BuiltInTool, ConnectorInfo, ConnectorTools, Platform, ToolDefinitions};
pub use self::probe::Probe;
use self::role::Role;
use self::route::Route;
pub use self::route::parse_approver;
pub use self::schema::check_schema;
use self::scopes::ScopeSettings;
pub use self::tool::{NOTE_KEY, Tool};
pub use self::validator::{
    EXPECTED_VALIDATOR, RequiredValidator, SCHEMA_VALIDATOR, check_expectation,
};
pub use self::verdict::{ApprovalRequest, Denial, Verdict};
pub use self::weakness::Weakness;
pub use self::widening::widenings;
use crate::diagnostic::Diagnostic;
use crate::resource::Catalogue;

/// A policy that has been checked and compiled against the tools that the platform offers.
#[derive(Debug)]
pub struct Policy {
    platform: Platform,
    tools: HashMap<String, Tool>,
    catalogue: Catalogue,
    roles: HashMap<String, Role>,
    /// The routes that apply to every role. Each role holds the routes that name it.
    shared_routes: Vec<std::sync::Arc<Route>>,
    budgets: Vec<budget::Budget>,
    /// The validators that the policy defines itself, by name.
    invariants: BTreeMap<String, validator::Invariant>,
    /// JSON pointers to the secret arguments of all tools together.
    all_secrets: Vec<String>,
    classes: BTreeMap<Class, ScopeSettings>,
    /// Warnings about rules that are valid but can never match.
    pub warnings: Vec<Diagnostic>,
}

impl Policy {
    /// Evaluates a call without measuring anything. The analysis is `None` if the call was denied
    /// before it could be analyzed.
    pub fn evaluate(&self, call: &Call<'_>) -> (Option<CallAnalysis<'_>>, Verdict) {
        self.evaluate_with(call, None, None)
    }

    /// Evaluates a call as if the gate had measured `count` records, and the tool's lookup had
    /// returned `lookup`.
    pub fn evaluate_with(
        &self,
        call: &Call<'_>,
        count: Option<u64>,
        lookup: Option<&Value>,
    ) -> (Option<CallAnalysis<'_>>, Verdict) {
        let mut analysis = match self.analyze(call) {
            Ok(analysis) => CallAnalysis { count, ..analysis },
            Err(denial) => return (None, Verdict::Denied(denial)),
        };
        let fact_rules = analysis.tool.map(|tool| &tool.fact_rules);
        let fact_rules = fact_rules.filter(|rules| {
            !rules.is_empty() && (lookup.is_some() || rules.lookup_tool().is_none())
        });
        let verdict = match fact_rules.map(|rules| rules.evaluate(call.args, lookup)).transpose() {
            Ok(facts) => {
                analysis.facts = facts.map(|facts| facts.facts.into());
                let charges = self.charges(call, &analysis).unwrap_or_default();
                analysis.exceeded_budget = charges
                    .iter()
                    .find(|charge| charge.amount > charge.max)
                    .map(|charge| charge.budget_index);
                self.decide(call, &analysis)
            }
            Err(why) => self.authorize(&analysis).map_or_else(Verdict::Denied, |()| {
                Verdict::Blocked { reason: Reason::PolicyError, why }
            }),
        };
        (Some(analysis), verdict)
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    /// Returns JSON pointers to the secret arguments of `tool`.
    ///
    /// An unknown name might be a misspelling of any tool, so it gets the secret arguments of all
    /// tools.
    pub fn secret_pointers(&self, tool: &str) -> &[String] {
        self.tool(tool).map_or(&self.all_secrets, |tool| &tool.secret_pointers)
    }

    pub fn role_names(&self) -> impl Iterator<Item = &str> {
        self.roles.keys().map(String::as_str)
    }
}
