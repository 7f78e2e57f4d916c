//! Real brokers, frozen, killed and restarted under load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use durable_tasks::{AlertKind, Runtime, Status};
use support::fleet::{NodeSettings, Order, Work};
use support::inbox::Inbox;
use support::ledger::Event;
use support::probe::double;
use support::server::Server;
use support::{Backend, Topic, ms, on_each_broker_server, secs, until, volume};
use tokio::task::JoinSet;

use crate::{fleet, on_broker};

on_each_broker_server!(two_consumers_lose_nothing_while_one_is_killed_and_the_broker_restarts);
async fn two_consumers_lose_nothing_while_one_is_killed_and_the_broker_restarts(
    mut server: Server,
) {
    let (topic, tasks) = (Topic::on(&server.url()).await, volume(100_000, 10_000));
    let backend = Backend::at(&topic.url);
    let fleet = fleet(&backend);
    // A file each, so that only the broker can share the work out.
    let settings = |file| NodeSettings {
        fallbacks: vec![backend.in_file(file).url],
        ..NodeSettings::default()
    };
    let mut producer =
        fleet.start(&NodeSettings { submit_only: true, ..NodeSettings::default() }).await;
    let (first, mut second) =
        (fleet.start(&settings("first.db")).await, fleet.start(&settings("second.db")).await);
    let work = Work::Sleep(ms(20));
    let mut produce = async |tasks: u64| {
        // What is refused while the broker is away is submitted again.
        loop {
            let missing = tasks - fleet.ledger().accepted().len() as u64;
            if missing == 0 {
                return;
            }
            let (submitters, delay) = (missing.min(500), Duration::ZERO);
            producer.carry_out(Order::Submit { work, tasks: missing, submitters, delay }).await;
        }
    };
    let until_ended = async |tasks| {
        let (mut ended, mut last_progress) = (0, Instant::now());
        while ended < tasks {
            tokio::time::sleep(ms(500)).await;
            let now = fleet.ledger().ended().len() as u64;
            if std::mem::replace(&mut ended, now) < now {
                last_progress = Instant::now();
            }
            assert!(last_progress.elapsed() < secs(60), "stuck at {ended} of {tasks}");
        }
    };

    produce(tasks / 2).await;
    until_ended(tasks / 10).await;
    let mut firsts = vec![first.kill()];
    let mut first = fleet.start(&settings("first.db")).await;
    firsts.push(first.id());
    until_ended(tasks * 3 / 10).await;
    let restart = async {
        tokio::time::sleep(ms(100)).await;
        server.restart().await;
    };
    tokio::join!(produce(tasks), restart);
    until_ended(tasks).await;
    first.carry_out(Order::Idle).await;
    second.carry_out(Order::Idle).await;

    let ledger = fleet.ledger();
    ledger.assert_every_accepted_task_ended();
    assert_eq!(ledger.accepted().len() as u64, tasks);
    for processes in [&firsts[..], &[second.id()]] {
        let ended = |(process, event): &&(u32, Event)| {
            processes.contains(process) && matches!(event, Event::Ended(_))
        };
        let ran = ledger.0.iter().filter(ended).count() as u64;
        assert!(ran >= tasks / 10, "{processes:?} ran only {ran} of {tasks}");
    }
}

async fn submit_steadily(tasks: Runtime, next: Arc<AtomicU64>, stop: Arc<AtomicBool>) {
    for _ in 0..100_000 {
        if stop.load(Ordering::SeqCst) {
            return;
        }
        tasks.submit(double(next.fetch_add(1, Ordering::SeqCst))).await.unwrap();
        tokio::time::sleep(ms(20)).await;
    }
}

