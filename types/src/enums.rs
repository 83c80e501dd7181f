//! The enums whose values are public. Each value is spelled the same in JSON, TOML, the database
//! and the manual.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The error for text that is not one of an enum's values.
#[derive(Debug)]
pub struct ParseEnumError {
    found: String,
    expected: &'static [&'static str],
}

impl fmt::Display for ParseEnumError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` is not one of {}", self.found, self.expected.join(", "))
    }
}

impl std::error::Error for ParseEnumError {}

/// Defines enums in which each variant has a fixed spelling, for serde, `Display` and `FromStr` alike.
macro_rules! string_enums {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = ParseEnumError;

            fn from_str(text: &str) -> Result<Self, ParseEnumError> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(ParseEnumError { found: text.to_owned(), expected: &[$($word),+] }),
                }
            }
        }
    )+};
}

string_enums! {
    /// How much harm an action can do, from least to most.
    Class {
        Read = "read",
        ReversibleWrite = "reversible_write",
        IrreversibleWrite = "irreversible_write",
        External = "external",
        Credential = "credential",
    }

    /// The status of an action.
    Status {
        Denied = "denied",
        /// A check or a preview failed, so nothing ran. This is never a verdict on the call itself.
        Blocked = "blocked",
        NeedsApproval = "needs_approval",
        /// A person or a validator sent the action back with feedback.
        NeedsRevision = "needs_revision",
        Rejected = "rejected",
        Cancelled = "cancelled",
        Approved = "approved",
        Expired = "expired",
        /// Something that the envelope depends on has changed, so the action will not run.
        Stale = "stale",
        /// The caller has permission to execute the action itself.
        Released = "released",
        /// A connector is executing the action.
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        /// The action may or may not have taken effect.
        Unknown = "unknown",
        /// A go-ahead has been used: the preview ran, and the measured change is a new action.
        Previewed = "previewed",
    }

    /// What an agent should do next, after an answer from the gate.
    Next {
        Stop = "stop",
        ProposeAgain = "propose_again",
        Revise = "revise",
        Wait = "wait",
        Commit = "commit",
        Report = "report",
        Done = "done",
        Compensate = "compensate",
        Reconcile = "reconcile",
    }

    /// Why a call was denied or blocked, or why a commit was refused.
    Reason {
        UnknownRole = "unknown_role",
        UnknownTool = "unknown_tool",
        ForbiddenTool = "forbidden_tool",
        ForbiddenPath = "forbidden_path",
        ForbiddenUrl = "forbidden_url",
        ForbiddenName = "forbidden_name",
        ForbiddenTable = "forbidden_table",
        ForbiddenCommand = "forbidden_command",
        ForbiddenClass = "forbidden_class",
        /// The parent may not start a child run with this role.
        ForbiddenRole = "forbidden_role",
        InvalidArguments = "invalid_arguments",
        PolicyError = "policy_error",
        PreviewFailed = "preview_failed",
        ValidatorRejected = "validator_rejected",
        /// A validator timed out, crashed or gave no readable answer.
        ValidatorFailed = "validator_failed",
        OverBudget = "over_budget",
        /// Another run has a write open on the same record.
        Held = "held",
        NotApproved = "not_approved",
        Expired = "expired",
        EnvelopeMismatch = "envelope_mismatch",
        TargetChanged = "target_changed",
        PolicyChanged = "policy_changed",
        ToolChanged = "tool_changed",
        AuthorityRevoked = "authority_revoked",
        Frozen = "frozen",
    }

    /// What an approval covers, besides the action itself.
    Scope {
        Once = "once",
        Call = "call",
        Resource = "resource",
        Run = "run",
        Policy = "policy",
    }

    /// A field by which the audit log can be searched.
    Facet {
        Run = "run",
        Agent = "agent",
        Role = "role",
        Person = "person",
        Tool = "tool",
        Resource = "resource",
        /// A status that an action has had, or the kind of an entry that belongs to no action.
        Event = "event",
        Reason = "reason",
        DeniedTool = "denied_tool",
        /// The resource that caused a denial.
        DeniedResource = "denied_resource",
        /// A validator's name, a space, and its verdict or what became of that verdict.
        Validation = "validation",
        /// How long people took to decide.
        Wait = "wait",
        /// The id of the person or the action that an entry is about.
        Subject = "subject",
        /// The number of the quarter of an hour in which the entry was logged.
        Time = "time",
    }

    /// The result of asking a validator, from best to worst.
    ValidatorVerdict {
        Pass = "pass",
        Unsure = "unsure",
        Reject = "reject",
        Failed = "failed",
    }

    /// The format of an export of the audit log.
    ExportFormat {
        Jsonl = "jsonl",
        Csv = "csv",
        Ocsf = "ocsf",
        Receipts = "receipts",
    }

    /// A person's role, from most to least permissions.
    PersonRole {
        Admin = "admin",
        Approver = "approver",
        Auditor = "auditor",
    }

    /// The state of a passkey.
    PasskeyState {
        /// The passkey was created by a recovery, and cannot sign anything yet.
        Waiting = "waiting",
        Active = "active",
        Removed = "removed",
    }

    /// The state of a person's account.
    PersonState {
        /// The person has a link, but no passkey yet.
        Invited = "invited",
        /// The person has a passkey, but no permissions until an admin confirms them.
        Unconfirmed = "unconfirmed",
        Active = "active",
        Revoked = "revoked",
    }
}

impl Scope {
    /// Returns whether an approval with this scope creates a grant, which allows later calls.
    pub fn is_grant(self) -> bool {
        !matches!(self, Self::Once | Self::Policy)
    }
}
