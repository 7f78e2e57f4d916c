//! Format versions: which migrations a store needs, and which nodes may use it.

#![cfg_attr(
    not(any(feature = "sqlite", feature = "postgres", feature = "mysql")),
    allow(dead_code)
)]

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
pub(crate) struct Format {
    pub version: u32,
    /// The oldest version that a node may know and still use the store.
    pub min_version: u32,
}

impl Format {
    /// The statement that records it in a SQL store.
    pub fn as_sql(self) -> String {
        let Self { version, min_version } = self;
        format!("UPDATE durable_tasks_format SET version = {version}, min_version = {min_version};")
    }
}

/// Every migration that this build knows for one kind of store.
#[derive(Debug, Clone)]
pub(crate) struct Migrations(Vec<Migration>);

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

    /// All that a SQL store in the format `from_version` needs.
    pub fn as_sql(&self, format_table: &str, from_version: u32) -> String {
        let mut sql = if from_version == 0 { format!("{format_table}\n") } else { String::new() };
        let mut format = Format::default();
        while let Ok(Some((script, next))) = self.next(format) {
            if next.version > from_version {
                sql += &format!("{script}\n{}\n", next.as_sql());
            }
            format = next;
        }
        sql
    }

    /// For a node that would have to migrate, and may not.
    pub fn forbidden(&self, Format { version, .. }: Format, is_a_visitor: bool) -> StoreError {
        if is_a_visitor {
            let message = match version {
                0 => "there is no durable-tasks store here; check the URL and the namespace, or \
                      create one with `durable-tasks migrate`"
                    .to_owned(),
                _ => format!(
                    "the store has format {version}, and this program needs format {}; use the \
                     version that the nodes have, or upgrade the store with `durable-tasks migrate`",
                    self.latest()
                ),
            };
            return StoreError::new(StoreErrorKind::Incompatible, message);
        }
        let has = match version {
            0 => "lacks the durable_tasks tables".to_owned(),
            _ => format!("has format {version}, and this program needs format {}", self.latest()),
        };
        let message = format!(
            "the database {has}, and migrate is off; run `durable-tasks migrate`, apply the SQL that \
             durable_tasks::store::migration_sql(url, {version}) gives, or start with migrate(true)"
        );
        StoreError::new(StoreErrorKind::Incompatible, message)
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
