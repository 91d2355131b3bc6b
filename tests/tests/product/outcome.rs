//! Running `braid` when it is expected to fail.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::Result;
use braid_lab::{Host, Lab, Process};
use braid_tests::braid;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// A command that does not end, such as a daemon that should have refused to start, is an
    /// error.
    pub fn of(mut command: Command) -> Result<Self> {
        let (out, err) = (
            tempfile::NamedTempFile::new()?,
            tempfile::NamedTempFile::new()?,
        );
        command.stdout(out.reopen()?).stderr(err.reopen()?);
        Ok(Self {
            code: Process::spawn(command)?.wait()?.code(),
            stdout: fs::read_to_string(out)?,
            stderr: fs::read_to_string(err)?,
        })
    }

    /// Exit status 1, and a single line that has all these words.
    #[track_caller]
    pub fn assert_error(&self, words: &[&str]) {
        let is_one_message = self.stderr.starts_with("braid: ") && self.stderr.lines().count() == 1;
        assert!(self.code == Some(1) && is_one_message, "{self:?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self:?}");
        }
    }
}

/// `braid` on a node, run by a user without privileges.
pub fn as_nobody(lab: &Lab, node: &Host, arguments: &str) -> Result<Command> {
    // The checkout may be in a private home directory.
    let program = lab.directory().join("braid");
    if !program.exists() {
        node.run(&format!("cp {} {}", braid().display(), program.display()))?;
    }
    for path in [lab.directory(), &node.file(""), &program] {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    let mut command = node.shell_command("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    command.arg(program).args(arguments.split_whitespace());
    Ok(command)
}
