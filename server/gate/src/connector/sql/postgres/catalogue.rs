//! What PostgreSQL's catalogue says of its tables, and of what a transaction has done to them.

use countersign_core::resource::sql::{ColumnDefinition, Definition, Function, RelationKind};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::run;
use crate::connector::Fault;
use crate::connector::sql::trial::{Loss, Schema, Script, Table, Trial, quoted};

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
        run(db, "SET LOCAL row_security TO DEFAULT").await?;
        Ok(Loss { table: self.name, how: how.to_owned(), rows: rows.unsigned_abs(), fingerprint })
    }
}

/// Returns the stored functions that `script` may run. Fails if it may reach anything whose effects
/// a rollback would not take back.
pub(super) async fn functions(
    db: &mut PgConnection,
    script: &Script,
) -> Result<Vec<Function>, Fault> {
    let query = sqlx::query_as(include_str!("reach.sql"))
        .bind(script.targets())
        .bind(&script.outline.named)
        .bind(script.outline.changes_schema);
    let reached: Vec<(String, String, Vec<String>, String, bool, bool)> =
        query.fetch_all(db).await?;
    let mut functions = Vec::new();
    for (kind, name, parameters, code, is_volatile, has_outside_effects) in reached {
        if has_outside_effects {
            return Err(Fault::Failed(format!(
                "it reaches the {kind} `{name}`, whose effects no rollback takes back, so it cannot be previewed"
            )));
        }
        let parameters = parameters.iter().map(|name| name.to_lowercase()).collect();
        functions.push(Function { name: name.to_lowercase(), parameters, code, is_volatile });
    }
    Ok(functions)
}

/// What a transaction has written.
#[derive(Default)]
pub(super) struct Touched {
    pub tables: Vec<Table>,
    pub leaves: Vec<Leaf>,
    /// Views, partitions, and tables in which no row changed.
    pub others: Vec<Definition>,
}

#[derive(serde::Deserialize)]
struct ColumnInfo {
    #[serde(flatten)]
    definition: ColumnDefinition,
    is_number: bool,
    is_key: bool,
}

fn columns(row: &PgRow) -> Result<Vec<ColumnInfo>, Fault> {
    serde_json::from_str(row.try_get("columns")?).map_err(Fault::failed)
}

fn definition(row: &PgRow) -> Result<Definition, Fault> {
    Ok(Definition {
        bare: row.try_get("bare")?,
        schema: row.try_get("namespace")?,
        kind: match (row.try_get("view_query")?, row.try_get("partition_of")?) {
            (Some(query), _) => RelationKind::View(query),
            (None, Some(root)) => RelationKind::Partition(root),
            (None, None) => RelationKind::Table,
        },
        columns: columns(row)?.into_iter().map(|column| column.definition).collect(),
        triggers: serde_json::from_str(row.try_get("triggers")?).map_err(Fault::failed)?,
    })
}

/// Whatever a transaction has written, it has locked.
pub(super) async fn touched(
    db: &mut PgConnection,
    changes_schema: bool,
    trial: &mut Trial,
) -> Result<Touched, Fault> {
    let select = "SELECT CAST(c.oid AS bigint), CAST(CAST(coalesce(pg_partition_root(c.oid), c.oid) AS oid) AS bigint), \
            CAST(CAST(c.oid AS regclass) AS text), CAST(c.relkind AS text), bool_or(l.mode = 'AccessExclusiveLock'), \
            ARRAY[pg_stat_get_xact_tuples_inserted(c.oid), pg_stat_get_xact_tuples_updated(c.oid), pg_stat_get_xact_tuples_deleted(c.oid)] \
        FROM pg_locks l JOIN pg_class c ON c.oid = l.relation \
        WHERE l.pid = pg_backend_pid() AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND c.relkind IN ('r', 'p', 'v', 'f', 'S') \
        GROUP BY c.oid, c.relkind ORDER BY 3";
    let locked: Vec<(i64, i64, String, String, bool, [i64; 3])> =
        sqlx::query_as(select).fetch_all(&mut *db).await?;
    let (mut written, mut wanted) = (Vec::new(), Vec::new());
    for (oid, root, name, kind, is_exclusive, counts) in locked {
        if kind == "f" || (is_exclusive && !changes_schema) {
            return Err(Fault::Failed(format!(
                "it reaches `{name}` in a way that cannot be measured"
            )));
        } else if kind == "S" {
            trial.cautions.extend((!is_exclusive).then(|| format!("Measuring this drew values from the sequence `{name}`. Those are not given back, so its ids will have a gap.")));
        } else if kind == "r" && counts != [0; 3] {
            wanted.extend([oid, root]);
            written.push((oid, root, name, counts.map(i64::unsigned_abs)));
        } else if kind != "r" || oid == root {
            wanted.push(oid);
        }
    }

    let mut touched = Touched::default();
    for row in relations(db, Some(wanted)).await? {
        let (own, definition, columns) =
            (row.try_get::<i64, _>("oid")?, definition(&row)?, columns(&row)?);
        let mut leaves = written.iter().filter(|(_, root, ..)| *root == own).cloned().peekable();
        if leaves.peek().is_none() {
            touched.others.push(definition);
            continue;
        }
        for (oid, _, sql, [inserted, updated, deleted]) in leaves {
            let spelt = |column: &ColumnInfo| (quoted(&column.definition.name), column.is_number);
            touched.leaves.push(Leaf {
                oid,
                sql,
                table: touched.tables.len(),
                bare: definition.bare.clone(),
                columns: columns.iter().map(spelt).collect(),
                inserted,
                updated,
                deleted,
            });
        }
        touched.tables.push(Table {
            name: row.try_get("name")?,
            sql: row.try_get("sql")?,
            is_key: columns.iter().map(|column| column.is_key).collect(),
            definition,
            schema: row.try_get("schema")?,
        });
    }
    Ok(touched)
}
