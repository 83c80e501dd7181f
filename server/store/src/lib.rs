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
mod clock;
mod columns;
mod connect;
mod connection;
mod credentials;
mod dialect;
mod erasure;
mod error;
mod exclusion;
mod grants;
mod items;
mod keyhole;
mod log;
mod migrations;
mod news;
mod outbox;
mod passkeys;
mod people;
mod policies;
mod pool;
mod postings;
mod queue;
mod reserve;
mod runs;
mod secrets;
mod sequencer;
mod sessions;
mod tree;
mod turn;
mod upstreams;
mod writer;

pub use actions::{ActionWrite, Index, Queued, Stored};
pub use agents::Agent;
pub use authority::Change;
pub use backup::Mark;
pub use claims::Claims;
pub use clock::CLOCK_SET_BACK;
pub use connect::{Database, LONG_TIMEOUT, Purpose, USUAL_TIMEOUT};
pub use credentials::Credential;
pub use erasure::Erasable;
pub use error::{Error, Result};
pub use exclusion::lock_file;
pub use items::{Item, Shelf};
pub use news::News;
pub use outbox::{Notice, Outgoing};
pub use passkeys::StoredPasskey;
pub use people::Link;
pub use postings::{Only, Places};
pub use secrets::SecretValue;
pub use sessions::{SessionRow, SignedIn};
pub use tree::{Locator, Placed, Prover};
pub use upstreams::Upstream;
pub use writer::Written;

/// A handle on the database and its one writer of actions. Clones share both.
#[derive(Clone, Debug)]
pub struct Store {
    pool: pool::Pool,
    /// For writes that need not wait for the disk.
    unsynced: pool::Pool,
    dialect: dialect::Dialect,
    writer: writer::Writer,
    turns: turn::Turns,
    reserve: reserve::Reserve,
    exclusion: std::sync::Arc<parking_lot::Mutex<Option<exclusion::Exclusion>>>,
    schema_version: usize,
}
