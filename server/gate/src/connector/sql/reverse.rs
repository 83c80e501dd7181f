//! The statements that put rows back, from what a commit recorded of them.

use std::collections::BTreeMap;

use countersign_core::resource::sql::Definition;
use countersign_types::{Column, Records, Row, RowVerb};
use serde::{Deserialize, Serialize};

use super::trial::{Script, Step, Table, Trial, quoted, text_literal};
use crate::connector::{Fault, Kept, Past};
use crate::records;

const PER_STEP: usize = 100;

fn moved() -> Fault {
    Fault::Moved("a row has changed since".to_owned())
}

fn inexact() -> Fault {
    Fault::failed("its rows cannot be put back as they were")
}

#[derive(Serialize, Deserialize)]
pub(super) struct Recipe {
    tables: BTreeMap<String, Shape>,
    records: Vec<Records>,
    /// Absent on SQLite, and where the rows are written in UTC because 0.1.0 recorded them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    time_zone: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Shape {
    sql: String,
    bare: String,
    /// All but the computed ones.
    columns: Vec<String>,
    /// No statement can choose these columns' values.
    set_by_triggers: Vec<String>,
}

impl Shape {
    fn of(table: &Table) -> Self {
        let Definition { bare, columns, .. } = &table.definition;
        Self {
            sql: table.sql.clone(),
            bare: bare.clone(),
            columns: (columns.iter().filter(|column| !column.is_computed))
                .map(|column| column.name.clone())
                .collect(),
            set_by_triggers: table.definition.set_by_triggers(),
        }
    }
}

/// A recipe with its rows.
pub(super) struct Changes {
    groups: Vec<Group>,
    is_sqlite: bool,
    time_zone: String,
}

struct Group {
    table: Shape,
    records: Records,
    rows: Vec<Row>,
}

impl Recipe {
    pub fn of(trial: &Trial) -> Self {
        let names = trial.rows.tables.iter().map(|it| &it.table);
        let tables = names.map(|it| (it.name.clone(), Shape::of(it))).collect();
        Self { tables, records: trial.rows.records.clone(), time_zone: trial.time_zone.clone() }
    }

    pub async fn load(self, past: &Past<'_>, is_sqlite: bool) -> Result<Changes, Fault> {
        let mut pages = Kept::new();
        for (hash, _) in self.records.iter().flat_map(|records| &records.pages) {
            pages.push((*hash, past.kept(*hash).await?));
        }
        self.with_rows(&pages, is_sqlite)
    }

    pub fn with_rows(self, pages: &Kept, is_sqlite: bool) -> Result<Changes, Fault> {
        let mut groups = Vec::new();
        for records in self.records {
            let mut rows = Vec::new();
            for (hash, _) in &records.pages {
                let page = pages.iter().find(|(own, _)| own == hash).ok_or_else(inexact)?;
                rows.extend(records::rows(&page.1).map_err(Fault::failed)?);
            }
            let table = self.tables.get(&records.table).cloned().unwrap_or_default();
            groups.push(Group { table, records, rows }.without_computed_columns());
        }
        let time_zone = self.time_zone.unwrap_or_else(|| "UTC".to_owned());
        Ok(Changes { groups, is_sqlite, time_zone })
    }
}

impl Group {
    /// The database computes those again from the values that are put back.
    fn without_computed_columns(mut self) -> Self {
        let is_stored = |column: &Column| self.table.columns.contains(&column.name);
        let cells = |column: &Column| vec![is_stored(column); 1 + usize::from(column.changes)];
        let is_kept: Vec<_> = self.records.columns.iter().flat_map(cells).collect();
        for row in &mut self.rows {
            let mut is_kept = is_kept.iter();
            row.retain(|_| is_kept.next() == Some(&true));
        }
        self.records.columns.retain(is_stored);
        self
    }
}

impl Changes {
    /// Returns every row that the action changed, with its table.
    pub fn rows(&self) -> impl Iterator<Item = (&Records, &Row)> {
        self.groups.iter().flat_map(|group| group.rows.iter().map(|row| (&group.records, row)))
    }

