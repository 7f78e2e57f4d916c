//! A busy shop, with the dashboard to watch it by.
//!
//! `cargo run --example demo [STORE_URL [PORT]]`, and open the address that it prints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use durable_tasks::admin::NewTask;
use durable_tasks::dashboard::Dashboard;
use durable_tasks::{Context, Runtime, durable_task};
use tokio::net::TcpListener;
use tokio::time::sleep;

/// Stands for a payment provider that has bad spells.
#[derive(Clone, Default)]
struct Bank {
    is_down: Arc<AtomicBool>,
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[durable_task(name = "orders.charge", max_attempts = 2, backoff = "2s", priority = 5)]
async fn charge(#[key] order: u64, cents: u64, #[state] bank: Bank) -> Result<String> {
    sleep(ms(40 + order % 80)).await;
    let is_unlucky = order.is_multiple_of(7) && bank.is_down.load(Ordering::Relaxed);
    ensure!(!is_unlucky, "the bank answered 503 Service Unavailable");
    Ok(format!("charged {cents} cents"))
}

#[durable_task(name = "orders.receipt", rate = "45/s")]
async fn send_receipt(#[key] order: u64, email: String, #[context] context: Context) -> Result<()> {
    sleep(ms(100)).await;
    ensure!(context.attempt() > 1 || !order.is_multiple_of(23), "the mailbox {email} is busy");
    Ok(())
}

#[durable_task(name = "warehouse.sync", ordered)]
async fn sync_stock(#[key] article: String, change: i32) {
    sleep(ms(10 * (article.len() as u64 + u64::from(change.unsigned_abs())))).await;
}

#[durable_task(
    name = "reports.sales",
    cron = "* * * * *",
    timezone = "Europe/Berlin",
    queue = "reports"
)]
async fn sales_report(#[context] context: Context) {
    for page in 1..=40 {
        sleep(ms(1000)).await;
        context.progress(page, 40);
    }
}

/// Orders come in waves, and the bank is down for 8 seconds in every 45.
async fn take_orders(tasks: Runtime, bank: Bank) -> Result<()> {
    let mut orders = 4700_u64..;
    for tick in 0_u32.. {
        bank.is_down.store(tick % 450 < 80, Ordering::Relaxed);
        let wave = 4.5 + 3.0 * (f64::from(tick) / 90.0).sin();
        for order in orders.by_ref().take(wave as usize) {
            tasks.submit(charge(order, 999 + order % 50 * 100)).await?;
            tasks.submit(send_receipt(order, format!("customer{order}@example.com"))).await?;
        }
        tasks.submit(sync_stock(format!("SKU-{}", tick % 12), -1)).await?;
        sleep(ms(100)).await;
    }
    Ok(())
}

/// The demo's access rule. A real service would check its staff's sessions here.
async fn only_as_localhost(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    match host.and_then(|host| host.split(':').next()) {
        Some("localhost" | "127.0.0.1") => next.run(request).await,
        _ => StatusCode::FORBIDDEN.into_response(),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (folder, mut arguments) = (tempfile::tempdir()?, std::env::args().skip(1));
    let url = arguments.next().unwrap_or(format!("sqlite://{}/demo.db", folder.path().display()));
    let port = arguments.next().map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;

    let bank = Bank::default();
    let tasks = Runtime::builder().store(&url).namespace("demo").state(bank.clone());
    let tasks = tasks.workers(16).queue("reports", 1).shutdown_timeout(ms(500)).start().await?;
    // As if from a service whose workers aren't deployed yet.
    tasks.admin().submit(NewTask::new("invoices.archive", r#"{"year":2026}"#)).await?;

    let dashboard: axum::Router =
        Dashboard::new(tasks.admin()).with_layer(from_fn(only_as_localhost));
    println!("the dashboard is at http://{}", listener.local_addr()?);
    println!("look for order 4711, or run: durable-tasks stats --store {url} --namespace demo");
    tokio::select! {
        served = axum::serve(listener, dashboard) => served?,
        taken = take_orders(tasks.clone(), bank) => taken?,
        interrupt = tokio::signal::ctrl_c() => interrupt?,
    }
    tasks.shutdown().await?;
    Ok(())
}
