//! Starts the nodes, and inflicts one fault after another.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;
use std::time::Instant;

use durable_tasks::{Status, TaskFilter, TaskRecord};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use support::ms;
use support::programs::Running;
use support::server::signal;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::checker::RECOVERY;
use crate::journal::{Event, Fault, Journal, LEASE, Launch, Sabotage, Time, now};
use crate::site::{NODES, Site};

pub struct Director {
    pub site: Site,
    burst: u64,
    sabotage: Option<Sabotage>,
    random: StdRng,
    journal: Journal,
    scribe: Option<JoinHandle<()>>,
    nodes: Vec<Running>,
    kills: usize,
    /// When each node last got its store back.
    reconnected_at: [Option<Time>; NODES],
    /// The journal has these as kills.
    pub failed_shutdowns: usize,
}

/// What the stores hold at the end.
pub struct Remains {
    /// Of the tasks that haven't succeeded.
    pub records: Vec<TaskRecord>,
    /// Tasks that are yet to run, or to leave a broker or a node's own file.
    pub stuck: u64,
}

impl Director {
    pub fn start(site: Site, seed: u64, burst: u64, sabotage: Option<Sabotage>) -> Self {
        let scribe = Some(start_scribe(&site));
        let (journal, random) = (Journal::open(&site.file("socket")), StdRng::seed_from_u64(seed));
        let mut director = Self {
            site,
            burst,
            sabotage,
            random,
            journal,
            scribe,
            nodes: Vec::new(),
            kills: 0,
            reconnected_at: [None; NODES],
            failed_shutdowns: 0,
        };
        director.nodes = (0..NODES).map(|node| director.launch(node)).collect();
        director
    }

    /// Tries again as a supervisor would, since a server may only just have come back.
    fn launch(&mut self, node: usize) -> Running {
        let (urls, journal) = (self.site.urls(node), self.site.file("socket"));
        let seed = self.random.random::<u32>().into();
        let launch = serde_json::to_string(&Launch {
            urls,
            journal,
            seed,
            burst: self.burst,
            sabotage: self.sabotage,
        });
        let log = self.site.file(&format!("node-{node}.log"));
        for _ in 0..10 {
            // A file that can't grow must give an error, and not a signal.
            let mut command = Command::new("sh");
            command.args([
                "-c",
                r#"trap '' XFSZ; exec "$0" "$@""#,
                env!("CARGO_BIN_EXE_campaign-node"),
            ]);
            command.arg(launch.as_ref().unwrap()).stdin(Stdio::piped());
            command.stderr(File::options().create(true).append(true).open(&log).unwrap());
            let mut running = Running::start(&mut command);
            if block_in_place(|| running.lines.next()).is_some() {
                return running;
            }
        }
        panic!("the node doesn't start:\n{}", std::fs::read_to_string(log).unwrap());
    }

    /// Every kind that the site allows comes once before any comes again.
    pub fn plan(&mut self, faults: usize) -> Vec<Fault> {
        let mut kinds = vec![Fault::Kill, Fault::Freeze, Fault::Shutdown, Fault::FreezeServer];
        if !self.site.servers.is_empty() {
            kinds.extend([Fault::RestartServer, Fault::Cut, Fault::DropReply]);
        }
        if !self.site.servers.is_empty() || cfg!(target_os = "linux") {
            kinds.push(Fault::Fill);
        }
        let round = || {
            kinds.shuffle(&mut self.random);
            kinds.clone()
        };
        std::iter::repeat_with(round).flatten().take(faults).collect()
    }

    pub async fn inflict(&mut self, mut fault: Fault) {
        // In the longer pauses, the runs that the last fault held up become sound.
        sleep(ms(self.random.random_range(300..2500))).await;
        let node = self.random.random_range(0..NODES);
        let server = self.random.random_range(0..self.site.servers.len().max(1));
        // Half of them outlast a lease, and the recovery after it.
        let span = ms(match self.random.random_bool(0.5) {
            _ if self.sabotage.is_some() => LEASE * 3,
            true => self.random.random_range(LEASE * 3 / 2..LEASE * 5 / 2),
            false => self.random.random_range(100..LEASE),
        });
        let (since, process) = (now(), self.nodes[node].process.id());
        assert_eq!(self.nodes[node].process.try_wait().unwrap(), None, "a node has died by itself");
        match fault {
            Fault::Kill => self.nodes[node].process.kill().unwrap(),
            Fault::Shutdown => {
                self.tell(node, "shutdown");
                match block_in_place(|| self.nodes[node].process.wait()).unwrap().code() {
                    Some(0) => {}
                    // A server that has only just come back may not yet take what it holds.
                    Some(1)
                        if self.reconnected_at[node]
                            .is_some_and(|at| since < at + RECOVERY * 2) =>
                    {
                        self.failed_shutdowns += 1;
                        fault = Fault::Kill;
                    }
                    code => panic!("the shutdown ended with {code:?}"),
                }
            }
            Fault::Freeze => {
                signal(&self.nodes[node].process, Signal::STOP);
                sleep(span).await;
                signal(&self.nodes[node].process, Signal::CONT);
            }
            Fault::Cut => {
                self.site.proxies[node].cut();
                sleep(span).await;
                self.site.proxies[node].restore();
            }
            Fault::DropReply => self.drop_replies(node).await,
            Fault::RestartServer => self.site.servers[server].restart().await,
            Fault::FreezeServer => self.site.freeze(server, span).await,
            Fault::Fill => {
                self.set_full(true);
                sleep(span).await;
                self.set_full(false);
            }
        }
        let hits_a_server =
            matches!(fault, Fault::RestartServer | Fault::FreezeServer | Fault::Fill);
        self.journal.note(Event::Fault { fault, node: (!hits_a_server).then_some(process), since });

        if hits_a_server {
            self.reconnected_at.fill(Some(now()));
        } else if fault == Fault::Cut {
            self.reconnected_at[node] = Some(now());
        }
        if matches!(fault, Fault::Kill | Fault::Shutdown) {
            let _ = self.nodes[node].process.wait();
            self.nodes[node] = self.launch(node);
        }
        // A further fault would start the other nodes' wait for its tasks afresh.
        self.kills += usize::from(fault == Fault::Kill);
        if fault == Fault::Kill && self.kills % 4 == 1 {
            sleep(ms(RECOVERY)).await;
        }
    }

