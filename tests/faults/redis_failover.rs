//! Redis changes its primary, or moves our slot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use durable_tasks::{Runtime, Status};
use support::probe::{double, gated};
use support::server::Server;
use support::{Backend, assert_mentions, ms, on_redis, secs, until};

/// Diskless replication otherwise waits five seconds for more replicas.
const REPLICATING: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

fn says(server: &Server, question: &[&str], answer: &str) -> bool {
    server.ask::<String>(question).contains(answer)
}

async fn until_says(server: &Server, question: &[&str], answer: &str) {
    until(&format!("the server says {answer}"), async || says(server, question, answer)).await;
}

/// Waits until the replica has all that the primary has taken, which closes the loss window.
async fn until_replicated(primary: &Server, replica: &Server) {
    let offset = |server: &Server| {
        let info: redis::InfoDict = server.ask(&["INFO", "replication"]);
        info.get::<u64>("master_repl_offset").unwrap()
    };
    until_says(primary, &["INFO", "replication"], "state=online").await;
    let written = offset(primary);
    until("the replica has caught up", async || offset(replica) >= written).await;
}

async fn pair(options: &[&str]) -> (Server, Server) {
    let primary = Server::redis(&[&REPLICATING, options].concat()).await;
    let follow = ["--replicaof", "127.0.0.1", &primary.port.to_string()];
    let replica = Server::redis(&[&REPLICATING[..], &follow, options].concat()).await;
    until_replicated(&primary, &replica).await;
    (primary, replica)
}

async fn sentinel_of(primary: &Server, more: &str) -> Server {
    let configuration = format!(
        "sentinel monitor shop 127.0.0.1 {} 1\nsentinel down-after-milliseconds shop 1000\n\
         sentinel failover-timeout shop 5000\n{more}",
        primary.port
    );
    let sentinel = Server::sentinel(&configuration).await;
    until("the sentinel knows the replica", async || sentinel.log().contains("+slave")).await;
    sentinel
}

/// Three primaries, of which the first has nearly every slot, and a replica of the first.
async fn cluster() -> [Server; 4] {
    let mut nodes = Vec::new();
    for _ in 0..4 {
        let options = [
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            "FREE_PORT",
            "--cluster-node-timeout",
            "1500",
        ];
        nodes.push(Server::redis(&[&REPLICATING[..], &options].concat()).await);
    }
    for (node, [first, last]) in nodes.iter().zip([["2", "16383"], ["0", "0"], ["1", "1"]]) {
        node.command(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
    }
    let bus: Vec<String> = nodes[0].ask(&["CONFIG", "GET", "cluster-port"]);
    for node in &nodes[1..] {
        node.command(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port.to_string(), &bus[1]]);
    }
    let id: String = nodes[0].ask(&["CLUSTER", "MYID"]);
    until_says(&nodes[3], &["CLUSTER", "NODES"], &id).await;
    nodes[3].command(&["CLUSTER", "REPLICATE", &id]);
    for node in &nodes {
        until_says(node, &["CLUSTER", "NODES"], &format!("slave {id}")).await;
        until_says(node, &["CLUSTER", "INFO"], "cluster_state:ok").await;
    }
    until_replicated(&nodes[0], &nodes[3]).await;
    nodes.try_into().ok().unwrap()
}

fn shop(url: &str) -> Backend {
    Backend { namespace: "shop".into(), ..Backend::at(url) }
}

/// One task runs and three wait when the primary is lost. All run once, with no restart.
async fn assert_survives(backend: &Backend, lose_primary: impl AsyncFnOnce()) {
    let tasks = backend.builder().workers(1).queue_capacity(0).start().await.unwrap();
    let handles = tasks.submit_all((0..4).map(gated)).await;
    lose_primary().await;
    backend.probe.open_gate();
    for (n, handle) in (0..).zip(handles) {
        assert_eq!(handle.unwrap().result().await, Ok(n));
    }
    assert_eq!(tasks.submit(double(4)).await.unwrap().result().await, Ok(8));
    assert_eq!(backend.probe.sorted_starts(), [0, 1, 2, 3, 4]);
    assert_eq!(tasks.stats().await.unwrap().success, 5);
}

on_redis!(sentinels_replace_a_primary_that_is_killed_or_frozen);
async fn sentinels_replace_a_primary_that_is_killed_or_frozen() {
    for is_killed in [true, false] {
        let (mut primary, replica) = pair(&[]).await;
        let (sentinel, frozen) = (sentinel_of(&primary, "").await, Server::redis(&[]).await);
        frozen.freeze();
        let url = format!("redis+sentinel://{}, {}/shop/2", frozen.address(), sentinel.address());
        assert_survives(&shop(&url), async || {
            until_replicated(&primary, &replica).await;
            if is_killed { primary.kill() } else { primary.freeze() }
        })
        .await;
        assert!(says(&replica, &["INFO", "keyspace"], "db2:"));
    }
}

