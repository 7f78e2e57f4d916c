//! The JSON that a task travels as. It is a public interface, which `docs/brokers.md` describes.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Delivery;
use crate::record::{MAX_KEY_BYTES, MAX_NAME_BYTES, TaskId, Timestamp, TraceContext, is_a_name};

/// The name of the failed record that keeps a message which isn't a task.
pub(crate) const UNREADABLE: &str = "durable_tasks.unreadable_message";

/// All of a message but its `taskData`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Heading<'a> {
    pub task_class: &'a str,
    pub task_id: TaskId,
    pub task_namespace: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_run_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_priority: Option<i8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<&'a str>,
}

impl Heading<'_> {
    /// Arguments that aren't JSON, as in a damaged record, go as a string.
    pub fn write(&self, arguments: Option<&[u8]>) -> Bytes {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Data<'a> {
            Json(&'a RawValue),
            Text(Cow<'a, str>),
        }
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            heading: &'a Heading<'a>,
            #[serde(rename = "taskData", skip_serializing_if = "Option::is_none")]
            data: Option<Data<'a>>,
        }

        let text = |bytes| Data::Text(String::from_utf8_lossy(bytes));
        let data = |bytes| serde_json::from_slice(bytes).map_or_else(|_| text(bytes), Data::Json);
        let mut json = Vec::with_capacity(256 + arguments.map_or(0, <[u8]>::len));
        // Strings and numbers can't fail to be written to memory.
        let _ =
            serde_json::to_writer(&mut json, &Whole { heading: self, data: arguments.map(data) });
        json.into()
    }
}

/// The task in a message.
#[derive(Debug, PartialEq)]
pub(crate) struct Submission {
    pub id: TaskId,
    pub name: String,
    pub key: Option<String>,
    pub arguments: Bytes,
    pub run_at: Option<Timestamp>,
    pub priority: Option<i8>,
    pub namespace: Option<String>,
    pub trace: Option<TraceContext>,
}

impl Delivery {
    /// For a message that has no id of its own.
    pub(crate) fn derived_id(&self) -> TaskId {
        TaskId::derived(&[self.origin.as_bytes(), b"\0", &self.body].concat())
    }

    /// `None` for a blank message. An error says what is wrong, and quotes no value.
    pub(crate) fn read(&self) -> Result<Option<Submission>, String> {
        let json = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        if json.trim_ascii().is_empty() {
            return Ok(None);
        }
        let fields: Fields<'_> = serde_json::from_slice(json).map_err(|error| {
            if error.is_data() {
                return "it isn't a JSON object".to_owned();
            }
            format!(
                "it isn't valid JSON in UTF-8, at line {}, column {}",
                error.line(),
                error.column()
            )
        })?;

        let name: String = fields.value("taskClass", "a string")?.ok_or("it has no taskClass")?;
        let name = name.trim().to_owned();
        if !is_a_name(&name, MAX_NAME_BYTES) {
            return Err(format!("its taskClass isn't 1 to {MAX_NAME_BYTES} bytes of plain text"));
        }
        let key = fields.text("taskKey")?;
        if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            return Err(format!("its taskKey is over {MAX_KEY_BYTES} bytes"));
        }
        let of_the_senders = |id: &str| TaskId::derived(format!("{name}\0{id}").as_bytes());
        let id = match fields.text("taskId")?.as_deref().map(str::trim) {
            None | Some("") => self.derived_id(),
            Some(id) => id.parse().unwrap_or_else(|_| of_the_senders(id)),
        };
        let run_at = fields.value("taskRunAt", "a whole number of milliseconds since 1970")?;
        let namespace: Option<String> = fields.value("taskNamespace", "a string")?;
        // A task is worth running without its trace.
        let [parent, state] = ["traceparent", "tracestate"]
            .map(|it| fields.text(it).ok().flatten().unwrap_or_default());
        // Some languages write a field that wasn't set as zero, or as the empty string.
        Ok(Some(Submission {
            id,
            key,
            arguments: fields.arguments()?,
            run_at: run_at.filter(|&millis| millis > 0).map(Timestamp::from_millis),
            priority: fields.value("taskPriority", "a whole number from -128 to 127")?,
            namespace: namespace.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()),
            name,
            trace: TraceContext::new(&parent, &state),
        }))
    }
}

