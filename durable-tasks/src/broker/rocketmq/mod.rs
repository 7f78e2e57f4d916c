//! Apache RocketMQ, through `rocketmq-client-rust`, which runs on a thread of its own.

mod cluster;
mod error;
mod held;
mod producer;
mod reader;
mod routes;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use rocketmq_client_rust::{
    AclClientRPCHook, ClientConfig, ClientRpcHook, ClientRuntime, ClientRuntimeConfig,
    DefaultMQProducer, SessionCredentials, TelemetryHandle,
};
use rocketmq_runtime::{ChildServiceContext, RuntimeConfig, RuntimeOwner};
use tokio::sync::oneshot;

use self::cluster::{Cluster, PRODUCER_GROUP, Queue};
use self::error::{cannot_start, first_success};
use self::producer::{Producer, ROUTE_PERIOD};
use self::reader::Reader;
use super::address::{Address, Grammar, LONGEST_GROUP, client_timeout, is_a_name};
use super::{Broker, Delivery, Partition, Portion, Role, Topic};
use crate::record::TaskId;
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

const GRAMMAR: Grammar =
    Grammar { scheme: "rocketmq", default_port: 9876, punctuation: "%|_-", longest_topic: 127 };

pub(super) struct RocketMq {
    address: Address,
    /// Kept from the first try to open, so that each further one costs no thread.
    client: OnceLock<Client>,
}

struct Client {
    owner: Mutex<Option<RuntimeOwner>>,
    context: ChildServiceContext,
    shared: Arc<Shared>,
    reader: OnceLock<Arc<Reader>>,
}

struct Shared {
    cluster: Arc<Cluster>,
    producer: Producer,
}

impl RocketMq {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        let address = Address::parse(url, &GRAMMAR)?;
        let problem = if let Some((name, _)) = address.settings.first() {
            format!("has {name}, and takes only group and dead_letter_topic; remove it")
        } else if address
            .group
            .as_ref()
            .is_some_and(|it| !is_a_name(it, GRAMMAR.punctuation, LONGEST_GROUP))
        {
            format!(
                "has a group that isn't 1 to {LONGEST_GROUP} letters, digits and {}; rename it",
                GRAMMAR.punctuation
            )
        } else {
            return Ok(Self { address, client: OnceLock::new() });
        };
        Err(StoreError::misconfigured(format!("the rocketmq URL {problem}")))
    }

    fn client(&self) -> Result<&Client, StoreError> {
        self.client.get().ok_or_else(StoreError::not_opened)
    }
}

impl Client {
    async fn start(address: &Address, role: &Role, timeout: Duration) -> Result<Self, StoreError> {
        let owner = RuntimeOwner::plan(RuntimeConfig::for_parallelism("durable-tasks-rocketmq", 1));
        let owner = owner.map_err(cannot_start)?.build().map_err(cannot_start)?;
        let context = owner.root_context().component("client");
        let runtime = ClientRuntime::try_new(
            context.clone(),
            ClientRuntimeConfig::default(),
            TelemetryHandle::noop(),
        );
        let runtime = runtime.map_err(cannot_start)?;

        let member = format!("durable-tasks@{}", TaskId::new());
        let config = ClientConfig {
            namesrv_addr: Some(address.hosts.join(";").into()),
            instance_name: member.as_str().into(),
            poll_name_server_interval: ROUTE_PERIOD.as_millis() as u32,
            ..ClientConfig::default()
        };
        let signer = address.credentials.as_ref().map(|(access_key, secret_key)| {
            let keys = SessionCredentials::with_keys(access_key.as_str(), secret_key.as_str());
            Arc::new(AclClientRPCHook::new(keys)) as Arc<ClientRpcHook>
        });
        let mut producer = DefaultMQProducer::builder(Arc::clone(&runtime))
            .client_config(config.clone())
            .producer_group(PRODUCER_GROUP)
            .retry_another_broker_when_not_store_ok(true);
        if let Some(signer) = &signer {
            producer = producer.rpc_hook(Arc::clone(signer));
        }
        let (topic, group) = (address.topic.clone(), address.group_for(&role.namespace));
        let cluster = Cluster {
            runtime,
            config,
            signer,
            name_servers: address.hosts.clone(),
            masters: Mutex::default(),
            topic,
            group,
            member,
            timeout,
            idle_handles: Mutex::default(),
        };
        let cluster = Arc::new(cluster);
        let shared = Arc::new(Shared {
            producer: Producer::new(producer.build(), Arc::clone(&cluster)),
            cluster,
        });
        let client = Self { owner: Some(owner).into(), context, shared, reader: OnceLock::new() };
        client
            .run(|shared| {
                Box::pin(async move {
                    shared.cluster.start().await?;
                    shared.producer.client.write().await.start().await.map_err(cannot_start)
                })
            })
            .await?;
        Ok(client)
    }

    /// Runs `work` on the client's thread, until it ends or nobody waits for it.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Shared>) -> BoxFuture<'static, Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let ((mut reply, answer), work) = (oneshot::channel(), work(Arc::clone(&self.shared)));
        let _ = self.context.spawn_cancellable_service("durable-tasks", async move {
            tokio::select! {
                result = work => drop(reply.send(result)),
                () = reply.closed() => {}
            }
        });
        answer.await.unwrap_or_else(|_| Err(ended()))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        lock(&self.owner).take().map(RuntimeOwner::shutdown_background);
    }
}

fn ended() -> StoreError {
    StoreError::unavailable("its client has ended; restart the node").in_doubt(true)
}

