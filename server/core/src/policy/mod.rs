//! The policy: its format, and the evaluation of a call under it.
//!
//! A call is evaluated in stages, because nothing may be measured for a call that its role's lists
//! deny:
//!
//! 1. [`Policy::analyze`] finds the call's resources and class. Whoever can see the disk or the
//!    target adds what is found there to the [`CallAnalysis`].
//! 2. [`Policy::authorize`] checks the analysis against the roles' lists. It is repeated whenever
//!    the analysis gains a resource.
//! 3. The gate gathers [`Evidence`], such as the number of records that would change.
//! 4. [`Policy::evaluate`] turns the analysis and the evidence into a [`Decision`].
//!
//! [`Policy::evaluate_offline`] does all of this for callers that measure nothing themselves.

mod allow_edit;
mod analysis;
mod approval_cause;
mod authorize;
mod budget;
mod call_routes;
mod denial_text;
mod evaluate;
mod evidence;
mod expectation;
mod expression;
mod facts;
mod file;
mod file_edit;
mod forbidden_content;
pub mod form;
mod handoff;
mod invariant;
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
mod rule_id;
mod schema;
mod scopes;
mod tool;
mod validator;
mod value_types;
mod verdict;
mod weakness;
mod widening;

use std::collections::{BTreeMap, HashMap};

use countersign_types::Class;

pub use self::allow_edit::{can_allow, edit_to_allow};
pub use self::analysis::{Call, CallAnalysis};
pub use self::evaluate::{Decision, MeasuredCall, OfflineEvaluation};
pub use self::evidence::{BudgetEvidence, Evidence, UndoEvidence};
pub use self::expectation::check_expectation;
pub use self::facts::{CallFacts, FactRules};
pub use self::file::parse_approver;
pub use self::file_edit::FileEdit;
pub use self::handoff::Handoff;
pub use self::lineage::Lineage;
pub use self::platform::{BuiltInTool, ConnectorInfo, ConnectorTools, Platform, ToolDefinitions};
pub use self::probe::Probe;
use self::role::Role;
use self::route::Route;
pub use self::rule_id::RuleId;
pub use self::schema::check_schema;
use self::scopes::ScopeSettings;
pub use self::tool::{NOTE_KEY, Tool};
pub use self::validator::{EXPECTED_VALIDATOR, RequiredValidator, SCHEMA_VALIDATOR};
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
    invariants: BTreeMap<String, invariant::Invariant>,
    /// JSON pointers to the secret arguments of all tools together.
    all_secrets: Vec<String>,
    classes: BTreeMap<Class, ScopeSettings>,
    /// Warnings about rules that are valid but can never match.
    pub warnings: Vec<Diagnostic>,
}

impl Policy {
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
