//! The servers of one campaign, and what can be done to them.

use std::path::PathBuf;
use std::time::Duration;

use durable_tasks::admin::Admin;
use support::proxy::Proxy;
use support::server::Server;
use support::{Backend, Topic};
use tokio::time::sleep;

pub const NODES: usize = 3;

/// No disk can be filled without privileges, so a trigger gives the error that a full one would.
const POSTGRES_FILLER: &str = "CREATE TABLE is_full (yes int);
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF EXISTS (TABLE is_full) THEN RAISE disk_full; END IF; RETURN NULL; END $$;
    CREATE TRIGGER refuse BEFORE INSERT ON durable_tasks EXECUTE FUNCTION refuse()";
const MYSQL_FILLER: &str = "CREATE TABLE is_full (yes int);
    DELIMITER //
    CREATE TRIGGER refuse BEFORE INSERT ON durable_tasks FOR EACH ROW
        IF EXISTS (SELECT 1 FROM is_full) THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114; END IF //
    DELIMITER ;
    DO 0";

pub struct Site {
    /// The store that the nodes share.
    pub store: Backend,
    /// That store's, unless it is SQLite, and then the broker's.
    pub servers: Vec<Server>,
    /// One between each node and the store's server.
    pub proxies: Vec<Proxy>,
    topic: Option<Topic>,
}

impl Site {
    pub async fn sqlite() -> Self {
        Self { store: Backend::sqlite(), servers: Vec::new(), proxies: Vec::new(), topic: None }
    }

    pub async fn on(server: Server) -> Self {
        let store = Backend { namespace: "default".to_owned(), ..server.backend() };
        store.raw().await;
        if !store.is_redis() {
            store.shell(if store.is_postgres() { POSTGRES_FILLER } else { MYSQL_FILLER }).unwrap();
        }
        let mut proxies = Vec::new();
        for _ in 0..NODES {
            proxies.push(Proxy::to(&server).await);
        }
        Self { store, servers: vec![server], proxies, topic: None }
    }

    /// The broker, then PostgreSQL, then a SQLite file for each node.
    pub async fn behind(broker: Server) -> Self {
        let mut site = Self::on(Server::postgres(&[]).await).await;
        site.topic = Some(Topic::on(&broker.url()).await);
        site.servers.push(broker);
        site
    }

    pub fn is_a_chain(&self) -> bool {
        self.topic.is_some()
    }

    /// How long the tasks that are left may stand still, once the faults are over.
    pub fn longest_standstill(&self) -> Duration {
        // RocketMQ may count a dead node as a member for 120 s, and looks for those every 10 s.
        let has_rocketmq = self.topic.as_ref().is_some_and(|topic| !topic.is_kafka());
        Duration::from_secs(if has_rocketmq { 150 } else { 90 })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.store.folder.path().join(name)
    }

    pub fn urls(&self, node: usize) -> Vec<String> {
        let store = self.proxies.get(node).map_or_else(|| self.store.url.clone(), Proxy::url);
        match &self.topic {
            Some(topic) => vec![topic.url.clone(), store, self.spool(node)],
            None => vec![store],
        }
    }

    fn spool(&self, node: usize) -> String {
        self.store.in_file(&format!("spool-{node}.db")).url
    }

    /// For each store, the shared one first.
    pub async fn admins(&self) -> Vec<Admin> {
        let spools = (0..NODES).filter(|_| self.is_a_chain()).map(|node| self.spool(node));
        let mut admins = Vec::new();
        for url in [self.store.url.clone()].into_iter().chain(spools) {
            admins.push(Admin::open(url).await.unwrap());
        }
        admins
    }

    pub async fn in_broker(&self) -> u64 {
        let Some(topic) = &self.topic else { return 0 };
        let reader = durable_tasks::Runtime::builder().store(&topic.url).submit_only();
        let Ok(reader) = reader.start().await else { return u64::MAX };
        let messages = reader.stats().await.map_or(u64::MAX, |stats| stats.in_brokers);
        let _ = reader.shutdown().await;
        messages
    }

    pub async fn freeze(&self, server: usize, span: Duration) {
        let Some(server) = self.servers.get(server) else {
            let outsider = self.store.sql();
            support::until("it has the lock", async || {
                outsider.execute_batch("BEGIN IMMEDIATE").is_ok()
            })
            .await;
            return sleep(span).await;
        };
        server.freeze();
        sleep(span).await;
        server.thaw();
    }

    /// For a store on a server.
    pub fn set_full(&self, is_full: bool) {
        if self.store.is_redis() {
            self.servers[0].command(&[
                "CONFIG",
                "SET",
                "maxmemory",
                if is_full { "1" } else { "0" },
            ]);
        } else {
            let sql =
                if is_full { "INSERT INTO is_full VALUES (1)" } else { "DELETE FROM is_full" };
            self.store.shell(sql).unwrap();
        }
    }
}
