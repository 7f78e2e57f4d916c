//! Stores have quicker ways for crowds of ordinary writes. Those must change nothing but the speed.

use durable_tasks::store::{
    Filter, Insert, Lease, Outcome, Prune, Query, Record, Set, State, Target, Timestamp, Token,
    When, Write,
};
use durable_tasks::{Status, TaskId};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use support::backend::{Raw, pending};
use support::{Backend, on_each_store, secs};

use crate::{assert_outcome, claim, claim_of, ids, take};

const NAMES: [&str; 2] = ["a", "b\u{e9}"];
const KEYS: [&str; 3] = ["", "k", "\0'"];
/// What each task that is inserted as running is leased under.
const TOKEN: Token = Token(2);

fn new_task(random: &mut StdRng, id: TaskId, status: Status) -> Write {
    let payloads: [&[u8]; 3] = [b"{}", b"\xff\0", b"[\"\\\"]"];
    let (name, payload) = (NAMES.choose(random).unwrap(), payloads.choose(random).unwrap());
    Write::Insert(Insert {
        key: KEYS.get(random.random_range(0..6)).map(|&key| key.into()),
        state: State { status, priority: random.random_range(-1..2), ..State::default() },
        lease: (status == Status::Running).then_some(Lease { token: TOKEN, duration: secs(60) }),
        due: When::After(secs(if random.random_ratio(1, 30) { 3600 } else { 0 })),
        ..Insert::new(id, *name, payload.to_vec())
    })
}

fn end_of_run(random: &mut StdRng, id: TaskId, status: Status) -> Write {
    let token = if random.random_ratio(1, 6) { Token(4) } else { TOKEN };
    let state = State {
        status,
        priority: random.random_range(-1..2),
        failures: random.random_range(0..2),
        crashes: random.random_range(0..2),
        last_error: random.random_bool(0.3).then(|| "it's broken".into()),
        output: random.random_bool(0.4).then(|| "[7]".into()),
        ..State::default()
    };
    Write::Set(Set::new(Target { id, row: None, status: Status::Running, token }, state))
}

/// All that is stored, with each time as its distance from the write that set it.
async fn contents(raw: &Raw, tasks: &[TaskId]) -> Vec<String> {
    let find = async |filter| {
        let query = Query { payloads: true, outputs: true, ..Query::new(filter, 1000) };
        raw.store.find(query).await.unwrap().records
    };
    let describe = |it: Record| {
        let times = [it.due_at, it.lease_until].map(|time| time.since(it.created_at));
        let (owned, sizes) = (it.owner.map(|it| it == raw.node), (it.payload_len, it.output_len));
        let State { last_error, output, unprepared, .. } = &it.state;
        let rest = (it.id, &it.name, &it.key, &it.payload, it.token, it.turn);
        format!(
            "{rest:?} {:?} {last_error:?} {output:?} {unprepared} {times:?} {owned:?} {sizes:?}",
            it.state
        )
    };
    let mut lines = Vec::from_iter(find(Filter::Ids(tasks.into())).await.into_iter().map(describe));
    for key in KEYS {
        lines.push(format!("{key:?}: {:?}", ids(&find(Filter::Key(key.into())).await)));
    }
    for status in Status::ALL {
        let mut listed = ids(&find(Filter::Status(status, None)).await);
        listed.sort();
        lines.push(format!("{status}: {listed:?}"));
    }
    lines
}

on_each_store!(a_crowd_of_writes_does_what_the_same_writes_do_one_by_one);
async fn a_crowd_of_writes_does_what_the_same_writes_do_one_by_one(backend: Backend) {
    let mut other = backend.clone();
    other.namespace += "-apart";
    let (together, apart) = (backend.raw().await, other.raw().await);
    let mut random = StdRng::seed_from_u64(7);
    let tasks = Vec::from_iter((0..120).map(|_| TaskId::new()));
    for round in 0..16 {
        let mut chosen = Vec::from_iter(tasks.sample(&mut random, 24).copied());
        if round % 8 == 7 {
            chosen[5] = chosen[4];
        }
        let mut writes = Vec::new();
        for stretch in chosen.chunks(8) {
            let kind = random.random_range(0..if round % 4 == 3 { 7 } else { 6 });
            writes.extend(stretch.iter().map(|&id| match kind {
                0 => new_task(&mut random, id, Status::Pending),
                1 | 2 => new_task(&mut random, id, Status::Running),
                3..6 => end_of_run(&mut random, id, Status::Success),
                _ => end_of_run(&mut random, id, Status::Running),
            }));
        }
        let rowless = |outcome| match outcome {
            Outcome::Inserted { .. } => "Inserted".to_owned(),
            other => format!("{other:?}"),
        };
        let outcomes = together.commit(writes.clone()).await;
        for (write, outcome) in writes.into_iter().zip(outcomes) {
            // With a heartbeat, it takes no store's quicker way.
            let alone = apart.commit([write, Write::Heartbeat]).await.remove(0);
            assert_eq!(rowless(outcome), rowless(alone), "in round {round}");
        }
    }
    assert_eq!(contents(&together, &tasks).await, contents(&apart, &tasks).await);
    assert!(together.count(Status::Success).await > 10);

    let all = || claim_of(NAMES.map(|name| take(name, 100)));
    let claimed = ids(&claim(&together, all()).await);
    assert!(claimed.len() > 3);
    assert_eq!(claimed, ids(&claim(&apart, all()).await));
    let prune = Write::Prune(Prune { before: Timestamp::MAX, limit: 1000, max_bytes: usize::MAX });
    let successes = together.count(Status::Success).await as usize;
    assert_outcome!(together.write(prune).await, Outcome::Pruned(it) if it == successes);
}

on_each_store!(commits_that_are_under_way_together_each_get_their_own_outcomes);
async fn commits_that_are_under_way_together_each_get_their_own_outcomes(backend: Backend) {
    let raw = backend.raw().await;
    let commit = async |size| {
        let outcomes = raw.commit((0..size).map(|_| Write::Insert(pending("a", "{}")))).await;
        assert_eq!(outcomes.len(), size);
        assert!(outcomes.iter().all(|it| matches!(it, Outcome::Inserted { .. })));
    };
    for _ in 0..10 {
        tokio::join!(commit(1), commit(2), commit(3), commit(4), commit(5));
    }
    assert_eq!(raw.count(Status::Pending).await, 150);
}
