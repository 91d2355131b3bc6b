//! Machines behind a host's device: guests on a bridge or a macvlan, and pods in an overlay.

use anyhow::Result;

use crate::Host;

/// How a guest is joined to its host's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// By a veth on the bridge `br0`, as a virtual machine is by a tap.
    Bridge,
    Macvlan,
}

impl Host {
    /// Makes `device` the port of a new bridge `br0`, which has no address.
    pub fn add_bridge(&self, device: &str) -> Result<()> {
        let lines = [
            "link add br0 up type bridge".to_owned(),
            format!("link set dev {device} master br0"),
        ];
        self.batch("ip", &lines)
    }

    /// Puts a bridge on `braid0` and moves the node's address there, as a hypervisor has it.
    pub fn bridge_interface(&self) -> Result<()> {
        self.add_bridge("braid0")?;
        let lines = [
            format!("link set dev br0 address {}", self.mac("braid0")?),
            format!("address add {}/24 dev br0", self.ip()),
            format!("address del {}/24 dev braid0", self.ip()),
        ];
        self.batch("ip", &lines)
    }

    /// Adds a guest whose `eth1` has the address 10.9.0.`number` and a MAC that ends likewise.
    /// `device` is the parent of a macvlan, and unused with a bridge.
    pub fn add_guest(&self, number: u8, attachment: Attachment, device: &str) -> Result<Host> {
        let guest = self.empty_guest(number)?;
        let end = format!(
            "address 52:54:00:00:00:{number:02x} netns {}",
            guest.path().display()
        );
        self.run(&match attachment {
            Attachment::Bridge => {
                format!("ip link add guest{number} up master br0 type veth peer eth1 {end}")
            }
            Attachment::Macvlan => {
                format!(
                    "ip link add name eth1{number} link {device} {end} type macvlan mode bridge"
                )
            }
        })?;
        let rename = format!("link set dev eth1{number} name eth1");
        let rename = (attachment == Attachment::Macvlan).then_some(rename);
        let rest = [
            format!("address add {}/24 dev eth1", guest.ip()),
            "link set dev lo up".into(),
            "link set dev eth1 up".into(),
        ];
        guest.batch("ip", &Vec::from_iter(rename.into_iter().chain(rest)))?;
        Ok(guest)
    }

    /// Adds a container in a subnet of its own, to which NAT leads all TCP that comes for this host.
    pub fn add_published_container(&self, number: u8) -> Result<Host> {
        self.run("ip link add br0 up type bridge")?;
        self.run("ip address add 172.17.0.1/24 dev br0")?;
        self.sysctl("ipv4.ip_forward", "1")?;
        let chain = "type nat hook prerouting priority -100; meta l4proto tcp dnat to 172.17.0.2";
        self.nft(&format!("table ip nat {{ chain in {{ {chain}; }}; }}"))?;
        let container = self.add_guest(number, Attachment::Bridge, "")?;
        container.run("ip address flush dev eth1")?;
        container.run("ip address add 172.17.0.2/24 dev eth1")?;
        container.run("ip route add default via 172.17.0.1")?;
        Ok(container)
    }

    /// Moves a guest's veth from this host's bridge to another's, as a live migration does.
    pub fn move_guest(&self, guest: &Host, to: &Host) -> Result<()> {
        let port = format!("guest{}", guest.index + 1);
        self.run(&format!("ip link set {port} netns {}", to.path().display()))?;
        to.run(&format!("ip link set {port} master br0 up"))
            .map(drop)
    }

    /// Adds a pod with the address 10.9.0.`number`, on a bridge whose other port is a tunnel of this
    /// `kind`, `vxlan` or `geneve`.
    pub fn add_pod(
        &self,
        number: u8,
        kind: &str,
        remote: std::net::IpAddr,
        port: u16,
    ) -> Result<Host> {
        const MTU: u32 = 1450;
        let tunnel = format!("type {kind} id 42 remote {remote} dstport {port}");
        self.run(&format!("ip link add tunnel0 mtu {MTU} up {tunnel}"))?;
        self.add_bridge("tunnel0")?;
        let pod = self.add_guest(number, Attachment::Bridge, "")?;
        pod.run(&format!("ip link set eth1 mtu {MTU}"))?;
        Ok(pod)
    }
}
