//! Hashes the changes to rows, so that a commit can be compared with its preview.
//!
//! The hash covers all of each old row, and all of each new row except its fresh values. A fresh
//! value is one that a commit cannot repeat: a time, a random value or a new id. The hash does
//! cover which cells got a fresh value.

use std::collections::{BTreeSet, HashMap};

use countersign_core::hash::sha256_of_parts;
use countersign_core::resource::sql::{
    ColumnComparison, ColumnExclusion, ColumnId, Comparison, GeneratedKind,
};
use countersign_types::RowVerb;
use sha2::{Digest as _, Sha256};

/// A SHA-256 hash, cut to 16 bytes.
pub(super) type RowHash = [u8; 16];

/// The fresh values that other columns may copy, by column and hash of the value. A value in a key
/// column maps to the hash of its row.
pub(super) type FreshValues = HashMap<(ColumnId, RowHash), Option<RowHash>>;

/// A new value that counts as fresh only if it is a copy of one of the `FreshValues`.
pub(super) struct CopiedCell {
    pub column: usize,
    pub verb: RowVerb,
    value: RowHash,
    row: RowHash,
}

/// How one new value takes part in the comparison between preview and commit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CellTreatment {
    Compared,
    /// Compared, although it may differ on every run.
    MayVary,
    /// A fresh value, which is not compared.
    LeftOut,
    /// Possibly a copy of a fresh value. Decided once all rows have been seen.
    Copied,
}

pub(super) fn comparison(column: &ColumnComparison, verb: RowVerb) -> &Comparison {
    match verb {
        RowVerb::Insert => &column.on_insert,
        RowVerb::Update => &column.on_update,
        RowVerb::Delete => &Comparison::Exact,
    }
}

/// Returns why the new values of `column` may be left out of the comparison, if they may.
pub(super) fn mask(column: &ColumnComparison, verb: RowVerb) -> Option<&ColumnExclusion> {
    match comparison(column, verb) {
        Comparison::Excluded(mask) => Some(mask),
        Comparison::Exact | Comparison::MayVary => None,
    }
}

/// Returns the columns whose fresh values `column` may copy.
pub(super) fn copy_sources(
    column: &ColumnComparison,
    verb: RowVerb,
) -> Option<&BTreeSet<ColumnId>> {
    match &mask(column, verb)?.kind {
        GeneratedKind::Copy(sources) => Some(sources),
        _ => None,
    }
}

/// Decides how a cell that goes from the literal `old` to `new` is compared.
pub(super) fn treatment(
    column: &ColumnComparison,
    verb: RowVerb,
    old: &str,
    new: &str,
) -> CellTreatment {
    let mask = match comparison(column, verb) {
        Comparison::Exact => return CellTreatment::Compared,
        Comparison::MayVary => return CellTreatment::MayVary,
        Comparison::Excluded(mask) => mask,
    };
    let is_unchanged = verb == RowVerb::Update && old == new && !mask.is_stable;
    match mask.kind {
        _ if new == "NULL" || is_unchanged => CellTreatment::Compared,
        GeneratedKind::Time if !looks_like_time(new) => CellTreatment::MayVary,
        GeneratedKind::Copy(_) => CellTreatment::Copied,
        GeneratedKind::Time | GeneratedKind::Random | GeneratedKind::Record => {
            CellTreatment::LeftOut
        }
    }
}

/// Returns whether a literal is a date, a time of day, a count of seconds since 1970 or a Julian
/// day.
///
/// A formula can turn the time into something else, such as the day of the week, which must be
/// compared.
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

/// Hashes the change to one row. Cells that are not compared get a marker in place of their value.
pub(super) fn row_hash(
    verb: RowVerb,
    old: &[String],
    new: &[String],
    treatments: &[CellTreatment],
) -> RowHash {
    let mut hasher = Sha256::new_with_prefix([verb as u8]);
    let old = old.iter().filter(|_| verb != RowVerb::Insert).map(Some);
    let new =
        new.iter().zip(treatments).filter(|_| verb != RowVerb::Delete).map(|(cell, treatment)| {
            matches!(treatment, CellTreatment::Compared | CellTreatment::MayVary).then_some(cell)
        });
    for cell in old.chain(new) {
        hasher.update(cell.map_or(u32::MAX, |cell| cell.len() as u32).to_le_bytes());
        hasher.update(cell.map_or("", String::as_str));
    }
    hasher.finalize().first_chunk().copied().unwrap_or_default()
}

/// Hashes a literal without its quotes, so that an id is the same as a number and as text.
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

    /// Returns whether the value is fresh, and the hash that stands for it.
    ///
    /// An ordinary value stands for itself. The id of a new row stands for that row.
    pub fn resolve(&self, sources: &BTreeSet<ColumnId>, fresh: &FreshValues) -> (bool, RowHash) {
        let found = sources.iter().find_map(|source| fresh.get(&(*source, self.value)));
        let meaning = match found {
            // With several sources the row is ambiguous, because two tables may give their new rows
            // the same id.
            Some(row) => row.filter(|_| sources.len() == 1).unwrap_or_default(),
            None => self.value,
        };
        (found.is_some(), short_hash(&[&self.row, &self.column.to_le_bytes(), &meaning]))
    }
}
