//! Summarises what a connector must know about SQL before it previews it, by running it and rolling
//! back.

use std::ops::ControlFlow;

use countersign_types::Class;
use sqlparser::ast::{
    AlterColumnOperation, AlterTableOperation, FromTable, ObjectName, ObjectType,
    RenameTableNameKind, SetExpr, Statement, TableFactor, TableObject, TableWithJoins,
    visit_relations, visit_statements,
};

use super::affected_rows::AffectedRows;
use super::statement;
use super::writes::{TableWrite, has_volatile_cte, writes_of};
use crate::resource::{Access, InvalidArguments};

/// A summary of what a call's SQL statements write, lock and destroy.
#[derive(Debug, Default)]
pub struct SqlOutline {
    pub statement_count: usize,
    /// None of the statements writes anything.
    pub is_read_only: bool,
    pub changes_schema: bool,
    /// The tables whose rows the statements themselves write, in order.
    pub written_tables: Vec<TableName>,
    /// The tables that `CREATE TABLE … AS` fills.
    pub filled_tables: Vec<TableName>,
    /// The tables that lose data without a write to any row. Each comes with a phrase for the card,
    /// such as "is dropped".
    pub losses: Vec<(TableName, String)>,
    /// The bare names of the tables and views that the statements name.
    pub named_relations: Vec<String>,
    /// The tables, views and indexes that a schema change locks against other sessions.
    pub locked_relations: Vec<TableName>,
    /// The affected rows of each statement that writes rows.
    pub affected_rows: Vec<AffectedRows>,
    pub(super) writes: Vec<TableWrite>,
    /// The name of each CTE that is an `INSERT` or an `UPDATE`, and the table that it writes.
    pub(super) writing_ctes: Vec<(String, TableName)>,
    /// A query in a `WITH` clause reads the clock or generates random values.
    pub(super) has_volatile_cte: bool,
    /// The new names of the tables that earlier statements have renamed.
    renamed: Vec<String>,
}

/// The name of a table in a statement.
#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    /// The name as the statement spells it.
    pub sql: String,
    /// The name in lower case, with no schema or quotes.
    pub bare_name: String,
    /// The schema in lower case, if the statement names one.
    pub schema: Option<String>,
}

impl TableName {
    pub(super) fn new(name: &ObjectName) -> Self {
        let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident());
        let mut next = || parts.next().map(|part| part.value.to_lowercase());
        Self { sql: name.to_string(), bare_name: next().unwrap_or_default(), schema: next() }
    }

    pub(super) fn from_factor(factor: &TableFactor) -> Option<Self> {
        match factor {
            TableFactor::Table { name, .. } => Some(Self::new(name)),
            _ => None,
        }
    }
}

/// Builds the outline of `statements`. Refuses any statement whose effect a rollback might not
/// reverse, or whose changes cannot be counted.
pub(super) fn build(statements: &[Statement]) -> Result<SqlOutline, InvalidArguments> {
    let mut outline = SqlOutline {
        statement_count: statements.len(),
        is_read_only: true,
        ..SqlOutline::default()
    };
    let mut altered = Vec::new();
    for statement in statements {
        let part = statement::analyze(statement, Class::Read)?;
        outline.named_relations.extend(tables_in(statement));
        // The schema diff shows everything that these statements drop, even with `CASCADE`.
        let is_shown_in_diff = matches!(
            statement,
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::View | ObjectType::Index,
                ..
            }
        );
        if let Some(undetermined) = part.undetermined.filter(|_| !is_shown_in_diff) {
            return Err(InvalidArguments(format!(
                "{}, so the SQL cannot be previewed",
                undetermined.reason
            )));
        }
        outline.is_read_only &= part.class == Class::Read;
        if matches!(statement, Statement::Query(_)) && part.class > Class::Read {
            let before = outline.written_tables.len();
            outline.record_row_writes(statement);
            let writes = part.touches.iter().filter(|touch| touch.access == Access::Write).count();
            if writes > outline.written_tables.len() - before {
                return Err(InvalidArguments::new(
                    "`SELECT … INTO` cannot be previewed; use `CREATE TABLE … AS` instead",
                ));
            }
        } else if part.class > Class::Read
            && !outline.record_schema_change(statement, &mut altered)?
        {
            outline.record_row_writes(statement);
        }
    }
    let is_altered = |name: &&TableName| {
        altered.iter().any(|table: &TableName| table.bare_name == name.bare_name)
    };
    if let Some(name) = outline.written_tables.iter().find(is_altered) {
        let name = &name.sql;
        return Err(InvalidArguments(format!(
            "the SQL writes rows of `{name}`, and also alters, empties or drops that table; send those as two calls"
        )));
    }
    outline.locked_relations.extend(altered);
    Ok(outline)
}

