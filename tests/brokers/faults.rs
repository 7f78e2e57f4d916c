//! Nodes that die, and stores that take nothing, while a broker is being drained.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use durable_tasks::store::{StoreError, StoreErrorKind, Write};
use durable_tasks::{Status, SubmitErrorKind};
use rdkafka::consumer::{BaseConsumer, Consumer};
use support::fleet::{NodeSettings, Step};
use support::probe::double;
use support::server::Server;
use support::tap::Tap;
use support::topic::{java, run_java};
use support::{Backend, Topic, assert_mentions, on_each_broker, secs, until};

use crate::{PATIENT, chain, fleet, message, on_broker};

on_each_broker!(a_kill_on_either_side_of_the_insert_skips_nothing_and_stores_each_task_once);
async fn a_kill_on_either_side_of_the_insert_skips_nothing_and_stores_each_task_once(topic: Topic) {
    // With no id of their own, and alike in every byte.
    let body = r#"{"taskClass":"work","taskData":{"work":{"Sleep":{"secs":0,"nanos":0}}}}"#;
    topic.send([body; 100]).await;
    let store = Backend::postgres();
    let (fleet, raw) = (fleet(&store.moved_to(&topic.url)), store.raw().await);
    let settings = NodeSettings {
        fallbacks: vec![store.url.clone()],
        lease: Some(secs(2)),
        ..NodeSettings::default()
    };
    let mut killed = Vec::new();
    for step in [Step::Insert, Step::Acknowledge] {
        let settings = NodeSettings { exit_before: Some(step), ..settings.clone() };
        let mut node = fleet.spawn(Command::new(fleet.program()), &settings);
        until("the node has exited", async || node.exit_status().is_some()).await;
        assert_eq!(node.exit_status().unwrap().code(), Some(9));
        killed.push(node.id());
        assert_eq!(raw.store.counts().await.unwrap().is_empty(), step == Step::Insert);
    }

    let mut node = fleet.start(&settings).await;
    node.carry_out(support::fleet::Order::Idle).await;
    assert_eq!((raw.count(Status::Success).await, fleet.ledger().ended().len()), (100, 100));
    fleet.ledger().assert_reruns_follow_only(&killed);
}

/// As the broker names them.
async fn members(topic: &Topic, group: &str) -> Vec<String> {
    if topic.is_kafka() {
        let client: BaseConsumer = topic.kafka_config().create().unwrap();
        let list = client.fetch_group_list(Some(group), PATIENT).unwrap();
        return list.groups()[0].members().iter().map(|member| member.id().to_owned()).collect();
    }
    let mut command = java("ROCKETMQ_JARS", "org.apache.rocketmq.tools.command.MQAdminStartup");
    command.args(["consumerConnection", "-n", topic.hosts(), "-g", group]);
    let printed = tokio::task::spawn_blocking(move || run_java(&mut command, "")).await.unwrap();
    printed
        .split_whitespace()
        .filter(|word| word.starts_with("durable-tasks@"))
        .map(String::from)
        .collect()
}

on_each_broker!(a_store_that_is_full_and_then_down_past_the_poll_interval_costs_no_membership);
async fn a_store_that_is_full_and_then_down_past_the_poll_interval_costs_no_membership(
    topic: Topic,
) {
    let for_kafka =
        if topic.is_kafka() { "&session.timeout.ms=6000&max.poll.interval.ms=6000" } else { "" };
    let (group, backend) = (topic.name(), Backend::postgres());
    let trouble = Arc::new(std::sync::Mutex::new(None));
    let (current, was_refused) = (Arc::clone(&trouble), Arc::new(AtomicBool::new(false)));
    let refused = Arc::clone(&was_refused);
    let store = Tap::new(&backend.url, move |writes: Arc<[Write]>| {
        let inserts = writes.iter().any(|write| matches!(write, Write::Insert(_)));
        let kind = current.lock().unwrap().filter(|&kind| inserts || kind != StoreErrorKind::Full);
        refused.fetch_or(inserts && kind.is_some(), Ordering::SeqCst);
        std::future::ready(kind.map_or(Ok(()), |kind| Err(StoreError::new(kind, "trouble"))))
    });
    let builder = on_broker(&topic.with(&format!("group={group}{for_kafka}")), &backend);
    let tasks = builder.custom_store(store).store_timeout(secs(3)).start().await.unwrap();
    topic.send([message("double", 0)]).await;
    backend.probe.until_started(1).await;
    tasks.idle().await;
    let before = members(&topic, group).await;
    assert_eq!(before.len(), 1);

    for (kind, numbers) in [(StoreErrorKind::Full, 1..50), (StoreErrorKind::Unavailable, 50..100)] {
        *trouble.lock().unwrap() = Some(kind);
        topic.send(numbers.map(|n| message("double", n))).await;
        tokio::time::sleep(secs(8)).await;
    }
    assert!(was_refused.load(Ordering::SeqCst));
    assert_eq!((members(&topic, group).await, backend.probe.starts().len()), (before.clone(), 1));

    *trouble.lock().unwrap() = None;
    backend.probe.until_started(100).await;
    tasks.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..100));
    assert_eq!(members(&topic, group).await, before);
}

support::with_servers!(a_message_too_large_for_every_store_is_kept_in_part_and_blocks_nothing {
    kafka => super::too_large_for_the_store(support::Topic::kafka().await)
});
async fn too_large_for_the_store(topic: Topic) {
    let server = Server::mysql(&["--max-allowed-packet=262144"]).await;
    let backend = server.backend();
    let large = format!(
        r#"{{"taskClass":"double","taskData":{{"n":1,"more":"{}"}}}}"#,
        support::noise(800_000)
    );
    topic.send([large, message("double", 2)]).await;
    let tasks = chain(&topic, &backend).start().await.unwrap();
    tasks.idle().await;
    let failed = durable_tasks::store::Query::new(
        durable_tasks::store::Filter::Status(Status::Failed, None),
        9,
    );
    let [record] = &backend.raw().await.store.find(failed).await.unwrap().records[..] else {
        panic!()
    };
    assert_mentions(
        record.state.last_error.as_ref().unwrap(),
        &["too large", topic.name(), "offset"],
    );
    assert_eq!((backend.probe.starts(), record.payload_len), (vec![2], 4096));
}

on_each_broker!(with_every_tier_down_the_task_comes_back_and_the_error_names_each);
async fn with_every_tier_down_the_task_comes_back_and_the_error_names_each(topic: Topic) {
    let (backend, switch) = (Backend::sqlite(), support::switch::Switch::default());
    let nowhere = format!("127.0.0.1:{}", support::server::free_port());
    let builder = on_broker(&topic.url.replace(topic.hosts(), &nowhere), &backend);
    let tasks =
        builder.custom_store(switch.on(&backend)).store_timeout(secs(1)).start().await.unwrap();
    switch.turn_off();
    let error = tasks.submit(double(1)).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_landed()), (SubmitErrorKind::StoreUnavailable, false));
    assert_mentions(&error, &[&nowhere, "switched off"]);
}
