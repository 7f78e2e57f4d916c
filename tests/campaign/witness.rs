//! Copies into the journal the log events which say that the end of a run is stored.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::journal::{Event, Journal};

struct Witness(Journal);

pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(journal: Journal) -> impl Layer<S> {
    let settling = Targets::new().with_target("durable_tasks::runtime::settle", Level::DEBUG);
    Witness(journal).with_filter(settling)
}

impl<S: Subscriber> Layer<S> for Witness {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        // Those of a lost lease, and of a task that is given back, have no attempt.
        if event.fields().any(|field| field.name() == "attempt") {
            event.record(&mut |field: &Field, value: &dyn Debug| {
                if field.name() == "id" {
                    self.0.note(Event::Stored { id: format!("{value:?}").parse().unwrap() });
                }
            });
        }
    }
}
