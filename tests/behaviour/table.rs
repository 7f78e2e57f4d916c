//! What is particular to SQLite's table. `tests/sql` has what the SQL stores share.

use durable_tasks::TaskId;
use support::probe::double;
use support::{Backend, assert_mentions, on_sqlite, secs};

on_sqlite!(a_row_reads_as_text_json_and_times);
async fn a_row_reads_as_text_json_and_times(backend: Backend) {
    backend.start().await.submit(double(3)).delay(secs(90)).await.unwrap();
    let select =
        "SELECT format('%s %s %s %d %d %d', task_class, task_data ->> 'n', status, retry_count,
                      unixepoch(next_retry_time) - unixepoch(create_time) BETWEEN 90 AND 91,
                      unixepoch() - unixepoch(create_time) BETWEEN 0 AND 60)
                  FROM durable_tasks WHERE typeof(task_data) = 'text'";
    let row: String = backend.sql().query_row(select, [], |row| row.get(0)).unwrap();
    assert_eq!(row, "double 3 pending 0 1 1");
}

on_sqlite!(a_row_that_could_never_run_is_refused_or_failed);
async fn a_row_that_could_never_run_is_refused_or_failed(backend: Backend) {
    let tasks = backend.start().await;
    let insert = |column: &str, value: &str| {
        let sql = format!(
            r#"INSERT INTO durable_tasks (task_class, task_data, {column}) VALUES ('double', '{{"n":1}}', ?1)"#
        );
        backend.sql().execute(&sql, [value])
    };
    assert_mentions(insert("status", "Pending").unwrap_err(), &["status is pending, running"]);
    assert_mentions(
        insert("next_retry_time", "2030-01-01T10:00:00Z").unwrap_err(),
        &["YYYY-MM-DD HH:MM:SS"],
    );
    assert_mentions(
        insert("id", &TaskId::new().to_string().to_uppercase()).unwrap_err(),
        &["lowercase UUID"],
    );
    insert("id", "zzzzzzzz-zzzz-zzzz-zzzz-zzzzzzzzzzzz").unwrap();
    insert("next_retry_time", "2020-01-01 10:00").unwrap();

    tasks.idle().await;
    let stats = tasks.stats().await.unwrap();
    assert_eq!((stats.failed, stats.success, backend.probe.starts()), (1, 1, vec![1]));
}
