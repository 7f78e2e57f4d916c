//! A full pool: rejection, the three decisions, and replay.

use std::sync::{Arc, Mutex};

use durable_tasks::{Builder, Context, Decision, Placement, Status, SubmitErrorKind, durable_task};
use support::backend::pending;
use support::probe::{DoubleTask, GatedTask, double, gated, numbered};
use support::{Backend, Probe, ms, on_each_store, on_sqlite, until};

use crate::{record, until_status};

fn one_and_one(backend: &Backend) -> Builder {
    backend.builder().workers(1).queue_capacity(1)
}

on_each_store!(the_third_of_five_is_the_first_rejected_and_all_five_run_in_order);
async fn the_third_of_five_is_the_first_rejected_and_all_five_run_in_order(backend: Backend) {
    let rejected = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&rejected);
    let builder = one_and_one(&backend).on_rejected(move |task| {
        assert!(task.downcast_ref::<DoubleTask>().is_none());
        let n = task.downcast_ref::<GatedTask>().unwrap().n;
        assert_eq!((task.name(), task.key()), ("gated", Some(n.to_string().as_str())));
        assert_eq!(task.payload(), numbered(n));
        seen.lock().unwrap().push((n, task.id()));
        Decision::Persist
    });
    let tasks = builder.start().await.unwrap();
    let mut handles = Vec::new();
    for n in 1..=5 {
        handles.push(tasks.submit(gated(n)).await.unwrap());
    }
    use Placement::{Pool, Stored};
    assert_eq!(
        Vec::from_iter(handles.iter().map(|it| it.placement())),
        [Pool, Pool, Stored, Stored, Stored]
    );
    assert_eq!(*rejected.lock().unwrap(), [3, 4, 5].map(|n| (n, handles[n as usize - 1].id())));
    let stats = tasks.stats().await.unwrap();
    assert_eq!((stats.running, stats.pending), (2, 3));

    backend.probe.open_gate();
    for (n, handle) in (1..).zip(handles) {
        assert_eq!(handle.result().await, Ok(n));
    }
    assert_eq!(backend.probe.starts(), [1, 2, 3, 4, 5]);
}

on_each_store!(no_more_tasks_run_at_once_than_there_are_workers);
async fn no_more_tasks_run_at_once_than_there_are_workers(backend: Backend) {
    let tasks = backend.builder().workers(3).queue_capacity(4).start().await.unwrap();
    tasks.submit_all((0..20).map(gated)).await;
    backend.probe.until_started(3).await;
    backend.probe.open_gate_below(2);
    backend.probe.until_started(5).await;
    backend.raw().await.until_count(Status::Pending, 11).await;
    tokio::time::sleep(ms(300)).await;
    assert_eq!(backend.probe.sorted_starts(), [0, 1, 2, 3, 4]);
    assert_eq!(tasks.stats().await.unwrap().running, 7);
}

on_each_store!(abort_hands_the_task_back_and_stores_nothing);
async fn abort_hands_the_task_back_and_stores_nothing(backend: Backend) {
    let tasks = one_and_one(&backend).on_rejected(|_| Decision::Abort).start().await.unwrap();
    let error = tasks.submit_all((1..=3).map(gated)).await.pop().unwrap().unwrap_err();
    assert_eq!((error.kind(), error.may_have_landed()), (SubmitErrorKind::Aborted, false));
    assert_eq!(tasks.get(error.id()).await.unwrap(), None);

    backend.probe.open_gate();
    tasks.idle().await;
    assert_eq!(tasks.submit(error.into_task()).await.unwrap().result().await, Ok(3));
}

on_each_store!(wait_holds_callers_until_there_is_room_in_their_order);
async fn wait_holds_callers_until_there_is_room_in_their_order(backend: Backend) {
    let tasks = one_and_one(&backend).on_rejected(|_| Decision::Wait).start().await.unwrap();
    tasks.submit_all((1..=2).map(gated)).await;
    let (mut third, mut fourth) = (tasks.submit(gated(3)), tasks.submit(gated(4)));
    assert!(tokio::time::timeout(ms(100), &mut third).await.is_err());
    assert!(tokio::time::timeout(ms(100), &mut fourth).await.is_err());
    assert_eq!(tasks.stats().await.unwrap().pending, 0);

    backend.probe.open_gate_below(2);
    assert_eq!(third.await.unwrap().placement(), Placement::Pool);
    assert!(tokio::time::timeout(ms(100), &mut fourth).await.is_err());
    backend.probe.open_gate();
    assert_eq!(fourth.await.unwrap().result().await, Ok(4));
    assert_eq!(backend.probe.starts(), [1, 2, 3, 4]);
}

#[durable_task]
async fn count_down(
    n: u64,
    #[state] probe: Probe,
    #[context] context: Context,
) -> anyhow::Result<()> {
    probe.note_start(n);
    if n > 0 {
        let submit = context.runtime().submit(count_down(n - 1));
        if n.is_multiple_of(2) {
            tokio::spawn(submit).await??
        } else {
            submit.await?
        };
    }
    Ok(())
}

on_each_store!(a_follow_up_never_waits_for_the_worker_that_submits_it);
async fn a_follow_up_never_waits_for_the_worker_that_submits_it(backend: Backend) {
    let builder = backend.builder().workers(1).queue_capacity(0).on_rejected(|_| Decision::Wait);
    let tasks = builder.start().await.unwrap();
    tasks.submit(count_down(3)).await.unwrap();
    tasks.idle().await;
    assert_eq!(backend.probe.starts(), [3, 2, 1, 0]);
}

