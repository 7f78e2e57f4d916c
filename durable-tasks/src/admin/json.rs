//! A task as one line of JSON. It is a public format, which `docs/cli.md` describes.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::TaskRecord;
use super::task_record::Inner;
use crate::error::Error;
use crate::record::{KeyRule, Progress, Status, TaskId, TraceContext};

/// A field that isn't known is refused: dropping it might change what a task does.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    id: TaskId,
    name: String,
    key: Option<String>,
    status: Option<String>,
    #[serde(default)]
    priority: i8,
    #[serde(default)]
    attempts: u32,
    #[serde(default)]
    crashes: u8,
    #[serde(default)]
    blocked: bool,
    progress: Option<Progress>,
    last_error: Option<String>,
    created_at: Option<String>,
    updated_at: Option<String>,
    due_at: Option<String>,
    #[serde(default)]
    prepared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_context: Option<String>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    args: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args_base64: Option<String>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    output: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_base64: Option<String>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    saved: Option<&'a RawValue>,
}

impl TaskRecord {
    /// One line of JSON, with all that [`Admin::import`](super::Admin::import) needs.
    #[must_use]
    pub fn to_json(&self) -> String {
        let raw = |bytes| serde_json::from_slice::<&RawValue>(bytes).ok();
        let time = |time| Some(format!("{:.3}", jiff::Timestamp::try_from(time).ok()?));
        let args = raw(&self.payload).filter(|json| json.get().starts_with('{'));
        let output = self.output.as_deref().and_then(raw);
        let line = Line {
            id: self.id,
            name: self.name.clone(),
            key: self.key.clone(),
            status: Some(self.status.to_string()),
            priority: self.priority,
            attempts: self.attempts,
            crashes: self.crashes.try_into().unwrap_or(u8::MAX),
            blocked: self.is_blocked,
            progress: self.progress,
            last_error: self.last_error.clone(),
            created_at: time(self.created_at),
            updated_at: time(self.updated_at),
            due_at: time(self.due_at),
            prepared: !self.inner.unprepared,
            key_rule: self.inner.key_rule.map(|rule| rule.as_str().to_owned()),
            trace_context: self.trace.as_ref().map(|trace| trace.as_str().to_owned()),
            args,
            args_base64: (args.is_none() && !self.inner.is_an_outline)
                .then(|| BASE64_STANDARD.encode(&self.payload)),
            output,
            output_base64: (self.output.as_ref().filter(|_| output.is_none()))
                .map(|bytes| BASE64_STANDARD.encode(bytes)),
            saved: self.inner.saved.as_deref().and_then(raw),
        };
        // In JSON, a line break can only be white space.
        serde_json::to_string(&line).unwrap_or_default().replace(['\n', '\r'], " ")
    }

    /// Reads what [`to_json`](Self::to_json) writes. Only `id`, `name` and `args` must be given.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`], which says what is wrong and quotes no argument.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        read(json.trim_start_matches('\u{feff}').trim()).map_err(Error::Invalid)
    }
}

fn read(json: &str) -> Result<TaskRecord, String> {
    if !json.starts_with('{') {
        return Err("it isn't a JSON object; give one task a line".to_owned());
    }
    let line: Line<'_> = serde_json::from_str(json)
        .map_err(|error| error.to_string().replace(" at line 1 column ", ", at column "))?;
    let status = line.status.map_or(Ok(Status::Pending), |word| word.parse());
    let status = status.map_err(|error| error.to_string())?;
    let key_rule = line.key_rule.map(|word| {
        KeyRule::from_word(&word).ok_or("its key_rule isn't unique, ordered or skip_failed")
    });
    let created_at = time("created_at", line.created_at)?.unwrap_or_else(SystemTime::now);
    let updated_at = time("updated_at", line.updated_at)?.unwrap_or(created_at);
    if line.args.is_some_and(|args| !args.get().starts_with('{')) {
        return Err("its args aren't a JSON object".to_owned());
    }
    let output = body("output", line.output, line.output_base64)?;
    Ok(TaskRecord {
        id: line.id,
        name: line.name,
        key: line.key,
        status,
        priority: line.priority,
        is_blocked: line.blocked,
        progress: line.progress,
        attempts: line.attempts,
        crashes: line.crashes.into(),
        last_error: line.last_error,
        payload: body("args", line.args, line.args_base64)?
            .ok_or("it has no args; give {} for none")?,
        output: (status == Status::Success).then(|| output.unwrap_or_else(|| b"null".to_vec())),
        created_at,
        updated_at,
        due_at: time("due_at", line.due_at)?.unwrap_or(created_at),
        finished_at: status.has_ended().then_some(updated_at),
        node: None,
        trace: line.trace_context.as_deref().and_then(TraceContext::from_text),
        inner: Inner {
            saved: line.saved.map(|saved| saved.get().to_owned().into()),
            unprepared: !line.prepared,
            key_rule: key_rule.transpose()?,
            is_an_outline: false,
        },
    })
}

fn time(field: &str, text: Option<String>) -> Result<Option<SystemTime>, String> {
    let read = |text: String| text.trim().parse::<jiff::Timestamp>().ok()?.try_into().ok();
    let wrong = || format!("its {field} isn't a time; write it like 2027-01-31T12:00:00Z");
    text.map(|text| read(text).ok_or_else(wrong)).transpose()
}

fn body(
    field: &str,
    json: Option<&RawValue>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>, String> {
    match (json, base64) {
        (Some(_), Some(_)) => Err(format!("it has both {field} and {field}_base64; remove one")),
        (json, None) => Ok(json.map(|json| json.get().into())),
        (None, Some(text)) => (BASE64_STANDARD.decode(text).map(Some))
            .map_err(|_| format!("its {field}_base64 isn't Base64")),
    }
}
