//! A property test over random tables and statements: the preview is the real change, and an undo
//! restores the rows.

use std::collections::BTreeMap;

use countersign_types::{Preview, RowVerb};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::{Db, Reply, SqlFixture, TargetDatabase, default_tenant};

on_both_databases!(a_preview_is_the_real_change_and_undo_restores_the_rows);

const POLICY: &str = "roles.coder = { tools = ['crm_*'], write = ['table:*'] }";
const NAMES: [&str; 6] =
    ["plain", "\"Mixed Case\"", "\"order\"", "\"a\"\"b\"", "\"ünï\"", "\"it's\""];

/// A type's name in PostgreSQL, then values for SQLite and for PostgreSQL.
const TYPES: [(&str, &[&str], &[&str]); 7] = [
    ("bigint", &["0", "-9223372036854775807", "'text'"], &["0", "-9223372036854775807", "7"]),
    (
        "numeric",
        &["0.10", "1e-7", "12345678901234.5"],
        &["0.10", "0.1", "123456789012345678901234.5", "'NaN'"],
    ),
    ("double precision", &["0.1", "1e308", "-9e999"], &["0.1", "1e308", "'-Infinity'", "'-0'"]),
    ("text", &["''", "'NULL'", "'it''s\n\\'", "'é'"], &["''", "'NULL'", "'it''s\n\\'", "'é'"]),
    ("bytea", &["X''", "X'00FF27'"], &["'\\x'", "'\\x00ff27'"]),
    (
        "json",
        &["'{\"a\": [1, null]}'", "'null'"],
        &["'{\"a\": [1, null]}'", "'null'", "'{\"b\":1,  \"a\":2}'"],
    ),
    (
        "timestamptz",
        &["'2026-03-29T02:30:00+01:00'"],
        &["'2026-03-29 02:30:00.123456+05:45'", "'infinity'"],
    ),
];

