//! Tells a value that is itself a time, a random value or a new id from one that depends on one.
//!
//! `now() + interval '1 day'` is a time. `CASE WHEN due < now() THEN 'late' END` only depends on
//! one. Only the shapes that are listed here keep a value fresh, and all others lose that.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, DataType, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, Query, SelectItem, SetExpr, UnaryOperator, Value, visit_expressions,
};

use super::formula::{
    CLOCK_CALLS, CLOCK_WORDS, RANDOM_CALLS, SQLITE_CLOCKS, is_among, is_volatile, means_now,
    tokens, word,
};
use super::functions;
use super::outline::TableName;
use super::writes::aliased;

const MAX_DEPTH: usize = 48;

/// Functions that give a time in another form, in another zone, rounded or shifted.
const KEEPS_TIME: &str = "date date_add date_bin date_subtract date_trunc datetime julianday \
    strftime time timestamp timestamptz timezone to_char to_timestamp unixepoch";
/// Functions that round or respell their first argument.
const RESPELLS: &str = "ceil ceiling floor replace round trunc";
/// Functions that give a random value if their first argument is one.
const KEEPS_RANDOM: &str = "abs btrim digest encode hex left lower lpad md5 right rpad sha256 \
    substr substring to_char to_hex translate trim upper";
const JOINS_TEXT: &str = "concat concat_ws crypt format printf";
const BUILDS_RECORD: &str = "hstore json json_array json_build_array json_build_object json_object \
    jsonb_build_array jsonb_build_object jsonb_strip_nulls row row_to_json to_json to_jsonb";
/// These are the same for the preview and the commit, though they are not pure.
const SESSION_FACTS: &str = "current_query current_role current_setting current_user \
    inet_client_addr make_interval session_user";
/// The factors between days, seconds and their fractions.
const TIME_UNITS: [f64; 5] = [1e3, 1e6, 1e9, 86_400.0, 86_400_000.0];

/// A column, by the place of its relation and its own place there.
pub type ColumnId = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// `NULL`, or the value that the column already has.
    Absent,
    Constant,
    /// Fixed by values that the commit compares.
    Row,
    Time,
    /// A random value or a new id.
    Random,
    /// A trigger's record of a row or an event, which holds fresh values beside fixed ones.
    Record,
    /// Read from a column that gets fresh values. Only the rows can tell if this is one of those.
    Copy(ColumnId),
    /// Read from something that the commit does not compare.
    Unknown,
    /// Worked out from a fresh value, and not one itself.
    Dependent,
}

impl Origin {
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Absent | Self::Constant | Self::Row)
    }

    pub fn is_fresh(self) -> bool {
        matches!(self, Self::Time | Self::Random | Self::Record | Self::Copy(_))
    }

    /// Returns the origin of an arbitrary function of `parts`.
    pub fn of_any(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::Constant, |all, part| match (all, part) {
            _ if all == Self::Dependent || part == Self::Dependent || part.is_fresh() => {
                Self::Dependent
            }
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Constant, Self::Constant) => Self::Constant,
            _ => Self::Row,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Traced {
    pub origin: Origin,
    /// Some rows get no fresh value.
    pub is_optional: bool,
    /// Which rows get a fresh value may differ between the preview and the commit.
    pub is_unsteady: bool,
}

impl From<Origin> for Traced {
    fn from(origin: Origin) -> Self {
        Self { origin, is_optional: false, is_unsteady: false }
    }
}

impl Traced {
    /// Returns what comes of choosing among `branches`. The choice `is_steady` if it depends only on
    /// values that the commit compares.
    pub fn either(branches: &[Self], is_steady: bool) -> Self {
        let all = Origin::of_any(branches.iter().map(|branch| branch.origin));
        let (fresh, others): (Vec<Self>, Vec<Self>) =
            branches.iter().partition(|branch| branch.origin.is_fresh());
        let Some(Self { origin, .. }) = fresh.first().copied() else {
            let is_absent = others.iter().all(|other| other.origin == Origin::Absent);
            return match all {
                _ if is_absent && is_steady => Origin::Absent.into(),
                _ if is_steady => Origin::of_any([all, Origin::Row]).into(),
                _ => Origin::of_any([all, Origin::Unknown]).into(),
            };
        };
        let may_stand_beside = |other: &Self| {
            other.origin == Origin::Absent
                || (is_steady && origin == Origin::Time && other.origin.is_fixed())
        };
        if fresh.iter().any(|branch| branch.origin != origin)
            || (fresh.len() > 1 && !is_steady)
            || !others.iter().all(may_stand_beside)
        {
            return Origin::Dependent.into();
        }
        Self {
            origin,
            is_optional: !others.is_empty() || fresh.iter().any(|branch| branch.is_optional),
            is_unsteady: !is_steady || fresh.iter().any(|branch| branch.is_unsteady),
        }
    }
}

/// What the names in a formula stand for.
pub(super) trait Scope {
    fn name(&self, qualifier: Option<&str>, name: &str) -> Traced;

    /// A column that a subquery selects.
    fn selected(&self, table: &TableName, column: &str) -> Origin;

    /// The result of a function that is stored in the database, if there is one of that name.
    fn stored_function(&self, name: &str, arguments: Origin) -> Option<Origin>;

    /// The formula is the database's own, and not the call's.
    fn is_stored(&self) -> bool;
}

pub(super) fn trace(expr: &Expr, scope: &dyn Scope) -> Traced {
    Tracer { scope, depth: 0 }.trace(expr)
}

#[derive(Clone, Copy)]
struct Tracer<'a> {
    scope: &'a dyn Scope,
    depth: usize,
}

