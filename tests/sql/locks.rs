//! Other transactions hold what the store needs.

use durable_tasks::store::{Claim, Lane, Lease, Outcome, Set, Take, Target, Token, Write};
use durable_tasks::{Placement, Status, SubmitErrorKind, TaskId};
use support::backend::pending;
use support::probe::{double, gated};
use support::proxy::Proxy;
use support::server::Server;
use support::sql::{Application, pool};
use support::{Backend, assert_mentions, ms, on_each_sqlx, secs};
use tokio::task::JoinSet;

on_each_sqlx!(an_id_in_an_open_transaction_holds_up_only_its_own_submit);
async fn an_id_in_an_open_transaction_holds_up_only_its_own_submit<DB: Application>(
    backend: Backend,
) {
    let file = backend.in_file("tasks.db");
    let tasks = backend.builder().store(&file.url).store_timeout(secs(10)).start().await.unwrap();
    let (mut transaction, id) = (pool::<DB>(&backend, 1).begin().await.unwrap(), TaskId::new());
    tasks.submit(double(0)).id(id).within(&mut transaction).await.unwrap();

    let held_up = tokio::spawn(tasks.submit(double(0)).id(id));
    let others: JoinSet<_> = (1..=200).map(|n| tasks.submit(double(n))).collect();
    for handle in others.join_all().await {
        handle.unwrap().result().await.unwrap();
    }
    assert!(!held_up.is_finished(), "the others waited as long as it did");
    let error = held_up.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.may_have_landed()), (SubmitErrorKind::StoreUnavailable, false));
    assert_mentions(error, &["another transaction holds"]);

    let waiting = tokio::spawn(tasks.submit(double(0)).id(id));
    tokio::time::sleep(ms(300)).await;
    transaction.commit().await.unwrap();
    let handle = waiting.await.unwrap().unwrap();
    assert_eq!((handle.placement(), handle.result().await), (Placement::Duplicate, Ok(0)));
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..=200));
}

on_each_sqlx!(a_duplicate_in_an_open_transaction_holds_up_no_neighbouring_id);
async fn a_duplicate_in_an_open_transaction_holds_up_no_neighbouring_id<DB: Application>(
    backend: Backend,
) {
    let backend = backend.in_own_database();
    let (tasks, id) = (backend.start().await, TaskId::from_bytes([0xaa; 16]));
    let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
    // Its snapshot is older than the task, so only the insert itself can meet the id.
    DB::run(&mut transaction, "SELECT 1 FROM durable_tasks").await;
    tasks.submit(double(0)).id(id).await.unwrap().result().await.unwrap();
    let again = tasks.submit(double(0)).id(id).within(&mut transaction).await.unwrap();
    assert_eq!(again.placement(), Placement::Duplicate);
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
}

on_each_sqlx!(locked_rows_hold_up_only_their_own_tasks);
async fn locked_rows_hold_up_only_their_own_tasks<DB: Application>(backend: Backend) {
    let tasks = backend.builder().workers(100).lease(secs(1)).start().await.unwrap();
    let _other = backend.builder().lease(secs(1)).start().await.unwrap();
    let handles: Vec<_> =
        tasks.submit_all((0..100).map(gated)).await.into_iter().flatten().collect();
    let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
    for handle in handles.iter().step_by(2) {
        let lock = format!(
            "SELECT 1 FROM durable_tasks WHERE id = '{}' AND namespace = '{}' FOR UPDATE",
            handle.id(),
            backend.namespace
        );
        assert_eq!(DB::run(&mut transaction, &lock).await, 1);
    }
    // The others' leases must be renewed meanwhile.
    tokio::time::sleep(secs(3)).await;
    backend.probe.open_gate();
    backend.raw().await.until_count(Status::Success, 50).await;
    assert_eq!(tasks.submit(double(100)).await.unwrap().result().await, Ok(200));
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..=100));

    transaction.rollback().await.unwrap();
    for (n, handle) in (0..).zip(handles) {
        assert_eq!(handle.result().await, Ok(n));
    }
}

support::with_servers!(a_node_that_vanishes_in_mid_transaction_keeps_no_row_locked {
    postgres => super::vanishes_in_mid_transaction(super::Server::postgres(&[]).await),
    mysql => super::vanishes_in_mid_transaction(super::Server::mysql(&[]).await)
});
async fn vanishes_in_mid_transaction(server: Server) {
    let (backend, proxy) = (server.backend(), Proxy::to(&server).await);
    let raw = backend.raw().await;
    let record = raw.record(raw.insert(pending("a", "{}")).await).await;
    let mut far = durable_tasks::store::from_url(&proxy.url()).unwrap();
    far.open(backend.identity(), secs(3)).await.unwrap();

    proxy.go_silent_at_commit();
    let cancel =
        Write::Set(Set::new(Target::from(&record), record.state.with_status(Status::Cancelled)));
    tokio::select! {
        _ = far.commit([cancel.clone()].into()) => panic!("it was answered"),
        () = support::until("its COMMIT is held back", async || proxy.replies_dropped() == 1) => {}
    }
    assert!(matches!(raw.write(cancel.clone()).await, Outcome::Refused(_)));
    support::until("the lock is gone", async || {
        matches!(raw.write(cancel.clone()).await, Outcome::Done)
    })
    .await;
}

