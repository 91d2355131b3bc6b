//! One machine of the lab: its namespace, addresses, files and config.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;

use crate::cluster::{End, Owner};
use crate::{Cluster, Namespace, Process};

/// A node or a plain host. It dereferences to its [`Namespace`], which runs commands.
pub struct Host {
    pub(crate) daemon: Mutex<Option<Process>>,
    pub(crate) index: usize,
    pub(crate) braid: Mutex<PathBuf>,
    name: String,
    runs_braid: bool,
    ipv6: bool,
    rails: Vec<String>,
    /// The config before and after what [`Host::configure`] adds.
    config_head: String,
    config_tail: String,
    directory: PathBuf,
    namespace: Namespace,
}

impl Deref for Host {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Host {
    pub(crate) fn new(cluster: &Cluster, index: usize, lab: &Path, braid: &Path) -> Result<Self> {
        let mut rails = Vec::new();
        let directory = lab.join(directory_name(cluster, index));
        fs::create_dir(&directory)?;
        // JSON's strings and lists are TOML's too.
        let mut config_head = format!("name = {}\n", json!(cluster.hosts[index].name));
        if let Some(plan) = (cluster.fabric.as_ref()).and_then(|f| f.node_plans.get(index)) {
            let path = directory.join("plan.json");
            fs::write(&path, plan)?;
            writeln!(config_head, "plan = {}", json!(path))?;
        }
        let mut config_tail = cluster.config.clone();
        if let Some(interval) = cluster.probe_interval {
            let interval = humantime::format_duration(interval);
            writeln!(config_tail, "\n[probe]\ninterval = \"{interval}\"")?;
        }
        for (cable, side) in cluster.ends_of(Owner::Host(index)) {
            let cable = &cluster.cables[cable];
            let device = &cable.ends[side].port;
            writeln!(config_tail, "\n[[rail]]\ndevice = {}", json!(device))?;
            if let Some(rate) = cable.rate.filter(|_| cluster.tell_speeds) {
                writeln!(config_tail, "speed = \"{rate}\"")?;
            }
            if !cluster.vlans.is_empty() {
                writeln!(config_tail, "vlans = {}", json!(cluster.vlans))?;
            }
            rails.push(device.clone());
        }
        let host = Self {
            daemon: Mutex::new(None),
            index,
            braid: Mutex::new(braid.to_owned()),
            name: cluster.hosts[index].name.clone(),
            runs_braid: cluster.hosts[index].runs_braid,
            ipv6: cluster.ipv6,
            rails,
            config_head,
            config_tail,
            directory,
            namespace: Namespace::new()?,
        };
        host.mount_bpffs(&host.file("bpf"))?;
        // The machine's own /sys shows none of the host's devices.
        host.mount("sysfs", &host.file("sys"))?;
        host.configure("")?;
        Ok(host)
    }

    /// A namespace without devices, whose addresses are to be those of the host of this number.
    pub(crate) fn empty_guest(&self, number: u8) -> Result<Self> {
        let name = format!("guest{number}");
        let directory = self.file(&name);
        fs::create_dir_all(&directory)?;
        Ok(Self {
            daemon: Mutex::new(None),
            index: usize::from(number) - 1,
            braid: Mutex::default(),
            name,
            runs_braid: false,
            ipv6: false,
            rails: vec!["eth1".into()],
            config_head: String::new(),
            config_tail: String::new(),
            directory,
            namespace: Namespace::new()?,
        })
    }

