//! Whether a server is fit to keep tasks.

use sqlx::{MySql, MySqlConnection};

use crate::store::sql::{Dialect, Failure, Result};

/// Returns the server's `max_allowed_packet`.
pub(super) async fn check(connection: &mut MySqlConnection, store: &str) -> Result<usize> {
    let sql =
        "SELECT @@max_allowed_packet, VERSION(), @@innodb_flush_log_at_trx_commit, DATABASE()";
    let row = MySql::script(connection, sql).await?.pop().ok_or(Failure::NoTable)?;
    let version = row.name(1)?;
    if !is_supported(&version) {
        return Err(Failure::misconfigured(format!(
            "the server is version {version:?}; upgrade it to MySQL 8.0.17 or MariaDB 10.6, or later"
        )));
    }
    if row.bytes(3)?.is_none() {
        let problem = format!("the URL names no database; write it like {}", MySql::EXAMPLE_URL);
        return Err(Failure::misconfigured(problem));
    }
    if let setting @ (0 | 2) = row.number::<i64>(2)? {
        tracing::warn!(
            store,
            "innodb_flush_log_at_trx_commit is {setting}, so a crash of the server's machine can \
             lose accepted tasks; set it to 1"
        );
    }
    row.number(0)
}

fn is_supported(version: &str) -> bool {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|it| it.parse().ok()).collect();
    numbers[..] >= *if version.contains("MariaDB") { &[10, 6, 0] } else { &[8, 0, 17] }.as_slice()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_server_has_its_own_oldest_version() {
        let versions = ["5.7.44-log", "8.0.16", "10.5.9-MariaDB", "8.0.17", "10.11.2-MariaDB-1"];
        assert_eq!(versions.map(super::is_supported), [false, false, false, true, true]);
    }
}
