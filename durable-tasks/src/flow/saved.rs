//! What an unfinished task keeps in the place of its output.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Saved<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<&'a RawValue>,
    /// For a call of `on_failed`: the last error of the task that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl<'a> Saved<'a> {
    /// Anything else there is the output of a success that someone has set to run again.
    pub fn read(stored: Option<&'a [u8]>) -> Self {
        let object = stored.filter(|json| json.trim_ascii_start().starts_with(b"{"));
        object.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
    }

    pub fn write(&self) -> Bytes {
        serde_json::to_vec(self).unwrap_or_default().into()
    }
}
