//! Format versions: which migrations a store needs, and which nodes may use it.

#![cfg_attr(not(any(feature = "sqlite", feature = "redis")), allow(dead_code))]

use super::{StoreError, StoreErrorKind};

/// One step to the next format version. The first in a store's list gives version 1.
#[derive(Debug, Clone, Copy)]
pub struct Migration {
    /// SQL or Lua, which the store runs atomically with the change of version.
    pub script: &'static str,
    /// False if it only adds what older nodes can ignore.
    pub locks_out_older: bool,
}

/// What a store records about its format. All zero in a new store.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Format {
    pub version: u32,
    /// The oldest version that a node may know and still use the store.
    pub min_version: u32,
}

/// Every migration that this build knows for one kind of store.
#[derive(Debug, Clone)]
pub(super) struct Migrations(Vec<Migration>);

impl Migrations {
    pub fn new(built_in: &[Migration], further: &[Migration]) -> Self {
        Self([built_in, further].concat())
    }

    pub fn latest(&self) -> u32 {
        u32::try_from(self.0.len()).unwrap_or(u32::MAX)
    }

    /// The script to run on a store in this format, and the format that it leads to.
    pub fn next(&self, stored: Format) -> Result<Option<(&'static str, Format)>, StoreError> {
        admit(self.latest(), stored.min_version)?;
        Ok(self.0.get(stored.version as usize).map(|step| {
            let version = stored.version + 1;
            let min_version = if step.locks_out_older { version } else { stored.min_version };
            (step.script, Format { version, min_version })
        }))
    }
}

/// Refuses a node that knows formats up to `known`, if the store needs a later one.
pub(super) fn admit(known: u32, min_version: u32) -> Result<(), StoreError> {
    if known >= min_version { Ok(()) } else { Err(locked_out(known, min_version)) }
}

pub(super) fn locked_out(known: u32, min_version: u32) -> StoreError {
    StoreError::new(
        StoreErrorKind::Incompatible,
        format!(
            "a newer durable-tasks has migrated this store, which now needs format {min_version}; \
             this program knows format {known}, so upgrade its durable-tasks dependency"
        ),
    )
}
