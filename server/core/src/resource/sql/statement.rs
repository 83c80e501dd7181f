//! One statement's class, and each table in it at any depth.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use countersign_types::Class;
use sqlparser::ast::{
    AccessExpr, AlterTableOperation, BinaryOperator, CascadeOption, Expr, FromTable, Ident,
    ObjectName, ObjectType, Query, RenameTableNameKind, Select, SetExpr, Statement, TableAlias,
    TableFactor, TableObject, Visit, Visitor,
};

use super::functions;
use crate::mistake::excerpt;
use crate::resource::{Access, Invalid, Kind, Part, Touch};

const JSON_COLUMNS: [&str; 9] =
    ["key", "value", "type", "atom", "id", "parent", "fullkey", "path", "ordinality"];

pub(super) fn read(statement: &Statement, floor: Class) -> Result<Part, Invalid> {
    let mut survey = Survey {
        part: Part::of(floor, Vec::new()),
        read: BTreeSet::new(),
        written: BTreeSet::new(),
        scopes: Vec::new(),
        changes_schema: false,
        is_at_function: false,
        function_rows: HashSet::new(),
        columns: JSON_COLUMNS.map(str::to_owned).into(),
        qualified: Vec::new(),
    };
    if let ControlFlow::Break(invalid) = statement.visit(&mut survey) {
        return Err(invalid);
    }
    // To PostgreSQL, `row.name` is also `name(row)`, and a function's row can be any text or number.
    for (row, name) in std::mem::take(&mut survey.qualified) {
        if survey.function_rows.contains(&row) && !survey.columns.contains(&name) && row != name {
            survey.call_named(&name);
        }
    }
    let Survey { mut part, read, written, .. } = survey;
    let touch = |access| move |name: &String| Touch::new(Kind::Table, name.clone(), access);
    part.touches = written
        .iter()
        .map(touch(Access::Write))
        .chain(read.difference(&written).map(touch(Access::Read)))
        .collect();
    Ok(part)
}

struct Survey {
    part: Part,
    read: BTreeSet<String>,
    written: BTreeSet<String>,
    /// One for each query that the walk is inside.
    scopes: Vec<Scope>,
    /// Each table that such a statement names outside a query is changed by it.
    changes_schema: bool,
    /// The next name of a relation is that of a function in `FROM`.
    is_at_function: bool,
    /// The names under which functions stand in `FROM`, and the columns that they are known to have.
    function_rows: HashSet<String>,
    columns: HashSet<String>,
    /// Each `a.b`.
    qualified: Vec<(String, String)>,
}

/// A query's CTEs. Unless they are recursive, each name means the real table until its CTE ends.
struct Scope {
    places: HashMap<String, usize>,
    /// The address of each CTE's query, only to know it when the walk leaves it.
    bodies: Vec<*const Query>,
    visible: usize,
}

impl Survey {
    fn raise(&mut self, class: Class) {
        self.part.class = self.part.class.max(class);
    }

    fn unsure(&mut self, what: &str) {
        self.part.doubt(Kind::Table, || format!("the gate cannot tell what {what} does"));
    }

    fn write(&mut self, name: String) {
        self.raise(Class::IrreversibleWrite);
        self.written.insert(name);
    }

    fn write_factor(&mut self, factor: &TableFactor) {
        match factor {
            TableFactor::Table { name, args: None, .. } => self.write(table(name)),
            _ => self.unsure("a write to something other than a table"),
        }
    }

    fn call(&mut self, name: &ObjectName) {
        self.call_named(&dotted(name.0.iter().map(|part| part.as_ident())));
    }

    fn call_named(&mut self, name: &str) {
        if !functions::is_pure(name.strip_prefix("pg_catalog.").unwrap_or(name)) {
            self.unsure(&format!("the function `{}`", excerpt(name)));
        }
    }

    fn rows_from(&mut self, function: Option<&Ident>, alias: Option<&TableAlias>) {
        let name = alias.map(|alias| &alias.name).or(function);
        self.function_rows.insert(name.map_or("unnest".to_owned(), |name| dotted([Some(name)])));
        let columns = alias.iter().flat_map(|alias| &alias.columns);
        self.columns.extend(columns.map(|column| dotted([Some(&column.name)])));
    }

