//! Faults on cables and switches.
//!
//! Frames are dropped by nftables in the switches' namespace, whatever their tag or ethertype, so
//! hosts see only what they would see of a real fault.

use std::fmt::{self, Write};

use anyhow::{Result, ensure};
use braid_maps::Rate;
use serde::{Deserialize, Serialize};

use crate::Lab;
use crate::cluster::Owner;
use crate::wiring::{Pace, Plug};

/// Something wrong with a cable or a switch. Directions are seen from the host or switch that was
/// named first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// Every frame vanishes, and the carrier stays up.
    Cut,
    /// Frames that are sent vanish.
    DropOutbound,
    /// Frames that should be received vanish.
    DropInbound,
    /// Frames that should be received from this host vanish.
    DropFrom(String),
    /// This percentage of frames vanishes at random, in each direction.
    Loss(f64),
    /// Frames that carry more than this many bytes after the Ethernet header and tag vanish.
    DropLarger(u32),
    /// Both ends lose the carrier.
    CarrierLoss,
    /// The cable runs at this rate, and nobody is told.
    Rate(Rate),
    /// The NIC or port keeps its carrier, receives, and queues frames, but sends none.
    Hang,
    /// IPv4 and IPv6 packets vanish, and all other frames pass.
    DropIp,
    /// A cable joins two ports of the switch, so that broadcasts go round for ever.
    Loop,
    /// The switch shows IP packets to netfilter, which trims whatever follows them in their frames.
    Netfilter,
}

impl Fault {
    /// Whether it belongs to a whole switch, and to none of its cables.
    pub(crate) fn is_of_switch(&self) -> bool {
        matches!(self, Self::Loop | Self::Netfilter)
    }

    fn reversed(self) -> Self {
        match self {
            Self::DropOutbound => Self::DropInbound,
            Self::DropInbound => Self::DropOutbound,
            other => other,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cut => write!(f, "cut silently"),
            Self::DropOutbound => write!(f, "drops outbound frames"),
            Self::DropInbound => write!(f, "drops inbound frames"),
            Self::DropFrom(host) => write!(f, "drops frames from {host}"),
            Self::Loss(percent) => write!(f, "loses {percent}% of frames"),
            Self::DropLarger(bytes) => write!(f, "drops frames over {bytes} bytes"),
            Self::CarrierLoss => write!(f, "has no carrier"),
            Self::Rate(rate) => write!(f, "runs at {rate}"),
            Self::Hang => write!(f, "has stopped sending"),
            Self::DropIp => write!(f, "drops IP packets"),
            Self::Loop => write!(f, "has a looped cable"),
            Self::Netfilter => write!(f, "shows frames to netfilter"),
        }
    }
}

/// The faults of one cable, each with the side from which it is seen.
pub(crate) type Faults = Vec<(usize, Fault)>;

/// Some of a lab's cables, on which faults can be made.
#[must_use]
pub struct Cables<'a> {
    pub(crate) lab: &'a Lab,
    /// Each cable, and the side from which it is seen.
    pub(crate) ends: Vec<(usize, usize)>,
    /// The switches that are meant as a whole.
    pub(crate) switches: Vec<usize>,
}

