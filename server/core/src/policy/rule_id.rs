//! Identifies the rule that decided a call.

use std::fmt;

use countersign_types::Class;

/// The rule of the policy that decided a call. It displays as a phrase for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleId {
    /// The caller's role does not exist, or the caller does not have the tool.
    ToolAccess,
    /// The arguments are not valid for the tool.
    Arguments,
    /// The tool has no class, and every role that limits the caller has `otherwise = "ask"`.
    UnclassifiedTool,
    /// The tool's `facts` or `title` could not be computed.
    Facts,
    /// The gate's own files, which no role may touch.
    GateFiles,
    /// One pattern in a role's `never` list.
    Never { role: String, pattern: String },
    /// A role's `read_only` setting.
    ReadOnly { role: String },
    /// A role's `read`, `write` and `run` lists.
    RoleLists { role: String },
    /// The effect of the call cannot be determined.
    Undetermined,
    /// The route with this name.
    Route(String),
    /// What happens to a call of this class if no route says otherwise.
    ClassDefault(Class),
    /// The budget with this description.
    Budget(String),
    /// The gate requires a person whatever the routes allow, as for an undo or a forced push.
    /// `Evidence::forced_approval_reason` says why.
    ForcedApproval,
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ToolAccess => f.write_str("the caller's tools"),
            Self::Arguments => f.write_str("the check of the tool's arguments"),
            Self::UnclassifiedTool => f.write_str("the default for a tool with no class"),
            Self::Facts => f.write_str("the tool's facts"),
            Self::GateFiles => f.write_str("the protection of the gate's own files"),
            Self::Never { role, pattern } => {
                write!(f, "`{pattern}` in the `never` list of role `{role}`")
            }
            Self::ReadOnly { role } => write!(f, "the `read_only` setting of role `{role}`"),
            Self::RoleLists { role } => write!(f, "the lists of role `{role}`"),
            Self::Undetermined => f.write_str("the default for an undetermined effect"),
            Self::Route(name) => write!(f, "route `{name}`"),
            Self::ClassDefault(class) => write!(f, "the default for class `{class}`"),
            Self::Budget(description) => f.write_str(description),
            Self::ForcedApproval => f.write_str("the gate's own need for a person"),
        }
    }
}
