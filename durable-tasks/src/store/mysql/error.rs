//! What the errors of MySQL and MariaDB mean, by their number and SQLSTATE.

use crate::store::sql::Failure;

pub(super) fn explain(number: u16, state: &str, message: &str) -> Failure {
    match (number, state.get(..2).unwrap_or_default()) {
        (1205 | 3572, _) => Failure::Locked,
        (1213, _) => Failure::Raced,
        (1062, _) => Failure::Taken,
        (1146, _) => Failure::NoTable,
        (1054 | 1176, _) => Failure::altered_table(message),
        (1142 | 1143, _) => Failure::not_permitted(message),
        (1290 | 1792 | 1836, _) => Failure::read_only(),
        (1021 | 1114, _) => Failure::full(message),
        (1045 | 1698, _) => Failure::refused_login(),
        (1044 | 1046 | 1049, _) => Failure::misconfigured(format!("{message}; correct the URL")),
        (1665, _) => Failure::misconfigured(
            "the server's binlog_format is STATEMENT, which can't log READ COMMITTED \
             transactions; set it to ROW or MIXED",
        ),
        (1366 | 3819, _) | (_, "22" | "23" | "45") => Failure::rejected(number),
        // A host, an account or a login that isn't allowed, and errors in a statement; but not the
        // limits on connections and statements, which share their SQLSTATE.
        (1130 | 1251 | 1820 | 1862 | 3118 | 3159 | 4151, _) | (_, "28" | "42" | "0A")
            if !matches!(number, 1203 | 1226 | 1461) =>
        {
            Failure::misconfigured(format!(
                "the server answered {number}: {message}; check the URL and the server's log"
            ))
        }
        // Nearly every passing trouble has the catch-all SQLSTATE, as do the errors of proxies.
        _ => Failure::unavailable(format!("the server can't take requests: {number} {message}")),
    }
}
