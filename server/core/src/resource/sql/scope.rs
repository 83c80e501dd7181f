//! What the names in one assignment's formula stand for.

use std::cell::Cell;

use sqlparser::tokenizer::Token;

use super::assignments::{Assignment, Program, Routine, Verb};
use super::definition::RelationKind;
use super::formula::{Formula, RANDOM_CALLS, calls, is_among, is_volatile, tokens, word};
use super::generated::{Freshness, Masks};
use super::origin::{ColumnId, Origin, Scope, Traced, trace};
use super::outline::TableName;

/// How many variables and functions are followed for one formula. They may refer to each other.
const MAX_FOLLOWED: usize = 64;

#[derive(Clone, Copy)]
struct Names<'a> {
    program: &'a Program<'a>,
    masks: &'a Masks,
    verb: Verb,
    /// The column that the formula is for. Inside a variable or a function there is none.
    target: Option<ColumnId>,
    assignment: &'a Assignment,
    write: Option<usize>,
    routine: Option<&'a Routine<'a>>,
    /// The variable that the formula is for.
    variable: Option<&'a str>,
    /// The origin of the arguments of the function that the formula is in.
    arguments: Origin,
    followed: &'a Cell<usize>,
}

/// Traces an assignment, given the `masks` that are known so far.
pub(super) fn trace_assignment(
    program: &Program<'_>,
    masks: &Masks,
    (column, verb): (ColumnId, Verb),
    assignment: &Assignment,
) -> Traced {
    let Some(expr) = &assignment.expr else { return unparsed(&assignment.formula).into() };
    let names = Names {
        program,
        masks,
        verb,
        target: Some(column),
        assignment,
        write: assignment.write,
        routine: assignment.routine.and_then(|place| program.routines.get(place)),
        variable: None,
        arguments: Origin::Unknown,
        followed: &Cell::new(0),
    };
    trace(expr, &names)
}

fn unparsed(formula: &Formula) -> Origin {
    match formula {
        Formula::Literal => Origin::Constant,
        _ if is_volatile(&tokens(formula.text())) => Origin::Dependent,
        _ => Origin::Unknown,
    }
}

impl Names<'_> {
    fn follow(&self, formula: &Formula) -> Traced {
        self.followed.set(self.followed.get() + 1);
        match formula.parse() {
            _ if self.followed.get() > MAX_FOLLOWED => Origin::Dependent.into(),
            Some(expr) => trace(&expr, self),
            None => unparsed(formula).into(),
        }
    }

    /// Returns the origin of a column's new value, if that is left out of the comparison.
    fn fresh(&self, column: ColumnId, verb: Verb) -> Option<Origin> {
        Some(match &self.masks.get(&(column, verb))?.freshness {
            Freshness::Time => Origin::Time,
            Freshness::Random => Origin::Copy(column),
            Freshness::Record => Origin::Record,
            Freshness::Copy(sources) => Origin::Copy(*sources.first()?),
        })
    }

    /// Returns the origin of a value that only passes through a column, so that no row will have it.
    fn passed_on(&self, column: ColumnId, verb: Verb) -> Origin {
        match self.masks.get(&(column, verb)).filter(|mask| mask.is_only_value) {
            Some(mask) if mask.freshness == Freshness::Random => Origin::Random,
            Some(_) => self.fresh(column, verb).unwrap_or(Origin::Unknown),
            None => Origin::Unknown,
        }
    }

    /// Returns the origin of `NEW.name`, or of all of `NEW`.
    fn new_row(&self, name: Option<&str>) -> Option<Origin> {
        let (relation, trigger) = self.routine?.trigger?;
        let relation = self.program.root(relation);
        let events = [(Verb::Insert, trigger.on_insert), (Verb::Update, trigger.on_update)];
        let mut verbs = events.into_iter().filter_map(|(verb, fires)| {
            (fires && (!self.assignment.is_on_own_row || verb == self.verb)).then_some(verb)
        });
        let is_view = self.program.relations.get(relation)?.kind != RelationKind::Table;
        let Some(name) = name else {
            let has_mask = |verb| {
                self.masks.keys().any(|((own, _), own_verb)| (*own, *own_verb) == (relation, verb))
            };
            return Some(match verbs.any(has_mask) {
                _ if is_view => Origin::Unknown,
                true => Origin::Record,
                false => Origin::Row,
            });
        };
        let Some(column) = self.program.column(relation, name) else {
            // SQLite's `rowid`.
            return Some(Origin::Unknown);
        };
        Some(match () {
            () if is_view => {
                verbs.next().map_or(Origin::Unknown, |verb| self.passed_on(column, verb))
            }
            () if self.assignment.is_on_own_row && self.target == Some(column) => Origin::Absent,
            () => verbs.find_map(|verb| self.fresh(column, verb)).unwrap_or(Origin::Row),
        })
    }

    fn in_routine(&self, qualifier: Option<&str>, name: &str) -> Option<Traced> {
        let routine = self.routine?;
        let is_parameter = |name: &str| {
            routine
                .function
                .is_some_and(|function| function.parameters.iter().any(|own| own == name))
        };
        let origin = match (qualifier, name) {
            (Some("new"), name) => self.new_row(Some(name))?,
            (None, "new") => self.new_row(None)?,
            (Some("old"), name) => {
                let column = self.program.column(self.program.root(routine.trigger?.0), name);
                let is_kept = self.assignment.is_on_own_row && column == self.target;
                if is_kept && column.is_some() { Origin::Absent } else { Origin::Row }
            }
            (None, "old") => Origin::Row,
            (None, name) if name.starts_with("tg_") => Origin::Constant,
            (None, name) if self.variable == Some(name) => Origin::Row,
            (None, name) if routine.code.has_variable(name) => {
                let inner = Names { target: None, write: None, variable: Some(name), ..*self };
                let settings = routine.code.settings.iter();
                let own = settings.filter(|setting| !setting.is_field && setting.name == name);
                let mut values: Vec<_> =
                    own.map(|setting| inner.follow(&setting.formula)).collect();
                values.extend(is_parameter(name).then(|| Traced::from(self.arguments)));
                let is_steady = values.len() == 1 || self.program.has_steady_conditions(routine);
                return Some(Traced::either(&values, is_steady));
            }
            (None, name) if is_parameter(name) => self.arguments,
            _ => return None,
        };
        Some(origin.into())
    }

    fn in_write(&self, qualifier: Option<&str>, name: &str) -> Option<Origin> {
        let place = self.write?;
        let placed = self.program.writes.get(place)?;
        let (write, column) = (&placed.write, self.program.column(placed.relation, name));
        if qualifier == Some("excluded") {
            return Some(self.passed_on(column?, Verb::Insert));
        }
        if let Some(column) = column
            && !write.is_insert
            && qualifier.is_none_or(|qualifier| qualifier == write.alias)
        {
            let is_new = self.assignment.is_on_own_row || self.verb == Verb::Insert;
            return Some(match () {
                () if self.target == Some(column) => Origin::Absent,
                () if placed.is_through_view => Origin::Unknown,
                () if is_new => self.fresh(column, self.verb).unwrap_or(Origin::Row),
                () if self.program.is_set_elsewhere(place, name) => {
                    self.selected(&write.table, name)
                }
                () => Origin::Row,
            });
        }
        let sources = write.sources.iter();
        let mut named = sources.filter(|(alias, _)| qualifier.is_none_or(|own| own == alias));
        named.find_map(|(_, table)| Some(self.selected(table, name)).filter(|own| own.is_fresh()))
    }

    /// In the formula of a computed column, each name is another column of the same row.
    fn in_computed_column(&self, name: &str) -> Option<Origin> {
        let (relation, _) =
            self.target.filter(|_| self.write.is_none() && self.routine.is_none())?;
        Some(self.fresh(self.program.column(relation, name)?, self.verb).unwrap_or(Origin::Row))
    }

    fn result_of(&self, routine: &Routine<'_>, arguments: Origin) -> Origin {
        let code = &routine.code;
        if code.tokens.is_empty() {
            let is_volatile = routine.function.is_some_and(|function| function.is_volatile);
            return if is_volatile { Origin::Dependent } else { arguments };
        }
        let inner = Names {
            target: None,
            write: None,
            routine: Some(routine),
            variable: None,
            arguments,
            ..*self
        };
        let results: Vec<_> = code.results.iter().map(|result| inner.follow(result)).collect();
        let is_steady = results.len() == 1 || self.program.has_steady_conditions(routine);
        match Traced::either(&results, is_steady) {
            Traced { origin, is_unsteady: false, .. } if origin.is_fresh() => {
                if arguments.is_fixed() { origin } else { Origin::Dependent }
            }
            _ if arguments == Origin::Constant && only_makes_ids(routine) => Origin::Random,
            _ if is_volatile(&code.tokens) => Origin::Dependent,
            // `$1` is an argument too.
            Traced { origin, .. } => Origin::of_any([origin, arguments]),
        }
    }
}

