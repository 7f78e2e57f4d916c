//! Passwords, ACL users, TLS, and servers that aren't fit to keep tasks.

use support::certificates::Certificates;
use support::probe::double;
use support::server::Server;
use support::{Backend, assert_mentions, ms, on_redis};

fn backend(url: &str) -> Backend {
    Backend { namespace: "shop".into(), ..Backend::at(url) }
}

async fn assert_works(url: &str) {
    let tasks = backend(url).start().await;
    assert_eq!(tasks.submit(double(2)).delay(ms(1)).await.unwrap().result().await, Ok(4));
    assert!(tasks.stats().await.unwrap().success > 0);
    tasks.shutdown().await.unwrap();
}

async fn assert_refused(url: &str, parts: &[&str]) {
    let error = backend(url).builder().start().await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter"), "{error:?}");
    assert_mentions(error, parts);
}

on_redis!(a_password_works_and_a_wrong_or_missing_one_is_named);
async fn a_password_works_and_a_wrong_or_missing_one_is_named() {
    let server = Server::redis(&["--requirepass", "hunter2/@#"]).await;
    let with = |credentials: &str| server.url().replace("//", &format!("//{credentials}@"));
    assert_works(&with(":hunter2%2F%40%23")).await;
    assert_works(&format!(
        " {}/3\r\n",
        with("default:hunter2%2F%40%23").replace("redis:", "REDIS:")
    ))
    .await;
    assert_refused(&with(":hunter3"), &["refused the user name or password"]).await;
    assert_refused(&server.url(), &["needs a password"]).await;
    assert_refused(&format!("{}/3", server.url()), &["needs a password"]).await;
    assert_refused(&format!("{}/99", with(":hunter2%2F%40%23")), &["DB index is out of range"])
        .await;
}

on_redis!(an_acl_user_needs_only_the_documented_rules);
async fn an_acl_user_needs_only_the_documented_rules() {
    let server = Server::redis(&[]).await;
    let documented =
        "~{shop}:* &{shop}:* +@read +@write +@scripting +@pubsub +@connection +time +info";
    assert!(include_str!("../../docs/stores.md").contains(documented));
    let user = |name: &str, less: &str| {
        let words = format!("ACL SETUSER {name} on >hunter2 {documented} {less}");
        server.command(&words.split_whitespace().collect::<Vec<_>>());
        server.url().replace("//", &format!("//{name}:hunter2@"))
    };
    assert_works(&user("full", "")).await;
    assert_works(&user("quiet", "resetchannels -@pubsub -@dangerous")).await;
    assert_refused(&user("partial", "-zadd"), &["no permission for ZADD", "+@write"]).await;
    assert_refused(&user("elsewhere", "resetkeys ~other:*"), &["permission", "~{NAMESPACE}:*"])
        .await;
    assert_refused(&user("off", "off"), &["refused the user name or password"]).await;
}

on_redis!(a_server_that_may_evict_or_is_a_replica_is_refused);
async fn a_server_that_may_evict_or_is_a_replica_is_refused() {
    let server =
        Server::redis(&["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"]).await;
    assert_refused(&server.url(), &["allkeys-lru", "noeviction"]).await;
    server.command(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    assert_works(&server.url()).await;

    let replica = Server::redis(&["--replicaof", "127.0.0.1", &server.port.to_string()]).await;
    assert_refused(&replica.url(), &["replica", "primary"]).await;
}

on_redis!(tls_verifies_the_server_and_can_show_a_client_certificate);
async fn tls_verifies_the_server_and_can_show_a_client_certificate() {
    let files = Certificates::generate();
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| files.path(name));

    let start = async |clients| {
        let files = ["--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca];
        let ports = ["--port", "0", "--tls-port", "PORT", "--tls-auth-clients", clients];
        let server = Server::redis(&[files, ports].concat()).await;
        (format!("rediss://127.0.0.1:{}", server.port), server)
    };
    let (url, server) = start("no").await;
    assert_works(&format!("{url}?cacert={ca}")).await;
    assert_refused(&url, &["certificate", "cacert"]).await;
    assert_refused(&server.url(), &["rediss://"]).await;

    let (url, _server) = start("yes").await;
    assert_works(&format!("{url}?cacert={ca}&cert={cert}&key={key}")).await;
    assert_refused(&format!("{url}?cacert={ca}"), &["connection failed"]).await;
    assert_refused(&format!("{url}?cacert={ca}&cert={cert}"), &["cert and key go together"]).await;
}
