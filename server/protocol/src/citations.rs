//! The request with which an agent cites sources for a result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A source that an agent cites for a result. The gate does not verify it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `source`")]
pub struct Citation {
    /// A URL, an action's id, or any other name.
    pub source: String,
    /// The words of the source that the agent relied on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
}

/// A request to add citations to an action that has run.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `citations`")]
pub struct Cite {
    #[schemars(length(min = 1))]
    pub citations: Vec<Citation>,
}
