//! Who gets a worker: priorities, fairness, queues, resizing and the replay schedule.

use std::time::SystemTime;

use durable_tasks::store::{Set, State, Target, Write};
use durable_tasks::{Decision, Error, Placement, Status};
use support::fleet::{NodeSettings, Order};
use support::{Backend, assert_mentions, on_each_store, on_sqlite};

use crate::tasks::{Act, Encoder, capped, export, lowly, other, plain, second, urgent};
use crate::{Site, all_succeed, workers};

fn k() -> String {
    "k".to_owned()
}

on_each_store!(stored_tasks_run_by_priority_and_then_in_order);
async fn stored_tasks_run_by_priority_and_then_in_order(backend: Backend) {
    let site = Site::new(backend).await;
    let _node = site.fleet.start(&NodeSettings { queue_capacity: Some(0), ..workers(1) }).await;
    site.submit(plain(k(), 0, Act::Gate)).await;
    site.until_runs(1).await;

    site.tasks.submit(urgent(k(), 7, Act::Pass)).priority(i8::MIN).await.unwrap();
    site.submit(lowly(k(), 6, Act::Pass)).await;
    site.submit_all([4, 5].map(|n| plain(k(), n, Act::Pass))).await;
    site.submit_all([2, 3].map(|n| urgent(k(), n, Act::Pass))).await;
    let first = site.tasks.submit(lowly(k(), 1, Act::Pass)).priority(i8::MAX).await.unwrap();
    assert_eq!(site.record(first.id()).await.priority, i8::MAX);
    tokio::time::sleep(crate::HEARD_WITHIN).await;
    site.stage.open_gate(0);
    site.until_runs(8).await;
    assert_eq!(site.numbers(), Vec::from_iter(0..8));
}

on_each_store!(a_higher_priority_passes_both_the_queue_and_the_backlog);
async fn a_higher_priority_passes_both_the_queue_and_the_backlog(backend: Backend) {
    let site = Site::new(backend).await;
    let tasks = site.builder().workers(1).queue_capacity(3).start().await.unwrap();
    tasks.submit(plain(k(), 0, Act::Gate)).await.unwrap();
    tasks.submit(plain(k(), 3, Act::Pass)).await.unwrap();
    tasks.submit(plain(k(), 4, Act::Pass)).await.unwrap();
    let queued = tasks.submit(urgent(k(), 1, Act::Gate)).await.unwrap();
    tasks.submit(plain(k(), 5, Act::Pass)).await.unwrap();
    let stored = tasks.submit(urgent(k(), 2, Act::Pass)).await.unwrap();
    assert_eq!([queued.placement(), stored.placement()], [Placement::Pool, Placement::Stored]);

    site.stage.open_gate(0);
    site.until_status(stored.id(), Status::Running).await;
    // Its claim has landed; a later write's answer shows that the node has the claim's too.
    tasks.submit(lowly(k(), 6, Act::Pass)).await.unwrap();
    tasks.stats().await.unwrap();
    site.stage.open_gate(1);
    tasks.idle().await;
    assert_eq!(site.numbers(), Vec::from_iter(0..7));
}

