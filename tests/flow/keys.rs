//! `unique` and `ordered`.

use durable_tasks::store::{Prune, Timestamp, Write};
use durable_tasks::{AlertKind, Durability, Error, Placement, Status, TaskError, TaskFilter};
use support::inbox::Inbox;
use support::{Backend, assert_mentions, on_each_store, secs};

use crate::tasks::{Act, daily, lenient, once, step};
use crate::{Site, all_succeed, workers};

fn k() -> String {
    "k".to_owned()
}

on_each_store!(racing_submits_of_a_unique_key_all_get_one_task);
async fn racing_submits_of_a_unique_key_all_get_one_task(backend: Backend) {
    let site = Site::new(backend).await;
    let _node = site.fleet.start(&workers(8)).await;
    let mut submitters = tokio::task::JoinSet::new();
    for builder in [
        site.builder().submit_only(),
        site.builder(),
        site.builder().durability(Durability::OnOverflow),
    ] {
        let tasks = builder.start().await.unwrap();
        submitters.spawn(async move {
            tasks.submit_all((0..600).map(|n| once((n % 20).to_string(), 0, Act::Gate))).await
        });
    }
    let handles =
        Vec::from_iter(submitters.join_all().await.into_iter().flatten().map(Result::unwrap));
    assert_eq!(handles.iter().filter(|it| it.placement() != Placement::Duplicate).count(), 20);
    assert!(handles.iter().enumerate().all(|(n, it)| it.id() == handles[n % 20].id()));
    site.stage.open_gate(0);
    all_succeed(&handles[..620]).await;
    assert_eq!(site.runs().len(), 20);
}

on_each_store!(a_unique_key_is_free_once_its_task_has_ended_in_any_way);
async fn a_unique_key_is_free_once_its_task_has_ended_in_any_way(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(1, &workers(8)).await;
    let submit = async |n, act| {
        let handle = site.submit(once(k(), n, act)).await;
        assert_eq!(handle.placement(), Placement::Stored, "task {n}");
        handle
    };
    assert_eq!(submit(0, Act::FailFirst(1)).await.result().await, Ok(0));
    let failed = submit(1, Act::Fail).await;
    failed.result().await.unwrap_err();
    assert_mentions(submit(2, Act::Panic).await.result().await.unwrap_err(), &["panicked"]);

    let waiting = site.tasks.submit(once(k(), 3, Act::Pass)).delay(secs(600)).await.unwrap();
    let refusal = site.tasks.retry(failed.id()).await;
    assert!(
        matches!(refusal, Err(Error::KeyTaken { other, .. }) if other == waiting.id()),
        "{refusal:?}"
    );
    site.tasks.cancel(waiting.id()).await.unwrap();

    let running = submit(4, Act::Gate).await;
    site.until_runs(9).await;
    site.tasks.cancel(running.id()).await.unwrap();
    assert_eq!(running.result().await, Err(TaskError::Cancelled));

    let killed = submit(5, Act::Gate).await;
    site.until_runs(10).await;
    site.replace_the_busy_one(&mut nodes, &workers(8)).await;
    assert_eq!(site.submit(once(k(), 99, Act::Pass)).await.id(), killed.id());
    site.stage.open_gate(5);
    assert_eq!(killed.result().await, Ok(5));

    let deleted = site.tasks.submit(once(k(), 6, Act::Pass)).delay(secs(600)).await.unwrap();
    site.tasks.delete(deleted.id()).await.unwrap();
    assert_eq!(submit(7, Act::Pass).await.result().await, Ok(7));
    assert_eq!(site.most_at_once()["k"], 1);
}

on_each_store!(a_timed_unique_key_outlasts_success_and_pruning);
async fn a_timed_unique_key_outlasts_success_and_pruning(backend: Backend) {
    let site = Site::new(backend).await;
    let _node = site.fleet.start(&workers(2)).await;
    let first = site.submit(daily(k(), 1, Act::Pass)).await;
    first.result().await.unwrap();
    assert_eq!(site.submit(daily(k(), 2, Act::Pass)).await.result().await, Ok(1));

    let prune = Prune { before: Timestamp::MAX, limit: 9, max_bytes: usize::MAX };
    site.backend.raw().await.write(Write::Prune(prune)).await;
    let late = site.submit(daily(k(), 3, Act::Pass)).await;
    assert_eq!((late.placement(), late.id()), (Placement::Duplicate, first.id()));
    assert_eq!(late.result().await, Err(TaskError::NotFound(first.id())));
    assert_eq!(site.submit(daily("K".into(), 4, Act::Pass)).await.result().await, Ok(4));
}

