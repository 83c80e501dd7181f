//! Counts changed rows as they stream by: groups them, pages them and hashes them.

use std::collections::{BTreeMap, HashSet};

use countersign_core::hash::{sha256, sha256_of_parts};
use countersign_core::resource::sql::Generated;
use countersign_types::{Column, Digest, Records, RowVerb};
use sha2::{Digest as _, Sha256};

use super::trial::{Script, Table, too_many};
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
    pages: Option<Kept>,
    stored_bytes: usize,
    rows: u64,
    limit: u64,
}

struct Tracked {
    table: Table,
    /// Its place among the tables that the call names.
    named: Option<usize>,
    generated: Vec<Option<Generated>>,
    hashes: Vec<[u8; 16]>,
    keys: Option<Vec<[u8; 8]>>,
    /// Whether another column is looked up from each, and so its new values go into `made`.
    is_source: Vec<bool>,
    made: HashSet<Digest>,
    /// Each looked-up value as `made` would have it, with its row's hash.
    looked_up: Vec<(Digest, [u8; 16])>,
    /// By verb, and by which columns change.
    groups: BTreeMap<(RowVerb, Vec<bool>), Group>,
}

#[derive(Default)]
struct Group {
    count: u64,
    page: Page,
    pages: Vec<(Digest, u64)>,
}

