//! What a connector must know of SQL before it runs it on trial.

use std::ops::ControlFlow;

use countersign_types::Class;
use sqlparser::ast::{
    AlterColumnOperation, AlterTableOperation, FromTable, ObjectName, ObjectType,
    RenameTableNameKind, SetExpr, Statement, TableFactor, TableObject, TableWithJoins,
    UpdateTableFromKind, visit_statements,
};

use super::statement;
use super::writes::{Write, writes_of};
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
    /// Each is `FROM … WHERE …`, after the name that its table has there. It finds the rows that a
    /// statement is likely to change, and nothing relies on its being right.
    pub finders: Vec<(TableName, String, String)>,
    pub(super) writes: Vec<Write>,
    /// Each `WITH` name that stands for an `INSERT`, and its table.
    pub(super) returning: Vec<(String, String)>,
    /// The names that tables have been given so far.
    renamed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    /// As the statement has it.
    pub sql: String,
    /// In lower case, with no schema or quotes.
    pub bare: String,
}

impl TableName {
    pub(super) fn new(name: &ObjectName) -> Self {
        let last = name.0.last().and_then(|part| part.as_ident());
        Self {
            sql: name.to_string(),
            bare: last.map(|it| it.value.to_lowercase()).unwrap_or_default(),
        }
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
            outline.finders.extend(finder(statement));
        }
    }
    let is_altered = |name: &&TableName| altered.iter().any(|it: &TableName| it.bare == name.bare);
    if let Some(name) = outline.written.iter().find(is_altered) {
        let name = &name.sql;
        return Err(Invalid(format!(
            "`{name}` has rows written, and is also altered, emptied or dropped; send those as two calls"
        )));
    }
    Ok(outline)
}

impl Outline {
    fn rows(&mut self, statement: &Statement) {
        let _ = visit_statements(statement, |statement| {
            self.writes.extend(writes_of(statement));
            if let Statement::Query(query) = statement {
                self.returning.extend(
                    query.with.iter().flat_map(|with| &with.cte_tables).filter_map(|cte| {
                        let SetExpr::Insert(insert) = &*cte.query.body else { return None };
                        Some((
                            cte.alias.name.value.to_lowercase(),
                            writes_of(insert).first()?.table.clone(),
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
                self.filled.extend(create.query.as_ref().map(|_| TableName::new(&create.name)))
            }
            Statement::CreateIndex(_) | Statement::CreateView(_) => {}
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::MaterializedView,
                names,
                ..
            } => {
                names.iter().for_each(|name| lose(name, "is dropped".to_owned()));
            }
            Statement::Drop { .. } => {}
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

fn finder(statement: &Statement) -> Option<(TableName, String, String)> {
    let (others, condition) = match statement {
        Statement::Update(update) => match &update.from {
            Some(UpdateTableFromKind::AfterSet(others)) => {
                (others.as_slice(), update.selection.as_ref()?)
            }
            _ => (&[][..], update.selection.as_ref()?),
        },
        Statement::Delete(delete) => {
            (delete.using.as_deref().unwrap_or_default(), delete.selection.as_ref()?)
        }
        _ => return None,
    };
    let table = target(statement)?;
    let TableFactor::Table { name, alias, .. } = &table.relation else { return None };
    let known_as = alias.as_ref().map_or_else(|| name.to_string(), |alias| alias.name.to_string());
    let from = list([table].into_iter().chain(others));
    Some((TableName::new(name), known_as, format!("FROM {from} WHERE ({condition})")))
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
