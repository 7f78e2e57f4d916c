//! Makes the code in the README and the docs a test.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        pub struct $name;
    )*};
}

pages! {
    Readme: "README.md",
    Alerts: "docs/alerts.md",
    Attribute: "docs/attribute.md",
    Brokers: "docs/brokers.md",
    ChangingATask: "docs/changing-a-task.md",
    Control: "docs/control.md",
    Cron: "docs/cron.md",
    Dashboard: "docs/dashboard.md",
    Flow: "docs/flow.md",
    InsideATask: "docs/inside-a-task.md",
    Monitoring: "docs/monitoring.md",
    Testing: "docs/testing.md",
    Fallback: "docs/fallback.md",
    FromAJvmPool: "docs/from-a-jvm-pool.md",
    GettingStarted: "docs/getting-started.md",
    Stores: "docs/stores.md",
    Transactions: "docs/transactions.md",
}
