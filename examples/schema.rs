//! Prints the SQL for a DBA to apply, for nodes that start with `.migrate(false)`.
//!
//! `cargo run --example schema postgres:// [FROM_VERSION]`

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().context("give postgres://, mysql:// or sqlite://")?;
    let from_version = arguments.next().map_or(Ok(0), |version| version.parse())?;
    print!("{}", durable_tasks::store::migration_sql(&url, from_version)?);
    Ok(())
}
