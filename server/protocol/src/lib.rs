//! The requests and answers of the gate's HTTP API, shared by the gate and its clients.
//!
//! Every request refuses unknown keys, so a body cannot name a role. Doc comments in this crate
//! appear in the OpenAPI document.

mod actions;
mod answer;
mod citations;
mod limits;
mod runs;

pub use self::actions::{
    CommitRequest, ContestRequest, Label, ProposeRequest, ReportRequest, ReportedStatus,
    SurveyResponse, UndoRequest,
};
pub use self::answer::{Answer, ProblemDetails, REPEAT_NOTICE};
pub use self::citations::{Citation, Cite};
pub use self::limits::{DEFAULT_PORT, MAX_BODY_BYTES, MAX_MCP_WAIT};
pub use self::runs::{StartRunRequest, StartRunResponse};
