//! The `durable-tasks` command. It uses only `admin`, and so needs none of the tasks' code.

mod arguments;
mod change;
mod failure;
mod inspect;
mod output;
mod serve;
mod stats;
mod transfer;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use durable_tasks::admin::{Action, Admin};
use durable_tasks::store;

use self::arguments::{Arguments, Command, Common};
use self::failure::{Failure, Result};

fn main() -> ExitCode {
    let Arguments { common, command } = Arguments::parse();
    // The committer needs a thread of its own, since this one waits for pipes and people.
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let result = tokio.map_err(Failure::from).and_then(|it| it.block_on(run(&common, command)));
    result.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

async fn run(common: &Common, command: Command) -> Result {
    match &command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                *shell,
                &mut Arguments::command(),
                "durable-tasks",
                &mut script,
            );
            return output::print(String::from_utf8_lossy(&script).trim_end());
        }
        Command::Migrate { sql: true, from } => {
            let sql = store::migration_sql(common.url()?, *from);
            return output::print(sql.map_err(Failure::usage)?.trim_end());
        }
        _ => {}
    }
    let admin = Admin::builder()
        .store(common.url()?)
        .namespace(common.namespace.trim())
        .store_timeout(common.timeout)
        .migrate(matches!(command, Command::Migrate { .. }))
        .open()
        .await?;
    let result = on_store(&admin, command, common.json).await;
    admin.close().await;
    result
}

async fn on_store(admin: &Admin, command: Command, json: bool) -> Result {
    match command {
        Command::Stats { watch } => stats::stats(admin, watch, json).await,
        Command::List { filter, limit, all } => {
            inspect::list(admin, filter.into(), if all { usize::MAX } else { limit }, json).await
        }
        Command::Show { id } => inspect::show(admin, id, json).await,
        Command::Submit(submission) => change::submit(admin, submission, json).await,
        Command::Retry(targets) => change::apply(admin, Action::Retry, targets, json).await,
        Command::RunNow(targets) => change::apply(admin, Action::RunNow, targets, json).await,
        Command::Cancel(targets) => change::apply(admin, Action::Cancel, targets, json).await,
        Command::Delete(targets) => change::apply(admin, Action::Delete, targets, json).await,
        Command::Pause { names } => change::set_paused(admin, &names, true, json).await,
        Command::Resume { names } => change::set_paused(admin, &names, false, json).await,
        Command::Export { filter, file } => transfer::export(admin, filter, file, json).await,
        Command::Import { file } => transfer::import(admin, file, json).await,
        Command::Dashboard(serving) => serve::serve(admin, serving).await,
        // Opening the store was all that there was to do.
        Command::Migrate { .. } | Command::Completions { .. } => {
            let store = admin.stores().concat();
            let told = format!("{store} has the latest format.");
            output::conclude(json, &serde_json::json!({ "store": store }), &told)
        }
    }
}