    async fn drop_replies(&self, node: usize) {
        let proxy = &self.site.proxies[node];
        // What only a write holds. MySQL's statements are prepared once, so there it is the start.
        let markers = match &self.site.store {
            store if store.is_redis() => ["plain", "ordered", "limited"],
            store if store.is_postgres() => ["\"millis\"", "plain", "UPDATE durable_tasks"],
            _ => ["START TRANSACTION;"; 3],
        };
        for marker in markers.repeat(3) {
            proxy.drop_reply_to(marker, false);
            sleep(ms(150)).await;
        }
        proxy.drop_reply_to("what no request holds", false);
    }

    fn set_full(&self, is_full: bool) {
        if !self.site.servers.is_empty() {
            return self.site.set_full(is_full);
        }
        // A limit on the size of files needs no privilege, and can be lifted.
        #[cfg(target_os = "linux")]
        for node in &self.nodes {
            use rustix::process::{Pid, Resource, Rlimit, prlimit};
            let limit = Rlimit { current: is_full.then_some(0), maximum: None };
            prlimit(Some(Pid::from_child(&node.process)), Resource::Fsize, limit).unwrap();
        }
    }

    fn tell(&mut self, node: usize, word: &str) {
        writeln!(self.nodes[node].process.stdin.as_mut().unwrap(), "{word}").unwrap();
    }

    /// Lets the nodes run what is left, for as long as they get on with it.
    pub async fn finish(&mut self) -> Remains {
        for node in 0..NODES {
            self.tell(node, "rest");
            block_in_place(|| self.nodes[node].line());
        }
        let admins = self.site.admins().await;
        let (mut fewest, mut progress_at, mut empty_looks) = (u64::MAX, Instant::now(), 0);
        let mut stuck = 0;
        let patience = self.site.longest_standstill();
        // A task on its way between tiers may be in none of the counts, so it looks more than once.
        while empty_looks < 3 && progress_at.elapsed() < patience {
            let mut left = self.site.in_broker().await;
            for (admin, position) in admins.iter().zip(0..) {
                let stats = admin.stats().await.unwrap();
                let stranded = if position > 0 { stats.failed + stats.success } else { 0 };
                left = left.saturating_add(stats.pending + stats.running + stranded);
            }
            if left < fewest {
                (fewest, progress_at) = (left, Instant::now());
            }
            stuck = left;
            empty_looks = if left == 0 { empty_looks + 1 } else { 0 };
            sleep(ms(400)).await;
        }
        self.nodes.clear();
        UnixDatagram::unbound().unwrap().send_to(&[], self.site.file("socket")).unwrap();
        self.scribe.take().unwrap().join().unwrap();

        let mut records = Vec::new();
        for admin in &admins {
            for status in Status::ALL.into_iter().filter(|&it| it != Status::Success) {
                let mut export = admin.export(TaskFilter::new().status(status));
                while let Some(batch) = export.next_batch().await.unwrap() {
                    records.extend(batch);
                }
            }
        }
        Remains { records, stuck }
    }
}

/// Writes each entry to the file `journal`, until an empty one comes.
fn start_scribe(site: &Site) -> JoinHandle<()> {
    let socket = UnixDatagram::bind(site.file("socket")).unwrap();
    let mut file = BufWriter::new(File::create(site.file("journal")).unwrap());
    std::thread::spawn(move || {
        let mut entry = [0; 1024];
        while let length @ 1.. = socket.recv(&mut entry).unwrap() {
            file.write_all(&entry[..length]).and_then(|()| file.write_all(b"\n")).unwrap();
        }
        file.flush().unwrap();
    })
}
