//! The message as an interface: what we write, and what others may.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use durable_tasks::store::{Filter, Query};
use durable_tasks::{AlertKind, Status, TaskId, durable_task};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use serde_json::{Value, json};
use support::inbox::Inbox;
use support::probe::{DoubleTask, double};
use support::{Backend, Probe, Topic, assert_mentions, on_each_broker, secs, with_servers};

use crate::{PATIENT, chain, message, on_broker};

#[durable_task(name = "greet", aliases = ["com.shop.GreetTask"])]
async fn greet(#[key] n: u64, text: String, #[state] probe: Probe) -> anyhow::Result<String> {
    probe.note_start(n);
    Ok(text)
}

on_each_broker!(a_task_is_written_as_the_documented_json);
async fn a_task_is_written_as_the_documented_json(topic: Topic) {
    let backend = Backend::sqlite();
    let tasks = on_broker(&topic.url, &backend).submit_only().start().await.unwrap();
    // A store would get this compressed.
    let text = "你好 \"".repeat(5000);
    let at = UNIX_EPOCH + Duration::from_millis(1_900_000_000_123);
    let keyed = tasks.submit(greet(7, text.clone())).at(at).await.unwrap().id();
    let plain = tasks.submit(double(1)).await.unwrap().id();

    let read = |body: &durable_tasks::store::Bytes| serde_json::from_slice(body).unwrap();
    let mut messages: Vec<Value> = topic.take(2).await.iter().map(read).collect();
    messages.sort_by_key(|message| message["taskClass"].to_string());
    let expected = [
        json!({"taskClass": "double", "taskData": {"n": 1}, "taskId": plain, "taskNamespace": "default", "taskPriority": 0}),
        json!({
            "taskClass": "greet", "taskData": {"n": 7, "text": text}, "taskId": keyed,
            "taskNamespace": "default", "taskPriority": 0, "taskKey": "7", "taskRunAt": 1_900_000_000_123_u64,
        }),
    ];
    assert!(messages == expected, "{messages:?}");
}

on_each_broker!(tasks_from_the_brokers_own_java_client_all_run_though_no_group_existed);
async fn tasks_from_the_brokers_own_java_client_all_run_though_no_group_existed(topic: Topic) {
    // RocketMQ's client compresses a body of this size.
    let (id, text) = (TaskId::new(), "订单 ".repeat(3000));
    let docs = include_str!("../../docs/brokers.md");
    let documented = docs.split("```json\n").nth(1).and_then(|it| it.lines().next()).unwrap();
    let lines = [
        message("double", 1),
        message("double", 1),
        documented.replace("send_receipt", "double").replace("order_id", "n"),
        json!({"taskClass": "double", "taskData": "{\"n\":3}", "timestamp": 1_700_000_000_000_u64}).to_string(),
        json!({"taskClass": "com.shop.GreetTask", "taskData": {"n": 4, "text": text}, "taskId": id}).to_string(),
        json!({"taskClass": "double", "taskData": {"n": 5}, "taskId": "order-5"}).to_string(),
        json!({"taskClass": "double", "taskData": {"n": 5}, "taskId": "order-5"}).to_string(),
    ];
    topic.send_from_java(lines.join("\r\n") + "\r\n").await;

    let backend = Backend::postgres();
    let tasks = chain(&topic, &backend).start().await.unwrap();
    assert_eq!(tasks.result::<GreetTask>(id).await.unwrap(), text);
    tasks.idle().await;
    assert_eq!(backend.probe.sorted_starts(), [1, 1, 3, 4, 5, 42]);
    let stats = tasks.stats().await.unwrap();
    assert_eq!((stats.success, stats.failed, stats.in_brokers), (6, 0, 0));
}

