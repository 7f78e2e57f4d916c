//! All that is printed. A task's text may hold anything, so it goes through [`plain`] or [`json`].

use std::fmt::Write as _;
use std::io::{Write, stderr, stdout};
use std::time::{Duration, SystemTime};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::SignedDuration;

use crate::failure::Result;

/// What a terminal would obey, and what would reorder or break the line around it.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe
}

/// The same JSON on one line. Outside its strings, JSON has nothing unsafe but white space.
pub fn json(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' | '\n' | '\r' => safe.push(' '),
            _ if is_unsafe(character) => _ = write!(safe, "\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    safe
}

/// For text that is safe already.
pub fn print(text: &str) -> Result {
    Ok(stdout().lock().write_all(format!("{text}\n").as_bytes())?)
}

/// On the standard error, which may be closed without harm.
pub fn note(text: &str) {
    let _ = writeln!(stderr(), "{}", plain(text));
}

pub fn conclude(as_json: bool, for_scripts: &serde_json::Value, for_people: &str) -> Result {
    print(&if as_json { json(&for_scripts.to_string()) } else { plain(for_people) })
}

/// A heading that starts with `>` is that of a column of numbers.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.map(|it| it.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// It is drawn on the standard error, and only if that is a terminal.
pub fn progress(tasks: Option<u64>) -> ProgressBar {
    let (bar, template) = match tasks {
        Some(tasks) => (ProgressBar::new(tasks), "{wide_bar} {human_pos}/{human_len}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {human_pos} tasks"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style());
    bar.with_style(style)
}

pub fn tasks(number: u64) -> String {
    format!("{number} task{}", if number == 1 { "" } else { "s" })
}

pub fn span(span: Duration) -> String {
    format!("{:#}", SignedDuration::from_secs(span.as_secs().try_into().unwrap_or(i64::MAX)))
}

pub fn time(time: SystemTime) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(time).unwrap_or_default())
}