impl Cables<'_> {
    /// Adds a fault to those that the cables have. It replaces an earlier one of its kind.
    pub fn fault(&self, fault: Fault) -> Result<()> {
        if let Fault::DropFrom(name) = &fault {
            let is_host = matches!(self.lab.cluster.find(name)?, Owner::Host(_));
            ensure!(
                is_host,
                "{name} is a switch: name the host whose frames to drop"
            );
        }
        if fault.is_of_switch() {
            ensure!(
                !self.switches.is_empty(),
                "this is a fault of a whole switch: name the switch alone"
            );
            return self.change_switches(&fault, true);
        }
        self.change(|faults, side| {
            faults.retain(|(old_side, old)| !replaces(side, &fault, *old_side, old));
            faults.push((side, fault.clone()));
        })
    }

    /// Removes one kind of fault and leaves the others.
    pub fn clear(&self, fault: Fault) -> Result<()> {
        if fault.is_of_switch() {
            return self.change_switches(&fault, false);
        }
        self.change(|faults, side| {
            faults.retain(|(old_side, old)| !replaces(side, &fault, *old_side, old));
        })
    }

    /// Removes all faults.
    pub fn restore(&self) -> Result<()> {
        self.change_switches(&Fault::Loop, false)?;
        self.change_switches(&Fault::Netfilter, false)?;
        self.change(|faults, _| faults.clear())
    }

    /// The devices in [`Lab::switches`] that are nearest to these ends, for captures and `bridge`.
    pub fn ports(&self) -> Vec<&str> {
        let plugs = &self.lab.wiring.plugs;
        let port = |&(cable, side): &(usize, usize)| plugs[cable][side].gate.as_str();
        self.ends.iter().map(port).collect()
    }

    /// The bytes that these ends have sent into the cables.
    pub fn sent_bytes(&self) -> Result<u64> {
        let sent = |&(cable, side): &(usize, usize)| {
            let plug = &self.lab.wiring.plugs[cable][side];
            let direction = if plug.is_own_gate() { "tx" } else { "rx" };
            self.lab.switches().device_bytes(&plug.gate, direction)
        };
        self.ends.iter().map(sent).sum()
    }

    fn change_switches(&self, fault: &Fault, on: bool) -> Result<()> {
        let in_force = self.lab.switch_faults.lock();
        let mut in_force = in_force.expect("no panic while changing faults");
        for &switch in &self.switches {
            let entry = (switch, fault.clone());
            if in_force.contains(&entry) != on {
                self.lab.set_switch_fault(switch, fault, on)?;
                in_force.retain(|other| *other != entry);
                in_force.extend(on.then_some(entry));
            }
        }
        Ok(())
    }

    fn change(&self, edit: impl Fn(&mut Faults, usize)) -> Result<()> {
        let lab = self.lab;
        let mut in_force = lab.faults.lock().expect("no panic while changing faults");
        let mut all = in_force.clone();
        let (mut filters, mut links) = (String::new(), Vec::new());
        let (mut paces, mut revived) = (Vec::new(), Vec::new());
        for &(cable, side) in &self.ends {
            let old = Settings::of(lab, cable, &all[cable]);
            edit(&mut all[cable], side);
            let new = Settings::of(lab, cable, &all[cable]);
            if new.filter != old.filter {
                filters += &new.filter;
            }
            if new.link != old.link {
                let gates = lab.wiring.plugs[cable].iter().map(|plug| &plug.gate);
                links.extend(gates.map(|gate| format!("link set dev {gate} {}", new.link)));
            }
            let plugs = lab.wiring.plugs[cable].iter();
            for (plug, (old, new)) in plugs.zip(old.paces.into_iter().zip(new.paces)) {
                paces.extend((new != old).then_some((plug, new)));
                revived.extend((old.is_hung && !new.is_hung).then_some(plug));
            }
        }
        if !filters.is_empty() {
            lab.switches().nft(&filters)?;
        }
        lab.switches().batch("ip", &links)?;
        lab.wiring.shape(lab.hosts(), &paces, &lab.cluster)?;
        *in_force = all;
        (revived.into_iter()).try_for_each(|plug| lab.wiring.wake(lab.hosts(), plug))
    }
}

fn replaces(side: usize, new: &Fault, old_side: usize, old: &Fault) -> bool {
    match new {
        Fault::DropFrom(_) | Fault::Hang => (side, new) == (old_side, old),
        _ if side != old_side => replaces(side, new, side, &old.clone().reversed()),
        _ => std::mem::discriminant(new) == std::mem::discriminant(old),
    }
}

/// What a cable's faults come to.
pub(crate) struct Settings {
    /// nftables commands that replace the cable's table.
    pub filter: String,
    /// The state that `ip link set` gives the switch side.
    link: &'static str,
    /// How each end sends.
    paces: [Pace; 2],
}

