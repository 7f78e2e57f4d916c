//! The span of a run, and the trace that it joins.

use tracing::Span;
use tracing::field::Empty;

use super::hold::{Call, Hold};
use crate::lifecycle::Ending;
use crate::record::TraceContext;

/// It has no parent in this process: a worker is passed on from run to run.
pub(super) fn of_run(hold: &Hold) -> Span {
    let Call { id, name, key, .. } = &hold.call;
    let (task, attempt) = (&**name, hold.attempt());
    let span = tracing::info_span!(parent: None, "task", task, %id, key, attempt, outcome = Empty);
    #[cfg(feature = "opentelemetry")]
    if !span.is_disabled() {
        otel::join(&span, hold);
    }
    span
}

pub(super) fn end(span: &Span, ending: &Ending) {
    let outcome = match ending {
        Ending::Succeeded(_) => "success",
        Ending::Failed { retry: crate::Retry::Snooze(_), .. } => "snoozed",
        Ending::Failed { .. } => "error",
        Ending::Released => "stopped",
    };
    span.record("outcome", outcome);
    #[cfg(feature = "opentelemetry")]
    if let (Ending::Failed { reason, .. }, "error") = (ending, outcome) {
        otel::fail(span, reason);
    }
}

/// The trace that the caller is in.
pub(super) fn current_trace() -> Option<TraceContext> {
    #[cfg(feature = "opentelemetry")]
    return otel::current();
    #[cfg(not(feature = "opentelemetry"))]
    None
}

/// The propagator is always W3C's, whatever the application has set: the stored form is ours.
#[cfg(feature = "opentelemetry")]
mod otel {
    use std::collections::HashMap;

    use opentelemetry::Context;
    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::{Status, TraceContextExt};
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Hold, Span, TraceContext};
    use crate::lifecycle;

    pub fn current() -> Option<TraceContext> {
        let is_in_a_trace = |context: &Context| context.span().span_context().is_valid();
        let context =
            [Span::current().context(), Context::current()].into_iter().find(is_in_a_trace)?;
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(&context, &mut headers);
        TraceContext::new(
            headers.get("traceparent")?,
            headers.get("tracestate").map_or("", |it| it),
        )
    }

    pub fn join(span: &Span, hold: &Hold) {
        if let Some(trace) = &hold.state.trace {
            let headers = [
                ("traceparent".to_owned(), trace.traceparent().to_owned()),
                ("tracestate".to_owned(), trace.tracestate().unwrap_or_default().to_owned()),
            ];
            let parent = TraceContextPropagator::new()
                .extract_with_context(&Context::new(), &HashMap::from(headers));
            // It fails if the subscriber has no OpenTelemetry layer.
            let _ = span.set_parent(parent);
        }
        span.context().span().update_name(hold.entry.options().name);
    }

    pub fn fail(span: &Span, reason: &str) {
        span.set_status(Status::error(lifecycle::storable(reason).to_string()));
    }
}
