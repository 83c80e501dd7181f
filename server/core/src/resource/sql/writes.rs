//! What a statement assigns to each column.

use std::collections::BTreeSet;

use sqlparser::ast::{
    Assignment, AssignmentTarget, Expr, Insert, Merge, MergeAction, MergeInsertKind,
    MergeUpdateKind, ObjectName, OnConflictAction, OnInsert, Query, SelectItem, SetExpr,
    SqliteOnConflict, Statement, TableFactor, TableObject, TableWithJoins, Update,
    UpdateTableFromKind, Values,
};

use super::definition::{Definition, Forwarding, NEXT_ID};
use super::formula::{Formula, is_volatile, tokens};
use super::outline::TableName;

/// One `INSERT`'s values, or one `SET`.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub table: TableName,
    /// What the formulas call the table.
    pub alias: String,
    pub is_insert: bool,
    /// The rows are listed in `VALUES`.
    pub is_listed: bool,
    /// The rows may take the place of existing ones, as with SQLite's `REPLACE`.
    pub replaces: bool,
    /// Empty for all of them, in order.
    pub columns: Vec<String>,
    /// The `WHERE` clause. `None` if more than that clause picks the rows.
    pub condition: Option<String>,
    /// The tables that the formulas may read, each after its alias.
    pub sources: Vec<(String, TableName)>,
    /// A subquery in `FROM` reads the clock or draws random values.
    pub has_volatile_source: bool,
    /// The formulas, each after its place in `columns`.
    formulas: BTreeSet<(usize, Formula)>,
    /// The place from which no formula is known, as after `*`.
    unknown_from: Option<usize>,
}

/// A column with one of the values that a write gives it.
pub(super) struct Given {
    pub column: String,
    pub formula: Formula,
    pub is_default: bool,
}

pub(super) fn writes_of(statement: &Statement) -> Vec<Write> {
    match statement {
        Statement::Insert(insert) => of_insert(insert),
        Statement::Update(update) => Vec::from_iter(of_update(update)),
        Statement::Merge(merge) => of_merge(merge),
        _ => Vec::new(),
    }
}

fn of_insert(insert: &Insert) -> Vec<Write> {
    let TableObject::TableName(name) = &insert.table else { return Vec::new() };
    let blank = Write::new(TableName::new(name));
    let mut write = Write {
        is_insert: true,
        replaces: insert.replace_into || insert.or == Some(SqliteOnConflict::Replace),
        columns: insert.columns.iter().map(column).collect(),
        is_listed: true,
        ..blank.clone()
    };
    if let Some(query) = &insert.source {
        write.has_volatile_source = has_volatile_cte(query);
        write.take_rows(&query.body);
    }
    let mut writes = vec![write];
    if let Some(OnInsert::OnConflict(conflict)) = &insert.on
        && let OnConflictAction::DoUpdate(update) = &conflict.action
    {
        writes.push(blank.setting(&update.assignments));
    }
    writes
}

fn of_update(update: &Update) -> Option<Write> {
    let mut write = Write::to(&update.table.relation)?.setting(&update.assignments);
    match &update.from {
        Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) => {
            write.take_sources(from);
        }
        None if update.limit.is_some() => {}
        None => {
            write.condition =
                Some(update.selection.as_ref().map(Expr::to_string).unwrap_or_default())
        }
    }
    Some(write)
}

fn of_merge(merge: &Merge) -> Vec<Write> {
    let Some(mut blank) = Write::to(&merge.table) else { return Vec::new() };
    blank.take_source(&merge.source);
    let write = |action: &MergeAction| match action {
        MergeAction::Update(update) => match &update.kind {
            MergeUpdateKind::Set(assignments) => Some(blank.clone().setting(assignments)),
            MergeUpdateKind::Wildcard => None,
        },
        MergeAction::Insert(insert) => {
            let columns = insert.columns.iter().map(column).collect();
            let mut write = Write { is_insert: true, columns, ..blank.clone() };
            match &insert.kind {
                MergeInsertKind::Values(values) => write.take_values(values),
                _ => write.unknown_from = Some(0),
            }
            Some(write)
        }
        _ => None,
    };
    merge.clauses.iter().filter_map(|clause| write(&clause.action)).collect()
}

/// Whether a query in the `WITH` clause reads the clock or draws random values.
pub(super) fn has_volatile_cte(query: &Query) -> bool {
    let writes = |body: &SetExpr| matches!(body, SetExpr::Insert(_) | SetExpr::Update(_));
    let mut ctes = query.with.iter().flat_map(|with| &with.cte_tables);
    ctes.any(|cte| !writes(&cte.query.body) && is_volatile(&tokens(&cte.query.to_string())))
}

fn column(name: &ObjectName) -> String {
    TableName::new(name).bare
}

/// Returns a table, after what the statement calls it.
pub(super) fn aliased(factor: &TableFactor) -> Option<(String, TableName)> {
    let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
    let table = TableName::new(name);
    let alias = alias.as_ref().map(|alias| alias.name.value.to_lowercase());
    Some((alias.unwrap_or_else(|| table.bare.clone()), table))
}

