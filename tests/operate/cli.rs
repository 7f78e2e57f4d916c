//! The command line, as a process.

use std::process::Stdio;

use durable_tasks::store::{Insert, State};
use durable_tasks::{Status, TaskId};
use serde_json::{Value, json};
use support::backend::pending;
use support::probe::{GatedTask, gated};
use support::programs::Running;
use support::server::free_port;
use support::{Backend, assert_mentions, on_each_store, on_each_table, on_redis, on_sqlite, until};

use crate::{ChargeTask, command, failed_charge, run, run_with_input};

on_each_store!(an_order_is_found_read_and_run_again);
async fn an_order_is_found_read_and_run_again(backend: Backend) {
    let tasks = backend.start().await;
    failed_charge(&tasks, "4710", "another").await;
    let id = failed_charge(&tasks, "4711", "card expired").await;
    let text = id.to_string();

    let listed = run(&backend, &["list", "--key", "4711", "--status", "FAILED"]).ok();
    assert_eq!(listed.lines().count(), 2, "{listed}");
    assert_mentions(listed, &[&text, "charge", "declined: card expired"]);
    let shown = run(&backend, &["show", &text.to_uppercase()]).ok();
    assert_mentions(shown, &["failed", r#""note":"card expired""#, "3/4", "declined"]);

    assert_eq!(run(&backend, &["retry", &text]).ok(), "Retried 1 task.\n");
    assert_eq!(tasks.result::<ChargeTask>(id).await.unwrap(), "charged 4711");
    let record = run(&backend, &["show", &text, "--json"]).json();
    assert_eq!([&record["output"], &record["attempts"]], [&json!("charged 4711"), &json!(2)]);
    run(&backend, &["retry", &text]).fails(1, &["only a failed task"]);

    let stats = async || run(&backend, &["stats", "--json"]).json();
    until("the schedule is stored", async || stats().await["schedules"][0].is_object()).await;
    let stats = stats().await;
    assert_eq!([&stats["failed"], &stats["by_name"]["charge"]["success"]], [1, 1]);
    assert_eq!(stats["nodes"][0]["pid"], std::process::id());
    assert_eq!(stats["nodes"][0]["tiers"][0]["up"], true);
    assert_mentions(&stats["schedules"][0], &["new_year", "Asia/Shanghai", "-12-31T19:30:00Z"]);

    assert_eq!(run(&backend, &["delete", &text, "--json"]).json(), json!({ "changed": 1 }));
    run(&backend, &["show", &text]).fails(3, &["has no task"]);
    tasks.shutdown().await.unwrap();
    assert_mentions(run(&backend, &["stats"]).ok(), &["no live node", "No node is running"]);
}

on_each_store!(a_submitted_task_waits_out_a_pause_gets_its_key_and_can_be_cancelled);
async fn a_submitted_task_waits_out_a_pause_gets_its_key_and_can_be_cancelled(backend: Backend) {
    let tasks = backend.start().await;
    assert_eq!(run(&backend, &["pause", "gated", "--json"]).json()["paused"], json!(["gated"]));
    let printed = run(&backend, &["submit", "gated", "--args", r#"{"n": 7}"#]).ok();
    let id: TaskId = printed.parse().unwrap();
    assert_eq!(printed, format!("{id}\n"));
    let found = async || run(&backend, &["list", "--key", "7", "--json"]).json();
    until("it has its key", async || found().await[0]["id"] == id.to_string()).await;
    assert_mentions(run(&backend, &["show", printed.trim()]).ok(), &["pending", "to be resumed"]);
    assert!(backend.probe.starts().is_empty());

    run(&backend, &["resume", "gated"]).ok();
    backend.probe.until_started(1).await;
    run(&backend, &["delete", printed.trim()]).fails(1, &["cancel it before"]);
    run(&backend, &["cancel", printed.trim()]).ok();
    assert_mentions(tasks.result::<GatedTask>(id).await.unwrap_err(), &["cancelled"]);

    backend.probe.open_gate();
    let id = TaskId::new().to_string();
    let later = ["submit", "gated", "--args", "-", "--delay", "2d", "--id", &id];
    for _ in 0..2 {
        assert_eq!(run_with_input(&backend, &later, "\u{feff}{\r\n\"n\": 8}\r\n").ok().trim(), id);
    }
    assert_eq!(run(&backend, &["run-now", "--name", "gated", "-y", "--json"]).json()["changed"], 1);
    assert_eq!(tasks.result::<GatedTask>(id.parse().unwrap()).await.unwrap(), 8);
}

fn failed(name: &'static str) -> Insert {
    Insert { state: State { status: Status::Failed, ..State::default() }, ..pending(name, "{}") }
}

on_each_store!(a_bulk_change_asks_first_and_spares_what_came_meanwhile);
async fn a_bulk_change_asks_first_and_spares_what_came_meanwhile(backend: Backend) {
    use std::io::{BufRead, BufReader, Write};

    let raw = backend.raw().await;
    raw.insert_all((0..1200).map(|_| failed("a")).chain([failed("b"), pending("a", "{}")])).await;
    let delete = ["delete", "--status", "failed", "--name", "a"];
    run_with_input(&backend, &delete, "n\n")
        .fails(1, &["Delete 1200 tasks", "nothing was changed"]);
    run(&backend, &delete).fails(1, &["add --yes"]);
    run(&backend, &["delete"]).fails(2, &["required"]);
    run(&backend, &["retry", "--status", "success", "--yes"]).fails(2, &["only to: failed"]);
    assert_eq!(run(&backend, &["delete", "--key", "", "--yes"]).ok(), "Deleted 0 tasks.\n");
    assert_eq!(raw.count(Status::Failed).await, 1201);

    let mut asking =
        Running::start(command(&backend, &delete).stdin(Stdio::piped()).stderr(Stdio::piped()));
    let mut question = BufReader::new(asking.process.stderr.take().unwrap());
    question.skip_until(b']').unwrap();
    tokio::time::sleep(support::ms(5)).await;
    raw.insert(failed("a")).await;
    asking.process.stdin.take().unwrap().write_all(b"Y\r\n").unwrap();
    assert_eq!(asking.line(), "Deleted 1200 tasks.");

    assert_eq!(run(&backend, &["retry", "--all", "--yes"]).ok(), "Retried 2 tasks.\n");
    assert_eq!(raw.count(Status::Pending).await, 3);

    // An old task that comes to have the status is spared too.
    let old = raw.insert(failed("a")).await;
    let admin = crate::admin(&backend).await;
    let filter = durable_tasks::TaskFilter::new().status(Status::Pending);
    let preview =
        admin.preview(durable_tasks::admin::Action::Delete, filter.clone()).await.unwrap();
    tokio::time::sleep(support::ms(5)).await;
    admin.retry(old).await.unwrap();
    assert_eq!((preview.tasks, admin.delete(filter.as_of(preview.as_of)).await.unwrap()), (3, 3));
    assert!(raw.find(old).await.is_some());
}

on_each_store!(a_list_has_each_task_once_and_ends_quietly_on_a_closed_pipe);
async fn a_list_has_each_task_once_and_ends_quietly_on_a_closed_pipe(backend: Backend) {
    let raw = backend.raw().await;
    assert_eq!(run(&backend, &["list", "--json"]).json(), json!([]));
    let task = |n| if n % 2 == 0 { failed("a") } else { pending("b", "{}") };
    let mut ids = raw.insert_all((0..2500).map(task)).await;
    let all = run(&backend, &["list", "--all", "--json"]).json();
    let id = |task: &Value| task["id"].as_str().unwrap().parse::<TaskId>().unwrap();
    let mut listed = Vec::from_iter(all.as_array().unwrap().iter().map(id));
    listed.sort();
    ids.sort();
    assert_eq!(listed, ids);
    for (limit, has_more) in [("1249", true), ("1250", false)] {
        let ran = run(&backend, &["list", "--name", "a", "--limit", limit]);
        assert_eq!(ran.err.contains("More than"), has_more);
        assert_eq!((ran.ok().lines().count() - 1).to_string(), limit);
    }

    for arguments in [&["list", "--all"][..], &["export"], &["stats", "--watch", "100ms"]] {
        let mut command = command(&backend, arguments);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(&mut process.stdout.take().unwrap(), &mut [0]).unwrap();
        let ended = process.wait_with_output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    }
}

on_sqlite!(watching_shows_each_change);
async fn watching_shows_each_change(backend: Backend) {
    let tasks = backend.start_submit_only().await;
    let mut watching =
        Running::start(&mut command(&backend, &["stats", "--json", "--watch", "0.1"]));
    let mut pending = || serde_json::from_str::<Value>(&watching.line()).unwrap()["pending"].take();
    assert_eq!(pending(), 0);
    tasks.submit(gated(1)).await.unwrap();
    until("it is shown", async || pending() == 1).await;
}

on_sqlite!(no_control_character_reaches_the_terminal);
async fn no_control_character_reaches_the_terminal(backend: Backend) {
    const NASTY: &str = "a\x1b]0;title\x07\u{9b}2J\r\x7f\u{202e}\nStatus      success";
    let payload = format!("{{\n\"text\":\t{}}}", json!(NASTY));
    let state = State { last_error: Some(NASTY.into()), ..State::default() };
    let raw = backend.raw().await;
    let id = raw.insert(Insert { key: Some(NASTY.into()), state, ..pending(NASTY, payload) }).await;
    raw.insert(pending("damaged", b"\x1b[2J\xff")).await;

    let id = id.to_string();
    for arguments in
        [&["list"][..], &["stats"], &["show", &id], &["export"], &["resume", "\u{202e}"]]
    {
        for more in [&[][..], &["--json"]] {
            let ran = run(&backend, &[arguments, more].concat());
            let all = ran.err.clone() + &ran.ok();
            let is_unsafe = |it: char| it.is_control() && it != '\n' || it == '\u{202e}';
            assert!(!all.contains(is_unsafe) && !all.contains("\nStatus      success"), "{all:?}");
        }
    }
    assert_mentions(run(&backend, &["show", &id]).ok(), &[r"a\u{1b}]0;title\u{7}"]);
    let record = run(&backend, &["show", &id, "--json"]).json();
    assert_eq!([&record["key"], &record["name"], &record["args"]["text"]], [NASTY; 3]);
}

fn assert_only_migrate_creates(backend: &Backend) {
    for arguments in
        [&["stats"][..], &["submit", "a"], &["import"], &["pause", "a"], &["dashboard"]]
    {
        run(backend, arguments).fails(4, &["no durable-tasks store", "durable-tasks migrate"]);
    }
    assert_eq!(std::fs::read_dir(backend.folder.path()).unwrap().count(), 0);
    for _ in 0..2 {
        assert_mentions(run(backend, &["migrate"]).ok(), &["latest format"]);
    }
    let submitted = run(backend, &["submit", "a"]);
    assert_mentions(&submitted.err, &["no live node runs tasks named a"]);
    assert_eq!(run(backend, &["list", "--json"]).json()[0]["id"], submitted.ok().trim());
}

on_each_table!(only_migrate_creates_tables);
async fn only_migrate_creates_tables(backend: Backend) {
    assert_only_migrate_creates(&backend);
}

on_redis!(only_migrate_creates_a_namespace);
async fn only_migrate_creates_a_namespace() {
    assert_only_migrate_creates(&Backend::redis());
}

on_each_table!(the_printed_sql_makes_a_store);
async fn the_printed_sql_makes_a_store(backend: Backend) {
    let sql = run(&backend, &["migrate", "--sql"]).ok();
    run(&backend, &["stats"]).fails(4, &["no durable-tasks store"]);
    backend.shell(&sql).unwrap();
    assert_eq!(run(&backend, &["stats", "--json"]).json()["pending"], 0);
}

on_sqlite!(another_programs_database_is_left_as_it_was);
async fn another_programs_database_is_left_as_it_was(backend: Backend) {
    backend.sql().execute_batch("CREATE TABLE orders (id)").unwrap();
    let before = std::fs::read(backend.sqlite_path()).unwrap();
    run(&backend, &["list"]).fails(4, &["no durable-tasks store"]);
    assert!(std::fs::read(backend.sqlite_path()).unwrap() == before);
}

on_sqlite!(mistakes_get_a_message_and_their_exit_code);
async fn mistakes_get_a_message_and_their_exit_code(backend: Backend) {
    let there = backend.raw().await.insert(failed("a")).await.to_string();
    run(&backend, &["show", "4711"]).fails(2, &["list --key"]);
    run(&backend, &["list", "--status", "done"]).fails(2, &["success"]);
    run(&backend, &["submit", "a", "--args", "[1]"]).fails(2, &["JSON object"]);
    run(&backend, &["submit", "a", "--args", "{n: 1}"]).fails(2, &["valid JSON", "column 2"]);
    run(&backend, &["submit", "a", "--delay", "soon"]).fails(2, &["like 500ms"]);
    run_with_input(&backend, &["submit", "a", "--args", "-"], "é".repeat(5 << 20))
        .fails(2, &["8 MiB"]);
    run(&backend.moved_to(""), &["stats"]).fails(2, &["DURABLE_TASKS_STORE"]);
    run(&backend.moved_to("tasks.db"), &["stats"]).fails(4, &["sqlite://tasks.db"]);
    run(&backend.moved_to("kafka://localhost/tasks"), &["stats"]).fails(4, &["drained into"]);

    let partly = run(&backend, &["retry", &TaskId::new().to_string(), &there]);
    partly.fails(3, &["has no task"]);
    assert_eq!(partly.out, "Retried 1 task.\n");

    let down = backend.moved_to(&format!("postgres://kim:hunter2@127.0.0.1:{}/shop", free_port()));
    let (refused, help) = (run(&down, &["stats"]), run(&down, &["stats", "--help"]).ok());
    refused.fails(4, &["postgres://127.0.0.1"]);
    assert!(!(refused.err + &help).contains("hunter2"));
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(run(&down, &["completions", shell]).ok(), &["run-now", "cancelled"]);
    }
}
