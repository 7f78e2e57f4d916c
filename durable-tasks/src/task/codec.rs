//! To JSON and back. Serde's messages quote values, so none of them is passed on.

use std::fmt;
use std::io;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::de::SliceRead;

use super::fidelity::{Fidelity, Lossy};

type Writer = serde_json::Serializer<Bounded>;
type Reader<'a> = serde_json::Deserializer<SliceRead<'a>>;

/// How one type becomes JSON, and how it is read again.
pub struct Codec<T> {
    pub check: fn(&T, Fidelity) -> Result<(), Lossy>,
    pub write: fn(&T, &mut Writer) -> serde_json::Result<()>,
    pub read: fn(&mut Reader<'_>) -> serde_json::Result<T>,
    pub subject: Subject,
}

/// What the JSON stands for, which decides how a message names the part at fault.
#[derive(Clone, Copy)]
pub enum Subject {
    Arguments {
        names: &'static [&'static str],
        /// The argument with `#[serde(flatten)]`. Its keys may be data, and are never shown.
        flattened: Option<&'static str>,
    },
    Output,
    Checkpoint,
}

#[derive(Debug)]
pub enum CodecError {
    TooLarge(String),
    Invalid(String),
    /// It isn't JSON at all, so no version of the task could read it.
    Malformed(String),
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::TooLarge(message) | Self::Invalid(message) | Self::Malformed(message)) = self;
        f.write_str(message)
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> {
    pub(crate) const OUTPUT: Self = Self {
        check: |output, fidelity| output.serialize(fidelity),
        write: |output, writer| output.serialize(writer),
        read: |reader| T::deserialize(reader),
        subject: Subject::Output,
    };
}

impl<T> Codec<T> {
    /// The JSON of `value`, and the value that a replay would get from it.
    pub(crate) fn round_trip(&self, value: &T, limit: usize) -> Result<(Vec<u8>, T), CodecError> {
        let mut writer = Writer::new(Bounded { json: Vec::with_capacity(128), limit });
        let written = (self.write)(value, &mut writer);
        let json = writer.into_inner().json;
        if written.as_ref().is_err_and(serde_json::Error::is_io) {
            return Err(self.subject.too_large(limit));
        }
        (self.check)(value, Fidelity)
            .map_err(|lossy| self.subject.invalid(lossy.field, lossy.problem))?;
        if written.is_err() {
            let problem = "can't be written as JSON; a map's keys must be strings or numbers";
            return Err(self.subject.invalid(last_key(&json), problem));
        }
        let decoded = self.decode(&json)?;
        Ok((json, decoded))
    }

    pub(crate) fn decode(&self, json: &[u8]) -> Result<T, CodecError> {
        let mut reader = Reader::from_slice(json);
        let decoded = (self.read)(&mut reader).and_then(|value| reader.end().map(|()| value));
        decoded.map_err(|error| self.subject.undecodable(json, &error))
    }
}

impl Subject {
    fn whole(self) -> &'static str {
        match self {
            Self::Arguments { .. } => "payload",
            Self::Output => "output",
            Self::Checkpoint => "checkpoint",
        }
    }

    fn too_large(self, limit: usize) -> CodecError {
        let subject = match self {
            Self::Arguments { .. } => "the arguments are".to_owned(),
            _ => format!("the {} is", self.whole()),
        };
        CodecError::TooLarge(format!(
            "{subject} over the limit of {limit} bytes as JSON; \
             keep the data elsewhere and pass its id, or raise max_payload"
        ))
    }

    fn invalid(self, key: Option<String>, problem: &str) -> CodecError {
        let subject = match (self, key) {
            (Self::Arguments { names, flattened: Some(flattened) }, key) => {
                let known = key.filter(|key| names.contains(&key.as_str()));
                format!("the argument `{}`", known.as_deref().unwrap_or(flattened))
            }
            (Self::Arguments { .. }, Some(key)) => format!("the argument `{key}`"),
            _ => format!("the {}", self.whole()),
        };
        CodecError::Invalid(format!("{subject} {problem}"))
    }

    fn undecodable(self, json: &[u8], error: &serde_json::Error) -> CodecError {
        let lines_before = json.split(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
        let offset = lines_before.map(|line| line.len() + 1).sum::<usize>() + error.column();
        let (read, unread) = json.split_at(offset.min(json.len()));

        if let Err(error) = serde_json::from_slice::<IgnoredAny>(json) {
            let subject = self.whole();
            return CodecError::Malformed(format!(
                "the {subject} is not valid JSON at line {}, column {}; repair it in the store",
                error.line(),
                error.column()
            ));
        }
        // This one message of serde's holds a name from the code, and no value.
        let message = error.to_string();
        let missing = message.strip_prefix("missing field `").and_then(|rest| rest.split_once('`'));
        match missing {
            Some((name, _))
                if unread.trim_ascii().is_empty() && matches!(self, Self::Arguments { .. }) =>
            {
                let problem = "is missing; if it is newer than the task, give it #[serde(default)]";
                self.invalid(Some(name.to_owned()), problem)
            }
            Some((name, _)) => self.invalid(
                last_key(read),
                &format!("lacks the field `{name}`; if that is new, give it #[serde(default)]"),
            ),
            None => self.invalid(
                last_key(read),
                "can't be read back from its JSON; its type's `Deserialize` must accept what was \
                 written, nested at most 127 deep",
            ),
        }
    }
}

/// The last top-level key in the start of a JSON object: the argument at which work stopped.
fn last_key(json: &[u8]) -> Option<String> {
    struct Keys<'a>(&'a mut Option<String>);

    impl<'de> Visitor<'de> for Keys<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some(key) = map.next_key()? {
                *self.0 = Some(key);
                map.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut last = None;
    let _cut_short = Reader::from_slice(json).deserialize_map(Keys(&mut last));
    last
}

/// Stops the encoding at the limit, so that a huge value is refused without being copied.
pub struct Bounded {
    json: Vec<u8>,
    limit: usize,
}

impl io::Write for Bounded {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() > self.limit - self.json.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.json.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
