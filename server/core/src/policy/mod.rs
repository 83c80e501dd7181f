//! What each role may do: the policy's format, and the judgement of a call under it.

mod authorize;
mod condition;
mod file;
mod lineage;
mod lint;
mod load;
mod platform;
mod reading;
mod role;
mod route;
mod routing;
mod schema;
mod tool;
mod verdict;

use std::collections::HashMap;

pub use self::lineage::Lineage;
pub use self::platform::{BuiltIn, Platform};
pub use self::reading::{Call, Reading};
use self::role::Role;
use self::route::Route;
pub use self::tool::Tool;
pub use self::verdict::{Ask, Denial, Verdict};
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
    /// Rules that load, and can never match.
    pub warnings: Vec<Mistake>,
}

impl Policy {
    /// Judges a call that nothing has measured.
    pub fn judge(&self, call: &Call<'_>) -> (Option<Reading<'_>>, Verdict) {
        match self.read(call) {
            Ok(reading) => {
                let verdict = self.decide(call, &reading, None);
                (Some(reading), verdict)
            }
            Err(denial) => (None, Verdict::Denied(denial)),
        }
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    pub fn role_names(&self) -> impl Iterator<Item = &str> {
        self.roles.keys().map(String::as_str)
    }
}
