//! Where a `sqlite:` URL points.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::store::StoreError;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Location {
    Memory,
    /// Absolute, so that neither a change of directory nor a `file:` prefix changes its meaning.
    File(PathBuf),
}

impl Location {
    /// Reads what follows `sqlite:`.
    pub fn parse(rest: &str) -> Result<Self, StoreError> {
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (path, options) = rest.split_once('?').unwrap_or((rest, ""));
        // `mode=rwc` is a habit from other libraries, and asks for what we do anyway.
        if !matches!(options, "" | "mode=rwc") {
            return Err(StoreError::misconfigured(
                "a SQLite URL takes no options; remove them, or write a ? in the path as %3F",
            ));
        }
        let malformed = || {
            StoreError::misconfigured(
                "the SQLite URL has no usable path; write it like sqlite://tasks.db, \
                 sqlite:///var/lib/shop/tasks.db or sqlite::memory:",
            )
        };
        match percent_decode_str(path).decode_utf8().map_err(|_| malformed())?.as_ref() {
            path if path.eq_ignore_ascii_case(":memory:") => Ok(Self::Memory),
            path => std::path::absolute(path).map(Self::File).map_err(|_| malformed()),
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Memory => "sqlite::memory:".to_owned(),
            Self::File(path) => format!("sqlite://{}", path.display()),
        }
    }
}
