//! Topics, credentials, rights and TLS, as `start` meets them.

use durable_tasks::store::StoreErrorKind;
use durable_tasks::{Builder, Error};
use support::certificates::Certificates;
use support::probe::double;
use support::server::{Server, free_port};
use support::topic::{java, run_java};
use support::{Backend, Topic, assert_mentions, on_each_broker, until, with_servers};

use crate::on_broker;

fn node(url: &str) -> Builder {
    let backend = Backend { namespace: "default".to_owned(), ..Backend::at("sqlite::memory:") };
    on_broker(url, &backend).store(&backend.url)
}

/// Though the chain's other tier is up.
async fn assert_start_fails(builder: Builder, parts: &[&str]) {
    let Err(Error::Store(error)) = builder.start().await else { panic!("no {parts:?}") };
    assert_eq!(error.kind(), StoreErrorKind::Misconfigured, "{error}");
    assert_mentions(&error, parts);
    assert!(!format!("{error:?}").contains("hunter"), "{error}");
}

async fn assert_carries_a_task(web_url: &str, worker_url: &str) {
    let web = on_broker(web_url, &Backend::sqlite()).submit_only().start().await.unwrap();
    let id = web.submit(double(4)).await.unwrap().id();
    let worker = node(worker_url).start().await.unwrap();
    assert_eq!(worker.result::<support::probe::DoubleTask>(id).await, Ok(8));
    worker.idle().await;
    assert_eq!(worker.stats().await.unwrap().unreachable, [""; 0]);
    worker.shutdown().await.unwrap();
}

on_each_broker!(a_missing_topic_or_a_wrong_setting_fails_the_start_by_name);
async fn a_missing_topic_or_a_wrong_setting_fails_the_start_by_name(topic: Topic) {
    let missing = topic.renamed("no-such-topic");
    // Twice, because the servers are set to create a topic that a client asks for.
    for builder in [node(&missing.url).submit_only(), node(&missing.url)] {
        assert_start_fails(builder, &["topic no-such-topic doesn't exist", topic.hosts()]).await;
    }
    assert_start_fails(node(&topic.with("dead_letter_topic=no-such-topic")), &["no-such-topic"])
        .await;
    assert_start_fails(node(&topic.with("acks=0")), &["acks"]).await;
    assert_start_fails(node(&topic.with("grop=hunter2")), &["grop", "group"]).await;
    assert_mentions(
        node(&topic.url).store(&topic.url).start().await.unwrap_err(),
        &["given twice"],
    );
}

with_servers!(the_urls_that_tests_servers_exports_work {
    kafka => super::exported("KAFKA_URL"),
    rocketmq => super::exported("ROCKETMQ_URL")
});
async fn exported(variable: &str) {
    let url = format!(" {}\r\n", support::provided(variable).replacen("k", "K", 1));
    assert_carries_a_task(&url, &url).await;
}

with_servers!(the_newer_group_protocol_works { kafka => super::newer_group_protocol() });
async fn newer_group_protocol() {
    let url = Topic::kafka().await.with("group.protocol=consumer&compression.type=zstd");
    assert_carries_a_task(&url, &url).await;
}