/// A message's fields, whose values are left as they were written.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Fields<'a> {
    /// Other languages spell `taskClass` as `TaskClass` or `task_class` unless they are told not to.
    fn raw(&self, name: &str) -> Result<Option<&'a str>, String> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|&it| it != b'_').map(|it| it.to_ascii_lowercase())
        }
        let mut found = self.0.iter().filter(|(other, _)| letters(other).eq(letters(name)));
        match (found.next(), found.next()) {
            (first, None) => Ok(first.map(|(_, value)| value.get())),
            _ => Err(format!("it has {name} twice")),
        }
    }

    fn value<T: DeserializeOwned>(&self, name: &str, kind: &str) -> Result<Option<T>, String> {
        serde_json::from_str(self.raw(name)?.unwrap_or("null"))
            .map_err(|_| format!("its {name} isn't {kind}"))
    }

    fn text(&self, name: &str) -> Result<Option<String>, String> {
        match self.raw(name)? {
            Some(number) if number.parse::<f64>().is_ok() => Ok(Some(number.to_owned())),
            _ => self.value(name, "a string or a number"),
        }
    }

    fn arguments(&self) -> Result<Bytes, String> {
        let data = self.raw("taskData")?.ok_or("it has no taskData; give {} for no arguments")?;
        let inner = serde_json::from_str::<String>(data).ok();
        let data = match &inner {
            Some(text) => serde_json::from_str(text).map_or("", RawValue::get),
            None => data,
        };
        match data {
            "null" => Ok(Bytes::from_static(b"{}")),
            object if object.starts_with('{') => Ok(Bytes::copy_from_slice(object.as_bytes())),
            _ => Err("its taskData is neither an object nor a string that holds one".to_owned()),
        }
    }
}

