//! What is known about the shell at one point of a script.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::resource::Location;

const MAX_FOLDERS: usize = 8;
const MAX_VARIABLES: usize = 64;
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Text(Rc<str>),
    /// One of the names that this glob matches.
    Match(Rc<str>),
    /// Some integer.
    Number,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct State {
    /// Each folder that the shell may be in, since a `cd` can fail. Empty if there is no telling.
    pub folders: Rc<[Location]>,
    /// A variable that is not here may hold anything.
    variables: Rc<BTreeMap<Rc<str>, Value>>,
    /// Standard input comes from a pipe, a file or a here-document.
    pub is_fed: bool,
    /// False after `exit`.
    is_reached: bool,
}

/// The states after a command, by its exit status.
pub(super) struct Flow {
    pub ok: State,
    pub failed: State,
}

impl State {
    pub fn at(folder: Location) -> Self {
        Self { folders: [folder].into(), variables: Rc::default(), is_fed: false, is_reached: true }
    }

    /// The state in which another shell starts from here.
    pub fn for_child(&self) -> Self {
        Self { variables: Rc::default(), ..self.clone() }
    }

    pub fn fed(self, is_fed: bool) -> Self {
        Self { is_fed, ..self }
    }

    pub fn moved(self, folders: Vec<Location>) -> Self {
        Self { folders: folders.into(), ..self }
    }

    pub fn unreached(self) -> Self {
        Self { is_reached: false, ..self }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.variables.get(name)
    }

    pub fn set(&mut self, name: &str, value: Option<Value>) {
        let is_small = |value: &Value| match value {
            Value::Text(text) | Value::Match(text) => text.len() <= MAX_VALUE_BYTES,
            Value::Number => true,
        };
        let variables = Rc::make_mut(&mut self.variables);
        variables.remove(name);
        if let Some(value) =
            value.filter(|value| is_small(value) && variables.len() < MAX_VARIABLES)
        {
            variables.insert(name.into(), value);
        }
    }

    /// What holds whichever of the two the shell is in.
    pub fn or(mut self, other: &Self) -> Self {
        if self.is_reached != other.is_reached {
            return if self.is_reached { self } else { other.clone() };
        }
        if self.folders != other.folders {
            let mut folders = self.folders.to_vec();
            folders.extend(
                other.folders.iter().filter(|folder| !self.folders.contains(folder)).cloned(),
            );
            let is_known = !self.folders.is_empty()
                && !other.folders.is_empty()
                && folders.len() <= MAX_FOLDERS;
            self.folders = if is_known { folders.into() } else { Rc::default() };
        }
        if !Rc::ptr_eq(&self.variables, &other.variables) {
            Rc::make_mut(&mut self.variables).retain(|name, value| match other.get(name) {
                Some(same) if same == value => true,
                Some(other) if other.is_number() && value.is_number() => {
                    *value = Value::Number;
                    true
                }
                _ => false,
            });
        }
        self
    }
}

impl Value {
    pub fn is_number(&self) -> bool {
        match self {
            Self::Text(text) => text.parse::<i64>().is_ok(),
            Self::Match(_) => false,
            Self::Number => true,
        }
    }
}

impl Flow {
    pub fn either(self) -> State {
        self.ok.or(&self.failed)
    }
}

impl From<State> for Flow {
    fn from(state: State) -> Self {
        Self { ok: state.clone(), failed: state }
    }
}
