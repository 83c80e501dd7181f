//! Collects changed rows as they are read: counts them, groups them, splits them into pages and
//! hashes them.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::hash::sha256;
use countersign_core::resource::sql::{ColumnComparison, ColumnId};
use countersign_types::{Column, Digest, RowVerb, TableChange};
use sha2::{Digest as _, Sha256};

use super::row_hash::{self, CellTreatment, CopiedCell, FreshValues, RowHash};
use super::trial::{ChangedTable, RelatedDefinitions, SqlScript, too_many_rows};
use crate::row_pages::PageBuilder;
use crate::{Blobs, ConnectorError};

/// The limit on groups for one table. Past it, updates of a new set of columns share one more
/// group.
const MAX_GROUPS: usize = 24;
const MAX_STORED_BYTES: usize = 64 << 20;
/// Above this many rows, the hold covers the whole table.
const MAX_HELD_ROWS: usize = 100_000;

/// All the changes to rows in one trial.
#[derive(Default)]
pub(super) struct RowChanges {
    /// The tables in which at least one row changed.
    pub tables: Vec<TableChanges>,
    pub records: Vec<TableChange>,
    pub pages: Blobs,
    /// Each `table.column` that is compared although its values depend on the clock or on chance.
    pub varying: Vec<String>,
}

/// A summary of the changes to one table.
pub(super) struct TableChanges {
    pub table: ChangedTable,
    /// The hash of the changes, which does not depend on their order.
    pub digest: Digest,
    /// The hashed keys of the rows to hold. `None` if there are too many.
    pub keys: Option<Vec<[u8; 8]>>,
}

/// Builds `RowChanges` from changed rows, one at a time.
pub(super) struct RowCollector {
    tables: Vec<TableCollector>,
    /// The columns that others copy fresh values from.
    sources: BTreeSet<ColumnId>,
    fresh: FreshValues,
    /// `None` if the rows' values are not kept.
    pages: Option<Blobs>,
    stored_bytes: usize,
    rows: u64,
    limit: u64,
}

/// What has been collected so far for one table.
struct TableCollector {
    table: ChangedTable,
    /// The table's position among those that the call names, if it names this one.
    target_index: Option<usize>,
    comparisons: Vec<ColumnComparison>,
    hashes: Vec<RowHash>,
    keys: Option<Vec<[u8; 8]>>,
    /// The cells that may be copies of fresh values, each with the number of its group.
    copied: Vec<(CopiedCell, usize)>,
    /// The columns that are compared although their values may differ on every run.
    varying: BTreeSet<usize>,
    /// Each pair of group number and column in which a fresh value occurs.
    left_out: BTreeSet<(usize, usize)>,
    /// The groups, by verb and by which columns change.
    groups: BTreeMap<(RowVerb, Vec<bool>), RowGroup>,
}

/// Rows of one table that change in the same way.
#[derive(Default)]
struct RowGroup {
    number: usize,
    count: u64,
    /// The page that is being filled.
    page: PageBuilder,
    /// The hash and the number of rows of each finished page.
    pages: Vec<(Digest, u64)>,
}

impl RowCollector {
    pub fn new(
        tables: Vec<ChangedTable>,
        related: &RelatedDefinitions,
        script: &SqlScript,
        keeps_rows: bool,
        limit: u64,
    ) -> Self {
        let definitions = tables.iter().map(|table| &table.definition).chain(&related.relations);
        let comparisons =
            script.outline.comparisons(&Vec::from_iter(definitions), &related.functions);
        let mut sources = BTreeSet::new();
        for column in comparisons.iter().flatten() {
            let of_verbs =
                [RowVerb::Insert, RowVerb::Update].map(|verb| row_hash::copy_sources(column, verb));
            sources.extend(of_verbs.into_iter().flatten().flatten());
        }
        let targets = script.targets();
        let track = |(table, comparisons): (ChangedTable, _)| TableCollector {
            target_index: targets.iter().position(|target| *target == table.definition.bare_name),
            table,
            comparisons,
            hashes: Vec::new(),
            keys: Some(Vec::new()),
            copied: Vec::new(),
            varying: BTreeSet::new(),
            left_out: BTreeSet::new(),
            groups: BTreeMap::new(),
        };
        Self {
            tables: tables.into_iter().zip(comparisons).map(track).collect(),
            sources,
            fresh: FreshValues::new(),
            pages: keeps_rows.then(Vec::new),
            stored_bytes: 0,
            rows: 0,
            limit,
        }
    }

