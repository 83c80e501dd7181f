use std::fmt;

use async_trait::async_trait;
use countersign_core::hash::sha256;
use countersign_gate::Gate;
use countersign_store::{SessionRow, SignedIn, Store};
use countersign_types::Digest;
use tower_sessions::SessionStore;
use tower_sessions::session::{Id, Record};
use tower_sessions::session_store::{Error, Result};

use super::{PROMPT_LASTS, SESSION_LASTS, SIGNED_IN};

#[derive(Clone)]
pub struct Sessions {
    pub gate: Gate,
    pub store: Store,
}

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sessions")
    }
}

fn key(id: &Id) -> Digest {
    sha256(id.0.to_be_bytes())
}

fn failure(cause: impl fmt::Display) -> Error {
    Error::Backend(cause.to_string())
}

impl Sessions {
    /// The id is left out of what is stored, and the gate's clock decides when a session ends.
    fn row(&self, record: &Record) -> Result<SessionRow> {
        let signed_in = record.data.get(SIGNED_IN).cloned().map(serde_json::from_value::<SignedIn>);
        let signed_in = signed_in.transpose().map_err(failure)?;
        let (start, lasts) =
            signed_in.as_ref().map_or((self.gate.now(), PROMPT_LASTS), |it| (it.at, SESSION_LASTS));
        let data =
            serde_json::to_string(&Record { id: Id(0), ..record.clone() }).map_err(failure)?;
        Ok(SessionRow {
            id_hash: key(&record.id),
            signed_in,
            data,
            expires_at: start + lasts.unsigned_abs(),
        })
    }
}

#[async_trait]
impl SessionStore for Sessions {
    async fn create(&self, record: &mut Record) -> Result<()> {
        self.store.create_session(&self.row(record)?).await.map_err(failure)
    }

    async fn save(&self, record: &Record) -> Result<()> {
        self.store.update_session(&self.row(record)?).await.map_err(failure)
    }

    async fn load(&self, id: &Id) -> Result<Option<Record>> {
        let data = self.store.session(key(id), self.gate.now()).await.map_err(failure)?;
        let record = data.map(|data| serde_json::from_str(&data)).transpose().map_err(failure)?;
        Ok(record.map(|record| Record { id: *id, ..record }))
    }

    async fn delete(&self, id: &Id) -> Result<()> {
        self.store.delete_session(key(id)).await.map_err(failure)
    }
}
