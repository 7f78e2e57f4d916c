//! Which tasks go to a broker, how they come out, and what their handles see.

use std::sync::atomic::Ordering;

use durable_tasks::{
    AlertKind, Durability, Placement, Runtime, Status, TaskError, TaskId, durable_task,
};
use support::inbox::Inbox;
use support::probe::{DoubleTask, double, gated};
use support::switch::Switch;
use support::tap::BrokerTap;
use support::{Backend, Topic, assert_mentions, ms, on_each_broker, secs, until};

use crate::{PATIENT, chain, message, on_broker};

#[durable_task]
async fn measure(text: String) -> anyhow::Result<usize> {
    Ok(text.len())
}

async fn in_brokers(tasks: &Runtime) -> u64 {
    tasks.stats().await.unwrap().in_brokers
}

on_each_broker!(only_what_the_pool_rejects_goes_through_the_broker);
async fn only_what_the_pool_rejects_goes_through_the_broker(topic: Topic) {
    let backend = Backend::postgres();
    let tasks = chain(&topic, &backend).workers(1).queue_capacity(1).start().await.unwrap();
    let mut handles = Vec::new();
    for n in 0..5 {
        handles.push(tasks.submit(gated(n)).await.unwrap());
    }
    let placements = Vec::from_iter(handles.iter().map(|handle| handle.placement()));
    assert_eq!(placements, [[Placement::Pool; 2].as_slice(), &[Placement::Stored; 3]].concat());

    // A store serves these better.
    let delayed = tasks.submit(double(5)).delay(ms(50)).await.unwrap();
    let id = TaskId::new();
    tasks.submit(double(6)).id(id).await.unwrap();
    assert_eq!(tasks.submit(double(6)).id(id).await.unwrap().placement(), Placement::Duplicate);
    assert_eq!(topic.messages().await, 3);

    // The server takes them all, though the pool is stuck.
    backend.raw().await.until_count(Status::Pending, 5).await;
    backend.probe.open_gate();
    for (n, handle) in (0..).zip(handles) {
        assert_eq!(handle.result().await, Ok(n));
    }
    assert_eq!(delayed.result().await, Ok(10));
    tasks.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..7));
}

on_each_broker!(a_handle_waits_while_its_task_is_in_the_broker_and_an_unknown_id_does_not_hang);
async fn a_handle_waits_while_its_task_is_in_the_broker_and_an_unknown_id_does_not_hang(
    topic: Topic,
) {
    let (backend, inbox) = (Backend::redis(), Inbox::default());
    let web = chain(&topic, &backend).submit_only().alert_if_late(secs(1)).on_alert(inbox.sink());
    let web = web.start().await.unwrap();
    let unknown = TaskId::new();
    assert_eq!(web.result::<DoubleTask>(unknown).await, Err(TaskError::NotFound(unknown)));

    let handle = web.submit(double(21)).await.unwrap();
    let mut by_handle = std::pin::pin!(handle.result());
    let mut by_id = std::pin::pin!(web.result::<DoubleTask>(handle.id()));
    tokio::select! {
        result = &mut by_handle => panic!("{result:?}"),
        result = &mut by_id => panic!("{result:?}"),
        late = inbox.until(AlertKind::BacklogLate, 1) => assert_mentions(&late[0], &[topic.name(), "retention"]),
    }
    assert_eq!((web.get(handle.id()).await.unwrap(), in_brokers(&web).await), (None, 1));

    let _worker = chain(&topic, &backend).start().await.unwrap();
    assert_eq!(tokio::join!(by_handle, by_id), (Ok(42), Ok(42)));
    assert!(inbox.until(AlertKind::BacklogLate, 2).await[1].resolved);
}

on_each_broker!(a_result_that_this_node_can_never_see_is_an_error);
async fn a_result_that_this_node_can_never_see_is_an_error(topic: Topic) {
    let backend = Backend::sqlite();
    let error = on_broker(&topic.url, &backend).start().await.unwrap_err();
    assert_mentions(error, &["needs a store too", "submit_only"]);
    let storeless = on_broker(&topic.url, &backend).submit_only().start().await.unwrap();
    let handle = storeless.submit(double(1)).await.unwrap();
    assert_eq!((handle.result().await, in_brokers(&storeless).await), (Err(TaskError::NoStore), 1));

    let web = chain(&topic, &backend.in_file("web.db")).submit_only().start().await.unwrap();
    let handle = web.submit(double(2)).await.unwrap();
    let _worker = chain(&topic, &backend).start().await.unwrap();
    assert_eq!(handle.result().await, Err(TaskError::NotFound(handle.id())));
    backend.probe.until_started(2).await;
}