on_redis!(a_node_leaves_a_primary_that_was_replaced_but_still_takes_writes);
async fn a_node_leaves_a_primary_that_was_replaced_but_still_takes_writes() {
    // Without the command, the sentinel can never turn the old primary into a replica.
    let (primary, replica) = pair(&[]).await;
    primary.command(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof"]);
    let sentinel = sentinel_of(&primary, "").await;
    let backend = shop(&format!("redis+sentinel://{}/shop", sentinel.address()));
    let tasks = backend.start_submit_only().await;
    let fail_over = redis::cmd("SENTINEL").arg("FAILOVER").arg("shop").clone();
    until("it fails over", async || {
        fail_over.exec(&mut sentinel.backend().redis_connection()).is_ok()
    })
    .await;
    until("it has failed over", async || sentinel.log().contains("+switch-master")).await;

    // What the old primary takes meanwhile is lost: that is the window that the docs state.
    let new_primary = backend.moved_to(&replica.url()).raw().await;
    until("tasks reach the new primary", async || {
        new_primary.find(tasks.submit(double(1)).await.unwrap().id()).await.is_some()
    })
    .await;
    assert!(says(&primary, &["INFO", "replication"], "role:master"));
}

on_redis!(a_sentinel_that_missed_the_failover_doesnt_lead_a_node_back);
async fn a_sentinel_that_missed_the_failover_doesnt_lead_a_node_back() {
    let (old, new) = (Server::redis(&[]).await, Server::redis(&[]).await);
    let watching = async |primary: &Server, epoch: u32| {
        let port = primary.port;
        Server::sentinel(&format!(
            "sentinel monitor shop 127.0.0.1 {port} 1\nsentinel config-epoch shop {epoch}"
        ))
        .await
    };
    let (stale, current) = (watching(&old, 1).await, watching(&new, 2).await);
    current.freeze();
    let backend = shop(&format!("redis+sentinel://{},{}/shop", stale.address(), current.address()));
    let tasks = backend.start_submit_only().await;
    current.thaw();
    let raw = backend.moved_to(&new.url()).raw().await;
    let reaches_the_new =
        async || raw.find(tasks.submit(double(1)).await.unwrap().id()).await.is_some();
    until("tasks reach the new primary", reaches_the_new).await;
    current.freeze();
    for _ in 0..40 {
        assert!(reaches_the_new().await);
        tokio::time::sleep(ms(100)).await;
    }
}

on_redis!(a_failover_loses_exactly_what_the_replica_hadnt_received);
async fn a_failover_loses_exactly_what_the_replica_hadnt_received() {
    let (mut primary, replica) = pair(&[]).await;
    let sentinel = sentinel_of(&primary, "").await;
    let tasks =
        shop(&format!("redis+sentinel://{}/shop", sentinel.address())).start_submit_only().await;
    let replicated = tasks.submit(double(1)).await.unwrap().id();
    until_replicated(&primary, &replica).await;
    replica.freeze();
    primary.command(&["CLIENT", "KILL", "TYPE", "replica"]);
    let unreplicated = tasks.submit(double(2)).await.unwrap().id();
    primary.kill();
    replica.thaw();
    until("it has failed over", async || tasks.get(replicated).await.is_ok()).await;
    assert!(tasks.get(replicated).await.unwrap().is_some());
    assert_eq!(tasks.get(unreplicated).await.unwrap(), None);
}

on_redis!(sentinels_have_a_password_of_their_own_and_a_wrong_one_or_name_is_explained);
async fn sentinels_have_a_password_of_their_own_and_a_wrong_one_or_name_is_explained() {
    let primary = Server::redis(&["--requirepass", "hunter2"]).await;
    let watch = format!("sentinel monitor shop 127.0.0.1 {} 1\n", primary.port);
    let sentinel =
        Server::sentinel(&(watch + "sentinel auth-pass shop hunter2\nrequirepass hunter%41@"))
            .await;
    let url = |rest: &str| format!("redis+sentinel://:hunter2@{}/{rest}", sentinel.address());
    let tasks = shop(&url("shop?sentinel_password=hunter%2541%40")).start().await;
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
    for (url, part) in [
        (url("shop"), "sentinel_password"),
        (url("shop?sentinel_password=hunter3"), "refused the user name or password"),
        (url("other?sentinel_password=hunter%2541%40"), "No such master"),
        (format!("redis://:hunter%2541%40@{}", sentinel.address()), "redis+sentinel://"),
        (format!("redis+cluster://:hunter2@{}", primary.address()), "cluster support disabled"),
    ] {
        let error = shop(&url).builder().store("sqlite::memory:").start().await.unwrap_err();
        assert!(!format!("{error:?}").contains("hunter"), "{error:?}");
        assert_mentions(error, &[part]);
    }
}

on_redis!(a_primary_that_turns_read_only_is_left_and_then_used_again);
async fn a_primary_that_turns_read_only_is_left_and_then_used_again() {
    let (primary, replica) = pair(&[]).await;
    assert_survives(&shop(&primary.url()), async || {
        let tasks = shop(&primary.url()).start_submit_only().await;
        primary.command(&["FAILOVER"]);
        until_replicated(&replica, &primary).await;
        let error = tasks.submit(double(9)).await.unwrap_err();
        assert_mentions(error, &["read-only replica", "It was not stored"]);
        replica.command(&["FAILOVER"]);
    })
    .await;
}

on_redis!(a_cluster_replaces_a_killed_primary_that_was_the_only_host_in_the_url);
async fn a_cluster_replaces_a_killed_primary_that_was_the_only_host_in_the_url() {
    let [mut primary, _second, _third, replica] = cluster().await;
    let error = shop(&primary.url()).builder().start().await.unwrap_err();
    assert_mentions(error, &["cluster mode", "redis+cluster://"]);
    assert_survives(&shop(&format!("redis+cluster://{}", primary.address())), async || {
        until_replicated(&primary, &replica).await;
        primary.kill();
    })
    .await;
}

/// Submits until told to stop, and returns how many it did.
async fn stream(tasks: Runtime, stop: Arc<AtomicBool>) -> u64 {
    let mut submitted = 0;
    while !stop.load(Ordering::SeqCst) && submitted < 100_000 {
        tasks.submit(double(submitted)).delay(ms(submitted % 2)).await.unwrap();
        submitted += 1;
    }
    submitted
}

on_redis!(a_planned_failover_and_a_moving_slot_lose_and_rerun_nothing_under_load);
async fn a_planned_failover_and_a_moving_slot_lose_and_rerun_nothing_under_load() {
    let [first, second, third, replica] = cluster().await;
    let backend = shop(&format!("redis+cluster://{}", third.address()));
    let tasks = backend.builder().store_timeout(secs(30)).start().await.unwrap();
    let stop = Arc::new(AtomicBool::new(false));
    let streaming = tokio::spawn(stream(tasks.clone(), Arc::clone(&stop)));
    let more_have_run =
        async || backend.probe.until_started(backend.probe.starts().len() + 200).await;

    more_have_run().await;
    replica.command(&["CLUSTER", "FAILOVER"]);
    until_says(&first, &["INFO", "replication"], "role:slave").await;
    more_have_run().await;

    let (from, to) = (&replica, &second);
    let [from_id, to_id] = [from, to].map(|node| node.ask::<String>(&["CLUSTER", "MYID"]));
    until_says(to, &["CLUSTER", "NODES"], &format!("slave {from_id}")).await;
    let slot = to.ask::<u16>(&["CLUSTER", "KEYSLOT", "{shop}"]).to_string();
    to.command(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]);
    from.command(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]);
    let mut keys: Vec<String> = from.ask(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]);
    // The declared key goes last, so that it alone would let scripts start.
    keys.sort_by_key(|key| key.ends_with("format"));
    for key in keys {
        from.command(&["MIGRATE", "127.0.0.1", &to.port.to_string(), &key, "0", "5000"]);
        tokio::time::sleep(ms(50)).await;
    }
    for node in [to, from] {
        node.command(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]);
    }
    more_have_run().await;

    stop.store(true, Ordering::SeqCst);
    let submitted = streaming.await.unwrap();
    until("all have run", async || backend.probe.starts().len() as u64 >= submitted).await;
    tasks.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..submitted));
    assert_eq!(backend.raw().await.count(Status::Pending).await, 0);
}

#[durable_tasks::durable_task(name = "}{orders}.{}ship")]
async fn braced(#[key] key: String) -> anyhow::Result<String> {
    Ok(key)
}

on_redis!(braces_in_names_keys_and_namespaces_stay_in_one_slot);
async fn braces_in_names_keys_and_namespaces_stay_in_one_slot() {
    let nodes = cluster().await;
    for namespace in ["{}", "}", "{a}{b}", "a{"] {
        let url = format!("redis+cluster://{}", nodes[1].address());
        let tasks = Backend { namespace: namespace.into(), ..Backend::at(&url) }.start().await;
        for key in ["{x}", "}{", "{}"] {
            let handle = tasks.submit(braced(key.into())).delay(ms(1)).await.unwrap();
            assert_eq!(handle.result().await.unwrap(), key);
        }
        assert_eq!(tasks.stats().await.unwrap().success, 3);
    }
}
