//! Tells generated values (times, random values and new ids) apart from values that only depend on
//! one.
//!
//! `now() + interval '1 day'` is a time, but `CASE WHEN due < now() THEN 'late' END` only depends
//! on one. A value stays generated only through the expressions that this module lists.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, DataType, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, Query, SelectItem, SetExpr, UnaryOperator, Value, visit_expressions,
};

use super::formula::{
    CLOCK_FUNCTIONS, CLOCK_KEYWORDS, RANDOM_FUNCTIONS, SQLITE_CLOCK_FUNCTIONS, is_in_list,
    is_volatile, lowercase_word, means_now, tokenize,
};
use super::functions;
use super::origin::{TracedValue, ValueOrigin};
use super::outline::TableName;
use super::writes::aliased_table;

const MAX_DEPTH: usize = 48;

/// Functions that return a time in another format or time zone, or rounded or shifted.
const TIME_PRESERVING_FUNCTIONS: &str = "date date_add date_bin date_subtract date_trunc datetime julianday \
    strftime time timestamp timestamptz timezone to_char to_timestamp unixepoch";
/// Functions that round or reformat their first argument.
const REFORMATTING_FUNCTIONS: &str = "ceil ceiling floor replace round trunc";
/// Functions that return a random value if their first argument is one.
const RANDOM_PRESERVING_FUNCTIONS: &str = "abs btrim digest encode hex left lower lpad md5 right rpad sha256 \
    substr substring to_char to_hex translate trim upper";
const CONCATENATING_FUNCTIONS: &str = "concat concat_ws crypt format printf";
const RECORD_FUNCTIONS: &str = "hstore json json_array json_build_array json_build_object json_object \
    jsonb_build_array jsonb_build_object jsonb_strip_nulls row row_to_json to_json to_jsonb";
/// Functions and keywords that are not pure, but give the same result in the preview and the
/// commit.
const SESSION_CONSTANTS: &str = "current_query current_role current_setting current_user \
    inet_client_addr make_interval session_user";
/// The factors that convert between days, seconds and fractions of a second.
const TIME_UNIT_FACTORS: [f64; 5] = [1e3, 1e6, 1e9, 86_400.0, 86_400_000.0];

/// Resolves the names in a formula to the origins of their values.
pub(super) trait NameResolver {
    /// Traces a column or a variable.
    fn resolve_name(&self, qualifier: Option<&str>, name: &str) -> TracedValue;

    /// Returns the origin of a column that a subquery selects.
    fn resolve_selected_column(&self, table: &TableName, column: &str) -> ValueOrigin;

    /// Returns the origin of a stored function's result, or `None` if the database has no function
    /// of that name.
    fn resolve_stored_function(&self, name: &str, arguments: ValueOrigin) -> Option<ValueOrigin>;

    /// Returns whether the formula is stored in the database, as opposed to being part of the call.
    fn is_stored_code(&self) -> bool;
}

/// Works out where the value of `expr` comes from.
pub(super) fn trace(expr: &Expr, resolver: &dyn NameResolver) -> TracedValue {
    Tracer { resolver, depth: 0 }.trace(expr)
}

/// Walks an expression to find its origin, to a depth of at most `MAX_DEPTH`.
#[derive(Clone, Copy)]
struct Tracer<'a> {
    resolver: &'a dyn NameResolver,
    depth: usize,
}

