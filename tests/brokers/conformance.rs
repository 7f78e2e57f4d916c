//! What the runtime relies on in every `Broker`.

use std::collections::{BTreeMap, BTreeSet};

use durable_tasks::broker::{self, Broker, Delivery, Portion, Role};
use durable_tasks::store::{Bytes, StoreErrorKind};
use support::topic::{PARTITIONS, PLENTY, send, take, unacknowledged};
use support::{Topic, assert_mentions, ms, noise, on_each_broker, secs, until};

fn numbers(range: std::ops::Range<u64>) -> impl Iterator<Item = String> {
    range.map(|n| n.to_string())
}

fn sorted_numbers(deliveries: &[Delivery]) -> Vec<u64> {
    let number = |it: &Delivery| std::str::from_utf8(&it.body).unwrap().parse().unwrap();
    let mut numbers = Vec::from_iter(deliveries.iter().map(number));
    numbers.sort_unstable();
    numbers
}

/// Sends numbers from `next` on, until every partition has had one.
async fn send_to_every_partition(broker: &dyn Broker, next: &mut u64) {
    let before = broker.partitions().await.unwrap();
    until("every partition has a new message", async || {
        send(broker, numbers(*next..*next + 2)).await;
        *next += 2;
        let now = broker.partitions().await.unwrap();
        now.iter().all(|it| before.iter().any(|old| old.name == it.name && old.end < it.end))
    })
    .await;
}

async fn first_batch(broker: &dyn Broker, portion: Portion) -> Vec<Delivery> {
    let mut batch = Vec::new();
    until("messages come", async || {
        batch = broker.receive(portion).await.unwrap();
        !batch.is_empty()
    })
    .await;
    batch
}

on_each_broker!(messages_sent_before_the_group_exists_arrive_byte_for_byte);
async fn messages_sent_before_the_group_exists_arrive_byte_for_byte(topic: Topic) {
    let mut bodies = Vec::from_iter(numbers(0..2500).map(Bytes::from));
    bodies.extend([
        Vec::from_iter(0..=255).into(),
        noise(900_000).into(),
        "twin".into(),
        "twin".into(),
    ]);
    topic.send(&bodies).await;

    let deliveries = take(&*topic.member().await, bodies.len()).await;
    assert_eq!(BTreeSet::from_iter(deliveries.iter().map(|it| &it.origin)).len(), bodies.len());
    let mut received = Vec::from_iter(deliveries.into_iter().map(|it| it.body));
    received.sort();
    bodies.sort();
    assert!(received == bodies);
}

on_each_broker!(a_batch_keeps_to_its_portion_and_comes_again_until_it_is_acknowledged);
async fn a_batch_keeps_to_its_portion_and_comes_again_until_it_is_acknowledged(topic: Topic) {
    let broker = topic.member().await;
    send(&*broker, numbers(100..140)).await;
    let mut all = first_batch(&*broker, Portion { messages: 3, ..PLENTY }).await;
    assert!(all.len() <= 3 && all == broker.receive(PLENTY).await.unwrap());
    broker.acknowledge().await.unwrap();

    let by_size = first_batch(&*broker, Portion { bytes: 4, ..PLENTY }).await;
    assert!(by_size.len() <= 2);
    all.extend(by_size);
    broker.acknowledge().await.unwrap();

    for _ in 0..5 {
        let _ = tokio::time::timeout(ms(0), broker.receive(PLENTY)).await;
    }
    all.extend(take(&*broker, 40 - all.len()).await);
    assert_eq!(sorted_numbers(&all), Vec::from_iter(100..140));
}

on_each_broker!(the_next_member_gets_only_what_was_not_acknowledged_and_with_the_same_origin);
async fn the_next_member_gets_only_what_was_not_acknowledged_and_with_the_same_origin(
    topic: Topic,
) {
    let first = topic.member().await;
    send(&*first, numbers(0..50)).await;
    let mut all = first_batch(&*first, Portion { messages: 10, ..PLENTY }).await;
    first.acknowledge().await.unwrap();
    let abandoned = first_batch(&*first, Portion { messages: 10, ..PLENTY }).await;
    first.close().await;

    let second = topic.member().await;
    let partitions = second.partitions().await.unwrap();
    assert_eq!(
        (partitions.len(), unacknowledged(&partitions)),
        (PARTITIONS, 50 - all.len() as u64)
    );
    all.extend(take(&*second, 50 - all.len()).await);
    assert!(abandoned.iter().all(|delivery| all.contains(delivery)));
    assert_eq!(sorted_numbers(&all), Vec::from_iter(0..50));
    assert_eq!(unacknowledged(&second.partitions().await.unwrap()), 0);
    assert_eq!(take(&*topic.member_of("another").await, 50).await.len(), 50);
}