impl Write {
    fn new(table: TableName) -> Self {
        Self {
            alias: table.bare.clone(),
            table,
            is_insert: false,
            is_listed: false,
            replaces: false,
            columns: Vec::new(),
            condition: None,
            sources: Vec::new(),
            has_volatile_source: false,
            formulas: BTreeSet::new(),
            unknown_from: None,
        }
    }

    fn to(factor: &TableFactor) -> Option<Self> {
        let (alias, table) = aliased(factor)?;
        Some(Self { alias, ..Self::new(table) })
    }

    fn setting(mut self, assignments: &[Assignment]) -> Self {
        for Assignment { target, value } in assignments {
            match (target, value) {
                (AssignmentTarget::ColumnName(name), _) => self.set(name, Formula::of(value)),
                (AssignmentTarget::Tuple(names), Expr::Tuple(values)) => {
                    names
                        .iter()
                        .zip(values)
                        .for_each(|(name, own)| self.set(name, Formula::of(own)));
                }
                (AssignmentTarget::Tuple(names), _) => {
                    self.has_volatile_source |= is_volatile(&tokens(&value.to_string()));
                    names.iter().for_each(|name| self.set(name, Formula::Unknown));
                }
            }
        }
        self
    }

    fn set(&mut self, name: &ObjectName, formula: Formula) {
        self.formulas.insert((self.columns.len(), formula));
        self.columns.push(column(name));
    }

    fn take_values(&mut self, values: &Values) {
        for row in &values.rows {
            self.formulas.extend(row.content.iter().map(Formula::of).enumerate());
        }
    }

    fn take_rows(&mut self, body: &SetExpr) {
        let mut bodies = vec![body];
        while let Some(body) = bodies.pop() {
            self.is_listed &= matches!(body, SetExpr::Values(_));
            match body {
                SetExpr::Values(values) => self.take_values(values),
                SetExpr::Query(query) => bodies.push(&query.body),
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                SetExpr::Select(select) => {
                    self.take_sources(&select.from);
                    self.take_items(&select.projection);
                }
                _ => self.unknown_from = Some(0),
            }
        }
    }

    fn take_items(&mut self, items: &[SelectItem]) {
        for (place, item) in items.iter().enumerate() {
            let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item
            else {
                self.unknown_from = Some(self.unknown_from.map_or(place, |from| from.min(place)));
                return;
            };
            self.formulas.insert((place, Formula::of(expr)));
        }
    }

    fn take_sources(&mut self, from: &[TableWithJoins]) {
        for table in from {
            self.take_source(&table.relation);
            table.joins.iter().for_each(|join| self.take_source(&join.relation));
        }
    }

    fn take_source(&mut self, factor: &TableFactor) {
        match aliased(factor) {
            Some(source) => self.sources.push(source),
            None => self.has_volatile_source |= is_volatile(&tokens(&factor.to_string())),
        }
    }

    /// Returns each value that a column of `table` gets, from a formula or from its default.
    pub fn values(&self, table: &Definition) -> Vec<Given> {
        let stored = || table.columns.iter().filter(|column| !column.is_computed);
        let named = match self.columns.is_empty() {
            true => table.columns.iter().map(|column| column.name.to_lowercase()).collect(),
            false => self.columns.clone(),
        };
        let default = |name: &str| {
            stored().find(|column| column.name.to_lowercase() == name)?.default.clone()
        };
        let unknown = (self.unknown_from.unwrap_or(named.len())..named.len())
            .map(|place| (place, Formula::Unknown));
        let (mut values, mut mentioned) = (Vec::new(), BTreeSet::new());
        let mut defaults = BTreeSet::new();
        for (place, formula) in self.formulas.iter().cloned().chain(unknown) {
            let Some(column) = named.get(place).cloned() else { continue };
            mentioned.insert(column.clone());
            // SQLite gives a row its id in place of a NULL.
            let takes_id = self.is_insert
                && formula.text() == "NULL"
                && default(&column).as_deref() == Some(NEXT_ID);
            if takes_id || formula.text().eq_ignore_ascii_case("default") {
                defaults.insert(column);
            } else {
                values.push(Given { column, formula, is_default: false });
            }
        }
        if self.is_insert {
            let all = stored().map(|column| column.name.to_lowercase());
            defaults.extend(all.filter(|column| !mentioned.contains(column)));
        }
        values.extend(defaults.into_iter().filter_map(|column| {
            Some(Given { formula: Formula::Text(default(&column)?), column, is_default: true })
        }));
        values
    }

    /// Returns the write that this one becomes, on the table behind a view or a partition.
    pub fn forwarded(&self, relation: &Definition, to: Forwarding) -> Self {
        let mut write = Self {
            table: to.table,
            columns: Vec::new(),
            // A view's column may itself be a formula.
            condition: None,
            formulas: BTreeSet::new(),
            unknown_from: None,
            ..self.clone()
        };
        for Given { column, formula, .. } in self.values(relation) {
            let place = relation.column(&column);
            if let Some(Some(column)) = place.and_then(|place| to.columns.get(place)) {
                write.formulas.insert((write.columns.len(), formula));
                write.columns.push(column.clone());
            }
        }
        write
    }
}
