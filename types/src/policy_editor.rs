//! The data for the page `/policy`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{ActionId, Class, Scope, Timestamp};

/// One installed version of a tenant's policy.
#[derive(Clone, Debug)]
pub struct PolicyVersion {
    pub number: i64,
    pub at: Timestamp,
    /// Who or what proposed this version.
    pub author: String,
    /// The action that installed this version. The first version has none.
    pub action: Option<ActionId>,
}

/// The state of the policy editor. The draft exists only in the page's form; the gate does not
/// store it.
#[derive(Clone, Debug, Default)]
pub struct PolicyEditor {
    /// The draft, as TOML.
    pub source: String,
    /// The version in force, which the draft is compared with.
    pub version: i64,
    /// The version that was in force when the draft began.
    pub base_version: i64,
    pub is_changed: bool,
    /// The errors that keep the draft from loading, and warnings about rules that can never match.
    pub findings: Vec<String>,
    /// Why the last request was refused.
    pub refusal: Option<String>,
    /// The ways in which the draft allows more than the policy in force, in words.
    pub widenings: Vec<String>,
    /// The matrix of roles and tools, or `None` if the draft does not load.
    pub matrix: Option<PolicyMatrix>,
    /// Each route's form item and its name.
    pub routes: Vec<(String, String)>,
    /// The form that is open, if any.
    pub form: Option<PolicyForm>,
    /// The values that were typed into the form but could not be applied, by key.
    pub unapplied: BTreeMap<String, String>,
    /// The tools that an upstream server offers, but that have no class.
    pub unclassified: Vec<String>,
    /// The changes to the gate that wait for admins, each with its title.
    pub waiting: Vec<(ActionId, String)>,
    pub trial: TrialCall,
    pub history: Vec<PolicyVersion>,
}

/// The possible verdicts for each combination of role and tool.
#[derive(Clone, Debug)]
pub struct PolicyMatrix {
    pub roles: Vec<String>,
    pub rows: Vec<MatrixRow>,
    /// The scopes that each class offers and how long its grants last, unless a role or route says
    /// otherwise.
    pub class_scopes: Vec<(Class, Vec<Scope>, Duration)>,
    /// Whether the policy has more roles or tools than the matrix shows.
    pub is_truncated: bool,
}

/// One tool's row in the [`PolicyMatrix`].
#[derive(Clone, Debug)]
pub struct MatrixRow {
    pub tool: String,
    pub class: Option<Class>,
    /// For each role, the possible verdicts for a call that the role's lists cover, starting with
    /// the most lenient. A cell is empty if the role does not have the tool.
    pub cells: Vec<Vec<&'static str>>,
}

/// The form that edits one role, tool, class or route.
#[derive(Clone, Debug)]
pub struct PolicyForm {
    /// What is being edited, such as `roles:coder`. If the name is missing, the form creates a new
    /// item.
    pub item: String,
    pub title: String,
    pub fields: Vec<FormField>,
    pub can_remove: bool,
}

/// One field of a [`PolicyForm`], which edits one TOML key.
#[derive(Clone, Debug)]
pub struct FormField {
    pub key: &'static str,
    pub label: &'static str,
    pub field_type: FieldType,
    /// The current value, or empty if the key is not set. A list has one item on each line.
    pub value: String,
}

/// The type of value that a [`FormField`] takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldType {
    Text,
    Number,
    Flag,
    /// A list, with one item on each line.
    Lines,
    /// Lines of `name = value`.
    Pairs,
    /// Exactly one of these options.
    OneOf(&'static [&'static str]),
    /// Any number of these options.
    SomeOf(&'static [&'static str]),
}

/// A call that was typed into "Try a call", with its verdicts.
#[derive(Clone, Debug, Default)]
pub struct TrialCall {
    pub role: String,
    pub tool: String,
    pub args: String,
    /// For each policy that the call was evaluated under: the policy's name, and the verdict in
    /// sentences.
    pub verdicts: Vec<(&'static str, Vec<String>)>,
}
