//! What the policy's page shows.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{ActionId, Class, Scope, Timestamp};

#[derive(Clone, Debug)]
pub struct Version {
    pub number: i64,
    pub at: Timestamp,
    /// Who or what proposed it.
    pub author: String,
    /// The action that installed it. The first has none.
    pub action: Option<ActionId>,
}

/// A draft of the policy, which lives only in the page's form.
#[derive(Clone, Debug, Default)]
pub struct Workbench {
    pub source: String,
    /// The version in force, which the draft is compared with.
    pub version: i64,
    /// The version that was in force when the draft began.
    pub base: i64,
    pub is_changed: bool,
    /// Why it does not load, and rules that can never match.
    pub findings: Vec<String>,
    /// Why what was last asked for was not done.
    pub refusal: Option<String>,
    pub widenings: Vec<String>,
    pub matrix: Option<Matrix>,
    pub routes: Vec<(String, String)>,
    pub form: Option<Form>,
    /// What was typed into it and could not be taken, by key.
    pub unapplied: BTreeMap<String, String>,
    /// Tools that an upstream offers, and that have no class.
    pub unclassified: Vec<String>,
    /// The changes to the gate that wait for admins.
    pub waiting: Vec<(ActionId, String)>,
    pub trial: Trial,
    pub history: Vec<Version>,
}

#[derive(Clone, Debug)]
pub struct Matrix {
    pub roles: Vec<String>,
    pub rows: Vec<MatrixRow>,
    /// What each class offers, where no role or route says otherwise.
    pub offers: Vec<(Class, Vec<Scope>, Duration)>,
    /// It has only the first roles or tools.
    pub is_cut: bool,
}

#[derive(Clone, Debug)]
pub struct MatrixRow {
    pub tool: String,
    pub class: Option<Class>,
    /// For each role, from the most lenient: what can become of a call that its lists cover. Empty
    /// if it does not have the tool.
    pub cells: Vec<Vec<&'static str>>,
}

/// One role, tool, class or route.
#[derive(Clone, Debug)]
pub struct Form {
    /// Such as `roles:coder`. With no name, it is a new one.
    pub item: String,
    pub title: String,
    pub fields: Vec<FormField>,
    pub can_remove: bool,
}

#[derive(Clone, Debug)]
pub struct FormField {
    pub key: &'static str,
    pub label: &'static str,
    pub shape: Shape,
    /// A list has one item on each line. Empty where the key is left out.
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Text,
    Number,
    Flag,
    Lines,
    /// Lines of `name = value`.
    Pairs,
    OneOf(&'static [&'static str]),
    SomeOf(&'static [&'static str]),
}

/// A call that is tried, as it was typed.
#[derive(Clone, Debug, Default)]
pub struct Trial {
    pub role: String,
    pub tool: String,
    pub args: String,
    /// For each policy that it was tried under: its name, and the verdict in sentences.
    pub verdicts: Vec<(&'static str, Vec<String>)>,
}
