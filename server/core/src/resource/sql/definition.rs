//! Tables, views, triggers and functions, as their database describes them.

use sqlparser::ast::{Expr, SelectItem, SetExpr};
use sqlparser::tokenizer::Token;

use super::code::Code;
use super::formula::{parser, tokens, word};
use super::outline::TableName;

/// The default of a column that its database numbers by itself.
pub const NEXT_ID: &str = "nextval()";

/// A table or a view that a change reaches.
#[derive(Debug, Default)]
pub struct Definition {
    /// The name in lower case, with no schema.
    pub bare: String,
    /// The schema in lower case, if the bare name alone would not find this relation.
    pub schema: Option<String>,
    pub kind: RelationKind,
    pub columns: Vec<ColumnDefinition>,
    pub triggers: Vec<Trigger>,
}

#[derive(Debug, Default, PartialEq)]
pub enum RelationKind {
    #[default]
    Table,
    /// A partition of the table with this bare name.
    Partition(String),
    /// A view with this query.
    View(String),
}

#[derive(Clone, Debug, serde::Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    /// The default or, for a computed column, the formula.
    pub default: Option<String>,
    /// The column is `GENERATED ALWAYS AS (…)`, so no statement can write it.
    pub is_computed: bool,
}

#[derive(Debug, serde::Deserialize)]
pub struct Trigger {
    pub code: String,
    /// The `WHEN` clause, or nothing.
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
pub struct Function {
    /// The name in lower case, with no schema.
    pub name: String,
    pub parameters: Vec<String>,
    /// Empty if the function is written in neither SQL nor PL/pgSQL.
    pub code: String,
    /// The database does not promise that equal arguments give equal results.
    pub is_volatile: bool,
}

/// Where a write to a view or a partition lands.
pub(super) struct Forwarding {
    pub table: TableName,
    /// For each column of the view, the column of the table that it stands for, if any.
    pub columns: Vec<Option<String>>,
}

impl Definition {
    /// Returns the columns that the table's own triggers set, in lower case.
    pub fn set_by_triggers(&self) -> Vec<String> {
        let mut columns = Vec::new();
        for trigger in &self.triggers {
            let code = Code::read(&trigger.code, &self.columns);
            let fields = code.settings.into_iter().filter(|setting| setting.is_field);
            columns.extend(fields.map(|setting| setting.name));
            let updates = code.writes.into_iter().filter(|write| !write.is_insert);
            let own = updates.filter(|write| write.table.bare == self.bare);
            columns.extend(own.flat_map(|write| write.columns));
        }
        columns
    }

    /// Returns the place of the column with this lower-case name, unless two columns have it.
    pub(super) fn column(&self, name: &str) -> Option<usize> {
        let mut places = (self.columns.iter().enumerate())
            .filter(|(_, column)| column.name.to_lowercase() == name)
            .map(|(place, _)| place);
        places.next().filter(|_| places.next().is_none())
    }

    /// Returns where a write lands, if this is a partition or a view that updates its table itself.
    pub(super) fn forwarding(&self) -> Option<Forwarding> {
        match &self.kind {
            RelationKind::Table => None,
            RelationKind::Partition(root) => Some(Forwarding {
                table: TableName { sql: root.clone(), bare: root.clone(), schema: None },
                columns: self.columns.iter().map(|own| Some(own.name.to_lowercase())).collect(),
            }),
            RelationKind::View(query) => {
                let query = parser(tokens(query)).parse_query().ok()?;
                let SetExpr::Select(select) = *query.body else { return None };
                let [from] = select.from.as_slice() else { return None };
                let table = TableName::of(&from.relation).filter(|_| from.joins.is_empty())?;
                Some(Forwarding { table, columns: select.projection.iter().map(shown).collect() })
            }
        }
    }
}

/// Returns the column that a view's item shows unchanged.
fn shown(item: &SelectItem) -> Option<String> {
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
    /// Reads SQLite's `CREATE TRIGGER` statement.
    pub fn of_sqlite(statement: &str) -> Self {
        let header: Vec<_> =
            tokens(statement).into_iter().take_while(|token| !is_bare(token, "begin")).collect();
        let before_table = || header.iter().take_while(|token| !is_bare(token, "on"));
        let has = |keyword| before_table().any(|token| is_bare(token, keyword));
        let mut event = before_table().skip_while(|token| !is_bare(token, "update"));
        let condition = header.iter().skip_while(|token| !is_bare(token, "when")).skip(1);
        Self {
            code: statement.to_owned(),
            condition: condition.map(Token::to_string).collect::<Vec<_>>().join(" "),
            on_insert: has("insert"),
            on_update: has("update"),
            names_columns: event.any(|token| is_bare(token, "of")),
            may_set_row: false,
        }
    }
}

fn is_bare(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(own) if own.quote_style.is_none()) && word(Some(token)) == keyword
}

/// Returns the formula of a computed column, from SQLite's `CREATE TABLE` statement.
pub fn sqlite_formula(statement: &str, column: &str) -> Option<String> {
    let (tokens, column) = (tokens(statement), column.to_lowercase());
    let (mut depth, mut is_in_column) = (0, false);
    for (at, token) in tokens.iter().enumerate() {
        match token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ if depth == 1 && is_in_column && is_bare(token, "as") => {
                let mut parser = parser(tokens.get(at + 2..)?.to_vec());
                return parser.parse_expr().ok().map(|formula| formula.to_string());
            }
            _ => {}
        }
        if depth == 1 && matches!(token, Token::LParen | Token::Comma) {
            is_in_column = word(tokens.get(at + 1)) == column;
        }
    }
    None
}
