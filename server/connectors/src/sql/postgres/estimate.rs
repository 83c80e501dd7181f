//! Estimates the cost of a preview on PostgreSQL, in a read-only transaction.

use countersign_core::resource::sql::{
    AffectedRows, ExistingRows, ExplicitColumns, NewRows, RowSource, SqlOutline, TableName,
};
use serde_json::Value;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::execute_batch;
use crate::ConnectorError;
use crate::sql::estimate::{PreviewEstimate, SequenceUse, TableRows};
use crate::sql::trial::quote_identifier;

/// How many foreign keys are followed to count the rows that one `DELETE` cascades to.
const MAX_CASCADES: usize = 32;
/// PostgreSQL's error codes for a cancelled statement and for a lock that is not available.
const TIMEOUT_CODES: [&str; 2] = ["57014", "55P03"];

/// Builds the estimate for one call.
pub(super) struct Estimator<'a> {
    pub db: &'a mut PgConnection,
    /// Counting the rows that a statement writes stops at this number.
    pub count_limit: u64,
    pub estimate: PreviewEstimate,
}

impl Estimator<'_> {
    pub async fn run(mut self, outline: &SqlOutline) -> Result<PreviewEstimate, ConnectorError> {
        let locked: Vec<_> =
            outline.locked_relations.iter().map(|name| name.sql.as_str()).collect();
        if !locked.is_empty() {
            let query = sqlx::query_scalar(include_str!("in_use.sql")).bind(&locked);
            self.estimate.busy_tables = query.fetch_all(&mut *self.db).await?;
        }
        for (name, _) in &outline.losses {
            let rows =
                self.try_query(format!("SELECT CAST(count(*) AS text) FROM {}", name.sql)).await?;
            let rows = rows.and_then(|text| text.parse().ok());
            self.estimate.lost.extend(rows.map(|rows| TableRows::counted(name, rows)));
        }
        for (index, extent) in outline.affected_rows.iter().enumerate() {
            self.add_statement(extent, index == 0 && !outline.changes_schema).await?;
        }
        Ok(self.estimate)
    }

    /// Counts the rows that one statement writes. The count ignores the effects of earlier
    /// statements in the call.
    async fn add_statement(
        &mut self,
        extent: &AffectedRows,
        is_first: bool,
    ) -> Result<(), ConnectorError> {
        let Some((table, source)) = &extent.rows else {
            return self.add_planner_estimate(extent).await;
        };
        let select = match source {
            RowSource::New(new) => new.query.clone(),
            RowSource::Existing(ExistingRows { alias, from, has_joins: true, .. }) => {
                format!("SELECT DISTINCT {alias}.tableoid, {alias}.ctid {from}")
            }
            RowSource::Existing(ExistingRows { from, .. }) => format!("SELECT {from}"),
        };
        let Some(rows) = self.count(&extent.with, &select).await? else {
            // The statement may name something that an earlier one creates. Assume that it reaches
            // its whole table.
            if matches!(source, RowSource::Existing(_)) && !is_first {
                let rows = self.count("", &format!("SELECT FROM {}", table.sql)).await?;
                self.estimate
                    .written
                    .extend(rows.map(|rows| TableRows::estimated(&table.bare_name, rows)));
                return Ok(());
            }
            return self.add_planner_estimate(extent).await;
        };
        self.estimate.written.push(TableRows::counted(table, rows));
        let may_skip = matches!(source, RowSource::New(NewRows { may_skip: true, .. }));
        if is_first && !may_skip {
            self.estimate.min_rows = rows;
        }
        match source {
            RowSource::New(new) => {
                self.add_sequence_use(&table.sql, &new.explicit_columns, rows, true).await
            }
            RowSource::Existing(finder) if finder.is_delete && rows > 0 => {
                self.add_cascades(&extent.with, table, finder).await
            }
            RowSource::Existing(_) => Ok(()),
        }
    }

    /// Adds the planner's estimate for each table that the statement writes.
    async fn add_planner_estimate(&mut self, extent: &AffectedRows) -> Result<(), ConnectorError> {
        let explain = format!("EXPLAIN (FORMAT JSON, VERBOSE) {}", extent.statement);
        let Some(text) = self.try_query(explain).await? else { return Ok(()) };
        let plans: Value = serde_json::from_str(&text).map_err(ConnectorError::failed)?;
        let mut nodes = Vec::from_iter(plans.pointer("/0/Plan"));
        while let Some(node) = nodes.pop() {
            let text = |node: &Value, key: &str| {
                node.get(key).and_then(Value::as_str).unwrap_or_default().to_owned()
            };
            let children = node.get("Plans").and_then(Value::as_array).into_iter().flatten();
            nodes.extend(children.clone());
            if text(node, "Node Type") != "ModifyTable" {
                continue;
            }
            let inputs = children.filter(|child| text(child, "Parent Relationship") == "Outer");
            let rows =
                inputs.filter_map(|input| input.get("Plan Rows")?.as_f64()).sum::<f64>() as u64;
            let table = text(node, "Relation Name");
            self.estimate.written.push(TableRows::estimated(&table, rows));
            if ["Insert", "Merge"].contains(&&*text(node, "Operation")) {
                let name = [text(node, "Schema"), table].map(|part| quote_identifier(&part));
                self.add_sequence_use(&name.join("."), &ExplicitColumns::default(), rows, false)
                    .await?;
            }
        }
        Ok(())
    }

    /// Adds the sequence values that `rows` new rows take through their columns' defaults.
    async fn add_sequence_use(
        &mut self,
        table: &str,
        given: &ExplicitColumns,
        rows: u64,
        is_counted: bool,
    ) -> Result<(), ConnectorError> {
        let first = i64::try_from(given.positional).unwrap_or(i64::MAX);
        let query = sqlx::query_as(include_str!("sequences.sql"))
            .bind(table)
            .bind(&given.names)
            .bind(first);
        let sequences: Vec<(String, i64)> = query.fetch_all(&mut *self.db).await?;
        for (sequence, left) in sequences {
            let draw = SequenceUse { values: 0, remaining: left.unsigned_abs(), is_counted: true };
            let draw = self.estimate.sequences.entry(sequence).or_insert(draw);
            draw.values += rows;
            draw.is_counted &= is_counted;
        }
        Ok(())
    }

    /// Counts the rows that foreign keys delete or update when the rows of `finder` are deleted.
    async fn add_cascades(
        &mut self,
        with: &str,
        table: &TableName,
        finder: &ExistingRows,
    ) -> Result<(), ConnectorError> {
        let mut parents = vec![(table.sql.clone(), finder.alias.clone(), finder.from.clone())];
        let mut followed = 0;
        while let Some((parent, alias, from)) = parents.pop() {
            let query = sqlx::query_as(include_str!("cascades.sql")).bind(&parent).bind(&alias);
            let keys: Vec<(String, String, String, bool)> = query.fetch_all(&mut *self.db).await?;
            for (child, columns, referenced, deletes) in
                keys.into_iter().take(MAX_CASCADES - followed)
            {
                followed += 1;
                let from = format!(
                    "FROM {child} AS child WHERE ({columns}) IN (SELECT {referenced} {from})"
                );
                let Some(rows @ 1..) = self.count(with, &format!("SELECT {from}")).await? else {
                    continue;
                };
                self.estimate.written.push(TableRows {
                    table: child.clone(),
                    rows,
                    is_counted: true,
                });
                parents.extend(deletes.then(|| (child, "child".to_owned(), from)));
            }
        }
        Ok(())
    }

    /// Counts the rows of `select`, up to `count_limit`. Returns `None` if the database refuses the
    /// query.
    async fn count(&mut self, with: &str, select: &str) -> Result<Option<u64>, ConnectorError> {
        let cap = self.count_limit;
        let count = format!(
            "{with} SELECT CAST(count(*) AS text) FROM (SELECT FROM ({select}) AS found LIMIT {cap}) AS capped"
        );
        Ok(self.try_query(count).await?.and_then(|text| text.parse().ok()))
    }

    /// Returns the single value that `sql` selects, or `None` if the database refuses it. The
    /// preview itself will report any real error.
    async fn try_query(&mut self, sql: String) -> Result<Option<String>, ConnectorError> {
        execute_batch(self.db, "SAVEPOINT estimate").await?;
        // Prepare the statement, so that the agent's SQL cannot add a second one.
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        match query.fetch_one(&mut *self.db).await {
            Ok(row) => Ok(Some(row.try_get_unchecked(0)?)),
            Err(error) => match error.as_database_error().and_then(|cause| cause.code()) {
                Some(code) if !TIMEOUT_CODES.contains(&&*code) => {
                    execute_batch(self.db, "ROLLBACK TO estimate").await.map(|()| None)
                }
                _ => Err(error.into()),
            },
        }
    }
}
