//! The store's error type.

/// The ways in which a store operation can fail.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The database refused one statement, or holds a value that the gate cannot read.
    #[error("the database failed: {0}")]
    Database(String),
    /// Any statement would have failed: the database is silent, locked, disconnected or read-only.
    #[error("the database is not available: {0}")]
    Unavailable(String),
    #[error("the database's disk is full: {0}")]
    Full(String),
    #[error("a gate or another command has the database open")]
    InUse,
    #[error("{}", crate::database_lock::RESTORING_MESSAGE)]
    Restoring,
    #[error("the record of this action has been erased")]
    Erased,
    /// An action's log entries have been tampered with.
    #[error(transparent)]
    Altered(#[from] countersign_core::action::AlteredRecord),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let variant = match &error {
            sqlx::Error::Database(cause) => variant_for_code(&cause.code().unwrap_or_default()),
            sqlx::Error::Io(cause)
                if cause.to_string() == crate::database_lock::RESTORING_MESSAGE =>
            {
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

/// Returns the constructor of the error that a database's error code stands for. PostgreSQL's codes
/// have five characters. SQLite's are shorter numbers, whose low byte is the primary code.
fn variant_for_code(code: &str) -> fn(String) -> Error {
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
