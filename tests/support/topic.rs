//! An empty topic for one test, and ways to reach behind the runtime's back.

use std::io::Write;
use std::pin::Pin;
use std::process::{Command, Stdio};

use durable_tasks::TaskId;
use durable_tasks::broker::{self, Broker, Delivery, Partition, Portion, Role};
use durable_tasks::store::Bytes;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rocketmq_client_rust::{
    AclClientRPCHook, ClientInstanceHandle, ClientRpcHook, ClientRuntime, ClientRuntimeConfig,
    SessionCredentials, TelemetryHandle,
};
use rocketmq_protocol::code::request_code::RequestCode;
use rocketmq_protocol::protocol::header::create_acl_request_header::CreateAclRequestHeader;
use rocketmq_protocol::protocol::header::create_topic_request_header::CreateTopicRequestHeader;
use rocketmq_protocol::protocol::header::create_user_request_header::CreateUserRequestHeader;
use rocketmq_protocol::protocol::header::message_operation_header::send_message_request_header::SendMessageRequestHeader;
use rocketmq_protocol::protocol::remoting_command::RemotingCommand;
use rocketmq_runtime::RuntimeContext;
use serde_json::json;

use crate::{ms, provided, secs, until};

pub const PARTITIONS: usize = 4;
pub const PLENTY: Portion = Portion { messages: 1000, bytes: 16 << 20, wait: ms(200) };

#[derive(Clone)]
pub struct Topic {
    pub url: String,
}

impl Topic {
    pub async fn kafka() -> Self {
        Self::on(&provided("KAFKA_URL")).await
    }

    pub async fn rocketmq() -> Self {
        Self::on(&provided("ROCKETMQ_URL")).await
    }

    pub async fn beside(&self) -> Self {
        Self::on(&self.url).await
    }

    /// A new one on the broker of this URL, whose credentials and settings it keeps.
    pub async fn on(url: &str) -> Self {
        let topic = Self { url: url.to_owned() }.renamed(&format!("test-{}", TaskId::new()));
        if topic.is_kafka() {
            topic.create_on_kafka().await
        } else {
            topic.create_on_rocketmq().await
        }
        let mut broker = broker::from_url(&topic.url).unwrap();
        let role = Role { namespace: "default".to_owned(), receives: false };
        until("the topic is ready", async || {
            let opened = broker.open(role.clone(), secs(20)).await;
            let ready = opened.and(broker.partitions().await);
            ready.inspect_err(|error| eprintln!("not yet: {error}")).is_ok()
        })
        .await;
        broker.close().await;
        topic
    }

