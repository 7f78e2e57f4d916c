//! A Redis server of one test's own, which it may freeze, kill and reconfigure.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Backend, provided, until};

pub struct RedisServer {
    pub port: u16,
    /// `PORT` stands for the port.
    options: Vec<String>,
    folder: TempDir,
    process: Option<Child>,
}

impl RedisServer {
    pub async fn start(options: &[&str]) -> Self {
        let options = options.iter().map(ToString::to_string).collect();
        let mut server =
            Self { port: 0, options, folder: tempfile::tempdir().unwrap(), process: None };
        for _ in 0..20 {
            server.port = free_port();
            if server.launch().await {
                return server;
            }
        }
        panic!("Redis didn't start: {}", server.log());
    }

    /// With a sync before each reply, so that a kill loses nothing.
    pub async fn start_durable() -> Self {
        Self::start(&["--appendonly", "yes", "--appendfsync", "always"]).await
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn backend(&self) -> Backend {
        Backend::at(&self.url())
    }

    pub fn command(&self, words: &[&str]) {
        let mut connection = self.backend().redis_connection();
        redis::cmd(words[0]).arg(&words[1..]).exec(&mut connection).unwrap();
    }

    pub fn freeze(&self) {
        signal(self.process.as_ref().unwrap(), Signal::STOP);
    }

    pub fn thaw(&self) {
        signal(self.process.as_ref().unwrap(), Signal::CONT);
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub async fn restart(&mut self) {
        self.kill();
        assert!(self.launch().await, "Redis didn't restart: {}", self.log());
    }

    async fn launch(&mut self) -> bool {
        let port = self.port.to_string();
        let process = Command::new(provided("REDIS_SERVER"))
            .args(["--bind", "127.0.0.1", "--port", &port, "--save", ""])
            .args(self.options.iter().map(|option| if option == "PORT" { &port } else { option }))
            .current_dir(self.folder.path())
            .stdout(File::create(self.folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        self.process = Some(process);
        let mut ready = false;
        until("Redis is up or has exited", async || {
            ready = self.log().contains("Ready to accept connections");
            ready || self.process.as_mut().unwrap().try_wait().unwrap().is_some()
        })
        .await;
        ready
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).unwrap();
}

/// Below the ports that the system hands out, and never the same twice, so that a server that is
/// killed finds its port still free, and no client of an old server reaches a new one.
fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};

    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || {
        20_000 + (std::process::id() % 120 * 100 + TRIED.fetch_add(1, Ordering::Relaxed)) % 12_000
    };
    let ports = std::iter::repeat_with(next).take(1000).map(|port| port as u16);
    ports.into_iter().find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}
