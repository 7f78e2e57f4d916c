//! A web service that answers at once, works in the background, and loses nothing on SIGTERM.
//!
//! `cargo run --example web [STORE_URL [ADDRESS]]`, and then:
//!
//! ```sh
//! curl -X POST localhost:3000/orders/42/receipt   # prints the task's id
//! curl localhost:3000/tasks/THAT_ID               # prints its status
//! curl localhost:3000/metrics                     # for Prometheus
//! curl localhost:3000/ready                       # and /live, for probes
//! ```
//!
//! With `DASHBOARD_TOKEN` set, it has the dashboard at `/jobs`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use durable_tasks::dashboard::Dashboard;
use durable_tasks::{Runtime, TaskId, durable_task};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

/// Stands for what tasks share: an HTTP client, a database pool.
#[derive(Clone, Default)]
struct Mailer {
    sent: Arc<AtomicU64>,
}

#[durable_task(timeout = "30s", max_attempts = 3, backoff = "1s")]
async fn send_receipt(#[key] order: u64, #[state] mailer: Mailer) -> anyhow::Result<()> {
    anyhow::ensure!(order > 0, "there is no order 0");
    tokio::time::sleep(Duration::from_secs(1)).await;
    let sent = mailer.sent.fetch_add(1, Ordering::Relaxed) + 1;
    println!("sent the receipt for order {order} ({sent} so far)");
    Ok(())
}

async fn request_receipt(
    State(tasks): State<Runtime>,
    Path(order): Path<u64>,
) -> (StatusCode, String) {
    match tasks.submit(send_receipt(order)).await {
        Ok(handle) => (StatusCode::ACCEPTED, format!("{}\n", handle.id())),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "try again later\n".to_owned()),
    }
}

async fn task_status(State(tasks): State<Runtime>, Path(id): Path<TaskId>) -> (StatusCode, String) {
    match tasks.get(id).await {
        Ok(Some(record)) => (StatusCode::OK, format!("{}\n", record.status)),
        Ok(None) => (StatusCode::NOT_FOUND, "no such task\n".to_owned()),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "try again later\n".to_owned()),
    }
}

fn probe(passes: bool) -> StatusCode {
    if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

fn record_metrics() -> anyhow::Result<PrometheusHandle> {
    let seconds = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0, 3600.0];
    let metrics = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;
    // Without this, samples would pile up for as long as nobody scrapes.
    let kept = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            kept.run_upkeep();
        }
    });
    Ok(metrics)
}

#[cfg(unix)]
fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let (stop, metrics) = (stop_requested()?, record_metrics()?);
    let folder = tempfile::tempdir()?;
    let mut arguments = std::env::args().skip(1);
    let url = arguments
        .next()
        .unwrap_or(format!("sqlite://{}", folder.path().join("tasks.db").display()));
    let listener =
        TcpListener::bind(arguments.next().unwrap_or("127.0.0.1:3000".to_owned())).await?;

    let tasks = Runtime::builder().store(url).namespace("web-example").state(Mailer::default());
    let tasks = tasks.start().await?;
    let mut app = Router::new()
        .route("/orders/{order}/receipt", post(request_receipt))
        .route("/tasks/{id}", get(task_status))
        .route("/metrics", get(async move || metrics.render()))
        .route("/live", get(async |State::<Runtime>(tasks)| probe(tasks.health().live)))
        .route("/ready", get(async |State::<Runtime>(tasks)| probe(tasks.health().ready)))
        .with_state(tasks.clone());
    if let Ok(token) = std::env::var("DASHBOARD_TOKEN") {
        app = app.nest_service("/jobs", Dashboard::new(tasks.admin()).with_token(token)?);
    }
    println!("listening on {}", listener.local_addr()?);

    // Requests end first, so that none finds the runtime closed.
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    let report = tasks.shutdown().await?;
    println!("stopped: {} finished, {} left for the next start", report.finished, report.released);
    Ok(())
}
