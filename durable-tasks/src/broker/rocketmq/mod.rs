//! Apache RocketMQ, through `rocketmq-client-rust`, which runs on a thread of its own.

mod cluster;
mod error;
mod producer;
mod reader;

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
use tokio::sync::{RwLock, mpsc, oneshot};

use self::cluster::{Cluster, PRODUCER_GROUP, Queue};
use self::error::cannot_start;
use self::reader::Command;
use super::address::{Address, Grammar, LONGEST_GROUP, client_timeout, is_a_name};
use super::{Broker, Delivery, Partition, Portion, Role, Topic};
use crate::record::TaskId;
use crate::store::StoreError;
use crate::sync::lock;

const GRAMMAR: Grammar =
    Grammar { scheme: "rocketmq", default_port: 9876, punctuation: "%|_-", longest_topic: 127 };
/// How often the producer looks for brokers that have come or gone: the most often that it may.
const ROUTE_PERIOD_MILLIS: u32 = 10_000;

pub(super) struct RocketMq {
    address: Address,
    /// Kept from the first try to open, so that each further one costs no thread.
    client: OnceLock<Client>,
}

struct Client {
    owner: Mutex<Option<RuntimeOwner>>,
    context: ChildServiceContext,
    shared: Arc<Shared>,
    reader: OnceLock<mpsc::UnboundedSender<Command>>,
}

struct Shared {
    cluster: Arc<Cluster>,
    producer: RwLock<DefaultMQProducer>,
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
            poll_name_server_interval: ROUTE_PERIOD_MILLIS,
            ..ClientConfig::default()
        };
        let signer = address.credentials.as_ref().map(|(access_key, secret_key)| {
            let keys = SessionCredentials::with_keys(access_key.as_str(), secret_key.as_str());
            Arc::new(AclClientRPCHook::new(keys)) as Arc<ClientRpcHook>
        });
        let mut producer = DefaultMQProducer::builder(Arc::clone(&runtime))
            .client_config(config.clone())
            .producer_group(PRODUCER_GROUP)
            .send_msg_timeout(timeout.as_millis().try_into().unwrap_or(u32::MAX))
            .retry_another_broker_when_not_store_ok(true);
        if let Some(signer) = &signer {
            producer = producer.rpc_hook(Arc::clone(signer));
        }
        let (topic, group) = (address.topic.clone(), address.group_for(&role.namespace));
        let cluster = Cluster {
            runtime,
            config,
            signer,
            topic,
            group,
            member,
            timeout,
            idle_handles: Mutex::default(),
        };
        let shared =
            Arc::new(Shared { cluster: Arc::new(cluster), producer: producer.build().into() });
        let client = Self { owner: Some(owner).into(), context, shared, reader: OnceLock::new() };
        client
            .run(|shared| {
                Box::pin(async move {
                    shared.cluster.start().await?;
                    shared.producer.write().await.start().await.map_err(cannot_start)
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

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<Result<T, StoreError>>) -> Command,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.reader.get().ok_or_else(ended)?.send(command(reply));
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

/// One broker that answers is enough. Otherwise, a refusal says more than a silence.
fn any_of(answers: Vec<Result<(), StoreError>>) -> Result<(), StoreError> {
    let rank = |answer: &Result<(), StoreError>| match answer {
        Ok(()) => 0,
        Err(error) if error.kind() == crate::store::StoreErrorKind::Misconfigured => 1,
        Err(_) => 2,
    };
    answers.into_iter().min_by_key(rank).unwrap_or(Ok(()))
}

async fn check(cluster: &Cluster) -> Result<Vec<Queue>, StoreError> {
    let route = cluster.route(&cluster.topic).await?;
    any_of(join_all(route.masters.iter().map(|master| cluster.heartbeat(master, false))).await)?;
    Ok(route.queues)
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
                let mut queues = check(cluster).await?;
                queues.dedup_by(|one, other| one.broker == other.broker);
                if join_all(queues.iter().map(|it| cluster.acknowledges_early(&it.address)))
                    .await
                    .contains(&true)
                {
                    tracing::warn!(
                        store = label,
                        "a broker acknowledges what it hasn't flushed, so losing its power loses \
                         tasks; set flushDiskType=SYNC_FLUSH, or make it a SYNC_MASTER"
                    );
                }
                if !role.receives {
                    return Ok(());
                }
                if let Some(topic) = dead_letter_topic {
                    cluster.route(&topic).await?;
                }
                // A pull needs every right that a member does, and joins nothing.
                let pull = async |queue| {
                    cluster.first_kept(queue, cluster.committed(queue).await?).await.map(drop)
                };
                let group = &cluster.group;
                any_of(join_all(queues.iter().map(pull)).await).map_err(|error| {
                    StoreError::new(error.kind(), format!("for the group {group:?}, {error}"))
                })
            })
        });
        opening.await
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.client()?
            .run(|shared| Box::pin(async move { check(&shared.cluster).await.map(drop) }))
            .await
    }

    async fn send(&self, topic: Topic, messages: Vec<Bytes>) -> Vec<Result<(), StoreError>> {
        let count = messages.len();
        let sending = async {
            let topic = self.address.name_of(topic)?.to_owned();
            let sending = self.client()?.run(|shared| {
                Box::pin(async move {
                    Ok(producer::send(&*shared.producer.read().await, &topic, &messages).await)
                })
            });
            sending.await
        };
        sending.await.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn receive(&self, portion: Portion) -> Result<Vec<Delivery>, StoreError> {
        let client = self.client()?;
        client.reader.get_or_init(|| {
            let (commands, received) = mpsc::unbounded_channel();
            let reading = reader::run(Arc::clone(&client.shared.cluster), received);
            let _ =
                client.context.spawn_cancellable_service("durable-tasks-reader", Box::pin(reading));
            commands
        });
        client.ask(|reply| Command::Receive(portion, reply)).await
    }

    async fn acknowledge(&self) -> Result<(), StoreError> {
        self.client()?.ask(Command::Acknowledge).await
    }

    async fn leave(&self) {
        if let Ok(client) = self.client() {
            let _ = client.ask(Command::Leave).await;
        }
    }

    async fn partitions(&self) -> Result<Vec<Partition>, StoreError> {
        let reading = self.client()?.run(|shared| {
            Box::pin(async move {
                let cluster = &shared.cluster;
                let queues = cluster.route(&cluster.topic).await?.queues;
                try_join_all(queues.into_iter().map(|queue| partition(cluster, queue))).await
            })
        });
        reading.await
    }

    async fn close(&self) {
        self.leave().await;
        let Ok(client) = self.client() else { return };
        let stopping = client.run(|shared| {
            Box::pin(async move {
                shared.producer.write().await.shutdown().await;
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