on_each_broker!(a_five_megabyte_task_goes_to_the_next_tier_and_trips_nothing);
async fn a_five_megabyte_task_goes_to_the_next_tier_and_trips_nothing(topic: Topic) {
    let backend = Backend::postgres();
    let large = || measure("x".repeat(5_000_000));
    let storeless = on_broker(&topic.url, &backend).submit_only().start().await.unwrap();
    let error = storeless.submit(large()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_landed()),
        (durable_tasks::SubmitErrorKind::TooLarge, false)
    );

    let web = chain(&topic, &backend).submit_only().start().await.unwrap();
    let handles = web.submit_all([measure("x".into()), large(), measure("xx".into())]).await;
    web.submit(double(1)).await.unwrap();
    let stats = web.stats().await.unwrap();
    assert_eq!((stats.pending, stats.in_brokers), (1, 3));
    let _worker = chain(&topic, &backend).start().await.unwrap();
    for (handle, length) in handles.into_iter().zip([1, 5_000_000, 2]) {
        assert_eq!(handle.unwrap().result().await, Ok(length));
    }
}

on_each_broker!(a_local_file_is_given_only_what_its_node_will_soon_run);
async fn a_local_file_is_given_only_what_its_node_will_soon_run(topic: Topic) {
    topic.send((0..300).map(|n| message("gated", n))).await;
    let (stuck, helper) = (Backend::sqlite(), Backend::sqlite());
    let first = chain(&topic, &stuck).workers(4).shutdown_timeout(ms(0)).start().await.unwrap();
    stuck.probe.until_started(4).await;
    tokio::time::sleep(secs(1)).await;
    let mut taken = 0;
    until("what it took is acknowledged", async || {
        let stats = first.stats().await.unwrap();
        taken = stats.running + stats.pending;
        stats.in_brokers == 300 - taken
    })
    .await;
    assert!(taken <= 8, "{taken}");
    first.shutdown().await.unwrap();

    helper.probe.open_gate();
    chain(&topic, &helper).start().await.unwrap().idle().await;
    assert_eq!(helper.probe.starts().len() as u64, 300 - taken);
}

on_each_broker!(with_every_store_down_the_broker_takes_what_fits_in_the_pool_too);
async fn with_every_store_down_the_broker_takes_what_fits_in_the_pool_too(topic: Topic) {
    let (backend, switch) = (Backend::sqlite(), Switch::default());
    let builder =
        || on_broker(&topic.url, &backend).custom_store(switch.on(&backend)).store_timeout(secs(4));
    let in_memory = builder().durability(Durability::OnOverflow).workers(1).queue_capacity(1);
    let in_memory = in_memory.shutdown_timeout(ms(0)).start().await.unwrap();
    let tasks = builder().start().await.unwrap();
    for n in [1, 2] {
        assert_eq!(in_memory.submit(gated(n)).await.unwrap().placement(), Placement::Pool);
    }
    backend.probe.until_started(1).await;

    switch.turn_off();
    let handle = tasks.submit(double(3)).await.unwrap();
    assert_eq!(handle.placement(), Placement::Stored);
    until("the shutdown has saved both", async || in_memory.shutdown().await.is_ok()).await;
    assert_eq!(topic.messages().await, 3);

    backend.probe.open_gate();
    switch.turn_on();
    assert_eq!(handle.result().await, Ok(6));
    tasks.idle().await;
    assert_eq!(backend.probe.sorted_starts(), [1, 1, 2, 3]);
}

on_each_broker!(a_node_that_only_submits_sends_its_spool_on_to_the_broker);
async fn a_node_that_only_submits_sends_its_spool_on_to_the_broker(topic: Topic) {
    let backend = Backend::sqlite();
    let spool = backend.in_file("spool.db");
    let nowhere = format!("127.0.0.1:{}", support::server::free_port());
    let cut_off = on_broker(&topic.url.replace(topic.hosts(), &nowhere), &spool).store(&spool.url);
    let cut_off = cut_off.store_timeout(secs(2)).submit_only().start().await.unwrap();
    cut_off.submit_all((0..600).map(double)).await.into_iter().for_each(|it| drop(it.unwrap()));
    let large = cut_off.submit(measure("x".repeat(5_000_000))).await.unwrap().id();
    let later = cut_off.submit(double(600)).delay(secs(3600)).await.unwrap().id();
    assert_eq!(cut_off.shutdown().await.unwrap().left_in_fallbacks, 602);

    let web = chain(&topic, &spool).submit_only().start().await.unwrap();
    until("only one name is left", async || web.stats().await.unwrap().by_name.len() == 1).await;
    spool.raw().await.until_status(large, Status::Pending).await;
    let worker = chain(&topic, &backend).start().await.unwrap();
    worker.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..600));
    assert_eq!(worker.get(later).await.unwrap().unwrap().status, Status::Pending);
}