on_each_broker_server!(three_tiers_refuse_and_lose_nothing_as_they_stop_one_after_another);
async fn three_tiers_refuse_and_lose_nothing_as_they_stop_one_after_another(broker: Server) {
    let topic = Topic::on(&broker.url()).await;
    let mut servers = [broker, Server::postgres(&[]).await];
    let (database, inbox) = (servers[1].backend(), Inbox::default());
    let spools = [database.in_file("worker.db"), database.in_file("web.db")];
    let chain = |spool: &Backend| {
        on_broker(&topic.url, &database)
            .store(&database.url)
            .store(&spool.url)
            .store_timeout(secs(3))
    };
    let worker = chain(&spools[0]).workers(2).queue_capacity(0).start().await.unwrap();
    let web = chain(&spools[1]).submit_only().on_alert(inbox.sink()).start().await.unwrap();
    let (next, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let submit =
        |node: &Runtime| submit_steadily(node.clone(), Arc::clone(&next), Arc::clone(&stop));
    let submitters: JoinSet<_> = [&worker, &web].repeat(3).into_iter().map(submit).collect();
    let load_goes_on = async || {
        let (submitted, started) = (next.load(Ordering::SeqCst), database.probe.starts().len());
        until("more tasks are accepted", async || next.load(Ordering::SeqCst) > submitted + 200)
            .await;
        database.probe.until_started(started + 50).await;
    };
    let is_down = |label: &str| {
        let alerts = inbox.of(AlertKind::StoreDown);
        alerts
            .iter()
            .rfind(|it| it.store.as_ref().unwrap().starts_with(label))
            .is_some_and(|it| !it.resolved)
    };
    let labels = [&topic.url[..5], "postgres"];
    let web_spool = spools[1].raw().await;

    // Whether they are killed or frozen, and which comes back first.
    let plans = [(true, 0), (false, 1), (true, 1), (false, 0)];
    for (are_killed, first_up) in plans.into_iter().take(volume(4, 2) as usize) {
        for (server, label) in servers.iter_mut().zip(labels) {
            load_goes_on().await;
            if are_killed {
                server.kill()
            } else {
                server.freeze()
            }
            until("the outage is alerted", async || is_down(label)).await;
        }
        load_goes_on().await;
        assert!(web_spool.count(Status::Pending).await > 0);
        for which in [first_up, 1 - first_up] {
            if are_killed {
                servers[which].restart().await
            } else {
                servers[which].thaw()
            }
            until("the return is alerted", async || !is_down(labels[which])).await;
            until("the spool is empty", async || {
                web_spool.store.counts().await.unwrap().is_empty()
            })
            .await;
            load_goes_on().await;
        }
        let messages = topic.messages().await;
        until("the broker is used again", async || topic.messages().await > messages).await;
    }

    stop.store(true, Ordering::SeqCst);
    submitters.join_all().await;
    // The longer all that took, the longer the backlog that two workers have left.
    worker.resize(64).unwrap();
    let all = BTreeSet::from_iter(0..next.load(Ordering::SeqCst));
    until("every task has run", async || BTreeSet::from_iter(database.probe.starts()) == all).await;
    worker.idle().await;
    for spool in &spools {
        let raw = spool.raw().await;
        until("the spools are empty", async || raw.store.counts().await.unwrap().is_empty()).await;
    }
    let stats = worker.stats().await.unwrap();
    assert_eq!((stats.pending, stats.failed, stats.in_brokers), (0, 0, 0));
}

on_each_broker_server!(a_silent_or_dead_broker_costs_one_deadline_and_keeps_no_buffer);
async fn a_silent_or_dead_broker_costs_one_deadline_and_keeps_no_buffer(mut server: Server) {
    const DEADLINE: Duration = secs(3);
    let (topic, backend) = (Topic::on(&server.url()).await, Backend::postgres());
    let start = async |urls: &[&str]| {
        let builder = urls.iter().fold(backend.builder_without_store(), |it, url| it.store(url));
        builder.store_timeout(DEADLINE).submit_only().start().await
    };
    let (web, storeless) =
        (start(&[&topic.url, &backend.url]).await.unwrap(), start(&[&topic.url]).await.unwrap());
    web.submit(double(0)).await.unwrap();
    storeless.submit(double(0)).await.unwrap();

    server.freeze();
    let started = Instant::now();
    let (stored, refused) = tokio::join!(web.submit(double(1)), storeless.submit(double(1)));
    assert!(refused.unwrap_err().may_have_landed());
    assert!(backend.raw().await.find(stored.unwrap().id()).await.is_some());
    // Were each to wait for the broker, these would take five minutes.
    for n in 2..102 {
        web.submit(double(n)).await.unwrap();
    }
    assert!(started.elapsed() < DEADLINE * 3, "{:?}", started.elapsed());

    // What a client still held would be sent when the broker is back.
    server.kill();
    for refused in storeless.submit_all((0..20_000).map(double)).await {
        refused.unwrap_err();
    }
    assert!(start(&[&topic.url]).await.is_err());
    let late_starter = start(&[&topic.url, &backend.url]).await.unwrap();
    tokio::time::sleep(secs(2)).await;
    server.restart().await;
    until("it takes tasks again", async || storeless.submit(double(0)).await.is_ok()).await;
    assert!(topic.messages().await < 20, "{}", topic.messages().await);
    until("a node that started without it uses it", async || {
        let id = late_starter.submit(double(0)).await.unwrap().id();
        late_starter.get(id).await.unwrap().is_none()
    })
    .await;
}
