//! Lists everything that may put a value into a column: statements, defaults, triggers, the
//! functions that those call, and the formulas of computed columns.

use std::collections::BTreeMap;

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::code::Code;
use super::definition::{Definition, Function, RelationKind, Trigger};
use super::formula::{Formula, calls, is_among, is_volatile, tokens, word};
use super::origin::ColumnId;
use super::outline::{Outline, TableName};
use super::writes::{Given, Write};

/// How many views and partitions one write is followed through.
const MAX_FORWARDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verb {
    Insert,
    Update,
}

/// Which of the rows that are inserted or updated an assignment reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    /// All of them, after the statement has had its say, as an unconditional trigger does.
    Overrides,
    /// Rows that are listed in `VALUES`.
    Listed,
    /// Rows that are picked by values which the commit compares.
    Steady,
    /// Rows that may differ between the preview and the commit.
    Unsteady,
}

#[derive(Clone)]
pub(super) struct Assignment {
    pub formula: Formula,
    pub expr: Option<Expr>,
    pub reach: Reach,
    pub is_default: bool,
    /// A trigger makes it, on the row that fired that trigger.
    pub is_on_own_row: bool,
    /// The place of its write in `Program::writes`.
    pub write: Option<usize>,
    /// The place of its code in `Program::routines`.
    pub routine: Option<usize>,
}

/// The code of a trigger, or of a function that a trigger or a default calls.
pub(super) struct Routine<'a> {
    pub code: Code,
    /// The trigger, after the place of its relation.
    pub trigger: Option<(usize, &'a Trigger)>,
    pub function: Option<&'a Function>,
}

pub(super) struct PlacedWrite {
    pub write: Write,
    pub relation: usize,
    pub routine: Option<usize>,
    /// The write's formulas name the columns of a view, and not those of `relation`.
    pub is_through_view: bool,
}

/// A call together with all the stored code that it may run.
pub(super) struct Program<'a> {
    pub outline: &'a Outline,
    pub relations: &'a [&'a Definition],
    pub routines: Vec<Routine<'a>>,
    pub writes: Vec<PlacedWrite>,
    pub assignments: BTreeMap<(ColumnId, Verb), Vec<Assignment>>,
}

impl Assignment {
    fn new(formula: Formula, reach: Reach) -> Self {
        Self {
            expr: formula.parse(),
            formula,
            reach,
            is_default: false,
            is_on_own_row: false,
            write: None,
            routine: None,
        }
    }
}

