//! The policy edit that the scope `policy` proposes: the smallest change after which a call needs
//! no approval.

use std::collections::BTreeSet;

use countersign_types::ResourceName;

use super::form::{self, ItemPath, PolicyEditor};
use crate::grant::{ApprovalNeed, ApprovalRule};
use crate::resource::ResourceKind;

/// Returns the resource of `need`, if its name can be used as a pattern that matches only that
/// resource.
fn literal_resource(need: &ApprovalNeed) -> Option<&ResourceName> {
    need.resource
        .as_ref()
        .filter(|name| !name.contains(['*', '?', '[', ']', '{', '}', '\\', '\'', '(', '$', '…']))
}

/// Returns whether a policy edit can allow exactly `need`, and nothing more.
pub fn can_allow(need: &ApprovalNeed) -> bool {
    literal_resource(need).is_some_and(|resource| match &need.rule {
        // If the resource is a command and one of its paths is unlisted, the command's name does
        // not say which path that is.
        ApprovalRule::Unlisted { kind, .. } => {
            resource.kind().is_some_and(|resource_kind| resource_kind.as_str() == kind)
        }
        ApprovalRule::Route(_) | ApprovalRule::Other => true,
    })
}

/// Returns the policy text `source`, edited so that `role` may use `tool` for each of `needs`
/// without approval.
pub fn edit_to_allow(
    source: &str,
    role: &str,
    tool: &str,
    needs: &BTreeSet<ApprovalNeed>,
) -> Result<String, String> {
    let mut editor = PolicyEditor::new(source)?;
    let routes = form::list_routes(source);
    for need in needs {
        let resource = literal_resource(need)
            .filter(|_| can_allow(need))
            .ok_or("no pattern matches only this resource")?;
        let command = resource.text_if(ResourceKind::Command);
        let resource = resource.as_str();
        match (&need.rule, command) {
            (ApprovalRule::Unlisted { .. }, Some(words)) => {
                editor.add_to_list(ItemPath::role(role), "run", words)?
            }
            (ApprovalRule::Unlisted { writes, .. }, _) => editor.add_to_list(
                ItemPath::role(role),
                if *writes { "write" } else { "read" },
                resource,
            )?,
            (ApprovalRule::Route(name), _) => {
                for (item, _) in routes.iter().filter(|(_, route_name)| route_name == name) {
                    let route = ItemPath::route(item.trim_start_matches("routes:"));
                    let exemption = [("role", role), ("tool", tool), ("touches", resource)];
                    editor.push_table(route, "exempt", &exemption)?;
                }
            }
            (ApprovalRule::Other, _) => {
                let route = editor.add_route(&format!("{role} may {tool} on {resource}"))?;
                editor.set(ItemPath::route(&route), "control", Some("allow".into()))?;
                for (key, value) in [
                    ("roles", role),
                    ("tools", tool),
                    ("classes", need.class.as_str()),
                    ("touches", resource),
                ] {
                    editor.add_to_list(ItemPath::route(&route), key, value)?;
                }
            }
        }
    }
    Ok(editor.text())
}