on_each_store!(a_panic_in_the_handler_stores_the_task);
async fn a_panic_in_the_handler_stores_the_task(backend: Backend) {
    let tasks = one_and_one(&backend).on_rejected(|_| panic!("on purpose")).start().await.unwrap();
    let handles = tasks.submit_all((1..=4).map(gated)).await;
    backend.probe.open_gate();
    for (n, handle) in (1..).zip(handles) {
        assert_eq!(handle.unwrap().result().await, Ok(n));
    }
}

on_each_store!(freed_slots_go_to_the_backlog_before_newcomers);
async fn freed_slots_go_to_the_backlog_before_newcomers(backend: Backend) {
    let tasks = one_and_one(&backend).start().await.unwrap();
    tasks.submit_all((0..50).map(gated)).await;
    backend.probe.open_gate();
    for n in 50..200 {
        tasks.submit(gated(n)).await.unwrap();
    }
    tasks.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..200));
    // A newcomer gets only a place that the backlog leaves over. Of two places that is at most one,
    // beside the backlog's last task.
    let starts = backend.probe.starts();
    assert!((0..).zip(&starts).all(|(turn, n): (u64, _)| *n <= turn + 1), "{starts:?}");
}

on_each_store!(a_long_backlog_of_one_name_doesnt_starve_another);
async fn a_long_backlog_of_one_name_doesnt_starve_another(backend: Backend) {
    let raw = backend.raw().await;
    raw.insert_all((0..300).map(|n| pending("double", numbered(n)))).await;
    raw.insert_all((1000..1005).map(|n| pending("gated", numbered(n)))).await;
    backend.probe.open_gate();
    one_and_one(&backend).start().await.unwrap().idle().await;
    let last_gated = backend.probe.starts().iter().position(|&n| n == 1004).unwrap();
    assert!(last_gated < 20, "it started as number {last_gated}");
}

on_each_store!(replay_below_holds_the_backlog_until_the_queue_is_short);
async fn replay_below_holds_the_backlog_until_the_queue_is_short(backend: Backend) {
    let builder = backend.builder().workers(1).queue_capacity(4).replay_below(2);
    let tasks = builder.start().await.unwrap();
    let stored = tasks.submit_all((0..6).map(gated)).await.pop().unwrap().unwrap().id();
    backend.probe.open_gate_below(2);
    backend.probe.until_started(3).await;
    // There is room for two, but two still wait.
    tokio::time::sleep(ms(600)).await;
    assert_eq!(record(&tasks, stored).await.status, Status::Pending);
    backend.probe.open_gate_below(3);
    until_status(&tasks, stored, Status::Running).await;
}

on_each_store!(newcomers_dont_keep_the_queue_too_long_for_replay);
async fn newcomers_dont_keep_the_queue_too_long_for_replay(backend: Backend) {
    let builder = backend.builder().workers(1).queue_capacity(20).replay_below(2);
    let tasks = builder.on_rejected(|_| Decision::Abort).start().await.unwrap();
    tasks.submit_all((0..4).map(gated)).await;
    let stored = tasks.submit(double(100)).delay(ms(1)).await.unwrap();
    // There is room for 17 more, but not once the node has seen the stored task.
    for _ in 0..10 {
        tokio::time::sleep(ms(300)).await;
        if tasks.submit(gated(4)).await.is_err() {
            backend.probe.open_gate();
            return assert_eq!(stored.result().await, Ok(200));
        }
    }
    panic!("newcomers went on joining the queue");
}

on_each_store!(replay_below_rejects_nobody_while_workers_are_free);
async fn replay_below_rejects_nobody_while_workers_are_free(backend: Backend) {
    let builder = backend.builder().replay_below(1).on_rejected(|_| Decision::Abort);
    let tasks = builder.start().await.unwrap();
    for n in 0..30 {
        tasks.submit(double(n)).at(std::time::UNIX_EPOCH).await.unwrap();
        assert!(tasks.submit_all((0..20).map(double)).await.iter().all(Result::is_ok));
        tasks.idle().await;
    }
}

on_each_store!(the_default_queue_gives_back_what_waits_when_tasks_turn_slow);
async fn the_default_queue_gives_back_what_waits_when_tasks_turn_slow(backend: Backend) {
    let tasks = backend.builder().workers(1).start().await.unwrap();
    let mut slow = Vec::new();
    // Quick tasks open the queue up for a moment. On a slow machine it may take several goes.
    for round in 1.. {
        assert!(round < 100, "the queue never grew");
        tasks.submit_all((0..200).map(double)).await;
        tasks.idle().await;
        slow = tasks.submit_all((0..10).map(|_| gated(round))).await;
        if slow[9].as_ref().unwrap().placement() == Placement::Pool {
            break;
        }
        backend.probe.open_gate_below(round + 1);
    }
    until("nine are given back", async || tasks.stats().await.unwrap().pending == 9).await;
    tokio::time::sleep(ms(400)).await;
    assert_eq!(tasks.stats().await.unwrap().running, 1);

    // Each has one attempt only, so this shows that none was spent.
    backend.probe.open_gate();
    for handle in slow {
        handle.unwrap().result().await.unwrap();
    }
}

on_sqlite!(by_default_a_node_that_has_run_nothing_queues_nothing);
async fn by_default_a_node_that_has_run_nothing_queues_nothing(backend: Backend) {
    let handles = backend.start().await.submit_all((0..100).map(gated)).await;
    let in_pool = handles.iter().flatten().filter(|it| it.placement() == Placement::Pool);
    assert_eq!(in_pool.count(), 64);
}
