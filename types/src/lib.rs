//! What the server and the browser share: ids, enums, views and escaping.

pub mod audit;
mod digest;
pub mod escape;
pub mod governing;
mod ids;
mod preview;
mod records;
pub mod team;
mod time;
mod validation;
pub mod view;
mod vocabulary;
pub mod words;

pub use digest::Digest;
pub use ids::{ActionId, AgentId, PersonId, Tenant};
pub use preview::{Brief, Change, Count, GoAhead, Hunk, Line, List, Mark, Preview, Source, Undo};
pub use records::{Column, Records, Row, RowVerb};
pub use time::Timestamp;
pub use validation::{Expectation, Inference, Validation};
pub use vocabulary::{
    Class, Facet, Format, Next, Opinion, PasskeyState, PersonRole, PersonState, Reason, Scope,
    Status, UnknownWord,
};
