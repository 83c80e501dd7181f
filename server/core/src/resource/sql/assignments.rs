//! Collects everything that may put a value into a column: statements, defaults, triggers, the
//! functions that those call, and the formulas of computed columns.

use std::collections::BTreeMap;

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::definition::{RelationDefinition, RelationKind, StoredFunction, Trigger};
use super::formula::{
    Formula, called_functions, is_in_list, is_volatile, lowercase_word, tokenize,
};
use super::origin::ColumnId;
use super::outline::{SqlOutline, TableName};
use super::routine_body::RoutineBody;
use super::writes::{ColumnValue, TableWrite};

/// The most views and partitions through which one write is followed.
const MAX_FORWARDS: usize = 8;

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

/// The code of a trigger, or of a function that a trigger or a default calls.
pub(super) struct Routine<'a> {
    pub code: RoutineBody,
    /// The index of the trigger's relation, and the trigger.
    pub trigger: Option<(usize, &'a Trigger)>,
    pub function: Option<&'a StoredFunction>,
}

/// A write whose table has been resolved, through any views and partitions.
pub(super) struct ResolvedWrite {
    pub write: TableWrite,
    /// The index in `SqlProgram::relations` of the relation that is written.
    pub relation: usize,
    /// The index of the routine that contains the write. `None` for one of the call's own
    /// statements.
    pub routine: Option<usize>,
    /// The write's formulas name the columns of a view, and not those of `relation`.
    pub is_through_view: bool,
}

/// A call's statements, together with all the stored code that they may run.
pub(super) struct SqlProgram<'a> {
    pub outline: &'a SqlOutline,
    pub relations: &'a [&'a RelationDefinition],
    pub routines: Vec<Routine<'a>>,
    pub writes: Vec<ResolvedWrite>,
    pub assignments: BTreeMap<(ColumnId, RowOperation), Vec<ColumnAssignment>>,
}

impl ColumnAssignment {
    fn new(formula: Formula, reach: RowCoverage) -> Self {
        Self {
            expr: formula.parse(),
            formula,
            coverage: reach,
            is_default: false,
            is_on_own_row: false,
            write: None,
            routine: None,
        }
    }
}

