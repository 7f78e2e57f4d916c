//! A task that a `macro_rules!` writes, out of its caller's tokens and its own.

/// An argument type that is named through `$crate`.
pub type Own = u8;

macro_rules! define {
    ($vis:vis $function:ident($argument:ident: $ty:ty) -> $returned:ty, $name:literal, $attempts:expr, $body:expr) => {
        /// Generated.
        #[durable_tasks::durable_task(name = $name, max_attempts = $attempts)]
        $vis async fn $function(
            #[key] $argument: $ty,
            own: $crate::inside_macro_rules::Own,
            #[context] context: durable_tasks::Context,
        ) -> $returned {
            println!("{own} {}", context.attempt());
            $body
        }
    };
}

define!(pub generated(order: u64) -> anyhow::Result<u64>, "from.a.macro", 3, Ok(order + 1));