impl Tracer<'_> {
    fn trace(mut self, expr: &Expr) -> TracedValue {
        self.depth += 1;
        let origin = match expr {
            _ if self.depth > MAX_DEPTH => self.trace_unrecognised(expr),
            Expr::Value(literal) if literal.value == Value::Null => ValueOrigin::Absent,
            Expr::Identifier(name) => return self.trace_name(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => return self.trace_name(names),
            Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => return self.trace(inner),
            Expr::Cast { expr: inner, .. } if is_now(inner) => ValueOrigin::Time,
            Expr::Cast { data_type: DataType::Bool | DataType::Boolean, .. } => {
                self.trace_unrecognised(expr)
            }
            Expr::Cast { expr: inner, .. } => return self.trace(inner),
            Expr::Case { operand, conditions, else_result, .. } => {
                let tests = conditions.iter().map(|when| &when.condition).chain(operand.as_deref());
                let choice = ValueOrigin::derived_from(tests.map(|test| self.trace_operand(test)));
                let mut branches: Vec<_> =
                    conditions.iter().map(|when| self.trace(&when.result)).collect();
                branches.push(
                    else_result
                        .as_ref()
                        .map_or(ValueOrigin::Absent.into(), |result| self.trace(result)),
                );
                return trace_conditional(choice, &branches);
            }
            Expr::Function(function) => return self.trace_call(expr, function),
            Expr::Subquery(query) => {
                self.trace_subquery(query).unwrap_or_else(|| self.trace_unrecognised(expr))
            }
            Expr::AtTimeZone { timestamp, time_zone } => preserve_origin(
                ValueOrigin::Time,
                &[self.trace_operand(timestamp), self.trace_operand(time_zone)],
            ),
            Expr::Extract { field: DateTimeField::Epoch, expr: inner, .. } => {
                preserve_origin(ValueOrigin::Time, &[self.trace_operand(inner)])
            }
            Expr::Ceil { expr: inner, .. } | Expr::Floor { expr: inner, .. } => {
                reformatted_origin(&[self.trace_operand(inner)])
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                preserve_origin(ValueOrigin::Random, &[self.trace_operand(inner)])
            }
            Expr::Substring { expr: text, substring_from, substring_for, .. } => {
                let parts = [&**text].into_iter().chain(substring_from.as_deref());
                let parts =
                    parts.chain(substring_for.as_deref()).map(|part| self.trace_operand(part));
                preserve_origin(ValueOrigin::Random, &parts.collect::<Vec<_>>())
            }
            Expr::BinaryOp { left, op, right } => self.trace_binary(left, op, right),
            _ => self.trace_unrecognised(expr),
        };
        origin.into()
    }

    /// Returns the origin of `expr` when another value is computed from it.
    fn trace_operand(self, expr: &Expr) -> ValueOrigin {
        match self.trace(expr) {
            TracedValue { is_unstable: true, .. } => ValueOrigin::Dependent,
            TracedValue { origin: ValueOrigin::Copy(_), .. } if self.resolver.is_stored_code() => {
                ValueOrigin::Random
            }
            TracedValue { origin: ValueOrigin::Copy(_), .. } => ValueOrigin::Dependent,
            TracedValue { origin, .. } => origin,
        }
    }

    fn trace_name(self, parts: &[Ident]) -> TracedValue {
        let mut parts = parts.iter().rev().map(|part| part.value.to_lowercase());
        match (parts.next().unwrap_or_default(), parts.next()) {
            (name, None) if is_in_list(CLOCK_KEYWORDS, &name) => ValueOrigin::Time.into(),
            (name, None) if is_in_list(SESSION_CONSTANTS, &name) => ValueOrigin::Constant.into(),
            (name, qualifier) => self.resolver.resolve_name(qualifier.as_deref(), &name),
        }
    }

    fn trace_binary(self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> ValueOrigin {
        use BinaryOperator::*;
        use ValueOrigin::{Constant, Random, Record, Time};
        let parts = [self.trace_operand(left), self.trace_operand(right)];
        let is_offset = |part: ValueOrigin| part.is_fixed() || part == Random;
        match (parts, operator) {
            (_, StringConcat) => self.trace_concatenation(&parts),
            ([Time, other] | [other, Time], Plus) if is_offset(other) => Time,
            // The difference between two times is a duration, and not a time.
            ([Time, other], Minus) if is_offset(other) && is_duration(right) => Time,
            ([Time, _], Multiply | Divide) if is_time_unit(right) => Time,
            ([_, Time], Multiply) if is_time_unit(left) => Time,
            ([Record, other], Minus) if other.is_fixed() => Record,
            (
                [Random, Constant | Random] | [Constant, Random],
                Plus | Minus | Multiply | Divide | Modulo | BitwiseAnd | BitwiseOr,
            ) => Random,
            _ => ValueOrigin::derived_from(parts),
        }
    }

    /// Returns the origin of concatenated text. Text with a random part is random too, so `'INV-'
    /// || nextval(…)` is a new id.
    fn trace_concatenation(self, parts: &[ValueOrigin]) -> ValueOrigin {
        let is_plain = |part: &ValueOrigin| part.is_fixed() || *part == ValueOrigin::Random;
        if parts.contains(&ValueOrigin::Random) && parts.iter().all(is_plain) {
            ValueOrigin::Random
        } else {
            self.trace_record(parts)
        }
    }

    /// Returns the origin of a value that bundles `parts`. Only stored code can produce a `Record`.
    fn trace_record(self, parts: &[ValueOrigin]) -> ValueOrigin {
        let is_record = self.resolver.is_stored_code()
            && parts.iter().any(|part| part.is_generated())
            && parts.iter().all(|part| part.is_generated() || part.is_fixed());
        if is_record {
            ValueOrigin::Record
        } else {
            ValueOrigin::derived_from(parts.iter().copied())
        }
    }

    fn trace_call(self, whole: &Expr, function: &Function) -> TracedValue {
        let name = TableName::new(&function.name).bare_name;
        let Some(arguments) = arguments(function) else {
            return self.trace_unrecognised(whole).into();
        };
        match (name.as_str(), arguments.as_slice()) {
            ("coalesce" | "ifnull", _) => {
                let branches: Vec<_> =
                    arguments.iter().map(|argument| self.trace(argument)).collect();
                let is_stable = |branch: &TracedValue| !branch.is_unstable;
                return TracedValue::one_of(&branches, branches.iter().all(is_stable));
            }
            ("iif" | "if", [test, then, otherwise]) => {
                return trace_conditional(
                    self.trace_operand(test),
                    &[self.trace(then), self.trace(otherwise)],
                );
            }
            _ => {}
        }
        let takes_time = is_in_list(TIME_PRESERVING_FUNCTIONS, &name);
        // The arguments after the time are modifiers, and there `'subsec'` does not mean the
        // current time.
        let time_index = usize::from(is_in_list("strftime timezone", &name));
        let part = |(index, argument): (usize, &&Expr)| {
            if takes_time && index == time_index && is_now(argument) {
                ValueOrigin::Time
            } else {
                self.trace_operand(argument)
            }
        };
        let parts: Vec<_> = arguments.iter().enumerate().map(part).collect();
        let any = ValueOrigin::derived_from(parts.iter().copied());
        let is_time = parts.contains(&ValueOrigin::Time)
            && parts.iter().all(|part| *part == ValueOrigin::Time || part.is_fixed());
        let is_epoch = arguments.first().is_some_and(|unit| unit.to_string().contains("'epoch'"));
        let origin = match name.as_str() {
            name if is_in_list(CLOCK_KEYWORDS, name) || is_in_list(CLOCK_FUNCTIONS, name) => {
                ValueOrigin::Time
            }
            name if is_in_list(SQLITE_CLOCK_FUNCTIONS, name) && parts.is_empty() => {
                ValueOrigin::Time
            }
            "strftime" if parts == [ValueOrigin::Constant] => ValueOrigin::Time,
            name if is_in_list(RANDOM_FUNCTIONS, name) && any.is_fixed() => ValueOrigin::Random,
            "date_part" if is_time && is_epoch => ValueOrigin::Time,
            "greatest" | "least" if is_time => ValueOrigin::Time,
            _ if takes_time && is_time => ValueOrigin::Time,
            name if is_in_list(REFORMATTING_FUNCTIONS, name) => reformatted_origin(&parts),
            name if is_in_list(RANDOM_PRESERVING_FUNCTIONS, name) => {
                preserve_origin(ValueOrigin::Random, &parts)
            }
            name if is_in_list(CONCATENATING_FUNCTIONS, name) => self.trace_concatenation(&parts),
            name if is_in_list(RECORD_FUNCTIONS, name) => self.trace_record(&parts),
            name if self.encodes_id(name, &parts) => ValueOrigin::Random,
            name => self.trace_other_function(name, any),
        };
        origin.into()
    }

    /// Returns whether stored code passes a new id to a stored function whose result depends only
    /// on its arguments.
    fn encodes_id(self, name: &str, arguments: &[ValueOrigin]) -> bool {
        self.resolver.is_stored_code()
            && preserve_origin(ValueOrigin::Random, arguments) == ValueOrigin::Random
            && self
                .resolver
                .resolve_stored_function(name, ValueOrigin::Constant)
                .is_some_and(ValueOrigin::is_fixed)
    }

    fn trace_other_function(self, name: &str, arguments: ValueOrigin) -> ValueOrigin {
        let is_known = functions::is_pure(name) || is_in_list(SESSION_CONSTANTS, name);
        let unknown = ValueOrigin::derived_from([arguments, ValueOrigin::Unknown]);
        let built_in = if is_known { arguments } else { unknown };
        self.resolver.resolve_stored_function(name, arguments).unwrap_or(built_in)
    }

    /// Traces `(SELECT value)`, or a subquery that selects a column or its maximum from one table.
    /// Returns `None` for any other subquery.
    fn trace_subquery(self, query: &Query) -> Option<ValueOrigin> {
        let SetExpr::Select(select) = &*query.body else { return None };
        let [SelectItem::UnnamedExpr(item) | SelectItem::ExprWithAlias { expr: item, .. }] =
            select.projection.as_slice()
        else {
            return None;
        };
        let from = match select.from.as_slice() {
            [] if select.selection.is_none() => return Some(self.trace_operand(item)),
            [from] if from.joins.is_empty() => from,
            _ => return None,
        };
        let column = match item {
            Expr::Function(function) if TableName::new(&function.name).bare_name == "max" => {
                *arguments(function)?.first()?
            }
            _ => item,
        };
        let column = match column {
            Expr::Identifier(name) => name,
            Expr::CompoundIdentifier(names) => names.last()?,
            _ => return None,
        };
        let (_, table) = aliased_table(&from.relation)?;
        Some(self.resolver.resolve_selected_column(&table, &column.value.to_lowercase()))
    }

    /// Returns the origin of an expression whose form is not recognised. Such a value never counts
    /// as generated.
    fn trace_unrecognised(self, expr: &Expr) -> ValueOrigin {
        if matches!(expr, Expr::Value(_)) {
            return ValueOrigin::Constant;
        }
        let tokens = tokenize(&expr.to_string());
        let has_query =
            tokens.iter().any(|token| is_in_list("select table", &lowercase_word(Some(token))));
        let mut parts = Vec::from_iter(has_query.then_some(ValueOrigin::Unknown));
        parts.extend(is_volatile(&tokens).then_some(ValueOrigin::Dependent));
        let _ = visit_expressions(expr, |inner| {
            parts.push(match inner {
                Expr::Identifier(name) => self.trace_name(std::slice::from_ref(name)).origin,
                Expr::CompoundIdentifier(names) => self.trace_name(names).origin,
                Expr::Function(function) if arguments(function).is_some() => self
                    .trace_other_function(
                        &TableName::new(&function.name).bare_name,
                        ValueOrigin::Constant,
                    ),
                Expr::Function(_) => ValueOrigin::Unknown,
                _ => ValueOrigin::Constant,
            });
            ControlFlow::<()>::Continue(())
        });
        ValueOrigin::derived_from(parts)
    }
}

/// Traces a conditional expression. `choice` is the origin of its condition.
fn trace_conditional(choice: ValueOrigin, branches: &[TracedValue]) -> TracedValue {
    let chosen = TracedValue::one_of(branches, choice.is_fixed());
    if chosen.origin.is_generated() || choice.is_fixed() {
        chosen
    } else {
        ValueOrigin::derived_from([choice, chosen.origin]).into()
    }
}

/// Returns `origin` if the first of `parts` has that origin and the others are fixed. Otherwise the
/// result is only derived from `parts`.
fn preserve_origin(origin: ValueOrigin, parts: &[ValueOrigin]) -> ValueOrigin {
    match parts.split_first() {
        Some((first, rest)) if *first == origin && rest.iter().all(|part| part.is_fixed()) => {
            origin
        }
        _ => ValueOrigin::derived_from(parts.iter().copied()),
    }
}

/// Returns the origin of a rounded or reformatted value. A time stays a time, and a random value
/// stays random.
fn reformatted_origin(parts: &[ValueOrigin]) -> ValueOrigin {
    let is_time = parts.first() == Some(&ValueOrigin::Time);
    preserve_origin(if is_time { ValueOrigin::Time } else { ValueOrigin::Random }, parts)
}

/// Returns the arguments of a function call. Returns `None` for a window function, or if an
/// argument is `*` or a query.
fn arguments(function: &Function) -> Option<Vec<&Expr>> {
    let list = match &function.args {
        _ if function.over.is_some() => return None,
        FunctionArguments::None => return Some(Vec::new()),
        FunctionArguments::Subquery(_) => return None,
        FunctionArguments::List(list) => list,
    };
    let mut values = Vec::new();
    for argument in &list.args {
        let (FunctionArg::Named { arg, .. }
        | FunctionArg::ExprNamed { arg, .. }
        | FunctionArg::Unnamed(arg)) = argument;
        let FunctionArgExpr::Expr(value) = arg else { return None };
        values.push(value);
    }
    Some(values)
}

fn is_now(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(literal)
        if matches!(&literal.value, Value::SingleQuotedString(text) if means_now(text)))
}

fn numeric_literal(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => numeric_literal(inner),
        Expr::Value(literal) => literal.to_string().parse().ok(),
        _ => None,
    }
}

fn is_time_unit(expr: &Expr) -> bool {
    numeric_literal(expr).is_some_and(|factor| TIME_UNIT_FACTORS.contains(&factor))
}

fn is_duration(expr: &Expr) -> bool {
    let text = expr.to_string().to_lowercase();
    text.contains("interval") || text.chars().all(|c| c.is_ascii_digit() || " .*()".contains(c))
}
