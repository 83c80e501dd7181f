//! The verdicts of validators, and the claims by an agent that validators check.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ValidatorVerdict;

/// One validator's verdict on an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub validator: String,
    pub verdict: ValidatorVerdict,
    /// The reasoning step that the verdict is about, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// An explanation that the agent may read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback: Option<String>,
    /// An explanation that only people may read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// Whether the validator is a machine reviewer, which decides in place of a person.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reviewer: bool,
    /// Whether a person may overrule a rejection.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_overrule: bool,
}

impl Validation {
    pub fn new(validator: &str, verdict: ValidatorVerdict) -> Self {
        let validator = validator.to_owned();
        Self {
            validator,
            verdict,
            step: None,
            feedback: None,
            evidence: None,
            is_reviewer: false,
            may_overrule: false,
        }
    }

    pub fn rejection(validator: &str, feedback: String) -> Self {
        Self { feedback: Some(feedback), ..Self::new(validator, ValidatorVerdict::Reject) }
    }

    pub fn with_evidence(self, evidence: impl Into<String>) -> Self {
        Self { evidence: Some(evidence.into()), ..self }
    }
}

/// Names the validator and, if there is one, the reasoning step. The verdict is not included.
impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            if self.is_reviewer { "machine reviewer" } else { "validator" },
            self.validator
        )?;
        self.step.map_or(Ok(()), |step| write!(f, ", on step {step}"))
    }
}

/// The change that an agent says its call will make.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an object with `count` or `resources`")]
pub struct Expectation {
    /// The number of rows, lines, files or commits, as the gate counts them.
    pub count: Option<u64>,
    /// Every table or file that changes, such as `table:orders`.
    pub resources: Option<Vec<String>>,
}

/// One step of an agent's reasoning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an object with `premise` and `conclusion`")]
pub struct Inference {
    pub premise: String,
    pub conclusion: String,
    #[serde(default)]
    pub sources: Vec<String>,
}
