//! Finds the class of one SQL statement, and every table that it uses at any depth.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use countersign_types::Class;
use sqlparser::ast::{
    AccessExpr, AlterTableOperation, BinaryOperator, CascadeOption, Expr, FromTable, Ident,
    ObjectName, ObjectType, Query, RenameTableNameKind, Select, SetExpr, Statement, TableAlias,
    TableFactor, TableObject, Visit, Visitor,
};

use super::functions;
use crate::diagnostic::excerpt;
use crate::resource::{Access, CallPart, InvalidArguments, ResourceKind, TouchedResource};

/// The columns of the rows that JSON table functions return, and `ordinality`.
const JSON_COLUMNS: [&str; 9] =
    ["key", "value", "type", "atom", "id", "parent", "fullkey", "path", "ordinality"];

/// Returns the part for one statement. Its class is at least `min_class`.
pub(super) fn analyze(
    statement: &Statement,
    min_class: Class,
) -> Result<CallPart, InvalidArguments> {
    let mut visitor = StatementVisitor {
        part: CallPart::new(min_class, Vec::new()),
        read: BTreeSet::new(),
        written: BTreeSet::new(),
        cte_scopes: Vec::new(),
        changes_schema: false,
        is_at_function: false,
        function_rows: HashSet::new(),
        function_columns: JSON_COLUMNS.map(str::to_owned).into(),
        qualified_names: Vec::new(),
    };
    if let ControlFlow::Break(invalid) = statement.visit(&mut visitor) {
        return Err(invalid);
    }
    // PostgreSQL also reads `row.name` as the call `name(row)`. A row that comes from a function
    // can be any text or number, so any function could apply to it.
    for (row, name) in std::mem::take(&mut visitor.qualified_names) {
        if visitor.function_rows.contains(&row)
            && !visitor.function_columns.contains(&name)
            && row != name
        {
            visitor.check_function(&name);
        }
    }
    let StatementVisitor { mut part, read, written, .. } = visitor;
    let touch = |access| {
        move |name: &String| TouchedResource::new(ResourceKind::Table, name.clone(), access)
    };
    part.touches = written
        .iter()
        .map(touch(Access::Write))
        .chain(read.difference(&written).map(touch(Access::Read)))
        .collect();
    Ok(part)
}

/// Walks a statement, and collects its class and its tables.
struct StatementVisitor {
    part: CallPart,
    read: BTreeSet<String>,
    written: BTreeSet<String>,
    /// The CTEs of each query that the walk is inside.
    cte_scopes: Vec<CteScope>,
    /// The statement changes the schema, so every table that it names outside a query counts as
    /// written.
    changes_schema: bool,
    /// The next relation name that the walk visits is the name of a function in `FROM`.
    is_at_function: bool,
    /// The names or aliases of the functions in `FROM`.
    function_rows: HashSet<String>,
    /// The columns that the rows of those functions are known to have.
    function_columns: HashSet<String>,
    /// Every qualified name `a.b` in the statement.
    qualified_names: Vec<(String, String)>,
}

/// The CTEs of one query. Unless they are recursive, a CTE's name refers to the real table until
/// that CTE's definition ends.
struct CteScope {
    /// The index of each CTE, by name.
    indexes: HashMap<String, usize>,
    /// The address of each CTE's query. It is used only to recognise when the walk leaves that
    /// query.
    bodies: Vec<*const Query>,
    /// The number of CTEs whose names are in scope so far.
    visible: usize,
}

impl StatementVisitor {
    fn raise_class(&mut self, class: Class) {
        self.part.class = self.part.class.max(class);
    }

    fn mark_undetermined(&mut self, construct: &str) {
        self.part.mark_undetermined(ResourceKind::Table, || {
            format!("the gate cannot tell what {construct} does")
        });
    }

    fn record_write(&mut self, name: String) {
        self.raise_class(Class::IrreversibleWrite);
        self.written.insert(name);
    }

    fn record_factor_write(&mut self, factor: &TableFactor) {
        match factor {
            TableFactor::Table { name, args: None, .. } => self.record_write(table_name(name)),
            _ => self.mark_undetermined("a write to something other than a table"),
        }
    }

