//! Whether a server is fit to keep tasks.

use sqlx::{PgConnection, Postgres};

use crate::store::sql::{Dialect, Failure, Result};

pub(super) async fn check(connection: &mut PgConnection, store: &str) -> Result<()> {
    let sql = "SELECT current_setting('server_version_num'), current_setting('server_encoding'),
               current_setting('fsync'), current_setting('synchronous_commit')";
    for row in Postgres::script(connection, sql).await? {
        let major = row.number::<u32>(0)? / 10_000;
        if major < 14 {
            let problem = format!("the server is PostgreSQL {major}; upgrade it to 14 or later");
            return Err(Failure::misconfigured(problem));
        }
        let encoding = row.name(1)?;
        if !matches!(&*encoding, "UTF8" | "SQL_ASCII") {
            return Err(Failure::misconfigured(format!(
                "the database's encoding is {encoding}, which can't hold every task; \
                 use one that was created with ENCODING 'UTF8'"
            )));
        }
        for (index, setting) in [(2, "fsync"), (3, "synchronous_commit")] {
            if row.name(index)? == "off" {
                tracing::warn!(
                    store,
                    "{setting} is off, so a crash of the server's machine can lose accepted \
                     tasks; turn it on"
                );
            }
        }
    }
    Ok(())
}
