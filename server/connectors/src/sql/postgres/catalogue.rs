//! Reads PostgreSQL's catalogue: the definitions of tables, and what a transaction has done to
//! them.

use countersign_core::resource::sql::{
    ColumnDefinition, RelationDefinition, RelationKind, StoredFunction,
};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::execute_batch;
use crate::ConnectorError;
use crate::sql::trial::{
    ChangedTable, SchemaDefinitions, SqlScript, TableLoss, Trial, quote_identifier,
};

/// A table that a call drops, empties or converts.
pub(super) struct Relation {
    /// The table's name as SQL spells it.
    pub sql: String,
    pub can_lock: bool,
    name: String,
}

/// An ordinary table or a partition, with the number of rows that the transaction wrote to it.
pub(super) struct PhysicalTable {
    pub oid: i64,
    pub sql: String,
    /// The index, in `WrittenRelations::tables`, of this table or of the table that it is a
    /// partition of.
    pub table_index: usize,
    pub bare: String,
    /// Each column's quoted name, and whether its type is numeric.
    pub columns: Vec<(String, bool)>,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// Returns the catalogue's row for each relation in `oids`, or for every relation.
async fn relations(
    db: &mut PgConnection,
    oids: Option<Vec<i64>>,
) -> Result<Vec<PgRow>, ConnectorError> {
    Ok(sqlx::query(include_str!("relations.sql")).bind(oids).fetch_all(db).await?)
}

/// Returns the definition of every table and view.
pub(super) async fn schema(db: &mut PgConnection) -> Result<SchemaDefinitions, ConnectorError> {
    relations(db, None)
        .await?
        .iter()
        .map(|row| Ok((row.try_get("name")?, row.try_get("schema")?)))
        .collect()
}

pub(super) async fn find(
    db: &mut PgConnection,
    name: &str,
) -> Result<Option<Relation>, ConnectorError> {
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
    /// Counts and hashes the table's rows, which the call is about to lose. Fails if other tables
    /// inherit from it.
    pub async fn measure_loss(
        self,
        db: &mut PgConnection,
        how: &str,
    ) -> Result<TableLoss, ConnectorError> {
        let select = format!(
            "SELECT count(*), CAST(coalesce(sum(CAST(CAST('x' || left(md5(CAST(ROW(t.*) AS text)), 16) AS bit(64)) AS bigint)), 0) AS text) FROM {} AS t",
            self.sql
        );
        let heirs = "SELECT EXISTS (SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid \
            WHERE inhparent = to_regclass($1) AND NOT c.relispartition)";
        if sqlx::query_scalar(heirs).bind(&self.sql).fetch_one(&mut *db).await? {
            return Err(ConnectorError::Failed(format!(
                "other tables inherit from `{}`, and their loss cannot be shown",
                self.name
            )));
        }
        execute_batch(db, "SET LOCAL row_security = off").await?;
        let (rows, fingerprint): (i64, String) =
            sqlx::query_as(AssertSqlSafe(select)).fetch_one(&mut *db).await?;
        execute_batch(db, "SET LOCAL row_security TO DEFAULT").await?;
        Ok(TableLoss {
            table: self.name,
            how: how.to_owned(),
            rows: rows.unsigned_abs(),
            fingerprint,
        })
    }
}

/// Returns the stored functions that `script` may run. Fails if it may reach anything whose effects
/// a rollback would not undo.
pub(super) async fn reachable_functions(
    db: &mut PgConnection,
    script: &SqlScript,
) -> Result<Vec<StoredFunction>, ConnectorError> {
    let query = sqlx::query_as(include_str!("reach.sql"))
        .bind(script.targets())
        .bind(&script.outline.named_relations)
        .bind(script.outline.changes_schema);
    let reached: Vec<(String, String, Vec<String>, String, bool, bool)> =
        query.fetch_all(db).await?;
    let mut functions = Vec::new();
    for (kind, name, parameters, code, is_volatile, has_outside_effects) in reached {
        if has_outside_effects {
            return Err(ConnectorError::Failed(format!(
                "the SQL reaches the {kind} `{name}`, whose effects a rollback cannot undo, so the gate does not run it"
            )));
        }
        let parameters = parameters.iter().map(|name| name.to_lowercase()).collect();
        functions.push(StoredFunction { name: name.to_lowercase(), parameters, code, is_volatile });
    }
    Ok(functions)
}

/// Fails if reading `relations` may have effects outside the transaction, which a read-only
/// transaction does not prevent.
pub(super) async fn check_reads(
    db: &mut PgConnection,
    relations: &[String],
) -> Result<(), ConnectorError> {
    // Only views and row security run stored code in a read. Most queries use neither, and skip the
    // much slower search.
    let runs_code = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM pg_class
            WHERE (relkind = 'v' OR relrowsecurity) AND lower(relname) = ANY ($1))",
    );
    if runs_code.bind(relations).fetch_one(&mut *db).await? {
        let mut script = SqlScript::default();
        script.outline.named_relations = relations.to_vec();
        reachable_functions(db, &script).await?;
    }
    Ok(())
}