support::on_each_sql_server!(
    no_deadlock_reaches_16_submitters_or_8_claimers_on_a_nearly_empty_table
);
async fn no_deadlock_reaches_16_submitters_or_8_claimers_on_a_nearly_empty_table(backend: Backend) {
    const EACH: u64 = 150;
    let (backend, mut nodes) = (backend.in_own_database(), JoinSet::new());
    let mut claimers = Vec::new();
    for _ in 0..8 {
        claimers.push(backend.builder().workers(2).store_timeout(secs(10)).start().await.unwrap());
    }
    for first in (0..16).map(|submitter| submitter * EACH) {
        let tasks = backend.builder().submit_only().store_timeout(secs(10)).start().await.unwrap();
        nodes.spawn(async move {
            for n in first..first + EACH {
                tasks.submit(double(n)).await.unwrap();
            }
        });
    }
    nodes.join_all().await;
    backend.raw().await.until_count(Status::Success, 16 * EACH).await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..16 * EACH));
}

support::on_each_sql_server!(a_claim_locks_only_what_it_takes);
async fn a_claim_locks_only_what_it_takes(backend: Backend) {
    let backend = backend.in_own_database();
    backend.raw().await.insert_all((0..400).map(|_| pending("a", "{}"))).await;
    let mut claimers = JoinSet::new();
    for _ in 0..8 {
        let raw = backend.raw().await;
        claimers.spawn(async move {
            for _ in 0..25 {
                // Had another claim locked every candidate, this one would skip them all.
                assert!(
                    matches!(raw.write(claim_one()).await, Outcome::Claimed(it) if it.len() == 1)
                );
            }
        });
    }
    claimers.join_all().await;
}

pub fn claim_one() -> Write {
    Write::Claim(Claim {
        takes: vec![Take::new(Lane::new("a"), 1)],
        max_bytes: usize::MAX,
        lease: Lease { token: Token::random(), duration: secs(60) },
        due_by: None,
    })
}

on_each_sqlx!(a_locked_table_is_an_outage_for_as_long_as_it_lasts);
async fn a_locked_table_is_an_outage_for_as_long_as_it_lasts<DB: Application>(backend: Backend) {
    let backend = backend.in_own_database();
    let (spool, raw) = (backend.in_file("spool.db"), backend.raw().await);
    let tasks = backend.builder().store(&spool.url).store_timeout(secs(1)).start().await.unwrap();
    let mut dba = pool::<DB>(&backend, 1).acquire().await.unwrap().detach();
    let lock = if backend.is_postgres() {
        "BEGIN; LOCK durable_tasks IN SHARE MODE"
    } else {
        "LOCK TABLES durable_tasks READ"
    };
    DB::run(&mut dba, lock).await;
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
    assert!(
        tokio::time::timeout(secs(1), raw.store.commit([Write::Heartbeat].into())).await.is_err()
    );
    drop(dba);
    raw.until_count(Status::Success, 1).await;
}

support::on_mysql!(locked_gaps_send_new_tasks_to_the_fallback_and_cost_no_lease);
async fn locked_gaps_send_new_tasks_to_the_fallback_and_cost_no_lease() {
    let backend = Backend::mysql().in_own_database();
    let tasks = backend.builder().store(backend.in_file("spool.db").url).start().await.unwrap();
    // Not a task of the node's, whose own renewal might have the row just then.
    let raw = backend.raw().await;
    let record = raw.record(raw.insert(support::backend::leased("a", "{}", secs(60))).await).await;
    let mut dba = pool::<sqlx::MySql>(&backend, 1).begin().await.unwrap();
    // No row has this id, so it locks the gap that all new ids fall in.
    let lock = "SELECT 1 FROM durable_tasks WHERE id = 'f' AND namespace = 'default' FOR UPDATE";
    sqlx::MySql::run(&mut dba, lock).await;

    let writes = [Write::Renew(Target::from(&record), secs(60)), Write::Insert(pending("a", "{}"))];
    let mut store = durable_tasks::store::from_url(&backend.url).unwrap();
    store.open(backend.identity(), secs(2)).await.unwrap();
    let outcomes = store.commit(writes.into()).await.unwrap();
    assert!(matches!(outcomes[..], [Outcome::Done, Outcome::Refused(_)]), "{outcomes:?}");
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
}
