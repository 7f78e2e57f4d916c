//! Real processes on one store, each running `node.rs`.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::ledger::{Event, Ledger};
use crate::server::signal;
use crate::{Backend, until};

/// What isn't given has the library's default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NodeSettings {
    pub workers: Option<usize>,
    pub queue_capacity: Option<usize>,
    pub lease: Option<Duration>,
    /// The queues that it runs besides the default one, each with its workers.
    pub queues: Vec<(String, usize)>,
    pub replay_schedule: Option<String>,
    pub submit_only: bool,
    pub on_overflow: bool,
    /// The URLs of further stores.
    pub fallbacks: Vec<String>,
    /// Makes the node exit as its forwarder is about to take this step.
    pub exit_before: Option<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Insert,
    Delete,
    Acknowledge,
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub url: String,
    pub namespace: String,
    pub ledger: PathBuf,
    pub settings: NodeSettings,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Work {
    Sleep(Duration),
    /// Aborts the process, this long after it starts.
    Abort(Duration),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Each of `submitters` awaits one submit at a time.
    Submit {
        work: Work,
        tasks: u64,
        submitters: u64,
        delay: Duration,
    },
    /// Submits tasks that leave no line in the ledger.
    Flood(u64),
    /// Submits `double(0)` from within the trace that has this `traceparent` and `tracestate`.
    SubmitInTrace(String, String),
    /// Blocks every thread of the application's Tokio runtime.
    BlockThreads(Duration),
    Idle,
    Shutdown,
}

impl Order {
    pub fn submit(work: Work, tasks: u64) -> Self {
        Self::Submit { work, tasks, submitters: tasks.min(16), delay: Duration::ZERO }
    }
}

pub struct Fleet {
    program: &'static str,
    backend: Backend,
}

impl Fleet {
    pub fn new(program: &'static str, backend: &Backend) -> Self {
        Self { program, backend: backend.clone() }
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.backend.folder.path().join("ledger")
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::read(&self.ledger_path())
    }

    pub async fn until_runs(&self, runs: usize) {
        until(&format!("{runs} runs have started"), async || self.ledger().runs() >= runs).await;
    }

    pub async fn start(&self, settings: &NodeSettings) -> Node {
        self.start_with(Command::new(self.program), settings).await
    }

    /// `command` must end up running [`Self::program`] in the same process.
    pub async fn start_with(&self, command: Command, settings: &NodeSettings) -> Node {
        let node = self.spawn(command, settings);
        until("the node is ready", async || node.events().contains(&Event::Ready)).await;
        node
    }

    pub fn program(&self) -> &'static str {
        self.program
    }

    /// Doesn't wait, for a node that may die as it starts.
    pub fn spawn(&self, mut command: Command, settings: &NodeSettings) -> Node {
        let Backend { url, namespace, .. } = self.backend.clone();
        let launch =
            Launch { url, namespace, ledger: self.ledger_path(), settings: settings.clone() };
        command.arg(serde_json::to_string(&launch).unwrap()).stdin(Stdio::piped());
        let process = command.current_dir(self.backend.folder.path()).spawn().unwrap();
        Node { process, ledger: launch.ledger, orders: 0 }
    }
}

pub struct Node {
    pub process: Child,
    ledger: PathBuf,
    orders: usize,
}

impl Node {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn events(&self) -> Vec<Event> {
        let own = Ledger::read(&self.ledger).0.into_iter().filter(|(it, _)| *it == self.id());
        own.map(|(_, event)| event).collect()
    }

    pub fn order(&mut self, order: Order) {
        self.orders += 1;
        let line = serde_json::to_string(&order).unwrap();
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits until the order has been carried out, and returns the process's peak memory.
    pub async fn carry_out(&mut self, order: Order) -> u64 {
        self.order(order);
        loop {
            let exited = self.exit_status();
            let peak = |event| if let Event::Done(peak) = event { Some(peak) } else { None };
            if let Some(peak) = self.events().into_iter().filter_map(peak).nth(self.orders - 1) {
                return peak;
            }
            assert_eq!(exited, None, "the node has exited");
            tokio::time::sleep(crate::ms(20)).await;
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().unwrap()
    }

    pub fn freeze(&self) {
        signal(&self.process, Signal::STOP);
    }

    pub fn thaw(&self) {
        signal(&self.process, Signal::CONT);
    }

    /// With SIGKILL. Returns the id that the process had.
    pub fn kill(self) -> u32 {
        self.id()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
