//! Why the store failed.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The database refused one statement, or holds something that the gate cannot read.
    #[error("the database failed: {0}")]
    Database(String),
    /// The database would have failed any statement: it is silent, locked, cut off or read-only.
    #[error("the database is not available: {0}")]
    Unavailable(String),
    #[error("the database's disk is full: {0}")]
    Full(String),
    #[error("a gate or another command has the database open")]
    InUse,
    #[error("{}", crate::exclusion::RESTORING)]
    Restoring,
    #[error("the record of this action has been erased")]
    Erased,
    #[error(transparent)]
    Altered(#[from] countersign_core::action::Altered),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let variant = match &error {
            sqlx::Error::Database(refusal) => variant_for(&refusal.code().unwrap_or_default()),
            sqlx::Error::Io(cause) if cause.to_string() == crate::exclusion::RESTORING => {
                return Self::Restoring;
            }
            sqlx::Error::Io(cause) => return Self::Unavailable(cause.to_string()),
            sqlx::Error::Tls(_) | sqlx::Error::PoolClosed | sqlx::Error::WorkerCrashed => {
                Self::Unavailable
            }
            _ => Self::Database,
        };
        variant(error.to_string())
    }
}

/// PostgreSQL's codes have five characters. SQLite's are shorter numbers, whose low byte is the kind.
fn variant_for(code: &str) -> fn(String) -> Error {
    if code.len() == 5 {
        return match code.get(..2) {
            _ if code == "53100" => Error::Full,
            // Connection, transaction state, resources, locks, shutdown and system errors.
            Some("08" | "25" | "53" | "55" | "57" | "58") => Error::Unavailable,
            _ => Error::Database,
        };
    }
    match code.parse::<u32>().map(|code| code & 0xff) {
        Ok(13) => Error::Full,
        // BUSY, LOCKED, NOMEM, READONLY, IOERR and CANTOPEN.
        Ok(5 | 6 | 7 | 8 | 10 | 14) => Error::Unavailable,
        _ => Error::Database,
    }
}
