/// Why the gate gave no verdict. A denial is an answer, not an error.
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
    /// The request is sound, and things do not stand as it assumes.
    #[error("{0}")]
    Conflict(String),
    #[error("this `Idempotency-Key` was first used for another call")]
    KeyReused,
    #[error("{0}; try again later")]
    Flooding(&'static str),
    #[error("other changes kept getting there first; try again")]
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

/// How often a write that lost a race is judged afresh.
pub(crate) const ATTEMPTS: usize = 16;

impl Error {
    pub const SIGN_IN_FIRST: Self = Self::Unauthenticated("sign in first");

    pub(crate) fn internal(cause: impl std::fmt::Display) -> Self {
        Self::Internal(cause.to_string())
    }

    pub fn no_such_action() -> Self {
        Self::NotFound("there is no such action".to_owned())
    }

    /// Whether the gate is at fault. The cause then belongs in its own log, not in a reply.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Store(_) | Self::Internal(_))
    }
}
