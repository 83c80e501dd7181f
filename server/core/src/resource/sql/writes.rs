//! What statements and triggers assign to each column.

use sqlparser::ast::{
    Assignment, AssignmentTarget, Expr, MergeAction, MergeInsertKind, MergeUpdateKind, ObjectName,
    OnConflictAction, OnInsert, SelectItem, SetExpr, Statement, TableObject, Values,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::generated::NEXT_ID;
use super::outline::TableName;

/// One `INSERT`'s values, or one `SET`.
#[derive(Debug)]
pub(super) struct Write {
    pub table: String,
    pub is_insert: bool,
    /// Empty for all of them, in order.
    pub columns: Vec<String>,
    /// The one table that an `INSERT` selects from, if there is just one.
    pub source: Option<String>,
    /// By their places in `columns`. Plain constants are left out.
    formulas: Vec<(usize, String)>,
}

pub(super) fn writes_of(statement: &Statement) -> Vec<Write> {
    match statement {
        Statement::Insert(insert) => {
            let TableObject::TableName(name) = &insert.table else { return Vec::new() };
            let (table, mut formulas) = (TableName::new(name).bare, Vec::new());
            let columns = match &insert.source {
                Some(query) => {
                    formulas_of(&query.body, &mut formulas);
                    insert.columns.iter().map(column).collect()
                }
                // `DEFAULT VALUES` names no column.
                None => vec![String::new()],
            };
            let from = insert
                .source
                .as_ref()
                .and_then(|it| it.body.as_select())
                .map(|it| it.from.as_slice());
            let source = match from {
                Some([only]) if only.joins.is_empty() => {
                    TableName::of(&only.relation).map(|it| it.bare)
                }
                _ => None,
            };
            let upsert = match &insert.on {
                Some(OnInsert::OnConflict(on)) => match &on.action {
                    OnConflictAction::DoUpdate(update) => Some(set(&table, &update.assignments)),
                    OnConflictAction::DoNothing => None,
                },
                _ => None,
            };
            [Write { table, is_insert: true, columns, source, formulas }]
                .into_iter()
                .chain(upsert)
                .collect()
        }
        Statement::Update(update) => Vec::from_iter(
            TableName::of(&update.table.relation).map(|it| set(&it.bare, &update.assignments)),
        ),
        Statement::Merge(merge) => {
            let table = TableName::of(&merge.table).map(|it| it.bare).unwrap_or_default();
            let write = |action: &MergeAction| match action {
                MergeAction::Update(update) => match &update.kind {
                    MergeUpdateKind::Set(assignments) => Some(set(&table, assignments)),
                    MergeUpdateKind::Wildcard => None,
                },
                MergeAction::Insert(insert) => {
                    let MergeInsertKind::Values(values) = &insert.kind else { return None };
                    let columns = insert.columns.iter().map(column).collect();
                    Some(Write {
                        table: table.clone(),
                        is_insert: true,
                        columns,
                        source: None,
                        formulas: rows(values).collect(),
                    })
                }
                _ => None,
            };
            merge.clauses.iter().filter_map(|clause| write(&clause.action)).collect()
        }
        _ => Vec::new(),
    }
}

fn column(name: &ObjectName) -> String {
    TableName::new(name).bare
}

fn formula((place, expr): (usize, &Expr)) -> Option<(usize, String)> {
    let is_constant = matches!(expr, Expr::Value(it) if it.value != sqlparser::ast::Value::Null);
    (!is_constant).then(|| (place, expr.to_string()))
}

fn rows(values: &Values) -> impl Iterator<Item = (usize, String)> {
    values.rows.iter().flat_map(|row| row.content.iter().enumerate().filter_map(formula))
}

fn formulas_of(body: &SetExpr, formulas: &mut Vec<(usize, String)>) {
    match body {
        SetExpr::Values(values) => formulas.extend(rows(values)),
        SetExpr::Query(query) => formulas_of(&query.body, formulas),
        SetExpr::Select(select) => {
            let exprs = select.projection.iter().map_while(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some(expr)
                }
                _ => None,
            });
            formulas.extend(exprs.enumerate().filter_map(formula));
        }
        _ => {}
    }
    formulas.sort_unstable();
    formulas.dedup();
}

