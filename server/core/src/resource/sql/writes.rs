//! Works out which formulas a statement assigns to each column.

use std::collections::BTreeSet;

use sqlparser::ast::{
    Assignment, AssignmentTarget, Expr, Insert, Merge, MergeAction, MergeInsertKind,
    MergeUpdateKind, ObjectName, OnConflictAction, OnInsert, Query, SelectItem, SetExpr,
    SqliteOnConflict, Statement, TableFactor, TableObject, TableWithJoins, Update,
    UpdateTableFromKind, Values,
};

use super::definition::{AUTO_ID_DEFAULT, RelationDefinition, UnderlyingTable};
use super::formula::{Formula, is_volatile, tokenize};
use super::outline::TableName;

/// The values of one `INSERT`, or the assignments of one `SET` clause.
#[derive(Clone, Debug)]
pub(super) struct TableWrite {
    pub table: TableName,
    /// The name by which the formulas refer to the table.
    pub alias: String,
    pub is_insert: bool,
    /// The rows are listed in `VALUES`.
    pub is_listed: bool,
    /// The rows may replace existing ones, as with SQLite's `REPLACE`.
    pub may_replace: bool,
    /// The columns that are written. An empty list means all of the table's columns, in order.
    pub columns: Vec<String>,
    /// The `WHERE` clause, which is empty if there is none. `None` if anything else also selects
    /// the rows.
    pub condition: Option<String>,
    /// The alias and name of each table that the formulas may read.
    pub sources: Vec<(String, TableName)>,
    /// A subquery in `FROM` reads the clock or generates random values.
    pub has_volatile_source: bool,
    /// The formulas, each with the index of its column in `columns`.
    formulas: BTreeSet<(usize, Formula)>,
    /// The index of the first column from which on no formula is known, as after `SELECT *`.
    unknown_from: Option<usize>,
}

/// One value that a write gives to a column.
pub(super) struct ColumnValue {
    pub column: String,
    pub formula: Formula,
    pub is_default: bool,
}

/// Returns the writes that a statement makes. An upsert or a `MERGE` can make several, and a
/// `DELETE` makes none.
pub(super) fn writes_of(statement: &Statement) -> Vec<TableWrite> {
    match statement {
        Statement::Insert(insert) => writes_of_insert(insert),
        Statement::Update(update) => Vec::from_iter(write_of_update(update)),
        Statement::Merge(merge) => writes_of_merge(merge),
        _ => Vec::new(),
    }
}

fn writes_of_insert(insert: &Insert) -> Vec<TableWrite> {
    let TableObject::TableName(name) = &insert.table else { return Vec::new() };
    let template = TableWrite::new(TableName::new(name));
    let mut write = TableWrite {
        is_insert: true,
        may_replace: insert.replace_into || insert.or == Some(SqliteOnConflict::Replace),
        columns: insert.columns.iter().map(column_name).collect(),
        is_listed: true,
        ..template.clone()
    };
    if let Some(query) = &insert.source {
        write.has_volatile_source = has_volatile_cte(query);
        write.add_query_rows(&query.body);
    }
    let mut writes = vec![write];
    if let Some(OnInsert::OnConflict(conflict)) = &insert.on
        && let OnConflictAction::DoUpdate(update) = &conflict.action
    {
        writes.push(template.with_assignments(&update.assignments));
    }
    writes
}

fn write_of_update(update: &Update) -> Option<TableWrite> {
    let mut write =
        TableWrite::from_factor(&update.table.relation)?.with_assignments(&update.assignments);
    match &update.from {
        Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) => {
            write.add_sources(from);
        }
        None if update.limit.is_some() => {}
        None => {
            write.condition =
                Some(update.selection.as_ref().map(Expr::to_string).unwrap_or_default())
        }
    }
    Some(write)
}

fn writes_of_merge(merge: &Merge) -> Vec<TableWrite> {
    let Some(mut template) = TableWrite::from_factor(&merge.table) else { return Vec::new() };
    template.add_source(&merge.source);
    let write = |action: &MergeAction| match action {
        MergeAction::Update(update) => match &update.kind {
            MergeUpdateKind::Set(assignments) => {
                Some(template.clone().with_assignments(assignments))
            }
            MergeUpdateKind::Wildcard => None,
        },
        MergeAction::Insert(insert) => {
            let columns = insert.columns.iter().map(column_name).collect();
            let mut write = TableWrite { is_insert: true, columns, ..template.clone() };
            match &insert.kind {
                MergeInsertKind::Values(values) => write.add_values(values),
                _ => write.unknown_from = Some(0),
            }
            Some(write)
        }
        _ => None,
    };
    merge.clauses.iter().filter_map(|clause| write(&clause.action)).collect()
}

/// Returns whether a query in the `WITH` clause reads the clock or generates random values.
pub(super) fn has_volatile_cte(query: &Query) -> bool {
    let writes = |body: &SetExpr| matches!(body, SetExpr::Insert(_) | SetExpr::Update(_));
    let mut ctes = query.with.iter().flat_map(|with| &with.cte_tables);
    ctes.any(|cte| !writes(&cte.query.body) && is_volatile(&tokenize(&cte.query.to_string())))
}

fn column_name(name: &ObjectName) -> String {
    TableName::new(name).bare_name
}

/// Returns the alias and the name of a table. A table with no alias goes by its bare name.
pub(super) fn aliased_table(factor: &TableFactor) -> Option<(String, TableName)> {
    let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
    let table = TableName::new(name);
    let alias = alias.as_ref().map(|alias| alias.name.value.to_lowercase());
    Some((alias.unwrap_or_else(|| table.bare_name.clone()), table))
}

