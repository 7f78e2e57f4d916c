//! The examples and the command line, as processes.

use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::OnceLock;

/// Of an example, or of `durable-tasks`. `cargo test` builds neither as a program.
pub fn program(name: &str) -> Command {
    static BUILT: OnceLock<Vec<PathBuf>> = OnceLock::new();
    let built = BUILT.get_or_init(build).iter().find(|path| path.ends_with(name));
    let mut command = Command::new(built.expect("there is such a program"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    for variable in ["STORE", "NAMESPACE", "TOKEN"] {
        command.env_remove(format!("DURABLE_TASKS_{variable}"));
    }
    command
}

fn build() -> Vec<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    // With this package's variables set, Cargo would build some dependencies again.
    for (variable, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|it| variable.to_string_lossy().starts_with(it))
        {
            cargo.env_remove(variable);
        }
    }
    cargo.args(["build", "--quiet", "--locked", "--examples", "--bin", "durable-tasks"]);
    let output = cargo.arg("--message-format=json-render-diagnostics").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let path = |message: serde_json::Value| Some(message["executable"].as_str()?.into());
    messages.map(Result::unwrap).filter_map(path).collect()
}

/// A process that is killed when this is dropped.
pub struct Running {
    pub process: Child,
    pub lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub fn line(&mut self) -> String {
        self.lines.next().expect("the process has ended").unwrap()
    }

    /// The last word of its next line, which is where it listens.
    pub fn address(&mut self) -> String {
        self.line().rsplit(' ').next().unwrap().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