on_each_store!(order_and_uniqueness_hold_while_nodes_are_killed);
async fn order_and_uniqueness_hold_while_nodes_are_killed(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(3, &workers(4)).await;
    let act = |n| if n % 7 == 3 { Act::FailFirst(1) } else { Act::Sleep(15) };
    let line = (0..25).flat_map(|n| (0..6).map(move |key| step(format!("line {key}"), n, act(n))));
    let mut handles = site.submit_all(line).await;
    for round in 1..=3 {
        site.until_runs(round * 30).await;
        let keys = (0..12).map(|key| once(format!("unique {}", key % 4), 0, Act::Sleep(200)));
        handles.extend(site.submit_all(keys).await);
        site.replace_the_busy_one(&mut nodes, &workers(4)).await;
    }
    all_succeed(&handles).await;
    for key in 0..6 {
        let mut numbers = site.numbers_of(&format!("line {key}"));
        numbers.dedup();
        assert_eq!(numbers, Vec::from_iter(0..25), "line {key}");
    }
    let most = site.most_at_once();
    assert!(most.len() == 10 && most.values().all(|&most| most == 1), "{most:?}");
}

on_each_store!(a_failed_task_blocks_its_key_until_someone_deals_with_it);
async fn a_failed_task_blocks_its_key_until_someone_deals_with_it(backend: Backend) {
    let (site, inbox) = (Site::new(backend).await, Inbox::default());
    let first = site.builder().workers(1).on_alert(inbox.sink()).start().await.unwrap();
    let keys = ["retried", "cancelled", "deleted"];
    let failed = site.submit_all(keys.map(|key| step(key.into(), 0, Act::FailFirst(3)))).await;
    let behind = site.submit_all(keys.map(|key| step(key.into(), 1, Act::Pass))).await;
    let passing = [(0, Act::Fail), (1, Act::Pass)].map(|(n, act)| lenient(k(), n, act));
    site.submit_all(passing).await[1].result().await.unwrap();
    for handle in &failed {
        handle.result().await.unwrap_err();
    }
    // Those that wait hold no worker, and don't keep a node from being idle.
    first.idle().await;
    first.shutdown().await.unwrap();
    let alerts = inbox.of(AlertKind::KeysBlocked);
    assert_eq!(alerts.iter().map(|alert| alert.count).sum::<u64>(), 3);
    assert_mentions(&alerts[0], &["\"step\"", "retry, cancel or delete"]);

    let _node = site.fleet.start(&workers(4)).await;
    site.let_others_pass().await;
    for (key, handle) in keys.iter().zip(&behind) {
        assert_eq!(site.numbers_of(key), [0, 0, 0]);
        assert!(site.record(handle.id()).await.is_blocked);
    }
    let admin = site.admin().await;
    admin.retry(failed[0].id()).await.unwrap();
    admin.cancel(failed[1].id()).await.unwrap();
    admin.delete(TaskFilter::new().key("deleted").status(Status::Failed)).await.unwrap();
    all_succeed(&behind).await;
    assert_eq!(site.numbers_of("retried"), [0, 0, 0, 0, 1]);
    assert_eq!(site.numbers_of("k"), [0, 0, 0, 1]);
}

on_each_store!(neither_a_priority_nor_a_delay_changes_the_order_of_a_key);
async fn neither_a_priority_nor_a_delay_changes_the_order_of_a_key(backend: Backend) {
    let site = Site::new(backend).await;
    let _node = site.fleet.start(&workers(4)).await;
    site.tasks.submit(step(k(), 0, Act::Pass)).delay(support::ms(400)).priority(-9).await.unwrap();
    let second = site.tasks.submit(step(k(), 1, Act::Pass)).priority(9).await.unwrap();
    second.result().await.unwrap();
    assert_eq!(site.numbers(), [0, 1]);
}

on_each_store!(thousands_of_keys_are_taken_in_one_go);
async fn thousands_of_keys_are_taken_in_one_go(backend: Backend) {
    let site = Site::new(backend).await;
    let unique = site.submit_all((0..2500).map(|n| daily((n / 2).to_string(), n, Act::Pass))).await;
    assert_eq!(unique.iter().filter(|it| it.placement() == Placement::Duplicate).count(), 1250);
    site.submit_all((0..2500).map(|n| step((n / 2).to_string(), n, Act::Pass))).await;
    assert_eq!(site.tasks.cancel(TaskFilter::new().name("step")).await.unwrap(), 2500);
    let survey = site.backend.raw().await.store.survey().await.unwrap();
    assert_eq!(Vec::from_iter(survey.lanes.iter().map(|it| &*it.lane.name)), ["daily"]);
}
