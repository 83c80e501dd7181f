//! Child runs, and the tools that a caller is left with.

use countersign_types::Reason;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Denial, Policy};
use crate::envelope::Executor;
use crate::manifest::Listed;

const MAX_GENERATIONS: usize = 8;

/// Where a caller's powers come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lineage {
    /// The roles that started it, from the agent's own down to its parent's.
    pub parents: Vec<String>,
    /// The roles of the users whom it, or a parent, acts for.
    pub user_roles: Vec<String>,
}

impl Policy {
    /// The further roles that hold a caller to their limits, if each parent may start its child.
    pub fn limits(&self, role: &str, lineage: &Lineage) -> Result<Vec<String>, Denial> {
        if lineage.parents.len() > MAX_GENERATIONS {
            return Err(Denial::new(Reason::ForbiddenRole, "child runs go at most 8 deep"));
        }
        self.roles_of(role, &lineage.user_roles)?;
        let mut limits = lineage.user_roles.clone();
        let children = lineage.parents.iter().map(String::as_str).chain([role]).skip(1);
        for (parent, child) in lineage.parents.iter().zip(children) {
            let found = self
                .roles
                .get(parent)
                .filter(|found| found.starts.iter().any(|name| name == child));
            let refused = || {
                Denial::new(
                    Reason::ForbiddenRole,
                    format!("role `{parent}` may not start `{child}`"),
                )
            };
            let found = found.ok_or_else(refused)?;
            // An orchestrator can do nothing itself, so it has no powers to gain.
            if !found.tools.is_empty() || found.asks_otherwise {
                limits.push(parent.clone());
            }
        }
        limits.retain(|limit| limit != role);
        limits.sort_unstable();
        limits.dedup();
        Ok(limits)
    }

    /// The tools that the platform, the tenant and each of the roles all have, in order.
    pub fn manifest(&self, role: &str, limits: &[String]) -> Vec<Listed> {
        let Ok(roles) = self.roles_of(role, limits) else { return Vec::new() };
        let list = |name: &String| {
            let tool = self.admit(name, &roles).ok()??;
            Some(Listed {
                name: name.clone(),
                class: tool.class?,
                gate_executes: tool.executor != Executor::Caller,
                hash: tool.hash,
                schema: tool.schema().cloned(),
                resources: tool.resources(),
            })
        };
        let mut tools: Vec<_> = self.tools.keys().filter_map(list).collect();
        tools.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        tools
    }
}
