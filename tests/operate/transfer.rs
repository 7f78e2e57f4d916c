//! Moving a backlog between stores.

use durable_tasks::store::{Insert, State, Timestamp, TraceContext, When};
use durable_tasks::{Progress, Status, TaskFilter, TaskId};
use serde_json::{Value, json};
use support::backend::{leased, pending};
use support::{Backend, assert_mentions, ms, on_sqlite, secs, until, with_servers};

use crate::{OnlyOneTask, admin, in_turn, only_one, run, run_with_input};

macro_rules! between_stores {
    ($test:ident) => {
        with_servers!($test {
            sqlite_to_redis => super::$test(crate::Backend::sqlite(), crate::Backend::redis()),
            redis_to_postgres => super::$test(crate::Backend::redis(), crate::Backend::postgres()),
            postgres_to_mysql => super::$test(crate::Backend::postgres(), crate::Backend::mysql()),
            mysql_to_sqlite => super::$test(crate::Backend::mysql(), crate::Backend::sqlite())
        });
    };
}

fn exported(backend: &Backend) -> Vec<String> {
    let mut lines = Vec::from_iter(run(backend, &["export"]).ok().lines().map(str::to_owned));
    lines.sort();
    lines
}

between_stores!(every_field_arrives_and_a_second_import_adds_nothing);
async fn every_field_arrives_and_a_second_import_adds_nothing(from: Backend, to: Backend) {
    let time = |millis: u64| Timestamp::from_millis(1_800_000_000_000 + millis);
    let exact = r#"{"z":340282366920938463463374607431768211455,"a":[0.10, 1e400],"é":"\u0000"}"#;
    let varied = |n: u64| {
        let status =
            [Status::Pending, Status::Success, Status::Failed, Status::Cancelled][n as usize % 4];
        let state = State {
            status,
            priority: (n % 3) as i8 - 1,
            failures: n as u32 % 5,
            crashes: (n % 2) as u8,
            last_error: n.is_multiple_of(3).then(|| "it's \"bad\"\n".into()),
            output: n.is_multiple_of(5).then(|| r#"{"checkpoint":[1]}"#.into()),
            unprepared: n.is_multiple_of(7),
            progress: n.is_multiple_of(2).then_some(Progress { done: n, total: u64::MAX }),
            trace: TraceContext::new("00-1-2-01", "a=b").filter(|_| n.is_multiple_of(11)),
            key_rule: None,
        };
        let (key, due) = (Some(format!("k\0'{}", n % 9)), When::At(time(n % 13)));
        Insert { state, key, due, history: Some((time(0), time(n % 2))), ..pending("a", exact) }
    };
    let large = format!(r#"{{"text":"{}"}}"#, "x".repeat(100_000));
    let odd =
        [pending("b", b"\xff\0"), pending("b", "null"), pending("b", ""), pending("c\x1b", &large)];
    let (source, target) = (from.raw().await, to.raw().await);
    let ids = source.insert_all((0..2400).map(varied).chain(odd)).await;

    let file = from.folder.path().join("backlog.jsonl");
    let file = file.to_str().unwrap();
    run(&from, &["export", file]).ok();
    run(&from, &["export", file]).fails(1, &["name a new file"]);
    assert_eq!(run(&to, &["import", file]).ok(), "Added 2404 tasks; 0 were there already.\n");
    let again = run_with_input(&to, &["import", "--json"], run(&from, &["export"]).ok()).json();
    assert_eq!([&again["added"], &again["already_there"]], [0, 2404]);
    assert!(exported(&to) == exported(&from));
    for &id in ids.iter().step_by(37).chain(&ids[2400..2403]) {
        let (before, after) = (source.record(id).await, target.record(id).await);
        assert_eq!(durable_tasks::store::Record { row: before.row, ..after }, before);
    }
    assert!(target.record(ids[2403]).await.payload.len() < 1000, "it is compressed");
    assert_eq!(run(&from, &["export", "--name", "b"]).ok().lines().count(), 3);
}

between_stores!(lines_and_keys_hold_after_a_move);
async fn lines_and_keys_hold_after_a_move(from: Backend, to: Backend) {
    let tasks = from.start().await;
    tasks.submit(in_turn(1, 0)).await.unwrap().result().await.unwrap_err();
    // Neither their priorities, their times nor their ids are in the order of the line.
    for n in 1..30_u8 {
        let id = TaskId::from_bytes([255 - n; 16]);
        let submit = tasks.submit(in_turn(1, n.into())).id(id).priority((n % 4) as i8);
        submit.delay(ms(u64::from(n % 3) * 50)).await.unwrap();
    }
    let unique = tasks.submit(only_one(1)).delay(secs(3600)).await.unwrap().id();
    let twin = tasks.submit(only_one(2)).delay(secs(3600)).await.unwrap().id();
    tasks.shutdown().await.unwrap();
    run(&from, &["submit", "in_turn", "--args", r#"{"line":1,"n":30}"#]).ok();
    assert_mentions(run(&from, &["export", "--status", "pending"]).err, &["without --status"]);
    let running = from.raw().await.insert(leased("only_one", r#"{"n":3}"#, secs(600))).await;

    let tasks = to.start().await;
    tasks.submit(only_one(2)).delay(secs(3600)).await.unwrap();
    let imported = run_with_input(&to, &["import", "--json"], run(&from, &["export"]).ok());
    assert_mentions(&imported.err, &["it is unique"]);
    assert_eq!(imported.json()["duplicates"], 1);
    assert_eq!(tasks.get(twin).await.unwrap().unwrap().status, Status::Cancelled);
    assert_eq!(tasks.submit(only_one(1)).await.unwrap().id(), unique);
    assert_eq!(tasks.result::<OnlyOneTask>(running).await.unwrap(), 3);

    tasks.idle().await;
    assert!(to.probe.starts().is_empty(), "they wait behind the one that failed");
    assert_eq!(tasks.retry(TaskFilter::new().name("in_turn")).await.unwrap(), 1);
    to.probe.until_started(31).await;
    assert_eq!(to.probe.starts(), Vec::from_iter(0..=30));
}

on_sqlite!(bad_lines_are_told_by_number_and_the_others_go_in);
async fn bad_lines_are_told_by_number_and_the_others_go_in(backend: Backend) {
    let tasks = backend.start().await;
    let line = |more: Value| {
        let mut line = json!({ "id": TaskId::new(), "name": "double", "args": { "n": 1 } });
        line.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        line.to_string().into_bytes()
    };
    let lines = [
        ["\u{feff}".into(), line(json!({}))].concat(),
        b"  ".to_vec(),
        br#""hunter2""#.to_vec(),
        br#"{"name":"double","args":{"secret":"hunter2"}}"#.to_vec(),
        line(json!({ "staus": "success" })),
        line(json!({ "status": "done" })),
        line(json!({ "args": "hunter2" })),
        line(json!({ "due_at": "tomorrow" })),
        line(json!({ "key": "k".repeat(1025) })),
        b"{\"name\":\"\xff\"}".to_vec(),
        line(json!({ "status": "Pending", "args": { "n": 2 } })),
        line(json!({}))[..40].to_vec(),
    ];
    let ran = run_with_input(&backend, &["import"], lines.join(&b"\r\n"[..]));
    ran.fails(
        1,
        &[
            "line 3: it isn't a JSON object",
            "line 4: missing field `id`",
            "line 5: unknown field `staus`",
            "line 6: a status is",
            "line 7: its args",
            "line 8: its due_at",
            "line 9: its key",
            "line 10: it isn't UTF-8",
            "line 12: EOF",
            "9 bad lines",
        ],
    );
    assert!(!ran.err.contains("hunter2") && ran.out.starts_with("Added 2 tasks"), "{ran:?}");
    until("both have run", async || backend.probe.sorted_starts() == [1, 2]).await;

    run_with_input(&backend, &["import"], b"\xff\xfe{\0").fails(1, &["UTF-16"]);
    run_with_input(&backend, &["import"], "a,b\n".repeat(9999)).fails(1, &["stopped at line 100"]);
    run(&backend, &["import", "missing.jsonl"]).fails(1, &["can't read missing.jsonl"]);
    tasks.pause("double").await.unwrap();
    assert_mentions(run(&backend, &["export"]).err, &["nodes are live", "run: pause double"]);
}

on_sqlite!(an_export_unpacks_only_a_little_at_a_time);
async fn an_export_unpacks_only_a_little_at_a_time(backend: Backend) {
    let packed =
        zstd::bulk::compress(format!(r#"{{"a":"{}"}}"#, "x".repeat(3 << 20)).as_bytes(), 1);
    let packed = packed.unwrap();
    backend.raw().await.insert_all((0..9).map(|_| pending("a", &packed))).await;
    let (mut export, mut sizes) = (admin(&backend).await.export(TaskFilter::new()), Vec::new());
    while let Some(batch) = export.next_batch().await.unwrap() {
        sizes.push(batch.len());
    }
    assert_eq!(sizes, [2, 2, 2, 2, 1]);
}