fn set(table: &str, assignments: &[Assignment]) -> Write {
    let pairs = assignments.iter().flat_map(|Assignment { target, value }| match (target, value) {
        (AssignmentTarget::ColumnName(name), _) => vec![(name, value)],
        (AssignmentTarget::Tuple(names), Expr::Tuple(values)) => names.iter().zip(values).collect(),
        (AssignmentTarget::Tuple(_), _) => Vec::new(),
    });
    let (names, values): (Vec<_>, Vec<_>) = pairs.unzip();
    let formulas = values.into_iter().enumerate().filter_map(formula).collect();
    Write {
        table: table.to_owned(),
        is_insert: false,
        source: None,
        columns: names.into_iter().map(column).collect(),
        formulas,
    }
}

pub(super) fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    tokens
}

pub(super) fn word(token: Option<&Token>) -> String {
    match token {
        Some(Token::Word(word)) => word.value.to_lowercase(),
        _ => String::new(),
    }
}

/// The writes in a trigger's code, be it SQLite's or PL/pgSQL. A variable counts as a column.
pub(super) fn in_trigger(table: &str, code: &str) -> Vec<Write> {
    let mut writes = Vec::new();
    for piece in tokens(code).split(|token| *token == Token::SemiColon) {
        let opens = |token: &Token| {
            ["begin", "declare", "then", "else", "loop"].contains(&&*word(Some(token)))
        };
        let starts = (0..piece.len()).filter(|at| *at == 0 || piece.get(at - 1).is_some_and(opens));
        let read = |rest: &[Token]| {
            if ["insert", "update"].contains(&&*word(rest.first())) {
                return Some(writes_of(
                    &Parser::new(&PostgreSqlDialect {})
                        .with_tokens(rest.to_vec())
                        .parse_statement()
                        .ok()?,
                ));
            }
            let is_field = word(rest.first()) == "new" && rest.get(1) == Some(&Token::Period);
            let sign = rest
                .iter()
                .position(|it| *it == Token::Assignment || (is_field && *it == Token::Eq))?;
            let (target, value) = rest.split_at(sign);
            let value: Vec<_> = value.iter().skip(1).map(Token::to_string).collect();
            let columns = vec![word(target.get(if is_field { 2 } else { 0 }))];
            let formulas = vec![(
                0,
                value
                    .join(" ")
                    .replace(" ( ", "(")
                    .replace("( ", "(")
                    .replace(" )", ")")
                    .replace(" . ", "."),
            )];
            (!target.iter().any(opens)).then(|| {
                vec![Write {
                    table: table.to_owned(),
                    is_insert: false,
                    columns,
                    source: None,
                    formulas,
                }]
            })
        };
        writes.extend(starts.filter_map(|at| read(piece.get(at..)?)).next().into_iter().flatten());
    }
    writes
}

impl Write {
    /// Each column that gets more than a constant, with its formula or its default.
    pub fn assignments(&self, table: &[(String, Option<String>)]) -> Vec<(String, String)> {
        let all = || table.iter().map(|(name, _)| name.to_lowercase());
        let named: Vec<_> =
            if self.columns.is_empty() { all().collect() } else { self.columns.clone() };
        let default =
            |name: &String| table.iter().find(|it| it.0.to_lowercase() == *name)?.1.clone();
        let given = self.formulas.iter().filter_map(|(place, formula)| {
            let name = named.get(*place)?;
            // SQLite gives a row its id in place of a NULL.
            let is_default = formula.eq_ignore_ascii_case("default")
                || (self.is_insert
                    && formula == "NULL"
                    && default(name).as_deref() == Some(NEXT_ID));
            Some((name.clone(), if is_default { default(name)? } else { formula.clone() }))
        });
        let left_out = all().filter(|name| self.is_insert && !named.contains(name));
        given.chain(left_out.filter_map(|name| Some((name.clone(), default(&name)?)))).collect()
    }
}
