//! Child runs: the roles that limit a child, and the tools that a caller has under those limits.

use countersign_types::Reason;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Denial, Policy};
use crate::envelope::Executor;
use crate::manifest::ManifestTool;

const MAX_RUN_DEPTH: usize = 8;

/// The other roles that a child run's permissions depend on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lineage {
    /// The roles of the runs that led to this one, from the agent's own role down to the parent's.
    pub parents: Vec<String>,
    /// The roles of the users whom this run, or one of its parents, acts for.
    pub user_roles: Vec<String>,
}

impl Policy {
    /// Returns the other roles whose limits apply to a caller with this `lineage`. Returns a denial
    /// if a parent may not start its child.
    pub fn limiting_roles(&self, role: &str, lineage: &Lineage) -> Result<Vec<String>, Denial> {
        if lineage.parents.len() > MAX_RUN_DEPTH {
            return Err(Denial::new(
                Reason::ForbiddenRole,
                "child runs may be nested at most 8 deep",
            ));
        }
        self.find_roles(role, &lineage.user_roles)?;
        let mut limits = lineage.user_roles.clone();
        let children = lineage.parents.iter().map(String::as_str).chain([role]).skip(1);
        for (parent, child) in lineage.parents.iter().zip(children) {
            let parent_role = self
                .roles
                .get(parent)
                .filter(|found| found.starts.iter().any(|name| name == child));
            let refused = || {
                Denial::new(
                    Reason::ForbiddenRole,
                    format!("role `{parent}` may not start `{child}`"),
                )
            };
            let parent_role = parent_role.ok_or_else(refused)?;
            // An orchestrator has no tools, so it cannot gain anything through a child. Every other
            // parent limits its children.
            if !parent_role.tools.is_empty() || parent_role.asks_about_unlisted {
                limits.push(parent.clone());
            }
        }
        limits.retain(|limit| limit != role);
        limits.sort_unstable();
        limits.dedup();
        Ok(limits)
    }

    /// Returns the tools that the platform, the tenant and every one of the roles allow, sorted by
    /// name.
    pub fn manifest_tools(&self, role: &str, limits: &[String]) -> Vec<ManifestTool> {
        let Ok(roles) = self.find_roles(role, limits) else { return Vec::new() };
        let list = |name: &String| {
            let tool = self.check_tool_access(name, &roles).ok()??;
            Some(ManifestTool {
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
