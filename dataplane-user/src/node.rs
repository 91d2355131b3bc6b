//! Which node of this machine a command means.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Node options")]
pub struct Node {
    /// The interface that Braid provides
    #[arg(long, global = true, value_name = "NAME", default_value = "braid0")]
    #[arg(value_parser = interface_name)]
    pub interface: String,

    /// Where the daemon keeps its control socket
    #[arg(long, global = true, value_name = "DIR")]
    #[arg(env = "BRAID_RUN_DIR", default_value = "/run/braid")]
    pub run_dir: PathBuf,

    /// Where programs and maps are pinned, on a BPF file system
    #[arg(long, global = true, value_name = "DIR")]
    #[arg(env = "BRAID_PIN_DIR", default_value = "/sys/fs/bpf/braid")]
    pub pin_dir: PathBuf,

    /// Where the daemon keeps the node's MAC from one boot to the next
    #[arg(long, global = true, value_name = "DIR")]
    #[arg(env = "BRAID_STATE_DIR", default_value = "/var/lib/braid")]
    pub state_dir: PathBuf,
}

impl Node {
    pub fn socket_path(&self) -> PathBuf {
        self.run_dir.join(format!("{}.sock", self.interface))
    }
}

/// Stricter than the kernel, because the name also goes into a pin's path, where no dot may be.
fn interface_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if (1..libc::IFNAMSIZ).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err("an interface name is 1 to 15 letters, digits, hyphens or underscores")
    }
}
