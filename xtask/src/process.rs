//! Running other programs, as the user or as root.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Ways to run a command that turn its failure into an error.
pub trait Run {
    /// Runs with this process's standard streams.
    fn run(&mut self) -> Result<()>;
    /// Runs and returns the standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let program = self.get_program().display().to_string();
        let output = (self.stderr(Stdio::inherit()).output())
            .with_context(|| format!("cannot run {program}"))?;
        ensure!(output.status.success(), "{program}: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask lies in the workspace")
}

/// The user's `PATH` plus the administrator's directories, which Debian leaves out of it.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

/// `command` as root: through sudo, unless this is root already.
pub fn as_root(command: &Command) -> Command {
    let words = self_contained(command);
    let is_root = nix::unistd::geteuid().is_root();
    let mut root = Command::new(if is_root { "env" } else { "sudo" });
    root.args(words);
    root
}

/// `command` as words that carry its directory and environment, for sudo or a guest.
pub fn self_contained(command: &Command) -> Vec<OsString> {
    let mut words = vec![OsString::from("env")];
    if let Some(directory) = command.get_current_dir() {
        words.extend(["--chdir".into(), directory.into()]);
    }
    words.push(format!("PATH={}", search_path()).into());

    let inherited = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(steers_braid));
    let own = (command.get_envs()).filter_map(|(name, value)| Some((name.into(), value?.into())));
    for (name, value) in inherited.chain(own) {
        words.push([name, value].join("=".as_ref()));
    }
    words.push(command.get_program().into());
    words.extend(command.get_args().map(OsString::from));
    words
}

fn steers_braid(variable: &str) -> bool {
    let prefixes = ["BRAID_", "RUST_", "PROPTEST_"];
    matches!(variable, "CI" | "NO_COLOR") || prefixes.iter().any(|it| variable.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_self_contained_command_keeps_its_directory_environment_and_arguments() {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo "$PWD|$GREETING|$0""#, "two words"]);
        command.current_dir("/usr").env("GREETING", "a=b c");

        let words = self_contained(&command);
        let output = Command::new("env").env_clear().args(words).read().unwrap();
        assert_eq!(output, "/usr|a=b c|two words\n");
    }
}
