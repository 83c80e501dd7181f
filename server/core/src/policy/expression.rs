//! CEL, as routes' conditions and tools' facts are written in it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use cel::extractors::This;
use cel::{Context, Env, ExecutionError, Program};
use serde_json::Value;

use crate::mistake::{Mistake, excerpt};
use crate::resource::Location;

const SUM: &str = "sum";
const COMMON_FUNCTIONS: [&str; 6] = ["contains", "endsWith", "matches", "size", "startsWith", SUM];
const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static STANDARD: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

#[derive(Debug)]
pub(super) struct Expression(Program);

/// The values that expressions are evaluated over.
pub(super) struct Variables(Context<'static, 'static>);

impl Expression {
    pub fn new(text: &str, span: Range<usize>, variables: &[&str]) -> Result<Self, Mistake> {
        let wrong = |message: String| Mistake::new(span.clone(), message);
        let program = STANDARD.compile(text).map_err(|errors| {
            let cause = errors.errors.first().map(|error| error.msg.as_str()).unwrap_or_default();
            wrong(format!("the expression does not parse: {cause}"))
                .help("expressions are CEL, as in `args.amount > 500 && args.currency == 'EUR'`")
        })?;
        let references = program.references();
        let is_known = |name: &&str| variables.contains(name) || TYPE_NAMES.contains(name);
        if let Some(name) = references.variables().into_iter().filter(|n| !is_known(n)).min() {
            return Err(wrong(format!("unknown variable `{name}`"))
                .help(format!("did you mean `args.{name}`? Variables: {}", variables.join(", "))));
        }
        let is_unknown = |name: &&str| {
            name.starts_with(char::is_alphabetic)
                && *name != SUM
                && STANDARD.function(name).is_none()
        };
        if let Some(name) = references.functions().into_iter().filter(is_unknown).min() {
            return Err(wrong(format!("unknown function `{name}`")).suggest(name, COMMON_FUNCTIONS));
        }
        Ok(Self(program))
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.0.references().has_variable(variable)
    }

    pub fn holds(&self, variables: &Variables) -> Result<bool, String> {
        self.value(variables)?.as_bool().ok_or_else(|| "it is neither true nor false".to_owned())
    }

    pub fn value(&self, variables: &Variables) -> Result<Value, String> {
        let value = self.0.execute(&variables.0).map_err(|error| excerpt(&error.to_string()))?;
        value.json().map_err(|_| "its value is not JSON".to_owned())
    }
}

impl Variables {
    pub fn new(args: &Value) -> Self {
        Self::empty().with("args", Some(args))
    }

    /// Returns the variables that say who calls, and nothing about the call.
    pub fn of_caller(role: &str, agent: &str, root: &Location) -> Self {
        Self::empty()
            .with("role", Some(&role.into()))
            .with("agent", Some(&agent.into()))
            .with("root", Some(&root.as_str().into()))
    }

    fn empty() -> Self {
        let mut context = Context::with_env(Arc::clone(&STANDARD));
        // It could fail only if the standard library had the name, and would then have its own.
        let _ = context.add_function(SUM, sum);
        Self(context)
    }

    /// A variable with no value fails the expressions that use it.
    pub fn with(mut self, name: &str, value: Option<&Value>) -> Self {
        if let Some(value) = value {
            self.0.add_variable_from_value(name, convert(value));
        }
        self
    }
}

/// An integer if every item is. Otherwise it is rounded, so that 0.1 and 0.2 make 0.3.
fn sum(This(items): This<Arc<Vec<cel::Value>>>) -> Result<cel::Value, ExecutionError> {
    use cel::Value::{Float, Int};
    let add = |total: cel::Value, item: &cel::Value| match (total, item) {
        (Int(total), Int(item)) => total.checked_add(*item).map(Int),
        (Int(total), Float(item)) => Some(Float(total as f64 + item)),
        (Float(total), Int(item)) => Some(Float(total + *item as f64)),
        (Float(total), Float(item)) => Some(Float(total + item)),
        _ => None,
    };
    match items.iter().try_fold(Int(0), add) {
        Some(Float(total)) => Ok(Float((total * 1e9).round() / 1e9)),
        Some(total) => Ok(total),
        None => Err(ExecutionError::function_error(SUM, "it takes a list of numbers")),
    }
}

/// Integers become CEL's `int` where they fit, since its literals are and it mixes no types in sums.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => (number.as_i64().map(cel::Value::Int))
            .or(number.as_u64().map(cel::Value::UInt))
            .or(number.as_f64().map(cel::Value::Float))
            .unwrap_or(cel::Value::Null),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(members) => {
            let members = members.iter().map(|(key, value)| (key.as_str(), convert(value)));
            members.collect::<HashMap<_, _>>().into()
        }
    }
}
