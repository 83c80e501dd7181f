//! How to find out how many rows a statement writes, without running it.

use sqlparser::ast::{
    FromTable, Insert, Query, SelectItem, SetExpr, Statement, TableFactor, TableObject,
    UpdateTableFromKind,
};

use super::outline::TableName;

/// The rows that one statement writes.
#[derive(Debug)]
pub struct Extent {
    /// The statement itself, for the database's planner.
    pub statement: String,
    /// The statement's `WITH` clause, or nothing. The queries in `rows` need it before them.
    pub with: String,
    /// `None` where only the planner can tell, as for `MERGE`.
    pub rows: Option<(TableName, RowSource)>,
}

#[derive(Debug)]
pub enum RowSource {
    /// An `UPDATE` or a `DELETE`.
    Existing(Finder),
    /// An `INSERT`, or `CREATE TABLE … AS`.
    New(NewRows),
}

/// Finds the rows that an `UPDATE` or a `DELETE` will change.
#[derive(Debug)]
pub struct Finder {
    /// The name that the table has in `from`.
    pub alias: String,
    /// `FROM … WHERE (…)`.
    pub from: String,
    pub has_condition: bool,
    pub has_joins: bool,
    pub deletes: bool,
}

#[derive(Debug)]
pub struct NewRows {
    /// A query that gives one row for each.
    pub query: String,
    pub given: GivenColumns,
    /// `ON CONFLICT` may skip some of the rows.
    pub may_skip: bool,
}

/// The columns that never take their defaults.
#[derive(Debug, Default)]
pub struct GivenColumns {
    /// In lower case.
    pub names: Vec<String>,
    /// How many of the table's first columns get values by their places.
    pub first: usize,
}

impl Extent {
    pub(super) fn of(statement: &Statement) -> Self {
        let (with, write) = without_with(statement).unwrap_or((String::new(), statement));
        let rows = match write {
            Statement::Insert(insert) => inserted(insert),
            Statement::CreateTable(create) => create.query.as_ref().map(|query| {
                let rows = NewRows {
                    query: rows_of(query),
                    given: GivenColumns::default(),
                    may_skip: false,
                };
                (TableName::new(&create.name), RowSource::New(rows))
            }),
            _ => found(write),
        };
        Self { statement: statement.to_string(), with, rows }
    }
}

/// Splits a write from the `WITH` clause before it, if that clause only reads.
fn without_with(statement: &Statement) -> Option<(String, &Statement)> {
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

/// Returns how many values each row of `query` has, if that is plain to see.
fn width(query: &Query) -> Option<usize> {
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

fn inserted(insert: &Insert) -> Option<(TableName, RowSource)> {
    let TableObject::TableName(name) = &insert.table else { return None };
    let named = insert.columns.iter().map(|column| TableName::new(column).bare);
    let takes_default = |query: &Query| match &*query.body {
        SetExpr::Values(values) => (values.rows.iter().flat_map(|row| &row.content))
            .any(|value| value.to_string().eq_ignore_ascii_case("default")),
        _ => false,
    };
    let given = match insert.source.as_deref().filter(|query| !takes_default(query)) {
        None => GivenColumns::default(),
        Some(query) if insert.columns.is_empty() => {
            GivenColumns { names: Vec::new(), first: width(query).unwrap_or(usize::MAX) }
        }
        Some(_) => GivenColumns { names: named.collect(), first: 0 },
    };
    let query = insert.source.as_deref().map_or_else(|| "SELECT 1".to_owned(), rows_of);
    let rows = NewRows { query, given, may_skip: insert.on.is_some() };
    Some((TableName::new(name), RowSource::New(rows)))
}

fn rows_of(query: &Query) -> String {
    match &*query.body {
        SetExpr::Values(values) if query.limit_clause.is_none() => {
            format!("SELECT generate_series(1, {})", values.rows.len())
        }
        _ => query.to_string(),
    }
}

fn found(statement: &Statement) -> Option<(TableName, RowSource)> {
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
    let finder = Finder {
        alias: alias.as_ref().map_or_else(|| name.to_string(), |alias| alias.name.to_string()),
        from: format!("FROM {} WHERE ({test})", tables.join(", ")),
        has_condition: condition.is_some(),
        has_joins: !others.is_empty(),
        deletes: matches!(statement, Statement::Delete(_)),
    };
    Some((TableName::new(name), RowSource::Existing(finder)))
}
