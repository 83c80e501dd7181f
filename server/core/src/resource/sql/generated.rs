//! Decides which columns get **fresh** values: times, random values and new ids.
//!
//! A commit cannot repeat a fresh value, so such a column is **masked**: left out when the commit is
//! compared with the preview. Any column that is not masked here is compared.

use std::collections::{BTreeMap, BTreeSet};

use super::assignments::{Assignment, Program, Reach, Verb};
use super::definition::{Definition, Function};
use super::formula::{Formula, tokens, word};
use super::origin::{ColumnId, Origin, Traced};
use super::outline::Outline;
use super::scope::trace_assignment;

/// A copy of a fresh value is fresh too, so each round may find more. This many are enough.
const MAX_ROUNDS: usize = 8;
const MAX_SHOWN_FORMULAS: usize = 4;

pub(super) type Masks = BTreeMap<(ColumnId, Verb), Mask>;

#[derive(Clone, Debug, PartialEq)]
pub enum Freshness {
    Time,
    /// A random value or a new id.
    Random,
    /// A trigger's record of a row or an event, which has fresh values in it.
    Record,
    /// A value of one of these columns. It is masked only in rows where it is a fresh one.
    Copy(BTreeSet<ColumnId>),
}

/// Why a column's new values are left out of the comparison.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    pub formula: String,
    pub freshness: Freshness,
    /// The rows that get a fresh value are sure to be the same at commit. If not, they are compared.
    pub is_steady: bool,
    /// The call itself gives every updated row a fresh value, even if that equals the old one.
    pub is_assigned: bool,
    /// The column gets no other kind of value.
    pub(super) is_only_value: bool,
}

/// How a column's new values are compared, in rows that are inserted or in rows that are updated.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Comparison {
    #[default]
    Exact,
    /// Exactly too, but the values depend on fresh ones, so they may never come out the same.
    MayVary,
    Masked(Mask),
}

#[derive(Clone, Debug, Default)]
pub struct ColumnComparison {
    pub on_insert: Comparison,
    pub on_update: Comparison,
}

impl Outline {
    /// Returns how each column of each of `relations` is compared.
    pub fn comparisons(
        &self,
        relations: &[&Definition],
        functions: &[Function],
    ) -> Vec<Vec<ColumnComparison>> {
        let program = Program::new(self, relations, functions);
        let mut found = settle(&program);
        let mut of_relation = |(relation, definition): (usize, &&Definition)| {
            let mut take =
                |column, verb| found.remove(&((relation, column), verb)).unwrap_or_default();
            let of_column = |column| ColumnComparison {
                on_insert: take(column, Verb::Insert),
                on_update: take(column, Verb::Update),
            };
            (0..definition.columns.len()).map(of_column).collect()
        };
        relations.iter().enumerate().map(&mut of_relation).collect()
    }
}

fn settle(program: &Program<'_>) -> BTreeMap<(ColumnId, Verb), Comparison> {
    let mut masks = Masks::new();
    for _ in 0..MAX_ROUNDS {
        let (mut comparisons, mut next) = (BTreeMap::new(), Masks::new());
        for (key, assignments) in &program.assignments {
            let traced =
                |assignment| (assignment, trace_assignment(program, &masks, *key, assignment));
            let comparison = compare(program, key.0, assignments.iter().map(traced).collect());
            if let Comparison::Masked(mask) = &comparison {
                next.insert(*key, mask.clone());
            }
            comparisons.insert(*key, comparison);
        }
        if next == masks {
            return comparisons;
        }
        masks = next;
    }
    masks.into_keys().map(|key| (key, Comparison::MayVary)).collect()
}

fn compare(
    program: &Program<'_>,
    column: ColumnId,
    mut values: Vec<(&Assignment, Traced)>,
) -> Comparison {
    let overriding = values.iter().find(|(assignment, value)| {
        assignment.reach == Reach::Overrides && value.origin.is_fresh() && !value.is_optional
    });
    if let Some((trigger, _)) = overriding {
        // A trigger may make its value from the one that it is given, as when it salts a password.
        let is_column = |name: String| program.column(column.0, &name) == Some(column);
        let reads_it = tokens(trigger.formula.text()).iter().any(|own| is_column(word(Some(own))));
        values.retain(|(assignment, value)| {
            assignment.is_on_own_row || (reads_it && !value.origin.is_fixed())
        });
    }
    if let Some(mask) = mask(&values, program.is_set_by_every_update(column)) {
        return Comparison::Masked(mask);
    }
    let may_vary = |(assignment, value): &(&Assignment, Traced)| {
        let write = assignment.write.and_then(|place| program.writes.get(place));
        let has_volatile_source = program.outline.has_volatile_cte
            || write.is_some_and(|placed| placed.write.has_volatile_source);
        value.origin.is_fresh()
            || value.origin == Origin::Dependent
            || (value.origin == Origin::Unknown && has_volatile_source)
    };
    if values.iter().any(may_vary) { Comparison::MayVary } else { Comparison::Exact }
}

/// Returns the mask of a column that gets `values`, unless a mask could hide anything but a fresh value.
fn mask(values: &[(&Assignment, Traced)], is_always_set: bool) -> Option<Mask> {
    let (fresh, others): (Vec<_>, Vec<_>) =
        values.iter().copied().partition(|(_, value)| value.origin.is_fresh());
    let origin = fresh.first()?.1.origin;
    let is_steady = fresh
        .iter()
        .all(|(assignment, value)| assignment.reach != Reach::Unsteady && !value.is_unsteady);
    let is_listed = values.iter().all(|(assignment, _)| assignment.reach == Reach::Listed);
    let is_harmless = |(assignment, value): &(&Assignment, Traced)| match value.origin {
        Origin::Absent => true,
        Origin::Constant => is_listed || (assignment.is_default && is_steady),
        // A trigger's record of an update has no fresh id in it, where that of an insert has.
        Origin::Row => is_steady && assignment.routine.is_some() && origin != Origin::Random,
        _ => false,
    };
    let formulas: BTreeSet<_> = fresh.iter().map(|(assignment, _)| &assignment.formula).collect();
    // The clock must not choose between `now()` and `now() + interval '1 year'` unseen.
    let is_plain = |formula: &&Formula| tokens(formula.text()).len() <= 3;
    let source = |(_, value): &(&Assignment, Traced)| match value.origin {
        Origin::Copy(source) => Some(source),
        _ => None,
    };
    let sources: Option<BTreeSet<_>> = fresh.iter().map(source).collect();
    let is_checked = sources.is_some();
    if !others.iter().all(|other| is_harmless(other) || is_checked)
        || fresh.iter().any(|(_, value)| value.origin != origin && !is_checked)
        || !(is_steady || is_checked || formulas.len() == 1 || formulas.iter().all(is_plain))
    {
        return None;
    }
    let shown: Vec<_> = formulas.iter().take(MAX_SHOWN_FORMULAS).map(|own| own.text()).collect();
    let is_only_value = others.is_empty() && fresh.iter().all(|(_, value)| !value.is_optional);
    let is_the_calls =
        |(own, _): &(&Assignment, Traced)| own.write.is_some() && own.routine.is_none();
    Some(Mask {
        formula: shown.join(" or "),
        freshness: match (sources, origin) {
            (Some(sources), _) => Freshness::Copy(sources),
            (None, Origin::Time) => Freshness::Time,
            (None, Origin::Record) => Freshness::Record,
            _ => Freshness::Random,
        },
        is_steady,
        is_assigned: is_always_set
            && is_steady
            && is_only_value
            && !is_checked
            && fresh.iter().all(is_the_calls),
        is_only_value,
    })
}
