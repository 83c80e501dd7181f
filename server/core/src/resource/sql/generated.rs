//! Decides which columns get **generated** values: times, random values and new ids.
//!
//! A commit cannot reproduce a generated value, so such a column is **excluded** when the commit is
//! compared with the preview. Every other column is compared.

use std::collections::{BTreeMap, BTreeSet};

use super::assignments::{ColumnAssignment, RowCoverage, RowOperation};
use super::definition::{RelationDefinition, StoredFunction};
use super::formula::{Formula, lowercase_word, tokenize};
use super::name_resolution::trace_assignment;
use super::origin::{ColumnId, TracedValue, ValueOrigin};
use super::outline::SqlOutline;
use super::program::SqlProgram;

/// The most passes of the analysis. A copy of a generated value counts as generated too, so each
/// pass may find more.
const MAX_ROUNDS: usize = 8;
const MAX_SHOWN_FORMULAS: usize = 4;

/// The columns that are excluded from the comparison, for each operation.
pub(super) type ColumnExclusions = BTreeMap<(ColumnId, RowOperation), ColumnExclusion>;

/// The kind of generated value that a column gets.
#[derive(Clone, Debug, PartialEq)]
pub enum GeneratedKind {
    Time,
    /// A random value or a new id.
    Random,
    /// A trigger's record of a row or an event, which contains generated values.
    Record,
    /// A copy of a value from one of these columns. It is excluded only in the rows where the
    /// copied value is a generated one.
    Copy(BTreeSet<ColumnId>),
}

/// Describes why a column's new values are excluded from the comparison.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnExclusion {
    /// The formulas that generate the values, as the card shows them.
    pub formula: String,
    pub kind: GeneratedKind,
    /// The same rows are certain to get a generated value in the commit. If this is false, the
    /// commit compares which rows get one.
    pub is_stable: bool,
    /// The call itself gives every updated row a generated value, even if that value equals the old
    /// one.
    pub is_always_assigned: bool,
    /// The column gets only generated values.
    pub(super) is_always_generated: bool,
}

/// How a column's new values are compared between the preview and the commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Comparison {
    #[default]
    Exact,
    /// The values are compared exactly, but they depend on generated values, so they may never
    /// match.
    MayVary,
    /// The values are generated, so they are not compared.
    Excluded(ColumnExclusion),
}

/// How one column is compared in inserted rows, and in updated rows.
#[derive(Clone, Debug, Default)]
pub struct ColumnComparison {
    pub on_insert: Comparison,
    pub on_update: Comparison,
}

impl SqlOutline {
    /// Returns how each column is compared, indexed by relation and then by column.
    pub fn comparisons(
        &self,
        relations: &[&RelationDefinition],
        functions: &[StoredFunction],
    ) -> Vec<Vec<ColumnComparison>> {
        let program = SqlProgram::new(self, relations, functions);
        let mut found = resolve_comparisons(&program);
        let mut of_relation = |(relation, definition): (usize, &&RelationDefinition)| {
            let mut take = |column, operation| {
                found.remove(&((relation, column), operation)).unwrap_or_default()
            };
            let of_column = |column| ColumnComparison {
                on_insert: take(column, RowOperation::Insert),
                on_update: take(column, RowOperation::Update),
            };
            (0..definition.columns.len()).map(of_column).collect()
        };
        relations.iter().enumerate().map(&mut of_relation).collect()
    }
}

/// Repeats the analysis until the excluded columns stop changing. If they never do, nothing is
/// excluded.
fn resolve_comparisons(program: &SqlProgram<'_>) -> BTreeMap<(ColumnId, RowOperation), Comparison> {
    let mut exclusions = ColumnExclusions::new();
    for _ in 0..MAX_ROUNDS {
        let mut comparisons = BTreeMap::new();
        let mut next = ColumnExclusions::new();
        for (&(column, operation), assignments) in &program.assignments {
            let traced = |assignment| {
                (assignment, trace_assignment(program, &exclusions, column, operation, assignment))
            };
            let comparison =
                choose_comparison(program, column, assignments.iter().map(traced).collect());
            if let Comparison::Excluded(exclusion) = &comparison {
                next.insert((column, operation), exclusion.clone());
            }
            comparisons.insert((column, operation), comparison);
        }
        if next == exclusions {
            return comparisons;
        }
        exclusions = next;
    }
    exclusions.into_keys().map(|key| (key, Comparison::MayVary)).collect()
}

