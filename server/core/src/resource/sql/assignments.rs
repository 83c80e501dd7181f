//! Collects everything that may put a value into a column: statements, defaults, triggers, the
//! functions that those call, and the formulas of computed columns.

use sqlparser::ast::Expr;

use super::definition::Trigger;
use super::formula::{Formula, tokenize};
use super::origin::ColumnId;
use super::program::{ResolvedWrite, SqlProgram};
use super::writes::{ColumnValue, TableWrite};

/// Whether a row is inserted or updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RowOperation {
    Insert,
    Update,
}

/// Which of the inserted or updated rows an assignment applies to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RowCoverage {
    /// Every row, replacing the statement's own value, as an unconditional trigger does.
    Overrides,
    /// The rows that are listed in `VALUES`.
    Listed,
    /// Rows that are selected by values which the commit compares, so they are the same in the
    /// preview and the commit.
    Stable,
    /// Rows that may differ between the preview and the commit.
    Unstable,
}

/// One source of values for a column.
#[derive(Clone)]
pub(super) struct ColumnAssignment {
    pub formula: Formula,
    /// The parsed formula, if it has text that could be parsed.
    pub expr: Option<Expr>,
    pub coverage: RowCoverage,
    pub is_default: bool,
    /// A trigger makes this assignment to the row that fired it.
    pub is_on_own_row: bool,
    /// The index in `SqlProgram::writes` of the write that makes this assignment.
    pub write: Option<usize>,
    /// The index in `SqlProgram::routines` of the routine that makes this assignment.
    pub routine: Option<usize>,
}

impl ColumnAssignment {
    fn new(formula: Formula, coverage: RowCoverage) -> Self {
        Self {
            expr: formula.parse(),
            formula,
            coverage,
            is_default: false,
            is_on_own_row: false,
            write: None,
            routine: None,
        }
    }
}