impl Tally {
    pub fn new(tables: Vec<Table>, script: &Script, keeps_rows: bool, limit: u64) -> Self {
        let definitions: Vec<_> = tables.iter().map(|table| &table.definition).collect();
        let (generated, targets) = (script.outline.generated(&definitions), script.targets());
        let track = |table: Table| {
            let bare = &table.definition.bare;
            let of = |(name, _): &(String, _)| {
                generated.get(&(bare.clone(), name.to_lowercase())).cloned()
            };
            let is_source = |(name, _): &(String, _)| {
                let own = Some((bare.clone(), name.to_lowercase()));
                generated.values().any(|it| it.looked_up == own)
            };
            Tracked {
                named: targets.iter().position(|target| target == bare),
                generated: table.definition.columns.iter().map(of).collect(),
                is_source: table.definition.columns.iter().map(is_source).collect(),
                made: HashSet::new(),
                looked_up: Vec::new(),
                table,
                hashes: Vec::new(),
                keys: Some(Vec::new()),
                groups: BTreeMap::new(),
            }
        };
        let tables = tables.into_iter().map(track).collect();
        Self { tables, pages: keeps_rows.then(Vec::new), stored_bytes: 0, rows: 0, limit }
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
        tracked.remember(verb, old, new);
        let changes = |((old, new), generated): ((&String, &String), &Option<Generated>)| {
            verb == RowVerb::Update
                && (old != new
                    || generated.as_ref().is_some_and(|it| it.is_assigned && it.on_update))
        };
        let mut shape =
            (verb, old.iter().zip(new).zip(&tracked.generated).map(changes).collect::<Vec<_>>());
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
        let group = tracked.groups.entry(shape).or_default();
        group.count += 1;
        if let Some(pages) = &mut self.pages
            && group.page.push(&cells).map_err(Fault::failed)?
        {
            self.stored_bytes += group.turn_page(pages)?;
        }
        match self.stored_bytes > MAX_STORED_BYTES {
            true => Err(Fault::failed("its rows take more than 64 MiB to store; send it in parts")),
            false => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<Tallied, Fault> {
        let mut tallied = Tallied { pages: self.pages.unwrap_or_default(), ..Tallied::default() };
        let made: HashSet<_> =
            self.tables.iter_mut().flat_map(|it| std::mem::take(&mut it.made)).collect();
        for Tracked { looked_up, hashes, .. } in &mut self.tables {
            let ordinary = looked_up.iter().filter(|(value, _)| !made.contains(value));
            hashes.extend(ordinary.filter_map(|(value, row)| {
                sha256_of_parts(&[&value.0, row]).0.first_chunk::<16>().copied()
            }));
        }
        self.tables.retain(|tracked| !tracked.hashes.is_empty());
        self.tables.sort_by_key(|it| (it.named.unwrap_or(usize::MAX), it.table.name.clone()));
        // A write to a view lands in tables that the call does not name.
        let names_one = self.tables.iter().any(|tracked| tracked.named.is_some());
        for Tracked { table, named, generated, mut hashes, mut keys, groups, .. } in self.tables {
            let mut groups: Vec<_> = groups.into_iter().collect();
            groups.sort_by_key(|((verb, _), group)| (*verb, std::cmp::Reverse(group.count)));
            for ((verb, changes), mut group) in groups {
                group.turn_page(&mut tallied.pages)?;
                let column = |(place, name): (usize, &String)| {
                    let changes = changes.get(place) == Some(&true);
                    let made = generated
                        .get(place)
                        .and_then(|it| masks(it, verb))
                        .filter(|_| changes || verb == RowVerb::Insert);
                    let is_key = table.is_key.get(place) == Some(&true);
                    Column {
                        name: name.clone(),
                        is_key,
                        changes,
                        formula: made.map(|it| it.formula.clone()),
                    }
                };
                tallied.records.push(Records {
                    table: table.name.clone(),
                    verb,
                    is_indirect: names_one && named.is_none(),
                    columns: shown(&table, verb, &changes).map(column).collect(),
                    count: group.count,
                    pages: group.pages,
                });
            }
            hashes.sort_unstable();
            keys.iter_mut().for_each(|keys| keys.sort_unstable());
            tallied.tables.push(Counted { table, digest: sha256(hashes.as_flattened()), keys });
        }
        Ok(tallied)
    }
}

impl Tracked {
    /// The hash covers all of the old row, and all of the new one that is not generated.
    fn remember(&mut self, verb: RowVerb, old: &[String], new: &[String]) {
        let mut hasher = Sha256::new_with_prefix([verb as u8]);
        let old_cells = old.iter().filter(|_| verb != RowVerb::Insert);
        let new_cells = new.iter().zip(&self.generated).filter(|(_, it)| masks(it, verb).is_none());
        for cell in
            old_cells.chain(new_cells.map(|(cell, _)| cell).filter(|_| verb != RowVerb::Delete))
        {
            hasher.update((cell.len() as u32).to_le_bytes());
            hasher.update(cell);
        }
        let hash = hasher.finalize().first_chunk::<16>().copied().unwrap_or_default();
        self.hashes.push(hash);
        let tagged = |table: &str, cell: &String| {
            sha256_of_parts(&[table.as_bytes(), b"\0", cell.as_bytes()])
        };
        for ((cell, generated), is_source) in
            new.iter().zip(&self.generated).zip(&self.is_source).filter(|_| verb == RowVerb::Insert)
        {
            self.made.extend(is_source.then(|| tagged(&self.table.definition.bare, cell)));
            let source = generated.as_ref().and_then(|it| it.looked_up.as_ref());
            self.looked_up.extend(source.map(|(table, _)| (tagged(table, cell), hash)));
        }

        // A new row is nobody else's yet, unless the call chose its key.
        let has_key = self.table.is_key.contains(&true);
        let mut keyed = self.table.is_key.iter().zip(&self.generated);
        let is_fresh = verb == RowVerb::Insert
            && (!has_key || keyed.any(|(is_key, it)| *is_key && masks(it, verb).is_some()));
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

fn masks(generated: &Option<Generated>, verb: RowVerb) -> Option<&Generated> {
    generated.as_ref().filter(|it| {
        (verb == RowVerb::Insert && it.on_insert) || (verb == RowVerb::Update && it.on_update)
    })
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
    let names = table.definition.columns.iter().map(|(name, _)| name).enumerate();
    names.zip(flags).filter_map(|(named, is_shown)| is_shown.then_some(named))
}
