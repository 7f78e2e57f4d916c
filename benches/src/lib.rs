//! What the programs in `bin` share. Each measures one library, and `table` runs them in turn.

pub mod measure;
pub mod peers;
pub mod workload;
