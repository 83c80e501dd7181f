//! Gathers a call's statements and the stored code that they may run, and resolves each write to the
//! table that it changes.

use std::collections::BTreeMap;

use sqlparser::tokenizer::Token;

use super::assignments::{ColumnAssignment, RowOperation};
use super::definition::{RelationDefinition, RelationKind, StoredFunction, Trigger};
use super::formula::{called_functions, is_in_list, is_volatile, lowercase_word, tokenize};
use super::origin::ColumnId;
use super::outline::{SqlOutline, TableName};
use super::routine_body::RoutineBody;
use super::writes::TableWrite;

/// The most views and partitions through which one write is followed.
const MAX_FORWARDS: usize = 8;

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

        program.collect_assignments();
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
    pub fn is_stable_condition(
        &self,
        condition: &[Token],
        may_vary: &dyn Fn(&str) -> bool,
    ) -> bool {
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
                && definition.triggers.iter().any(|trigger| {
                    if write.is_insert { trigger.on_insert } else { trigger.on_update }
                });
            let Some(underlying) =
                definition.underlying_table().filter(|_| !has_instead_of_trigger)
            else {
                self.writes.push(ResolvedWrite { write, relation, routine, is_through_view });
                return;
            };
            is_through_view |= is_view;
            write = write.to_underlying_table(definition, underlying);
        }
    }

    /// Returns the trigger that contains `resolved`, if that write updates the row which fired the
    /// trigger. This is the only way in which an SQLite trigger can set a column.
    pub fn own_row_trigger(&self, resolved: &ResolvedWrite) -> Option<&'a Trigger> {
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

    pub fn updates_of(&self, relation: usize) -> impl Iterator<Item = &ResolvedWrite> {
        let updates = self.writes.iter().filter(|resolved| !resolved.write.is_insert);
        updates.filter(move |resolved| resolved.relation == relation)
    }
}

/// Returns the triggers of `relations`, and every function that those triggers or the column
/// defaults call, directly or indirectly.
fn collect_routines<'a>(
    relations: &[&'a RelationDefinition],
    functions: &'a [StoredFunction],
) -> Vec<Routine<'a>> {
    let mut routines = Vec::new();
    let mut called = Vec::new();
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