/// A random table. Its columns `k` and `j` hold small numbers, and form the key if there is one.
struct Table {
    name: String,
    key: &'static str,
    columns: Vec<(&'static str, &'static [&'static str])>,
    create: String,
}

/// Each row's values, by column, with the number of times that it occurs.
type Rows = BTreeMap<BTreeMap<String, String>, i64>;

impl Table {
    fn random(db: Db, case: u64, rng: &mut StdRng) -> Self {
        let name = format!("\"{}{case}\"", ["t", "Odd name ", "q\"\""].choose(rng).unwrap());
        let key = *["", "k", "k, j"].choose(rng).unwrap();
        let (mut columns, mut parts) = (Vec::new(), vec!["k integer, j integer".to_owned()]);
        for column in NAMES.into_iter().skip(rng.random_range(0..5)) {
            let (kind, lite, postgres) = *TYPES.choose(rng).unwrap();
            columns.push((column, if db == Db::Sqlite { lite } else { postgres }));
            parts.push(format!("{column} {kind}"));
        }
        parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({key})")));
        let end =
            if db == Db::Sqlite && !key.is_empty() && rng.random() { "WITHOUT ROWID" } else { "" };
        let create = format!("CREATE TABLE {name} ({}) {end}", parts.join(", "));
        Self { name, key, columns, create }
    }

    fn value(values: &[&'static str], rng: &mut StdRng) -> &'static str {
        if rng.random_ratio(1, 4) { "NULL" } else { values.choose(rng).unwrap() }
    }

    fn insert(&self, keys: impl Iterator<Item = u32>, rng: &mut StdRng) -> String {
        let row = |k: u32| {
            let values: Vec<_> =
                self.columns.iter().map(|(_, values)| Self::value(values, rng)).collect();
            format!("({k}, {}, {})", k % 3, values.join(", "))
        };
        format!("INSERT INTO {} VALUES {}", self.name, keys.map(row).collect::<Vec<_>>().join(", "))
    }

    /// Returns a random statement. `step` keeps the new keys of each statement apart.
    fn statement(&self, step: u32, rng: &mut StdRng) -> String {
        let (name, (column, values)) = (&self.name, self.columns.choose(rng).unwrap());
        let filters = [
            "k < 4".to_owned(),
            "j = 1".to_owned(),
            format!("{column} IS NULL"),
            "1 = 1".to_owned(),
            "k < 0".to_owned(),
        ];
        let filter = filters.choose(rng).unwrap();
        match rng.random_range(0..6) {
            0 => format!("DELETE FROM {name} WHERE {filter}"),
            1 => self.insert(20 * step..20 * step + 3, rng),
            2 => format!("UPDATE {name} SET k = k + {} WHERE {filter}", 100 << step),
            3 if !self.key.is_empty() => format!(
                "{} ON CONFLICT ({}) DO UPDATE SET {column} = excluded.{column}",
                self.insert(6..11, rng),
                self.key
            ),
            _ => {
                format!("UPDATE {name} SET {column} = {} WHERE {filter}", Self::value(values, rng))
            }
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        ["k", "j"].into_iter().chain(self.columns.iter().map(|(name, _)| *name))
    }
}

/// Returns an SQL expression for the database's own exact spelling of `value`.
fn quoted(db: Db, value: &str) -> String {
    match db {
        Db::Sqlite => format!("quote({value})"),
        Db::Postgres => format!("quote_nullable(CAST({value} AS text))"),
    }
}

fn unquoted_name(name: &str) -> String {
    name.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(name)
        .replace("\"\"", "\"")
}

async fn rows(db: Db, database: &TargetDatabase, table: &Table) -> Rows {
    let cells: Vec<_> = table.names().map(|name| quoted(db, name)).collect();
    let mut rows = Rows::new();
    for row in database
        .query_column(&format!("SELECT {} FROM {}", cells.join(" || '|' || "), table.name))
        .await
    {
        *rows
            .entry(
                table.names().map(unquoted_name).zip(row.split('|').map(str::to_owned)).collect(),
            )
            .or_default() += 1;
    }
    rows
}

/// Returns the rows that the preview predicts. Each row that the preview says will change must
/// exist.
async fn predicted_rows(db: Db, fixture: &SqlFixture, action: &Reply, before: &Rows) -> Rows {
    let gate = fixture.gate.gate();
    let admin = gate.identity.people(&default_tenant()).await.unwrap().remove(0);
    let card =
        async |page| gate.views.card(&admin, action.id().parse().unwrap(), page).await.unwrap().0;
    let (preview, mut left, mut made): (Preview, _, _) =
        (card(None).await.preview.unwrap(), before.clone(), Vec::new());
    for (group, records) in preview.table_changes.iter().enumerate() {
        let shown = card(Some(group + 1)).await.rows.remove(group);
        assert_eq!(shown.shown.len() as u64, records.count);
        for row in &shown.shown {
            let (mut old, mut new) = (BTreeMap::new(), BTreeMap::new());
            for (column, before, after) in records.cells(row) {
                let select =
                    format!("SELECT {} || '|' || {}", quoted(db, before), quoted(db, after));
                let both = fixture.crm.query_column(&select).await.remove(0);
                let (before, after) = both.split_once('|').unwrap();
                old.insert(column.name.clone(), before.to_owned());
                new.insert(column.name.clone(), after.to_owned());
            }
            let mut whole = BTreeMap::new();
            if records.verb != RowVerb::Insert {
                let matches_old =
                    |row: &BTreeMap<_, _>| old.iter().all(|(name, value)| row[name] == *value);
                let (found, count) =
                    left.iter_mut().find(|(row, count)| **count > 0 && matches_old(row)).unwrap();
                (whole, *count) = (found.clone(), *count - 1);
            }
            whole.extend(new);
            made.extend((records.verb != RowVerb::Delete).then_some(whole));
        }
    }
    made.into_iter().for_each(|row| *left.entry(row).or_default() += 1);
    left.retain(|_, count| *count > 0);
    left
}

async fn a_preview_is_the_real_change_and_undo_restores_the_rows(db: Db) {
    let (fixture, twin) = (
        SqlFixture::new(db, "SELECT 1", POLICY, "").await,
        TargetDatabase::new(db, "SELECT 1").await,
    );
    let cases = std::env::var("PROPTEST_CASES").map_or(24, |cases| cases.parse().unwrap());
    let mut changed = 0;
    for case in 0..cases {
        let rng = &mut StdRng::seed_from_u64(case);
        let table = Table::random(db, case, rng);
        let fill = table.insert(0..8, rng);
        // Without a key, each row has a duplicate.
        let setup =
            format!("{}; {fill}; {}", table.create, if table.key.is_empty() { &fill } else { "" });
        let statements: Vec<_> =
            (1..=rng.random_range(1..4)).map(|step| table.statement(step, rng)).collect();
        let sql = statements.join("; ");
        println!("case {case}: {setup}\n{sql}");
        fixture.crm.execute(&setup).await;
        twin.execute(&format!("{setup}; {sql}")).await;
        let (before, after) = (rows(db, &fixture.crm, &table).await, rows(db, &twin, &table).await);
        changed += u64::from(before != after);

        let action = fixture.propose(&sql).await.assert_status("needs_approval");
        assert_eq!(rows(db, &fixture.crm, &table).await, before);
        assert_eq!(predicted_rows(db, &fixture, &action, &before).await, after);
        fixture.sign_and_commit(&action).await.assert_status("succeeded");
        assert_eq!(rows(db, &fixture.crm, &table).await, after);
        fixture
            .sign_and_commit(&fixture.agent.undo(&action).await)
            .await
            .assert_status("succeeded");
        assert_eq!(rows(db, &fixture.crm, &table).await, before);
    }
    assert!(changed > cases / 2);
}
