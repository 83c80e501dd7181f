//! The validators that a policy's routes and handoffs require.

use std::collections::BTreeMap;

use countersign_types::{Validation, ValidatorVerdict};

use super::file::SpannedText;
use super::invariant::Invariant;
use crate::diagnostic::Diagnostic;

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
