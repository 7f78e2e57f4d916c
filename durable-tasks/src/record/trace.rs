use std::sync::Arc;

/// W3C asks that 512 characters of a `tracestate` be passed on.
const MAX_PART_BYTES: usize = 512;

/// The W3C trace context of a task's submitter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TraceContext(Arc<str>);

impl TraceContext {
    /// From the values of the two headers. What no header could hold is left out.
    #[must_use]
    pub fn new(traceparent: &str, tracestate: &str) -> Option<Self> {
        let fits = |part: &str| {
            (1..=MAX_PART_BYTES).contains(&part.len())
                && part.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
        };
        match (traceparent.trim(), tracestate.trim()) {
            (parent, _) if !fits(parent) || parent.contains(' ') => None,
            (parent, state) if fits(state) => Some(Self(format!("{parent} {state}").into())),
            (parent, _) => Some(Self(parent.into())),
        }
    }

    /// Reads what [`Self::as_str`] gives.
    #[must_use]
    pub fn from_text(text: &str) -> Option<Self> {
        let (parent, state) = text.trim().split_once(' ').unwrap_or((text, ""));
        Self::new(parent, state)
    }

    /// The `traceparent`, and then a space and the `tracestate` if there is one.
    #[must_use]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The value of the `traceparent` header.
    #[must_use]
    pub fn traceparent(&self) -> &str {
        self.0.split_once(' ').map_or(&self.0, |(parent, _)| parent)
    }

    /// The value of the `tracestate` header.
    #[must_use]
    pub fn tracestate(&self) -> Option<&str> {
        self.0.split_once(' ').map(|(_, state)| state)
    }
}
