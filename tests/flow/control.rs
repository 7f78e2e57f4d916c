//! Listing, retrying, hurrying, cancelling, deleting and pausing.

use std::collections::BTreeSet;

use durable_tasks::admin::Admin;
use durable_tasks::store::{Insert, Set, State, When, Write};
use durable_tasks::{
    Context, Durability, Error, Placement, Status, TaskError, TaskFilter, TaskId, durable_task,
};
use support::backend::pending;
use support::fleet::{NodeSettings, Order, Work};
use support::{Backend, Probe, assert_mentions, ms, on_each_store, on_sqlite, secs, until};

use crate::tasks::{Act, other, plain, step};
use crate::{Site, all_succeed, workers};

fn k() -> String {
    "k".to_owned()
}

fn all() -> TaskFilter {
    TaskFilter::new()
}

async fn every_id(admin: &Admin, mut filter: TaskFilter) -> Vec<TaskId> {
    let mut ids = Vec::new();
    loop {
        let page = admin.list(filter.clone().limit(7)).await.unwrap();
        assert!(page.tasks.len() <= 7);
        ids.extend(page.tasks.iter().map(|task| task.id));
        let Some(next) = page.next else { return ids };
        filter = filter.after(next);
    }
}

on_each_store!(a_list_gives_each_match_once_in_pages);
async fn a_list_gives_each_match_once_in_pages(backend: Backend) {
    let site = Site::new(backend).await;
    let statuses = [Status::Pending, Status::Failed, Status::Success];
    let task = |n: usize| Insert {
        key: Some(format!("it's {}%", n % 5)),
        state: State { status: statuses[n % 3], ..State::default() },
        ..pending(["a", "b"][n % 2], format!("[{n}]"))
    };
    let raw = site.backend.raw().await;
    let ids = raw.insert_all((0..90).map(task)).await;
    raw.insert(pending("durable_tasks.dead_letter_to_publish", "0")).await;
    let admin = site.admin().await;
    type Matches = fn(usize) -> bool;
    let cases: [(_, Matches); 7] = [
        (all(), |_| true),
        (all().name(" a\r\n"), |n| n % 2 == 0),
        (all().status(Status::Failed), |n| n % 3 == 1),
        (all().key("it's 4%"), |n| n % 5 == 4),
        (all().key("it's 0%").name("a").status(Status::Pending), |n| n % 30 == 0),
        (all().key("it's %"), |_| false),
        (all().name("a\0"), |_| false),
    ];
    for (filter, matches) in cases {
        let mut found = every_id(&admin, filter.clone()).await;
        found.sort();
        let expected = BTreeSet::from_iter((0..90).filter(|&n| matches(n)).map(|n| ids[n]));
        assert_eq!(found, Vec::from_iter(expected), "{filter:?}");
    }
    let oldest = site.tasks.list(all().key("it's 1%").limit(2)).await.unwrap().tasks;
    assert_eq!([&oldest[0].payload, &oldest[1].payload], [b"[1]", b"[6]"]);
}