on_each_broker!(
    a_file_that_one_node_empties_into_the_broker_and_another_fills_from_it_loses_nothing
);
async fn a_file_that_one_node_empties_into_the_broker_and_another_fills_from_it_loses_nothing(
    topic: Topic,
) {
    let backend = Backend::sqlite();
    let worker = chain(&topic, &backend).workers(2).queue_capacity(500).replay_below(1);
    let worker = worker.start().await.unwrap();
    worker.idle().await;
    let later = |n| support::backend::pending("double", support::probe::numbered(n));
    let due = durable_tasks::store::When::After(secs(6));
    let raw = backend.raw().await;
    raw.insert_all((0..200).map(|n| durable_tasks::store::Insert { due, ..later(n) })).await;

    // Its deletes come long after the worker has met each message.
    let slow = support::tap::Tap::new(
        &backend.url,
        |writes: std::sync::Arc<[durable_tasks::store::Write]>| async move {
            if writes.iter().any(|write| matches!(write, durable_tasks::store::Write::Delete(_))) {
                tokio::time::sleep(secs(2)).await;
            }
            Ok(())
        },
    );
    let _web =
        on_broker(&topic.url, &backend).custom_store(slow).submit_only().start().await.unwrap();
    backend.probe.until_started(200).await;
    worker.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..200));
    assert!(topic.messages().await >= 200);
}

on_each_broker!(a_broker_that_answers_checks_but_takes_nothing_is_left_to_rest);
async fn a_broker_that_answers_checks_but_takes_nothing_is_left_to_rest(topic: Topic) {
    let (backend, broker) = (Backend::postgres(), BrokerTap::new(&topic.url, || {}));
    let (swallows, swallowed) = (broker.swallows_sends.clone(), broker.swallowed.clone());
    let builder = backend.builder_without_store().custom_broker(broker).store(&backend.url);
    let web = builder.submit_only().store_timeout(PATIENT / 10).start().await.unwrap();
    swallows.store(true, Ordering::SeqCst);
    let submit_until = async |sends| {
        let submitted = async || {
            web.submit(double(1)).await.unwrap();
            swallowed.lock().unwrap().len() >= sends
        };
        until("the broker is tried again", submitted).await;
    };
    submit_until(3).await;
    // Without a rest, each would follow the deadline of the one before.
    let times = swallowed.lock().unwrap().clone();
    assert!(times[2] - times[1] > ms(4900), "{times:?}");

    swallows.store(false, Ordering::SeqCst);
    until("the broker is used again", async || {
        web.submit(double(1)).await.unwrap();
        in_brokers(&web).await > 0
    })
    .await;
}

on_each_broker!(a_handle_waits_for_a_task_that_another_node_took_into_its_own_file);
async fn a_handle_waits_for_a_task_that_another_node_took_into_its_own_file(topic: Topic) {
    let (backend, switch) = (Backend::postgres(), Switch::default());
    let cut_off = on_broker(&topic.url, &backend).custom_store(switch.on(&backend));
    let cut_off = cut_off.store(backend.in_file("spool.db").url).store_timeout(secs(3));
    let _cut_off = cut_off.start().await.unwrap();
    switch.turn_off();
    let web = chain(&topic, &backend).submit_only().start().await.unwrap();
    let handle = web.submit(double(4)).await.unwrap();
    let result = tokio::spawn(handle.result());

    // By now, an id alone would be called unknown.
    backend.probe.until_started(1).await;
    assert_eq!(web.result::<DoubleTask>(handle.id()).await, Err(TaskError::NotFound(handle.id())));
    switch.turn_on();
    assert_eq!(result.await.unwrap(), Ok(8));
}

on_each_broker!(handles_of_pruned_tasks_that_never_left_the_store_do_not_wait_for_the_broker);
async fn handles_of_pruned_tasks_that_never_left_the_store_do_not_wait_for_the_broker(
    topic: Topic,
) {
    // Nothing will ever drain this.
    topic.send([message("double", 0)]).await;
    let backend = Backend::postgres();
    let web = backend
        .builder()
        .store(&topic.url)
        .store_timeout(PATIENT)
        .submit_only()
        .start()
        .await
        .unwrap();
    let (handle, raw) = (web.submit(double(1)).await.unwrap(), backend.raw().await);
    raw.write(durable_tasks::store::Write::Delete((&raw.record(handle.id()).await).into())).await;
    assert_eq!(handle.result().await, Err(TaskError::NotFound(handle.id())));
}
