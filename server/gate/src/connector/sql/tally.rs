//! Counts changed rows as they stream by: groups them, pages them and hashes them.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::hash::sha256;
use countersign_core::resource::sql::{ColumnComparison, ColumnId};
use countersign_types::{Column, Digest, Records, RowVerb};
use sha2::{Digest as _, Sha256};

use super::digest::{self, CopiedCell, FreshValues, RowHash, Treatment};
use super::trial::{Script, Surroundings, Table, too_many};
use crate::connector::{Fault, Kept};
use crate::records::Page;

/// For one table. Rows that change in yet other ways share one more group.
const MAX_GROUPS: usize = 24;
const MAX_STORED_BYTES: usize = 64 << 20;
/// Past this, the whole table is held.
const MAX_HELD_ROWS: usize = 100_000;

#[derive(Default)]
pub(super) struct Tallied {
    /// Only those with a changed row.
    pub tables: Vec<Counted>,
    pub records: Vec<Records>,
    pub pages: Kept,
    /// Each `table.column` that is compared, though its values depend on the clock or on chance.
    pub varying: Vec<String>,
}

pub(super) struct Counted {
    pub table: Table,
    /// Of its changes, in whichever order they came.
    pub digest: Digest,
    /// `None` if there are too many.
    pub keys: Option<Vec<[u8; 8]>>,
}

pub(super) struct Tally {
    tables: Vec<Tracked>,
    /// The columns that others copy fresh values from.
    sources: BTreeSet<ColumnId>,
    fresh: FreshValues,
    pages: Option<Kept>,
    stored_bytes: usize,
    rows: u64,
    limit: u64,
}

struct Tracked {
    table: Table,
    /// Its place among the tables that the call names.
    named: Option<usize>,
    comparisons: Vec<ColumnComparison>,
    hashes: Vec<RowHash>,
    keys: Option<Vec<[u8; 8]>>,
    /// Each with the number of its group.
    copied: Vec<(CopiedCell, usize)>,
    varying: BTreeSet<usize>,
    /// The columns that have a fresh value, each after the number of a group in which it has.
    left_out: BTreeSet<(usize, usize)>,
    /// By verb, and by which columns change.
    groups: BTreeMap<(RowVerb, Vec<bool>), Group>,
}

#[derive(Default)]
struct Group {
    number: usize,
    count: u64,
    page: Page,
    pages: Vec<(Digest, u64)>,
}