    /// Adds one changed row, as SQL literals, to the table at `table_index`. An insert has no
    /// `before`, and a delete has no `after`.
    pub fn add_row(
        &mut self,
        table_index: usize,
        before: Option<&[String]>,
        after: Option<&[String]>,
    ) -> Result<(), ConnectorError> {
        self.rows += 1;
        let Some(tracked) = self.tables.get_mut(table_index).filter(|_| self.rows <= self.limit)
        else {
            return Err(too_many_rows(self.limit));
        };
        let (verb, old, new) = match (before, after) {
            (Some(old), Some(new)) => (RowVerb::Update, old, new),
            (Some(old), None) => (RowVerb::Delete, old, old),
            (None, Some(new)) => (RowVerb::Insert, new, new),
            (None, None) => return Ok(()),
        };
        let columns = || tracked.comparisons.iter().zip(old.iter().zip(new));
        let treatments: Vec<_> = columns()
            .map(|(column, (old, new))| row_hash::treatment(column, verb, old, new))
            .collect();
        let is_assigned =
            |column| row_hash::mask(column, verb).is_some_and(|mask| mask.is_always_assigned);
        let changes = columns().map(|(column, (old, new))| {
            verb == RowVerb::Update && (old != new || is_assigned(column))
        });
        let mut shape = (verb, changes.collect::<Vec<_>>());
        if verb == RowVerb::Update
            && tracked.groups.len() >= MAX_GROUPS
            && !tracked.groups.contains_key(&shape)
        {
            shape.1.fill(true);
        }
        let mut cells = Vec::new();
        for (index, _) in
            shown_columns(&tracked.table, verb, &shape.1).filter(|_| self.pages.is_some())
        {
            let after = new.get(index).filter(|_| shape.1.get(index) == Some(&true));
            cells.extend(old.get(index).into_iter().chain(after).map(String::as_str));
        }
        let number = tracked.groups.len();
        let group = tracked
            .groups
            .entry(shape)
            .or_insert_with(|| RowGroup { number, ..RowGroup::default() });
        group.count += 1;
        if let Some(pages) = &mut self.pages
            && group.page.push(&cells).map_err(ConnectorError::failed)?
        {
            self.stored_bytes += group.finish_page(pages)?;
        }

        let group = group.number;
        let hash = row_hash::row_hash(verb, old, new, &treatments);
        tracked.hashes.push(hash);
        tracked.hold_row(verb, old, &treatments);
        for (column, (cell, treatment)) in new.iter().zip(treatments).enumerate() {
            match treatment {
                CellTreatment::Compared => {}
                CellTreatment::MayVary => drop(tracked.varying.insert(column)),
                CellTreatment::Copied => {
                    tracked.copied.push((CopiedCell::new(column, verb, cell, hash), group))
                }
                CellTreatment::LeftOut => drop(tracked.left_out.insert((group, column))),
            }
            if treatment == CellTreatment::LeftOut && self.sources.contains(&(table_index, column))
            {
                let row = (tracked.table.is_key.get(column) == Some(&true)).then_some(hash);
                self.fresh.insert(((table_index, column), row_hash::value_hash(cell)), row);
            }
        }
        match self.stored_bytes > MAX_STORED_BYTES {
            true => Err(ConnectorError::failed(
                "the changed rows take more than 64 MiB to store; send the change in parts",
            )),
            false => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<RowChanges, ConnectorError> {
        let mut all = RowChanges { pages: self.pages.unwrap_or_default(), ..RowChanges::default() };
        self.tables.retain(|tracked| !tracked.hashes.is_empty());
        self.tables.sort_by_key(|tracked| {
            (tracked.target_index.unwrap_or(usize::MAX), tracked.table.name.clone())
        });
        // A write to a view changes only tables that the call does not name. Those do not count as
        // indirect.
        let has_named_table = self.tables.iter().any(|tracked| tracked.target_index.is_some());
        for mut tracked in self.tables {
            tracked.resolve_copies(&self.fresh);
            let mut groups: Vec<_> = std::mem::take(&mut tracked.groups).into_iter().collect();
            groups.sort_by_key(|((verb, _), group)| (*verb, std::cmp::Reverse(group.count)));
            for ((verb, changes), mut group) in groups {
                group.finish_page(&mut all.pages)?;
                all.records.push(TableChange {
                    table: tracked.table.name.clone(),
                    verb,
                    is_indirect: has_named_table && tracked.target_index.is_none(),
                    columns: tracked.columns(group.number, verb, &changes),
                    count: group.count,
                    pages: group.pages,
                });
            }
            let TableCollector { table, mut hashes, mut keys, varying, .. } = tracked;
            let varying = varying.iter().filter_map(|index| table.definition.columns.get(*index));
            all.varying.extend(varying.map(|column| format!("{}.{}", table.name, column.name)));
            hashes.sort_unstable();
            keys.iter_mut().for_each(|keys| keys.sort_unstable());
            all.tables.push(TableChanges { table, digest: sha256(hashes.as_flattened()), keys });
        }
        Ok(all)
    }
}

impl TableCollector {
    /// Adds a row's key to those to hold. An inserted row needs no hold unless the call chose its
    /// key.
    fn hold_row(&mut self, verb: RowVerb, old: &[String], treatments: &[CellTreatment]) {
        let has_key = self.table.is_key.contains(&true);
        let mut keyed = self.table.is_key.iter().zip(treatments);
        let is_fresh = verb == RowVerb::Insert
            && (!has_key
                || keyed
                    .any(|(is_key, treatment)| *is_key && *treatment == CellTreatment::LeftOut));
        if let Some(keys) = self.keys.as_mut().filter(|_| !is_fresh) {
            let cells =
                old.iter().zip(&self.table.is_key).filter(|(_, is_key)| **is_key || !has_key);
            let hash = cells.fold(Sha256::new(), |hasher, (cell, _)| {
                hasher.chain_update(cell).chain_update([0])
            });
            keys.extend(hash.finalize().first_chunk::<8>());
            self.keys = self.keys.take().filter(|keys| keys.len() <= MAX_HELD_ROWS);
        }
    }

    /// Decides which copied cells are fresh, now that all fresh values are known, and hashes them.
    fn resolve_copies(&mut self, fresh: &FreshValues) {
        for (cell, group) in std::mem::take(&mut self.copied) {
            let comparison = self.comparisons.get(cell.column);
            let sources = comparison.and_then(|column| row_hash::copy_sources(column, cell.verb));
            let (is_fresh, hash) = cell.resolve(sources.unwrap_or(&BTreeSet::new()), fresh);
            self.left_out.extend(is_fresh.then_some((group, cell.column)));
            self.hashes.push(hash);
        }
    }

    /// Returns the columns that the card shows for one group.
    fn columns(&self, group: usize, verb: RowVerb, changes: &[bool]) -> Vec<Column> {
        let column = |(index, name): (usize, &String)| {
            let changes = changes.get(index) == Some(&true);
            let is_fresh =
                (changes || verb == RowVerb::Insert) && self.left_out.contains(&(group, index));
            let mask = self.comparisons.get(index).and_then(|column| row_hash::mask(column, verb));
            Column {
                name: name.clone(),
                is_key: self.table.is_key.get(index) == Some(&true),
                changes,
                formula: mask.filter(|_| is_fresh).map(|mask| mask.formula.clone()),
            }
        };
        shown_columns(&self.table, verb, changes).map(column).collect()
    }
}

impl RowGroup {
    /// Moves the current page to `pages`, unless it is empty. Returns the number of bytes stored.
    fn finish_page(&mut self, pages: &mut Blobs) -> Result<usize, ConnectorError> {
        let rows = self.page.rows;
        if rows == 0 {
            return Ok(0);
        }
        let (hash, bytes) =
            std::mem::take(&mut self.page).finish().map_err(ConnectorError::failed)?;
        let size = bytes.len();
        self.pages.push((hash, rows));
        pages.push((hash, bytes));
        Ok(size)
    }
}

/// Returns the index and the name of each column that is stored for a row.
///
/// For an update, these are the key and the columns that change. For other verbs, and in a table
/// with no key, they are all columns.
fn shown_columns<'a>(
    table: &'a ChangedTable,
    verb: RowVerb,
    changes: &'a [bool],
) -> impl Iterator<Item = (usize, &'a String)> {
    let is_whole = verb != RowVerb::Update || !table.is_key.contains(&true);
    let flags = table
        .is_key
        .iter()
        .zip(changes)
        .map(move |(is_key, changes)| is_whole || *is_key || *changes);
    let names = table.definition.columns.iter().map(|column| &column.name).enumerate();
    names.zip(flags).filter_map(|(named, is_shown)| is_shown.then_some(named))
}
