//! What SQLite's errors mean to a user.

use rusqlite::ErrorCode;

use crate::store::{StoreError, StoreErrorKind};

/// A `From` for `rusqlite::Error` on `StoreError` would put rusqlite's version in our public API.
#[derive(Debug)]
pub(super) struct Failure(pub StoreError);

pub(super) type Result<T> = std::result::Result<T, Failure>;

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        use StoreErrorKind::{Full, Misconfigured, Unavailable};

        let (kind, advice) = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                (Unavailable, "another program holds the write lock, so end its transaction")
            }
            Some(ErrorCode::DiskFull) => (Full, "free some space on the disk"),
            Some(ErrorCode::SystemIoFailure) => {
                (Unavailable, "check the disk, its free space and any limit on file size")
            }
            Some(ErrorCode::NotADatabase) => {
                (Misconfigured, "name a SQLite database, or a file that doesn't exist yet")
            }
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                (Misconfigured, "this user must be able to write both the file and its folder")
            }
            Some(ErrorCode::DatabaseCorrupt) => {
                (Misconfigured, "restore a backup, or use .recover in the sqlite3 shell")
            }
            _ => (Misconfigured, "check that nothing else has changed the durable_tasks tables"),
        };
        Self(StoreError::new(kind, format!("{error}; {advice}")))
    }
}