impl Settings {
    pub fn of(lab: &Lab, cable: usize, faults: &Faults) -> Self {
        let cluster = &lab.cluster;
        let (mut link, mut rate) = ("up", cluster.cables[cable].rate);
        let mut hung = [false; 2];
        let mut table = Table::new(lab, cable);
        let on_node = |plug: &Plug| plug.host.is_some_and(|host| cluster.hosts[host].runs_braid);
        if cluster.trunks && lab.wiring.plugs[cable].iter().any(on_node) {
            table.drop_both_ways(|_| "@ll,96,16 != 0x8100".into());
        }
        for &(side, ref fault) in faults {
            match *fault {
                Fault::Cut => table.drop_both_ways(|_| String::new()),
                Fault::DropOutbound => table.drop_sent_by(side, ""),
                Fault::DropInbound => table.drop_sent_by(1 - side, ""),
                Fault::DropFrom(ref host) => table.drop_from_host(1 - side, cluster.owner(host)),
                Fault::Loss(percent) => table.drop_both_ways(|_| {
                    let per_million = (percent * 1e4).round();
                    format!("numgen random mod 1000000 offset 1 <= {per_million}")
                }),
                Fault::DropLarger(bytes) => table
                    .drop_both_ways(|hook| format!("meta length > {}", bytes + hook.header_bytes)),
                Fault::CarrierLoss => link = "down",
                Fault::Rate(new) => rate = Some(new),
                Fault::Hang => hung[side] = true,
                Fault::DropIp => {
                    table.drop_both_ways(|_| "meta protocol { ip, ip6 }".into());
                    // The kernel has taken one tag off, and here is a second.
                    let inner = "meta protocol 8021q @ll,160,16 { 0x0800, 0x86dd }";
                    table.drop_both_ways(|_| inner.into());
                }
                Fault::Loop | Fault::Netfilter => unreachable!("no cable has these"),
            }
        }
        Self {
            filter: table.script(),
            link,
            paces: hung.map(|is_hung| Pace { rate, is_hung }),
        }
    }
}

/// A place where nftables sees all frames that one end of a cable sends.
struct Hook<'a> {
    name: &'static str,
    device: &'a str,
    /// What a frame's length includes here of the Ethernet header.
    header_bytes: u32,
}

impl<'a> Hook<'a> {
    fn after(sender: &'a Plug) -> Self {
        let (name, header_bytes) = match sender.is_own_gate() {
            true => ("egress", 14),
            false => ("ingress", 0),
        };
        Self {
            name,
            device: &sender.gate,
            header_bytes,
        }
    }
}

/// One cable's nftables table. It exists only while it has rules, so a sound cable costs nothing.
struct Table<'a> {
    lab: &'a Lab,
    cable: usize,
    body: String,
}

impl<'a> Table<'a> {
    fn new(lab: &'a Lab, cable: usize) -> Self {
        let body = String::new();
        Self { lab, cable, body }
    }

    fn hook(&self, cable: usize, side: usize) -> Hook<'a> {
        Hook::after(&self.lab.wiring.plugs[cable][side])
    }

    fn add(&mut self, hook: &Hook, rule: &str) {
        let Hook { name, device, .. } = hook;
        let unique = self.body.len();
        _ = writeln!(
            self.body,
            "chain r{unique} {{ type filter hook {name} device \"{device}\" priority 0; {rule}; }}"
        );
    }

    fn drop_sent_by(&mut self, side: usize, condition: &str) {
        self.add(&self.hook(self.cable, side), &format!("{condition} drop"));
    }

    fn drop_both_ways(&mut self, condition: impl Fn(&Hook) -> String) {
        for side in [0, 1] {
            self.drop_sent_by(side, &condition(&self.hook(self.cable, side)));
        }
    }

    /// A host may use any source MACs, so each of its frames teaches its MAC on the way in.
    fn drop_from_host(&mut self, side: usize, host: Owner) {
        const SOURCE_MAC: &str = "@ll,48,48";
        let set = format!("macs{}", self.body.len());
        _ = writeln!(
            self.body,
            "set {set} {{ typeof {SOURCE_MAC}; flags dynamic; size 65535; }}"
        );
        for (cable, side) in self.lab.cluster.ends_of(host) {
            let learn = format!("add @{set} {{ {SOURCE_MAC} }}");
            self.add(&self.hook(cable, side), &learn);
        }
        self.drop_sent_by(side, &format!("{SOURCE_MAC} @{set}"));
    }

    fn script(&self) -> String {
        // Deleting a table that may not exist takes declaring it first.
        let table = format!("table netdev cable{}", self.cable);
        let delete = format!("{table}\ndelete {table}\n");
        match self.body.as_str() {
            "" => delete,
            body => format!("{delete}{table} {{\n{body}}}\n"),
        }
    }
}
