//! The examples, run as the README says.

#![cfg(unix)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use support::programs::program as example;
use support::server::signal;
use support::{Backend, assert_mentions, on_each_store};

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn assert_five_orders(output: &str) {
    let orders = |word| {
        Vec::from_iter(output.lines().filter(|it| it.contains(word)).map(|it| &it[6..7])).concat()
    };
    let seen = [": taken by the pool", ": rejected", ": stored", ": done"].map(orders);
    assert_eq!(seen, ["12", "345", "345", "12345"], "{output}");
    assert_mentions(
        output,
        &[r#"order = "ORDER_4" and quantity = 40"#, "all 5 orders are done: 150"],
    );
}

#[test]
fn orders_needs_no_argument() {
    assert_five_orders(&output_of(&mut example("orders")));
}

on_each_store!(orders_runs_twice_on_one_store);
async fn orders_runs_twice_on_one_store(backend: Backend) {
    for _ in 0..2 {
        assert_five_orders(&output_of(example("orders").arg(&backend.url)));
    }
}

#[test]
fn crash_sends_every_invoice() {
    let output = output_of(&mut example("crash"));
    let (_, after_the_kill) = output.split_once("is killed").unwrap();
    assert_mentions(after_the_kill, &["sent invoice 10", "10 of 10 invoices are sent"]);
}

#[test]
fn idempotent_charges_once_in_two_attempts() {
    assert_mentions(
        output_of(&mut example("idempotent")),
        &["attempt 2", "seen before", "in all: 1999 cents"],
    );
}

#[test]
fn web_finishes_its_task_on_sigterm() {
    let backend = Backend::sqlite();
    let mut command = example("web");
    command.args([&backend.url, "127.0.0.1:0"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut service = command.spawn().unwrap();
    let mut output = BufReader::new(service.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = output.next().unwrap().replace("listening on ", "");
    let request = |line: &str| -> std::io::Result<String> {
        let (mut connection, mut response) = (TcpStream::connect(&address)?, String::new());
        write!(connection, "{line} HTTP/1.0\r\nContent-Length: 0\r\n\r\n")?;
        connection.read_to_string(&mut response).map(|_| response)
    };
    let accepted = request("POST /orders/42/receipt").unwrap_or_default();
    let status = request(&format!("GET /tasks/{}", accepted.lines().last().unwrap_or_default()));
    signal(&service, Signal::TERM);

    assert!(service.wait().unwrap().success());
    assert_mentions(accepted, &["202 Accepted"]);
    assert_mentions(status.unwrap(), &["200 OK"]);
    assert_mentions(output.collect::<String>(), &["sent the receipt for order 42", "0 left"]);
}

#[test]
fn fallback_accepts_every_order_and_ends_empty() {
    let output = output_of(&mut example("fallback"));
    assert_mentions(&output, &["main.db is down", "order 4 was accepted", "main.db is back"]);
    assert_mentions(output, &["has 4 records, and 0 tasks are left"]);
}

support::on_postgres!(transaction_sends_only_the_receipt_that_was_committed);
async fn transaction_sends_only_the_receipt_that_was_committed() {
    let output = output_of(example("transaction").arg(Backend::postgres().in_own_database().url));
    assert_mentions(&output, &["receipt to paid@", "declined@example.com: rolled back"]);
    assert!(!output.contains("receipt to declined@"), "{output}");
}

support::on_each_broker!(brokers_sends_every_receipt_with_the_first_tiers_up_or_down);
async fn brokers_sends_every_receipt_with_the_first_tiers_up_or_down(topic: support::Topic) {
    let database = Backend::postgres().in_own_database().url;
    let output = output_of(example("brokers").args([&topic.url, &database]));
    assert_mentions(&output, &["overflowed", "add up to 5050"]);
    assert!(topic.messages().await > 0, "{output}");

    let nowhere = format!("127.0.0.1:{}", support::server::free_port());
    let down = [topic.url.replace(topic.hosts(), &nowhere), format!("postgres://{nowhere}/shop")];
    let output = output_of(example("brokers").args(&down));
    assert_mentions(output, &[&format!("{} is down", down[0]), "add up to 5050"]);
}
