//! Tells SQL that sets values from SQL that builds on what is there.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Statement, visit_expressions, visit_relations};

/// Whether every statement deletes, or sets columns to values that depend on no stored data.
///
/// To run such SQL twice on the same rows does no more than to run it once.
pub fn is_idempotent(text: &str) -> bool {
    let all = |readings: &super::Readings<'_>| {
        Ok(readings.iter().flat_map(|(_, statements)| *statements).all(is_idempotent_statement))
    };
    super::parsed(text, all).unwrap_or(false)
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