    pub(crate) fn bring_up(&self, cluster: &Cluster) -> Result<()> {
        let mut lines = vec!["link set dev lo up".to_owned()];
        for (cable, side) in cluster.ends_of(Owner::Host(self.index)) {
            let End { port, mac, .. } = &cluster.cables[cable].ends[side];
            lines.extend(mac.map(|mac| format!("link set dev {port} address {mac}")));
            lines.push(format!("link set dev {port} up"));
        }
        if let Some(rail) = self.rails.first().filter(|_| !self.runs_braid) {
            let add = |address: &String| {
                let at_once = if address.contains(':') { "nodad" } else { "" };
                format!("address add {address} dev {rail} {at_once}")
            };
            lines.extend(self.addresses().iter().map(add));
        }
        self.batch("ip", &lines)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn runs_braid(&self) -> bool {
        self.runs_braid
    }

    /// The devices of the rails, in order.
    pub fn rails(&self) -> impl Iterator<Item = &str> {
        self.rails.iter().map(String::as_str)
    }

    fn number(&self) -> u8 {
        u8::try_from(self.index + 1).expect("the number of hosts is limited")
    }

    /// 10.9.0.N for the Nth host: on `braid0` of a node, on the first rail of a plain host.
    pub fn ip(&self) -> IpAddr {
        Ipv4Addr::new(10, 9, 0, self.number()).into()
    }

    /// fd09::N, where the cluster has IPv6.
    pub fn ip6(&self) -> IpAddr {
        Ipv6Addr::new(0xfd09, 0, 0, 0, 0, 0, 0, self.number().into()).into()
    }

    fn addresses(&self) -> Vec<String> {
        let ip6 = self.ipv6.then(|| format!("{}/64", self.ip6()));
        let ip = format!("{}/24", self.ip());
        [ip].into_iter().chain(ip6).collect()
    }

    /// The address that [`Host::address_rails`] gives to a rail: 10.(100 + rail).0.N.
    pub fn rail_ip(&self, rail: usize) -> IpAddr {
        let subnet = u8::try_from(100 + rail).expect("a host has few rails");
        Ipv4Addr::new(10, subnet, 0, self.number()).into()
    }

    /// The subnet of [`Host::rail_ip`].
    pub fn rail_subnet(&self, rail: usize) -> String {
        format!("10.{}.0.0/24", 100 + rail)
    }

    /// Gives each rail an address of its own, for plain TCP and MPTCP.
    pub fn address_rails(&self) -> Result<()> {
        let rails = (1..).zip(self.rails());
        let add = |(rail, device)| format!("address add {}/24 dev {device}", self.rail_ip(rail));
        self.batch("ip", &rails.map(add).collect::<Vec<_>>())
    }

    /// Lets MPTCP connections to this host's first rail address spread over all its rails.
    /// Call it, after [`Host::address_rails`], on both ends.
    pub fn enable_mptcp(&self) -> Result<()> {
        let announce = |rail| format!("mptcp endpoint add {} signal", self.rail_ip(rail));
        let mut lines: Vec<_> = (2..=self.rails.len()).map(announce).collect();
        lines.push("mptcp limits set subflows 8 add_addr_accepted 8".into());
        self.batch("ip", &lines)
    }

    /// Sets one of a device's attributes in sysfs, such as `queues/tx-0/xps_cpus`.
    pub fn set_attribute(&self, device: &str, name: &str, value: &str) -> Result<()> {
        let path = self.file("sys/class/net").join(device).join(name);
        self.enter(|| fs::write(path, value).with_context(|| format!("cannot set {device}/{name}")))
    }

    /// Gives each transmit queue of every rail to one of `cpus`, by XPS, and has the last of them
    /// handle all that arrives. The cluster needs as many [`Cluster::transmit_queues`].
    pub fn steer(&self, cpus: &[usize]) -> Result<()> {
        // The kernel reads a mask as words of 32 bits.
        let mask = |cpu: usize| format!("{:x}{}", 1_u32 << (cpu % 32), ",0".repeat(cpu / 32));
        let receiving = mask(*cpus.last().context("no CPU to steer to")?);
        // Recent kernels move a busy flow to another queue once a second, which reorders plain TCP
        // too. Older ones lack the setting.
        _ = self.sysctl("core.txq_reselection_ms", "0");
        for rail in self.rails() {
            for (queue, &cpu) in cpus.iter().enumerate() {
                self.set_attribute(rail, &format!("queues/tx-{queue}/xps_cpus"), &mask(cpu))?;
                self.set_attribute(rail, &format!("queues/rx-{queue}/rps_cpus"), &receiving)?;
            }
        }
        Ok(())
    }

    /// The bytes that each rail has sent.
    pub fn sent_bytes(&self) -> Result<Vec<u64>> {
        let sent = |device| self.device_bytes(device, "tx");
        self.rails().map(sent).collect()
    }

    /// A path in this host's own directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub fn config_path(&self) -> PathBuf {
        self.file("braid.toml")
    }

    pub fn run_dir(&self) -> PathBuf {
        self.file("run")
    }

    /// The pin directory. Its bpffs is mounted only inside the host: see [`Host::pins`].
    pub fn pin_dir(&self) -> PathBuf {
        self.file("bpf/braid")
    }

    /// Every file and directory under the pin directory, itself included.
    pub fn pins(&self) -> Result<Vec<PathBuf>> {
        self.enter(|| {
            let mut found = Vec::from_iter(Some(self.pin_dir()).filter(|dir| dir.exists()));
            let mut next = 0;
            while let Some(path) = found.get(next).cloned() {
                next += 1;
                if path.is_dir() {
                    for entry in fs::read_dir(path)? {
                        found.push(entry?.path());
                    }
                }
            }
            found.sort();
            Ok(found)
        })
    }

    /// Writes the config anew, with `extra` TOML between the name and addresses and the rest.
    /// Where nothing else sets `xdp`, the variable `BRAID_LAB_XDP` does.
    pub fn configure(&self, extra: &str) -> Result<()> {
        let (head, tail) = (&self.config_head, &self.config_tail);
        let has_xdp = [extra, tail].iter().any(|text| text.contains("xdp ="));
        let xdp = env::var("BRAID_LAB_XDP").ok().filter(|_| !has_xdp);
        let xdp = xdp.map_or_else(String::new, |mode| format!("xdp = {}\n", json!(mode)));
        // After the keys of `extra`, so that they keep their line numbers.
        let extra = format!("{extra}\n");
        let lines = extra.split_inclusive('\n');
        let keys = lines.take_while(|line| !line.starts_with('['));
        let (keys, tables) = extra.split_at(keys.map(str::len).sum());
        let config = format!(
            "{head}addresses = {}\n{keys}{xdp}{tables}{tail}",
            json!(self.addresses())
        );
        Ok(fs::write(self.config_path(), config)?)
    }
}

/// The host's number, which is unique, and as much of its name as is safe in a path.
fn directory_name(cluster: &Cluster, host: usize) -> String {
    let name = cluster.hosts[host].name.chars();
    let name: String = name.filter(char::is_ascii_alphanumeric).take(16).collect();
    format!("{}-{name}", host + 1)
}
