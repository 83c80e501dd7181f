//! A route's `when`, in CEL.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, Program};
use serde_json::Value;

use super::Call;
use super::file::Text;
use crate::mistake::{Mistake, excerpt};

const VARIABLES: [&str; 5] = ["args", "count", "role", "agent", "root"];
const COMMON_FUNCTIONS: [&str; 5] = ["contains", "endsWith", "matches", "size", "startsWith"];
const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static STANDARD: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

#[derive(Debug)]
pub(super) struct Condition(Program);

impl Condition {
    pub fn new(text: &Text) -> Result<Self, Mistake> {
        let program = STANDARD.compile(text.get_ref()).map_err(|errors| {
            let cause = errors.errors.first().map(|error| error.msg.as_str()).unwrap_or_default();
            Mistake::new(text.span(), format!("the condition does not parse: {cause}"))
                .help("conditions are CEL, as in `args.amount > 500 && role == 'billing'`")
        })?;
        let references = program.references();
        let is_known = |name: &&str| VARIABLES.contains(name) || TYPE_NAMES.contains(name);
        if let Some(name) = references.variables().into_iter().filter(|n| !is_known(n)).min() {
            return Err(Mistake::new(text.span(), format!("unknown variable `{name}`"))
                .help(format!("did you mean `args.{name}`? Variables: {}", VARIABLES.join(", "))));
        }
        let is_unknown = |name: &&str| {
            name.starts_with(char::is_alphabetic) && STANDARD.function(name).is_none()
        };
        if let Some(name) = references.functions().into_iter().filter(is_unknown).min() {
            return Err(Mistake::new(text.span(), format!("unknown function `{name}`"))
                .suggest(name, COMMON_FUNCTIONS));
        }
        Ok(Self(program))
    }

    pub fn holds(&self, facts: &Context<'_, '_>) -> Result<bool, String> {
        match self.0.execute(facts) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("it is neither true nor false".to_owned()),
            Err(error) => Err(excerpt(&error.to_string())),
        }
    }
}

/// The variables of a condition. Only a count that the gate measured is among them.
pub(super) fn facts(
    call: &Call<'_>,
    role: &str,
    root: &str,
    count: Option<u64>,
) -> Context<'static, 'static> {
    let mut facts = Context::with_env(Arc::clone(&STANDARD));
    facts.add_variable_from_value("args", convert(call.args));
    facts.add_variable_from_value("role", role);
    facts.add_variable_from_value("agent", call.agent);
    facts.add_variable_from_value("root", root);
    if let Some(count) = count {
        facts.add_variable_from_value("count", convert(&count.into()));
    }
    facts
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
