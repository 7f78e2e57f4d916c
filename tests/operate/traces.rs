//! The span of a run, and the trace that it joins.

use std::sync::{Mutex, Once};

use anyhow::{Result, ensure};
use durable_tasks::{Context, Durability, Runtime, TaskId, durable_task};
use opentelemetry::trace::{SpanContext, SpanId, Status, TraceContextExt, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use support::fleet::{Fleet, NodeSettings, Order};
use support::probe::double;
use support::{Backend, Topic, on_each_broker, on_each_store, on_sqlite, until};
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

static ENDED: Mutex<Vec<SpanData>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct Keeper;

impl SpanExporter for Keeper {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        ENDED.lock().unwrap().extend(batch);
        Ok(())
    }
}

fn request() -> (Span, SpanContext) {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let tracer =
            SdkTracerProvider::builder().with_simple_exporter(Keeper).build().tracer("tests");
        let layer = tracing_opentelemetry::layer().with_tracer(tracer);
        tracing_subscriber::registry().with(LevelFilter::INFO).with(layer).init();
    });
    let span = info_span!(parent: None, "request");
    let context = span.context().span().span_context().clone();
    (span, context)
}

async fn spans(count: usize, wanted: impl Fn(&SpanData) -> bool) -> Vec<SpanData> {
    let found = || Vec::from_iter(ENDED.lock().unwrap().iter().filter(|it| wanted(it)).cloned());
    until("the spans have ended", async || found().len() >= count).await;
    found()
}

async fn children(count: usize, parent: &SpanContext) -> Vec<SpanData> {
    let ids = (parent.trace_id(), parent.span_id());
    spans(count, |it| (it.span_context.trace_id(), it.parent_span_id) == ids).await
}

fn field(span: &SpanData, name: &str) -> String {
    let found = span.attributes.iter().find(|it| it.key.as_str() == name);
    found.map(|it| it.value.to_string()).unwrap_or_default()
}

/// A plain function, since its thread has to be given the span.
#[durable_task(max_attempts = 2, backoff = "1ms", on_failed = apologise)]
fn ship(#[key] order: u64, secret: String, #[context] context: Context) -> Result<()> {
    let _inner = info_span!("label").entered();
    ensure!(secret.is_empty(), "no van for {order} at attempt {}", context.attempt());
    Ok(())
}

async fn apologise(_: ShipTask, _: String) {}

on_each_store!(a_replay_joins_the_trace_of_a_submitter_in_another_process);
async fn a_replay_joins_the_trace_of_a_submitter_in_another_process(backend: Backend) {
    let (_, parent) = request();
    let fleet = Fleet::new(env!("CARGO_BIN_EXE_test-node"), &backend);
    let mut submitter =
        fleet.start(&NodeSettings { submit_only: true, ..NodeSettings::default() }).await;
    let traceparent = format!("00-{}-{}-01", parent.trace_id(), parent.span_id());
    submitter.carry_out(Order::SubmitInTrace(traceparent, "shop=7,bank=x".into())).await;
    submitter.kill();

    let _tasks = backend.start().await;
    let run = children(1, &parent).await.remove(0);
    assert_eq!((&*run.name, &*field(&run, "outcome")), ("double", "success"));
    assert_eq!(run.span_context.trace_state().header(), "shop=7,bank=x");
}

on_each_store!(every_attempt_and_on_failed_stay_in_the_trace);
async fn every_attempt_and_on_failed_stay_in_the_trace(backend: Backend) {
    let ((span, parent), tasks) = (request(), backend.start().await);
    let submitting = span.in_scope(|| tasks.submit(ship(7, "hunter2".into())));
    let id = tokio::spawn(submitting).await.unwrap().unwrap().id();

    let runs = children(3, &parent).await;
    assert_eq!(Vec::from_iter(runs.iter().map(|it| &*it.name)), ["ship", "ship", "ship:on_failed"]);
    let fields = ["id", "key", "attempt", "outcome"].map(|name| field(&runs[1], name));
    assert_eq!(fields, [&id.to_string(), "7", "2", "error"]);
    assert_eq!(runs[1].status, Status::error("no van for 7 at attempt 2"));
    assert_eq!(children(1, &runs[1].span_context).await[0].name, "label");
    assert!(!format!("{runs:?}").contains("hunter2"));
}

on_sqlite!(a_task_without_a_trace_doesnt_inherit_that_of_the_run_before_it);
async fn a_task_without_a_trace_doesnt_inherit_that_of_the_run_before_it(backend: Backend) {
    let (span, parent) = request();
    let builder = backend.builder().durability(Durability::OnOverflow).workers(1).queue_capacity(9);
    let tasks = builder.start().await.unwrap();
    tasks.submit_all([1, 2].map(support::probe::gated)).instrument(span).await;
    let id: TaskId = tasks.submit(double(3)).await.unwrap().id();
    backend.probe.open_gate();

    let alone = spans(1, |it| field(it, "id") == id.to_string()).await.remove(0);
    assert_eq!(alone.parent_span_id, SpanId::INVALID);
    assert_eq!(children(2, &parent).await.len(), 2);
}

on_each_broker!(the_trace_passes_through_a_broker);
async fn the_trace_passes_through_a_broker(topic: Topic) {
    let ((span, parent), backend) = (request(), Backend::sqlite());
    let submitter = Runtime::builder().store(&topic.url).submit_only().start().await.unwrap();
    submitter.submit(double(1)).instrument(span).await.unwrap();
    let worker = backend.builder_without_store().store(&topic.url).store(&backend.url);
    let tasks = worker.start().await.unwrap();
    assert_eq!(children(1, &parent).await[0].name, "double");
    tasks.shutdown().await.unwrap();
    submitter.shutdown().await.unwrap();
}