impl Tally {
    pub fn new(
        tables: Vec<Table>,
        around: &Surroundings,
        script: &Script,
        keeps_rows: bool,
        limit: u64,
    ) -> Self {
        let definitions = tables.iter().map(|table| &table.definition).chain(&around.relations);
        let comparisons =
            script.outline.comparisons(&Vec::from_iter(definitions), &around.functions);
        let mut sources = BTreeSet::new();
        for column in comparisons.iter().flatten() {
            let of_verbs =
                [RowVerb::Insert, RowVerb::Update].map(|verb| digest::sources(column, verb));
            sources.extend(of_verbs.into_iter().flatten().flatten());
        }
        let targets = script.targets();
        let track = |(table, comparisons): (Table, _)| Tracked {
            named: targets.iter().position(|target| *target == table.definition.bare),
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

    /// One row of the table at place `table`, as literals. It has a before, an after or both.
    pub fn row(
        &mut self,
        table: usize,
        before: Option<&[String]>,
        after: Option<&[String]>,
    ) -> Result<(), Fault> {
        self.rows += 1;
        let Some(tracked) = self.tables.get_mut(table).filter(|_| self.rows <= self.limit) else {
            return Err(too_many(self.limit));
        };
        let (verb, old, new) = match (before, after) {
            (Some(old), Some(new)) => (RowVerb::Update, old, new),
            (Some(old), None) => (RowVerb::Delete, old, old),
            (None, Some(new)) => (RowVerb::Insert, new, new),
            (None, None) => return Ok(()),
        };
        let columns = || tracked.comparisons.iter().zip(old.iter().zip(new));
        let treatments: Vec<_> = columns()
            .map(|(column, (old, new))| digest::treatment(column, verb, old, new))
            .collect();
        let is_assigned = |column| digest::mask(column, verb).is_some_and(|mask| mask.is_assigned);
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
        for (place, _) in shown(&tracked.table, verb, &shape.1).filter(|_| self.pages.is_some()) {
            let after = new.get(place).filter(|_| shape.1.get(place) == Some(&true));
            cells.extend(old.get(place).into_iter().chain(after).map(String::as_str));
        }
        let number = tracked.groups.len();
        let group =
            tracked.groups.entry(shape).or_insert_with(|| Group { number, ..Group::default() });
        group.count += 1;
        if let Some(pages) = &mut self.pages
            && group.page.push(&cells).map_err(Fault::failed)?
        {
            self.stored_bytes += group.turn_page(pages)?;
        }

        let (group, hash) = (group.number, digest::row_hash(verb, old, new, &treatments));
        tracked.hashes.push(hash);
        tracked.hold(verb, old, &treatments);
        for (column, (cell, treatment)) in new.iter().zip(treatments).enumerate() {
            match treatment {
                Treatment::Compared => {}
                Treatment::MayVary => drop(tracked.varying.insert(column)),
                Treatment::Copied => {
                    tracked.copied.push((CopiedCell::new(column, verb, cell, hash), group))
                }
                Treatment::LeftOut => drop(tracked.left_out.insert((group, column))),
            }
            if treatment == Treatment::LeftOut && self.sources.contains(&(table, column)) {
                let row = (tracked.table.is_key.get(column) == Some(&true)).then_some(hash);
                self.fresh.insert(((table, column), digest::value_hash(cell)), row);
            }
        }
        match self.stored_bytes > MAX_STORED_BYTES {
            true => Err(Fault::failed("its rows take more than 64 MiB to store; send it in parts")),
            false => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<Tallied, Fault> {
        let mut tallied = Tallied { pages: self.pages.unwrap_or_default(), ..Tallied::default() };
        self.tables.retain(|tracked| !tracked.hashes.is_empty());
        self.tables.sort_by_key(|own| (own.named.unwrap_or(usize::MAX), own.table.name.clone()));
        // A write to a view lands in tables that the call does not name.
        let names_one = self.tables.iter().any(|tracked| tracked.named.is_some());
        for mut tracked in self.tables {
            tracked.settle_copies(&self.fresh);
            let mut groups: Vec<_> = std::mem::take(&mut tracked.groups).into_iter().collect();
            groups.sort_by_key(|((verb, _), group)| (*verb, std::cmp::Reverse(group.count)));
            for ((verb, changes), mut group) in groups {
                group.turn_page(&mut tallied.pages)?;
                tallied.records.push(Records {
                    table: tracked.table.name.clone(),
                    verb,
                    is_indirect: names_one && tracked.named.is_none(),
                    columns: tracked.columns(group.number, verb, &changes),
                    count: group.count,
                    pages: group.pages,
                });
            }
            let Tracked { table, mut hashes, mut keys, varying, .. } = tracked;
            let varying = varying.iter().filter_map(|place| table.definition.columns.get(*place));
            tallied.varying.extend(varying.map(|column| format!("{}.{}", table.name, column.name)));
            hashes.sort_unstable();
            keys.iter_mut().for_each(|keys| keys.sort_unstable());
            tallied.tables.push(Counted { table, digest: sha256(hashes.as_flattened()), keys });
        }
        Ok(tallied)
    }
}

impl Tracked {
    /// Notes a row as one to hold. A new row is nobody else's yet, unless the call chose its key.
    fn hold(&mut self, verb: RowVerb, old: &[String], treatments: &[Treatment]) {
        let has_key = self.table.is_key.contains(&true);
        let mut keyed = self.table.is_key.iter().zip(treatments);
        let is_fresh = verb == RowVerb::Insert
            && (!has_key
                || keyed.any(|(is_key, treatment)| *is_key && *treatment == Treatment::LeftOut));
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

    fn settle_copies(&mut self, fresh: &FreshValues) {
        for (cell, group) in std::mem::take(&mut self.copied) {
            let comparison = self.comparisons.get(cell.column);
            let sources = comparison.and_then(|column| digest::sources(column, cell.verb));
            let (is_fresh, hash) = cell.settle(sources.unwrap_or(&BTreeSet::new()), fresh);
            self.left_out.extend(is_fresh.then_some((group, cell.column)));
            self.hashes.push(hash);
        }
    }

    /// Returns the columns that the card shows for one group.
    fn columns(&self, group: usize, verb: RowVerb, changes: &[bool]) -> Vec<Column> {
        let column = |(place, name): (usize, &String)| {
            let changes = changes.get(place) == Some(&true);
            let is_fresh =
                (changes || verb == RowVerb::Insert) && self.left_out.contains(&(group, place));
            let mask = self.comparisons.get(place).and_then(|column| digest::mask(column, verb));
            Column {
                name: name.clone(),
                is_key: self.table.is_key.get(place) == Some(&true),
                changes,
                formula: mask.filter(|_| is_fresh).map(|mask| mask.formula.clone()),
            }
        };
        shown(&self.table, verb, changes).map(column).collect()
    }
}

impl Group {
    /// Returns the bytes stored.
    fn turn_page(&mut self, pages: &mut Kept) -> Result<usize, Fault> {
        let rows = self.page.rows;
        if rows == 0 {
            return Ok(0);
        }
        let (hash, bytes) = std::mem::take(&mut self.page).seal().map_err(Fault::failed)?;
        let size = bytes.len();
        self.pages.push((hash, rows));
        pages.push((hash, bytes));
        Ok(size)
    }
}

/// An updated row has its key and what changes. Any other, and one with no key, has every column.
fn shown<'a>(
    table: &'a Table,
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