/// Sends go by the remembered route, so they work without the name servers, and so must this.
async fn check(cluster: &Cluster) -> Result<(), StoreError> {
    let greet = || async {
        first_success(cluster.brokers().iter().map(|broker| cluster.heartbeat(broker, false))).await
    };
    let has_a_route = !cluster.brokers().is_empty();
    let by_a_fresh_route = async {
        match cluster.refresh_route().await {
            Err(error) if !has_a_route || error.kind() != StoreErrorKind::Unavailable => Err(error),
            _ => greet().await,
        }
    };
    let by_the_old_one = async {
        tokio::time::sleep(Duration::from_millis(250)).await;
        greet().await
    };
    tokio::select! {
        checked = by_a_fresh_route => checked,
        Ok(()) = by_the_old_one, if has_a_route => Ok(()),
    }
}

async fn check_durability(cluster: &Cluster, label: &str) {
    if join_all(cluster.brokers().iter().map(|it| cluster.acknowledges_early(it)))
        .await
        .contains(&true)
    {
        tracing::warn!(
            store = label,
            "a broker acknowledges what it hasn't flushed, so losing its power loses tasks; set \
             flushDiskType=SYNC_FLUSH, or brokerRole=SYNC_MASTER and inSyncReplicas=2"
        );
    }
}

/// A pull needs every right that a member does, and joins nothing.
async fn check_reading(cluster: &Cluster) -> Result<(), StoreError> {
    let mut queues = cluster.queues();
    queues.dedup_by(|one, other| one.broker == other.broker);
    let pull = async |queue| cluster.first_kept(queue, cluster.committed(queue).await?).await;
    let failure = |error: StoreError| {
        StoreError::new(error.kind(), format!("for the group {:?}, {error}", cluster.group))
    };
    first_success(queues.iter().map(pull)).await.map(drop).map_err(failure)
}

async fn partition(cluster: &Cluster, queue: Queue) -> Result<Partition, StoreError> {
    let (committed, end) = tokio::try_join!(cluster.committed(&queue), cluster.end(&queue))?;
    let acknowledged =
        if committed < end { cluster.first_kept(&queue, committed).await? } else { committed };
    Ok(Partition {
        name: format!("{}/{}", queue.broker, queue.id),
        acknowledged: acknowledged.try_into().unwrap_or(0),
        end: end.try_into().unwrap_or(0),
    })
}

#[async_trait]
impl Broker for RocketMq {
    fn label(&self) -> String {
        self.address.label()
    }

    fn has_dead_letter_topic(&self) -> bool {
        self.address.dead_letter_topic.is_some()
    }

    fn has_a_group_per_namespace(&self) -> bool {
        self.address.group.is_none()
    }

    async fn open(&mut self, role: Role, timeout: Duration) -> Result<(), StoreError> {
        if self.client.get().is_none() {
            self.client =
                Client::start(&self.address, &role, client_timeout(timeout)).await?.into();
        }
        let (label, dead_letter_topic) = (self.label(), self.address.dead_letter_topic.clone());
        let opening = self.client()?.run(|shared| {
            Box::pin(async move {
                let cluster = &shared.cluster;
                check(cluster).await?;
                if role.receives {
                    check_reading(cluster).await?;
                }
                if let Some(topic) = dead_letter_topic.filter(|_| role.receives) {
                    cluster.masters_of(&topic).await?;
                }
                check_durability(cluster, &label).await;
                Ok(())
            })
        });
        opening.await
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.client()?.run(|shared| Box::pin(async move { check(&shared.cluster).await })).await
    }

    async fn send(&self, topic: Topic, messages: Vec<Bytes>) -> Vec<Result<(), StoreError>> {
        let count = messages.len();
        let sending = async {
            let topic = self.address.name_of(topic)?.to_owned();
            let sending = self.client()?.run(|shared| {
                Box::pin(async move { Ok(shared.producer.send(&topic, &messages).await) })
            });
            sending.await
        };
        sending.await.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn receive(&self, portion: Portion) -> Result<Vec<Delivery>, StoreError> {
        let client = self.client()?;
        let reader = client.reader.get_or_init(|| {
            let reader = Reader::new(Arc::clone(&client.shared.cluster));
            let reading = Box::pin(Arc::clone(&reader).run());
            let _ = client.context.spawn_cancellable_service("durable-tasks-reader", reading);
            reader
        });
        reader.receive(portion).await
    }

    async fn acknowledge(&self) -> Result<(), StoreError> {
        if let Some(reader) = self.client()?.reader.get() {
            reader.acknowledge().await;
        }
        Ok(())
    }

    async fn leave(&self) {
        if let Some(reader) = self.client.get().and_then(|client| client.reader.get()) {
            reader.leave().await;
        }
    }

    async fn partitions(&self) -> Result<Vec<Partition>, StoreError> {
        let reading = self.client()?.run(|shared| {
            Box::pin(async move {
                let cluster = &shared.cluster;
                cluster.refresh_route().await?;
                try_join_all(cluster.queues().into_iter().map(|queue| partition(cluster, queue)))
                    .await
            })
        });
        reading.await
    }

    async fn close(&self) {
        self.leave().await;
        let Ok(client) = self.client() else { return };
        let stopping = client.run(|shared| {
            Box::pin(async move {
                shared.producer.client.write().await.shutdown().await;
                shared.cluster.stop().await;
                Ok(())
            })
        });
        let _ = stopping.await;
        let owner = lock(&client.owner).take();
        if let Some(owner) = owner {
            owner.shutdown_tasks().await;
            owner.shutdown_background();
        }
    }
}
