//! Errors with a kind, which decides whether to retry and which exit status to give.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration or the request is wrong, and nothing was touched.
    Config,
    /// The schema, privileges or stored format do not allow the work to be done safely.
    Refused,
    /// The database or store cannot be reached, or the connection was lost.
    Unreachable,
    /// Someone else holds a lock: a refused `NOWAIT`, a lock timeout, a deadlock or a busy file.
    Locked,
    /// A transaction went past its bound in time, rows or bytes. A smaller one may do.
    TooLarge,
    /// Rows or tables changed between two looks at them. Another try may do.
    Changed,
    /// A row would break a unique or exclusion constraint.
    Conflict,
    /// A row was refused for its values: by another constraint, its type or a trigger.
    Rejected,
    /// A plugin gave an error, trapped, went past a limit or answered nonsense.
    Plugin,
    /// Anything else. Trying again will not help.
    Other,
}

impl ErrorKind {
    /// An error of this kind. The kind survives any context that is added later.
    pub fn error(self, message: impl fmt::Display) -> anyhow::Error {
        Error { kind: self, message: message.to_string() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.chain().find_map(|cause| cause.downcast_ref::<Error>()).map_or(Self::Other, Error::kind)
    }
}

/// What failed, on what, and what to do next.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self { kind: ErrorKind::of(&error), message: format!("{error:#}") }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
