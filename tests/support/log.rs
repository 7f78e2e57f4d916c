//! The process's whole log, from the first call on.

use std::fs::File;
use std::sync::{Arc, LazyLock};

use tempfile::NamedTempFile;

static LOG: LazyLock<NamedTempFile> = LazyLock::new(|| {
    let log = NamedTempFile::new().unwrap();
    let writer = Arc::new(File::options().append(true).open(log.path()).unwrap());
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing_subscriber::filter::LevelFilter::TRACE);
    subscriber.with_ansi(false).with_writer(writer).init();
    log
});

pub fn log() -> String {
    std::fs::read_to_string(LOG.path()).unwrap()
}

pub fn lines_with(parts: &[&str]) -> usize {
    log().lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
}
