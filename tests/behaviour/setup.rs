//! Bad settings and bad URLs, and URLs as people really type them.

use std::time::Duration;

use durable_tasks::{Builder, Runtime};
use support::probe::double;
use support::{Backend, assert_mentions, ms, on_sqlite};

async fn refusal(builder: Builder) -> String {
    let shown = format!("{builder:?}");
    let error = builder.start().await.unwrap_err();
    assert!(!format!("{shown} {error} {error:?}").contains("hunter2"), "{error:?}");
    error.to_string()
}

on_sqlite!(each_bad_setting_is_named_and_creates_nothing);
async fn each_bad_setting_is_named_and_creates_nothing(backend: Backend) {
    let base = || backend.builder();
    for (builder, parts) in [
        (base().workers(0), ["workers is 0", "submit_only"]),
        (base().replay_below(0), ["replay_below", "at least 1"]),
        (base().lease(ms(1)), ["lease", "100 ms"]),
        (base().store_timeout(Duration::ZERO), ["store_timeout", "1 ms"]),
        (base().max_payload(usize::MAX), ["max_payload", "256 MiB"]),
        (base().namespace(""), ["namespace", "1 to 128"]),
        (base().namespace("shop\r\n"), ["namespace", "control character"]),
        (base().store(&backend.url), ["tasks.db is given twice", "another store"]),
        (backend.builder_without_store(), ["no store", ".store("]),
    ] {
        assert_mentions(refusal(builder).await, &parts);
    }
    assert!(!backend.sqlite_path().exists());
}

on_sqlite!(the_largest_settings_mean_no_limit);
async fn the_largest_settings_mean_no_limit(backend: Backend) {
    let builder = backend.builder().workers(usize::MAX).queue_capacity(usize::MAX);
    let builder =
        builder.lease(Duration::MAX).store_timeout(Duration::MAX).shutdown_timeout(Duration::MAX);
    let tasks = builder.keep_finished(Duration::MAX, u64::MAX).start().await.unwrap();
    assert_eq!(tasks.submit(double(1)).delay(ms(1)).await.unwrap().result().await, Ok(2));
    tasks.shutdown().await.unwrap();
}

on_sqlite!(a_missing_state_names_file_line_and_type_unless_the_node_only_submits);
async fn a_missing_state_names_file_line_and_type_unless_the_node_only_submits(backend: Backend) {
    let source = include_str!("../support/probe.rs");
    let line = source.lines().position(|line| line.contains("async fn double")).unwrap() + 1;
    let message = refusal(Runtime::builder().store(&backend.url)).await;
    assert_mentions(
        message,
        &[&format!("`double` at tests/support/probe.rs:{line} "), "Probe`", ".state("],
    );

    let tasks = Runtime::builder().store(&backend.url).submit_only().start().await.unwrap();
    tasks.submit(double(1)).await.unwrap();
}

on_sqlite!(a_bad_url_is_explained_without_its_password);
async fn a_bad_url_is_explained_without_its_password(backend: Backend) {
    for (url, part) in [
        ("", "doesn't start with a scheme"),
        ("tasks.db", "sqlite://tasks.db"),
        ("user:hunter2@127.0.0.1", "doesn't start with a scheme"),
        ("mongodb://user:hunter2@127.0.0.1/db", "no store for mongodb://"),
        ("postgres://hunter2:1/x@127.0.0.1/db", "percent-encoded"),
        ("postgres://user:hunter2?x@127.0.0.1/db", "percent-encoded"),
        ("postgres://127.0.0.1/db?passwrod=hunter2", "the only options are sslmode"),
        ("postgres://user:hunter2@127.0.0.1/db?sslmode=strict", "ssl_mode"),
        ("postgres://user:hunter2@127.0.0.1/db?sslrootcert=/no/such/file", "sslrootcert"),
        ("mysql://hunter2:1#x@127.0.0.1/db", "percent-encoded"),
        ("mysql://user:hunter2@127.0.0.1/db?useSSL=true", "the only options are ssl-mode"),
        ("redis://:hunter2@127.0.0.1:1,127.0.0.1:2", "redis+cluster://"),
        ("redis+cluster://:hunter2@127.0.0.1:1/3", "only the database 0"),
        ("redis+sentinel://:hunter2@127.0.0.1:1", "names no primary"),
        ("sqlite://", "no usable path"),
        ("sqlite://tasks.db?key=hunter2", "takes no options"),
        ("redis://", "malformed"),
        ("redis://:hunter2@127.0.0.1:99999", "invalid port"),
        ("redis://:hunter2@127.0.0.1/one", "database number"),
        ("redis://:hunter2/x@127.0.0.1", "percent-encoded"),
        ("redis://hunter2:1/x@127.0.0.1", "percent-encoded"),
        ("redis://hunter2:1#x@127.0.0.1", "percent-encoded"),
        ("redis://127.0.0.1?password=hunter2", "only options"),
        ("rediss://:hunter2@127.0.0.1?cacert=/no/such/file", "cacert"),
    ] {
        assert_mentions(refusal(backend.builder_without_store().store(url)).await, &[part]);
    }
}

on_sqlite!(a_bad_sqlite_path_is_explained_and_left_as_it_was);
async fn a_bad_sqlite_path_is_explained_and_left_as_it_was(backend: Backend) {
    let folder = backend.folder.path();
    let notes = "These are notes, and not a database.\n".repeat(50);
    std::fs::write(folder.join("notes.txt"), &notes).unwrap();
    for (path, parts) in [
        ("missing/tasks.db", ["missing doesn't exist", "create it"]),
        ("notes.txt", ["notes.txt", "not a database"]),
        ("", ["is a folder", "file name"]),
    ] {
        let url = format!("sqlite://{}", folder.join(path).display());
        assert_mentions(refusal(backend.builder_without_store().store(url)).await, &parts);
    }
    assert_eq!(std::fs::read_to_string(folder.join("notes.txt")).unwrap(), notes);
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 1);
}

on_sqlite!(a_url_works_however_it_is_spaced_cased_or_escaped);
async fn a_url_works_however_it_is_spaced_cased_or_escaped(backend: Backend) {
    let folder = backend.folder.path().display();
    let urls = [
        format!("sqlite://{folder}/my tâsks.db"),
        format!(" SQLite://{folder}/my%20t%C3%A2sks.db\r\n"),
        format!("sqlite:{folder}/my tâsks.db?mode=rwc"),
    ];
    for (stored, url) in (1..).zip(urls) {
        let tasks = Runtime::builder().store(url).submit_only().start().await.unwrap();
        tasks.submit(double(1)).await.unwrap();
        assert_eq!(tasks.stats().await.unwrap().pending, stored);
    }
    for url in ["sqlite::memory:", "sqlite://:memory:"] {
        let tasks = backend.builder_without_store().store(url).start().await.unwrap();
        assert_eq!(tasks.submit(double(1)).delay(ms(1)).await.unwrap().result().await, Ok(2));
        assert_eq!(tasks.stats().await.unwrap().success, 1);
    }
}
