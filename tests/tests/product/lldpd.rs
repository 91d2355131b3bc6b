//! The real lldpd.

use std::fs;

use anyhow::Result;
use braid_lab::{Namespace, Process};

pub struct Lldpd<'a> {
    machine: &'a Namespace,
    _processes: Vec<Process>,
}

impl<'a> Lldpd<'a> {
    /// Runs one for each name, with those lines of config, in a namespace that gets a `/run` of its
    /// own. `lldpctl` asks the first.
    pub fn start(machine: &'a Namespace, systems: &[(&str, String)]) -> Result<Self> {
        machine.run("mount -t tmpfs -o mode=755 none /run")?;
        let start = |(place, (name, more)): (usize, &(&str, String))| {
            let config = format!(
                "configure system hostname {name}.example.com\nconfigure lldp tx-interval 1\n\
                 configure lldp tx-hold 100\n{more}"
            );
            let file = format!("/run/{}", if place == 0 { "lldpd" } else { name });
            machine.enter(|| Ok(fs::write(format!("{file}.conf"), config)?))?;
            let mut command = machine.command("sh");
            let line = format!("exec lldpd -d -O {file}.conf -u {file}.socket 2>{file}.log");
            command.args(["-c", &line]);
            Process::spawn(command)
        };
        let _processes = systems
            .iter()
            .enumerate()
            .map(start)
            .collect::<Result<_>>()?;
        Ok(Self {
            machine,
            _processes,
        })
    }
}

/// It forks a child that gives up its privileges.
impl Drop for Lldpd<'_> {
    fn drop(&mut self) {
        _ = self.machine.kill_processes();
    }
}
