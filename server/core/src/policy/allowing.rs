//! The change of policy that the scope `policy` proposes: the least after which a call needs nobody.

use std::collections::BTreeSet;

use super::form::{self, Draft};
use crate::grant::{Need, Rule};

/// Its resource, if that reads as a pattern for itself alone.
fn literal(need: &Need) -> Option<&str> {
    need.resource
        .as_deref()
        .filter(|it| !it.contains(['*', '?', '[', ']', '{', '}', '\\', '\'', '(', '$', '…']))
}

pub fn can_allow(need: &Need) -> bool {
    literal(need).is_some_and(|resource| match &need.rule {
        // A command's name does not say which of its paths is unlisted.
        Rule::Unlisted { kind, .. } => resource.split_once(':').is_some_and(|(own, _)| own == kind),
        Rule::Route(_) | Rule::Other => true,
    })
}

pub fn allowing(
    source: &str,
    role: &str,
    tool: &str,
    needs: &BTreeSet<Need>,
) -> Result<String, String> {
    let (mut draft, routes) = (Draft::new(source)?, form::routes(source));
    for need in needs {
        let resource =
            literal(need).filter(|_| can_allow(need)).ok_or("no pattern names just this")?;
        match (&need.rule, resource.strip_prefix("command:")) {
            (Rule::Unlisted { .. }, Some(words)) => draft.extend(("roles", role), "run", words)?,
            (Rule::Unlisted { writes, .. }, None) => {
                draft.extend(("roles", role), if *writes { "write" } else { "read" }, resource)?
            }
            (Rule::Route(name), _) => {
                for (item, _) in routes.iter().filter(|(_, own)| own == name) {
                    let route = ("routes", item.trim_start_matches("routes:"));
                    let exemption = [("role", role), ("tool", tool), ("touches", resource)];
                    draft.push_table(route, "exempt", &exemption)?;
                }
            }
            (Rule::Other, _) => {
                let route = draft.add_route(&format!("{role} may {tool} on {resource}"))?;
                draft.set(("routes", &route), "control", Some("allow".into()))?;
                for (key, value) in [
                    ("roles", role),
                    ("tools", tool),
                    ("classes", need.class.as_str()),
                    ("touches", resource),
                ] {
                    draft.extend(("routes", &route), key, value)?;
                }
            }
        }
    }
    Ok(draft.text())
}
