//! Finds out how heavy a preview would be, in a read-only transaction.

use countersign_core::resource::sql::{
    Extent, Finder, GivenColumns, NewRows, Outline, RowSource, TableName,
};
use serde_json::Value;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::run;
use crate::connector::Fault;
use crate::connector::sql::estimate::{Draw, Estimate, Portion};
use crate::connector::sql::trial::quoted;

/// How many foreign keys are followed to count what one `DELETE` takes with it.
const MAX_CASCADES: usize = 32;
/// PostgreSQL's codes for a statement that was cancelled, and for a lock that was not to be had.
const TIME_OUTS: [&str; 2] = ["57014", "55P03"];

pub(super) struct Estimator<'a> {
    pub db: &'a mut PgConnection,
    /// No count of rows to write goes past this.
    pub cap: u64,
    pub estimate: Estimate,
}

impl Estimator<'_> {
    pub async fn run(mut self, outline: &Outline) -> Result<Estimate, Fault> {
        let locked: Vec<_> = outline.locked.iter().map(|name| name.sql.as_str()).collect();
        if !locked.is_empty() {
            let query = sqlx::query_scalar(include_str!("in_use.sql")).bind(&locked);
            self.estimate.busy = query.fetch_all(&mut *self.db).await?;
        }
        for (name, _) in &outline.losses {
            let rows =
                self.try_query(format!("SELECT CAST(count(*) AS text) FROM {}", name.sql)).await?;
            let rows = rows.and_then(|text| text.parse().ok());
            self.estimate.lost.extend(rows.map(|rows| Portion::counted(name, rows)));
        }
        for (place, extent) in outline.extents.iter().enumerate() {
            self.statement(extent, place == 0 && !outline.changes_schema).await?;
        }
        Ok(self.estimate)
    }

    /// A later statement than the first is counted without what those before it would have done.
    async fn statement(&mut self, extent: &Extent, is_first: bool) -> Result<(), Fault> {
        let Some((table, source)) = &extent.rows else { return self.plan(extent).await };
        let select = match source {
            RowSource::New(new) => new.query.clone(),
            RowSource::Existing(Finder { alias, from, has_joins: true, .. }) => {
                format!("SELECT DISTINCT {alias}.tableoid, {alias}.ctid {from}")
            }
            RowSource::Existing(Finder { from, .. }) => format!("SELECT {from}"),
        };
        let Some(rows) = self.count(&extent.with, &select).await? else {
            // It may name what an earlier statement creates, and then it may reach all of its table.
            if matches!(source, RowSource::Existing(_)) && !is_first {
                let rows = self.count("", &format!("SELECT FROM {}", table.sql)).await?;
                self.estimate.written.extend(rows.map(|rows| Portion::guessed(&table.bare, rows)));
                return Ok(());
            }
            return self.plan(extent).await;
        };
        self.estimate.written.push(Portion::counted(table, rows));
        let may_skip = matches!(source, RowSource::New(NewRows { may_skip: true, .. }));
        if is_first && !may_skip {
            self.estimate.at_least = rows;
        }
        match source {
            RowSource::New(new) => self.draws(&table.sql, &new.given, rows, true).await,
            RowSource::Existing(finder) if finder.deletes && rows > 0 => {
                self.cascades(&extent.with, table, finder).await
            }
            RowSource::Existing(_) => Ok(()),
        }
    }

    /// Takes the planner's word, for each table that the statement writes.
    async fn plan(&mut self, extent: &Extent) -> Result<(), Fault> {
        let explain = format!("EXPLAIN (FORMAT JSON, VERBOSE) {}", extent.statement);
        let Some(text) = self.try_query(explain).await? else { return Ok(()) };
        let plans: Value = serde_json::from_str(&text).map_err(Fault::failed)?;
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
            self.estimate.written.push(Portion::guessed(&table, rows));
            if ["Insert", "Merge"].contains(&&*text(node, "Operation")) {
                let name = [text(node, "Schema"), table].map(|part| quoted(&part));
                self.draws(&name.join("."), &GivenColumns::default(), rows, false).await?;
            }
        }
        Ok(())
    }

    /// Notes the sequences behind the defaults that `rows` new rows take.
    async fn draws(
        &mut self,
        table: &str,
        given: &GivenColumns,
        rows: u64,
        is_counted: bool,
    ) -> Result<(), Fault> {
        let first = i64::try_from(given.first).unwrap_or(i64::MAX);
        let query = sqlx::query_as(include_str!("sequences.sql"))
            .bind(table)
            .bind(&given.names)
            .bind(first);
        let sequences: Vec<(String, i64)> = query.fetch_all(&mut *self.db).await?;
        for (sequence, left) in sequences {
            let draw = Draw { values: 0, left: left.unsigned_abs(), is_counted: true };
            let draw = self.estimate.draws.entry(sequence).or_insert(draw);
            draw.values += rows;
            draw.is_counted &= is_counted;
        }
        Ok(())
    }

    /// Counts the rows that foreign keys delete or change along with those of `finder`.
    async fn cascades(
        &mut self,
        with: &str,
        table: &TableName,
        finder: &Finder,
    ) -> Result<(), Fault> {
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
                self.estimate.written.push(Portion {
                    table: child.clone(),
                    rows,
                    is_counted: true,
                });
                parents.extend(deletes.then(|| (child, "child".to_owned(), from)));
            }
        }
        Ok(())
    }

    async fn count(&mut self, with: &str, select: &str) -> Result<Option<u64>, Fault> {
        let cap = self.cap;
        let count = format!(
            "{with} SELECT CAST(count(*) AS text) FROM (SELECT FROM ({select}) AS found LIMIT {cap}) AS capped"
        );
        Ok(self.try_query(count).await?.and_then(|text| text.parse().ok()))
    }

    /// Returns the one value that `sql` gives, or `None` if the database refuses it. The preview
    /// itself will report any real mistake.
    async fn try_query(&mut self, sql: String) -> Result<Option<String>, Fault> {
        run(self.db, "SAVEPOINT estimate").await?;
        // Prepared, so that it cannot be more than one statement.
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        match query.fetch_one(&mut *self.db).await {
            Ok(row) => Ok(Some(row.try_get_unchecked(0)?)),
            Err(error) => match error.as_database_error().and_then(|said| said.code()) {
                Some(code) if !TIME_OUTS.contains(&&*code) => {
                    run(self.db, "ROLLBACK TO estimate").await.map(|()| None)
                }
                _ => Err(error.into()),
            },
        }
    }
}