impl Tracer<'_> {
    fn trace(mut self, expr: &Expr) -> Traced {
        self.depth += 1;
        let origin = match expr {
            _ if self.depth > MAX_DEPTH => self.opaque(expr),
            Expr::Value(literal) if literal.value == Value::Null => Origin::Absent,
            Expr::Identifier(name) => return self.name(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => return self.name(names),
            Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => return self.trace(inner),
            Expr::Cast { expr: inner, .. } if is_now(inner) => Origin::Time,
            Expr::Cast { data_type: DataType::Bool | DataType::Boolean, .. } => self.opaque(expr),
            Expr::Cast { expr: inner, .. } => return self.trace(inner),
            Expr::Case { operand, conditions, else_result, .. } => {
                let tests = conditions.iter().map(|when| &when.condition).chain(operand.as_deref());
                let choice = Origin::of_any(tests.map(|test| self.operand(test)));
                let mut branches: Vec<_> =
                    conditions.iter().map(|when| self.trace(&when.result)).collect();
                branches.push(
                    else_result.as_ref().map_or(Origin::Absent.into(), |own| self.trace(own)),
                );
                return choose(choice, &branches);
            }
            Expr::Function(function) => return self.call(expr, function),
            Expr::Subquery(query) => self.subquery(query).unwrap_or_else(|| self.opaque(expr)),
            Expr::AtTimeZone { timestamp, time_zone } => {
                keeps(Origin::Time, &[self.operand(timestamp), self.operand(time_zone)])
            }
            Expr::Extract { field: DateTimeField::Epoch, expr: inner, .. } => {
                keeps(Origin::Time, &[self.operand(inner)])
            }
            Expr::Ceil { expr: inner, .. } | Expr::Floor { expr: inner, .. } => {
                respells(&[self.operand(inner)])
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                keeps(Origin::Random, &[self.operand(inner)])
            }
            Expr::Substring { expr: text, substring_from, substring_for, .. } => {
                let parts = [&**text].into_iter().chain(substring_from.as_deref());
                let parts = parts.chain(substring_for.as_deref()).map(|part| self.operand(part));
                keeps(Origin::Random, &parts.collect::<Vec<_>>())
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            _ => self.opaque(expr),
        };
        origin.into()
    }

    /// Returns the origin of a value that something else is made from.
    fn operand(self, expr: &Expr) -> Origin {
        match self.trace(expr) {
            Traced { is_unsteady: true, .. } => Origin::Dependent,
            Traced { origin: Origin::Copy(_), .. } if self.scope.is_stored() => Origin::Random,
            Traced { origin: Origin::Copy(_), .. } => Origin::Dependent,
            Traced { origin, .. } => origin,
        }
    }

    fn name(self, parts: &[Ident]) -> Traced {
        let mut parts = parts.iter().rev().map(|part| part.value.to_lowercase());
        match (parts.next().unwrap_or_default(), parts.next()) {
            (name, None) if is_among(CLOCK_WORDS, &name) => Origin::Time.into(),
            (name, None) if is_among(SESSION_FACTS, &name) => Origin::Constant.into(),
            (name, qualifier) => self.scope.name(qualifier.as_deref(), &name),
        }
    }

    fn binary(self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Origin {
        use BinaryOperator::*;
        use Origin::{Constant, Random, Record, Time};
        let parts = [self.operand(left), self.operand(right)];
        let is_offset = |part: Origin| part.is_fixed() || part == Random;
        match (parts, operator) {
            (_, StringConcat) => self.joined(&parts),
            ([Time, other] | [other, Time], Plus) if is_offset(other) => Time,
            // A time less another time is an age, and an age is not a time.
            ([Time, other], Minus) if is_offset(other) && is_duration(right) => Time,
            ([Time, _], Multiply | Divide) if is_time_unit(right) => Time,
            ([_, Time], Multiply) if is_time_unit(left) => Time,
            ([Record, other], Minus) if other.is_fixed() => Record,
            (
                [Random, Constant | Random] | [Constant, Random],
                Plus | Minus | Multiply | Divide | Modulo | BitwiseAnd | BitwiseOr,
            ) => Random,
            _ => Origin::of_any(parts),
        }
    }

    /// Text that has a random part is itself random, as `'INV-' || nextval(…)` is a new id.
    fn joined(self, parts: &[Origin]) -> Origin {
        let is_plain = |part: &Origin| part.is_fixed() || *part == Origin::Random;
        match parts.contains(&Origin::Random) && parts.iter().all(is_plain) {
            true => Origin::Random,
            false => self.record(parts),
        }
    }

    fn record(self, parts: &[Origin]) -> Origin {
        let is_record = self.scope.is_stored()
            && parts.iter().any(|part| part.is_fresh())
            && parts.iter().all(|part| part.is_fresh() || part.is_fixed());
        if is_record { Origin::Record } else { Origin::of_any(parts.iter().copied()) }
    }

    fn call(self, whole: &Expr, function: &Function) -> Traced {
        let name = TableName::new(&function.name).bare;
        let Some(arguments) = arguments(function) else { return self.opaque(whole).into() };
        match (name.as_str(), arguments.as_slice()) {
            ("coalesce" | "ifnull", _) => {
                let branches: Vec<_> = arguments.iter().map(|own| self.trace(own)).collect();
                let is_steady = |branch: &Traced| !branch.is_unsteady;
                return Traced::either(&branches, branches.iter().all(is_steady));
            }
            ("iif" | "if", [test, then, otherwise]) => {
                return choose(self.operand(test), &[self.trace(then), self.trace(otherwise)]);
            }
            _ => {}
        }
        let takes_time = is_among(KEEPS_TIME, &name);
        // After the time itself come modifiers, among which `'subsec'` does not mean the present.
        let time_place = usize::from(is_among("strftime timezone", &name));
        let part = |(place, argument): (usize, &&Expr)| match takes_time
            && place == time_place
            && is_now(argument)
        {
            true => Origin::Time,
            false => self.operand(argument),
        };
        let parts: Vec<_> = arguments.iter().enumerate().map(part).collect();
        let any = Origin::of_any(parts.iter().copied());
        let is_time = parts.contains(&Origin::Time)
            && parts.iter().all(|part| *part == Origin::Time || part.is_fixed());
        let is_epoch = arguments.first().is_some_and(|unit| unit.to_string().contains("'epoch'"));
        let origin = match name.as_str() {
            name if is_among(CLOCK_WORDS, name) || is_among(CLOCK_CALLS, name) => Origin::Time,
            name if is_among(SQLITE_CLOCKS, name) && parts.is_empty() => Origin::Time,
            "strftime" if parts == [Origin::Constant] => Origin::Time,
            name if is_among(RANDOM_CALLS, name) && any.is_fixed() => Origin::Random,
            "date_part" if is_time && is_epoch => Origin::Time,
            "greatest" | "least" if is_time => Origin::Time,
            _ if takes_time && is_time => Origin::Time,
            name if is_among(RESPELLS, name) => respells(&parts),
            name if is_among(KEEPS_RANDOM, name) => keeps(Origin::Random, &parts),
            name if is_among(JOINS_TEXT, name) => self.joined(&parts),
            name if is_among(BUILDS_RECORD, name) => self.record(&parts),
            name if self.encodes_id(name, &parts) => Origin::Random,
            name => self.other_function(name, any),
        };
        origin.into()
    }

    /// Whether the database's own code passes a new id to a function that only works on its arguments.
    fn encodes_id(self, name: &str, arguments: &[Origin]) -> bool {
        self.scope.is_stored()
            && keeps(Origin::Random, arguments) == Origin::Random
            && self.scope.stored_function(name, Origin::Constant).is_some_and(Origin::is_fixed)
    }

    fn other_function(self, name: &str, arguments: Origin) -> Origin {
        let is_known = functions::is_pure(name) || is_among(SESSION_FACTS, name);
        let unknown = Origin::of_any([arguments, Origin::Unknown]);
        let built_in = if is_known { arguments } else { unknown };
        self.scope.stored_function(name, arguments).unwrap_or(built_in)
    }

    /// Follows `(SELECT value)`, and a column or its maximum that is selected from one table.
    fn subquery(self, query: &Query) -> Option<Origin> {
        let SetExpr::Select(select) = &*query.body else { return None };
        let [SelectItem::UnnamedExpr(item) | SelectItem::ExprWithAlias { expr: item, .. }] =
            select.projection.as_slice()
        else {
            return None;
        };
        let from = match select.from.as_slice() {
            [] if select.selection.is_none() => return Some(self.operand(item)),
            [from] if from.joins.is_empty() => from,
            _ => return None,
        };
        let column = match item {
            Expr::Function(function) if TableName::new(&function.name).bare == "max" => {
                *arguments(function)?.first()?
            }
            _ => item,
        };
        let column = match column {
            Expr::Identifier(name) => name,
            Expr::CompoundIdentifier(names) => names.last()?,
            _ => return None,
        };
        let (_, table) = aliased(&from.relation)?;
        Some(self.scope.selected(&table, &column.value.to_lowercase()))
    }

    /// Returns the origin of an expression of no known shape, which is never fresh.
    fn opaque(self, expr: &Expr) -> Origin {
        if matches!(expr, Expr::Value(_)) {
            return Origin::Constant;
        }
        let tokens = tokens(&expr.to_string());
        let has_query = tokens.iter().any(|token| is_among("select table", &word(Some(token))));
        let mut parts = Vec::from_iter(has_query.then_some(Origin::Unknown));
        parts.extend(is_volatile(&tokens).then_some(Origin::Dependent));
        let _ = visit_expressions(expr, |inner| {
            parts.push(match inner {
                Expr::Identifier(name) => self.name(std::slice::from_ref(name)).origin,
                Expr::CompoundIdentifier(names) => self.name(names).origin,
                Expr::Function(function) if arguments(function).is_some() => {
                    self.other_function(&TableName::new(&function.name).bare, Origin::Constant)
                }
                Expr::Function(_) => Origin::Unknown,
                _ => Origin::Constant,
            });
            ControlFlow::<()>::Continue(())
        });
        Origin::of_any(parts)
    }
}

fn choose(choice: Origin, branches: &[Traced]) -> Traced {
    let chosen = Traced::either(branches, choice.is_fixed());
    match chosen.origin.is_fresh() || choice.is_fixed() {
        true => chosen,
        false => Origin::of_any([choice, chosen.origin]).into(),
    }
}

/// Returns `origin` if the first of `parts` has it and the others are fixed.
fn keeps(origin: Origin, parts: &[Origin]) -> Origin {
    match parts.split_first() {
        Some((first, rest)) if *first == origin && rest.iter().all(|part| part.is_fixed()) => {
            origin
        }
        _ => Origin::of_any(parts.iter().copied()),
    }
}

fn respells(parts: &[Origin]) -> Origin {
    let is_time = parts.first() == Some(&Origin::Time);
    keeps(if is_time { Origin::Time } else { Origin::Random }, parts)
}

/// Returns a call's arguments, unless it is a window function or has `*` or a query among them.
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

fn number(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => number(inner),
        Expr::Value(literal) => literal.to_string().parse().ok(),
        _ => None,
    }
}

fn is_time_unit(expr: &Expr) -> bool {
    number(expr).is_some_and(|factor| TIME_UNITS.contains(&factor))
}

fn is_duration(expr: &Expr) -> bool {
    let text = expr.to_string().to_lowercase();
    text.contains("interval") || text.chars().all(|c| c.is_ascii_digit() || " .*()".contains(c))
}