    /// Passes only if the rows are as the action left them or, without `is_after`, as it found them.
    pub fn check(&self, is_after: bool) -> Script {
        let mut tests = Vec::new();
        for group in self.groups.iter().filter(|group| !group.records.is_indirect) {
            let is_absent =
                group.records.verb == if is_after { RowVerb::Delete } else { RowVerb::Insert };
            let not = if is_absent { "NOT " } else { "" };
            tests.extend(
                group
                    .rows
                    .iter()
                    .map(|row| format!("{not}{}", self.exists(group, row, is_after, &|_| true))),
            );
        }
        Script {
            steps: checks(&tests, moved).collect(),
            undoes: Some(Vec::new()),
            time_zone: Some(self.time_zone.clone()),
            ..Script::default()
        }
    }

    /// Refuses an undo that does more than reverse the action. Triggers may add to other tables.
    pub fn bound(&self, trial: &Trial) -> Result<(), Fault> {
        for table in trial.rows.tables.iter().map(|it| &it.table) {
            let was = self.groups.iter().find(|it| it.records.table == table.name);
            if was.is_some_and(|it| it.table.columns != Shape::of(table).columns) {
                return Err(Fault::Moved(format!(
                    "the columns of `{}` have changed since",
                    table.name
                )));
            }
            use RowVerb::*;
            for (verb, reverses) in [(Delete, Insert), (Update, Update), (Insert, Delete)] {
                let count = |all: &mut dyn Iterator<Item = &Records>, verb| -> u64 {
                    all.filter(|it| it.table == table.name && it.verb == verb)
                        .map(|it| it.count)
                        .sum()
                };
                let done = count(&mut self.groups.iter().map(|it| &it.records), reverses);
                if count(&mut trial.rows.records.iter(), verb) > done && (verb, done) != (Insert, 0)
                {
                    return Err(Fault::Moved(format!(
                        "it would change rows of `{}` that the action did not",
                        table.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// What triggers added, such as an audit trail, stays. A unique value wants rows deleted first,
    /// and a foreign key wants them restored first.
    pub fn undo(&self, restores_first: bool) -> Script {
        let is_trail =
            |group: &&Group| group.records.is_indirect && group.records.verb == RowVerb::Insert;
        let (trail, groups): (Vec<_>, Vec<_>) = self.groups.iter().partition(is_trail);
        let rows = |verb, is_indirect: Option<bool>| {
            let groups = groups.iter().filter(move |it| {
                it.records.verb == verb && is_indirect.is_none_or(|is| is == it.records.is_indirect)
            });
            groups.flat_map(|group| group.rows.iter().map(move |row| (*group, row)))
        };
        let left = rows(RowVerb::Insert, None).chain(rows(RowVerb::Update, None));
        let left: Vec<_> =
            left.map(|(group, row)| self.exists(group, row, true, &|_| true)).collect();
        let taken = rows(RowVerb::Delete, None).filter(|(group, _)| self.is_only_deleted(group));
        let free: Vec<_> = taken
            .map(|(group, row)| format!("NOT {}", self.exists(group, row, false, &|it| it.is_key)))
            .collect();
        let found = rows(RowVerb::Update, None).chain(rows(RowVerb::Delete, None));
        let found: Vec<_> = found
            .map(|(group, row)| {
                let is_ours = |it: &Column| {
                    it.formula.is_none()
                        && !group.table.set_by_triggers.contains(&it.name.to_lowercase())
                };
                self.exists(group, row, false, &is_ours)
            })
            .collect();

        let deletes = rows(RowVerb::Insert, None).rev().map(|(group, row)| {
            format!("DELETE FROM {} WHERE {}", group.table.sql, self.finds(group, row))
        });
        let updates = |is_indirect| {
            rows(RowVerb::Update, Some(is_indirect))
                .rev()
                .filter_map(|(group, row)| self.update(group, row))
        };
        // Last come rows that a cascade or a trigger changed, since the others' triggers change them again.
        let writes: Vec<_> = match restores_first {
            true => self
                .inserts(&groups)
                .into_iter()
                .chain(updates(false))
                .chain(deletes.rev())
                .chain(updates(true))
                .collect(),
            false => deletes
                .chain(updates(false))
                .chain(self.inserts(&groups))
                .chain(updates(true))
                .collect(),
        };

        let writes = writes.chunks(PER_STEP).map(|writes| Step::Run(writes.join(";\n")));
        let steps = checks(&left, moved)
            .chain(checks(&free, moved))
            .chain(writes)
            .chain(checks(&found, inexact));
        let stays = |group: &Group| {
            format!("What triggers added to `{}` stays there.", group.records.table)
        };
        Script {
            steps: steps.collect(),
            undoes: Some(
                groups
                    .iter()
                    .filter(|it| !it.records.is_indirect)
                    .map(|it| it.table.bare.clone())
                    .collect(),
            ),
            time_zone: Some(self.time_zone.clone()),
            cautions: trail.into_iter().map(stays).collect(),
            ..Script::default()
        }
    }

    /// Whether it has a key that no other change of the same action could have taken.
    fn is_only_deleted(&self, group: &Group) -> bool {
        let mut others = self.groups.iter().filter(|other| other.table.sql == group.table.sql);
        has_key(group) && others.all(|other| other.records.verb == RowVerb::Delete)
    }

    fn update(&self, group: &Group, row: &Row) -> Option<String> {
        let changed = group.records.cells(row).filter(|(_, before, after)| before != after);
        let set: Vec<_> = changed
            .map(|(column, before, _)| format!("{} = {before}", quoted(&column.name)))
            .collect();
        (!set.is_empty()).then(|| {
            format!(
                "UPDATE {} SET {} WHERE {}",
                group.table.sql,
                set.join(", "),
                self.finds(group, row)
            )
        })
    }

    /// PostgreSQL checks foreign keys at the end of each statement, so there they are all one.
    fn inserts(&self, groups: &[&Group]) -> Vec<String> {
        let insert = |group: &&Group| {
            let names: Vec<_> =
                group.records.columns.iter().map(|column| quoted(&column.name)).collect();
            let values: Vec<_> =
                group.rows.iter().map(|row| format!("({})", row.join(", "))).collect();
            let overriding = if self.is_sqlite { "" } else { "OVERRIDING SYSTEM VALUE " };
            format!(
                "INSERT INTO {} ({}) {overriding}VALUES {}",
                group.table.sql,
                names.join(", "),
                values.join(", ")
            )
        };
        let inserts: Vec<_> =
            groups.iter().filter(|it| it.records.verb == RowVerb::Delete).map(insert).collect();
        if self.is_sqlite || inserts.len() < 2 {
            return inserts;
        }
        let parts: Vec<_> = inserts
            .iter()
            .enumerate()
            .map(|(n, insert)| format!("undo_{n} AS ({insert})"))
            .collect();
        vec![format!("WITH {} SELECT 1", parts.join(", "))]
    }

    /// Picks the row as the action left it. With no key, that is any one of its equals.
    fn finds(&self, group: &Group, row: &Row) -> String {
        if has_key(group) {
            return self.equal(group, row, true, &|column| column.is_key);
        }
        let id = if self.is_sqlite { "_rowid_" } else { "tableoid, ctid" };
        format!(
            "({id}) = (SELECT {id} FROM {} WHERE {} LIMIT 1)",
            group.table.sql,
            self.equal(group, row, true, &|_| true)
        )
    }

    fn exists(
        &self,
        group: &Group,
        row: &Row,
        is_after: bool,
        counts: &dyn Fn(&Column) -> bool,
    ) -> String {
        format!(
            "EXISTS (SELECT 1 FROM {} WHERE {})",
            group.table.sql,
            self.equal(group, row, is_after, counts)
        )
    }

    /// A key is compared so that its index serves. Other values are compared exactly, whatever their type.
    fn equal(
        &self,
        group: &Group,
        row: &Row,
        is_after: bool,
        counts: &dyn Fn(&Column) -> bool,
    ) -> String {
        let test = |(column, before, after): (&Column, &str, &str)| {
            let (name, value) = (quoted(&column.name), if is_after { after } else { before });
            let text =
                || if value.starts_with('\'') { value.to_owned() } else { text_literal(value) };
            match (value, self.is_sqlite, column.is_key) {
                ("NULL", ..) => format!("{name} IS NULL"),
                (_, true, true) => format!("{name} = {value}"),
                (_, true, false) => format!("{name} = {value} COLLATE BINARY"),
                (_, false, true) => format!("{name} = {}", text()),
                (_, false, false) => format!("CAST({name} AS text) = {}", text()),
            }
        };
        let cells = group.records.cells(row).filter(|(column, ..)| column.is_key || counts(column));
        cells.map(test).chain(["1 = 1".to_owned()]).collect::<Vec<_>>().join(" AND ")
    }
}

fn has_key(group: &Group) -> bool {
    group.records.columns.iter().any(|column| column.is_key)
}

fn checks(tests: &[String], meaning: fn() -> Fault) -> impl Iterator<Item = Step> {
    tests
        .chunks(PER_STEP)
        .map(move |tests| Step::Check(format!("SELECT 1 WHERE {}", tests.join(" AND ")), meaning))
}