/// The relations that a transaction has written.
#[derive(Default)]
pub(super) struct WrittenRelations {
    pub tables: Vec<ChangedTable>,
    pub physical_tables: Vec<PhysicalTable>,
    /// Views, partitions, and tables in which no row changed.
    pub others: Vec<RelationDefinition>,
}

#[derive(serde::Deserialize)]
struct ColumnInfo {
    #[serde(flatten)]
    definition: ColumnDefinition,
    is_number: bool,
    is_key: bool,
}

fn columns(row: &PgRow) -> Result<Vec<ColumnInfo>, ConnectorError> {
    serde_json::from_str(row.try_get("columns")?).map_err(ConnectorError::failed)
}

fn definition(row: &PgRow) -> Result<RelationDefinition, ConnectorError> {
    Ok(RelationDefinition {
        bare_name: row.try_get("bare")?,
        schema: row.try_get("namespace")?,
        kind: match (row.try_get("view_query")?, row.try_get("partition_of")?) {
            (Some(query), _) => RelationKind::View(query),
            (None, Some(root)) => RelationKind::Partition(root),
            (None, None) => RelationKind::Table,
        },
        columns: columns(row)?.into_iter().map(|column| column.definition).collect(),
        triggers: serde_json::from_str(row.try_get("triggers")?).map_err(ConnectorError::failed)?,
    })
}

/// Returns the relations that the transaction has written, and adds a caution to `trial` for each
/// sequence that it used.
///
/// They are found from the transaction's locks, because it has locked everything that it wrote.
pub(super) async fn written_relations(
    db: &mut PgConnection,
    changes_schema: bool,
    trial: &mut Trial,
) -> Result<WrittenRelations, ConnectorError> {
    let select = "SELECT CAST(c.oid AS bigint), CAST(CAST(coalesce(pg_partition_root(c.oid), c.oid) AS oid) AS bigint), \
            CAST(CAST(c.oid AS regclass) AS text), CAST(c.relkind AS text), bool_or(l.mode = 'AccessExclusiveLock'), \
            ARRAY[pg_stat_get_xact_tuples_inserted(c.oid), pg_stat_get_xact_tuples_updated(c.oid), pg_stat_get_xact_tuples_deleted(c.oid)] \
        FROM pg_locks l JOIN pg_class c ON c.oid = l.relation \
        WHERE l.pid = pg_backend_pid() AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND c.relkind IN ('r', 'p', 'v', 'f', 'S') \
        GROUP BY c.oid, c.relkind ORDER BY 3";
    let locked: Vec<(i64, i64, String, String, bool, [i64; 3])> =
        sqlx::query_as(select).fetch_all(&mut *db).await?;
    let mut written = Vec::new();
    let mut wanted = Vec::new();
    for (oid, root, name, kind, is_exclusive, counts) in locked {
        if kind == "f" || (is_exclusive && !changes_schema) {
            return Err(ConnectorError::Failed(format!(
                "the SQL reaches `{name}` in a way that cannot be measured"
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

    let mut touched = WrittenRelations::default();
    for row in relations(db, Some(wanted)).await? {
        let (relation_oid, definition, columns) =
            (row.try_get::<i64, _>("oid")?, definition(&row)?, columns(&row)?);
        let mut partitions =
            written.iter().filter(|(_, root, ..)| *root == relation_oid).cloned().peekable();
        if partitions.peek().is_none() {
            touched.others.push(definition);
            continue;
        }
        for (oid, _, sql, [inserted, updated, deleted]) in partitions {
            let describe =
                |column: &ColumnInfo| (quote_identifier(&column.definition.name), column.is_number);
            touched.physical_tables.push(PhysicalTable {
                oid,
                sql,
                table_index: touched.tables.len(),
                bare: definition.bare_name.clone(),
                columns: columns.iter().map(describe).collect(),
                inserted,
                updated,
                deleted,
            });
        }
        touched.tables.push(ChangedTable {
            name: row.try_get("name")?,
            sql: row.try_get("sql")?,
            is_key: columns.iter().map(|column| column.is_key).collect(),
            definition,
            schema: row.try_get("schema")?,
        });
    }
    Ok(touched)
}
