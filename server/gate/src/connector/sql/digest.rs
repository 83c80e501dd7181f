//! Hashes the changes to rows, so that a commit can be compared with its preview.
//!
//! The hash covers all of each old row, and all of each new one except its fresh values: times,
//! random values and new ids. Which cells got a fresh value is covered too.

use std::collections::{BTreeSet, HashMap};

use countersign_core::hash::sha256_of_parts;
use countersign_core::resource::sql::{ColumnComparison, ColumnId, Comparison, Freshness, Mask};
use countersign_types::RowVerb;
use sha2::{Digest as _, Sha256};

pub(super) type RowHash = [u8; 16];

/// The fresh values of columns that others copy from, each with the hash of its row if it is a key.
pub(super) type FreshValues = HashMap<(ColumnId, RowHash), Option<RowHash>>;

/// A new value that is fresh only if it turns out to be one of the `FreshValues`.
pub(super) struct CopiedCell {
    pub column: usize,
    pub verb: RowVerb,
    value: RowHash,
    row: RowHash,
}

/// What the comparison makes of one new value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Treatment {
    Compared,
    /// Compared, though it may never come out the same.
    MayVary,
    LeftOut,
    /// Settled once all rows have been seen.
    Copied,
}

pub(super) fn comparison(column: &ColumnComparison, verb: RowVerb) -> &Comparison {
    match verb {
        RowVerb::Insert => &column.on_insert,
        RowVerb::Update => &column.on_update,
        RowVerb::Delete => &Comparison::Exact,
    }
}

pub(super) fn mask(column: &ColumnComparison, verb: RowVerb) -> Option<&Mask> {
    match comparison(column, verb) {
        Comparison::Masked(mask) => Some(mask),
        Comparison::Exact | Comparison::MayVary => None,
    }
}

/// Returns the columns whose fresh values `column` may copy.
pub(super) fn sources(column: &ColumnComparison, verb: RowVerb) -> Option<&BTreeSet<ColumnId>> {
    match &mask(column, verb)?.freshness {
        Freshness::Copy(sources) => Some(sources),
        _ => None,
    }
}

pub(super) fn treatment(
    column: &ColumnComparison,
    verb: RowVerb,
    old: &str,
    new: &str,
) -> Treatment {
    let mask = match comparison(column, verb) {
        Comparison::Exact => return Treatment::Compared,
        Comparison::MayVary => return Treatment::MayVary,
        Comparison::Masked(mask) => mask,
    };
    let is_kept = verb == RowVerb::Update && old == new && !mask.is_steady;
    match mask.freshness {
        _ if new == "NULL" || is_kept => Treatment::Compared,
        Freshness::Time if !looks_like_time(new) => Treatment::MayVary,
        Freshness::Copy(_) => Treatment::Copied,
        Freshness::Time | Freshness::Random | Freshness::Record => Treatment::LeftOut,
    }
}

/// Whether a literal is a date, a time of day, a count of seconds since 1970 or a Julian day.
///
/// A formula can turn the clock into something else, such as the day of the week.
fn looks_like_time(literal: &str) -> bool {
    let has = |shape: &[u8]| {
        let fits = |(byte, wanted): (&u8, &u8)| {
            byte == wanted || (*wanted == b'0' && byte.is_ascii_digit())
        };
        literal.as_bytes().windows(shape.len()).any(|part| part.iter().zip(shape).all(fits))
    };
    match literal.trim_matches('\'').parse::<f64>() {
        Ok(number) => number >= 1e9 || (2.4e6..2.6e6).contains(&number),
        Err(_) => has(b"0000-00-00") || has(b"00:00"),
    }
}

pub(super) fn row_hash(
    verb: RowVerb,
    old: &[String],
    new: &[String],
    treatments: &[Treatment],
) -> RowHash {
    let mut hasher = Sha256::new_with_prefix([verb as u8]);
    let old = old.iter().filter(|_| verb != RowVerb::Insert).map(Some);
    let new =
        new.iter().zip(treatments).filter(|_| verb != RowVerb::Delete).map(|(cell, treatment)| {
            matches!(treatment, Treatment::Compared | Treatment::MayVary).then_some(cell)
        });
    for cell in old.chain(new) {
        hasher.update(cell.map_or(u32::MAX, |cell| cell.len() as u32).to_le_bytes());
        hasher.update(cell.map_or("", String::as_str));
    }
    hasher.finalize().first_chunk().copied().unwrap_or_default()
}

/// An id is the same value whether a column holds it as a number or as text.
pub(super) fn value_hash(literal: &str) -> RowHash {
    short_hash(&[literal.trim_matches('\'').as_bytes()])
}

fn short_hash(parts: &[&[u8]]) -> RowHash {
    sha256_of_parts(parts).0.first_chunk().copied().unwrap_or_default()
}

impl CopiedCell {
    pub fn new(column: usize, verb: RowVerb, literal: &str, row: RowHash) -> Self {
        Self { column, verb, value: value_hash(literal), row }
    }

    /// Returns whether the value is fresh, and the hash that stands for it. An ordinary value stands
    /// for itself, and a new row's id stands for that row.
    pub fn settle(&self, sources: &BTreeSet<ColumnId>, fresh: &FreshValues) -> (bool, RowHash) {
        let found = sources.iter().find_map(|source| fresh.get(&(*source, self.value)));
        let meaning = match found {
            // Two tables may give the same number to their new rows.
            Some(row) => row.filter(|_| sources.len() == 1).unwrap_or_default(),
            None => self.value,
        };
        (found.is_some(), short_hash(&[&self.row, &self.column.to_le_bytes(), &meaning]))
    }
}
