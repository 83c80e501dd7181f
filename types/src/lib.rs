//! The types that the server and the browser share: ids, enums, the data for pages, and text
//! escaping.

pub mod audit;
mod digest;
mod enums;
pub mod escape;
pub mod format;
mod ids;
mod names;
pub mod policy_editor;
mod preview;
mod table_change;
pub mod team;
mod time;
mod validation;
pub mod view;

pub use digest::Digest;
pub use enums::{
    Class, ExportFormat, Facet, Next, ParseEnumError, PasskeyState, PersonRole, PersonState,
    Reason, Scope, Status, ValidatorVerdict,
};
pub use ids::{ActionId, AgentId, PersonId, Tenant};
pub use names::{ResourceKind, ResourceName, ToolName};
pub use preview::{
    Count, DiffLine, DiffLineKind, FileChange, GoAhead, Hunk, Preview, PreviewList, PreviewSource,
    ToolFacts, UndoSupport,
};
pub use table_change::{Column, Row, RowVerb, TableChange};
pub use time::Timestamp;
pub use validation::{Expectation, Inference, Validation};
