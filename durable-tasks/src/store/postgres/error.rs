//! What PostgreSQL's errors mean, by their SQLSTATE.

use crate::store::sql::Failure;

pub(super) fn explain(code: &str, message: &str) -> Failure {
    match (code, code.get(..2).unwrap_or_default()) {
        ("55P03", _) => Failure::Locked,
        ("40001" | "40P01", _) => Failure::Raced,
        ("23505", _) => Failure::Taken,
        ("42P01", _) => Failure::NoTable,
        ("42703", _) => Failure::altered_table(message),
        ("42501", _) => Failure::not_permitted(message),
        ("25006", _) => Failure::read_only(),
        ("25P02", _) => Failure::misconfigured(
            "the transaction had failed already; roll it back and run it again",
        ),
        ("53100", _) => Failure::full(message),
        ("28P01", _) => Failure::refused_login(),
        // PgBouncer has one code for all of its own errors.
        ("08P01", _) if message.contains("authentication failed") => Failure::refused_login(),
        ("08P01", _) if message.starts_with("no such ") || message.starts_with("unsupported") => {
            Failure::misconfigured(format!("{message}; correct the URL"))
        }
        (_, "28" | "3D" | "3F") => Failure::misconfigured(format!("{message}; correct the URL")),
        (_, "22" | "23" | "54" | "P0") => Failure::rejected(code),
        ("25P03", _) | (_, "08" | "53" | "55" | "57" | "58") => {
            Failure::unavailable(format!("the server can't take requests: {message}"))
        }
        _ => Failure::misconfigured(format!(
            "the server answered {code}: {message}; check the URL and the server's log"
        )),
    }
}
