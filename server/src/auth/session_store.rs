//! Stores browser sessions in the gate's database.

use std::fmt;

use async_trait::async_trait;
use countersign_core::hash::sha256;
use countersign_gate::Gate;
use countersign_store::{SessionRow, SignedIn, Store};
use countersign_types::Digest;
use tower_sessions::SessionStore;
use tower_sessions::session::{Id, Record};
use tower_sessions::session_store::{Error, Result};

use super::{ANONYMOUS_SESSION_LIFETIME, SESSION_LIFETIME, SIGNED_IN_KEY};

/// The storage backend for `tower_sessions`.
#[derive(Clone)]
pub struct DatabaseSessions {
    pub gate: Gate,
    pub store: Store,
}

impl fmt::Debug for DatabaseSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DatabaseSessions")
    }
}

fn hash_id(id: &Id) -> Digest {
    sha256(id.0.to_be_bytes())
}

fn backend_error(cause: impl fmt::Display) -> Error {
    Error::Backend(cause.to_string())
}

impl DatabaseSessions {
    /// Builds the database row for `record`.
    ///
    /// The session id is a credential, so only its hash is stored. The expiry follows the gate's
    /// clock.
    fn to_row(&self, record: &Record) -> Result<SessionRow> {
        let signed_in =
            record.data.get(SIGNED_IN_KEY).cloned().map(serde_json::from_value::<SignedIn>);
        let signed_in = signed_in.transpose().map_err(backend_error)?;
        let (start, lifetime) = signed_in
            .as_ref()
            .map_or((self.gate.clock.now(), ANONYMOUS_SESSION_LIFETIME), |sign_in| {
                (sign_in.at, SESSION_LIFETIME)
            });
        let data = serde_json::to_string(&Record { id: Id(0), ..record.clone() })
            .map_err(backend_error)?;
        Ok(SessionRow {
            id_hash: hash_id(&record.id),
            signed_in,
            data,
            expires_at: start + lifetime.unsigned_abs(),
        })
    }
}

#[async_trait]
impl SessionStore for DatabaseSessions {
    async fn create(&self, record: &mut Record) -> Result<()> {
        self.store.create_session(&self.to_row(record)?).await.map_err(backend_error)
    }

    async fn save(&self, record: &Record) -> Result<()> {
        self.store.update_session(&self.to_row(record)?).await.map_err(backend_error)
    }

    async fn load(&self, id: &Id) -> Result<Option<Record>> {
        let data = self
            .store
            .load_session_data(hash_id(id), self.gate.clock.now())
            .await
            .map_err(backend_error)?;
        let record =
            data.map(|data| serde_json::from_str(&data)).transpose().map_err(backend_error)?;
        Ok(record.map(|record| Record { id: *id, ..record }))
    }

    async fn delete(&self, id: &Id) -> Result<()> {
        self.store.delete_session(hash_id(id)).await.map_err(backend_error)
    }
}