/// Decides how `column` is compared, given all the values that may be assigned to it.
fn choose_comparison(
    program: &SqlProgram<'_>,
    column: ColumnId,
    mut values: Vec<(&ColumnAssignment, TracedValue)>,
) -> Comparison {
    let overriding = values.iter().find(|(assignment, value)| {
        assignment.coverage == RowCoverage::Overrides
            && value.origin.is_generated()
            && !value.is_optional
    });
    if let Some((trigger, _)) = overriding {
        // A trigger may derive its value from the statement's value, as when it salts a password.
        let is_column = |name: String| program.find_column(column.0, &name) == Some(column);
        let reads_column = tokenize(trigger.formula.text())
            .iter()
            .any(|token| is_column(lowercase_word(Some(token))));
        values.retain(|(assignment, value)| {
            assignment.is_on_own_row || (reads_column && !value.origin.is_fixed())
        });
    }
    if let Some(exclusion) = find_exclusion(&values, program.is_set_by_every_update(column)) {
        return Comparison::Excluded(exclusion);
    }
    let may_vary = |(assignment, value): &(&ColumnAssignment, TracedValue)| {
        let write = assignment.write.and_then(|index| program.writes.get(index));
        let has_volatile_source = program.outline.has_volatile_cte
            || write.is_some_and(|resolved| resolved.write.has_volatile_source);
        value.origin.is_generated()
            || value.origin == ValueOrigin::Dependent
            || (value.origin == ValueOrigin::Unknown && has_volatile_source)
    };
    if values.iter().any(may_vary) { Comparison::MayVary } else { Comparison::Exact }
}

/// Returns the exclusion for a column that gets `values`. Returns `None` if excluding the column
/// could hide anything other than a generated value.
fn find_exclusion(
    values: &[(&ColumnAssignment, TracedValue)],
    is_always_set: bool,
) -> Option<ColumnExclusion> {
    let (generated, others): (Vec<_>, Vec<_>) =
        values.iter().copied().partition(|(_, value)| value.origin.is_generated());
    let origin = generated.first()?.1.origin;
    let is_stable = generated.iter().all(|(assignment, value)| {
        assignment.coverage != RowCoverage::Unstable && !value.is_unstable
    });
    let is_listed = values.iter().all(|(assignment, _)| assignment.coverage == RowCoverage::Listed);
    let is_harmless = |(assignment, value): &(&ColumnAssignment, TracedValue)| match value.origin {
        ValueOrigin::Absent => true,
        ValueOrigin::Constant => is_listed || (assignment.is_default && is_stable),
        // A trigger's record of an insert contains a new id, but its record of an update does not.
        ValueOrigin::Row => {
            is_stable && assignment.routine.is_some() && origin != ValueOrigin::Random
        }
        _ => false,
    };
    let formulas: BTreeSet<_> =
        generated.iter().map(|(assignment, _)| &assignment.formula).collect();
    // If the clock could choose between `now()` and `now() + interval '1 year'`, excluding the
    // column would hide that choice.
    let is_plain = |formula: &&Formula| tokenize(formula.text()).len() <= 3;
    let source = |(_, value): &(&ColumnAssignment, TracedValue)| match value.origin {
        ValueOrigin::Copy(source) => Some(source),
        _ => None,
    };
    let sources: Option<BTreeSet<_>> = generated.iter().map(source).collect();
    let is_copy = sources.is_some();
    if !others.iter().all(|other| is_harmless(other) || is_copy)
        || generated.iter().any(|(_, value)| value.origin != origin && !is_copy)
        || !(is_stable || is_copy || formulas.len() == 1 || formulas.iter().all(is_plain))
    {
        return None;
    }
    let shown: Vec<_> =
        formulas.iter().take(MAX_SHOWN_FORMULAS).map(|formula| formula.text()).collect();
    let is_always_generated =
        others.is_empty() && generated.iter().all(|(_, value)| !value.is_optional);
    let is_from_call = |(assignment, _): &(&ColumnAssignment, TracedValue)| {
        assignment.write.is_some() && assignment.routine.is_none()
    };
    Some(ColumnExclusion {
        formula: shown.join(" or "),
        kind: match (sources, origin) {
            (Some(sources), _) => GeneratedKind::Copy(sources),
            (None, ValueOrigin::Time) => GeneratedKind::Time,
            (None, ValueOrigin::Record) => GeneratedKind::Record,
            _ => GeneratedKind::Random,
        },
        is_stable,
        is_always_assigned: is_always_set
            && is_stable
            && is_always_generated
            && !is_copy
            && generated.iter().all(is_from_call),
        is_always_generated,
    })
}
