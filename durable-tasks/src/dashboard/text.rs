//! Numbers, times and JSON as people read them. The templates escape all of it, and pass
//! every value by reference.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::value::RawValue;

/// More of a payload or a result is behind a link.
const SHOWN_CHARACTERS: usize = 64 << 10;

pub(super) fn count(number: &u64) -> String {
    match *number {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", count(&(large / 1000)), large % 1000),
    }
}

pub(super) fn tasks(number: &u64) -> String {
    format!("{} task{}", count(number), if *number == 1 { "" } else { "s" })
}

pub(super) fn amount(value: f64) -> String {
    if value < 10.0 && value.fract() != 0.0 {
        format!("{value:.1}")
    } else {
        count(&(value.round() as u64))
    }
}

pub(super) fn span(span: &Duration) -> String {
    match span.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", count(&(seconds / 86_400))),
    }
}

pub(super) fn relative(time: &SystemTime, now: &SystemTime) -> String {
    match now.duration_since(*time) {
        Err(ahead) if ahead.duration().as_secs() > 0 => format!("in {}", span(&ahead.duration())),
        Ok(past) if past.as_secs() > 0 => format!("{} ago", span(&past)),
        _ => "now".to_owned(),
    }
}

pub(super) fn utc(time: &SystemTime) -> String {
    let time = jiff::Timestamp::try_from(*time).unwrap_or_default();
    format!("{time:.0}").replace('T', " ").replace('Z', " UTC")
}

pub(super) fn sentence(text: impl AsRef<str>) -> String {
    let mut rest = text.as_ref().chars();
    format!("{}{}.", rest.next().unwrap_or_default().to_uppercase(), rest.as_str())
}

pub(super) fn start_of(text: impl AsRef<str>, characters: usize) -> String {
    let text = text.as_ref();
    let cut = text.char_indices().nth(characters);
    cut.map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// An object gets a line for each field. Values stay as they were written, so no number is rounded.
pub(super) fn json(bytes: &[u8]) -> String {
    let fields = serde_json::from_slice::<BTreeMap<String, &RawValue>>(bytes);
    let text = fields.and_then(|fields| serde_json::to_string_pretty(&fields));
    start_of(text.unwrap_or_else(|_| String::from_utf8_lossy(bytes).into()), SHOWN_CHARACTERS)
}
