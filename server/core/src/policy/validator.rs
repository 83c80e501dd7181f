//! The validators that a policy requires, and the ones that it defines itself in CEL.

use std::collections::{BTreeMap, BTreeSet};

use countersign_types::{
    Expectation, FileChange, Preview, PreviewSource, Validation, ValidatorVerdict,
};
use serde_json::{Value, json};

use super::expression::Expression;
use super::file::{InvariantFile, SpannedText};
use super::{MeasuredCall, Platform, Policy};
use crate::diagnostic::{Diagnostic, excerpt};

/// The name of the built-in validator that compares the measured change with what the agent said it
/// expected.
pub const EXPECTED_VALIDATOR: &str = "expected";
/// The name of the built-in validator that checks a handoff against its receiver's schema.
pub const SCHEMA_VALIDATOR: &str = "schema";

/// A validator that must check a call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequiredValidator {
    pub name: String,
    /// Whether the validator may approve the call in place of a person.
    pub is_reviewer: bool,
    /// Whether the policy lists it under `validators`, so that it runs even if no reviewer is
    /// needed.
    pub is_required: bool,
    /// Whether people may overrule its rejection.
    pub may_overrule: bool,
}

impl RequiredValidator {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), is_reviewer: false, is_required: true, may_overrule: false }
    }

    /// Merges the entries that have the same name. A validator may be overruled only if every entry
    /// allows that.
    pub fn merge(all: &mut Vec<Self>) {
        all.sort_unstable();
        all.dedup_by(|later, first| {
            let is_same = later.name == first.name;
            first.is_reviewer |= is_same && later.is_reviewer;
            first.is_required |= is_same && later.is_required;
            first.may_overrule &= !is_same || later.may_overrule;
            is_same
        });
    }

    /// Adds this validator's settings to its `answer`. A reviewer's pass without evidence becomes
    /// `Unsure`.
    pub fn annotate(&self, answer: Validation) -> Validation {
        let lacks_evidence = self.is_reviewer
            && answer.verdict == ValidatorVerdict::Pass
            && answer.evidence.is_none();
        let answer = if lacks_evidence {
            Validation { verdict: ValidatorVerdict::Unsure, ..answer }
                .with_evidence("It passed the call, and gave no evidence")
        } else {
            answer
        };
        Validation { is_reviewer: self.is_reviewer, may_overrule: self.may_overrule, ..answer }
    }
}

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
    let load =
        |(name, InvariantFile { require: text, feedback }): (&SpannedText, &InvariantFile)| {
            let is_configured =
                platform.validators.iter().any(|all| all.contains_key(name.get_ref()));
            if is_configured
                || [EXPECTED_VALIDATOR, SCHEMA_VALIDATOR].contains(&name.get_ref().as_str())
            {
                return Err(Diagnostic::new(
                    name.span(),
                    format!("a validator named `{name}` already exists"),
                )
                .with_help("give this one another name"));
            }
            let require = Expression::compile(
                text.get_ref(),
                text.span(),
                &["args", "facts", "count", "role", "agent", "root", "files", "rows"],
            )?;
            let (uses_files, uses_rows) =
                (require.uses_variable("files"), require.uses_variable("rows"));
            Ok((
                name.get_ref().clone(),
                Invariant {
                    source: text.get_ref().clone(),
                    require,
                    feedback: feedback.clone(),
                    uses_files,
                    uses_rows,
                },
            ))
        };
    files.iter().map(load).collect()
}

/// The validators that routes and roles may name.
pub(super) struct KnownValidators<'a> {
    pub invariants: &'a BTreeMap<String, Invariant>,
    /// The validators in the configuration. If this is `None`, any name is accepted.
    pub configured: Option<&'a BTreeMap<String, bool>>,
}

impl KnownValidators<'_> {
    /// Checks that `text` names a validator that can serve in the given way, and returns it.
    pub fn resolve(
        &self,
        text: &SpannedText,
        is_reviewer: bool,
        may_overrule: bool,
    ) -> Result<RequiredValidator, Diagnostic> {
        let name = text.get_ref();
        let configured = || self.configured.into_iter().flatten();
        let known = || {
            self.invariants
                .keys()
                .chain(configured().map(|(configured_name, _)| configured_name))
                .map(String::as_str)
                .chain([EXPECTED_VALIDATOR])
        };
        if self.configured.is_some() && known().all(|known_name| known_name != name) {
            let unknown = Diagnostic::new(text.span(), format!("there is no validator `{name}`"));
            return Err(unknown
                .with_help("define it under [validators], here or in the configuration")
                .suggest(name, known()));
        }
        if is_reviewer
            && (name == EXPECTED_VALIDATOR
                || configured().any(|(other, checks_steps)| other == name && *checks_steps))
        {
            return Err(Diagnostic::new(text.span(), format!("`{name}` cannot be a reviewer"))
                .with_help("this validator checks only what the agent itself claims"));
        }
        Ok(RequiredValidator {
            name: name.clone(),
            is_reviewer,
            is_required: !is_reviewer,
            may_overrule,
        })
    }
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
        let lines = |mark| {
            Vec::from_iter(
                change
                    .hunks
                    .iter()
                    .flat_map(|hunk| hunk.lines())
                    .filter(|line| line.kind == mark)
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

/// Runs the built-in validator `expected`, which compares the measured change with what the agent
/// said it expected.
pub fn check_expectation(expect: Option<&Expectation>, preview: Option<&Preview>) -> Validation {
    let Some(Expectation { count, resources }) =
        expect.filter(|expectation| expectation.count.is_some() || expectation.resources.is_some())
    else {
        return Validation::rejection(
            EXPECTED_VALIDATOR,
            "Send `expect`, with the `count` or the `resources` that the call should change"
                .to_owned(),
        );
    };
    let Some((preview, measured)) = preview
        .filter(|preview| preview.source == PreviewSource::Measured)
        .and_then(|preview| Some((preview, preview.count.as_ref()?)))
    else {
        return Validation::new(EXPECTED_VALIDATOR, ValidatorVerdict::Unsure)
            .with_evidence("The gate could not measure the change");
    };
    let tables = preview.table_changes.iter().map(|records| format!("table:{}", records.table));
    let changed: BTreeSet<_> = preview
        .changes
        .iter()
        .flat_map(FileChange::paths)
        .map(|path| format!("path:{path}"))
        .chain(tables)
        .collect();
    let listed = excerpt(&Vec::from_iter(changed.iter().map(String::as_str)).join(", "));
    let size = countersign_types::format::format_count(measured.number, &measured.unit);
    match (count, resources) {
        (Some(count), _) if *count != measured.number => Validation::rejection(
            EXPECTED_VALIDATOR,
            format!("You expected {count}, and it would change {size}"),
        ),
        (_, Some(expected)) if BTreeSet::from_iter(expected.iter().cloned()) != changed => {
            Validation::rejection(
                EXPECTED_VALIDATOR,
                format!("You expected other resources than it would change: [{listed}]"),
            )
        }
        _ => Validation::new(EXPECTED_VALIDATOR, ValidatorVerdict::Pass)
            .with_evidence(format!("{size}, as the agent expected")),
    }
}