    fn check_call(&mut self, name: &ObjectName) {
        self.check_function(&dotted_name(name.0.iter().map(|part| part.as_ident())));
    }

    /// Marks the statement as undetermined unless the function `name` is known to be pure.
    fn check_function(&mut self, name: &str) {
        if !functions::is_pure(name.strip_prefix("pg_catalog.").unwrap_or(name)) {
            self.mark_undetermined(&format!("the function `{}`", excerpt(name)));
        }
    }

    /// Records the name and the columns of a function in `FROM`.
    fn record_function_rows(&mut self, function: Option<&Ident>, alias: Option<&TableAlias>) {
        let name = alias.map(|alias| &alias.name).or(function);
        self.function_rows
            .insert(name.map_or("unnest".to_owned(), |name| dotted_name([Some(name)])));
        let columns = alias.iter().flat_map(|alias| &alias.columns);
        self.function_columns.extend(columns.map(|column| dotted_name([Some(&column.name)])));
    }

    fn check_alter_operation(&mut self, operation: &AlterTableOperation) {
        use AlterTableOperation::*;
        match operation {
            RenameTable {
                table_name: RenameTableNameKind::As(name) | RenameTableNameKind::To(name),
            } => self.record_write(table_name(name)),
            OwnerTo { .. }
            | EnableRowLevelSecurity
            | DisableRowLevelSecurity
            | ForceRowLevelSecurity
            | NoForceRowLevelSecurity => {
                self.raise_class(Class::Credential);
            }
            AddColumn { .. }
            | AddConstraint { .. }
            | AlterColumn { .. }
            | DropColumn { .. }
            | DropConstraint { .. }
            | RenameColumn { .. }
            | RenameConstraint { .. } => {}
            _ => self.mark_undetermined("this change to a table"),
        }
    }
}