impl<'a> SqlProgram<'a> {
    pub fn new(
        outline: &'a SqlOutline,
        relations: &'a [&'a RelationDefinition],
        functions: &'a [StoredFunction],
    ) -> Self {
        let mut program = Self {
            outline,
            relations,
            routines: collect_routines(relations, functions),
            writes: Vec::new(),
            assignments: BTreeMap::new(),
        };
        outline.writes.iter().for_each(|write| program.add_write(write.clone(), None));
        let stored = program.routines.iter().enumerate().flat_map(|(index, routine)| {
            routine.code.writes.iter().map(move |write| (write.clone(), index))
        });
        for (write, routine) in stored.collect::<Vec<_>>() {
            program.add_write(write, Some(routine));
        }

        let mut found = Vec::new();
        (0..program.writes.len()).for_each(|index| program.collect_from_write(index, &mut found));
        (0..program.routines.len())
            .for_each(|index| program.collect_from_routine(index, &mut found));
        for (column, verb, assignment) in found {
            if verb == RowOperation::Update && program.may_update_new_rows(column.0) {
                let reach = match assignment.coverage {
                    RowCoverage::Overrides | RowCoverage::Stable if assignment.is_on_own_row => {
                        RowCoverage::Stable
                    }
                    _ => RowCoverage::Unstable,
                };
                program.add_assignment(
                    column,
                    RowOperation::Insert,
                    ColumnAssignment { coverage: reach, ..assignment.clone() },
                );
            }
            program.add_assignment(column, verb, assignment);
        }
        program.add_computed_columns();
        program
    }

    /// Returns the index of the relation that `name` refers to, unless the name is unknown or
    /// ambiguous.
    pub fn find_relation(&self, name: &TableName) -> Option<usize> {
        let only = |schema: Option<Option<&String>>| {
            let mut candidates = self.relations.iter().enumerate().filter(|(_, relation)| {
                relation.bare_name == name.bare_name
                    && schema.is_none_or(|schema| schema == relation.schema.as_ref())
            });
            candidates.next().filter(|_| candidates.next().is_none()).map(|(index, _)| index)
        };
        only(Some(name.schema.as_ref())).or_else(|| only(Some(None))).or_else(|| only(None))
    }

    pub fn find_column(&self, relation: usize, name: &str) -> Option<ColumnId> {
        Some((relation, self.relations.get(relation)?.column_index(name)?))
    }

    /// Returns the index of the partitioned table that `relation` belongs to. A relation that is
    /// not a partition is its own root.
    pub fn partition_root(&self, relation: usize) -> usize {
        let partition = (self.relations.get(relation))
            .filter(|definition| matches!(definition.kind, RelationKind::Partition(_)));
        let root = partition
            .and_then(|definition| self.find_relation(&definition.underlying_table()?.table));
        root.unwrap_or(relation)
    }

    /// Returns whether another statement of the call also updates `column`. If so, the column may
    /// hold anything.
    pub fn is_set_elsewhere(&self, write: usize, column: &str) -> bool {
        let relation = self.writes.get(write).map(|resolved| resolved.relation);
        self.writes.iter().enumerate().any(|(index, other)| {
            index != write
                && other.routine.is_none()
                && Some(other.relation) == relation
                && !other.write.is_insert
                && other.write.columns.iter().any(|name| name == column)
        })
    }

    /// Returns whether every update of the column's table sets that column. A trigger's updates of
    /// its own row do not count.
    pub fn is_set_by_every_update(&self, column: ColumnId) -> bool {
        let is_column = |name: &String| self.find_column(column.0, name) == Some(column);
        self.updates_of(column.0).all(|resolved| {
            self.own_row_trigger(resolved).is_some() || resolved.write.columns.iter().any(is_column)
        })
    }

    /// Returns whether a routine's conditions depend only on the row that it is given.
    pub fn has_stable_conditions(&self, routine: &Routine<'_>) -> bool {
        let when = routine.trigger.map(|(_, trigger)| tokenize(&trigger.condition));
        let may_vary = |name: &str| routine.code.has_variable(name);
        // In `NEW.expires < NEW.updated_at`, either side may have been set from the clock.
        let compares_order = |pair: &[Token]| {
            matches!(
                pair,
                [Token::Lt | Token::LtEq | Token::Gt | Token::GtEq, Token::Word(_) | Token::LParen]
            ) || lowercase_word(pair.first()) == "between"
        };
        [&routine.code.conditions, &when.unwrap_or_default()].into_iter().all(|condition| {
            self.is_stable_condition(condition, &may_vary)
                && !condition.windows(2).any(compares_order)
        })
    }

    /// Returns whether `condition` has the same result in the preview and the commit. `may_vary`
    /// says which names may have different values.
    fn is_stable_condition(&self, condition: &[Token], may_vary: &dyn Fn(&str) -> bool) -> bool {
        let is_stored = |name: String| self.functions_named(&name).next().is_some();
        let mut words = condition.iter().map(|token| lowercase_word(Some(token)));
        !is_volatile(condition)
            && !called_functions(condition).any(is_stored)
            && !words
                .any(|word| is_in_list("select table found exception", &word) || may_vary(&word))
    }

    pub fn functions_named(&self, name: &str) -> impl Iterator<Item = (usize, &Routine<'a>)> {
        let has_name = move |routine: &Routine<'_>| {
            routine.function.is_some_and(|function| function.name == name)
        };
        self.routines.iter().enumerate().filter(move |(_, routine)| has_name(routine))
    }

    /// Follows `write` through views and partitions to the relation that it changes, and adds it to
    /// `writes`.
    fn add_write(&mut self, mut write: TableWrite, routine: Option<usize>) {
        let mut is_through_view = false;
        for _ in 0..MAX_FORWARDS {
            let Some(relation) = self.find_relation(&write.table) else { return };
            let Some(definition) = self.relations.get(relation) else { return };
            let is_view = matches!(definition.kind, RelationKind::View(_));
            let has_instead_of_trigger = is_view
                && definition.triggers.iter().any(|trigger| match write.is_insert {
                    true => trigger.on_insert,
                    false => trigger.on_update,
                });
            let Some(forwarding) =
                definition.underlying_table().filter(|_| !has_instead_of_trigger)
            else {
                self.writes.push(ResolvedWrite { write, relation, routine, is_through_view });
                return;
            };
            is_through_view |= is_view;
            write = write.to_underlying_table(definition, forwarding);
        }
    }

    /// Returns the trigger that contains `resolved`, if that write updates the row which fired the
    /// trigger. This is the only way in which an SQLite trigger can set a column.
    fn own_row_trigger(&self, resolved: &ResolvedWrite) -> Option<&'a Trigger> {
        let (relation, trigger) = self.routines.get(resolved.routine?)?.trigger?;
        let condition = tokenize(resolved.write.condition.as_ref()?);
        let [table @ .., column, Token::Eq, row, Token::Period, field] = condition.as_slice()
        else {
            return None;
        };
        let is_own_row = relation == resolved.relation
            && matches!(table, [] | [_, Token::Period])
            && is_in_list("new old", &lowercase_word(Some(row)))
            && lowercase_word(Some(column)) == lowercase_word(Some(field));
        is_own_row.then_some(trigger)
    }

    /// Returns whether a row that is inserted into `relation` may also be updated before the call
    /// ends.
    fn may_update_new_rows(&self, relation: usize) -> bool {
        self.updates_of(relation).any(|resolved| match self.own_row_trigger(resolved) {
            Some(trigger) => trigger.on_insert,
            None => resolved.routine.is_some() || self.outline.statement_count > 1,
        })
    }

    fn updates_of(&self, relation: usize) -> impl Iterator<Item = &ResolvedWrite> {
        let updates = self.writes.iter().filter(|resolved| !resolved.write.is_insert);
        updates.filter(move |resolved| resolved.relation == relation)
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
        match is_alone || resolved.write.condition.as_ref().is_some_and(is_stable) {
            true => RowCoverage::Stable,
            false => RowCoverage::Unstable,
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
        let (reach, trigger) = (self.coverage_of(index, resolved), self.own_row_trigger(resolved));
        let events = match (trigger, &resolved.write) {
            (Some(trigger), _) => trigger_events(trigger, false, reach),
            (None, TableWrite { may_replace: true, .. }) => {
                vec![(RowOperation::Insert, reach), (RowOperation::Update, RowCoverage::Unstable)]
            }
            (None, TableWrite { is_insert: true, .. }) => vec![(RowOperation::Insert, reach)],
            (None, _) => vec![(RowOperation::Update, reach)],
        };
        for ColumnValue { column, formula, is_default } in resolved.write.column_values(definition)
        {
            let Some(column) = self.find_column(resolved.relation, &column) else { continue };
            let assignment = ColumnAssignment {
                is_default,
                is_on_own_row: trigger.is_some(),
                write: Some(index),
                routine: resolved.routine,
                ..ColumnAssignment::new(formula, reach)
            };
            for (verb, reach) in events.iter().copied() {
                found.push((
                    column,
                    verb,
                    ColumnAssignment { coverage: reach, ..assignment.clone() },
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
                            .map(|verb| (column, verb, unknown.clone())),
                    );
                }
            }
        }
        let Some((relation, trigger)) = routine.trigger.filter(|(_, trigger)| trigger.may_set_row)
        else {
            return;
        };
        let reach = if self.has_stable_conditions(routine) {
            RowCoverage::Stable
        } else {
            RowCoverage::Unstable
        };
        let root = self.partition_root(relation);
        for setting in routine.code.assignments.iter().filter(|setting| setting.is_field) {
            let Some(column) = self.find_column(root, &setting.name) else { continue };
            for (verb, reach) in
                trigger_events(trigger, setting.is_conditional || root != relation, reach)
            {
                let assignment = ColumnAssignment::new(setting.formula.clone(), reach);
                let routine = Some(index);
                found.push((
                    column,
                    verb,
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
                for verb in [RowOperation::Insert, RowOperation::Update] {
                    let only = vec![ColumnAssignment::new(formula.clone(), RowCoverage::Stable)];
                    self.assignments.insert(((relation, index), verb), only);
                }
            }
        }
    }

    fn add_assignment(
        &mut self,
        column: ColumnId,
        verb: RowOperation,
        assignment: ColumnAssignment,
    ) {
        self.assignments.entry((column, verb)).or_default().push(assignment);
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
    let reach = |always| if always { RowCoverage::Overrides } else { otherwise };
    let on_insert = trigger.on_insert.then_some((RowOperation::Insert, reach(always)));
    let on_update = trigger
        .on_update
        .then_some((RowOperation::Update, reach(always && !trigger.names_columns)));
    on_insert.into_iter().chain(on_update).collect()
}

/// Returns the triggers of `relations`, and every function that those triggers or the column
/// defaults call, directly or indirectly.
fn collect_routines<'a>(
    relations: &[&'a RelationDefinition],
    functions: &'a [StoredFunction],
) -> Vec<Routine<'a>> {
    let (mut routines, mut called) = (Vec::new(), Vec::new());
    for (index, relation) in relations.iter().enumerate() {
        for trigger in &relation.triggers {
            let code = RoutineBody::parse(&trigger.code, &relation.columns);
            called.extend(
                called_functions(&code.tokens)
                    .chain(called_functions(&tokenize(&trigger.condition))),
            );
            routines.push(Routine { code, trigger: Some((index, trigger)), function: None });
        }
        for default in relation.columns.iter().filter_map(|column| column.default.as_ref()) {
            called.extend(called_functions(&tokenize(default)));
        }
    }
    let mut unvisited = Vec::from_iter(functions);
    while let Some(name) = called.pop() {
        for function in unvisited.extract_if(.., |function| function.name == name) {
            let code = RoutineBody::parse(&function.code, &[]);
            called.extend(called_functions(&code.tokens));
            routines.push(Routine { code, trigger: None, function: Some(function) });
        }
    }
    routines
}
