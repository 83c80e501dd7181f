//! The built-in validator `expected`.

use std::collections::BTreeSet;

use countersign_types::{
    Expectation, FileChange, Preview, PreviewSource, ResourceKind, ResourceName, Validation,
    ValidatorVerdict,
};

use super::EXPECTED_VALIDATOR;
use crate::diagnostic::excerpt;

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
    let paths = preview.changes.iter().flat_map(FileChange::paths);
    let paths = paths.map(|path| ResourceName::new(ResourceKind::Path, path));
    let tables = preview.table_changes.iter();
    let tables = tables.map(|change| ResourceName::new(ResourceKind::Table, &change.table));
    let changed: BTreeSet<String> = paths.chain(tables).map(String::from).collect();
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
