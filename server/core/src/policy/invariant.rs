//! Invariants: the validators that a policy defines itself, in CEL.

use std::collections::BTreeMap;

use countersign_types::{FileChange, Preview, Validation, ValidatorVerdict};
use serde_json::{Value, json};

use super::expression::Expression;
use super::file::{InvariantFile, SpannedText};
use super::{EXPECTED_VALIDATOR, MeasuredCall, Platform, Policy, SCHEMA_VALIDATOR};
use crate::diagnostic::Diagnostic;

const VARIABLES: [&str; 8] = ["args", "facts", "count", "role", "agent", "root", "files", "rows"];

/// A validator that the policy defines: a CEL condition that a call must satisfy.
#[derive(Debug)]
pub(super) struct Invariant {
    source: String,
    require: Expression,
    /// The message for the agent if the condition is false.
    feedback: String,
    uses_files: bool,
    uses_rows: bool,
}

/// Compiles the policy's `[validators]` tables.
pub(super) fn load_invariants(
    files: &BTreeMap<SpannedText, InvariantFile>,
    platform: &Platform,
) -> Result<BTreeMap<String, Invariant>, Diagnostic> {
    let mut invariants = BTreeMap::new();
    for (name, InvariantFile { require: source, feedback }) in files {
        let is_configured = platform.validators.iter().any(|all| all.contains_key(name.get_ref()));
        let is_built_in = [EXPECTED_VALIDATOR, SCHEMA_VALIDATOR].contains(&name.get_ref().as_str());
        if is_configured || is_built_in {
            let message = format!("a validator named `{name}` already exists");
            return Err(
                Diagnostic::new(name.span(), message).with_help("give this one another name")
            );
        }
        let require = Expression::compile(source.get_ref(), source.span(), &VARIABLES)?;
        let invariant = Invariant {
            source: source.get_ref().clone(),
            feedback: feedback.clone(),
            uses_files: require.uses_variable("files"),
            uses_rows: require.uses_variable("rows"),
            require,
        };
        invariants.insert(name.get_ref().clone(), invariant);
    }
    Ok(invariants)
}

impl Policy {
    /// Runs the validator `name` on a call, or returns `None` if the policy does not define it.
    /// `rows` is called only if the condition uses that variable.
    pub fn check_invariant(
        &self,
        name: &str,
        measured: MeasuredCall<'_>,
        preview: Option<&Preview>,
        rows: impl FnOnce() -> Option<Value>,
    ) -> Option<Validation> {
        let Invariant { source, require, feedback, uses_files, uses_rows } =
            self.invariants.get(name)?;
        let variables = measured.caller_variables();
        let files = preview.filter(|_| *uses_files).map(files_variable);
        let variables = variables
            .with("files", files.as_ref())
            .with("rows", uses_rows.then(rows).flatten().as_ref());
        Some(match require.is_true(&variables) {
            Ok(true) => Validation::new(name, ValidatorVerdict::Pass).with_evidence(source),
            Ok(false) => Validation::rejection(name, feedback.clone()).with_evidence(source),
            Err(cause) => Validation::new(name, ValidatorVerdict::Failed).with_evidence(cause),
        })
    }
}

/// Returns the value of the CEL variable `files`.
///
/// If the diff does not show all of a file's changed lines, the file has no `added` or `removed`,
/// so that a condition which uses them fails.
fn files_variable(preview: &Preview) -> Value {
    use countersign_types::DiffLineKind::{Added, Removed};

    let file = |change: &FileChange| {
        let lines = |kind| {
            Vec::from_iter(
                change
                    .hunks
                    .iter()
                    .flat_map(|hunk| hunk.lines())
                    .filter(|line| line.kind == kind)
                    .map(|line| line.text),
            )
        };
        let (added, removed) = (lines(Added), lines(Removed));
        let is_whole = (added.len() as u64, removed.len() as u64) == (change.added, change.removed)
            && !change.is_unshown;
        let describe = |path| match is_whole {
            true => {
                json!({ "path": path, "added": added, "removed": removed, "notes": change.notes })
            }
            false => json!({ "path": path, "notes": change.notes }),
        };
        Vec::from_iter(change.paths().map(describe))
    };
    preview.changes.iter().flat_map(file).collect()
}
