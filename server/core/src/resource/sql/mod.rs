//! Analyzes SQL in the dialects of PostgreSQL and SQLite, without running it.
//!
//! For the policy, `statement` finds each statement's class and the tables that it reads and
//! writes. For the SQL connector, `outline` describes what a preview must watch, and `generated`
//! decides which columns a commit can compare with its preview.

mod affected_rows;
mod assignments;
mod definition;
mod formula;
mod functions;
mod generated;
mod idempotence;
mod inserted;
mod name_resolution;
mod origin;
mod outline;
mod parse;
mod preprocess;
mod program;
mod routine_body;
mod statement;
mod tracer;
mod writes;

use countersign_types::Class;

pub use self::affected_rows::{AffectedRows, ExistingRows, ExplicitColumns, NewRows, RowSource};
pub use self::definition::{
    AUTO_ID_DEFAULT, ColumnDefinition, RelationDefinition, RelationKind, StoredFunction, Trigger,
    sqlite_computed_formula,
};
pub use self::generated::{ColumnComparison, ColumnExclusion, Comparison, GeneratedKind};
pub use self::idempotence::is_idempotent;
pub use self::inserted::inserted_texts;
pub use self::origin::ColumnId;
pub use self::outline::{SqlOutline, TableName};
use self::parse::with_parsed;
use super::{CallPart, InvalidArguments};

/// Returns one part for each statement, in each dialect that was parsed. No part gets a lower class
/// than `min_class`.
pub(super) fn analyze(text: &str, min_class: Class) -> Result<Vec<CallPart>, InvalidArguments> {
    with_parsed(text, |parses| {
        let statements = parses.iter().flat_map(|(_, statements)| *statements);
        statements.map(|statement| statement::analyze(statement, min_class)).collect()
    })
}

/// Returns the outline of `text`, preferring the dialect of the target database. The statements
/// must be safe to preview in every dialect that was parsed.
pub fn outline(text: &str, is_sqlite: bool) -> Result<SqlOutline, InvalidArguments> {
    with_parsed(text, |parses| {
        let outlines = parses
            .iter()
            .map(|(dialect, statements)| Ok((*dialect == is_sqlite, outline::build(statements)?)));
        let outlines: Vec<_> = outlines.collect::<Result<_, InvalidArguments>>()?;
        Ok(outlines
            .into_iter()
            .max_by_key(|(is_own, _)| *is_own)
            .map(|(_, outline)| outline)
            .unwrap_or_default())
    })
}
