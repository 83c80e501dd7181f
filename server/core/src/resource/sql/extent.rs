//! How to find out how many rows a statement writes, without running it.

use sqlparser::ast::{
    FromTable, Insert, Query, SetExpr, Statement, TableFactor, TableObject, UpdateTableFromKind,
};

use super::outline::TableName;

/// The rows that one statement writes.
#[derive(Debug)]
pub struct Extent {
    /// The statement itself, for the database's planner.
    pub statement: String,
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
    /// The columns that never take their defaults, in lower case. `None` stands for all of them.
    pub given: Option<Vec<String>>,
    /// `ON CONFLICT` may skip some of the rows.
    pub may_skip: bool,
}

impl Extent {
    pub(super) fn of(statement: &Statement) -> Self {
        let rows = match statement {
            Statement::Insert(insert) => inserted(insert),
            Statement::CreateTable(create) => create.query.as_ref().map(|query| {
                let rows = NewRows { query: rows_of(query), given: None, may_skip: false };
                (TableName::new(&create.name), RowSource::New(rows))
            }),
            _ => found(statement),
        };
        Self { statement: statement.to_string(), rows }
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
    let given = match insert.source.as_deref().is_none_or(takes_default) {
        true => Some(Vec::new()),
        false => (!insert.columns.is_empty()).then(|| named.collect()),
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
