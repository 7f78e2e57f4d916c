use std::sync::Arc;
use std::time::Duration;

/// What kind of trouble a store is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// It is down, silent or locked. Trying again may help.
    Unavailable,
    /// It has no room for more data.
    Full,
    /// One write is larger than it accepts.
    TooLarge,
    /// Another transaction holds what one write needs. Trying again may help.
    Contended,
    /// The URL, the credentials or the server's settings are wrong.
    Misconfigured,
    /// It holds data in a format that this version can't use.
    Incompatible,
}

/// A store or a broker could not do what was asked. The message holds no password and no payload.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    kind: StoreErrorKind,
    message: Arc<str>,
    may_have_landed: bool,
}

impl StoreError {
    /// An error after which nothing was written. The message names the cause and what to do.
    pub fn new(kind: StoreErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { kind, message: message.into(), may_have_landed: false }
    }

    pub(crate) fn unavailable(message: impl Into<Arc<str>>) -> Self {
        Self::new(StoreErrorKind::Unavailable, message)
    }

    pub(crate) fn misconfigured(message: impl Into<Arc<str>>) -> Self {
        Self::new(StoreErrorKind::Misconfigured, message)
    }

    pub(crate) fn silent(timeout: Duration) -> Self {
        Self::unavailable(format!(
            "no answer within {timeout:?}; check that the store is up and can be reached, \
             or raise store_timeout"
        ))
    }

    /// The same error, saying which store it came from.
    pub(crate) fn of_store(self, label: &str) -> Self {
        Self { message: format!("{label}: {}", self.message).into(), ..self }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
    pub(super) fn foreign_cursor() -> Self {
        Self::misconfigured("that cursor isn't this store's; start from the first page")
    }

    #[allow(dead_code, reason = "with no store's or broker's feature on")]
    pub(crate) fn not_opened() -> Self {
        Self::misconfigured("it isn't open; call its open method first")
    }

    /// Says whether the write may have been made all the same, as when its reply is lost.
    #[must_use]
    pub fn in_doubt(self, may_have_landed: bool) -> Self {
        Self { may_have_landed, ..self }
    }

    /// What kind of trouble it is.
    #[must_use]
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// Whether the write may have been made all the same.
    #[must_use]
    pub fn may_have_landed(&self) -> bool {
        self.may_have_landed
    }
}