// By hand, because a map would keep only the last of two fields with one name.
impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_at(origin: &str, body: impl AsRef<[u8]>) -> Result<Option<Submission>, String> {
        Delivery { origin: origin.to_owned(), body: body.as_ref().to_vec().into() }.read()
    }

    fn read(body: impl AsRef<[u8]>) -> Submission {
        read_at("here", body).unwrap().unwrap()
    }

    #[test]
    fn what_is_written_is_read_with_its_arguments_unchanged() {
        let arguments = r#"{"z":18446744073709551615,"a":[1e400, 0.10],"é":"\u0000"}"#;
        let heading = Heading {
            task_class: "orders.\"receipt\"",
            task_id: TaskId::new(),
            task_namespace: "shop",
            task_key: Some("a\0b"),
            task_run_at: Some(1_800_000_000_000),
            task_priority: Some(-5),
            task_attempts: Some(3),
            task_error: Some("no"),
            traceparent: Some("00-1-2-01"),
            tracestate: Some("a=1, b=2"),
        };
        let expected = Submission {
            id: heading.task_id,
            name: heading.task_class.to_owned(),
            key: Some("a\0b".to_owned()),
            arguments: arguments.into(),
            run_at: Some(Timestamp::from_millis(1_800_000_000_000)),
            priority: Some(-5),
            namespace: Some("shop".to_owned()),
            trace: TraceContext::from_text("00-1-2-01 a=1, b=2"),
        };
        assert_eq!(read(heading.write(Some(arguments.as_bytes()))), expected);
        assert!(heading.write(Some(b"{\xff")).ends_with("\"taskData\":\"{\u{fffd}\"}".as_bytes()));
    }

    #[test]
    fn messages_as_other_programs_write_them_are_read_alike() {
        for body in [
            r#"{"taskClass":"t","taskData":{"n":1}}"#,
            r#"{"timestamp":1,"id":[],"taskData":" {\"n\":1}\r\n","taskClass":" t "}"#,
            "\u{feff}\r\n{\r\n\"TaskClass\": \"t\",\r\n\"TaskData\": {\"n\":1}\r\n}\r\n",
            r#"{"task_class":"t","task_data":{"n":1},"task_id":null,"task_key":null}"#,
            r#"{"taskClass":"t","taskData":{"n":1},"taskId":"","taskRunAt":0,"taskNamespace":""}"#,
        ] {
            let Submission { name, arguments, key, run_at, namespace, .. } = read(body);
            assert_eq!((run_at, namespace), (None, None), "{body}");
            assert_eq!((&*name, &*arguments, key), ("t", &br#"{"n":1}"#[..], None), "{body}");
        }
        assert_eq!(read(r#"{"taskClass":"t","taskData":null}"#).arguments, "{}");
        assert_eq!(read(r#"{"taskClass":"t","taskData":{},"taskKey":42}"#).key.unwrap(), "42");
        assert_eq!([read_at("", ""), read_at("", " \r\n")], [Ok(None), Ok(None)]);
    }

    #[test]
    fn an_id_follows_from_the_senders_or_else_from_the_place_and_the_bytes() {
        let id = |origin, name, more| {
            let body = format!(r#"{{"taskClass":"{name}","taskData":{{}}{more}}}"#);
            read_at(origin, body).unwrap().unwrap().id
        };
        assert_ne!(id("1", "t", ""), id("2", "t", ""));
        assert_ne!(id("1", "t", ""), id("1", "u", ""));
        assert_eq!(id("1", "t", r#","taskId":7"#), id("2", "t", r#","taskId":"7""#));
        assert_ne!(id("1", "t", r#","taskId":7"#), id("1", "u", r#","taskId":7"#));
        // Messages outlive releases, so these must never change.
        assert_eq!(id("1", "t", "").to_string(), "43068c29-da30-5977-9d77-a1ed5be6a2d1");
        assert_eq!(
            id("1", "t", r#","taskId":7"#).to_string(),
            "5fa730f2-acf9-5a64-820c-a9fb7d34f588"
        );
    }

    #[test]
    fn a_bad_message_gets_a_reason_that_quotes_none_of_it() {
        let long_name = format!(r#"{{"taskClass":"{}","taskData":{{}}}}"#, "hunter2".repeat(29));
        let long_key = format!(r#"{{"taskClass":"t","taskKey":"{}"}}"#, "hunter2".repeat(147));
        let deep = format!(r#"{{"taskClass":{}"#, "[".repeat(100_000));
        for (body, reason) in [
            (&b"hunter2"[..], "isn't valid JSON"),
            (b"{\"taskClass\":\"t\",\"taskData\":{\"a\":\"hunter2\xff\"}}", "in UTF-8"),
            (deep.as_bytes(), "isn't valid JSON"),
            (br#""hunter2""#, "isn't a JSON object"),
            (br#"{"hunter2":1}"#, "no taskClass"),
            (br#"{"taskClass":["hunter2"]}"#, "taskClass isn't a string"),
            (br#"{"taskClass":"hunter2\u0000"}"#, "plain text"),
            (long_name.as_bytes(), "1 to 200 bytes"),
            (long_key.as_bytes(), "over 1024 bytes"),
            (br#"{"taskClass":"hunter2","task_class":"u"}"#, "taskClass twice"),
            (br#"{"taskClass":"hunter2"}"#, "no taskData"),
            (br#"{"taskClass":"t","taskData":"hunter2"}"#, "neither an object"),
            (br#"{"taskClass":"t","taskData":["hunter2"]}"#, "neither an object"),
            (br#"{"taskClass":"t","taskRunAt":"hunter2"}"#, "milliseconds"),
        ] {
            let found = read_at("", body).unwrap_err();
            assert!(found.contains(reason) && !found.contains("hunter2"), "{found}, not {reason}");
        }
    }
}
