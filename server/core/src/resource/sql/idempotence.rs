//! Tells SQL that sets fixed values apart from SQL that builds on the stored values.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Statement, visit_expressions, visit_relations};

use super::parse::{ParsedStatements, with_parsed};

/// Returns whether every statement deletes rows, or sets columns to values that depend on no stored
/// data.
///
/// Running such SQL twice on the same rows has the same effect as running it once.
pub fn is_idempotent(text: &str) -> bool {
    let all = |parses: &ParsedStatements<'_>| {
        Ok(parses.iter().flat_map(|(_, statements)| *statements).all(is_idempotent_statement))
    };
    with_parsed(text, all).unwrap_or(false)
}

fn is_idempotent_statement(statement: &Statement) -> bool {
    match statement {
        Statement::Delete(_) => true,
        Statement::Update(update) => {
            update.assignments.iter().all(|assignment| !reads_data(&assignment.value))
        }
        _ => false,
    }
}

fn reads_data(value: &Expr) -> bool {
    let column = visit_expressions(value, |part| match part {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    column.is_break() || visit_relations(value, |_| ControlFlow::Break(())).is_break()
}
