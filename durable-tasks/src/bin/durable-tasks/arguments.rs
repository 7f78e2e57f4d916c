//! The command line. The comments on its items are its help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand};
use durable_tasks::{Status, TaskFilter, TaskId};
use jiff::SpanRelativeTo;

use crate::failure::{Failure, Result};

const EXIT_CODES: &str = "Exit codes: 0 done; 1 not done, or only in part; 2 wrong usage; \
                          3 no such task; 4 the store can't be used.";

/// Look at and change the tasks in a durable-tasks store.
#[derive(Parser)]
#[command(name = "durable-tasks", version, after_help = EXIT_CODES, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// As the application has it: sqlite://tasks.db, redis://.., postgres://.. or mysql://..
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "DURABLE_TASKS_STORE",
        hide_env_values = true
    )]
    store: Option<String>,
    /// The application's namespace
    #[arg(long, global = true, env = "DURABLE_TASKS_NAMESPACE", default_value = "default")]
    pub namespace: String,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    /// How long to wait for a silent store
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub timeout: Duration,
}

impl Common {
    pub fn url(&self) -> Result<&str> {
        let none =
            || Failure::usage("no store was given; add --store URL, or set DURABLE_TASKS_STORE");
        self.store.as_deref().filter(|url| !url.trim().is_empty()).ok_or_else(none)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Count the tasks by name, and show the nodes and the cron schedules
    Stats {
        /// Go on showing them, every 2s unless another period is given
        #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "2s", value_parser = period)]
        watch: Option<Duration>,
    },
    /// List tasks
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most tasks to list
        #[arg(long, default_value_t = 100, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
        limit: usize,
        /// List all that match
        #[arg(long, conflicts_with = "limit")]
        all: bool,
    },
    /// Show one task: its arguments, attempts, error, progress and result
    Show {
        /// The task's id
        #[arg(value_parser = id)]
        id: TaskId,
    },
    /// Store a task, and print its id
    Submit(Submission),
    /// Run failed tasks again
    Retry(Targets),
    /// End the delay or backoff of pending tasks
    RunNow(Targets),
    /// Withdraw pending, running or failed tasks
    Cancel(Targets),
    /// Remove the records of tasks that aren't running
    Delete(Targets),
    /// Start no more tasks of these names, on any node
    Pause {
        /// Task names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// End a pause
    Resume {
        /// Task names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Write tasks as JSON Lines
    Export {
        #[command(flatten)]
        filter: Filter,
        /// A new file, in place of the standard output
        file: Option<PathBuf>,
    },
    /// Add exported tasks, with their ids and states. Those that are there already are left alone
    Import {
        /// In place of the standard input
        file: Option<PathBuf>,
    },
    /// Create the store, or bring it to the latest format
    Migrate {
        /// Print the SQL, and connect to nothing
        #[arg(long)]
        sql: bool,
        /// The format that the SQL starts from. An empty database has 0
        #[arg(long, requires = "sql", value_name = "FORMAT", default_value_t = 0)]
        from: u32,
    },
    /// Serve the web dashboard
    Dashboard(Serving),
    /// Print the completions for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[group(skip)]
pub struct Filter {
    /// Only those with this status
    #[arg(long, ignore_case = true, value_parser = status())]
    pub status: Option<Status>,
    /// Only those of this task name
    #[arg(long)]
    pub name: Option<String>,
    /// Only those with this key, such as an order number
    #[arg(long, allow_negative_numbers = true)]
    pub key: Option<String>,
}

impl From<Filter> for TaskFilter {
    fn from(Filter { status, name, key }: Filter) -> Self {
        let filter = status.into_iter().fold(Self::new(), Self::status);
        key.into_iter().fold(name.into_iter().fold(filter, Self::name), Self::key)
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("tasks").required(true).multiple(true).args(["ids", "status", "name", "key", "all"])))]
pub struct Targets {
    /// Task ids, in place of a filter
    #[arg(value_name = "ID", value_parser = id, conflicts_with_all = ["status", "name", "key", "all"])]
    pub ids: Vec<TaskId>,
    #[command(flatten)]
    pub filter: Filter,
    /// Every task that it applies to, with no filter
    #[arg(long)]
    all: bool,
    /// Don't ask before changing all that match
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Submission {
    /// The task's name
    pub name: String,
    /// A JSON object, keyed by the function's parameters, or - to read it from the standard input
    #[arg(long, value_name = "JSON", default_value = "{}")]
    pub args: String,
    /// Its id. With the same id, a second submit adds nothing
    #[arg(long, value_parser = id)]
    pub id: Option<TaskId>,
    /// What to find it by, until a node has read its key from the arguments
    #[arg(long, allow_negative_numbers = true)]
    pub key: Option<String>,
    /// From -128 to 127, higher first. 0 stands for the task's own
    #[arg(long, allow_negative_numbers = true, default_value_t = 0)]
    pub priority: i8,
    /// Run it no sooner than this, such as 90s, 15m or 2d
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub delay: Option<Duration>,
}

#[derive(Args)]
pub struct Serving {
    /// An address and a port, or a port on loopback. Any other address needs a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: String,
    /// What people sign in with. Other users of this machine can see an option, but not the variable
    #[arg(long, env = "DURABLE_TASKS_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// A host name to answer to besides loopback's, as behind a proxy. It needs a token
    #[arg(long = "host", value_name = "NAME", requires = "token")]
    pub hosts: Vec<String>,
    /// Allow no changes
    #[arg(long)]
    pub read_only: bool,
}

/// From a list of the words, so that the help and the completions have them.
fn status() -> impl clap::builder::TypedValueParser<Value = Status> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(Status::ALL.map(Status::as_str)).try_map(|word| word.parse())
}

fn id(text: &str) -> Result<TaskId, String> {
    text.parse().map_err(|error| format!("{error}; to find a task by its key, use list --key"))
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let read = || {
        let span: jiff::Span = text.parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    read().or_else(seconds).ok_or("write a duration like 500ms, 30s, 15m, 2h or 7d")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|it| *it >= Duration::from_millis(100))
        .ok_or("give at least 100ms")
}