/// Whether a function builds its one result from random values, with no table and no choice among
/// constants. Functions that make ids do that, in loops and bit operations too varied to follow.
fn only_makes_ids(routine: &Routine<'_>) -> bool {
    let code = &routine.code;
    let reads_table = code.tokens.windows(3).any(|three| {
        word(three.first()) == "from"
            && matches!(three, [_, Token::Word(_), next] if *next != Token::LParen)
    });
    let chooses = code.tokens.iter().any(|token| word(Some(token)) == "case")
        || code.settings.iter().any(|own| own.is_conditional && own.formula == Formula::Literal);
    let is_test = |result: &Formula| {
        [" < ", " > ", " <= ", " >= ", " = "].iter().any(|sign| result.text().contains(sign))
    };
    matches!(code.results.as_slice(), [result] if !is_test(result))
        && calls(&code.tokens).any(|name| is_among(RANDOM_CALLS, &name))
        && !reads_table
        && !chooses
}

impl Scope for Names<'_> {
    fn name(&self, qualifier: Option<&str>, name: &str) -> Traced {
        self.in_routine(qualifier, name).unwrap_or_else(|| {
            let origin = self.in_write(qualifier, name).or_else(|| self.in_computed_column(name));
            origin.unwrap_or(Origin::Unknown).into()
        })
    }

    fn selected(&self, table: &TableName, column: &str) -> Origin {
        let mut returning = self.program.outline.returning.iter();
        let table = returning.find(|(name, _)| *name == table.bare).map_or(table, |(_, own)| own);
        let column = self.program.find(table).and_then(|place| self.program.column(place, column));
        let source = column.and_then(|column| {
            [Verb::Insert, Verb::Update].into_iter().find_map(|verb| {
                match self.fresh(column, verb)? {
                    Origin::Copy(source) => Some(source),
                    _ => Some(column),
                }
            })
        });
        source.map_or(Origin::Unknown, Origin::Copy)
    }

    fn stored_function(&self, name: &str, arguments: Origin) -> Option<Origin> {
        let overloads = self.program.functions_named(name);
        let mut results = overloads.map(|(_, routine)| self.result_of(routine, arguments));
        let first = results.next()?;
        Some(
            results.fold(
                first,
                |all, next| if all == next { all } else { Origin::of_any([all, next]) },
            ),
        )
    }

    fn is_stored(&self) -> bool {
        self.routine.is_some() || self.write.is_none() || self.assignment.is_default
    }
}
