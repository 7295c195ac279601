//! Child processes and folders that go away with this process, however it ends.
//!
//! Each has a small shell beside it that waits for a pipe from us to close. That also happens on
//! Ctrl-C, on SIGKILL and for values in statics, where no destructor runs.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// `kill 0` reaches only the process group that is made for this one child.
const WATCHDOG: &str = r#"exec 3<&0 </dev/null; (read _ <&3; kill -KILL 0) & exec "$@" 3<&-"#;
const JANITOR: &str = r#"read _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).process_group(0).stdin(Stdio::piped());
    command
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Its output goes to the file `log`.
    pub fn spawn(program: &Path, args: &[impl AsRef<OsStr>], log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        let mut command = shell(WATCHDOG);
        command.arg("sh").arg(program).args(args).stdout(output.try_clone()?).stderr(output);
        let child =
            command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self { child, log })
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// The CPU time of all its threads.
    pub fn cpu(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let stats = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += stats.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// The greatest resident size so far, in bytes.
    pub fn peak_memory(&self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    /// The resident bytes that no file backs, which is where a leak would show.
    pub fn heap(&self) -> Result<u64> {
        self.memory("RssAnon:")
    }

    fn memory(&self, field: &'static str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)).context(field)?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A temporary folder, in memory where the system offers that.
pub struct Scratch {
    path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let parent = Some(PathBuf::from("/dev/shm")).filter(|path| path.is_dir());
        let folder = tempfile::Builder::new()
            .prefix("outrigger-")
            .tempdir_in(parent.unwrap_or_else(std::env::temp_dir));
        let path = folder?.keep();
        let janitor =
            shell(JANITOR).arg(&path).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { path, janitor })
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<String> {
        std::fs::write(self.join(name), contents)?;
        Ok(self.join(name).display().to_string())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = self.janitor.wait();
    }
}

/// What a program that ends by itself left behind.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &[u8]) -> Result<Self> {
        let scratch = Scratch::new()?;
        std::fs::write(scratch.join("input"), input)?;
        let output = command.stdin(File::open(scratch.join("input"))?).output()?;
        let (stdout, stderr) =
            (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        Ok(Self { code: output.status.code(), stdout, stderr })
    }
}
