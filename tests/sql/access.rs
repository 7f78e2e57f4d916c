//! Passwords, privileges, TLS, limits, and servers that aren't fit to keep tasks.

use durable_tasks::{Status, SubmitErrorKind, TaskError, durable_task, store};
use support::certificates::Certificates;
use support::server::Server;
use support::{Backend, assert_mentions, noise, on_mysql, on_postgres};

use crate::assert_runs_a_task;

async fn assert_works(url: &str) {
    let tasks = Backend::at(url).start().await;
    assert_runs_a_task(&tasks).await;
    tasks.shutdown().await.unwrap();
}

/// Even with a fallback that is up, since no waiting would mend it.
async fn assert_refused(url: &str, parts: &[&str]) {
    let error = Backend::at(url).builder().store("sqlite::memory:").start().await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter"), "{error:?}");
    assert_mentions(error, parts);
}

async fn start_with_tls(is_postgres: bool, options: &[&str]) -> (Server, Certificates) {
    let certificates = Certificates::generate();
    let [cert, key] = ["cert", "key"].map(|name| certificates.pem(name));
    let files = [("cert", &*cert), ("key", &*key)];
    (Server::sql_with_files(is_postgres, options, &files).await, certificates)
}

on_postgres!(a_password_tls_and_four_privileges_are_enough);
async fn a_password_tls_and_four_privileges_are_enough() {
    let options = ["--ssl=on", "--ssl_cert_file=FOLDER/cert", "--ssl_key_file=FOLDER/key"];
    let (server, certificates) = start_with_tls(true, &options).await;
    let (dba, address) = (server.backend(), server.address());
    dba.shell("CREATE USER shop PASSWORD 'hunter2/@#'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        .unwrap();
    let url = format!("postgres://shop:hunter2%2F%40%23@{address}/postgres");
    assert_refused(&url, &["permission denied", "migration_sql"]).await;
    dba.shell(&store::migration_sql(&url, 0).unwrap()).unwrap();
    dba.shell("GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO shop").unwrap();
    assert_refused(&url, &["permission denied", "DELETE"]).await;
    dba.shell("GRANT DELETE ON ALL TABLES IN SCHEMA public TO shop").unwrap();

    let verified = format!("{url}?sslmode=verify-full");
    let tasks =
        Backend::at(&format!("{verified}&sslrootcert={}", certificates.path("ca"))).start().await;
    assert_runs_a_task(&tasks).await;
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                     WHERE usename = 'shop'";
    assert_eq!(dba.shell(encrypted).unwrap(), "t");
    assert_works(&format!(" {}\r\n", url.replace("postgres:", "PostgreSQL:"))).await;
    assert_refused(&verified, &["TLS failed", "certificate"]).await;
    assert_refused(&url.replace("hunter2", "hunter3"), &["refused the user name or password"])
        .await;
    assert_refused(&format!("{url}x"), &["\"postgresx\" does not exist"]).await;

    dba.shell("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0").unwrap();
    assert_refused(&format!("postgres://tasks@{address}/latin"), &["LATIN1", "UTF8"]).await;
    dba.shell("CREATE DATABASE ascii ENCODING 'SQL_ASCII' TEMPLATE template0").unwrap();
    let ascii = Backend::at(&format!("postgres://tasks@{address}/ascii"));
    assert_works(&ascii.url).await;
    let latin_key = r"UPDATE durable_tasks SET task_key = convert_from('\xe9', 'SQL_ASCII')";
    assert_mentions(ascii.shell(latin_key).unwrap_err(), &["invalid byte sequence"]);
    dba.shell("ALTER USER shop SET default_transaction_read_only = on").unwrap();
    assert_mentions(
        Backend::at(&url).builder().start().await.unwrap_err(),
        &["read-only", "primary"],
    );
}

on_mysql!(a_password_tls_and_four_grants_are_enough);
async fn a_password_tls_and_four_grants_are_enough() {
    let options = ["--ssl-cert=FOLDER/cert", "--ssl-key=FOLDER/key"];
    let (server, certificates) = start_with_tls(false, &options).await;
    let (dba, address) = (server.backend(), server.address());
    dba.shell("CREATE USER shop@localhost IDENTIFIED BY 'hunter2/@#'").unwrap();
    dba.shell("GRANT SELECT, INSERT, UPDATE, DELETE ON tasks.* TO shop@localhost").unwrap();
    let url = format!("mysql://shop:hunter2%2F%40%23@{address}/tasks");
    // The first login is the one that needs RSA without TLS.
    assert_refused(&format!("{url}?ssl-mode=disabled"), &["CREATE", "migration_sql"]).await;
    dba.shell(&store::migration_sql(&url, 0).unwrap()).unwrap();

    dba.shell("ALTER USER shop@localhost REQUIRE SSL").unwrap();
    let verified = format!("{url}?ssl-mode=verify_identity");
    assert_works(&format!("{verified}&ssl-ca={}", certificates.path("ca"))).await;
    assert_works(&format!(" {}?charset=latin1\r\n", url.replace("mysql:", "MariaDB:"))).await;
    assert_refused(&verified, &["TLS failed", "certificate"]).await;
    assert_refused(&url.replace("hunter2", "hunter3"), &["refused the user name or password"])
        .await;
    assert_refused(&format!("{url}x"), &["tasksx", "correct the URL"]).await;
    assert_refused(&url.replace("/tasks", ""), &["names no database"]).await;
    dba.shell("SET GLOBAL read_only = ON").unwrap();
    assert_mentions(
        Backend::at(&url).builder().start().await.unwrap_err(),
        &["read-only", "primary"],
    );
}

#[durable_task]
async fn inflate(_input: String, bytes: usize) -> anyhow::Result<String> {
    Ok("x".repeat(bytes))
}

on_mysql!(what_exceeds_max_allowed_packet_skips_the_tier_without_tripping_it);
async fn what_exceeds_max_allowed_packet_skips_the_tier_without_tripping_it() {
    let server = Server::mysql(&["--max-allowed-packet=1M"]).await;
    let (backend, large) = (server.backend(), || inflate(noise(2_000_000), 1));
    let alone = backend.start().await;
    let error = alone.submit(large()).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_landed()), (SubmitErrorKind::TooLarge, false));
    assert_mentions(error, &["max_allowed_packet"]);
    let result = alone.submit(inflate(String::new(), 2_000_000)).await.unwrap().result().await;
    let Err(TaskError::Failed { attempts: 1, error }) = result else { panic!("it didn't fail") };
    assert_mentions(error, &["its output can't be stored", "max_allowed_packet"]);
    // Together they are over the limit, and singly they aren't.
    for handle in alone.submit_all((0..20).map(|n| inflate(noise(400_000), 300_000 + n))).await {
        handle.unwrap().result().await.unwrap();
    }
    alone.shutdown().await.unwrap();

    let (file, raw) = (backend.in_file("tasks.db"), backend.raw().await);
    let tasks = backend.builder().store(&file.url).start().await.unwrap();
    let later = tasks.submit(large()).delay(support::secs(600)).await.unwrap();
    assert_eq!(tasks.submit(large()).await.unwrap().result().await.unwrap(), "x");
    let small = tasks.submit(inflate(String::new(), 0)).await.unwrap();
    assert!(raw.find(small.id()).await.is_some() && raw.find(later.id()).await.is_none());

    // Nor does it keep what is behind it in its lane from being forwarded.
    let due = store::When::After(support::secs(900));
    let behind = store::Insert { due, ..support::backend::pending("inflate", "{}") };
    file.raw().await.insert(behind).await;
    raw.until_count(Status::Pending, 1).await;
    assert_eq!(tasks.shutdown().await.unwrap().left_in_fallbacks, 1);
}