on_each_store!(changes_by_filter_reach_every_match_and_no_other);
async fn changes_by_filter_reach_every_match_and_no_other(backend: Backend) {
    let site = Site::new(backend).await;
    let (raw, admin) = (site.backend.raw().await, site.admin().await);
    // These fail again as soon as they are retried.
    let failed = State { status: Status::Failed, failures: 3, ..State::default() };
    let insert = |name| Insert {
        state: failed.clone(),
        ..pending(name, r#"{"key":"k","n":0,"act":"Fail"}"#)
    };
    raw.insert_all((0..1200).map(|_| insert("plain")).chain([insert("other")])).await;
    let _node = site.fleet.start(&workers(64)).await;
    assert_eq!(admin.retry(all().name("plain")).await.unwrap(), 1200);
    site.until_runs(1200).await;
    raw.until_count(Status::Failed, 1201).await;
    assert_eq!(site.runs().len(), 1200);

    assert_eq!(site.tasks.delete(all().name("plain").limit(700)).await.unwrap(), 700);
    assert_eq!(admin.cancel(all().name("plain").status(Status::Failed)).await.unwrap(), 500);
    let stats = admin.stats().await.unwrap();
    assert_eq!((stats.failed, stats.cancelled), (1, 500));

    let later = |key: &str| site.tasks.submit(other(key.into(), 1, Act::Pass)).delay(secs(3600));
    let handles = [later("a").await.unwrap(), later("a").await.unwrap(), later("b").await.unwrap()];
    assert_eq!(admin.run_now(all().key("a")).await.unwrap(), 2);
    all_succeed(&handles[..2]).await;
    assert_eq!(site.record(handles[2].id()).await.status, Status::Pending);
    assert_eq!(admin.delete(all()).await.unwrap(), 504);
    admin.close().await;
}

on_sqlite!(run_now_reaches_a_task_that_a_node_has_prepared_since_it_began);
async fn run_now_reaches_a_task_that_a_node_has_prepared_since_it_began(backend: Backend) {
    let site = Site::new(backend).await;
    let (raw, admin) = (site.backend.raw().await, site.admin().await);
    let state = State { unprepared: true, ..State::default() };
    let id = raw.insert(Insert { state, due: When::After(secs(3600)), ..pending("a", "{}") }).await;
    let record = raw.record(id).await;
    tokio::time::sleep(ms(5)).await;
    raw.write(Write::Set(Set::new((&record).into(), State::default()))).await;
    let all = TaskFilter::new().as_of(record.created_at.into());
    assert_eq!(admin.run_now(all).await.unwrap(), 1);
}

on_each_store!(a_change_by_id_says_why_it_doesnt_apply);
async fn a_change_by_id_says_why_it_doesnt_apply(backend: Backend) {
    let site = Site::new(backend).await;
    let (_node, admin) = (site.fleet.start(&workers(2)).await, site.admin().await);
    let (done, running) =
        (site.submit(plain(k(), 0, Act::Pass)).await, site.submit(plain(k(), 1, Act::Gate)).await);
    done.result().await.unwrap();
    site.until_runs(2).await;
    assert_mentions(
        admin.cancel(done.id()).await.unwrap_err(),
        &["is success", "can be cancelled"],
    );
    assert_mentions(
        admin.run_now(running.id()).await.unwrap_err(),
        &["is running", "only a pending"],
    );
    assert_mentions(admin.delete(running.id()).await.unwrap_err(), &["cancel it before"]);
    admin.delete(done.id()).await.unwrap();
    assert!(matches!(admin.delete(done.id()).await, Err(Error::NotFound(_))));
    assert_eq!(admin.get(done.id()).await.unwrap(), None);
}

on_sqlite!(an_admin_creates_no_store);
async fn an_admin_creates_no_store(backend: Backend) {
    Admin::open(&backend.url).await.unwrap_err();
    assert!(!backend.sqlite_path().exists());
}

on_each_store!(a_cancel_stops_a_run_on_another_node_before_its_key_moves_on);
async fn a_cancel_stops_a_run_on_another_node_before_its_key_moves_on(backend: Backend) {
    let site = Site::new(backend).await;
    // With so long a lease, a node that heard of it only as that ran out would fail the test.
    let _nodes = site.nodes(2, &NodeSettings { lease: Some(secs(3600)), ..workers(2) }).await;
    let line = site.submit_all([step(k(), 0, Act::Gate), step(k(), 1, Act::Pass)]).await;
    site.until_runs(1).await;
    let admin = site.admin().await;
    admin.cancel(line[0].id()).await.unwrap();
    assert_eq!(
        [line[0].result().await, line[1].result().await],
        [Err(TaskError::Cancelled), Ok(1)]
    );
    admin.cancel(line[0].id()).await.unwrap();
    assert_eq!((site.most_at_once()["k"], site.record(line[0].id()).await.attempts), (1, 0));

    let line = site
        .submit_all((2..900).map(|n| step(k(), n, if n == 2 { Act::Gate } else { Act::Pass })))
        .await;
    site.until_runs(3).await;
    assert_eq!(admin.cancel(all().name("step")).await.unwrap(), 898);
    assert_eq!(line[0].result().await, Err(TaskError::Cancelled));
    assert_eq!(site.numbers(), [0, 1, 2]);
}

on_each_store!(a_cancel_stands_if_the_run_ends_first_or_its_node_dies);
async fn a_cancel_stands_if_the_run_ends_first_or_its_node_dies(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(1, &workers(2)).await;
    let raw = site.backend.raw().await;
    for n in 0..2 {
        let handle = site.submit(step(k(), n, Act::Gate)).await;
        site.until_runs(n as usize + 1).await;
        let (id, token, tasks) =
            (handle.id(), raw.record(handle.id()).await.token, site.tasks.clone());
        if n == 1 {
            site.kill(nodes.remove(0));
        }
        tokio::spawn(async move { tasks.cancel(id).await });
        until("the cancel is stored", async || raw.record(id).await.token != token).await;
        site.stage.open_gate(n);
        if n == 1 {
            nodes.push(site.fleet.start(&workers(2)).await);
        }
        assert_eq!(handle.result().await, Err(TaskError::Cancelled));
    }
    site.submit(step(k(), 2, Act::Pass)).await.result().await.unwrap();
    assert_eq!(site.numbers(), [0, 1, 2]);
}

#[durable_task(unique)]
fn stubborn(#[key] n: u64, #[state] probe: Probe, #[context] context: Context) {
    probe.note_start(n);
    while !context.is_cancelled() {
        std::thread::sleep(ms(2));
    }
    probe.note_start(n);
    probe.block_at_gate(n);
}

on_sqlite!(a_cancelled_plain_function_keeps_its_key_and_its_lease_until_it_returns);
async fn a_cancelled_plain_function_keeps_its_key_and_its_lease_until_it_returns(backend: Backend) {
    let site = Site::new(backend).await;
    let (tasks, probe) = (site.builder().start().await.unwrap(), &site.backend.probe);
    let _other = site.builder().start().await.unwrap();
    let handle = tasks.submit(stubborn(0)).await.unwrap();
    probe.until_started(1).await;
    site.tasks.cancel(handle.id()).await.unwrap();
    assert_eq!((probe.starts().len(), site.record(handle.id()).await.status), (2, Status::Running));
    assert_eq!(tasks.submit(stubborn(0)).await.unwrap().placement(), Placement::Duplicate);
    probe.open_gate();
    assert_eq!(handle.result().await, Err(TaskError::Cancelled));
}

on_sqlite!(a_node_cancels_what_runs_or_waits_in_its_own_pool);
async fn a_node_cancels_what_runs_or_waits_in_its_own_pool(backend: Backend) {
    let site = Site::new(backend).await;
    for durability in [Durability::Always, Durability::OnOverflow] {
        let builder = site.builder().workers(1).queue_capacity(5).durability(durability);
        let (tasks, runs) = (builder.start().await.unwrap(), site.runs().len());
        let handles = tasks.submit_all((0..3).map(|n| plain(k(), n, Act::Gate))).await;
        let handles = Vec::from_iter(handles.into_iter().map(Result::unwrap));
        site.until_runs(runs + 1).await;
        tasks.cancel(handles[1].id()).await.unwrap();
        assert_eq!(site.record(handles[1].id()).await.status, Status::Cancelled);
        assert_eq!(tasks.cancel(all().key("k")).await.unwrap(), 2);
        for handle in handles {
            assert_eq!(handle.result().await, Err(TaskError::Cancelled));
        }
        tasks.shutdown().await.unwrap();
    }
}

on_each_store!(a_pause_holds_on_every_node_and_through_restarts);
async fn a_pause_holds_on_every_node_and_through_restarts(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(1, &NodeSettings { queue_capacity: Some(9), ..workers(1) }).await;
    site.submit(other(k(), 0, Act::Gate)).await;
    site.until_runs(1).await;
    let queued = site.submit(plain(k(), 1, Act::Pass)).await;
    site.until_status(queued.id(), Status::Running).await;

    let admin = site.admin().await;
    site.tasks.pause(" work\n").await.unwrap();
    admin.pause("old_plain").await.unwrap();
    assert_eq!(admin.paused().await.unwrap(), ["old_plain", "work"]);
    site.until_status(queued.id(), Status::Pending).await;
    site.stage.open_gate(0);
    nodes.push(site.fleet.start(&workers(2)).await);
    for node in &mut nodes {
        node.carry_out(Order::submit(Work::Sleep(ms(1)), 3)).await;
        node.carry_out(Order::Idle).await;
    }
    assert_eq!((site.fleet.ledger().runs(), site.numbers()), (0, vec![0]));

    site.tasks.resume("work").await.unwrap();
    site.fleet.until_runs(6).await;
    admin.resume("old_plain").await.unwrap();
    assert_eq!(queued.result().await, Ok(1));
    assert_eq!(site.tasks.paused().await.unwrap(), [""; 0]);
    assert!(matches!(admin.pause(" ").await, Err(Error::Invalid(_))));
}

#[durable_task]
async fn bulky(_text: String) {}

on_sqlite!(a_page_ends_early_when_its_payloads_are_large);
async fn a_page_ends_early_when_its_payloads_are_large(backend: Backend) {
    let site = Site::new(backend).await;
    let handles = site.submit_all((0..7).map(|_| bulky("x".repeat(7_000_000)))).await;
    assert_eq!(site.tasks.list(all()).await.unwrap().tasks.len(), 5);
    assert_eq!(
        every_id(&site.admin().await, all()).await,
        Vec::from_iter(handles.iter().map(|it| it.id()))
    );
}
