//! An order and the task that sends its receipt are committed together, or not at all.
//!
//! `cargo run --example transaction postgres://localhost/shop`

use anyhow::Context;
use durable_tasks::{Runtime, durable_task};
use sqlx::PgPool;

#[durable_task]
async fn send_receipt(#[key] order: i32, #[state] pool: PgPool) -> sqlx::Result<()> {
    // The task can't start before its order is visible.
    let select = sqlx::query_scalar("SELECT email FROM example_orders WHERE id = $1").bind(order);
    let email: String = select.fetch_one(&pool).await?;
    println!("sent the receipt to {email}");
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).context("give the URL of a PostgreSQL database")?;
    let pool = PgPool::connect(&url).await?;
    let create = "CREATE TABLE IF NOT EXISTS example_orders (id serial PRIMARY KEY, email text)";
    sqlx::query(create).execute(&pool).await?;
    let builder = Runtime::builder().store_pool(pool.clone()).namespace("transaction-example");
    let tasks = builder.state(pool.clone()).start().await?;

    for (email, is_paid) in [("paid@example.com", true), ("declined@example.com", false)] {
        let mut transaction = pool.begin().await?;
        let insert =
            sqlx::query_scalar("INSERT INTO example_orders (email) VALUES ($1) RETURNING id");
        let order = insert.bind(email).fetch_one(&mut *transaction).await?;
        let receipt = tasks.submit(send_receipt(order)).within(&mut transaction).await?;
        if is_paid {
            transaction.commit().await?
        } else {
            transaction.rollback().await?
        }

        match receipt.result().await {
            Ok(()) => println!("{email}: committed, and its task has run"),
            Err(error) => println!("{email}: rolled back, so {error}"),
        }
    }
    tasks.shutdown().await?;
    Ok(())
}
