//! `export` and `import`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write, stdin, stdout};
use std::path::{Path, PathBuf};

use durable_tasks::admin::{Admin, Imported};
use durable_tasks::store::StoreErrorKind;
use durable_tasks::{Error, TaskFilter, TaskRecord};
use indicatif::ProgressBar;
use serde_json::json;

use crate::arguments::Filter;
use crate::failure::{Failure, Result};
use crate::output;

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;
/// Room for the largest arguments and the largest output, with some escaping.
const LONGEST_LINE: usize = 600 << 20;
/// So many mean that it is the wrong file.
const MOST_BAD_LINES: u64 = 100;

fn named(file: Option<PathBuf>) -> Option<PathBuf> {
    file.filter(|path| path != Path::new("-"))
}

pub async fn export(admin: &Admin, filter: Filter, file: Option<PathBuf>, as_json: bool) -> Result {
    let (is_by_status, filter) = (filter.status.is_some(), TaskFilter::from(filter));
    let overview = admin.overview().await?;
    if overview.nodes.iter().any(|node| node.is_live()) {
        output::note(
            "warning: nodes are live, so tasks that change meanwhile may be missed or repeated",
        );
    }
    if !overview.paused.is_empty() {
        let names = Vec::from_iter(overview.paused).join(" ");
        output::note(&format!(
            "warning: pauses aren't exported; in the other store, run: pause {names}"
        ));
    }
    let Some(path) = named(file) else {
        // A bar would get in the way of an import's, or of the lines themselves.
        return write_lines(admin, filter, is_by_status, stdout(), &ProgressBar::hidden()).await;
    };
    let file = File::create_new(&path).map_err(|error| {
        Failure::not_done(format!("can't create {} ({error}); name a new file", path.display()))
    })?;
    let bar = output::progress(None);
    let written = write_lines(admin, filter, is_by_status, &file, &bar).await;
    bar.finish_and_clear();
    let incomplete = format!("{} is incomplete; remove it", path.display());
    written.and_then(|()| Ok(file.sync_all()?)).map_err(|failure| failure.and(&incomplete))?;
    let told = format!("Exported {}.", output::tasks(bar.position()));
    output::conclude(as_json, &json!({ "exported": bar.position() }), &told)
}

async fn write_lines(
    admin: &Admin,
    filter: TaskFilter,
    mut may_cut_lines: bool,
    to: impl Write,
    bar: &ProgressBar,
) -> Result {
    let (mut export, mut to) = (admin.export(filter), BufWriter::with_capacity(1 << 16, to));
    while let Some(tasks) = export.next_batch().await? {
        for task in &tasks {
            writeln!(to, "{}", output::json(&task.to_json()))?;
        }
        if tasks.iter().any(|task| task.is_blocked) && std::mem::take(&mut may_cut_lines) {
            let warning = "warning: some wait in line behind a task that --status may leave out, and \
                           would then run ahead of it; export without --status to keep their order";
            bar.suspend(|| output::note(warning));
        }
        bar.inc(tasks.len() as u64);
    }
    Ok(to.flush()?)
}

pub async fn import(admin: &Admin, file: Option<PathBuf>, as_json: bool) -> Result {
    let mut import = Import { admin, bar: output::progress(None), tally: Tally::default() };
    let result = match named(file) {
        None => import.read(stdin().lock()).await,
        Some(path) => {
            let unreadable =
                |error| format!("can't read {} ({error}); check the path", path.display());
            let file = File::open(&path).map_err(|error| Failure::not_done(unreadable(error)))?;
            import.read(BufReader::new(file)).await
        }
    };
    import.bar.finish_and_clear();

    let Tally { added, already_there, duplicates, bad } = import.tally;
    let summary = json!({
        "added": added, "already_there": already_there, "duplicates": duplicates, "bad_lines": bad,
    });
    let mut told = format!("Added {}; {already_there} were there already.", output::tasks(added));
    if duplicates > 0 {
        told += &format!(" {duplicates} more were added as cancelled duplicates.");
    }
    let telling = output::conclude(as_json, &summary, &told);
    result.map_err(|failure| failure.and("Importing again adds only what is missing"))?;
    if bad > 0 {
        let lines = if bad == 1 { "line was" } else { "lines were" };
        return Err(Failure::not_done(format!(
            "{bad} bad {lines} left out; mend that, and import again"
        )));
    }
    telling
}

struct Import<'a> {
    admin: &'a Admin,
    bar: ProgressBar,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    added: u64,
    already_there: u64,
    duplicates: u64,
    bad: u64,
}

impl Import<'_> {
    async fn read(&mut self, mut input: impl BufRead) -> Result {
        let (mut batch, mut bytes, mut line) = (Vec::new(), 0, Vec::new());
        let mut stop = None;
        for number in 1_u64.. {
            if !next_line(&mut input, &mut line)? {
                break;
            }
            if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
                stop = Some("the input is UTF-16; save it as UTF-8".to_owned());
            } else if line.len() > LONGEST_LINE {
                stop = Some(format!("line {number} is over 600 MiB; give one task a line"));
            } else {
                match str::from_utf8(&line).map(|text| text.trim_start_matches('\u{feff}').trim()) {
                    Ok("") => {}
                    Ok(text) => match TaskRecord::from_json(text) {
                        Ok(task) => batch.push((number, task)),
                        Err(error) => self.refuse(number, &error),
                    },
                    Err(_) => self.refuse(number, &"it isn't UTF-8"),
                }
            }
            if self.tally.bad >= MOST_BAD_LINES {
                stop = Some(format!("stopped at line {number}; check that this is an export"));
            }
            bytes += line.len();
            if stop.is_some() {
                break;
            } else if batch.len() >= BATCH || bytes >= BATCH_BYTES {
                self.store(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        self.store(batch).await?;
        stop.map_or(Ok(()), |why| Err(Failure::not_done(why)))
    }

    async fn store(&mut self, batch: Vec<(u64, TaskRecord)>) -> Result {
        let (numbers, tasks): (Vec<_>, _) = batch.into_iter().unzip();
        let mut outage = None;
        for (number, imported) in numbers.into_iter().zip(self.admin.import(tasks).await?) {
            self.bar.inc(1);
            match imported {
                Ok(Imported::AlreadyThere) => self.tally.already_there += 1,
                Ok(Imported::DuplicateOf(first)) => {
                    self.tally.duplicates += 1;
                    self.note(number, &format!("it is unique, and task {first} has its key"));
                }
                Ok(_) => self.tally.added += 1,
                Err(Error::Store(error)) if error.kind() != StoreErrorKind::TooLarge => {
                    let failure = || {
                        Failure::from(Error::Store(error))
                            .and(&format!("That was at line {number}"))
                    };
                    outage.get_or_insert_with(failure);
                }
                Err(error) => self.refuse(number, &error),
            }
        }
        outage.map_or(Ok(()), Err)
    }

    fn refuse(&mut self, number: u64, why: &dyn ToString) {
        self.tally.bad += 1;
        self.note(number, &why.to_string());
    }

    fn note(&self, number: u64, text: &str) {
        self.bar.suspend(|| output::note(&format!("line {number}: {text:.500}")));
    }
}

/// It stops just past the longest line, and gives false at the end of the input.
fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(input.take(LONGEST_LINE as u64 + 1).read_until(b'\n', line)? > 0)
}