on_each_broker!(members_that_join_and_leave_share_the_messages_and_repeat_none);
async fn members_that_join_and_leave_share_the_messages_and_repeat_none(topic: Topic) {
    let (first, second) = (topic.member().await, topic.member().await);
    let (mut next, mut taken) = (0, [Vec::new(), Vec::new()]);
    send_to_every_partition(&*first, &mut next).await;
    taken[0].extend(take(&*first, 1).await);
    let take_once = async |broker: &dyn Broker, taken: &mut Vec<Delivery>| {
        taken.extend(broker.receive(Portion { messages: 3, ..PLENTY }).await.unwrap());
        tokio::time::sleep(ms(30)).await;
        broker.acknowledge().await.unwrap();
    };
    until("the second has a share", async || {
        send(&*first, numbers(next..next + 4)).await;
        next += 4;
        let [firsts, seconds] = &mut taken;
        tokio::join!(take_once(&*first, firsts), take_once(&*second, seconds));
        seconds.len() >= 10
    })
    .await;

    second.leave().await;
    send_to_every_partition(&*first, &mut next).await;
    let mut all = taken.concat();
    all.extend(take(&*first, next as usize - all.len()).await);
    assert_eq!(sorted_numbers(&all), Vec::from_iter(0..next));
}

on_each_broker!(a_partition_that_moves_away_and_back_skips_nothing_and_its_offset_never_falls);
async fn a_partition_that_moves_away_and_back_skips_nothing_and_its_offset_never_falls(
    topic: Topic,
) {
    let (stalled, other, observer) =
        (topic.member().await, topic.member().await, topic.member().await);
    let mut highest = BTreeMap::new();
    let mut look = async || {
        let partitions = observer.partitions().await.unwrap();
        for partition in &partitions {
            let before = highest.insert(partition.name.clone(), partition.acknowledged);
            assert!(
                before.unwrap_or(0) <= partition.acknowledged,
                "{partition:?} was at {before:?}"
            );
        }
        partitions
    };
    let mut next = 0;
    send_to_every_partition(&*observer, &mut next).await;
    let mut all = take(&*stalled, next as usize).await;

    // It takes a batch with some of every partition, and sits on it.
    let held_from = next;
    send_to_every_partition(&*observer, &mut next).await;
    tokio::time::sleep(secs(1)).await;
    let held = first_batch(&*stalled, PLENTY).await;
    let sent_since = next;
    send_to_every_partition(&*observer, &mut next).await;
    until("the other has emptied its share", async || {
        all.extend(other.receive(PLENTY).await.unwrap());
        other.acknowledge().await.unwrap();
        look().await.iter().filter(|it| it.acknowledged == it.end).count() == PARTITIONS / 2
    })
    .await;
    let repeated = held.iter().filter(|it| all.contains(it)).count();
    assert!(repeated > 0, "none of {held_from}..{sent_since} moved while it was held");
    other.close().await;
    tokio::time::sleep(secs(4)).await;

    all.extend(held);
    stalled.acknowledge().await.unwrap();
    look().await;
    send_to_every_partition(&*observer, &mut next).await;
    until("all is acknowledged", async || {
        all.extend(stalled.receive(PLENTY).await.unwrap());
        look().await;
        stalled.acknowledge().await.unwrap();
        unacknowledged(&look().await) == 0
    })
    .await;
    stalled.close().await;
    look().await;
    assert_eq!(BTreeSet::from_iter(sorted_numbers(&all)), BTreeSet::from_iter(0..next));
}

on_each_broker!(a_message_that_is_too_large_is_refused_alone);
async fn a_message_that_is_too_large_is_refused_alone(topic: Topic) {
    let broker = topic.member().await;
    let bodies = vec!["1".into(), vec![b'x'; 5_000_000].into(), "2".into()];
    let outcomes = broker.send(broker::Topic::Tasks, bodies).await;
    let [Ok(()), Err(error), Ok(())] = &outcomes[..] else { panic!("{outcomes:?}") };
    assert_eq!((error.kind(), error.may_have_landed()), (StoreErrorKind::TooLarge, false));
    assert_eq!(sorted_numbers(&take(&*broker, 2).await), [1, 2]);
}

on_each_broker!(dead_letters_go_to_their_own_topic);
async fn dead_letters_go_to_their_own_topic(topic: Topic) {
    let dead = topic.beside().await;
    let send_one = async |broker: &dyn Broker| {
        broker.send(broker::Topic::DeadLetters, vec!["1".into()]).await.remove(0)
    };
    let (without, with) = (
        topic.member().await,
        Topic { url: topic.with(&format!("dead_letter_topic={}", dead.name())) }.member().await,
    );
    assert!(with.has_dead_letter_topic() && !without.has_dead_letter_topic());
    assert_mentions(send_one(&*without).await.unwrap_err(), &["dead_letter_topic"]);
    send_one(&*with).await.unwrap();
    assert_eq!((dead.take(1).await, topic.messages().await), (vec!["1".into()], 0));
}

on_each_broker!(one_host_of_several_is_enough_and_none_is_an_outage);
async fn one_host_of_several_is_enough_and_none_is_an_outage(topic: Topic) {
    let nowhere = format!("127.0.0.1:{}", support::server::free_port());
    for hosts in [[&nowhere, topic.hosts()], [topic.hosts(), &nowhere]] {
        let topic = Topic { url: topic.url.replace(topic.hosts(), &hosts.join(",")) };
        for _ in 0..3 {
            topic.send(["1"]).await;
        }
    }
    let mut broker = broker::from_url(&topic.url.replace(topic.hosts(), &nowhere)).unwrap();
    let role = Role { namespace: "default".to_owned(), receives: true };
    let error = broker.open(role, secs(1)).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Unavailable, "{error}");
    assert_eq!(topic.messages().await, 6);
}