impl SqlOutline {
    /// Records the tables and columns that a statement writes.
    fn record_row_writes(&mut self, statement: &Statement) {
        self.affected_rows.push(AffectedRows::from_statement(statement));
        let _ = visit_statements(statement, |statement| {
            self.writes.extend(writes_of(statement));
            if let Statement::Query(query) = statement {
                self.has_volatile_cte |= has_volatile_cte(query);
                self.writing_ctes.extend(
                    query.with.iter().flat_map(|with| &with.cte_tables).filter_map(|cte| {
                        let (SetExpr::Insert(write) | SetExpr::Update(write)) = &*cte.query.body
                        else {
                            return None;
                        };
                        Some((
                            cte.alias.name.value.to_lowercase(),
                            writes_of(write).first()?.table.clone(),
                        ))
                    }),
                );
            }
            self.written_tables.extend(match statement {
                Statement::Insert(insert) => match &insert.table {
                    TableObject::TableName(name) => Some(TableName::new(name)),
                    _ => None,
                },
                Statement::Merge(merge) => TableName::from_factor(&merge.table),
                _ => target_table(statement)
                    .and_then(|table| TableName::from_factor(&table.relation)),
            });
            ControlFlow::<()>::Continue(())
        });
    }

    /// Records a change to the schema, and adds the tables that it alters to `altered`. Returns
    /// false if the statement does not change the schema.
    fn record_schema_change(
        &mut self,
        statement: &Statement,
        altered: &mut Vec<TableName>,
    ) -> Result<bool, InvalidArguments> {
        let earlier = self.losses.len();
        let mut lose = |name: &ObjectName, how: String| {
            altered.push(TableName::new(name));
            self.losses.extend((!how.is_empty()).then(|| (TableName::new(name), how)));
        };
        match statement {
            Statement::Explain { .. } => {
                return Err(InvalidArguments::new(
                    "`EXPLAIN` of a statement that writes cannot be previewed",
                ));
            }
            Statement::CreateTable(create) if create.temporary => {
                return Err(InvalidArguments::new(
                    "a temporary table cannot be created, because it would be gone when the call ends",
                ));
            }
            Statement::CreateTable(create) => {
                self.locked_relations.extend(create.partition_of.as_ref().map(TableName::new));
                if create.query.is_some() {
                    self.filled_tables.push(TableName::new(&create.name));
                    self.affected_rows.push(AffectedRows::from_statement(statement));
                }
            }
            Statement::CreateIndex(index) => {
                self.locked_relations.push(TableName::new(&index.table_name))
            }
            Statement::CreateView(view) => self.locked_relations.push(TableName::new(&view.name)),
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::MaterializedView,
                names,
                ..
            } => {
                names.iter().for_each(|name| lose(name, "is dropped".to_owned()));
            }
            Statement::Drop { names, .. } => {
                self.locked_relations.extend(names.iter().map(TableName::new))
            }
            Statement::Truncate(truncate) => {
                truncate
                    .table_names
                    .iter()
                    .for_each(|table| lose(&table.name, "is emptied".to_owned()));
            }
            Statement::AlterTable(alter) => {
                let how = |operation: &AlterTableOperation| match operation {
                    AlterTableOperation::DropColumn { column_names, .. } => {
                        Some(format!("loses {}", comma_separated(column_names)))
                    }
                    AlterTableOperation::AlterColumn {
                        column_name,
                        op: AlterColumnOperation::SetDataType { .. },
                    } => Some(format!("has {column_name} converted")),
                    _ => None,
                };
                lose(
                    &alter.name,
                    alter.operations.iter().filter_map(how).collect::<Vec<_>>().join(" and "),
                );
            }
            _ => return Ok(false),
        }
        // Lost rows are counted before any statement runs. At that point the new name refers to
        // another table, or to none.
        if let Some((name, _)) = self
            .losses
            .iter()
            .skip(earlier)
            .find(|(table, _)| self.renamed.contains(&table.bare_name))
        {
            return Err(InvalidArguments(format!(
                "the SQL renames a table to `{}`, and then removes data from it; send those as two calls",
                name.sql
            )));
        }
        if let Statement::AlterTable(alter) = statement {
            for operation in &alter.operations {
                if let AlterTableOperation::RenameTable {
                    table_name: RenameTableNameKind::As(name) | RenameTableNameKind::To(name),
                } = operation
                {
                    self.renamed.push(TableName::new(name).bare_name);
                    altered.push(TableName::new(name));
                }
            }
        }
        self.changes_schema = true;
        Ok(true)
    }
}

fn tables_in(statement: &Statement) -> Vec<String> {
    let mut names = Vec::new();
    let _ = visit_relations(statement, |name| {
        names.push(TableName::new(name).bare_name);
        ControlFlow::<()>::Continue(())
    });
    names
}

/// Returns the table that an `UPDATE` or a `DELETE` changes.
fn target_table(statement: &Statement) -> Option<&TableWithJoins> {
    match statement {
        Statement::Update(update) => Some(&update.table),
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            from.first()
        }
        _ => None,
    }
}

fn comma_separated(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