impl<'a> Program<'a> {
    pub fn new(
        outline: &'a Outline,
        relations: &'a [&'a Definition],
        functions: &'a [Function],
    ) -> Self {
        let mut program = Self {
            outline,
            relations,
            routines: routines(relations, functions),
            writes: Vec::new(),
            assignments: BTreeMap::new(),
        };
        outline.writes.iter().for_each(|write| program.place(write.clone(), None));
        let stored = program.routines.iter().enumerate().flat_map(|(place, routine)| {
            routine.code.writes.iter().map(move |write| (write.clone(), place))
        });
        for (write, routine) in stored.collect::<Vec<_>>() {
            program.place(write, Some(routine));
        }

        let mut found = Vec::new();
        (0..program.writes.len()).for_each(|place| program.of_write(place, &mut found));
        (0..program.routines.len()).for_each(|place| program.of_routine(place, &mut found));
        for (column, verb, assignment) in found {
            if verb == Verb::Update && program.may_update_new_rows(column.0) {
                let reach = match assignment.reach {
                    Reach::Overrides | Reach::Steady if assignment.is_on_own_row => Reach::Steady,
                    _ => Reach::Unsteady,
                };
                program.add(column, Verb::Insert, Assignment { reach, ..assignment.clone() });
            }
            program.add(column, verb, assignment);
        }
        program.add_computed_columns();
        program
    }

    /// Returns the place of the relation that `name` means, if that is clear.
    pub fn find(&self, name: &TableName) -> Option<usize> {
        let only = |schema: Option<Option<&String>>| {
            let mut places = self.relations.iter().enumerate().filter(|(_, relation)| {
                relation.bare == name.bare
                    && schema.is_none_or(|own| own == relation.schema.as_ref())
            });
            places.next().filter(|_| places.next().is_none()).map(|(place, _)| place)
        };
        only(Some(name.schema.as_ref())).or_else(|| only(Some(None))).or_else(|| only(None))
    }

    pub fn column(&self, relation: usize, name: &str) -> Option<ColumnId> {
        Some((relation, self.relations.get(relation)?.column(name)?))
    }

    /// Returns the table that has the rows of `relation`, which is itself unless it is a partition.
    pub fn root(&self, relation: usize) -> usize {
        let partition = (self.relations.get(relation))
            .filter(|definition| matches!(definition.kind, RelationKind::Partition(_)));
        let root = partition.and_then(|definition| self.find(&definition.forwarding()?.table));
        root.unwrap_or(relation)
    }

    /// Whether another statement of the call also sets the column, so that it may hold anything.
    pub fn is_set_elsewhere(&self, write: usize, column: &str) -> bool {
        let relation = self.writes.get(write).map(|placed| placed.relation);
        self.writes.iter().enumerate().any(|(place, other)| {
            place != write
                && other.routine.is_none()
                && Some(other.relation) == relation
                && !other.write.is_insert
                && other.write.columns.iter().any(|name| name == column)
        })
    }

    /// Whether each `SET` on the column's table sets that column, apart from a trigger's on its own row.
    pub fn is_set_by_every_update(&self, column: ColumnId) -> bool {
        let is_column = |name: &String| self.column(column.0, name) == Some(column);
        self.updates_of(column.0).all(|placed| {
            self.own_row_trigger(placed).is_some() || placed.write.columns.iter().any(is_column)
        })
    }

    /// Whether a routine's own conditions depend only on the row that it is given.
    pub fn has_steady_conditions(&self, routine: &Routine<'_>) -> bool {
        let when = routine.trigger.map(|(_, trigger)| tokens(&trigger.condition));
        let is_suspect = |name: &str| routine.code.has_variable(name);
        // In `NEW.expires < NEW.updated_at`, either side may have been set from the clock.
        let orders_columns = |pair: &[Token]| {
            matches!(
                pair,
                [Token::Lt | Token::LtEq | Token::Gt | Token::GtEq, Token::Word(_) | Token::LParen]
            ) || word(pair.first()) == "between"
        };
        [&routine.code.conditions, &when.unwrap_or_default()].into_iter().all(|condition| {
            self.is_steady(condition, &is_suspect) && !condition.windows(2).any(orders_columns)
        })
    }

    fn is_steady(&self, condition: &[Token], is_suspect: &dyn Fn(&str) -> bool) -> bool {
        let is_stored = |name: String| self.functions_named(&name).next().is_some();
        let mut words = condition.iter().map(|token| word(Some(token)));
        !is_volatile(condition)
            && !calls(condition).any(is_stored)
            && !words
                .any(|word| is_among("select table found exception", &word) || is_suspect(&word))
    }

    pub fn functions_named(&self, name: &str) -> impl Iterator<Item = (usize, &Routine<'a>)> {
        let has_name =
            move |routine: &Routine<'_>| routine.function.is_some_and(|own| own.name == name);
        self.routines.iter().enumerate().filter(move |(_, routine)| has_name(routine))
    }

    fn place(&mut self, mut write: Write, routine: Option<usize>) {
        let mut is_through_view = false;
        for _ in 0..MAX_FORWARDS {
            let Some(relation) = self.find(&write.table) else { return };
            let Some(definition) = self.relations.get(relation) else { return };
            let is_view = matches!(definition.kind, RelationKind::View(_));
            let is_diverted = is_view
                && definition.triggers.iter().any(|trigger| match write.is_insert {
                    true => trigger.on_insert,
                    false => trigger.on_update,
                });
            let Some(forwarding) = definition.forwarding().filter(|_| !is_diverted) else {
                self.writes.push(PlacedWrite { write, relation, routine, is_through_view });
                return;
            };
            is_through_view |= is_view;
            write = write.forwarded(definition, forwarding);
        }
    }

    /// Returns the trigger whose own row `placed` updates, as SQLite's triggers must to set a column.
    fn own_row_trigger(&self, placed: &PlacedWrite) -> Option<&'a Trigger> {
        let (relation, trigger) = self.routines.get(placed.routine?)?.trigger?;
        let condition = tokens(placed.write.condition.as_ref()?);
        let [table @ .., column, Token::Eq, row, Token::Period, field] = condition.as_slice()
        else {
            return None;
        };
        let is_own_row = relation == placed.relation
            && matches!(table, [] | [_, Token::Period])
            && is_among("new old", &word(Some(row)))
            && word(Some(column)) == word(Some(field));
        is_own_row.then_some(trigger)
    }

    /// Whether a row that is inserted into the relation may also be updated before the call ends.
    fn may_update_new_rows(&self, relation: usize) -> bool {
        self.updates_of(relation).any(|placed| match self.own_row_trigger(placed) {
            Some(trigger) => trigger.on_insert,
            None => placed.routine.is_some() || self.outline.statements > 1,
        })
    }

    fn updates_of(&self, relation: usize) -> impl Iterator<Item = &PlacedWrite> {
        let updates = self.writes.iter().filter(|placed| !placed.write.is_insert);
        updates.filter(move |placed| placed.relation == relation)
    }

    fn reach_of(&self, place: usize, placed: &PlacedWrite) -> Reach {
        let routine = placed.routine.and_then(|routine| self.routines.get(routine));
        if routine.is_some_and(|routine| !self.has_steady_conditions(routine)) {
            return Reach::Unsteady;
        }
        if placed.write.is_insert {
            return if placed.write.is_listed { Reach::Listed } else { Reach::Unsteady };
        }
        // The commit compares which rows change, and only this write changes any.
        let updates = self.updates_of(placed.relation);
        let is_alone = updates.filter(|other| self.own_row_trigger(other).is_none()).count() == 1
            && routine.is_none();
        let is_suspect = |name: &str| match routine {
            Some(routine) => routine.code.has_variable(name),
            None => self.is_set_elsewhere(place, name),
        };
        let is_steady = |condition: &String| self.is_steady(&tokens(condition), &is_suspect);
        match is_alone || placed.write.condition.as_ref().is_some_and(is_steady) {
            true => Reach::Steady,
            false => Reach::Unsteady,
        }
    }

    fn of_write(&self, place: usize, found: &mut Vec<(ColumnId, Verb, Assignment)>) {
        let Some(placed) = self.writes.get(place) else { return };
        let Some(definition) = self.relations.get(placed.relation) else { return };
        let (reach, trigger) = (self.reach_of(place, placed), self.own_row_trigger(placed));
        let events = match (trigger, &placed.write) {
            (Some(trigger), _) => events(trigger, false, reach),
            (None, Write { replaces: true, .. }) => {
                vec![(Verb::Insert, reach), (Verb::Update, Reach::Unsteady)]
            }
            (None, Write { is_insert: true, .. }) => vec![(Verb::Insert, reach)],
            (None, _) => vec![(Verb::Update, reach)],
        };
        for Given { column, formula, is_default } in placed.write.values(definition) {
            let Some(column) = self.column(placed.relation, &column) else { continue };
            let assignment = Assignment {
                is_default,
                is_on_own_row: trigger.is_some(),
                write: Some(place),
                routine: placed.routine,
                ..Assignment::new(formula, reach)
            };
            for (verb, reach) in events.iter().copied() {
                found.push((column, verb, Assignment { reach, ..assignment.clone() }));
            }
        }
    }

    fn of_routine(&self, place: usize, found: &mut Vec<(ColumnId, Verb, Assignment)>) {
        let Some(routine) = self.routines.get(place) else { return };
        for words in &routine.code.unread {
            for (relation, definition) in self.relations.iter().enumerate() {
                let named = words.iter().filter(|_| words.contains(&definition.bare));
                for column in named.filter_map(|name| self.column(relation, name)) {
                    let unknown = Assignment::new(Formula::Unknown, Reach::Unsteady);
                    found.extend(
                        [Verb::Insert, Verb::Update].map(|verb| (column, verb, unknown.clone())),
                    );
                }
            }
        }
        let Some((relation, trigger)) = routine.trigger.filter(|(_, own)| own.may_set_row) else {
            return;
        };
        let reach =
            if self.has_steady_conditions(routine) { Reach::Steady } else { Reach::Unsteady };
        let root = self.root(relation);
        for setting in routine.code.settings.iter().filter(|setting| setting.is_field) {
            let Some(column) = self.column(root, &setting.name) else { continue };
            for (verb, reach) in events(trigger, setting.is_conditional || root != relation, reach)
            {
                let assignment = Assignment::new(setting.formula.clone(), reach);
                let routine = Some(place);
                found.push((
                    column,
                    verb,
                    Assignment { is_on_own_row: true, routine, ..assignment },
                ));
            }
        }
    }

    fn add_computed_columns(&mut self) {
        for (relation, definition) in self.relations.iter().enumerate() {
            let columns = definition.columns.iter().enumerate();
            for (place, column) in columns.filter(|(_, column)| column.is_computed) {
                let formula = column.default.clone().map_or(Formula::Unknown, Formula::Text);
                for verb in [Verb::Insert, Verb::Update] {
                    let only = vec![Assignment::new(formula.clone(), Reach::Steady)];
                    self.assignments.insert(((relation, place), verb), only);
                }
            }
        }
    }

    fn add(&mut self, column: ColumnId, verb: Verb, assignment: Assignment) {
        self.assignments.entry((column, verb)).or_default().push(assignment);
    }
}

