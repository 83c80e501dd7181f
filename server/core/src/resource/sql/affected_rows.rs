//! Builds the queries that count the rows which a statement would write, without running the
//! statement.

use sqlparser::ast::{
    FromTable, Insert, Query, SelectItem, SetExpr, Statement, TableFactor, TableObject,
    UpdateTableFromKind,
};

use super::outline::TableName;

/// Describes the rows that one statement writes.
#[derive(Debug)]
pub struct AffectedRows {
    /// The statement itself, for the database's planner.
    pub statement: String,
    /// The statement's `WITH` clause, which must be put before the queries in `rows`. Empty if
    /// there is none.
    pub with: String,
    /// The table that is written, and how to find the rows. `None` if only the planner can estimate
    /// them, as for `MERGE`.
    pub rows: Option<(TableName, RowSource)>,
}

/// Whether a statement changes existing rows or inserts new ones.
#[derive(Debug)]
pub enum RowSource {
    /// An `UPDATE` or a `DELETE`.
    Existing(ExistingRows),
    /// An `INSERT`, or `CREATE TABLE … AS`.
    New(NewRows),
}

/// The SQL fragments that select the rows which an `UPDATE` or a `DELETE` will change.
#[derive(Debug)]
pub struct ExistingRows {
    /// The name that the table has in `from`.
    pub alias: String,
    /// `FROM … WHERE (…)`.
    pub from: String,
    pub has_condition: bool,
    pub has_joins: bool,
    pub is_delete: bool,
}

/// The rows that a statement inserts.
#[derive(Debug)]
pub struct NewRows {
    /// A query that returns one row for each new row.
    pub query: String,
    pub explicit_columns: ExplicitColumns,
    /// `ON CONFLICT` may skip some of the rows.
    pub may_skip: bool,
}

/// The columns to which an `INSERT` always gives a value, so that their defaults are never used.
#[derive(Debug, Default)]
pub struct ExplicitColumns {
    /// The columns that the statement names, in lower case.
    pub names: Vec<String>,
    /// The number of leading columns that get their values by position.
    pub positional: usize,
}

impl AffectedRows {
    pub(super) fn from_statement(statement: &Statement) -> Self {
        let (with, write) = split_with_clause(statement).unwrap_or((String::new(), statement));
        let rows = match write {
            Statement::Insert(insert) => inserted_rows(insert),
            Statement::CreateTable(create) => create.query.as_ref().map(|query| {
                let rows = NewRows {
                    query: counting_query(query),
                    explicit_columns: ExplicitColumns::default(),
                    may_skip: false,
                };
                (TableName::new(&create.name), RowSource::New(rows))
            }),
            _ => existing_rows(write),
        };
        Self { statement: statement.to_string(), with, rows }
    }
}

/// Splits a write into its `WITH` clause and the write itself, if that clause only reads.
fn split_with_clause(statement: &Statement) -> Option<(String, &Statement)> {
    let Statement::Query(query) = statement else { return None };
    let with = query.with.as_ref()?;
    let only_reads = with.cte_tables.iter().all(|cte| write_in(&cte.query).is_none());
    Some((with.to_string(), write_in(query).filter(|_| only_reads)?))
}

fn write_in(query: &Query) -> Option<&Statement> {
    match &*query.body {
        SetExpr::Insert(write)
        | SetExpr::Update(write)
        | SetExpr::Delete(write)
        | SetExpr::Merge(write) => Some(write),
        _ => None,
    }
}

/// Returns the number of values in each row of `query`, if the text alone shows it.
fn column_count(query: &Query) -> Option<usize> {
    let is_one = |item: &SelectItem| {
        matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. })
    };
    match &*query.body {
        SetExpr::Values(values) => Some(values.rows.first()?.content.len()),
        SetExpr::Select(select) => {
            select.projection.iter().all(is_one).then_some(select.projection.len())
        }
        _ => None,
    }
}

fn inserted_rows(insert: &Insert) -> Option<(TableName, RowSource)> {
    let TableObject::TableName(name) = &insert.table else { return None };
    let named = insert.columns.iter().map(|column| TableName::new(column).bare_name);
    let takes_default = |query: &Query| match &*query.body {
        SetExpr::Values(values) => (values.rows.iter().flat_map(|row| &row.content))
            .any(|value| value.to_string().eq_ignore_ascii_case("default")),
        _ => false,
    };
    let explicit_columns = match insert.source.as_deref().filter(|query| !takes_default(query)) {
        None => ExplicitColumns::default(),
        Some(query) if insert.columns.is_empty() => ExplicitColumns {
            names: Vec::new(),
            positional: column_count(query).unwrap_or(usize::MAX),
        },
        Some(_) => ExplicitColumns { names: named.collect(), positional: 0 },
    };
    let query = insert.source.as_deref().map_or_else(|| "SELECT 1".to_owned(), counting_query);
    let rows = NewRows { query, explicit_columns, may_skip: insert.on.is_some() };
    Some((TableName::new(name), RowSource::New(rows)))
}

/// Returns a query with as many rows as `query`. A `VALUES` list is replaced by a series, so that
/// its expressions are not evaluated.
fn counting_query(query: &Query) -> String {
    match &*query.body {
        SetExpr::Values(values) if query.limit_clause.is_none() => {
            format!("SELECT generate_series(1, {})", values.rows.len())
        }
        _ => query.to_string(),
    }
}

fn existing_rows(statement: &Statement) -> Option<(TableName, RowSource)> {
    let (table, others, condition) = match statement {
        Statement::Update(update) => match &update.from {
            Some(UpdateTableFromKind::AfterSet(others)) => {
                (&update.table, others.as_slice(), &update.selection)
            }
            _ => (&update.table, &[][..], &update.selection),
        },
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            (from.first()?, delete.using.as_deref().unwrap_or_default(), &delete.selection)
        }
        _ => return None,
    };
    let TableFactor::Table { name, alias, .. } = &table.relation else { return None };
    let tables: Vec<_> = [table].into_iter().chain(others).map(ToString::to_string).collect();
    let test = condition.as_ref().map_or_else(|| "true".to_owned(), ToString::to_string);
    let rows = ExistingRows {
        alias: alias.as_ref().map_or_else(|| name.to_string(), |alias| alias.name.to_string()),
        from: format!("FROM {} WHERE ({test})", tables.join(", ")),
        has_condition: condition.is_some(),
        has_joins: !others.is_empty(),
        is_delete: matches!(statement, Statement::Delete(_)),
    };
    Some((TableName::new(name), RowSource::Existing(rows)))
}
