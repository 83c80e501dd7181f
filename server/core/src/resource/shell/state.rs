//! Tracks what is known about the shell at one point in a script.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::resource::NormalizedPath;

const MAX_WORKING_DIRS: usize = 8;
const MAX_VARIABLES: usize = 64;
const MAX_VALUE_BYTES: usize = 4096;

/// What is known about the value of a shell variable.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum VariableValue {
    Text(Rc<str>),
    /// One of the names that this glob matches.
    GlobMatch(Rc<str>),
    /// An integer whose value is not known.
    Number,
}

/// What is known about the shell at one point in a script.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ShellState {
    /// Each directory that the shell may be in. There can be several, because a `cd` can fail.
    /// Empty if the directory is unknown.
    pub working_dirs: Rc<[NormalizedPath]>,
    /// The variables whose values are known. Any other variable may hold anything.
    variables: Rc<BTreeMap<Rc<str>, VariableValue>>,
    /// Standard input comes from a pipe, a file or a here-document.
    pub has_stdin: bool,
    /// False after `exit`.
    is_reachable: bool,
}

/// The shell's state after a command, for each of its two outcomes.
pub(super) struct ExitStates {
    pub ok: ShellState,
    pub failed: ShellState,
}

impl ShellState {
    pub fn new(folder: NormalizedPath) -> Self {
        Self {
            working_dirs: [folder].into(),
            variables: Rc::default(),
            has_stdin: false,
            is_reachable: true,
        }
    }

    /// Returns the state in which a child shell starts.
    pub fn for_child(&self) -> Self {
        Self { variables: Rc::default(), ..self.clone() }
    }

    pub fn with_stdin(self, has_stdin: bool) -> Self {
        Self { has_stdin, ..self }
    }

    pub fn with_working_dirs(self, folders: Vec<NormalizedPath>) -> Self {
        Self { working_dirs: folders.into(), ..self }
    }

    pub fn into_unreachable(self) -> Self {
        Self { is_reachable: false, ..self }
    }

    pub fn get(&self, name: &str) -> Option<&VariableValue> {
        self.variables.get(name)
    }

    /// Sets a variable. Its value becomes unknown if `value` is `None` or too large, or if too many
    /// variables are tracked already.
    pub fn set(&mut self, name: &str, value: Option<VariableValue>) {
        let is_small = |value: &VariableValue| match value {
            VariableValue::Text(text) | VariableValue::GlobMatch(text) => {
                text.len() <= MAX_VALUE_BYTES
            }
            VariableValue::Number => true,
        };
        let variables = Rc::make_mut(&mut self.variables);
        variables.remove(name);
        if let Some(value) =
            value.filter(|value| is_small(value) && variables.len() < MAX_VARIABLES)
        {
            variables.insert(name.into(), value);
        }
    }

    /// Merges two possible states, and keeps only what is true in both.
    pub fn merge(mut self, other: &Self) -> Self {
        if self.is_reachable != other.is_reachable {
            return if self.is_reachable { self } else { other.clone() };
        }
        if self.working_dirs != other.working_dirs {
            let mut folders = self.working_dirs.to_vec();
            folders.extend(
                other
                    .working_dirs
                    .iter()
                    .filter(|folder| !self.working_dirs.contains(folder))
                    .cloned(),
            );
            let is_known = !self.working_dirs.is_empty()
                && !other.working_dirs.is_empty()
                && folders.len() <= MAX_WORKING_DIRS;
            self.working_dirs = if is_known { folders.into() } else { Rc::default() };
        }
        if !Rc::ptr_eq(&self.variables, &other.variables) {
            Rc::make_mut(&mut self.variables).retain(|name, value| match other.get(name) {
                Some(same) if same == value => true,
                Some(other) if other.is_number() && value.is_number() => {
                    *value = VariableValue::Number;
                    true
                }
                _ => false,
            });
        }
        self
    }
}

impl VariableValue {
    pub fn is_number(&self) -> bool {
        match self {
            Self::Text(text) => text.parse::<i64>().is_ok(),
            Self::GlobMatch(_) => false,
            Self::Number => true,
        }
    }
}

impl ExitStates {
    /// Returns the state after the command, whether it succeeded or failed.
    pub fn merged(self) -> ShellState {
        self.ok.merge(&self.failed)
    }
}

impl From<ShellState> for ExitStates {
    fn from(state: ShellState) -> Self {
        Self { ok: state.clone(), failed: state }
    }
}