with_servers!(credentials_and_rights_are_checked_at_the_start {
    kafka => super::kafka_with_sasl_and_tls(),
    rocketmq => super::rocketmq_with_acl()
});
async fn kafka_with_sasl_and_tls() {
    let (certificates, strangers) = (Certificates::generate(), Certificates::generate());
    let keystore = certificates.path("keystore");
    std::fs::write(&keystore, certificates.pem("key") + &certificates.pem("cert")).unwrap();
    let [plain, controller, secure] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let login = "org.apache.kafka.common.security";
    let _server = Server::kafka(&[
        &format!("listeners=CLIENTS://{plain},CONTROLLER://{controller},SECURE://{secure}"),
        &format!("controller.quorum.voters=1@{controller}"),
        "listener.security.protocol.map=CLIENTS:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        &format!(
            "listener.name.secure.plain.sasl.jaas.config={login}.plain.PlainLoginModule required \
             user_admin=\"hunter/2&\" user_web=\"hunter3\";"
        ),
        &format!("listener.name.secure.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;"),
        "ssl.keystore.type=PEM",
        &format!("ssl.keystore.location={keystore}"),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:admin;User:kim",
    ])
    .await;
    let (topic, forbidden) = (
        Topic::on(&format!("kafka://{plain}/tasks")).await,
        Topic::on(&format!("kafka://{plain}/tasks")).await,
    );
    for (tool, arguments) in [
        (
            "org.apache.kafka.tools.AclCommand",
            format!("--add --allow-principal User:web --operation Write --topic {}", topic.name()),
        ),
        (
            "org.apache.kafka.tools.AclCommand",
            "--add --allow-principal User:web --operation Read --group allowed".to_owned(),
        ),
        (
            "org.apache.kafka.tools.ConfigCommand",
            "--alter --user kim --add-config SCRAM-SHA-512=[password=hunter4]".to_owned(),
        ),
    ] {
        run_java(
            java("KAFKA_JARS", tool)
                .args(["--bootstrap-server", &plain])
                .args(arguments.split(' ')),
            "",
        );
    }

    let url = |user: &str, more: &str| {
        format!(
            "kafka://{user}@{secure}/{}?tls=true&ssl.ca.location={}{more}",
            topic.name(),
            certificates.path("ca")
        )
    };
    assert_carries_a_task(&url("web:hunter3", ""), &url("admin:hunter%2F2%26", "")).await;
    let scram = "&sasl.mechanism=scram-sha-512";
    assert_carries_a_task(&url("kim:hunter4", scram), &url("kim:hunter4", scram)).await;

    assert_start_fails(node(&url("admin:hunter5", "")), &["credentials were refused", &secure])
        .await;
    assert_start_fails(node(&url("kim:hunter5", scram)), &["credentials were refused"]).await;
    assert_start_fails(
        node(&url("web:hunter3", "")),
        &["may not use the group", "durable-tasks-test-"],
    )
    .await;
    let without_read = node(&url("web:hunter3", "&group=allowed"));
    assert_start_fails(without_read, &["may not use the topic", "Read"]).await;
    let other_topic = url("web:hunter3", "").replace(topic.name(), forbidden.name());
    assert_start_fails(node(&other_topic).submit_only(), &["may not use", forbidden.name()]).await;
    let untrusting =
        url("web:hunter3", "").replace(&certificates.path("ca"), &strangers.path("ca"));
    assert_start_fails(node(&untrusting), &["certificate isn't trusted"]).await;
}

async fn rocketmq_with_acl() {
    let provider = "org.apache.rocketmq.auth";
    let server = Server::rocketmq(&[
        "authenticationEnabled=true",
        &format!("authenticationMetadataProvider={provider}.authentication.provider.LocalAuthenticationMetadataProvider"),
        "authorizationEnabled=true",
        &format!("authorizationMetadataProvider={provider}.authorization.provider.LocalAuthorizationMetadataProvider"),
        r#"initAuthenticationUser={"username":"admin","password":"hunter2"}"#,
        "authConfigPath=FOLDER/auth",
    ])
    .await;
    let topic = Topic::on(&server.url().replace("//", "//admin:hunter2@")).await;
    let resource = format!("Topic:{}", topic.name());
    topic.add_rocketmq_user("web", "hunter3", &[&resource], &["Pub"]).await;
    topic.add_rocketmq_user("worker", "hunter3", &[&resource, "Group:*"], &["Pub", "Sub"]).await;

    let url = |user| topic.url.replace("admin:hunter2@", user);
    until("the rights are in force", async || node(&url("worker:hunter3@")).start().await.is_ok())
        .await;
    assert_carries_a_task(&url("web:hunter3@"), &url("worker:hunter3@")).await;
    for user in ["admin:hunter5@", "nobody:hunter5@", ""] {
        assert_start_fails(node(&url(user)).submit_only(), &["access is denied", "secret key"])
            .await;
    }
    assert_start_fails(node(&url("web:hunter3@")), &["access is denied", "durable-tasks-test-"])
        .await;
}
