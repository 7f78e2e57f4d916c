//! Parameters that are `mut`, or patterns.

use durable_tasks::durable_task;

#[derive(Clone)]
struct Config {
    base: u8,
}

/// Each is a field of the task.
#[durable_task]
pub fn patterns(
    mut total: u8,
    (x, y): (u8, u8),
    [first, _]: [u8; 2],
    _: bool,
    whole @ (part, _): (u8, u8),
    #[state] Config { base }: Config,
) {
    total += x + y + first + whole.1 + part + base;
    println!("{total}");
}

/// The fields have these names.
#[must_use]
pub const fn fields(task: &PatternsTask) -> ([u8; 4], bool) {
    ([task.total, task.x_y.0, task.first[0], task.whole.0], task.arg3)
}

#[durable_task]
fn clashing((a, b): (u8, u8), a_b: u8) {
    println!("{a}{b}{a_b}");
}
