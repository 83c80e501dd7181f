//! All of the gate's SQL, each query written once for SQLite and PostgreSQL.
//!
//! A write that logs an entry and returns `Ok` is durable, together with that entry. A write that returns an
//! error may or may not have been saved, so nothing may be released on the strength of it.

mod actions;
mod agents;
mod alerts;
mod authority;
mod backup;
mod claims;
mod columns;
mod connect;
mod dialect;
mod erasure;
mod grants;
mod items;
mod keyhole;
mod log;
mod news;
mod outbox;
mod passkeys;
mod people;
mod policies;
mod postings;
mod queue;
mod runs;
mod sequencer;
mod sessions;
mod tree;
mod turn;
mod upstreams;
mod warm;
mod writer;

pub use actions::{ActionWrite, Index, Queued, Stored};
pub use agents::Agent;
pub use authority::Change;
pub use backup::{Credentials, Mark};
pub use claims::Claims;
pub use connect::Database;
pub use erasure::Erasable;
pub use items::{Item, Shelf};
pub use news::News;
pub use outbox::{Notice, Outgoing};
pub use passkeys::StoredPasskey;
pub use people::Link;
pub use postings::{Only, Places};
pub use sessions::{SessionRow, SignedIn};
pub use tree::{Locator, Placed, Prover};
pub use upstreams::Upstream;
pub use writer::Written;

/// A handle on the database and its one writer of actions. Clones share both.
#[derive(Clone, Debug)]
pub struct Store {
    pool: sqlx::AnyPool,
    warm: warm::Warm,
    unsynced: warm::Warm,
    dialect: dialect::Dialect,
    writer: writer::Writer,
    turns: turn::Turns,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(String),
    #[error("the record of this action has been erased")]
    Erased,
    #[error(transparent)]
    Altered(#[from] countersign_core::action::Altered),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