on_sqlite!(callers_that_wait_for_room_get_it_by_priority);
async fn callers_that_wait_for_room_get_it_by_priority(backend: Backend) {
    let site = Site::new(backend).await;
    let (rejected, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let builder = site.builder().workers(1).queue_capacity(0).on_rejected(move |_| {
        rejected.send(()).unwrap();
        Decision::Wait
    });
    let tasks = builder.start().await.unwrap();
    tasks.submit(plain(k(), 0, Act::Gate)).await.unwrap();
    let mut callers = Vec::new();
    for (n, priority) in [(3, -1), (1, 9), (2, 9)] {
        let mut submit = tasks.submit(plain(k(), n, Act::Pass)).priority(priority);
        tokio::select! {
            biased;
            _ = &mut submit => panic!("it found room"),
            _ = heard.recv() => callers.push(tokio::spawn(submit)),
        }
    }
    site.stage.open_gate(0);
    site.until_runs(4).await;
    assert_eq!(site.numbers(), [0, 1, 2, 3]);
}

on_each_store!(a_long_backlog_of_one_name_doesnt_starve_another);
async fn a_long_backlog_of_one_name_doesnt_starve_another(backend: Backend) {
    let site = Site::new(backend).await;
    site.submit_all((0..1500).map(|n| plain("many".into(), n, Act::Sleep(20)))).await;
    let few = site.submit_all((0..5).map(|n| other("few".into(), n, Act::Sleep(20)))).await;
    let _nodes = site.nodes(2, &workers(1)).await;
    all_succeed(&few).await;
    let last = site.runs().iter().rposition(|run| run.0 == "few").unwrap();
    assert!(last < 60, "the last of the few was run {last}");
}

on_each_store!(a_task_that_has_been_through_a_crash_doesnt_wait_for_its_names_backlog);
async fn a_task_that_has_been_through_a_crash_doesnt_wait_for_its_names_backlog(backend: Backend) {
    let site = Site::new(backend).await;
    let mut handles = site.submit_all((0..20).map(|n| plain("plain".into(), n, Act::Pass))).await;
    let limited = site.submit_all((0..20).map(|n| capped("capped".into(), n, Act::Pass))).await;
    let raw = site.backend.raw().await;
    for oldest in [handles[0].id(), limited[0].id()] {
        let record = raw.record(oldest).await;
        let state = State { crashes: 1, ..record.state.clone() };
        raw.write(Write::Set(Set::new(Target::from(&record), state))).await;
        assert_eq!(site.record(oldest).await.crashes, 1);
    }

    let _node = site.fleet.start(&NodeSettings { queue_capacity: Some(0), ..workers(1) }).await;
    handles.extend(limited);
    all_succeed(&handles).await;
    assert_eq!([site.numbers_of("plain")[0], site.numbers_of("capped")[0]], [0, 0]);
}

on_each_store!(a_queue_has_its_own_workers_and_only_its_nodes_need_its_state);
async fn a_queue_has_its_own_workers_and_only_its_nodes_need_its_state(backend: Backend) {
    let site = Site::new(backend).await;
    let without = site.builder().workers(1).start().await.unwrap();
    for n in 0..5 {
        assert_eq!(without.submit(export(n)).await.unwrap().placement(), Placement::Stored);
    }
    without.idle().await;
    without.shutdown().await.unwrap();
    assert_eq!(site.runs(), []);

    let settings = NodeSettings { queues: vec![("video".into(), 2)], ..workers(1) };
    let _node = site.fleet.start(&settings).await;
    site.until_runs(2).await;
    site.let_others_pass().await;
    assert_eq!(site.numbers_of("export").len(), 2);
    (0..5).for_each(|n| site.stage.open_gate(n));
    all_succeed(&site.submit_all((0..5).map(export)).await).await;
    assert_eq!(site.most_at_once()["export"], 2);
}

on_sqlite!(wrong_queue_and_schedule_settings_fail_the_start);
async fn wrong_queue_and_schedule_settings_fail_the_start(backend: Backend) {
    let site = Site::new(backend).await;
    for (builder, parts) in [
        (site.builder().queue("vidoe", 2), &["\"vidoe\"", "\"video\""][..]),
        (site.builder().only_queues(["Video"]), &["\"Video\"", "\"video\""]),
        (site.builder().only_queues(["video"]), &["`export`", "Encoder"]),
        (site.builder().only_queues([""; 0]), &["only_queues is empty"]),
        (site.builder().queue("video", 0), &["0 workers"]),
        (site.builder().replay_schedule("at night"), &["\"at night\" is not a schedule"]),
        (site.builder().replay_schedule("0 3 * * *").replay_timezone("CEST"), &["\"CEST\""]),
        (site.builder().replay_timezone("UTC"), &["replay_schedule"]),
    ] {
        assert_mentions(builder.start().await.unwrap_err(), parts);
    }
    site.builder().only_queues(["video"]).state(Encoder).start().await.map(drop).unwrap();
}

on_each_store!(a_live_node_grows_and_shrinks);
async fn a_live_node_grows_and_shrinks(backend: Backend) {
    let site = Site::new(backend).await;
    let tasks = site.builder().workers(1).queue_capacity(1).start().await.unwrap();
    let gated = site.submit_all((0..4).map(|n| plain("before".into(), n, Act::Gate))).await;
    site.until_runs(1).await;
    tasks.resize(4).unwrap();
    site.until_runs(4).await;

    tasks.resize(2).unwrap();
    let later = site.submit_all((0..8).map(|n| plain("after".into(), n, Act::Sleep(60)))).await;
    (0..4).for_each(|n| site.stage.open_gate(n));
    all_succeed(&[gated, later].concat()).await;
    assert_eq!([site.most_at_once()["before"], site.most_at_once()["after"]], [4, 2]);
    assert!(matches!(tasks.resize(0), Err(Error::Invalid(_))));
    assert_mentions(tasks.resize_queue("video", 1).unwrap_err(), &["no queue \"video\""]);
}

on_each_store!(a_replay_schedule_holds_the_backlog_until_its_tick);
async fn a_replay_schedule_holds_the_backlog_until_its_tick(backend: Backend) {
    let site = Site::new(backend).await;
    let backlog = site.submit_all((0..30).map(|n| plain(k(), n, Act::Pass))).await;
    let scheduled = |text: String| NodeSettings { replay_schedule: Some(text), ..workers(2) };
    let mut patient = site.fleet.start(&scheduled("0 0 29 2 *".into())).await;
    patient.carry_out(Order::submit(support::fleet::Work::Sleep(support::ms(1)), 1)).await;
    patient.carry_out(Order::Idle).await;
    assert_eq!((site.fleet.ledger().runs(), site.runs()), (1, vec![]));

    // The first tick that the next node can see is at least two seconds away.
    let tick = second(SystemTime::now()) + 3;
    let _node = site.fleet.start(&scheduled(format!("{}/3 * * * * ?", tick % 3))).await;
    all_succeed(&backlog).await;
    assert!(site.runs().iter().all(|run| second(run.2) >= tick));

    // It takes only what was due at a tick.
    let due = SystemTime::now() + support::ms(500);
    let late = site.tasks.submit(plain("late".into(), 0, Act::Pass)).at(due).await.unwrap();
    late.result().await.unwrap();
    let next_tick =
        (second(due - support::ms(1)) + 1..).find(|second| second % 3 == tick % 3).unwrap();
    assert!(second(site.runs().last().unwrap().2) >= next_tick);
}
