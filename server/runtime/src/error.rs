//! The gate's error type.

use countersign_types::Tenant;

/// Why the gate could not handle a request. A denial is an answer, and not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    /// The request is well formed, but conflicts with the current state.
    #[error("{0}")]
    Conflict(String),
    #[error("this `Idempotency-Key` was first used for another call")]
    KeyReused,
    /// The agent has exceeded one of its limits.
    #[error("{0}; try again later")]
    TooManyRequests(&'static str),
    /// Every attempt to write conflicted with a concurrent write.
    #[error("the request kept conflicting with concurrent changes; try again")]
    Contended,
    #[error(transparent)]
    Store(countersign_store::Error),
    #[error("internal error: {0}")]
    Internal(String),
}

impl From<countersign_store::Error> for Error {
    fn from(error: countersign_store::Error) -> Self {
        match error {
            countersign_store::Error::Erased => Self::NotFound(error.to_string()),
            error => Self::Store(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub const SIGN_IN_FIRST: Self = Self::Unauthenticated("sign in first");

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::Internal(cause.to_string())
    }

    pub fn no_such_tenant(tenant: &Tenant) -> Self {
        Self::NotFound(format!("the configuration has no tenant `{tenant}`"))
    }

    pub fn no_such_action() -> Self {
        Self::NotFound("there is no such action".to_owned())
    }

    /// Returns true if the gate is at fault, and not the request. The cause then belongs in the
    /// server's own log, and must not be sent to the client.
    pub fn is_server_error(&self) -> bool {
        matches!(self, Self::Store(_) | Self::Internal(_))
    }
}
