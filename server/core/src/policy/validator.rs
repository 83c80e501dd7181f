//! The validators that a policy names, and those that it defines itself.

use std::collections::{BTreeMap, BTreeSet};

use countersign_types::{Change, Expectation, Opinion, Preview, Source, Validation};
use serde_json::{Value, json};

use super::expression::Expression;
use super::file::{InvariantFile, Text};
use super::{Call, Platform, Policy, Reading};
use crate::mistake::{Mistake, excerpt};

/// Holds the measured change to what the agent said it expected.
pub const EXPECTED: &str = "expected";
/// Holds a handoff to its receiver's schema.
pub const SCHEMA: &str = "schema";

/// A validator that must see a call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub name: String,
    pub is_reviewer: bool,
    /// Named as a validator, so it is asked even where no reviewer is needed.
    pub is_required: bool,
    pub may_overrule: bool,
}

impl Demand {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), is_reviewer: false, is_required: true, may_overrule: false }
    }

    /// Each once. It may be overruled only if all who name it say so.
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

    /// A reviewer that shows nothing has decided nothing.
    pub fn mark(&self, said: Validation) -> Validation {
        let is_bare = self.is_reviewer && said.verdict == Opinion::Pass && said.evidence.is_none();
        let said = if is_bare {
            Validation { verdict: Opinion::Unsure, ..said }
                .because("It passed the call, and gave no evidence")
        } else {
            said
        };
        Validation { is_reviewer: self.is_reviewer, may_overrule: self.may_overrule, ..said }
    }
}

#[derive(Debug)]
pub(super) struct Invariant {
    source: String,
    require: Expression,
    feedback: String,
    uses_files: bool,
    uses_rows: bool,
}

pub(super) fn invariants(
    written: &BTreeMap<Text, InvariantFile>,
    platform: &Platform,
) -> Result<BTreeMap<String, Invariant>, Mistake> {
    let read = |(name, InvariantFile { require: text, feedback }): (&Text, &InvariantFile)| {
        let is_configured = platform.validators.iter().any(|all| all.contains_key(name.get_ref()));
        if is_configured || [EXPECTED, SCHEMA].contains(&name.get_ref().as_str()) {
            return Err(Mistake::new(
                name.span(),
                format!("there is a validator `{name}` already"),
            )
            .help("give this one another name"));
        }
        let require = Expression::new(
            text.get_ref(),
            text.span(),
            &["args", "facts", "count", "role", "agent", "root", "files", "rows"],
        )?;
        let (uses_files, uses_rows) = (require.uses("files"), require.uses("rows"));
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
    written.iter().map(read).collect()
}

/// The names that routes and roles may use.
pub(super) struct Known<'a> {
    pub invariants: &'a BTreeMap<String, Invariant>,
    pub configured: Option<&'a BTreeMap<String, bool>>,
}

impl Known<'_> {
    pub fn demand(
        &self,
        text: &Text,
        is_reviewer: bool,
        may_overrule: bool,
    ) -> Result<Demand, Mistake> {
        let (name, configured) = (text.get_ref(), || self.configured.into_iter().flatten());
        let known = || {
            self.invariants
                .keys()
                .chain(configured().map(|it| it.0))
                .map(String::as_str)
                .chain([EXPECTED])
        };
        if self.configured.is_some() && known().all(|it| it != name) {
            let unknown = Mistake::new(text.span(), format!("there is no validator `{name}`"));
            return Err(unknown
                .help("define it under [validators], here or in the configuration")
                .suggest(name, known()));
        }
        if is_reviewer
            && (name == EXPECTED
                || configured().any(|(it, checks_steps)| it == name && *checks_steps))
        {
            return Err(Mistake::new(text.span(), format!("`{name}` cannot be a reviewer"))
                .help("it checks only the agent's own word"));
        }
        Ok(Demand { name: name.clone(), is_reviewer, is_required: !is_reviewer, may_overrule })
    }
}

impl Policy {
    /// `None` if the policy does not define `name`. `rows` is called only if the invariant uses them.
    pub fn check_invariant(
        &self,
        name: &str,
        (call, reading): (&Call<'_>, &Reading<'_>),
        preview: Option<&Preview>,
        rows: impl FnOnce() -> Option<Value>,
    ) -> Option<Validation> {
        let Invariant { source, require, feedback, uses_files, uses_rows } =
            self.invariants.get(name)?;
        let variables = reading.variables(call, call.role, &reading.place.root);
        let files = preview.filter(|_| *uses_files).map(files);
        let variables = variables
            .with("files", files.as_ref())
            .with("rows", uses_rows.then(rows).flatten().as_ref());
        Some(match require.holds(&variables) {
            Ok(true) => Validation::new(name, Opinion::Pass).because(source),
            Ok(false) => Validation::rejecting(name, feedback.clone()).because(source),
            Err(cause) => Validation::new(name, Opinion::Failed).because(cause),
        })
    }
}

/// A file whose lines the diff does not have has no `added` or `removed`, so that using them fails.
fn files(preview: &Preview) -> Value {
    use countersign_types::Mark::{Added, Removed};

    let file = |change: &Change| {
        let lines = |mark| {
            Vec::from_iter(
                change
                    .hunks
                    .iter()
                    .flat_map(|hunk| hunk.lines())
                    .filter(|it| it.mark == mark)
                    .map(|it| it.text),
            )
        };
        let (added, removed) = (lines(Added), lines(Removed));
        let is_whole = (added.len() as u64, removed.len() as u64) == (change.added, change.removed)
            && !change.is_unshown;
        let own = |path| match is_whole {
            true => {
                json!({ "path": path, "added": added, "removed": removed, "notes": change.notes })
            }
            false => json!({ "path": path, "notes": change.notes }),
        };
        Vec::from_iter(change.paths().map(own))
    };
    preview.changes.iter().flat_map(file).collect()
}

pub fn check_expectation(expect: Option<&Expectation>, preview: Option<&Preview>) -> Validation {
    let Some(Expectation { count, resources }) =
        expect.filter(|it| it.count.is_some() || it.resources.is_some())
    else {
        return Validation::rejecting(
            EXPECTED,
            "Send `expect`, with the `count` or the `resources` that the call should change"
                .to_owned(),
        );
    };
    let Some((preview, measured)) = preview
        .filter(|it| it.source == Source::Measured)
        .and_then(|it| Some((it, it.count.as_ref()?)))
    else {
        return Validation::new(EXPECTED, Opinion::Unsure)
            .because("The gate could not measure the change");
    };
    let tables = preview.records.iter().map(|it| format!("table:{}", it.table));
    let changed: BTreeSet<_> = preview
        .changes
        .iter()
        .flat_map(Change::paths)
        .map(|path| format!("path:{path}"))
        .chain(tables)
        .collect();
    let listed = excerpt(&Vec::from_iter(changed.iter().map(String::as_str)).join(", "));
    let size = countersign_types::words::counted(measured.number, &measured.unit);
    match (count, resources) {
        (Some(count), _) if *count != measured.number => Validation::rejecting(
            EXPECTED,
            format!("You expected {count}, and it would change {size}"),
        ),
        (_, Some(own)) if BTreeSet::from_iter(own.iter().cloned()) != changed => {
            Validation::rejecting(
                EXPECTED,
                format!("You expected other resources than it would change: [{listed}]"),
            )
        }
        _ => Validation::new(EXPECTED, Opinion::Pass)
            .because(format!("{size}, as the agent expected")),
    }
}
