//! The policy as it is written. Each name keeps its place in the file, for error messages.

use std::collections::BTreeMap;

use countersign_types::{Class, Scope};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::FileEdit;

pub(super) type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyFile {
    #[serde(default)]
    pub tools: BTreeMap<Text, ToolFile>,
    /// Each is a class, or a table in the catalogue's form.
    #[serde(default)]
    pub commands: BTreeMap<Text, Spanned<toml::Value>>,
    #[serde(default)]
    pub classes: BTreeMap<Class, Spanned<ClassFile>>,
    #[serde(default)]
    pub roles: BTreeMap<Text, RoleFile>,
    #[serde(default)]
    pub validators: BTreeMap<Text, InvariantFile>,
    #[serde(default)]
    pub routes: Vec<Spanned<RouteFile>>,
    #[serde(default)]
    pub budgets: Vec<Spanned<BudgetFile>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolFile {
    pub class: Option<Class>,
    pub resources: BTreeMap<String, Text>,
    pub schema: Option<Spanned<Value>>,
    pub preview: Option<Spanned<FileEdit>>,
    pub lookup: Option<LookupFile>,
    pub facts: BTreeMap<String, Text>,
    pub title: Option<Text>,
    pub secret: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LookupFile {
    pub tool: Text,
    #[serde(default)]
    pub args: BTreeMap<String, Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RoleFile {
    pub root: Option<Text>,
    pub tools: Vec<Text>,
    pub read: Vec<Text>,
    pub write: Vec<Text>,
    pub run: Vec<Text>,
    pub never: Vec<Text>,
    pub starts: Vec<Text>,
    pub otherwise: Otherwise,
    pub read_only: bool,
    pub scopes: Option<Vec<Scope>>,
    pub grant_for: Option<Text>,
    /// By the type of the artifact.
    pub accepts: BTreeMap<String, AcceptanceFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AcceptanceFile {
    pub from: Vec<Text>,
    pub schema: Spanned<Value>,
    #[serde(default)]
    pub validators: Vec<Text>,
    #[serde(default)]
    pub overrule: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InvariantFile {
    pub require: Text,
    pub feedback: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClassFile {
    pub scopes: Option<Vec<Scope>>,
    pub grant_for: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Otherwise {
    #[default]
    Deny,
    Ask,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteFile {
    pub name: String,
    pub control: Control,
    pub tools: Option<Vec<Text>>,
    pub roles: Option<Vec<Text>>,
    pub classes: Option<Vec<Class>>,
    pub touches: Option<Vec<Text>>,
    pub except: Option<Vec<Text>>,
    #[serde(default)]
    pub exempt: Vec<ExemptionFile>,
    pub swept: Option<bool>,
    pub when: Option<Text>,
    pub approvers: Option<Vec<Text>>,
    pub quorum: Option<Spanned<usize>>,
    pub four_eyes: Option<bool>,
    pub scopes: Option<Vec<Scope>>,
    pub answer_within: Option<Text>,
    pub commit_within: Option<Text>,
    pub grant_for: Option<Text>,
    pub escalate_to: Option<Vec<Text>>,
    pub escalate_after: Option<Text>,
    pub confirm_above: Option<u64>,
    #[serde(default)]
    pub validators: Vec<Text>,
    pub reviewer: Option<Text>,
    #[serde(default)]
    pub overrule: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExemptionFile {
    pub role: Text,
    pub tool: Option<Text>,
    pub touches: Text,
}

/// From the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Control {
    Allow,
    Approve,
    Deny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetFile {
    pub name: Option<String>,
    pub tools: Vec<Text>,
    pub roles: Option<Vec<Text>>,
    pub sum: Option<Text>,
    pub per: Option<Text>,
    pub max: Spanned<f64>,
    pub window: Text,
    #[serde(default)]
    pub over: Over,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Over {
    #[default]
    Approve,
    Deny,
}
