//! Expressions in CEL (Common Expression Language), which policies use for conditions, budgets,
//! facts and validators.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use cel::extractors::This;
use cel::{Context, Env, ExecutionError, Program};
use serde_json::Value;

use super::file::SpannedText;
use crate::diagnostic::{Diagnostic, excerpt};
use crate::resource::NormalizedPath;

const SUM: &str = "sum";
const COMMON_FUNCTIONS: [&str; 6] = ["contains", "endsWith", "matches", "size", "startsWith", SUM];
const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static STANDARD_ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// A compiled CEL expression.
#[derive(Debug)]
pub(super) struct Expression(Program);

/// The variables that an expression is evaluated with.
pub(super) struct Variables(Context<'static, 'static>);

impl Expression {
    /// Compiles `text`. An unknown function, or a variable that is not in `variables`, is an error.
    pub fn compile(text: &str, span: Range<usize>, variables: &[&str]) -> Result<Self, Diagnostic> {
        let diagnostic = |message: String| Diagnostic::new(span.clone(), message);
        let program = STANDARD_ENV.compile(text).map_err(|errors| {
            let cause = errors.errors.first().map(|error| error.msg.as_str()).unwrap_or_default();
            diagnostic(format!("the expression does not parse: {cause}")).with_help(
                "expressions are CEL, as in `args.amount > 500 && args.currency == 'EUR'`",
            )
        })?;
        let references = program.references();
        let is_known = |name: &&str| variables.contains(name) || TYPE_NAMES.contains(name);
        if let Some(name) = references.variables().into_iter().filter(|name| !is_known(name)).min()
        {
            let meant = variables
                .iter()
                .find(|known| strsim::osa_distance(name, known) == 1)
                .map_or(format!("args.{name}"), ToString::to_string);
            let help = format!("did you mean `{meant}`? Variables: {}", variables.join(", "));
            return Err(diagnostic(format!("unknown variable `{name}`")).with_help(help));
        }
        let is_unknown = |name: &&str| {
            name.starts_with(char::is_alphabetic)
                && *name != SUM
                && STANDARD_ENV.function(name).is_none()
        };
        if let Some(name) = references.functions().into_iter().filter(is_unknown).min() {
            return Err(
                diagnostic(format!("unknown function `{name}`")).suggest(name, COMMON_FUNCTIONS)
            );
        }
        Ok(Self(program))
    }

    pub fn uses_variable(&self, variable: &str) -> bool {
        self.0.references().has_variable(variable)
    }

    /// Evaluates the expression as a condition. A result that is not a boolean is an error.
    pub fn is_true(&self, variables: &Variables) -> Result<bool, String> {
        self.evaluate(variables)?
            .as_bool()
            .ok_or_else(|| "the expression's value is neither true nor false".to_owned())
    }

    pub fn evaluate(&self, variables: &Variables) -> Result<Value, String> {
        let value = self.0.execute(&variables.0).map_err(|error| excerpt(&error.to_string()))?;
        value.json().map_err(|_| "the expression's value is not JSON".to_owned())
    }
}

impl Variables {
    /// Returns a set of variables that holds only `args`.
    pub fn new(args: &Value) -> Self {
        Self::empty().with("args", Some(args))
    }

    /// Returns the variables that say who calls, and nothing about the call.
    pub fn for_caller(role: &str, agent: &str, root: &NormalizedPath) -> Self {
        Self::empty()
            .with("role", Some(&role.into()))
            .with("agent", Some(&agent.into()))
            .with("root", Some(&root.as_str().into()))
    }

    fn empty() -> Self {
        let mut context = Context::with_env(Arc::clone(&STANDARD_ENV));
        // Adding the function fails only if the standard library has a `sum`, which would then be
        // used instead.
        let _ = context.add_function(SUM, sum);
        Self(context)
    }

    /// Adds the variable `name`. If `value` is `None`, the variable stays undefined and expressions
    /// that use it fail.
    pub fn with(mut self, name: &str, value: Option<&Value>) -> Self {
        if let Some(value) = value {
            self.0.add_variable_from_value(name, to_cel(value));
        }
        self
    }
}

/// Implements `sum()`. The total is an integer if every item is. Otherwise it is rounded to nine
/// decimals, so that 0.1 and 0.2 make 0.3.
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
        None => Err(ExecutionError::function_error(SUM, "expected a list of numbers")),
    }
}

/// Converts JSON to a CEL value. An integer becomes an `int` if it fits, because CEL's literals
/// have that type and its arithmetic does not mix types.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => (number.as_i64().map(cel::Value::Int))
            .or(number.as_u64().map(cel::Value::UInt))
            .or(number.as_f64().map(cel::Value::Float))
            .unwrap_or(cel::Value::Null),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(members) => {
            let members = members.iter().map(|(key, value)| (key.as_str(), to_cel(value)));
            members.collect::<HashMap<_, _>>().into()
        }
    }
}

/// Compiles a CEL expression over the variables that a route's `when` has.
pub(super) fn compile_call_expression(text: &SpannedText) -> Result<Expression, Diagnostic> {
    let variables = ["args", "facts", "count", "role", "agent", "root"];
    Expression::compile(text.get_ref(), text.span(), &variables)
}
