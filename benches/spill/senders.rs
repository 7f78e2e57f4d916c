//! The library, and each broker's client with nothing around it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use durable_tasks::{Runtime, durable_task};
use rdkafka::ClientConfig;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rocketmq_client_rust::{
    ClientRuntime, ClientRuntimeConfig, DefaultMQProducer, TelemetryHandle,
};
use rocketmq_model::common::message::message_single::Message;
use rocketmq_model::result::SendStatus;
use rocketmq_runtime::RuntimeOwner;
use tokio::task::JoinSet;

/// What the library sends for [`receipt`], but for the digits of the id. The bare clients are given
/// it ready made.
const MESSAGE: &[u8] = br#"{"taskClass":"send_receipt","taskId":"019b76da-a800-7000-8000-5f1e3c9a0b42","taskNamespace":"default","taskData":{"order":471100,"email":"customer@example.com","note":"thank you for your order; it ships this week"}}"#;

#[durable_task]
async fn send_receipt(order: u64, email: String, note: String) {
    drop((order, email, note));
}

fn receipt() -> SendReceiptTask {
    let note = "thank you for your order; it ships this week";
    send_receipt(471_100, "customer@example.com".to_owned(), note.to_owned())
}

/// Each call returns once the broker has acknowledged all that it sent.
pub trait Sender: Send + Sync + 'static {
    fn send_one(&self) -> impl Future<Output = Result<()>> + Send;

    fn send_many(&self, count: u64) -> impl Future<Output = Result<()>> + Send;
}

pub struct Ours(Runtime);

impl Ours {
    pub async fn open(url: &str) -> Result<Self> {
        Ok(Self(Runtime::builder().store(url).submit_only().start().await?))
    }
}

impl Sender for Ours {
    async fn send_one(&self) -> Result<()> {
        self.0.submit(receipt()).await?;
        Ok(())
    }

    async fn send_many(&self, count: u64) -> Result<()> {
        for accepted in self.0.submit_all((0..count).map(|_| receipt())).await {
            accepted?;
        }
        Ok(())
    }
}

fn host_and_topic(url: &str) -> Result<(&str, String)> {
    let parts = url.split_once("://").and_then(|(_, rest)| rest.split_once('/'));
    parts.map(|(host, topic)| (host, topic.to_owned())).context("the URL has no topic")
}

/// Each kind of load has the linger that suits it: none, or librdkafka's default.
pub struct BareKafka {
    prompt: FutureProducer,
    lingering: FutureProducer,
    topic: String,
}

impl BareKafka {
    pub fn open(url: &str) -> Result<Self> {
        let (host, topic) = host_and_topic(url)?;
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", host).set("acks", "all").set("enable.idempotence", "true");
        Ok(Self {
            lingering: config.create()?,
            prompt: config.set("linger.ms", "0").create()?,
            topic,
        })
    }

    fn enqueue(&self, producer: &FutureProducer) -> Result<DeliveryFuture> {
        let record = FutureRecord::<(), _>::to(&self.topic).payload(MESSAGE);
        Ok(producer.send_result(record).map_err(|(error, _)| error)?)
    }
}

impl Sender for BareKafka {
    async fn send_one(&self) -> Result<()> {
        self.enqueue(&self.prompt)?.await?.map_err(|(error, _)| error)?;
        Ok(())
    }

    async fn send_many(&self, count: u64) -> Result<()> {
        for report in Vec::from_iter((0..count).map(|_| self.enqueue(&self.lingering))) {
            report?.await?.map_err(|(error, _)| error)?;
        }
        Ok(())
    }
}

pub struct BareRocketMq {
    producer: Arc<DefaultMQProducer>,
    topic: String,
    _owner: RuntimeOwner,
}

impl BareRocketMq {
    const BATCH: u64 = 1000;

    pub async fn open(url: &str) -> Result<Self> {
        let ((host, topic), owner) = (host_and_topic(url)?, RuntimeOwner::new()?);
        let context = owner.root_context().component("bench");
        let runtime = ClientRuntime::try_new(
            context,
            ClientRuntimeConfig::default(),
            TelemetryHandle::noop(),
        )?;
        let builder = DefaultMQProducer::builder(runtime).producer_group("bare");
        let mut producer = builder.name_server_addr(host).build();
        producer.start().await?;
        Ok(Self { producer: Arc::new(producer), topic, _owner: owner })
    }

    fn message(&self) -> Message {
        Message::builder().topic(self.topic.as_str()).body(MESSAGE).build_unchecked()
    }
}

impl Sender for BareRocketMq {
    async fn send_one(&self) -> Result<()> {
        let result = self.producer.send(self.message()).await?;
        ensure!(result.is_some_and(|it| it.send_status == SendStatus::SendOk), "not stored");
        Ok(())
    }

    async fn send_many(&self, count: u64) -> Result<()> {
        let mut batches = JoinSet::new();
        for first in (0..count).step_by(Self::BATCH as usize) {
            let batch = (first..count.min(first + Self::BATCH)).map(|_| self.message()).collect();
            let producer = Arc::clone(&self.producer);
            batches.spawn(async move { producer.send_batch(batch).await });
        }
        for result in batches.join_all().await {
            ensure!(result?.send_status == SendStatus::SendOk, "not stored");
        }
        Ok(())
    }
}
