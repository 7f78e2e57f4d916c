//! The table as an interface, from each database's own shell.

use durable_tasks::{Status, durable_task};
use support::probe::{DoubleTask, double};
use support::{Backend, Probe, assert_mentions, on_each_table, secs};

fn insert(backend: &Backend, payload: &str) {
    let sql =
        format!("INSERT INTO durable_tasks (task_class, task_data) VALUES ('double', '{payload}')");
    backend.shell(&sql).unwrap();
}

on_each_table!(an_insert_submits_a_task_and_broken_json_fails_alone);
async fn an_insert_submits_a_task_and_broken_json_fails_alone(backend: Backend) {
    let tasks = backend.start().await;
    for payload in ["{\"n\": 1}", "{\"n\": 2", "", "{n: 3}", "\r\n{\"n\": 4, \"é\": \"𝄞\"}\r\n"]
    {
        insert(&backend, payload);
    }
    tasks.idle().await;
    backend.raw().await.until_count(Status::Failed, 3).await;
    backend.probe.until_started(2).await;
    assert_eq!(backend.probe.sorted_starts(), [1, 4]);

    let broken = "FROM durable_tasks WHERE task_data = '{\"n\": 2'";
    let row = backend.shell(&format!("SELECT status, retry_count, last_error {broken}")).unwrap();
    assert_mentions(row, &["failed|1|", "not valid JSON at line 1, column 7", "repair it"]);
    let id = backend.shell(&format!("SELECT id {broken}")).unwrap();
    let repair = "UPDATE durable_tasks SET task_data = '{\"n\": 2}', status = 'pending'";
    backend.shell(&format!("{repair} WHERE id = '{id}'")).unwrap();
    assert_eq!(tasks.result::<DoubleTask>(id.parse().unwrap()).await, Ok(4));
}

#[durable_task(max_attempts = 1)]
async fn fails_at_first(#[state] probe: Probe) -> Result<(), &'static str> {
    if probe.note_start(0) == 1 { Err("first") } else { Ok(()) }
}

on_each_table!(an_update_runs_a_failed_task_again);
async fn an_update_runs_a_failed_task_again(backend: Backend) {
    let tasks = backend.start().await;
    let handle = tasks.submit(fails_at_first()).await.unwrap();
    handle.result().await.unwrap_err();
    backend.shell("UPDATE durable_tasks SET status = 'pending' WHERE status = 'failed'").unwrap();
    assert_eq!(tasks.result::<FailsAtFirstTask>(handle.id()).await, Ok(()));
    assert_eq!(tasks.get(handle.id()).await.unwrap().unwrap().attempts, 2);
}

on_each_table!(the_statements_in_the_docs_work);
async fn the_statements_in_the_docs_work(backend: Backend) {
    let tasks = backend.start_submit_only().await;
    let (_, rest) = include_str!("../../docs/table.md").split_once("```sql").unwrap();
    backend.shell(rest.split_once("```").unwrap().0).unwrap();
    assert_eq!(tasks.stats().await.unwrap().by_name["send_receipt"][&Status::Pending], 1);
}

// The servers of these tests are eight hours ahead of UTC.
on_each_table!(a_row_reads_as_json_and_times);
async fn a_row_reads_as_json_and_times(backend: Backend) {
    backend.start_submit_only().await.submit(double(3)).delay(secs(90)).await.unwrap();
    let (n, since, now) = match &backend.url[..2] {
        "sq" => ("task_data ->> 'n'", "unixepoch(@) - unixepoch(create_time)", "'now'"),
        "po" => ("task_data::json ->> 'n'", "extract(epoch FROM @ - create_time)::int", "now()"),
        _ => (
            "JSON_VALUE(task_data, '$.n')",
            "TIMESTAMPDIFF(SECOND, create_time, @)",
            "UTC_TIMESTAMP(3)",
        ),
    };
    let [wait, age] = ["next_retry_time", now].map(|time| since.replace('@', time));
    let select = format!(
        "SELECT task_class, {n}, status, retry_count, create_time FROM durable_tasks
         WHERE {wait} BETWEEN 90 AND 91 AND {age} BETWEEN 0 AND 60"
    );
    let row = backend.shell(&select).unwrap();
    let time = row.strip_prefix("double|3|pending|0|").expect(&row);
    assert_eq!(time[..19].replace(|it: char| it.is_ascii_digit(), "0"), "0000-00-00 00:00:00");
}

on_each_table!(a_row_that_could_never_run_is_refused);
async fn a_row_that_could_never_run_is_refused(backend: Backend) {
    let tasks = backend.start_submit_only().await;
    for (column, value, complaint) in [
        ("status", "'Pending'", "status is pending, running"),
        ("id", "'order-42'", "UUID"),
        ("crash_count", "256", "CHECK"),
    ] {
        let sql = format!(
            "INSERT INTO durable_tasks (task_class, task_data, {column}) VALUES ('a', '{{}}', {value})"
        );
        let said = backend.shell(&sql).unwrap_err().to_lowercase().replace("constraint", "check");
        assert_mentions(said, &[&complaint.to_lowercase()]);
    }
    assert_eq!(tasks.stats().await.unwrap().pending, 0);
}

support::on_postgres!(infinite_times_mean_now_and_never);
async fn infinite_times_mean_now_and_never() {
    let backend = Backend::postgres().in_own_database();
    let tasks = backend.start().await;
    let sql = r#"INSERT INTO durable_tasks (task_class, task_data, next_retry_time)
                 VALUES ('double', '{"n":1}', '-infinity'), ('double', '{"n":2}', 'infinity')"#;
    backend.shell(sql).unwrap();
    tasks.idle().await;
    assert_eq!((backend.probe.starts(), tasks.stats().await.unwrap().pending), (vec![1], 1));
}
