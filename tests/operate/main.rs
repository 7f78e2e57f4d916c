//! The command line, the dashboard, metrics, traces and health.

#![cfg(unix)]

mod access;
mod browser;
mod cli;
mod dashboard;
mod health;
mod metrics;
mod prometheus;
mod traces;
mod transfer;

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use durable_tasks::admin::Admin;
use durable_tasks::{Context, Runtime, TaskId, durable_task};
use serde_json::Value;
use support::programs::program;
use support::{Backend, Probe, assert_mentions};

/// Fails for good at its first run, with its note as the error, and succeeds at the second.
#[durable_task(max_attempts = 1)]
async fn charge(#[key] order: String, note: String, #[context] context: Context) -> Result<String> {
    context.progress(3, 4);
    ensure!(context.attempt() > 1, "declined: {note}");
    Ok(format!("charged {order}"))
}

#[durable_task(ordered, max_attempts = 1)]
async fn in_turn(
    #[key] line: u64,
    n: u64,
    #[state] probe: Probe,
    #[context] context: Context,
) -> Result<u64> {
    ensure!(n > 0 || context.attempt() > 1, "the head of the line fails once");
    probe.note_start(n);
    Ok(line)
}

#[durable_task(unique)]
async fn only_one(#[key] n: u64) -> Result<u64> {
    Ok(n)
}

#[durable_task(cron = "30 3 1 1 *", timezone = "Asia/Shanghai")]
async fn new_year() {}

async fn failed_charge(tasks: &Runtime, order: &str, note: &str) -> TaskId {
    let handle = tasks.submit(charge(order.into(), note.into())).await.unwrap();
    let id = handle.id();
    handle.result().await.unwrap_err();
    id
}

async fn admin(backend: &Backend) -> Admin {
    let builder = Admin::builder().store(&backend.url).namespace(&backend.namespace);
    builder.migrate(true).open().await.unwrap()
}

/// Returns the URL of its root, without a slash.
async fn serve(app: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

fn command(backend: &Backend, arguments: &[&str]) -> Command {
    let mut command = program("durable-tasks");
    command.env("DURABLE_TASKS_STORE", &backend.url).args(arguments);
    command.args(["--namespace", &backend.namespace]);
    command
}

fn run(backend: &Backend, arguments: &[&str]) -> Ran {
    run_with_input(backend, arguments, "")
}

fn run_with_input(backend: &Backend, arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    let mut command = command(backend, arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let (mut pipe, input) = (process.stdin.take().unwrap(), input.as_ref().to_vec());
    std::thread::spawn(move || pipe.write_all(&input));
    let output = process.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { code: output.status.code(), out, err }
}

#[derive(Debug)]
#[must_use]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    fn fails(&self, code: i32, parts: &[&str]) {
        assert_eq!(self.code, Some(code), "{self:?}");
        assert_mentions(&self.err, parts);
    }
}
