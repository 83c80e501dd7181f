//! Resolves the names in one assignment's formula: columns, `NEW` and `OLD`, variables and stored
//! functions.

use std::cell::Cell;

use sqlparser::tokenizer::Token;

use super::assignments::{ColumnAssignment, RowOperation};
use super::definition::RelationKind;
use super::formula::{
    Formula, RANDOM_FUNCTIONS, called_functions, is_in_list, is_volatile, lowercase_word, tokenize,
};
use super::generated::{ColumnExclusions, GeneratedKind};
use super::origin::{ColumnId, TracedValue, ValueOrigin};
use super::outline::TableName;
use super::program::{Routine, SqlProgram};
use super::tracer::{NameResolver, trace};

/// The most variables and function results that are followed for one formula. A limit is needed
/// because they can refer to each other.
const MAX_FOLLOWED_FORMULAS: usize = 64;

/// The context in which the names of a formula are resolved.
#[derive(Clone, Copy)]
struct FormulaContext<'a> {
    program: &'a SqlProgram<'a>,
    exclusions: &'a ColumnExclusions,
    operation: RowOperation,
    /// The column that the formula is assigned to. `None` while tracing a variable or a function.
    target: Option<ColumnId>,
    assignment: &'a ColumnAssignment,
    write: Option<usize>,
    routine: Option<&'a Routine<'a>>,
    /// The variable that the formula is assigned to.
    variable: Option<&'a str>,
    /// The origin of the arguments of the function that contains the formula.
    arguments: ValueOrigin,
    /// The number of formulas that have been followed so far.
    followed: &'a Cell<usize>,
}

/// Traces the value of an assignment, given the `exclusions` that are known so far.
pub(super) fn trace_assignment(
    program: &SqlProgram<'_>,
    exclusions: &ColumnExclusions,
    column: ColumnId,
    operation: RowOperation,
    assignment: &ColumnAssignment,
) -> TracedValue {
    let Some(expr) = &assignment.expr else {
        return origin_of_unparsed(&assignment.formula).into();
    };
    let context = FormulaContext {
        program,
        exclusions,
        operation,
        target: Some(column),
        assignment,
        write: assignment.write,
        routine: assignment.routine.and_then(|index| program.routines.get(index)),
        variable: None,
        arguments: ValueOrigin::Unknown,
        followed: &Cell::new(0),
    };
    trace(expr, &context)
}

/// Returns the origin of a formula that has no syntax tree.
fn origin_of_unparsed(formula: &Formula) -> ValueOrigin {
    match formula {
        Formula::Literal => ValueOrigin::Constant,
        _ if is_volatile(&tokenize(formula.text())) => ValueOrigin::Dependent,
        _ => ValueOrigin::Unknown,
    }
}