/// Returns the verbs that fire a trigger, each with the reach of an assignment to its own row.
fn events(trigger: &Trigger, is_conditional: bool, otherwise: Reach) -> Vec<(Verb, Reach)> {
    let always = !is_conditional && trigger.condition.is_empty();
    let reach = |always| if always { Reach::Overrides } else { otherwise };
    let on_insert = trigger.on_insert.then_some((Verb::Insert, reach(always)));
    let on_update =
        trigger.on_update.then_some((Verb::Update, reach(always && !trigger.names_columns)));
    on_insert.into_iter().chain(on_update).collect()
}

/// Returns the triggers of `relations`, and the functions that those or the defaults call at any depth.
fn routines<'a>(relations: &[&'a Definition], functions: &'a [Function]) -> Vec<Routine<'a>> {
    let (mut routines, mut called) = (Vec::new(), Vec::new());
    for (place, relation) in relations.iter().enumerate() {
        for trigger in &relation.triggers {
            let code = Code::read(&trigger.code, &relation.columns);
            called.extend(calls(&code.tokens).chain(calls(&tokens(&trigger.condition))));
            routines.push(Routine { code, trigger: Some((place, trigger)), function: None });
        }
        for default in relation.columns.iter().filter_map(|column| column.default.as_ref()) {
            called.extend(calls(&tokens(default)));
        }
    }
    let mut left = Vec::from_iter(functions);
    while let Some(name) = called.pop() {
        for function in left.extract_if(.., |function| function.name == name) {
            let code = Code::read(&function.code, &[]);
            called.extend(calls(&code.tokens));
            routines.push(Routine { code, trigger: None, function: Some(function) });
        }
    }
    routines
}
