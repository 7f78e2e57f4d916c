//! Why a statement failed, as far as that decides what to do next.

use std::io;

use super::Dialect;
use crate::store::{StoreError, StoreErrorKind};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// Another transaction holds a row that is needed.
    Locked,
    /// Another transaction got there first. The same writes will see that next time.
    Raced,
    /// A unique key is in use.
    Taken,
    /// The server won't have the data of one of the writes.
    Rejected(StoreError),
    /// One of our tables doesn't exist.
    NoTable,
    /// The server or the connection is at fault.
    Store(StoreError),
}

impl Failure {
    pub fn of<D: Dialect>(error: sqlx::Error) -> Self {
        let tls = |error: &dyn std::fmt::Display| {
            Self::misconfigured(format!(
                "TLS failed ({error}); check the URL's sslmode, its host name and its certificates"
            ))
        };
        match error {
            sqlx::Error::Database(error) => D::explain(&*error),
            sqlx::Error::Tls(error) => tls(&error),
            sqlx::Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => tls(&error),
            sqlx::Error::Io(error) => Self::unavailable(format!(
                "the connection failed ({error}); check that the server is up at that address"
            )),
            sqlx::Error::PoolTimedOut => Self::unavailable(
                "the pool gave no connection; check that the server is up, or enlarge the pool",
            ),
            sqlx::Error::PoolClosed => {
                Self::misconfigured("the pool is closed; shut the runtime down before closing it")
            }
            sqlx::Error::Configuration(error) => {
                Self::misconfigured(format!("{error}; correct the URL"))
            }
            // The client's own message might quote a value.
            _ => Self::unavailable(format!(
                "the reply made no sense; check that the URL names a {} server",
                D::NAME
            )),
        }
    }

    /// A full server is still the right one, and new connections would only add to its load.
    pub fn discredits_the_connection(&self) -> bool {
        matches!(self, Self::Store(error) if error.kind() != StoreErrorKind::Full)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::Store(StoreError::unavailable(message.into()))
    }

    pub fn misconfigured(message: impl Into<String>) -> Self {
        Self::Store(StoreError::misconfigured(message.into()))
    }

    pub fn full(message: &str) -> Self {
        let message = format!("{message}; free some space on the server");
        Self::Store(StoreError::new(StoreErrorKind::Full, message))
    }

    pub fn read_only() -> Self {
        Self::unavailable("the server is read-only, as a replica is; point the URL at the primary")
    }

    pub fn refused_login() -> Self {
        Self::misconfigured("the server refused the user name or password; correct them in the URL")
    }

    pub fn not_permitted(message: &str) -> Self {
        Self::misconfigured(format!(
            "{message}; grant this user SELECT, INSERT, UPDATE and DELETE on the durable_tasks \
             tables, and either let it create them or apply store::migration_sql yourself"
        ))
    }

    /// Only the code is passed on, because the server's message may quote the row.
    pub fn rejected(code: impl std::fmt::Display) -> Self {
        Self::Rejected(StoreError::misconfigured(format!(
            "the server refused the row with error {code}; remove any constraint or trigger that \
             was added to durable_tasks"
        )))
    }

    pub fn altered_table(problem: &str) -> Self {
        Self::misconfigured(format!(
            "{problem}; check that nothing else has changed the durable_tasks tables"
        ))
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Locked | Failure::Raced | Failure::Taken => Self::new(
                StoreErrorKind::Contended,
                "another transaction holds this task's row or key; end that transaction",
            ),
            Failure::NoTable => Self::misconfigured(
                "this database lacks the durable_tasks tables; check that it is the store's \
                 database, and apply store::migration_sql or start with migrate(true)",
            ),
            Failure::Rejected(error) | Failure::Store(error) => error,
        }
    }
}
