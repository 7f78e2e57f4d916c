//! An empty store for one test, and ways to reach behind the runtime's back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use durable_tasks::store::{self, Identity, Insert, NodeId, Outcome, Query, Record, Store, Write};
use durable_tasks::{Builder, Runtime, Status, TaskId};
use tempfile::TempDir;

use crate::probe::Probe;
use crate::{PATIENCE, ms, provided, secs, until};

#[derive(Clone)]
pub struct Backend {
    pub url: String,
    pub namespace: String,
    /// The state of every runtime from [`Self::builder`].
    pub probe: Probe,
    pub folder: Arc<TempDir>,
}

impl Backend {
    pub fn sqlite() -> Self {
        let backend = Self { namespace: "default".to_owned(), ..Self::at("") };
        Self { url: format!("sqlite://{}", backend.sqlite_path().display()), ..backend }
    }

    /// A namespace of its own on the server that the tests share.
    pub fn redis() -> Self {
        Self::at(&provided("REDIS_URL"))
    }

    pub fn postgres() -> Self {
        Self::at(&provided("POSTGRES_URL"))
    }

    pub fn mysql() -> Self {
        Self::at(&provided("MYSQL_URL"))
    }

    /// The same namespace and probe on another store.
    #[must_use]
    pub fn moved_to(&self, url: &str) -> Self {
        Self { url: url.to_owned(), ..self.clone() }
    }

    /// The same namespace and probe in a SQLite file of this name.
    #[must_use]
    pub fn in_file(&self, name: &str) -> Self {
        self.moved_to(&format!("sqlite://{}", self.folder.path().join(name).display()))
    }

    pub fn at(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            namespace: format!("test-{}", TaskId::new()),
            probe: Probe::default(),
            folder: Arc::new(tempfile::tempdir().unwrap()),
        }
    }

    pub fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite")
    }

    pub fn sqlite_path(&self) -> PathBuf {
        self.folder.path().join("tasks.db")
    }

    /// A connection such as a DBA would open.
    pub fn sql(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.sqlite_path()).unwrap()
    }

    pub fn is_redis(&self) -> bool {
        self.url.starts_with("redis")
    }

    /// To the server that has this namespace's keys.
    pub fn redis_connection(&self) -> redis::Connection {
        let connect = |url: &str| redis::Client::open(url).unwrap().get_connection().unwrap();
        if let Some(hosts) = self.url.strip_prefix("redis+cluster://") {
            let mut nodes = hosts.split(',').map(|host| connect(&format!("redis://{host}")));
            let question = redis::cmd("EXISTS").arg(self.redis_key("format")).clone();
            return nodes
                .find_map(|mut node| question.exec(&mut node).ok().map(|()| node))
                .unwrap();
        }
        let Some(sentinel) = self.url.strip_prefix("redis+sentinel://") else {
            return connect(&self.url);
        };
        let (host, name) = sentinel.split_once('/').unwrap();
        let question = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).clone();
        let (host, port): (String, u16) =
            question.query(&mut connect(&format!("redis://{host}"))).unwrap();
        connect(&format!("redis://{host}:{port}"))
    }

    pub fn redis_key(&self, name: &str) -> String {
        format!("{{{}}}:durable:{name}", self.namespace)
    }

    pub fn builder(&self) -> Builder {
        self.builder_without_store().store(&self.url)
    }

    pub fn builder_without_store(&self) -> Builder {
        Runtime::builder().namespace(&self.namespace).state(self.probe.clone())
    }

    pub async fn start(&self) -> Runtime {
        self.builder().start().await.unwrap()
    }

    pub async fn start_submit_only(&self) -> Runtime {
        self.builder().submit_only().start().await.unwrap()
    }

    pub fn identity(&self) -> Identity {
        Identity {
            namespace: self.namespace.clone(),
            node: NodeId::random(),
            may_migrate: true,
            is_a_visitor: false,
        }
    }

    /// The store itself, opened as a node of its own.
    pub async fn raw(&self) -> Raw {
        let identity = self.identity();
        let mut store = store::from_url(&self.url).unwrap();
        store.open(identity.clone(), secs(10)).await.unwrap();
        Raw { store, node: identity.node }
    }
}

pub struct Raw {
    pub store: Box<dyn Store>,
    pub node: NodeId,
}

impl Raw {
    /// Tries again, as the runtime would, while another process has SQLite's write lock.
    pub async fn commit(&self, writes: impl IntoIterator<Item = Write>) -> Vec<Outcome> {
        let writes: Arc<[Write]> = writes.into_iter().collect();
        for _ in 0..300 {
            match self.store.commit(Arc::clone(&writes)).await {
                Err(error) if error.to_string().contains("write lock") => {}
                result => return result.unwrap(),
            }
        }
        panic!("the store stayed locked");
    }

    pub async fn write(&self, write: Write) -> Outcome {
        self.commit([write]).await.remove(0)
    }

    pub async fn insert_all(&self, inserts: impl IntoIterator<Item = Insert>) -> Vec<TaskId> {
        let (mut inserts, mut ids) = (inserts.into_iter().peekable(), Vec::new());
        while inserts.peek().is_some() {
            let batch = inserts.by_ref().take(1000).inspect(|it| ids.push(it.id));
            for outcome in self.commit(batch.map(Write::Insert).collect::<Vec<_>>()).await {
                assert!(matches!(outcome, Outcome::Inserted { .. }), "{outcome:?}");
            }
        }
        ids
    }

    pub async fn insert(&self, insert: Insert) -> TaskId {
        self.insert_all([insert]).await[0]
    }

    pub async fn find(&self, id: TaskId) -> Option<Record> {
        self.store.find(Query::by_id(id)).await.unwrap().records.pop()
    }

    pub async fn record(&self, id: TaskId) -> Record {
        self.find(id).await.expect("the task is stored")
    }

    pub async fn count(&self, status: Status) -> u64 {
        let counts = self.store.counts().await.unwrap();
        counts.iter().filter(|count| count.status == status).map(|count| count.tasks).sum()
    }

    /// Gives up when the count stands still. A count of many tasks is work for the server, so most
    /// of the time is left to those tasks.
    pub async fn until_count(&self, status: Status, tasks: u64) {
        let (mut last, mut changed_at) = (None, Instant::now());
        loop {
            let asked_at = Instant::now();
            let count = self.count(status).await;
            if count == tasks {
                return;
            }
            if last.replace(count) != Some(count) {
                changed_at = asked_at;
            }
            assert!(changed_at.elapsed() < PATIENCE, "{count} tasks are {status}, not {tasks}");
            tokio::time::sleep((asked_at.elapsed() * 10).clamp(ms(10), secs(2))).await;
        }
    }

    pub async fn until_status(&self, id: TaskId, status: Status) -> Record {
        until(&format!("the task is {status}"), async || {
            self.record(id).await.state.status == status
        })
        .await;
        self.record(id).await
    }
}

/// A pending task with a fresh id.
pub fn pending(name: &'static str, payload: impl AsRef<[u8]>) -> Insert {
    Insert::new(TaskId::new(), name, payload.as_ref().to_vec())
}

/// A task that is running under a lease of this length.
pub fn leased(
    name: &'static str,
    payload: impl AsRef<[u8]>,
    duration: std::time::Duration,
) -> Insert {
    let insert = pending(name, payload);
    let lease = Some(store::Lease { token: store::Token::random(), duration });
    Insert { state: insert.state.with_status(Status::Running), lease, ..insert }
}
