//! What PostgreSQL's catalogue says of its tables, and of what a transaction has done to them.

use countersign_core::resource::sql::Definition;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::run;
use crate::connector::Fault;
use crate::connector::sql::trial::{Loss, Schema, Table, Trial, quoted};

pub(super) struct Relation {
    pub sql: String,
    pub can_lock: bool,
    name: String,
}

/// A table that holds rows itself, as a partition does, and how often the transaction wrote one.
pub(super) struct Leaf {
    pub oid: i64,
    pub sql: String,
    /// The place of the table that it is, or is a partition of.
    pub table: usize,
    pub bare: String,
    /// Each quoted, and with whether it is a number.
    pub columns: Vec<(String, bool)>,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

async fn relations(db: &mut PgConnection, oids: Option<Vec<i64>>) -> Result<Vec<PgRow>, Fault> {
    Ok(sqlx::query(include_str!("relations.sql")).bind(oids).fetch_all(db).await?)
}

pub(super) async fn schema(db: &mut PgConnection) -> Result<Schema, Fault> {
    relations(db, None)
        .await?
        .iter()
        .map(|row| Ok((row.try_get("name")?, row.try_get("schema")?)))
        .collect()
}

pub(super) async fn find(db: &mut PgConnection, name: &str) -> Result<Option<Relation>, Fault> {
    let query =
        sqlx::query_scalar("SELECT CAST(CAST(to_regclass($1) AS oid) AS bigint)").bind(name);
    let oid: Option<i64> = query.fetch_one(&mut *db).await?;
    let relation = |row: &PgRow| {
        Ok(Relation {
            sql: row.try_get("sql")?,
            can_lock: row.try_get("can_lock")?,
            name: row.try_get("name")?,
        })
    };
    relations(db, Some(Vec::from_iter(oid))).await?.first().map(relation).transpose()
}

impl Relation {
    pub async fn loss(self, db: &mut PgConnection, how: &str) -> Result<Loss, Fault> {
        let select = format!(
            "SELECT count(*), CAST(coalesce(sum(CAST(CAST('x' || left(md5(CAST(ROW(t.*) AS text)), 16) AS bit(64)) AS bigint)), 0) AS text) FROM {} AS t",
            self.sql
        );
        let heirs = "SELECT EXISTS (SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid \
            WHERE inhparent = to_regclass($1) AND NOT c.relispartition)";
        if sqlx::query_scalar(heirs).bind(&self.sql).fetch_one(&mut *db).await? {
            return Err(Fault::Failed(format!(
                "other tables inherit from `{}`, and their loss cannot be shown",
                self.name
            )));
        }
        run(db, "SET LOCAL row_security = off").await?;
        let (rows, fingerprint): (i64, String) =
            sqlx::query_as(AssertSqlSafe(select)).fetch_one(&mut *db).await?;
        run(db, "SET LOCAL row_security = on").await?;
        Ok(Loss { table: self.name, how: how.to_owned(), rows: rows.unsigned_abs(), fingerprint })
    }
}

pub(super) async fn refuse_outside_effects(
    db: &mut PgConnection,
    tables: &[&str],
) -> Result<(), Fault> {
    let found: Option<String> = sqlx::query_scalar(include_str!("outside_effects.sql"))
        .bind(tables)
        .fetch_optional(db)
        .await?;
    found.map_or(Ok(()), |name| {
        Err(Fault::Failed(format!(
            "a write to `{name}` has effects outside the database, so it cannot be run on trial"
        )))
    })
}

/// Whatever a transaction has written, it has locked.
pub(super) async fn touched(
    db: &mut PgConnection,
    changes_schema: bool,
    trial: &mut Trial,
) -> Result<(Vec<Table>, Vec<Leaf>), Fault> {
    let select = "SELECT CAST(c.oid AS bigint), CAST(CAST(coalesce(pg_partition_root(c.oid), c.oid) AS oid) AS bigint), \
            CAST(CAST(c.oid AS regclass) AS text), CAST(c.relkind AS text), bool_or(l.mode = 'AccessExclusiveLock'), \
            ARRAY[pg_stat_get_xact_tuples_inserted(c.oid), pg_stat_get_xact_tuples_updated(c.oid), pg_stat_get_xact_tuples_deleted(c.oid)] \
        FROM pg_locks l JOIN pg_class c ON c.oid = l.relation \
        WHERE l.pid = pg_backend_pid() AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND c.relkind IN ('r', 'f', 'S') \
        GROUP BY c.oid, c.relkind ORDER BY 3";
    let locked: Vec<(i64, i64, String, String, bool, [i64; 3])> =
        sqlx::query_as(select).fetch_all(&mut *db).await?;
    let mut written = Vec::new();
    for (oid, root, name, kind, is_exclusive, counts) in locked {
        if kind == "f" || (is_exclusive && !changes_schema) {
            return Err(Fault::Failed(format!(
                "it reaches `{name}` in a way that cannot be measured"
            )));
        } else if kind == "S" && !is_exclusive {
            trial.cautions.push(format!("Measuring this drew values from the sequence `{name}`. Those are not given back, so its ids will have a gap."));
        } else if kind == "r" && counts != [0; 3] {
            written.push((oid, root, name, counts.map(i64::unsigned_abs)));
        }
    }

    let (mut tables, mut leaves) = (Vec::new(), Vec::new());
    for row in relations(db, Some(written.iter().map(|(_, root, ..)| *root).collect())).await? {
        let columns: Vec<(String, Option<String>, bool, bool)> =
            serde_json::from_str(row.try_get("columns")?).map_err(Fault::failed)?;
        let (own, bare): (i64, String) = (row.try_get("oid")?, row.try_get("bare")?);
        for (oid, _, sql, [inserted, updated, deleted]) in
            written.iter().filter(|(_, root, ..)| *root == own).cloned()
        {
            let columns =
                columns.iter().map(|(name, _, is_number, _)| (quoted(name), *is_number)).collect();
            leaves.push(Leaf {
                oid,
                sql,
                table: tables.len(),
                bare: bare.clone(),
                columns,
                inserted,
                updated,
                deleted,
            });
        }
        tables.push(Table {
            name: row.try_get("name")?,
            sql: row.try_get("sql")?,
            is_key: columns.iter().map(|(.., is_key)| *is_key).collect(),
            definition: Definition {
                bare,
                columns: columns.into_iter().map(|(name, default, ..)| (name, default)).collect(),
                triggers: row.try_get("triggers")?,
            },
            schema: row.try_get("schema")?,
        });
    }
    Ok((tables, leaves))
}