on_each_broker!(a_message_that_is_no_task_is_kept_with_its_bytes_on_every_store);
async fn a_message_that_is_no_task_is_kept_with_its_bytes_on_every_store(topic: Topic) {
    let bad: [(&[u8], &str); 4] = [
        (b"\xff\x00 not JSON", "isn't valid JSON"),
        (b"[1]", "isn't a JSON object"),
        (br#"{"event":"order.paid"}"#, "no taskClass"),
        (br#"{"taskClass":"double","taskData":7}"#, "neither an object"),
    ];
    let good = [message("double", 1), message("double", 2), message("not_deployed_yet", 3)];
    let others = [good[1].as_bytes(), b"\r\n", good[2].as_bytes()];
    topic.send([good[0].as_bytes()].into_iter().chain(bad.map(|it| it.0)).chain(others)).await;

    for backend in [Backend::sqlite(), Backend::redis(), Backend::postgres(), Backend::mysql()] {
        let inbox = Inbox::default();
        let tasks = chain(&topic, &backend).on_alert(inbox.sink()).start().await.unwrap();
        tasks.idle().await;
        assert_eq!(backend.probe.sorted_starts(), [1, 2]);
        let stats = tasks.stats().await.unwrap();
        assert_eq!((stats.failed, stats.pending, stats.in_brokers), (4, 1, 0));

        let failed = Query::new(Filter::Status(Status::Failed, None), 10);
        for record in backend.raw().await.store.find(failed).await.unwrap().records {
            let record = tasks.get(record.id).await.unwrap().unwrap();
            let (_, reason) = bad.iter().find(|(body, _)| *body == record.payload).unwrap();
            assert_mentions(record.last_error.unwrap(), &[reason, topic.name(), "offset"]);
        }
        tasks.shutdown().await.unwrap();
        assert_eq!(inbox.of(AlertKind::TasksFailed).iter().map(|it| it.count).sum::<u64>(), 4);
    }
}

on_each_broker!(a_delay_and_a_key_come_through);
async fn a_delay_and_a_key_come_through(topic: Topic) {
    let backend = Backend::sqlite();
    let web = on_broker(&topic.url, &backend).submit_only().start().await.unwrap();
    let (before, hour) = (SystemTime::now(), secs(3600));
    let id = web.submit(greet(9, String::new())).delay(hour).await.unwrap().id();
    let after = SystemTime::now();

    let worker = chain(&topic, &backend).start().await.unwrap();
    worker.idle().await;
    let record = worker.get(id).await.unwrap().unwrap();
    assert_eq!((record.status, record.key.as_deref()), (Status::Pending, Some("9")));
    assert!((before + hour..after + hour + secs(1)).contains(&record.due_at));
}

on_each_broker!(another_namespaces_task_is_left_to_its_group_or_else_kept);
async fn another_namespaces_task_is_left_to_its_group_or_else_kept(topic: Topic) {
    let (shop, blog) = (Backend::postgres(), Backend::postgres());
    let web = on_broker(&topic.url, &shop).submit_only().start().await.unwrap();
    let id = web.submit(double(1)).await.unwrap().id();

    let own_group = chain(&topic, &blog).start().await.unwrap();
    own_group.idle().await;
    assert_eq!(own_group.stats().await.unwrap().by_name.len(), 0);
    let named_group = on_broker(&topic.with(&format!("group={}", topic.name())), &blog)
        .store(&blog.url)
        .start()
        .await
        .unwrap();
    named_group.idle().await;
    assert_eq!((named_group.stats().await.unwrap().failed, blog.probe.starts()), (1, vec![]));

    let worker = chain(&topic, &shop).start().await.unwrap();
    assert_eq!(worker.result::<DoubleTask>(id).await, Ok(2));
}

with_servers!(only_committed_transactions_run_in_every_codec_and_their_markers_are_passed {
    kafka => super::transactions(support::Topic::kafka().await)
});
async fn transactions(topic: Topic) {
    for (n, codec) in (0..).zip(["gzip", "snappy", "lz4", "zstd", "none"]) {
        let mut config = topic.kafka_config();
        config.set("transactional.id", topic.name()).set("compression.type", codec);
        let producer: ThreadedProducer<DefaultProducerContext> = config.create().unwrap();
        producer.init_transactions(PATIENT).unwrap();
        producer.begin_transaction().unwrap();
        let body = message("double", n) + &" ".repeat(1000);
        producer.send(BaseRecord::<(), _>::to(topic.name()).payload(&body).partition(0)).unwrap();
        producer.flush(PATIENT).unwrap();
        match codec {
            "none" => producer.abort_transaction(PATIENT).unwrap(),
            _ => producer.commit_transaction(PATIENT).unwrap(),
        }
    }
    let backend = Backend::sqlite();
    let tasks = chain(&topic, &backend).start().await.unwrap();
    tasks.idle().await;
    assert_eq!((backend.probe.sorted_starts(), topic.messages().await), (vec![0, 1, 2, 3], 10));
}

with_servers!(a_task_behind_an_open_transaction_is_still_waited_for { kafka => super::open_transaction() });
async fn open_transaction() {
    let (topic, backend) = (Topic::kafka().await, Backend::sqlite());
    let producer: ThreadedProducer<DefaultProducerContext> =
        topic.kafka_config().set("transactional.id", topic.name()).create().unwrap();
    producer.init_transactions(PATIENT).unwrap();
    producer.begin_transaction().unwrap();
    for partition in 0..support::topic::PARTITIONS as i32 {
        producer
            .send(BaseRecord::<(), _>::to(topic.name()).payload(" ").partition(partition))
            .unwrap();
    }
    producer.flush(PATIENT).unwrap();

    let web = chain(&topic, &backend).submit_only().start().await.unwrap();
    let _worker = chain(&topic, &backend).start().await.unwrap();
    let result = tokio::spawn(web.submit(double(4)).await.unwrap().result());
    tokio::time::sleep(secs(2)).await;
    assert_eq!(web.stats().await.unwrap().in_brokers, 5);
    producer.commit_transaction(PATIENT).unwrap();
    assert_eq!(result.await.unwrap(), Ok(8));
}
