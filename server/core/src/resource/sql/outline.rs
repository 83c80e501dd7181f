//! What a connector must know of SQL before it runs it on trial.

use std::ops::ControlFlow;

use countersign_types::Class;
use sqlparser::ast::{
    AlterColumnOperation, AlterTableOperation, FromTable, ObjectName, ObjectType,
    RenameTableNameKind, SetExpr, Statement, TableFactor, TableObject, TableWithJoins,
    visit_relations, visit_statements,
};

use super::extent::Extent;
use super::statement;
use super::writes::{Write, has_volatile_cte, writes_of};
use crate::resource::{Access, Invalid};

#[derive(Debug, Default)]
pub struct Outline {
    pub statements: usize,
    /// No statement writes.
    pub is_query: bool,
    pub changes_schema: bool,
    /// The tables whose rows the statements themselves write, in order.
    pub written: Vec<TableName>,
    /// Those that `CREATE TABLE … AS` fills.
    pub filled: Vec<TableName>,
    /// Those that lose what they hold without a write to any row, each with how.
    pub losses: Vec<(TableName, String)>,
    /// The bare names of the tables and views that the statements name.
    pub named: Vec<String>,
    /// The tables, views and indexes that a change of schema locks against other sessions.
    pub locked: Vec<TableName>,
    /// One for each statement that writes rows.
    pub extents: Vec<Extent>,
    pub(super) writes: Vec<Write>,
    /// Each `WITH` name that stands for an `INSERT` or an `UPDATE`, and its table.
    pub(super) returning: Vec<(String, TableName)>,
    /// A query in a `WITH` clause reads the clock or draws random values.
    pub(super) has_volatile_cte: bool,
    /// The names that tables have been given so far.
    renamed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    /// As the statement has it.
    pub sql: String,
    /// In lower case, with no schema or quotes.
    pub bare: String,
    /// In lower case, if the statement names one.
    pub schema: Option<String>,
}

impl TableName {
    pub(super) fn new(name: &ObjectName) -> Self {
        let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident());
        let mut next = || parts.next().map(|part| part.value.to_lowercase());
        Self { sql: name.to_string(), bare: next().unwrap_or_default(), schema: next() }
    }

    pub(super) fn of(factor: &TableFactor) -> Option<Self> {
        match factor {
            TableFactor::Table { name, .. } => Some(Self::new(name)),
            _ => None,
        }
    }
}

/// Refuses what a rollback might not take back, or what could not be counted.
pub(super) fn of(statements: &[Statement]) -> Result<Outline, Invalid> {
    let mut outline =
        Outline { statements: statements.len(), is_query: true, ..Outline::default() };
    let mut altered = Vec::new();
    for statement in statements {
        let part = statement::read(statement, Class::Read)?;
        outline.named.extend(tables_in(statement));
        // The schema's diff shows all that these take with them.
        let is_seen = matches!(
            statement,
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::View | ObjectType::Index,
                ..
            }
        );
        if let Some(doubt) = part.doubt.filter(|_| !is_seen) {
            return Err(Invalid(format!("{}, so it cannot be run on trial", doubt.what)));
        }
        outline.is_query &= part.class == Class::Read;
        if matches!(statement, Statement::Query(_)) && part.class > Class::Read {
            let before = outline.written.len();
            outline.rows(statement);
            let writes = part.touches.iter().filter(|it| it.access == Access::Write).count();
            if writes > outline.written.len() - before {
                return Err(Invalid::new("write `CREATE TABLE … AS` in place of `SELECT … INTO`"));
            }
        } else if part.class > Class::Read && !outline.schema(statement, &mut altered)? {
            outline.rows(statement);
        }
    }
    let is_altered = |name: &&TableName| altered.iter().any(|it: &TableName| it.bare == name.bare);
    if let Some(name) = outline.written.iter().find(is_altered) {
        let name = &name.sql;
        return Err(Invalid(format!(
            "`{name}` has rows written, and is also altered, emptied or dropped; send those as two calls"
        )));
    }
    outline.locked.extend(altered);
    Ok(outline)
}

impl Outline {
    fn rows(&mut self, statement: &Statement) {
        self.extents.push(Extent::of(statement));
        let _ = visit_statements(statement, |statement| {
            self.writes.extend(writes_of(statement));
            if let Statement::Query(query) = statement {
                self.has_volatile_cte |= has_volatile_cte(query);
                self.returning.extend(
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
            self.written.extend(match statement {
                Statement::Insert(insert) => match &insert.table {
                    TableObject::TableName(name) => Some(TableName::new(name)),
                    _ => None,
                },
                Statement::Merge(merge) => TableName::of(&merge.table),
                _ => target(statement).and_then(|table| TableName::of(&table.relation)),
            });
            ControlFlow::<()>::Continue(())
        });
    }

    /// False for a statement that changes no definition.
    fn schema(
        &mut self,
        statement: &Statement,
        altered: &mut Vec<TableName>,
    ) -> Result<bool, Invalid> {
        let earlier = self.losses.len();
        let mut lose = |name: &ObjectName, how: String| {
            altered.push(TableName::new(name));
            self.losses.extend((!how.is_empty()).then(|| (TableName::new(name), how)));
        };
        match statement {
            Statement::Explain { .. } => {
                return Err(Invalid::new("a write cannot be explained here"));
            }
            Statement::CreateTable(create) if create.temporary => {
                return Err(Invalid::new("a temporary table would not outlast the call"));
            }
            Statement::CreateTable(create) => {
                self.locked.extend(create.partition_of.as_ref().map(TableName::new));
                if create.query.is_some() {
                    self.filled.push(TableName::new(&create.name));
                    self.extents.push(Extent::of(statement));
                }
            }
            Statement::CreateIndex(index) => self.locked.push(TableName::new(&index.table_name)),
            Statement::CreateView(view) => self.locked.push(TableName::new(&view.name)),
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::MaterializedView,
                names,
                ..
            } => {
                names.iter().for_each(|name| lose(name, "is dropped".to_owned()));
            }
            Statement::Drop { names, .. } => self.locked.extend(names.iter().map(TableName::new)),
            Statement::Truncate(truncate) => {
                truncate
                    .table_names
                    .iter()
                    .for_each(|table| lose(&table.name, "is emptied".to_owned()));
            }
            Statement::AlterTable(alter) => {
                let how = |operation: &AlterTableOperation| match operation {
                    AlterTableOperation::DropColumn { column_names, .. } => {
                        Some(format!("loses {}", list(column_names)))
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
        // A loss is counted before anything runs, when the name means another table or none.
        if let Some((name, _)) =
            self.losses.iter().skip(earlier).find(|(it, _)| self.renamed.contains(&it.bare))
        {
            return Err(Invalid(format!(
                "`{}` is renamed and then loses data; send those as two calls",
                name.sql
            )));
        }
        if let Statement::AlterTable(alter) = statement {
            for operation in &alter.operations {
                if let AlterTableOperation::RenameTable {
                    table_name: RenameTableNameKind::As(name) | RenameTableNameKind::To(name),
                } = operation
                {
                    self.renamed.push(TableName::new(name).bare);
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
        names.push(TableName::new(name).bare);
        ControlFlow::<()>::Continue(())
    });
    names
}

fn target(statement: &Statement) -> Option<&TableWithJoins> {
    match statement {
        Statement::Update(update) => Some(&update.table),
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            from.first()
        }
        _ => None,
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
