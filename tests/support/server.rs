//! A server of one test's own, which it may freeze, kill and reconfigure.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Backend, holds_within, provided};

/// A RocketMQ broker needs 5 s of a core to start, and beside other tests may get a tenth of one.
const LONGEST_START: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, PartialEq)]
enum Program {
    Redis,
    Sentinel,
    Postgres,
    MySql,
    Kafka,
    NameServer,
    RocketMq,
}

pub struct Server {
    pub port: u16,
    program: Program,
    /// `PORT` stands for the port, and `FREE_PORT` for another.
    options: Vec<String>,
    folder: TempDir,
    process: Option<Child>,
    /// A RocketMQ broker's, which stays up when the broker is frozen or killed.
    name_server: Option<Box<Server>>,
}

impl Server {
    pub async fn redis(options: &[&str]) -> Self {
        Self::start(Program::Redis, options, &[]).await
    }

    /// With a sync before each reply, so that a kill loses nothing.
    pub async fn durable_redis() -> Self {
        Self::redis(&["--appendonly", "yes", "--appendfsync", "always"]).await
    }

    pub async fn sentinel(configuration: &str) -> Self {
        Self::start(Program::Sentinel, &[], &[("sentinel.conf", configuration)]).await
    }

    pub async fn postgres(options: &[&str]) -> Self {
        Self::start(Program::Postgres, options, &[]).await
    }

    pub async fn mysql(options: &[&str]) -> Self {
        Self::start(Program::MySql, options, &[]).await
    }

    /// Each setting is written `name=value`.
    pub async fn kafka(settings: &[&str]) -> Self {
        Self::start(Program::Kafka, &[&["FREE_PORT"], settings].concat(), &[]).await
    }

    pub async fn rocketmq(settings: &[&str]) -> Self {
        let name_server = Self::name_server().await;
        let mut broker = Self::rocketmq_known_to(&name_server.address(), settings).await;
        broker.name_server = Some(Box::new(name_server));
        broker
    }

    pub async fn name_server() -> Self {
        Self::start(Program::NameServer, &[], &[]).await
    }

    /// Several name servers are parted by semicolons.
    pub async fn rocketmq_known_to(name_servers: &str, settings: &[&str]) -> Self {
        Self::start(Program::RocketMq, &[&[name_servers], settings].concat(), &[]).await
    }

    /// `FOLDER` in an option stands for the folder that the files are put in, which is the server's.
    pub async fn sql_with_files(
        is_postgres: bool,
        options: &[&str],
        files: &[(&str, &str)],
    ) -> Self {
        Self::start(if is_postgres { Program::Postgres } else { Program::MySql }, options, files)
            .await
    }

