//! What Kafka's client does for us, and on RocketMQ we do ourselves: several servers, and a broker
//! that comes back with less than it had.

use std::collections::BTreeSet;
use std::process::Command;

use durable_tasks::{Runtime, TaskId};
use support::probe::{DoubleTask, double};
use support::server::Server;
use support::topic::{PARTITIONS, PLENTY, send, take, unacknowledged};
use support::{Backend, Topic, secs, until, with_servers};

use crate::on_broker;

with_servers!(one_silent_or_dead_server_of_two_stops_nothing_and_hides_no_task {
    rocketmq => super::two_of_each()
});
async fn two_of_each() {
    let names = <[_; 2]>::from(tokio::join!(Server::name_server(), Server::name_server()));
    let hosts = format!("{};{}", names[0].address(), names[1].address());
    let (_first, mut second) = tokio::join!(
        Server::rocketmq_known_to(&hosts, &["brokerName=b"]),
        Server::rocketmq_known_to(&hosts, &["brokerName=a"]),
    );
    // A name server may hear of a broker only some time after it has started.
    for name_server in &names {
        until("it knows both brokers", async || {
            let member = Topic::on(&name_server.url()).await.member().await;
            member.partitions().await.unwrap().len() == PARTITIONS * 2
        })
        .await;
    }
    let (topic, backend) =
        (Topic::on(&format!("rocketmq://{hosts}/tasks")).await, Backend::postgres());
    for silent in &names {
        silent.freeze();
        on_broker(&topic.url, &backend)
            .store_timeout(secs(4))
            .submit_only()
            .start()
            .await
            .unwrap()
            .stats()
            .await
            .unwrap();
        silent.thaw();
    }

    // With no other tier to send to.
    let web =
        on_broker(&topic.url, &backend).store_timeout(secs(6)).submit_only().start().await.unwrap();
    let submit = async |web: &Runtime, numbers: std::ops::Range<u64>| {
        let mut ids = Vec::<TaskId>::new();
        for n in numbers {
            ids.push(web.submit(double(n)).await.unwrap().id());
        }
        ids
    };
    let on_both = submit(&web, 0..PARTITIONS as u64 * 4).await;
    let reader = on_broker(&topic.url, &backend).store(&backend.url).store_timeout(secs(2));
    let reader = reader.submit_only().start().await.unwrap();
    until("all are counted", async || {
        reader.stats().await.unwrap().in_brokers >= on_both.len() as u64
    })
    .await;

    second.freeze();
    submit(&web, 100..140).await;
    let worker = on_broker(&topic.url, &backend).store(&backend.url).store_timeout(secs(2));
    let worker = worker.start().await.unwrap();
    let started = || BTreeSet::from_iter(backend.probe.starts());
    until("the first broker's tasks have run", async || started().range(100..).count() == 40).await;
    assert!(started().len() < 40 + on_both.len());

    // The name servers now forget it, though it has tasks.
    second.kill();
    let result = |&id: &TaskId| {
        let reader = reader.clone();
        tokio::spawn(async move { reader.result::<DoubleTask>(id).await })
    };
    let results = Vec::from_iter(on_both.iter().map(result));
    tokio::time::sleep(secs(2)).await;
    assert_eq!(reader.stats().await.unwrap().unreachable.len(), 1);

    // These have never heard of it, and must still divide the other's queues as the first does.
    let newcomer = || crate::chain(&topic, &backend).start();
    let _newcomers = [newcomer().await.unwrap(), newcomer().await.unwrap()];
    tokio::time::sleep(secs(3)).await;
    submit(&web, 200..240).await;
    until("the new tasks have run", async || started().range(200..).count() == 40).await;
    second.restart().await;
    for (n, result) in (0..).zip(results) {
        assert_eq!(result.await.unwrap(), Ok(n * 2));
    }
    worker.idle().await;

    // An idle node checks the topic, which needs a name server no more than a send does.
    names.iter().for_each(Server::freeze);
    tokio::time::sleep(secs(10)).await;
    assert!(web.health().ready, "{:?}", web.health());
    submit(&web, 300..301).await;
}

with_servers!(messages_that_take_the_offsets_of_lost_ones_are_not_skipped { rocketmq => super::lost_end() });
async fn lost_end() {
    let mut server = Server::rocketmq(&[]).await;
    let topic = Topic::on(&server.url()).await;
    let member = topic.member().await;
    let send_singly = async |label: &str, count| {
        for n in 0..count {
            send(&*member, [format!("{label} {n}")]).await;
        }
    };
    send_singly("kept", 12).await;
    take(&*member, 12).await;
    let (store, copy) = (server.folder().join("store"), server.folder().join("copy"));
    server.freeze();
    assert!(Command::new("cp").arg("-R").args([&store, &copy]).status().unwrap().success());
    server.thaw();
    send_singly("lost", 20).await;
    take(&*member, 20).await;

    // It comes back as it was, and soon grows past where the member had read to.
    server.kill();
    std::fs::remove_dir_all(&store).unwrap();
    std::fs::rename(&copy, &store).unwrap();
    server.restart().await;
    until("it takes messages", async || member.check().await.is_ok()).await;
    let sender = topic.member().await;
    for n in 0..PARTITIONS * 2 {
        send(&*sender, (0..10).map(|m| format!("new {n} {m}"))).await;
    }

    let mut new = BTreeSet::new();
    until("every new message has come", async || {
        let bodies = member.receive(PLENTY).await.unwrap_or_default().into_iter().map(|it| it.body);
        new.extend(bodies.filter(|body| body.starts_with(b"new")));
        member.acknowledge().await.unwrap();
        new.len() == PARTITIONS * 20 && unacknowledged(&member.partitions().await.unwrap()) == 0
    })
    .await;
}

with_servers!(a_message_that_cannot_be_decompressed_keeps_its_bytes_and_hides_no_other {
    rocketmq => super::damaged(support::Topic::rocketmq().await)
});
async fn damaged(topic: Topic) {
    const COMPRESSED: i32 = 1;
    for (flags, body) in [(0, "before"), (COMPRESSED, "not zlib"), (0, "after")] {
        topic.send_to_rocketmq_with_flags(flags, body).await;
    }
    assert_eq!(topic.take(3).await, ["before", "not zlib", "after"]);
}
