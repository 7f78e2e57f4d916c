//! The fault campaign. `docs/campaign.md` says what it does, and how to run a longer one.

#![cfg(unix)]

mod checker;
mod director;
mod history;
#[allow(dead_code, reason = "the node has the rest")]
mod journal;
mod site;

use std::sync::{Condvar, Mutex};

use support::ms;
use support::proxy::Proxy;
use support::server::Server;

use self::checker::{Checker, Rule, Verdict};
use self::director::Director;
use self::history::History;
use self::journal::{Fault, LEASE, Sabotage};
use self::site::Site;

/// More tasks than a pool holds.
const BURST: u64 = 100;

/// With too many at once, a small machine would starve nodes of their leases, and no fault would
/// say so.
struct Turn;

static TURNS_TAKEN: (Mutex<u64>, Condvar) = (Mutex::new(0), Condvar::new());

impl Turn {
    fn wait() -> Self {
        let none_is_free = |taken: &mut u64| *taken >= setting("CAMPAIGN_AT_ONCE", 2);
        *TURNS_TAKEN.1.wait_while(TURNS_TAKEN.0.lock().unwrap(), none_is_free).unwrap() += 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TURNS_TAKEN.0.lock().unwrap() -= 1;
        TURNS_TAKEN.1.notify_one();
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.trim().parse().expect(name))
}

async fn judge(mut director: Director) -> (History, Verdict, Site) {
    let (remains, site) = (director.finish().await, director.site);
    let history = History::read(&std::fs::read_to_string(site.file("journal")).unwrap());
    let (is_a_chain, is_on_sqlite) = (site.is_a_chain(), site.store.is_sqlite());
    let verdict =
        Checker { history: &history, remains: &remains, is_a_chain, is_on_sqlite }.check();
    (history, verdict, site)
}

macro_rules! on_each_site {
    ($($name:ident => $site:expr),*) => {
        mod every_promise_holds {
            use super::*;
            $(
                #[test]
                #[ignore = "needs a server: tests/run starts it"]
                fn $name() {
                    let _turn = Turn::wait();
                    let limit = 300 + 30 * setting("CAMPAIGN_FAULTS", 8);
                    support::run_test_within(support::secs(limit), async { campaign(stringify!($name), $site.await).await });
                }
            )*
        }
    };
}

on_each_site! {
    sqlite => Site::sqlite(),
    redis => Site::on(Server::durable_redis().await),
    postgres => Site::on(Server::postgres(&[]).await),
    mysql => Site::on(Server::mysql(&[]).await),
    kafka_chain => Site::behind(Server::kafka(&[]).await),
    rocketmq_chain => Site::behind(Server::rocketmq(&["flushDiskType=SYNC_FLUSH"]).await)
}

async fn campaign(name: &str, site: Site) {
    let seed = setting("CAMPAIGN_SEED", 1);
    let mut director = Director::start(site, seed, setting("CAMPAIGN_BURST", BURST), None);
    for fault in director.plan(setting("CAMPAIGN_FAULTS", 8).try_into().unwrap()) {
        director.inflict(fault).await;
    }
    let failed_shutdowns = director.failed_shutdowns;
    let (history, Verdict { objections, recoveries_timed, twins_excused }, site) =
        judge(director).await;

    let count =
        |wanted: fn(&history::Task) -> usize| history.tasks.values().map(wanted).sum::<usize>();
    let (accepted, refused) =
        (count(|it| it.is_promised.into()), count(|it| it.was_plainly_refused.into()));
    let (runs, sound) = (count(|it| it.runs.len()), count(|it| it.sound_runs().count()));
    let faults = history.faults.len();
    let shutdowns = history.faults.iter().filter(|it| it.fault == Fault::Shutdown).count();
    let replies_dropped = site.proxies.iter().map(Proxy::replies_dropped).sum::<usize>();
    println!(
        "{name}: {faults} faults, {accepted} tasks accepted, {refused} refused, {runs} runs, {sound} \
         of them sound, {recoveries_timed} recoveries timed, {twins_excused} twins excused, \
         {replies_dropped} replies dropped, {shutdowns} clean shutdowns and {failed_shutdowns} others"
    );
    if !objections.is_empty() {
        let kept = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join(format!("campaign-{name}-{seed}"));
        std::fs::create_dir_all(&kept).unwrap();
        for file in ["journal", "node-0.log", "node-1.log", "node-2.log"] {
            std::fs::copy(site.file(file), kept.join(file)).unwrap();
        }
        let firsts =
            objections.iter().map(|(rule, all)| (rule, all.len(), &all[..all.len().min(3)]));
        panic!("{:#?}\nThe journal and the logs are in {}", Vec::from_iter(firsts), kept.display());
    }

    assert!(sound > runs / 4 && accepted > 100, "the checker had too little to judge");
    let stored = count(|it| it.runs.iter().filter(|run| run.stored_at.is_some()).count());
    assert!(stored > runs / 2, "the witness has missed the ends of runs");
    // One fault can leave a twin of each task in a batch.
    let most_twins = (accepted / 50).max(1000);
    assert!(twins_excused <= most_twins, "the faults can't explain so many second runs");
    assert!(failed_shutdowns <= shutdowns + 1, "most shutdowns failed");
    if history.faults.iter().any(|it| it.fault == Fault::DropReply) {
        assert!(replies_dropped > 0, "no write held a marker");
    }
    // A few faults may happen to give neither. A chain refuses tasks only at a shutdown.
    if faults >= 100 {
        assert!(recoveries_timed > 0 && (refused > 0 || site.is_a_chain()), "a rule went untried");
    }
}

macro_rules! sabotages {
    ($($name:ident: $sabotage:ident, $faults:expr => $rule:ident;)*) => {
        mod the_checker_objects {
            use super::*;
            $(
                #[test]
                #[ignore = "needs a server: tests/run starts it"]
                fn $name() {
                    let _turn = Turn::wait();
                    support::run_test(sabotaged(Sabotage::$sabotage, &$faults, Rule::$rule));
                }
            )*
        }
    };
}

sabotages! {
    without_write_ahead: WriteAhead, [Fault::Kill; 2] => NothingIsLost;
    without_token_checks: TokenChecks, [Fault::Freeze; 4] => OnlyAFaultReruns;
    without_lease_renewal: LeaseRenewal, [] => OnlyAFaultReruns;
}

async fn sabotaged(sabotage: Sabotage, faults: &[Fault], rule: Rule) {
    let mut director =
        Director::start(Site::on(Server::redis(&[]).await).await, 1, BURST, Some(sabotage));
    tokio::time::sleep(ms(LEASE * 2)).await;
    for &fault in faults {
        director.inflict(fault).await;
    }
    let objections = judge(director).await.1.objections;
    assert!(objections.contains_key(&rule), "it objects only to {objections:#?}");
}