impl FormulaContext<'_> {
    /// Traces a formula that another formula refers to.
    fn follow(&self, formula: &Formula) -> TracedValue {
        self.followed.set(self.followed.get() + 1);
        match formula.parse() {
            _ if self.followed.get() > MAX_FOLLOWED_FORMULAS => ValueOrigin::Dependent.into(),
            Some(expr) => trace(&expr, self),
            None => origin_of_unparsed(formula).into(),
        }
    }

    /// Returns the origin of a column's new value, if the column is excluded from the comparison.
    fn generated_origin(&self, column: ColumnId, operation: RowOperation) -> Option<ValueOrigin> {
        Some(match &self.exclusions.get(&(column, operation))?.kind {
            GeneratedKind::Time => ValueOrigin::Time,
            GeneratedKind::Random => ValueOrigin::Copy(column),
            GeneratedKind::Record => ValueOrigin::Record,
            GeneratedKind::Copy(sources) => ValueOrigin::Copy(*sources.first()?),
        })
    }

    /// Returns the origin of a value that only passes through a column and is never stored in it,
    /// as with a view or `excluded.name`.
    fn pass_through_origin(&self, column: ColumnId, operation: RowOperation) -> ValueOrigin {
        match self
            .exclusions
            .get(&(column, operation))
            .filter(|exclusion| exclusion.is_always_generated)
        {
            Some(exclusion) if exclusion.kind == GeneratedKind::Random => ValueOrigin::Random,
            Some(_) => self.generated_origin(column, operation).unwrap_or(ValueOrigin::Unknown),
            None => ValueOrigin::Unknown,
        }
    }

    /// Returns the origin of `NEW.name`, or of the whole `NEW` row if `name` is `None`.
    fn new_row_origin(&self, name: Option<&str>) -> Option<ValueOrigin> {
        let (relation, trigger) = self.routine?.trigger?;
        let relation = self.program.partition_root(relation);
        let events =
            [(RowOperation::Insert, trigger.on_insert), (RowOperation::Update, trigger.on_update)];
        let mut operations = events.into_iter().filter_map(|(operation, fires)| {
            (fires && (!self.assignment.is_on_own_row || operation == self.operation))
                .then_some(operation)
        });
        let is_view = self.program.relations.get(relation)?.kind != RelationKind::Table;
        let Some(name) = name else {
            let has_exclusion = |operation| {
                self.exclusions.keys().any(|((excluded_relation, _), excluded_operation)| {
                    (*excluded_relation, *excluded_operation) == (relation, operation)
                })
            };
            return Some(match operations.any(has_exclusion) {
                _ if is_view => ValueOrigin::Unknown,
                true => ValueOrigin::Record,
                false => ValueOrigin::Row,
            });
        };
        let Some(column) = self.program.find_column(relation, name) else {
            // The name is not a declared column, so it may be SQLite's `rowid`.
            return Some(ValueOrigin::Unknown);
        };
        Some(if is_view {
            operations.next().map_or(ValueOrigin::Unknown, |operation| {
                self.pass_through_origin(column, operation)
            })
        } else if self.assignment.is_on_own_row && self.target == Some(column) {
            ValueOrigin::Absent
        } else {
            operations
                .find_map(|operation| self.generated_origin(column, operation))
                .unwrap_or(ValueOrigin::Row)
        })
    }

    /// Resolves a name that belongs to the enclosing routine: `NEW`, `OLD`, a variable or a
    /// parameter.
    fn resolve_in_routine(&self, qualifier: Option<&str>, name: &str) -> Option<TracedValue> {
        let routine = self.routine?;
        let is_parameter = |name: &str| {
            routine.function.is_some_and(|function| {
                function.parameters.iter().any(|parameter| parameter == name)
            })
        };
        let origin = match (qualifier, name) {
            (Some("new"), name) => self.new_row_origin(Some(name))?,
            (None, "new") => self.new_row_origin(None)?,
            (Some("old"), name) => {
                let column =
                    self.program.find_column(self.program.partition_root(routine.trigger?.0), name);
                let is_unchanged = self.assignment.is_on_own_row && column == self.target;
                if is_unchanged && column.is_some() {
                    ValueOrigin::Absent
                } else {
                    ValueOrigin::Row
                }
            }
            (None, "old") => ValueOrigin::Row,
            (None, name) if name.starts_with("tg_") => ValueOrigin::Constant,
            (None, name) if self.variable == Some(name) => ValueOrigin::Row,
            (None, name) if routine.code.has_variable(name) => {
                let inner =
                    FormulaContext { target: None, write: None, variable: Some(name), ..*self };
                let assignments = routine.code.assignments.iter();
                let to_variable = assignments
                    .filter(|assignment| !assignment.is_field && assignment.name == name);
                let mut values: Vec<_> =
                    to_variable.map(|assignment| inner.follow(&assignment.formula)).collect();
                values.extend(is_parameter(name).then(|| TracedValue::from(self.arguments)));
                let is_stable = values.len() == 1 || self.program.has_stable_conditions(routine);
                return Some(TracedValue::one_of(&values, is_stable));
            }
            (None, name) if is_parameter(name) => self.arguments,
            _ => return None,
        };
        Some(origin.into())
    }

    /// Resolves a name as a column of the table that is written, or of a table that the write
    /// reads.
    fn resolve_in_write(&self, qualifier: Option<&str>, name: &str) -> Option<ValueOrigin> {
        let index = self.write?;
        let resolved = self.program.writes.get(index)?;
        let write = &resolved.write;
        let column = self.program.find_column(resolved.relation, name);
        if qualifier == Some("excluded") {
            return Some(self.pass_through_origin(column?, RowOperation::Insert));
        }
        if let Some(column) = column
            && !write.is_insert
            && qualifier.is_none_or(|qualifier| qualifier == write.alias)
        {
            let is_new = self.assignment.is_on_own_row || self.operation == RowOperation::Insert;
            return Some(if self.target == Some(column) {
                ValueOrigin::Absent
            } else if resolved.is_through_view {
                ValueOrigin::Unknown
            } else if is_new {
                self.generated_origin(column, self.operation).unwrap_or(ValueOrigin::Row)
            } else if self.program.is_set_elsewhere(index, name) {
                self.resolve_selected_column(&write.table, name)
            } else {
                ValueOrigin::Row
            });
        }
        let sources = write.sources.iter();
        let mut named =
            sources.filter(|(alias, _)| qualifier.is_none_or(|qualifier| qualifier == alias));
        named.find_map(|(_, table)| {
            Some(self.resolve_selected_column(table, name)).filter(|origin| origin.is_generated())
        })
    }

    /// Resolves a name in the formula of a computed column, where every name is another column of
    /// the same row.
    fn resolve_in_computed_column(&self, name: &str) -> Option<ValueOrigin> {
        let (relation, _) =
            self.target.filter(|_| self.write.is_none() && self.routine.is_none())?;
        Some(
            self.generated_origin(self.program.find_column(relation, name)?, self.operation)
                .unwrap_or(ValueOrigin::Row),
        )
    }

    /// Returns the origin of a stored function's result, given the origin of its arguments.
    fn result_of(&self, routine: &Routine<'_>, arguments: ValueOrigin) -> ValueOrigin {
        let code = &routine.code;
        if code.tokens.is_empty() {
            let is_volatile = routine.function.is_some_and(|function| function.is_volatile);
            return if is_volatile { ValueOrigin::Dependent } else { arguments };
        }
        let inner = FormulaContext {
            target: None,
            write: None,
            routine: Some(routine),
            variable: None,
            arguments,
            ..*self
        };
        let results: Vec<_> = code.results.iter().map(|result| inner.follow(result)).collect();
        let is_stable = results.len() == 1 || self.program.has_stable_conditions(routine);
        match TracedValue::one_of(&results, is_stable) {
            TracedValue { origin, is_unstable: false, .. } if origin.is_generated() => {
                if arguments.is_fixed() { origin } else { ValueOrigin::Dependent }
            }
            _ if arguments == ValueOrigin::Constant && is_id_generator(routine) => {
                ValueOrigin::Random
            }
            _ if is_volatile(&code.tokens) => ValueOrigin::Dependent,
            // The body may also refer to an argument by position, as `$1`.
            TracedValue { origin, .. } => ValueOrigin::derived_from([origin, arguments]),
        }
    }
}

