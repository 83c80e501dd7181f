//! The public words. Each is spelled the same in JSON, TOML, the database and the docs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Text that is none of an enum's words.
#[derive(Debug)]
pub struct UnknownWord {
    found: String,
    expected: &'static [&'static str],
}

impl fmt::Display for UnknownWord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` is not one of {}", self.found, self.expected.join(", "))
    }
}

impl std::error::Error for UnknownWord {}

macro_rules! words {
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
            type Err = UnknownWord;

            fn from_str(text: &str) -> Result<Self, UnknownWord> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(UnknownWord { found: text.to_owned(), expected: &[$($word),+] }),
                }
            }
        }
    )+};
}

words! {
    /// How much an action can cost, from low to high.
    Class {
        Read = "read",
        ReversibleWrite = "reversible_write",
        IrreversibleWrite = "irreversible_write",
        External = "external",
        Credential = "credential",
    }

    /// Where an action stands.
    Status {
        Denied = "denied",
        /// Something failed, so nothing ran. Never a judgement of the call.
        Blocked = "blocked",
        NeedsApproval = "needs_approval",
        /// A person or a validator sent it back with feedback.
        NeedsRevision = "needs_revision",
        Rejected = "rejected",
        Cancelled = "cancelled",
        Approved = "approved",
        Expired = "expired",
        /// Something that the envelope was bound to has changed.
        Stale = "stale",
        /// The caller has permission to execute it.
        Released = "released",
        /// A connector is executing it.
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Unknown = "unknown",
        /// A go-ahead is spent: its preview ran, and the measured change is another action.
        Previewed = "previewed",
    }

    /// What an agent should do about an answer.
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

    /// Why a call was denied or blocked, or a commit refused.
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
        /// A child run that the parent may not start.
        ForbiddenRole = "forbidden_role",
        InvalidArguments = "invalid_arguments",
        PolicyError = "policy_error",
        PreviewFailed = "preview_failed",
        ValidatorRejected = "validator_rejected",
        /// One timed out, crashed or gave no readable answer.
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

    /// How far an approval reaches.
    Scope {
        Once = "once",
        Call = "call",
        Resource = "resource",
        Run = "run",
        Policy = "policy",
    }

    /// What the audit trail can be searched by.
    Facet {
        Run = "run",
        Agent = "agent",
        Role = "role",
        Person = "person",
        Tool = "tool",
        Resource = "resource",
        /// A status that an action has had, or the kind of another entry.
        Event = "event",
        Reason = "reason",
        DeniedTool = "denied_tool",
        /// The resource on which a denial turned.
        DeniedResource = "denied_resource",
        /// A validator's name, a space, and its opinion or what became of that.
        Validation = "validation",
        /// How long people took to decide.
        Wait = "wait",
        /// The id of the person or the action that an entry is about.
        Subject = "subject",
        /// The number of its quarter of an hour.
        Time = "time",
    }

    /// What came of asking a validator, from the best to the worst.
    Opinion {
        Pass = "pass",
        Unsure = "unsure",
        Reject = "reject",
        Failed = "failed",
    }

    /// Of an export.
    Format {
        Jsonl = "jsonl",
        Csv = "csv",
        Ocsf = "ocsf",
        Receipts = "receipts",
    }

    PersonRole {
        Admin = "admin",
        Approver = "approver",
        Auditor = "auditor",
    }

    PasskeyState {
        /// It came by recovery, and signs nothing yet.
        Waiting = "waiting",
        Active = "active",
        Removed = "removed",
    }

    PersonState {
        /// Has a link, and no passkey yet.
        Invited = "invited",
        /// Has a passkey, and no powers until an admin confirms them.
        Unconfirmed = "unconfirmed",
        Active = "active",
        Revoked = "revoked",
    }
}

impl Scope {
    /// Whether it lets later calls through.
    pub fn is_grant(self) -> bool {
        !matches!(self, Self::Once | Self::Policy)
    }
}