impl Visitor for StatementVisitor {
    type Break = InvalidArguments;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<InvalidArguments> {
        use Statement::*;
        match statement {
            Query(_) | Explain { .. } => {}
            Insert(insert) => match &insert.table {
                TableObject::TableName(name) => self.record_write(table_name(name)),
                _ => self.mark_undetermined("a write to something other than a table"),
            },
            Update(update) => {
                let joined = update.table.joins.iter().map(|join| &join.relation);
                joined
                    .chain([&update.table.relation])
                    .for_each(|factor| self.record_factor_write(factor));
            }
            Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) =
                    &delete.from;
                from.iter().for_each(|from| self.record_factor_write(&from.relation));
                delete.tables.iter().for_each(|name| self.record_write(table_name(name)));
            }
            Merge(merge) => self.record_factor_write(&merge.table),
            Truncate(truncate) if truncate.cascade == Some(CascadeOption::Cascade) => {
                self.changes_schema = true;
                self.mark_undetermined("`CASCADE`");
            }
            Truncate(_) | CreateTable(_) | CreateIndex(_) => {
                self.changes_schema = true;
                self.raise_class(Class::IrreversibleWrite);
            }
            CreateView(view) => self.record_write(table_name(&view.name)),
            AlterTable(alter) => {
                self.changes_schema = true;
                alter.operations.iter().for_each(|operation| self.check_alter_operation(operation));
            }
            Drop {
                object_type: ObjectType::Table | ObjectType::View | ObjectType::MaterializedView,
                names,
                cascade,
                ..
            } => {
                names.iter().for_each(|name| self.record_write(table_name(name)));
                if *cascade {
                    self.mark_undetermined("`CASCADE`");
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
                self.raise_class(Class::Credential);
            }
            StartTransaction { .. }
            | Commit { .. }
            | Rollback { .. }
            | Savepoint { .. }
            | ReleaseSavepoint { .. }
            | Set(sqlparser::ast::Set::SetTransaction { .. }) => {
                return ControlFlow::Break(InvalidArguments::new(
                    "the SQL may not start or end transactions",
                ));
            }
            _ => self.mark_undetermined("this kind of statement"),
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<InvalidArguments> {
        let ctes = || query.with.iter().flat_map(|with| &with.cte_tables);
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.cte_scopes.push(CteScope {
            indexes: ctes().map(|cte| dotted_name([Some(&cte.alias.name)])).zip(0..).collect(),
            bodies: ctes().map(|cte| &raw const *cte.query).collect(),
            visible: if is_recursive { usize::MAX } else { 0 },
        });
        if !query.locks.is_empty() {
            self.mark_undetermined("a lock on rows");
        }
        // The visitor of `sqlparser` skips `TABLE name`, so look for it here.
        let mut bodies = vec![&*query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                SetExpr::Table(named) => {
                    let name =
                        dotted_name(named.schema_name.iter().chain(&named.table_name).map(Some));
                    self.read.insert(without_default_schema(name));
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<InvalidArguments> {
        self.cte_scopes.pop();
        if let Some(outer) = self.cte_scopes.last_mut()
            && outer.bodies.get(outer.visible).is_some_and(|body| std::ptr::eq(*body, query))
        {
            outer.visible += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<InvalidArguments> {
        for target in select.into.iter().flat_map(|into| &into.targets) {
            match target {
                Expr::Identifier(name) => self.record_write(dotted_name([Some(name)])),
                Expr::CompoundIdentifier(names) => {
                    self.record_write(without_default_schema(dotted_name(names.iter().map(Some))))
                }
                _ => self.mark_undetermined("`INTO`"),
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<InvalidArguments> {
        match factor {
            TableFactor::Table { name, args: Some(_), alias, .. }
            | TableFactor::Function { name, alias, .. } => {
                self.check_call(name);
                self.record_function_rows(
                    name.0.last().and_then(|part| part.as_ident()),
                    alias.as_ref(),
                );
                self.is_at_function = matches!(factor, TableFactor::Table { .. });
            }
            TableFactor::UNNEST { alias, .. } => self.record_function_rows(None, alias.as_ref()),
            TableFactor::Table { .. }
            | TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. } => {}
            _ => self.mark_undetermined("this source of rows"),
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<InvalidArguments> {
        if std::mem::take(&mut self.is_at_function) {
            return ControlFlow::Continue(());
        }
        let has_schema = name.0.len() > 1;
        let name = table_name(name);
        let is_cte =
            |scope: &CteScope| scope.indexes.get(&name).is_some_and(|index| *index < scope.visible);
        if self.changes_schema && self.cte_scopes.is_empty() {
            self.record_write(name);
        } else if has_schema || !self.cte_scopes.iter().any(is_cte) {
            self.read.insert(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<InvalidArguments> {
        match expr {
            Expr::Function(function) => self.check_call(&function.name),
            Expr::CompoundIdentifier(names) => {
                let names = || names.iter().map(|name| dotted_name([Some(name)]));
                self.qualified_names.extend(names().zip(names().skip(1)));
            }
            // PostgreSQL may read `(value).name` as the call `name(value)`.
            Expr::CompoundFieldAccess { root, access_chain } => {
                let mut row = if let Expr::Identifier(name) = &**root {
                    Some(dotted_name([Some(name)]))
                } else {
                    None
                };
                for access in access_chain {
                    let name = match access {
                        AccessExpr::Dot(Expr::Identifier(name)) => Some(dotted_name([Some(name)])),
                        _ => None,
                    };
                    match (std::mem::replace(&mut row, name.clone()), name) {
                        (Some(row), Some(name)) => self.qualified_names.push((row, name)),
                        (None, Some(name)) if !JSON_COLUMNS.contains(&name.as_str()) => {
                            self.check_function(&name)
                        }
                        _ => {}
                    }
                }
            }
            Expr::BinaryOp { op: BinaryOperator::PGCustomBinaryOperator(_), .. } => {
                self.mark_undetermined("a named operator")
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn table_name(name: &ObjectName) -> String {
    without_default_schema(dotted_name(name.0.iter().map(|part| part.as_ident())))
}

fn without_default_schema(name: String) -> String {
    name.strip_prefix("public.").map(str::to_owned).unwrap_or(name)
}

/// Joins the parts of a name with dots, in normal form.
///
/// Unquoted parts are converted to lower case. A part that contains a dot keeps its quotes, so that
/// it cannot be mistaken for a qualified name.
fn dotted_name<'a>(parts: impl IntoIterator<Item = Option<&'a Ident>>) -> String {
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