/// Returns whether a function looks like an id generator: it builds its one result from random
/// values, reads no table, and does not choose among constants.
///
/// This is a heuristic, because such functions use loops and bit operations that are too varied to
/// trace.
fn is_id_generator(routine: &Routine<'_>) -> bool {
    let code = &routine.code;
    let reads_table = code.tokens.windows(3).any(|three| {
        lowercase_word(three.first()) == "from"
            && matches!(three, [_, Token::Word(_), next] if *next != Token::LParen)
    });
    let chooses = code.tokens.iter().any(|token| lowercase_word(Some(token)) == "case")
        || code
            .assignments
            .iter()
            .any(|assignment| assignment.is_conditional && assignment.formula == Formula::Literal);
    let is_test = |result: &Formula| {
        [" < ", " > ", " <= ", " >= ", " = "].iter().any(|sign| result.text().contains(sign))
    };
    matches!(code.results.as_slice(), [result] if !is_test(result))
        && called_functions(&code.tokens).any(|name| is_in_list(RANDOM_FUNCTIONS, &name))
        && !reads_table
        && !chooses
}

impl NameResolver for FormulaContext<'_> {
    fn resolve_name(&self, qualifier: Option<&str>, name: &str) -> TracedValue {
        self.resolve_in_routine(qualifier, name).unwrap_or_else(|| {
            let origin = self
                .resolve_in_write(qualifier, name)
                .or_else(|| self.resolve_in_computed_column(name));
            origin.unwrap_or(ValueOrigin::Unknown).into()
        })
    }

    fn resolve_selected_column(&self, table: &TableName, column: &str) -> ValueOrigin {
        let mut returning = self.program.outline.writing_ctes.iter();
        let table = returning
            .find(|(name, _)| *name == table.bare_name)
            .map_or(table, |(_, written)| written);
        let column = self
            .program
            .find_relation(table)
            .and_then(|index| self.program.find_column(index, column));
        let source = column.and_then(|column| {
            [RowOperation::Insert, RowOperation::Update].into_iter().find_map(
                |operation| match self.generated_origin(column, operation)? {
                    ValueOrigin::Copy(source) => Some(source),
                    _ => Some(column),
                },
            )
        });
        source.map_or(ValueOrigin::Unknown, ValueOrigin::Copy)
    }

    fn resolve_stored_function(&self, name: &str, arguments: ValueOrigin) -> Option<ValueOrigin> {
        let overloads = self.program.functions_named(name);
        let mut results = overloads.map(|(_, routine)| self.result_of(routine, arguments));
        let first = results.next()?;
        Some(results.fold(first, |all, next| {
            if all == next { all } else { ValueOrigin::derived_from([all, next]) }
        }))
    }

    fn is_stored_code(&self) -> bool {
        self.routine.is_some() || self.write.is_none() || self.assignment.is_default
    }
}