    async fn start(program: Program, options: &[&str], files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            write_private(&folder.path().join(name), content);
        }
        let expand = |option: &&str| match *option {
            "FREE_PORT" => free_port().to_string(),
            option => option.replace("FOLDER", &folder.path().display().to_string()),
        };
        let options = options.iter().map(expand).collect();
        let mut server =
            Self { port: 0, program, options, folder, process: None, name_server: None };
        for _ in 0..5 {
            // A RocketMQ broker also listens two ports below its own.
            server.port = last_of_free_ports(if program == Program::RocketMq { 3 } else { 1 });
            if server.launch().await {
                return server;
            }
        }
        panic!("the server didn't start: {}", server.log());
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        let address = self.address();
        match self.program {
            Program::Redis | Program::Sentinel => format!("redis://{address}"),
            Program::Postgres => format!("postgres://tasks@{address}/postgres"),
            Program::MySql => format!("mysql://root@{address}/tasks?ssl-mode=disabled"),
            Program::Kafka => format!("kafka://{address}/tasks"),
            Program::NameServer => format!("rocketmq://{address}/tasks"),
            Program::RocketMq => self.name_server.as_ref().unwrap().url(),
        }
    }

    pub fn backend(&self) -> Backend {
        Backend::at(&self.url())
    }

    /// For Redis.
    pub fn command(&self, words: &[&str]) {
        self.ask::<redis::Value>(words);
    }

    pub fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = self.backend().redis_connection();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub fn freeze(&self) {
        self.signal_all(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal_all(Signal::CONT);
    }

    pub fn kill(&mut self) {
        self.signal_all(Signal::KILL);
        if let Some(mut process) = self.process.take() {
            let _ = process.wait();
        }
    }

    pub async fn restart(&mut self) {
        self.kill();
        // PostgreSQL refuses to start until the last of its old processes has gone.
        for _ in 0..20 {
            if self.launch().await {
                return;
            }
            tokio::time::sleep(crate::ms(100)).await;
        }
        panic!("the server didn't restart: {}", self.log());
    }

    /// PostgreSQL has a process for each connection. Their parent is stopped first, so that it
    /// starts no more.
    fn signal_all(&self, what: Signal) {
        let Some(process) = &self.process else { return };
        signal(process, Signal::STOP);
        let children =
            Command::new("pgrep").args(["-P", &process.id().to_string()]).output().unwrap();
        for child in String::from_utf8(children.stdout).unwrap().lines() {
            let _ = kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), what);
        }
        signal(process, what);
    }

    async fn launch(&mut self) -> bool {
        let (port, folder) = (self.port.to_string(), self.folder.path());
        let script = |name| {
            let mut command = Command::new(format!("{}/launch/{name}", env!("CARGO_MANIFEST_DIR")));
            command.arg(folder).arg(&port);
            command
        };
        let redis = |first: &[&str]| {
            let mut command = Command::new(provided("REDIS_SERVER"));
            command.args(first).args(["--bind", "127.0.0.1", "--port", &port]);
            command
        };
        let (mut command, words) = match self.program {
            Program::Redis => (redis(&["--save", ""]), "Ready to accept connections"),
            Program::Sentinel => (redis(&["sentinel.conf", "--sentinel"]), "+monitor"),
            Program::Postgres => (script("postgres"), "ready to accept connections"),
            Program::MySql => (script("mysql"), "ready for connections"),
            Program::Kafka => (script("kafka"), "Kafka Server started"),
            Program::NameServer => (script("rocketmq-namesrv"), "boot success"),
            Program::RocketMq => (script("rocketmq-broker"), "boot success"),
        };
        let log = File::create(folder.join("log")).unwrap();
        command
            .args(self.options.iter().map(|option| if option == "PORT" { &port } else { option }));
        command.current_dir(folder).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().unwrap());
        let is_settled = async || {
            self.process.take_if(|process| process.try_wait().unwrap().is_some());
            self.process.is_none() || self.log().contains(words)
        };
        assert!(holds_within(LONGEST_START, is_settled).await, "the server hangs: {}", self.log());
        self.process.is_some()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Killed, PostgreSQL would leave its shared memory behind.
        if self.program == Program::Postgres && self.process.is_some() {
            self.thaw();
            let mut process = self.process.take().unwrap();
            signal(&process, Signal::QUIT);
            let _ = process.wait();
        }
        self.kill();
    }
}

fn write_private(path: &Path, content: &str) {
    use std::os::unix::fs::PermissionsExt;

    std::fs::write(path, content).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
}

pub fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).unwrap();
}

/// Below the ports that the system hands out, and never the same twice, so that a server that is
/// killed finds its port still free, and no client of an old server reaches a new one.
pub fn free_port() -> u16 {
    last_of_free_ports(1)
}

fn last_of_free_ports(count: u16) -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};

    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || {
        let tried = TRIED.fetch_add(count.into(), Ordering::Relaxed);
        (20_000 + (std::process::id() % 120 * 100 + tried) % 12_000) as u16
    };
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut firsts = std::iter::repeat_with(next).take(1000);
    firsts.find(|&first| (first..first + count).all(is_free)).unwrap() + count - 1
}