    async fn create_on_kafka(&self) {
        let admin: AdminClient<_> = self.kafka_config().create().unwrap();
        let topic = NewTopic::new(self.name(), PARTITIONS as i32, TopicReplication::Fixed(1));
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    async fn create_on_rocketmq(&self) {
        let header = || CreateTopicRequestHeader {
            topic: self.name().into(),
            default_topic: "TBW102".into(),
            read_queue_nums: PARTITIONS as i32,
            write_queue_nums: PARTITIONS as i32,
            perm: 6,
            topic_filter_type: "SINGLE_TAG".into(),
            topic_sys_flag: Some(0),
            order: false,
            attributes: None,
            force: None,
            topic_request_header: None,
        };
        self.tell_rocketmq(|| {
            RemotingCommand::create_request_command(RequestCode::UpdateAndCreateTopic, header())
        })
        .await;
    }

    /// A resource is written like `Topic:name`, and an action like `Pub`.
    pub async fn add_rocketmq_user(
        &self,
        user: &str,
        password: &str,
        resources: &[&str],
        actions: &[&str],
    ) {
        let account = json!({"username": user, "password": password, "userType": "Normal"});
        let header = || CreateUserRequestHeader { username: user.into() };
        let request =
            || RemotingCommand::create_request_command(RequestCode::AuthCreateUser, header());
        self.tell_rocketmq(|| request().set_body(account.to_string())).await;

        let entry =
            |resource| json!({"resource": resource, "actions": actions, "decision": "Allow"});
        let (subject, entries) =
            (format!("User:{user}"), Vec::from_iter(resources.iter().map(entry)));
        let rights =
            json!({"subject": subject, "policies": [{"policyType": "Custom", "entries": entries}]});
        let header = || CreateAclRequestHeader { subject: subject.as_str().into() };
        let request =
            || RemotingCommand::create_request_command(RequestCode::AuthCreateAcl, header());
        self.tell_rocketmq(|| request().set_body(rights.to_string())).await;
    }

    /// To the first queue.
    pub async fn send_to_rocketmq_with_flags(&self, sys_flag: i32, body: &'static str) {
        let header = || SendMessageRequestHeader {
            producer_group: "tests".into(),
            topic: self.name().into(),
            default_topic: "TBW102".into(),
            sys_flag,
            ..SendMessageRequestHeader::default()
        };
        self.tell_rocketmq(|| {
            RemotingCommand::create_request_command(RequestCode::SendMessage, header())
                .set_body(body)
        })
        .await;
    }

    /// Boxed, because the client's futures nest past the compiler's default limit.
    fn tell_rocketmq<'a>(
        &'a self,
        request: impl Fn() -> RemotingCommand + 'a,
    ) -> Pin<Box<dyn Future<Output = ()> + 'a>> {
        Box::pin(self.tell_every_broker(request))
    }

    async fn tell_every_broker(&self, request: impl Fn() -> RemotingCommand) {
        let context = RuntimeContext::from_current("admin").service_context("admin");
        let runtime = ClientRuntime::try_new(
            context,
            ClientRuntimeConfig::default(),
            TelemetryHandle::noop(),
        )
        .unwrap();
        let namesrv_addr = Some(self.hosts().replace(',', ";").into());
        let config = rocketmq_client_rust::ClientConfig { namesrv_addr, ..Default::default() };
        let signer = self.credentials().map(|(user, password)| {
            let hook = AclClientRPCHook::new(SessionCredentials::with_keys(user, password));
            std::sync::Arc::new(hook) as std::sync::Arc<ClientRpcHook>
        });
        let client = ClientInstanceHandle::get_or_create(&runtime, 0, config, signer).unwrap();
        Box::pin(client.start()).await.unwrap();
        let mut addresses = Vec::new();
        until("the name server knows a broker", async || {
            let brokers =
                Box::pin(client.broker_cluster_info(20_000)).await.unwrap().broker_addr_table;
            addresses = brokers
                .unwrap_or_default()
                .values()
                .map(|it| it.broker_addrs()[&0].clone())
                .collect();
            !addresses.is_empty()
        })
        .await;
        for address in addresses {
            let response =
                Box::pin(client.invoke_remoting(&address, request(), 20_000)).await.unwrap();
            assert_eq!(response.code(), 0, "{:?}", response.remark());
        }
        client.shutdown_owned().await;
    }

    pub fn is_kafka(&self) -> bool {
        self.url.starts_with("kafka")
    }

    fn authority_and_name(&self) -> (&str, &str) {
        let rest = self.url.split('?').next().unwrap().split_once("://").unwrap().1;
        rest.split_once('/').unwrap()
    }

    pub fn hosts(&self) -> &str {
        self.authority_and_name().0.rsplit('@').next().unwrap()
    }

    pub fn name(&self) -> &str {
        self.authority_and_name().1
    }

    fn credentials(&self) -> Option<(&str, &str)> {
        self.authority_and_name().0.split_once('@')?.0.split_once(':')
    }

    /// It isn't created.
    #[must_use]
    pub fn renamed(&self, name: &str) -> Self {
        Self { url: self.url.replacen(&format!("/{}", self.name()), &format!("/{name}"), 1) }
    }

    /// Its URL, with these further settings.
    pub fn with(&self, settings: &str) -> String {
        format!("{}{}{settings}", self.url, if self.url.contains('?') { '&' } else { '?' })
    }

    /// For a client of the test's own. Any settings in the URL must be librdkafka's.
    pub fn kafka_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.hosts());
        for setting in self.url.split(['?', '&']).skip(1) {
            let (name, value) = setting.split_once('=').unwrap();
            config.set(name, value);
        }
        if let Some((user, password)) = self.credentials() {
            config.set("sasl.username", user).set("sasl.password", password);
        }
        config
    }

    /// The broker itself, opened as a node of this namespace.
    pub async fn member_of(&self, namespace: &str) -> Box<dyn Broker> {
        let mut broker = broker::from_url(&self.url).unwrap();
        let role = Role { namespace: namespace.to_owned(), receives: true };
        // A name server may hear of a broker only some time after that has come back.
        until("the broker opens", async || {
            let opened = broker.open(role.clone(), secs(20)).await;
            opened.inspect_err(|error| eprintln!("not yet: {error}")).is_ok()
        })
        .await;
        broker
    }

    pub async fn member(&self) -> Box<dyn Broker> {
        self.member_of("default").await
    }

    pub async fn send(&self, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let broker = self.member().await;
        send(&*broker, bodies).await;
        broker.close().await;
    }

    /// The first messages, as a group of its own gets them.
    pub async fn take(&self, count: usize) -> Vec<Bytes> {
        let broker = self.member_of(&TaskId::new().to_string()).await;
        let deliveries = take(&*broker, count).await;
        broker.close().await;
        deliveries.into_iter().map(|delivery| delivery.body).collect()
    }

    /// How many it has ever been sent.
    pub async fn messages(&self) -> u64 {
        let broker = self.member().await;
        let partitions = broker.partitions().await.unwrap();
        broker.close().await;
        partitions.iter().map(|partition| partition.end).sum()
    }

    /// With Kafka's console producer, or RocketMQ's Java client.
    pub async fn send_from_java(&self, lines: String) {
        let mut command = if self.is_kafka() {
            let mut command = java("KAFKA_JARS", "org.apache.kafka.tools.ConsoleProducer");
            command.args(["--bootstrap-server", self.hosts(), "--topic", self.name()]);
            command.args(["--compression-codec", "gzip"]);
            command
        } else {
            let mut command = java("ROCKETMQ_JARS", "Send");
            command.args([self.hosts(), self.name()]);
            command
        };
        let run = move || run_java(&mut command, &lines);
        tokio::task::spawn_blocking(run).await.unwrap();
    }
}

/// `jars` is the variable that names their folder.
pub fn java(jars: &str, class: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/launch/java"));
    command.args([&provided(jars), "-Duser.home=.", "-Dfile.encoding=UTF-8", class]);
    command.env("ROCKETMQ_HOME", ".");
    command
}

/// In a folder of its own, which takes its logs. Returns what it printed.
pub fn run_java(command: &mut Command, input: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    command.current_dir(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = process.wait_with_output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    printed
}

pub async fn send(broker: &dyn Broker, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let bodies = bodies.into_iter().map(|body| Bytes::copy_from_slice(body.as_ref())).collect();
    for outcome in broker.send(broker::Topic::Tasks, bodies).await {
        outcome.unwrap();
    }
}

/// Receives and acknowledges until it has at least this many.
pub async fn take(broker: &dyn Broker, count: usize) -> Vec<Delivery> {
    let mut taken = Vec::new();
    until(&format!("{count} messages are received"), async || {
        taken.extend(broker.receive(PLENTY).await.unwrap());
        broker.acknowledge().await.unwrap();
        taken.len() >= count
    })
    .await;
    taken
}

pub fn unacknowledged(partitions: &[Partition]) -> u64 {
    partitions.iter().map(|partition| partition.end - partition.acknowledged).sum()
}
