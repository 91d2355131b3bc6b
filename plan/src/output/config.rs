//! The commands that set up one switch.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::{self, Formatter};

use braid_maps::VlanId;

use super::json::{PortEntry, SwitchEntry};
use super::{escaped, vlan_list};
use crate::plan::{Mode, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// A shell script for a VLAN-filtering Linux bridge.
    LinuxBridge,
    /// A shell script for Open vSwitch.
    OpenVswitch,
    /// The command line of Cisco IOS, Arista EOS and their like.
    Ios,
}

impl Dialect {
    pub(super) const ALL: [Self; 3] = [Self::LinuxBridge, Self::OpenVswitch, Self::Ios];

    pub(super) fn path(self, stem: &str) -> String {
        match self {
            Self::LinuxBridge => format!("linux-bridge/{stem}.sh"),
            Self::OpenVswitch => format!("openvswitch/{stem}.sh"),
            Self::Ios => format!("ios/{stem}.cfg"),
        }
    }
}

/// Room for the hosts that the plan does not know of, and the default of Open vSwitch.
const MIN_MAC_TABLE: usize = 8192;

impl Plan {
    /// The config of the switch with this index in the cabling.
    ///
    /// The scripts replace the bridge `$BRIDGE`, by default `br0`, and put `$PORT_PREFIX` before
    /// each port's name. For Open vSwitch, `$DATAPATH_TYPE` is `system` by default.
    pub fn switch_config(&self, switch: usize, dialect: Dialect) -> String {
        let config = Config {
            switch: self.switch_entry(switch),
            learns: self.settings.mode == Mode::HostTagged,
        };
        let text = fmt::from_fn(|f| match dialect {
            Dialect::LinuxBridge => config.linux_bridge(f),
            Dialect::OpenVswitch => config.open_vswitch(f),
            Dialect::Ios => config.ios(f),
        });
        text.to_string()
    }
}

struct Config {
    switch: SwitchEntry,
    learns: bool,
}

/// The port's interface, as one word of shell.
fn device(port: &str) -> String {
    let quoted = shlex::try_quote(port).unwrap_or(Cow::Borrowed("''"));
    format!("\"$PORT_PREFIX\"{quoted}")
}

impl PortEntry {
    fn is_idle(&self) -> bool {
        self.tagged.is_empty() && self.untagged.is_empty()
    }
}

impl Config {
    /// A port without VLANs stays out of the bridge, where it could only close a loop.
    fn ports_in_use(&self) -> impl Iterator<Item = &PortEntry> {
        self.switch.ports.iter().filter(|port| !port.is_idle())
    }

    fn script_header(&self, f: &mut Formatter, kind: &str) -> fmt::Result {
        writeln!(f, "#!/bin/sh")?;
        writeln!(
            f,
            "# Switch {} on {kind}, from braid plan.",
            self.switch.name
        )?;
        writeln!(
            f,
            "# Replaces the bridge. Spanning tree stays off: it would block cables that"
        )?;
        writeln!(
            f,
            "# the VLANs need, and they have no loops. Each VLAN has its own MAC table."
        )?;
        writeln!(f, "set -eu")?;
        writeln!(f, ": \"${{BRIDGE:=br0}}\" \"${{PORT_PREFIX:=}}\"\n")
    }

    fn linux_bridge(&self, f: &mut Formatter) -> fmt::Result {
        self.script_header(f, "a Linux bridge")?;
        writeln!(
            f,
            "if [ -n \"$(ip link show dev \"$BRIDGE\" type bridge 2>/dev/null)\" ]; then"
        )?;
        writeln!(f, "  ip link delete dev \"$BRIDGE\"\nfi")?;
        writeln!(
            f,
            "ip link add name \"$BRIDGE\" type bridge \
             stp_state 0 vlan_filtering 1 vlan_default_pvid 0 mcast_snooping 0"
        )?;
        for port in self.ports_in_use() {
            let dev = device(&port.name);
            writeln!(f, "\n# to {}.", port.to)?;
            writeln!(f, "ip link set dev {dev} master \"$BRIDGE\" up")?;
            if !self.learns {
                writeln!(f, "bridge link set dev {dev} learning off")?;
            }
            for range in vlan_list(&port.tagged).split_terminator(',') {
                writeln!(f, "bridge vlan add dev {dev} vid {range}")?;
            }
            for &vlan in &port.untagged {
                let pvid = if port.pvid == Some(vlan) { " pvid" } else { "" };
                writeln!(f, "bridge vlan add dev {dev} vid {vlan} untagged{pvid}")?;
            }
        }
        writeln!(f)?;
        for entry in &self.switch.static_macs {
            let (mac, dev, vlan) = (entry.mac, device(&entry.port), entry.vlan);
            writeln!(
                f,
                "bridge fdb replace {mac} dev {dev} vlan {vlan} master static"
            )?;
        }
        writeln!(f, "ip link set dev \"$BRIDGE\" up")
    }

