//! All SQL on the gate's own database. Each query is written once, for both SQLite and PostgreSQL.
//!
//! If a write that logs an entry returns `Ok`, the write and the entry are durable. If a write
//! returns an error, it may or may not have been saved, so the caller must not release or execute
//! anything that depends on it.

mod actions;
mod agents;
mod alerts;
mod backup;
mod change_feed;
mod claims;
mod clock;
mod columns;
mod connect;
mod connection;
mod credentials;
mod database_lock;
mod dialect;
mod erasure;
mod error;
mod executor;
mod grants;
mod items;
mod key_fingerprint;
mod log;
mod migrations;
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
mod table_copy;
mod tenant_changes;
mod transaction;
mod tree;
mod upstreams;
mod writer;

pub use actions::{ActionKeys, ActionWrite, QueueEntry, StoredAction};
pub use agents::Agent;
pub use backup::LogPosition;
pub use change_feed::ChangeListener;
pub use claims::Claims;
pub use connect::{DEFAULT_TIMEOUT, Database, LONG_TIMEOUT, OpenPurpose};
pub use credentials::CredentialState;
pub use database_lock::lock_file;
pub use erasure::ErasableRecord;
pub use error::{Error, Result};
pub use items::{Item, ItemSpace};
pub use outbox::{Notice, NoticeRetry, OutgoingNotice};
pub use passkeys::StoredPasskey;
pub use people::EnrolmentLink;
pub use postings::{LeafSet, PostingScan, TermFilter};
pub use secrets::{MovedSecrets, SecretValue};
pub use sessions::{SessionRow, SignedIn};
pub use tenant_changes::TenantChange;
pub use tree::{InclusionProver, LeafLocator, StoredEntry};
pub use upstreams::Upstream;
pub use writer::WriteOutcome;

/// A handle to the database and to the single task that writes actions. Clones share both.
#[derive(Clone, Debug)]
pub struct Store {
    pool: pool::Pool,
    /// The connections for writes that need not wait for the disk.
    unsynced_pool: pool::Pool,
    dialect: dialect::Dialect,
    writer: writer::Writer,
    write_lock: transaction::SqliteWriteLock,
    reserve: reserve::DiskReserve,
    database_lock: std::sync::Arc<parking_lot::Mutex<Option<database_lock::DatabaseLock>>>,
    schema_version: usize,
}
