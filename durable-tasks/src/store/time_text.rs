//! Times as SQLite and MySQL write them.

use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;

use crate::record::Timestamp;

/// UTC, as `YYYY-MM-DD HH:MM:SS.SSS`.
pub(super) fn format_time(time: Timestamp) -> String {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().separator(b' ').precision(Some(3));
    let millis = time.as_millis().try_into().unwrap_or(i64::MAX);
    let instant = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    PRINTER.datetime_to_string(&Offset::UTC.to_datetime(instant))
}