    fn alter(&mut self, operation: &AlterTableOperation) {
        use AlterTableOperation::*;
        match operation {
            RenameTable {
                table_name: RenameTableNameKind::As(name) | RenameTableNameKind::To(name),
            } => self.write(table(name)),
            OwnerTo { .. }
            | EnableRowLevelSecurity
            | DisableRowLevelSecurity
            | ForceRowLevelSecurity
            | NoForceRowLevelSecurity => {
                self.raise(Class::Credential);
            }
            AddColumn { .. }
            | AddConstraint { .. }
            | AlterColumn { .. }
            | DropColumn { .. }
            | DropConstraint { .. }
            | RenameColumn { .. }
            | RenameConstraint { .. } => {}
            _ => self.unsure("this change to a table"),
        }
    }
}

impl Visitor for Survey {
    type Break = Invalid;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<Invalid> {
        use Statement::*;
        match statement {
            Query(_) | Explain { .. } => {}
            Insert(insert) => match &insert.table {
                TableObject::TableName(name) => self.write(table(name)),
                _ => self.unsure("a write to something other than a table"),
            },
            Update(update) => {
                let joined = update.table.joins.iter().map(|join| &join.relation);
                joined.chain([&update.table.relation]).for_each(|factor| self.write_factor(factor));
            }
            Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) =
                    &delete.from;
                from.iter().for_each(|from| self.write_factor(&from.relation));
                delete.tables.iter().for_each(|name| self.write(table(name)));
            }
            Merge(merge) => self.write_factor(&merge.table),
            Truncate(truncate) if truncate.cascade == Some(CascadeOption::Cascade) => {
                self.changes_schema = true;
                self.unsure("`CASCADE`");
            }
            Truncate(_) | CreateTable(_) | CreateIndex(_) => {
                self.changes_schema = true;
                self.raise(Class::IrreversibleWrite);
            }
            CreateView(view) => self.write(table(&view.name)),
            AlterTable(alter) => {
                self.changes_schema = true;
                alter.operations.iter().for_each(|operation| self.alter(operation));
            }
            Drop {
                object_type: ObjectType::Table | ObjectType::View | ObjectType::MaterializedView,
                names,
                cascade,
                ..
            } => {
                names.iter().for_each(|name| self.write(table(name)));
                if *cascade {
                    self.unsure("`CASCADE`");
                }
            }
            Drop {
                object_type: ObjectType::Role | ObjectType::User | ObjectType::Group, ..
            }
            | Grant(_)
            | GrantRole(_)
            | Revoke(_)
            | RevokeRole(_)
            | Deny(_)
            | AlterDefaultPrivileges(_)
            | CreateRole(_)
            | AlterRole { .. }
            | CreateUser(_)
            | AlterUser(_)
            | CreateUserMapping(_)
            | CreatePolicy(_)
            | AlterPolicy(_)
            | DropPolicy(_)
            | Set(
                sqlparser::ast::Set::SetRole { .. }
                | sqlparser::ast::Set::SetSessionAuthorization(_),
            ) => {
                self.raise(Class::Credential);
            }
            StartTransaction { .. }
            | Commit { .. }
            | Rollback { .. }
            | Savepoint { .. }
            | ReleaseSavepoint { .. }
            | Set(sqlparser::ast::Set::SetTransaction { .. }) => {
                return ControlFlow::Break(Invalid::new(
                    "the SQL may not start or end transactions",
                ));
            }
            _ => self.unsure("this kind of statement"),
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Invalid> {
        let ctes = || query.with.iter().flat_map(|with| &with.cte_tables);
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push(Scope {
            places: ctes().map(|cte| dotted([Some(&cte.alias.name)])).zip(0..).collect(),
            bodies: ctes().map(|cte| &raw const *cte.query).collect(),
            visible: if is_recursive { usize::MAX } else { 0 },
        });
        if !query.locks.is_empty() {
            self.unsure("a lock on rows");
        }
        // The library's walk passes over `TABLE name`.
        let mut bodies = vec![&*query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                SetExpr::Table(named) => {
                    let name = dotted(named.schema_name.iter().chain(&named.table_name).map(Some));
                    self.read.insert(without_default_schema(name));
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Invalid> {
        self.scopes.pop();
        if let Some(outer) = self.scopes.last_mut()
            && outer.bodies.get(outer.visible).is_some_and(|body| std::ptr::eq(*body, query))
        {
            outer.visible += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Invalid> {
        for target in select.into.iter().flat_map(|into| &into.targets) {
            match target {
                Expr::Identifier(name) => self.write(dotted([Some(name)])),
                Expr::CompoundIdentifier(names) => {
                    self.write(without_default_schema(dotted(names.iter().map(Some))))
                }
                _ => self.unsure("`INTO`"),
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Invalid> {
        match factor {
            TableFactor::Table { name, args: Some(_), alias, .. }
            | TableFactor::Function { name, alias, .. } => {
                self.call(name);
                self.rows_from(name.0.last().and_then(|part| part.as_ident()), alias.as_ref());
                self.is_at_function = matches!(factor, TableFactor::Table { .. });
            }
            TableFactor::UNNEST { alias, .. } => self.rows_from(None, alias.as_ref()),
            TableFactor::Table { .. }
            | TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. } => {}
            _ => self.unsure("this source of rows"),
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Invalid> {
        if std::mem::take(&mut self.is_at_function) {
            return ControlFlow::Continue(());
        }
        let (has_schema, name) = (name.0.len() > 1, table(name));
        let is_cte =
            |scope: &Scope| scope.places.get(&name).is_some_and(|place| *place < scope.visible);
        if self.changes_schema && self.scopes.is_empty() {
            self.write(name);
        } else if has_schema || !self.scopes.iter().any(is_cte) {
            self.read.insert(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Invalid> {
        match expr {
            Expr::Function(function) => self.call(&function.name),
            Expr::CompoundIdentifier(names) => {
                let names = || names.iter().map(|name| dotted([Some(name)]));
                self.qualified.extend(names().zip(names().skip(1)));
            }
            // `(value).name` may be `name(value)`.
            Expr::CompoundFieldAccess { root, access_chain } => {
                let mut row = if let Expr::Identifier(name) = &**root {
                    Some(dotted([Some(name)]))
                } else {
                    None
                };
                for access in access_chain {
                    let name = match access {
                        AccessExpr::Dot(Expr::Identifier(name)) => Some(dotted([Some(name)])),
                        _ => None,
                    };
                    match (std::mem::replace(&mut row, name.clone()), name) {
                        (Some(row), Some(name)) => self.qualified.push((row, name)),
                        (None, Some(name)) if !JSON_COLUMNS.contains(&name.as_str()) => {
                            self.call_named(&name)
                        }
                        _ => {}
                    }
                }
            }
            Expr::BinaryOp { op: BinaryOperator::PGCustomBinaryOperator(_), .. } => {
                self.unsure("a named operator")
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn table(name: &ObjectName) -> String {
    without_default_schema(dotted(name.0.iter().map(|part| part.as_ident())))
}

fn without_default_schema(name: String) -> String {
    name.strip_prefix("public.").map(str::to_owned).unwrap_or(name)
}

/// Unquoted names ignore case. A name that holds a dot keeps its quotes, so it passes for no other.
fn dotted<'a>(parts: impl IntoIterator<Item = Option<&'a Ident>>) -> String {
    let spell = |part: Option<&Ident>| match part {
        Some(Ident { value, quote_style: Some(_), .. }) if value.contains('.') => {
            format!("\"{value}\"")
        }
        Some(Ident { value, quote_style: Some('"'), .. }) => value.clone(),
        Some(Ident { value, .. }) => value.to_ascii_lowercase(),
        None => "()".to_owned(),
    };
    parts.into_iter().map(spell).collect::<Vec<_>>().join(".")
}
