//! What a NIC's driver says about it.
//!
//! This uses the ioctl, since ethtool's netlink interface tells neither a driver's name nor its bus.

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use braid_maps::Rate;
use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;

/// `None` without carrier, and for many virtual NICs.
pub fn speed(device: &str) -> Option<Rate> {
    let settings = query(device, GET_SETTINGS).ok()?;
    let mbps = u32::from(settings.speed_high) << 16 | u32::from(settings.speed_low);
    (mbps != 0 && mbps != u32::MAX).then(|| Rate::from_mbps(mbps.into()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    pub name: String,
    /// A PCI NIC's address.
    pub bus: String,
}

pub fn driver(device: &str) -> Option<Driver> {
    let info = query(device, GET_DRIVER).ok()?;
    let text = |bytes| Some(CStr::from_bytes_until_nul(bytes).ok()?.to_string_lossy());
    Some(Driver {
        name: text(&info.driver)?.into_owned(),
        bus: text(&info.bus)?.into_owned(),
    })
}

/// Work that the NIC, or the kernel on its behalf, does once for a burst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    Checksum,
    ScatterGather,
    Tso,
    Gso,
    Gro,
}

impl Offload {
    const ALL: [Self; 5] = [
        Self::Checksum,
        Self::ScatterGather,
        Self::Tso,
        Self::Gso,
        Self::Gro,
    ];

    /// As `ethtool -K` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Checksum => "tx",
            Self::ScatterGather => "sg",
            Self::Tso => "tso",
            Self::Gso => "gso",
            Self::Gro => "gro",
        }
    }

    /// The kernel's features, any one of which does the work.
    fn features(self) -> &'static [&'static str] {
        match self {
            Self::Checksum => &["tx-checksum-ipv4", "tx-checksum-ip-generic"],
            Self::ScatterGather => &["tx-scatter-gather"],
            Self::Tso => &["tx-tcp-segmentation"],
            Self::Gso => &["tx-generic-segmentation"],
            Self::Gro => &["rx-gro"],
        }
    }
}

/// The offloads that are off, and that asking would turn on: not those which the NIC lacks, or which
/// its driver withholds, as some do at a large MTU.
pub fn switched_off(device: &str) -> io::Result<Vec<Offload>> {
    let Features { blocks, .. } = features(device)?;
    let mut strings = FeatureNames::zeroed();
    strings.set = FEATURE_NAMES;
    let FeatureNames { names, .. } = exchange(device, GET_STRINGS, strings)?;
    let has = |offload: Offload, of: fn(&FeatureBlock) -> u32| {
        let is_its = |name: &[u8; 32]| {
            let name = CStr::from_bytes_until_nul(name).unwrap_or_default();
            offload.features().contains(&&*name.to_string_lossy())
        };
        let mut bits = (0..names.len()).filter(|&bit| is_its(&names[bit]));
        bits.any(|bit| of(&blocks[bit / 32]) >> (bit % 32) & 1 != 0)
    };
    let is_off = |&offload: &Offload| {
        has(offload, |it| it.available) && !has(offload, |it| it.requested | it.active)
    };
    Ok(Offload::ALL.into_iter().filter(is_off).collect())
}

/// Has the driver turn on again what is asked of it. vmxnet3 turns LRO off for XDP, and would leave
/// it off after the program has gone.
pub fn renew_offloads(device: &str) -> io::Result<()> {
    let mut no_change = FeatureChanges::zeroed();
    no_change.count = features(device)?.count;
    exchange(device, SET_FEATURES, no_change).map(drop)
}

fn features(device: &str) -> io::Result<Features> {
    let mut features = Features::zeroed();
    features.count = FEATURE_BLOCKS as u32;
    let features = exchange(device, GET_FEATURES, features)?;
    // The other commands cover all features, whatever the room for them.
    if features.count as usize > FEATURE_BLOCKS {
        return Err(Errno::EOVERFLOW.into());
    }
    Ok(features)
}

/// `struct ethtool_cmd`, after its command number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LinkSettings {
    _modes: [u32; 2],
    speed_low: u16,
    _port: [u8; 6],
    _coalescing: [u32; 2],
    speed_high: u16,
    _rest: [u8; 14],
}

/// `struct ethtool_drvinfo`, after its command number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DriverInfo {
    driver: [u8; 32],
    _versions: [u8; 64],
    bus: [u8; 32],
    _rest: [u8; 64],
}

/// Of 32 features each. Linux has two.
const FEATURE_BLOCKS: usize = 4;
/// `ETH_SS_FEATURES`
const FEATURE_NAMES: u32 = 4;

/// `struct ethtool_gfeatures`, after its command number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Features {
    count: u32,
    blocks: [FeatureBlock; FEATURE_BLOCKS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FeatureBlock {
    available: u32,
    requested: u32,
    active: u32,
    _never_changed: u32,
}

/// `struct ethtool_sfeatures`, after its command number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FeatureChanges {
    count: u32,
    _masks_and_values: [[u32; 2]; FEATURE_BLOCKS],
}

/// `struct ethtool_gstrings`, after its command number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FeatureNames {
    set: u32,
    _count: u32,
    names: [[u8; 32]; 32 * FEATURE_BLOCKS],
}

const _: () = assert!(size_of::<Exchange<LinkSettings>>() == 44);
const _: () = assert!(size_of::<Exchange<DriverInfo>>() == 196);

/// A command's number, with the type of its reply. The ioctl is told no length, and the number
/// decides how much the kernel writes, so the constants below are the only commands.
struct Command<Reply>(u32, PhantomData<Reply>);

const GET_SETTINGS: Command<LinkSettings> = Command(0x01, PhantomData);
const GET_DRIVER: Command<DriverInfo> = Command(0x03, PhantomData);
const GET_STRINGS: Command<FeatureNames> = Command(0x1b, PhantomData);
const GET_FEATURES: Command<Features> = Command(0x3a, PhantomData);
const SET_FEATURES: Command<FeatureChanges> = Command(0x3b, PhantomData);

#[repr(C)]
struct Exchange<Reply> {
    command: u32,
    reply: Reply,
}

fn query<Reply: Pod>(device: &str, command: Command<Reply>) -> io::Result<Reply> {
    exchange(device, command, Reply::zeroed())
}

/// For the commands that read a part of their reply first.
fn exchange<Reply: Pod>(device: &str, command: Command<Reply>, reply: Reply) -> io::Result<Reply> {
    // Cut short, the name could be another device's.
    if device.len() >= libc::IFNAMSIZ {
        return Err(Errno::ENODEV.into());
    }
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..device.len()].copy_from_slice(bytemuck::cast_slice(device.as_bytes()));
    let mut exchange = Exchange {
        command: command.0,
        reply,
    };
    let mut request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: (&raw mut exchange).cast(),
        },
    };
    let socket = UnixDatagram::unbound()?;
    // SAFETY: `request` names a device and points to `exchange`. That is the structure which the
    // command fills in, and any bytes are a valid `Reply`.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request)
    })?;
    Ok(exchange.reply)
}
