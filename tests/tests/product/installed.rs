//! Lab hosts on which packages can be installed without a trace on the machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use braid_lab::{Host, Lab, Process, stdout_of};

/// The directory of the packages under test, or `None` once the test has been skipped.
pub fn packages() -> Option<PathBuf> {
    let directory = env::var_os("BRAID_DIST").map(PathBuf::from);
    if directory.is_none() {
        braid_tests::cannot_run("BRAID_DIST names no packages; `cargo xtask test` builds them");
    }
    directory
}

/// A host with system directories of its own, the packages in its home, and no checkout.
pub struct Machine<'a>(pub &'a Host);

impl<'a> Machine<'a> {
    pub fn new(host: &'a Host, packages: &Path) -> Result<Self> {
        let machine = Self(host);
        fs::create_dir(machine.home())?;
        for package in fs::read_dir(packages)? {
            let package = package?;
            fs::copy(package.path(), machine.home().join(package.file_name()))?;
        }

        machine.overlay_system(None)?;
        machine.mount(&["-t", "bpf", "bpf"], "/sys/fs/bpf")?;
        // Indexing all man pages again would take longer than the test.
        machine.run("rm -f /var/lib/man-db/auto-update")?;
        machine.hide_checkout()?;
        Ok(machine)
    }

    /// A host that has the programs which operators run, or `None` once the test has been skipped.
    pub fn with_programs(host: &'a Host) -> Result<Option<Self>> {
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/programs");
        if !programs.join("packages").exists() {
            braid_tests::cannot_run("target/programs is missing; `cargo xtask test` fills it");
            return Ok(None);
        }
        let machine = Self(host);
        fs::create_dir(machine.home())?;
        machine.overlay_system(Some(&programs))?;
        // It shows the host's own devices, and tells networkd that there is no udev to wait for.
        machine.mount(&["-t", "sysfs", "-o", "ro", "sysfs"], "/sys")?;
        machine.mount(&["-t", "tmpfs", "tmpfs"], "/dev/shm")?;
        Ok(Some(machine))
    }

    /// Keeps all writes to the system's directories in memory, and lays `additions` over them.
    fn overlay_system(&self, additions: Option<&Path>) -> Result<()> {
        let changes = self.0.file("changes");
        fs::create_dir(&changes)?;
        self.mount(&["-t", "tmpfs", "tmpfs"], &changes)?;
        for directory in ["/etc", "/usr", "/var/cache", "/var/lib", "/var/log"] {
            let layers = format!("{}{directory}", changes.display());
            self.run(&format!("mkdir -p {layers}/upper {layers}/work"))?;
            let added = additions.map(|root| root.join(&directory[1..]));
            let added = added.filter(|added| added.exists());
            let added = added.map_or_else(String::new, |it| format!("{}:", it.display()));
            let options = format!(
                "lowerdir={added}{directory},upperdir={layers}/upper,workdir={layers}/work"
            );
            self.mount(&["-t", "overlay", "-o", &options, "overlay"], directory)?;
        }
        // This also hides the machine's own systemd and D-Bus from scripts and daemons.
        self.mount(&["-t", "tmpfs", "tmpfs"], "/run")
    }

    fn hide_checkout(&self) -> Result<()> {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
        let checkout = tests.parent().context("the tests lie in a workspace")?;
        // Commands enter the host in this process's directory, which must still exist.
        let script = r#"mount -n -t tmpfs tmpfs "$0" && mkdir -p "$1""#;
        stdout_of(self.shell(script).arg(checkout).arg(env::current_dir()?)).map(drop)
    }

    fn mount(&self, what: &[&str], at: impl AsRef<Path>) -> Result<()> {
        stdout_of(
            self.0
                .command("mount")
                .arg("--no-mtab")
                .args(what)
                .arg(at.as_ref()),
        )
        .map(drop)
    }

    fn home(&self) -> PathBuf {
        self.0.file("home")
    }

    /// A command line as root would type it at home, with no compiler and no settings.
    pub fn shell(&self, line: &str) -> Command {
        let mut shell = self.0.command("/bin/sh");
        shell.env_clear().env("PATH", "/usr/sbin:/usr/bin");
        shell.current_dir(self.home()).args(["-c", line]);
        shell
    }

    /// Runs a command line and returns what it printed.
    pub fn run(&self, line: &str) -> Result<String> {
        stdout_of(&mut self.shell(line))
    }

    /// Writes a file, by its full path or at home.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.home().join(path);
        self.0.enter(|| {
            fs::create_dir_all(path.with_file_name(""))?;
            Ok(fs::write(&path, text)?)
        })
    }

    /// Starts a daemon in the foreground, without the right to set the machine's clock.
    pub fn spawn(&self, line: &str) -> Result<Process> {
        let confined = "exec setpriv --bounding-set=-sys_time";
        Process::spawn(self.shell(&format!("{confined} {line} >>output 2>&1")))
    }

    /// All that the daemons of [`Self::spawn`] have printed.
    pub fn output(&self) -> String {
        fs::read_to_string(self.home().join("output")).unwrap_or_default()
    }

    /// Waits until a command line succeeds and prints `words`.
    pub fn wait_for(&self, line: &str, words: &str) -> Result<()> {
        let mut last = Ok(String::new());
        let waited = braid_lab::wait_until(&format!("{words:?} from `{line}`"), || {
            last = self.run(line);
            Ok(last.as_ref().is_ok_and(|printed| printed.contains(words)))
        });
        waited.with_context(|| format!("{last:?}\n{}\n{}", self.output(), self.0.report()))
    }

    /// All that Braid could change about the network, once its addresses have settled.
    pub fn network(&self) -> Result<String> {
        braid_lab::wait_until("duplicate address detection", || {
            Ok(self.run("ip -oneline address show tentative")?.is_empty())
        })?;
        let mut state = self.run(
            "set -e; ip -details address; ip route show table all; ip rule; ip maddress
             bridge fdb; tc qdisc; bpftool net; find /sys/fs/bpf",
        )?;
        for rail in self.0.rails() {
            state += &self.run(&format!(
                "set -e; tc filter show dev {rail} ingress; tc filter show dev {rail} egress
                 ethtool -k {rail}; grep -rs '' /proc/sys/net/ipv?/conf/{rail} || true"
            ))?;
        }
        Ok(state)
    }
}

/// Daemons fork, and their children would outlive the test.
impl Drop for Machine<'_> {
    fn drop(&mut self) {
        _ = self.0.kill_processes();
    }
}

/// The first hosts, with the programs which operators run. `None` once the test has been skipped.
pub fn equip<const N: usize>(lab: &Lab) -> Result<Option<[Machine<'_>; N]>> {
    let machines = lab.hosts()[..N].iter().map(Machine::with_programs);
    let machines: Option<Vec<_>> = machines.map(Result::transpose).collect();
    let machines = machines.map(Result::from_iter).transpose()?;
    Ok(machines.and_then(|machines: Vec<_>| machines.try_into().ok()))
}

/// The code blocks under a heading of the manual's page on integration.
pub fn recipe(heading: &str) -> Vec<&'static str> {
    let page = include_str!("../../../docs/integration.md");
    let (_, section) = (page.split_once(&format!("# {heading}\n"))).expect("no such heading");
    let section = section.split("\n##").next().unwrap_or_default();
    let blocks = section.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|it| Some(it.split_once('\n')?.1))
        .collect()
}