    fn open_vswitch(&self, f: &mut Formatter) -> fmt::Result {
        self.script_header(f, "Open vSwitch")?;
        let table_size = (2 * self.switch.mac_entries).max(MIN_MAC_TABLE);
        let fail_mode = if self.learns { "standalone" } else { "secure" };
        writeln!(f, "ovs-vsctl --if-exists del-br \"$BRIDGE\"")?;
        write!(
            f,
            "ovs-vsctl add-br \"$BRIDGE\" \\\n  \
             -- set bridge \"$BRIDGE\" datapath_type=\"${{DATAPATH_TYPE:-system}}\" \
             fail_mode={fail_mode} \\\n     \
             stp_enable=false rstp_enable=false other_config:mac-table-size={table_size}"
        )?;
        for (number, port) in (1..).zip(self.ports_in_use()) {
            let dev = device(&port.name);
            write!(f, " \\\n  -- add-port \"$BRIDGE\" {dev}")?;
            if self.learns {
                let trunks = Vec::from_iter(port.tagged.iter().map(VlanId::to_string)).join(",");
                write!(f, " vlan_mode=trunk trunks={trunks}")?;
            } else {
                write!(f, " -- set interface {dev} ofport_request={number}")?;
            }
        }
        writeln!(f, "\n")?;
        for port in self.ports_in_use() {
            writeln!(f, "ip link set dev {} up", device(&port.name))?;
        }
        if self.learns {
            Ok(())
        } else {
            self.open_flow_rules(f)
        }
    }

    /// An Open vSwitch port can be untagged in one VLAN only, so rules stand in for the VLANs.
    fn open_flow_rules(&self, f: &mut Formatter) -> fmt::Result {
        let ports: Vec<(usize, &PortEntry)> = (1..).zip(self.ports_in_use()).collect();
        let by_name: HashMap<_, _> = ports.iter().map(|port| (&port.1.name, port)).collect();
        writeln!(
            f,
            "\n# Table 0 puts a frame's VLAN into reg0, and table 1 forwards by it."
        )?;
        writeln!(f, "ovs-ofctl add-flows \"$BRIDGE\" - <<'FLOWS'")?;
        for (number, port) in &ports {
            let tags = port
                .tagged
                .iter()
                .map(|vlan| (format!("dl_vlan={vlan}"), "strip_vlan,", vlan));
            let pvid = port
                .pvid
                .iter()
                .map(|vlan| ("vlan_tci=0/0x1000".to_owned(), "", vlan));
            for (tag, strip, vlan) in pvid.chain(tags) {
                writeln!(
                    f,
                    "table=0,in_port={number},{tag},actions={strip}set_field:{vlan}->reg0,resubmit(,1)"
                )?;
            }
        }
        let output =
            |vlan: VlanId, &(number, port): &(usize, &PortEntry)| match port.tagged.contains(&vlan)
            {
                true => format!("mod_vlan_vid:{vlan},output:{number},strip_vlan"),
                false => format!("output:{number}"),
            };
        for entry in &self.switch.static_macs {
            let (vlan, mac, actions) = (
                entry.vlan,
                entry.mac,
                output(entry.vlan, by_name[&entry.port]),
            );
            writeln!(
                f,
                "table=1,priority=2,reg0={vlan},dl_dst={mac},actions={actions}"
            )?;
        }
        for &vlan in &self.switch.vlans {
            let members = ports
                .iter()
                .filter(|(_, p)| p.tagged.contains(&vlan) || p.untagged.contains(&vlan));
            let actions = Vec::from_iter(members.map(|port| output(vlan, port))).join(",");
            writeln!(f, "table=1,priority=1,reg0={vlan},actions={actions}")?;
        }
        writeln!(f, "FLOWS")
    }

    fn ios(&self, f: &mut Formatter) -> fmt::Result {
        // This command line has no quoting, and acts on `?` even in a comment.
        let word = |name: &str| escaped(name, "/:");
        writeln!(
            f,
            "! Switch {}, from braid plan. Not run on a real switch.",
            word(&self.switch.name)
        )?;
        writeln!(
            f,
            "! Spanning tree would block cables that these loop-free VLANs need."
        )?;
        writeln!(
            f,
            "! Each VLAN needs its own MAC table, as IOS and EOS always have it."
        )?;
        writeln!(
            f,
            "! Where a switch offers shared learning (SVL), choose independent (IVL)."
        )?;
        if !self.learns {
            writeln!(
                f,
                "! A port that is untagged in several VLANs needs a switch with general mode."
            )?;
        }
        if !self.switch.vlans.is_empty() {
            let vlans = vlan_list(&self.switch.vlans);
            writeln!(f, "vlan {vlans}\n exit")?;
            writeln!(f, "! On EOS: no spanning-tree vlan-id {vlans}")?;
            writeln!(f, "no spanning-tree vlan {vlans}")?;
        }
        for port in &self.switch.ports {
            writeln!(
                f,
                "!\ninterface {}\n description to {}",
                word(&port.name),
                word(&port.to)
            )?;
            if port.untagged.is_empty() {
                let vlans = if port.is_idle() {
                    "none".to_owned()
                } else {
                    vlan_list(&port.tagged)
                };
                writeln!(
                    f,
                    " switchport trunk allowed vlan {vlans}\n switchport mode trunk"
                )?;
            } else {
                writeln!(f, " switchport mode general")?;
                writeln!(
                    f,
                    " switchport general allowed vlan add {} untagged",
                    vlan_list(&port.untagged)
                )?;
                match port.pvid {
                    Some(pvid) => writeln!(f, " switchport general pvid {pvid}")?,
                    None => writeln!(f, " switchport general acceptable-frame-type tagged-only")?,
                }
            }
            writeln!(f, " no shutdown\n exit")?;
        }
        for entry in &self.switch.static_macs {
            let [a, b, c, d, e, g] = entry.mac.octets;
            let mac = format!("{a:02x}{b:02x}.{c:02x}{d:02x}.{e:02x}{g:02x}");
            writeln!(
                f,
                "mac address-table static {mac} vlan {} interface {}",
                entry.vlan,
                word(&entry.port)
            )?;
        }
        writeln!(f, "end")
    }
}
