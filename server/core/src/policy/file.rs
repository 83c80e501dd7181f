//! The TOML format of a policy, as it is parsed before it is compiled. `docs/policy.md` describes
//! each key.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_types::{Class, Scope};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::FileEdit;
use crate::diagnostic::Diagnostic;
use crate::requirement::Approver;

/// The longest duration that any key accepts.
const MAX_DURATION: Duration = Duration::from_secs(31 * 24 * 60 * 60);

/// A string with its position in the file, for diagnostics.
pub(super) type SpannedText = Spanned<String>;

/// A whole policy file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyFile {
    #[serde(default)]
    pub tools: BTreeMap<SpannedText, ToolFile>,
    /// Each value is a class, or a table in the format of the command catalogue.
    #[serde(default)]
    pub commands: BTreeMap<SpannedText, Spanned<toml::Value>>,
    #[serde(default)]
    pub classes: BTreeMap<Class, Spanned<ClassFile>>,
    #[serde(default)]
    pub roles: BTreeMap<SpannedText, RoleFile>,
    #[serde(default)]
    pub validators: BTreeMap<SpannedText, InvariantFile>,
    #[serde(default)]
    pub routes: Vec<Spanned<RouteFile>>,
    #[serde(default)]
    pub budgets: Vec<Spanned<BudgetFile>>,
}

/// A `[tools.NAME]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolFile {
    pub class: Option<Class>,
    pub resources: BTreeMap<String, SpannedText>,
    pub schema: Option<Spanned<Value>>,
    pub preview: Option<Spanned<FileEdit>>,
    pub lookup: Option<LookupFile>,
    pub facts: BTreeMap<String, SpannedText>,
    pub title: Option<SpannedText>,
    pub secret: Vec<SpannedText>,
}

/// A tool's `lookup`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LookupFile {
    pub tool: SpannedText,
    #[serde(default)]
    pub args: BTreeMap<String, SpannedText>,
}

/// A `[roles.NAME]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RoleFile {
    pub root: Option<SpannedText>,
    pub tools: Vec<SpannedText>,
    pub read: Vec<SpannedText>,
    pub write: Vec<SpannedText>,
    pub run: Vec<SpannedText>,
    pub never: Vec<SpannedText>,
    pub starts: Vec<SpannedText>,
    pub otherwise: Otherwise,
    pub read_only: bool,
    pub scopes: Option<Vec<Scope>>,
    pub grant_for: Option<SpannedText>,
    /// The handoffs that the role accepts, keyed by the type of the artifact.
    pub accepts: BTreeMap<String, AcceptanceFile>,
}

/// A `[roles.NAME.accepts.TYPE]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AcceptanceFile {
    pub from: Vec<SpannedText>,
    pub schema: Spanned<Value>,
    #[serde(default)]
    pub validators: Vec<SpannedText>,
    #[serde(default)]
    pub overrule: bool,
}

/// A `[validators.NAME]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InvariantFile {
    pub require: SpannedText,
    pub feedback: String,
}

/// A `[classes.NAME]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClassFile {
    pub scopes: Option<Vec<Scope>>,
    pub grant_for: Option<SpannedText>,
}

/// What a role does about a resource that its lists do not cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Otherwise {
    #[default]
    Deny,
    Ask,
}

/// A `[[routes]]` entry.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteFile {
    pub name: String,
    pub control: Control,
    pub tools: Option<Vec<SpannedText>>,
    pub roles: Option<Vec<SpannedText>>,
    pub classes: Option<Vec<Class>>,
    pub touches: Option<Vec<SpannedText>>,
    pub except: Option<Vec<SpannedText>>,
    #[serde(default)]
    pub exempt: Vec<ExemptionFile>,
    pub swept: Option<bool>,
    pub when: Option<SpannedText>,
    pub approvers: Option<Vec<SpannedText>>,
    pub quorum: Option<Spanned<usize>>,
    pub four_eyes: Option<bool>,
    pub scopes: Option<Vec<Scope>>,
    pub answer_within: Option<SpannedText>,
    pub commit_within: Option<SpannedText>,
    pub grant_for: Option<SpannedText>,
    pub escalate_to: Option<Vec<SpannedText>>,
    pub escalate_after: Option<SpannedText>,
    pub confirm_above: Option<u64>,
    #[serde(default)]
    pub validators: Vec<SpannedText>,
    pub reviewer: Option<SpannedText>,
    #[serde(default)]
    pub overrule: bool,
}

/// One item of a route's `exempt` list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExemptionFile {
    pub role: SpannedText,
    pub tool: Option<SpannedText>,
    pub touches: SpannedText,
}

/// What a route does with the calls that it matches. The variants are ordered from the most lenient
/// to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Control {
    Allow,
    Approve,
    Deny,
}

/// A `[[budgets]]` entry.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetFile {
    pub name: Option<String>,
    pub tools: Vec<SpannedText>,
    pub roles: Option<Vec<SpannedText>>,
    pub sum: Option<SpannedText>,
    pub per: Option<SpannedText>,
    pub max: Spanned<f64>,
    pub window: SpannedText,
    #[serde(default)]
    pub over: OverBudget,
}

/// What happens to a call that would exceed a budget.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OverBudget {
    #[default]
    Approve,
    Deny,
}

/// Parses an approver: `group:NAME`, or a person's name.
pub fn parse_approver(text: &SpannedText) -> Result<Approver, Diagnostic> {
    match text.get_ref().split_once(':') {
        None => Ok(Approver::Person(text.get_ref().clone())),
        Some(("group", group)) if !group.trim().is_empty() => {
            Ok(Approver::Group(group.trim().into()))
        }
        Some(_) => Err(Diagnostic::new(text.span(), format!("`{text}` is not an approver"))
            .with_help("write `group:NAME`, `owner`, or a person's name")),
    }
}

/// Parses a duration such as `10m`, which must be from 1 second to 31 days.
pub(super) fn parse_duration(text: &SpannedText) -> Result<Duration, Diagnostic> {
    let allowed = Duration::from_secs(1)..=MAX_DURATION;
    humantime::parse_duration(text.get_ref()).ok().filter(|span| allowed.contains(span)).ok_or_else(
        || {
            Diagnostic::new(text.span(), format!("`{text}` is not a time from 1 second to 31 days"))
                .with_help(r#"write it as "90s", "10m" or "8h""#)
        },
    )
}
