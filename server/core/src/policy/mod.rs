//! What each role may do: the policy's format, and the judgement of a call under it.

mod allowing;
mod authorize;
mod briefing;
mod budget;
mod expression;
mod file;
mod file_edit;
mod forbidden_content;
pub mod form;
mod handoff;
mod lineage;
mod lint;
mod load;
mod matrix;
mod offering;
mod platform;
mod probe;
mod protection;
mod reading;
mod role;
mod route;
mod routing;
mod schema;
mod spelling;
mod tool;
mod validator;
mod verdict;
mod weakness;
mod widening;

use std::collections::{BTreeMap, HashMap};

use countersign_types::{Class, Reason};
use serde_json::Value;

pub use self::allowing::{allowing, can_allow};
pub use self::briefing::{Brief, Briefing};
pub use self::file_edit::FileEdit;
pub use self::handoff::Handoff;
pub use self::lineage::Lineage;
use self::offering::Offering;
pub use self::platform::{BuiltIn, Definitions, Offer, Platform, Tools};
pub use self::probe::Probe;
pub use self::reading::{Call, Reading};
use self::role::Role;
use self::route::Route;
pub use self::route::approver;
pub use self::schema::check_schema;
pub use self::tool::{NOTE_KEY, Tool};
pub use self::validator::{Demand, EXPECTED, SCHEMA, check_expectation};
pub use self::verdict::{Ask, Denial, Verdict};
pub use self::weakness::Weakness;
pub use self::widening::widenings;
use crate::mistake::Mistake;
use crate::resource::Catalogue;

/// A policy, checked and compiled against the tools that the platform offers.
#[derive(Debug)]
pub struct Policy {
    platform: Platform,
    tools: HashMap<String, Tool>,
    catalogue: Catalogue,
    roles: HashMap<String, Role>,
    /// The routes that name no role. The others are kept with their roles.
    shared_routes: Vec<std::sync::Arc<Route>>,
    budgets: Vec<budget::Budget>,
    invariants: BTreeMap<String, validator::Invariant>,
    all_secrets: Vec<String>,
    classes: BTreeMap<Class, Offering>,
    /// Rules that load, and can never match.
    pub warnings: Vec<Mistake>,
}

impl Policy {
    /// Judges a call that nothing has measured.
    pub fn judge(&self, call: &Call<'_>) -> (Option<Reading<'_>>, Verdict) {
        self.judge_given(call, None, None)
    }

    /// Judges a call as if the gate had measured `count`, and its lookup had given `lookup`.
    pub fn judge_given(
        &self,
        call: &Call<'_>,
        count: Option<u64>,
        lookup: Option<&Value>,
    ) -> (Option<Reading<'_>>, Verdict) {
        let mut reading = match self.read(call) {
            Ok(reading) => Reading { count, ..reading },
            Err(denial) => return (None, Verdict::Denied(denial)),
        };
        let briefing = reading.tool.map(|tool| &tool.briefing);
        let briefing = briefing
            .filter(|it| !it.is_empty() && (lookup.is_some() || it.lookup_tool().is_none()));
        let verdict = match briefing.map(|briefing| briefing.brief(call.args, lookup)).transpose() {
            Ok(brief) => {
                reading.facts = brief.map(|brief| brief.facts.into());
                let charges = self.charges(call, &reading).unwrap_or_default();
                reading.overspent =
                    charges.iter().find(|it| it.amount > it.max).map(|it| it.budget);
                self.decide(call, &reading)
            }
            Err(why) => self.authorize(&reading).map_or_else(Verdict::Denied, |()| {
                Verdict::Blocked { reason: Reason::PolicyError, why }
            }),
        };
        (Some(reading), verdict)
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    /// A name that the policy does not know may be a slip for any tool's.
    pub fn secrets_of(&self, tool: &str) -> &[String] {
        self.tool(tool).map_or(&self.all_secrets, |tool| &tool.secret)
    }

    pub fn role_names(&self) -> impl Iterator<Item = &str> {
        self.roles.keys().map(String::as_str)
    }
}