impl TableWrite {
    fn new(table: TableName) -> Self {
        Self {
            alias: table.bare_name.clone(),
            table,
            is_insert: false,
            is_listed: false,
            may_replace: false,
            columns: Vec::new(),
            condition: None,
            sources: Vec::new(),
            has_volatile_source: false,
            formulas: BTreeSet::new(),
            unknown_from: None,
        }
    }

    fn from_factor(factor: &TableFactor) -> Option<Self> {
        let (alias, table) = aliased_table(factor)?;
        Some(Self { alias, ..Self::new(table) })
    }

    fn with_assignments(mut self, assignments: &[Assignment]) -> Self {
        for Assignment { target, value } in assignments {
            match (target, value) {
                (AssignmentTarget::ColumnName(name), _) => {
                    self.add_assignment(name, Formula::from_expr(value))
                }
                (AssignmentTarget::Tuple(names), Expr::Tuple(values)) => {
                    names.iter().zip(values).for_each(|(name, value)| {
                        self.add_assignment(name, Formula::from_expr(value))
                    });
                }
                (AssignmentTarget::Tuple(names), _) => {
                    self.has_volatile_source |= is_volatile(&tokenize(&value.to_string()));
                    names.iter().for_each(|name| self.add_assignment(name, Formula::Unknown));
                }
            }
        }
        self
    }

    fn add_assignment(&mut self, name: &ObjectName, formula: Formula) {
        self.formulas.insert((self.columns.len(), formula));
        self.columns.push(column_name(name));
    }

    fn add_values(&mut self, values: &Values) {
        for row in &values.rows {
            self.formulas.extend(row.content.iter().map(Formula::from_expr).enumerate());
        }
    }

    fn add_query_rows(&mut self, body: &SetExpr) {
        let mut bodies = vec![body];
        while let Some(body) = bodies.pop() {
            self.is_listed &= matches!(body, SetExpr::Values(_));
            match body {
                SetExpr::Values(values) => self.add_values(values),
                SetExpr::Query(query) => bodies.push(&query.body),
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                SetExpr::Select(select) => {
                    self.add_sources(&select.from);
                    self.add_select_items(&select.projection);
                }
                _ => self.unknown_from = Some(0),
            }
        }
    }

    fn add_select_items(&mut self, items: &[SelectItem]) {
        for (index, item) in items.iter().enumerate() {
            let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item
            else {
                self.unknown_from = Some(self.unknown_from.map_or(index, |from| from.min(index)));
                return;
            };
            self.formulas.insert((index, Formula::from_expr(expr)));
        }
    }

    fn add_sources(&mut self, from: &[TableWithJoins]) {
        for table in from {
            self.add_source(&table.relation);
            table.joins.iter().for_each(|join| self.add_source(&join.relation));
        }
    }

    fn add_source(&mut self, factor: &TableFactor) {
        match aliased_table(factor) {
            Some(source) => self.sources.push(source),
            None => self.has_volatile_source |= is_volatile(&tokenize(&factor.to_string())),
        }
    }

    /// Returns each value that a column of `table` gets, from a formula or from its default.
    pub fn column_values(&self, table: &RelationDefinition) -> Vec<ColumnValue> {
        let stored = || table.columns.iter().filter(|column| !column.is_computed);
        let named = if self.columns.is_empty() {
            table.columns.iter().map(|column| column.name.to_lowercase()).collect()
        } else {
            self.columns.clone()
        };
        let default = |name: &str| {
            stored().find(|column| column.name.to_lowercase() == name)?.default.clone()
        };
        let unknown = (self.unknown_from.unwrap_or(named.len())..named.len())
            .map(|index| (index, Formula::Unknown));
        let mut values = Vec::new();
        let mut mentioned = BTreeSet::new();
        let mut defaults = BTreeSet::new();
        for (index, formula) in self.formulas.iter().cloned().chain(unknown) {
            let Some(column) = named.get(index).cloned() else { continue };
            mentioned.insert(column.clone());
            // SQLite replaces a NULL in an automatic id column with a new id.
            let takes_id = self.is_insert
                && formula.text() == "NULL"
                && default(&column).as_deref() == Some(AUTO_ID_DEFAULT);
            if takes_id || formula.text().eq_ignore_ascii_case("default") {
                defaults.insert(column);
            } else {
                values.push(ColumnValue { column, formula, is_default: false });
            }
        }
        if self.is_insert {
            let all = stored().map(|column| column.name.to_lowercase());
            defaults.extend(all.filter(|column| !mentioned.contains(column)));
        }
        values.extend(defaults.into_iter().filter_map(|column| {
            Some(ColumnValue {
                formula: Formula::Text(default(&column)?),
                column,
                is_default: true,
            })
        }));
        values
    }

    /// Returns the equivalent write on the table behind the view or partition `relation`.
    pub fn to_underlying_table(
        &self,
        relation: &RelationDefinition,
        underlying: UnderlyingTable,
    ) -> Self {
        let mut write = Self {
            table: underlying.table,
            columns: Vec::new(),
            // A view's column may itself be a formula, so the condition cannot be carried over.
            condition: None,
            formulas: BTreeSet::new(),
            unknown_from: None,
            ..self.clone()
        };
        for ColumnValue { column, formula, .. } in self.column_values(relation) {
            let index = relation.column_index(&column);
            if let Some(Some(column)) = index.and_then(|index| underlying.columns.get(index)) {
                write.formulas.insert((write.columns.len(), formula));
                write.columns.push(column.clone());
            }
        }
        write
    }
}