impl SqlProgram<'_> {
    /// Fills `assignments` from the program's writes, routines and computed columns.
    pub(super) fn collect_assignments(&mut self) {
        let mut found = Vec::new();
        (0..self.writes.len()).for_each(|index| self.collect_from_write(index, &mut found));
        (0..self.routines.len()).for_each(|index| self.collect_from_routine(index, &mut found));
        for (column, operation, assignment) in found {
            if operation == RowOperation::Update && self.may_update_new_rows(column.0) {
                let coverage = match assignment.coverage {
                    RowCoverage::Overrides | RowCoverage::Stable if assignment.is_on_own_row => {
                        RowCoverage::Stable
                    }
                    _ => RowCoverage::Unstable,
                };
                self.add_assignment(
                    column,
                    RowOperation::Insert,
                    ColumnAssignment { coverage, ..assignment.clone() },
                );
            }
            self.add_assignment(column, operation, assignment);
        }
        self.add_computed_columns();
    }

    /// Returns whether a row that is inserted into `relation` may also be updated before the call
    /// ends.
    fn may_update_new_rows(&self, relation: usize) -> bool {
        self.updates_of(relation).any(|resolved| match self.own_row_trigger(resolved) {
            Some(trigger) => trigger.on_insert,
            None => resolved.routine.is_some() || self.outline.statement_count > 1,
        })
    }

    /// Returns which rows the write at `index` applies to.
    fn coverage_of(&self, index: usize, resolved: &ResolvedWrite) -> RowCoverage {
        let routine = resolved.routine.and_then(|routine| self.routines.get(routine));
        if routine.is_some_and(|routine| !self.has_stable_conditions(routine)) {
            return RowCoverage::Unstable;
        }
        if resolved.write.is_insert {
            return if resolved.write.is_listed {
                RowCoverage::Listed
            } else {
                RowCoverage::Unstable
            };
        }
        // The commit compares which rows change. If this is the table's only update, its rows are
        // therefore checked.
        let updates = self.updates_of(resolved.relation);
        let is_alone = updates.filter(|other| self.own_row_trigger(other).is_none()).count() == 1
            && routine.is_none();
        let may_vary = |name: &str| match routine {
            Some(routine) => routine.code.has_variable(name),
            None => self.is_set_elsewhere(index, name),
        };
        let is_stable =
            |condition: &String| self.is_stable_condition(&tokenize(condition), &may_vary);
        if is_alone || resolved.write.condition.as_ref().is_some_and(is_stable) {
            RowCoverage::Stable
        } else {
            RowCoverage::Unstable
        }
    }

    /// Adds to `found` the assignments that the write at `index` makes.
    fn collect_from_write(
        &self,
        index: usize,
        found: &mut Vec<(ColumnId, RowOperation, ColumnAssignment)>,
    ) {
        let Some(resolved) = self.writes.get(index) else { return };
        let Some(definition) = self.relations.get(resolved.relation) else { return };
        let coverage = self.coverage_of(index, resolved);
        let trigger = self.own_row_trigger(resolved);
        let events = match (trigger, &resolved.write) {
            (Some(trigger), _) => trigger_events(trigger, false, coverage),
            (None, TableWrite { may_replace: true, .. }) => {
                vec![
                    (RowOperation::Insert, coverage),
                    (RowOperation::Update, RowCoverage::Unstable),
                ]
            }
            (None, TableWrite { is_insert: true, .. }) => vec![(RowOperation::Insert, coverage)],
            (None, _) => vec![(RowOperation::Update, coverage)],
        };
        for ColumnValue { column, formula, is_default } in resolved.write.column_values(definition)
        {
            let Some(column) = self.find_column(resolved.relation, &column) else { continue };
            let assignment = ColumnAssignment {
                is_default,
                is_on_own_row: trigger.is_some(),
                write: Some(index),
                routine: resolved.routine,
                ..ColumnAssignment::new(formula, coverage)
            };
            for (operation, coverage) in events.iter().copied() {
                found.push((
                    column,
                    operation,
                    ColumnAssignment { coverage, ..assignment.clone() },
                ));
            }
        }
    }

    /// Adds to `found` a routine's assignments to `NEW`, and an unknown assignment for each column
    /// that its unparsed writes may name.
    fn collect_from_routine(
        &self,
        index: usize,
        found: &mut Vec<(ColumnId, RowOperation, ColumnAssignment)>,
    ) {
        let Some(routine) = self.routines.get(index) else { return };
        for words in &routine.code.unparsed_writes {
            for (relation, definition) in self.relations.iter().enumerate() {
                let named = words.iter().filter(|_| words.contains(&definition.bare_name));
                for column in named.filter_map(|name| self.find_column(relation, name)) {
                    let unknown = ColumnAssignment::new(Formula::Unknown, RowCoverage::Unstable);
                    found.extend(
                        [RowOperation::Insert, RowOperation::Update]
                            .map(|operation| (column, operation, unknown.clone())),
                    );
                }
            }
        }
        let Some((relation, trigger)) = routine.trigger.filter(|(_, trigger)| trigger.may_set_row)
        else {
            return;
        };
        let coverage = if self.has_stable_conditions(routine) {
            RowCoverage::Stable
        } else {
            RowCoverage::Unstable
        };
        let root = self.partition_root(relation);
        for field in routine.code.assignments.iter().filter(|field| field.is_field) {
            let Some(column) = self.find_column(root, &field.name) else { continue };
            for (operation, coverage) in
                trigger_events(trigger, field.is_conditional || root != relation, coverage)
            {
                let assignment = ColumnAssignment::new(field.formula.clone(), coverage);
                let routine = Some(index);
                found.push((
                    column,
                    operation,
                    ColumnAssignment { is_on_own_row: true, routine, ..assignment },
                ));
            }
        }
    }

    /// Makes each computed column's formula the only assignment to that column.
    fn add_computed_columns(&mut self) {
        for (relation, definition) in self.relations.iter().enumerate() {
            let columns = definition.columns.iter().enumerate();
            for (index, column) in columns.filter(|(_, column)| column.is_computed) {
                let formula = column.default.clone().map_or(Formula::Unknown, Formula::Text);
                for operation in [RowOperation::Insert, RowOperation::Update] {
                    let only = vec![ColumnAssignment::new(formula.clone(), RowCoverage::Stable)];
                    self.assignments.insert(((relation, index), operation), only);
                }
            }
        }
    }

    fn add_assignment(
        &mut self,
        column: ColumnId,
        operation: RowOperation,
        assignment: ColumnAssignment,
    ) {
        self.assignments.entry((column, operation)).or_default().push(assignment);
    }
}

/// Returns the operations that fire a trigger. Each comes with the coverage of an assignment to the
/// trigger's own row.
fn trigger_events(
    trigger: &Trigger,
    is_conditional: bool,
    otherwise: RowCoverage,
) -> Vec<(RowOperation, RowCoverage)> {
    let always = !is_conditional && trigger.condition.is_empty();
    let coverage = |always| if always { RowCoverage::Overrides } else { otherwise };
    let on_insert = trigger.on_insert.then_some((RowOperation::Insert, coverage(always)));
    let on_update = trigger
        .on_update
        .then_some((RowOperation::Update, coverage(always && !trigger.names_columns)));
    on_insert.into_iter().chain(on_update).collect()
}
