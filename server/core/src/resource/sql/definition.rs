//! The definitions of tables, views, triggers and functions, as a connector reads them from its
//! database.

use sqlparser::ast::{Expr, SelectItem, SetExpr};
use sqlparser::tokenizer::Token;

use super::formula::{lowercase_word, parser, tokenize};
use super::outline::TableName;
use super::routine_body::RoutineBody;

/// The stand-in default for a column that the database numbers automatically.
pub const AUTO_ID_DEFAULT: &str = "nextval()";

/// The definition of a table or a view that a call's writes can reach.
#[derive(Debug, Default)]
pub struct RelationDefinition {
    /// The name in lower case, with no schema.
    pub bare_name: String,
    /// The schema in lower case, if the bare name alone would not find this relation.
    pub schema: Option<String>,
    pub kind: RelationKind,
    pub columns: Vec<ColumnDefinition>,
    pub triggers: Vec<Trigger>,
}

/// Whether a relation is a table, a partition or a view.
#[derive(Debug, Default, PartialEq)]
pub enum RelationKind {
    #[default]
    Table,
    /// A partition of the table with this bare name.
    Partition(String),
    /// A view with this query.
    View(String),
}

/// The definition of one column.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    /// The column's default or, for a computed column, its formula.
    pub default: Option<String>,
    /// The column is `GENERATED ALWAYS AS (…)`, so no statement can write it.
    pub is_computed: bool,
}

/// The definition of a trigger.
#[derive(Debug, serde::Deserialize)]
pub struct Trigger {
    pub code: String,
    /// The `WHEN` clause. Empty if there is none.
    pub condition: String,
    pub on_insert: bool,
    pub on_update: bool,
    /// The trigger has `UPDATE OF …`, so some updates do not fire it.
    pub names_columns: bool,
    /// The trigger runs before each row is written, so what it assigns to `NEW` is stored.
    pub may_set_row: bool,
}

/// A function that is stored in the database.
#[derive(Debug)]
pub struct StoredFunction {
    /// The name in lower case, with no schema.
    pub name: String,
    pub parameters: Vec<String>,
    /// The function's body. Empty if it is written in neither SQL nor PL/pgSQL.
    pub code: String,
    /// The database does not promise that equal arguments give equal results.
    pub is_volatile: bool,
}

/// The table that receives the writes to a view or a partition.
pub(super) struct UnderlyingTable {
    pub table: TableName,
    /// For each column of the view, the column of the table that it stands for, if any.
    pub columns: Vec<Option<String>>,
}

impl RelationDefinition {
    /// Returns the lower-case names of the columns that the table's own triggers set.
    pub fn columns_set_by_triggers(&self) -> Vec<String> {
        let mut columns = Vec::new();
        for trigger in &self.triggers {
            let code = RoutineBody::parse(&trigger.code, &self.columns);
            let fields = code.assignments.into_iter().filter(|assignment| assignment.is_field);
            columns.extend(fields.map(|assignment| assignment.name));
            let updates = code.writes.into_iter().filter(|write| !write.is_insert);
            let own_updates = updates.filter(|write| write.table.bare_name == self.bare_name);
            columns.extend(own_updates.flat_map(|write| write.columns));
        }
        columns
    }

    /// Returns the index of the column with this lower-case name, if exactly one column has it.
    pub(super) fn column_index(&self, name: &str) -> Option<usize> {
        let mut indexes = (self.columns.iter().enumerate())
            .filter(|(_, column)| column.name.to_lowercase() == name)
            .map(|(index, _)| index);
        indexes.next().filter(|_| indexes.next().is_none())
    }

    /// Returns the table that receives this relation's writes, if this is a partition or a simple
    /// view of one table.
    pub(super) fn underlying_table(&self) -> Option<UnderlyingTable> {
        match &self.kind {
            RelationKind::Table => None,
            RelationKind::Partition(root) => Some(UnderlyingTable {
                table: TableName { sql: root.clone(), bare_name: root.clone(), schema: None },
                columns: self
                    .columns
                    .iter()
                    .map(|column| Some(column.name.to_lowercase()))
                    .collect(),
            }),
            RelationKind::View(query) => {
                let query = parser(tokenize(query)).parse_query().ok()?;
                let SetExpr::Select(select) = *query.body else { return None };
                let [from] = select.from.as_slice() else { return None };
                let table =
                    TableName::from_factor(&from.relation).filter(|_| from.joins.is_empty())?;
                Some(UnderlyingTable {
                    table,
                    columns: select.projection.iter().map(selected_column).collect(),
                })
            }
        }
    }
}

/// Returns the name of the column that a view's select item passes through unchanged.
fn selected_column(item: &SelectItem) -> Option<String> {
    let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else {
        return None;
    };
    match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(names) => names.last().map(|name| name.value.to_lowercase()),
        _ => None,
    }
}

impl Trigger {
    /// Parses SQLite's `CREATE TRIGGER` statement.
    pub fn parse_sqlite(statement: &str) -> Self {
        let header: Vec<_> = tokenize(statement)
            .into_iter()
            .take_while(|token| !is_unquoted_keyword(token, "begin"))
            .collect();
        let before_table = || header.iter().take_while(|token| !is_unquoted_keyword(token, "on"));
        let has = |keyword| before_table().any(|token| is_unquoted_keyword(token, keyword));
        let mut event = before_table().skip_while(|token| !is_unquoted_keyword(token, "update"));
        let condition =
            header.iter().skip_while(|token| !is_unquoted_keyword(token, "when")).skip(1);
        Self {
            code: statement.to_owned(),
            condition: condition.map(Token::to_string).collect::<Vec<_>>().join(" "),
            on_insert: has("insert"),
            on_update: has("update"),
            names_columns: event.any(|token| is_unquoted_keyword(token, "of")),
            may_set_row: false,
        }
    }
}

fn is_unquoted_keyword(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(name) if name.quote_style.is_none())
        && lowercase_word(Some(token)) == keyword
}

/// Returns the formula of a computed column, from SQLite's `CREATE TABLE` statement.
pub fn sqlite_computed_formula(statement: &str, column: &str) -> Option<String> {
    let tokens = tokenize(statement);
    let column = column.to_lowercase();
    let mut depth = 0;
    let mut is_in_column = false;
    for (at, token) in tokens.iter().enumerate() {
        match token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ if depth == 1 && is_in_column && is_unquoted_keyword(token, "as") => {
                let mut parser = parser(tokens.get(at + 2..)?.to_vec());
                return parser.parse_expr().ok().map(|formula| formula.to_string());
            }
            _ => {}
        }
        if depth == 1 && matches!(token, Token::LParen | Token::Comma) {
            is_in_column = lowercase_word(tokens.get(at + 1)) == column;
        }
    }
    None
}
