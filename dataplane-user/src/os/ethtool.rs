//! What a NIC's driver says about it.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use braid_maps::Rate;

const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER: u32 = 0x03;
const GET_FLAGS: u32 = 0x25;

/// `None` without carrier, and for many virtual NICs.
pub fn speed(device: &str) -> Option<Rate> {
    // `struct ethtool_cmd` keeps the two halves of the speed apart.
    let words = query::<11>(device, GET_SETTINGS).ok()?;
    let mbps = words[3] & 0xffff | words[7] << 16;
    (mbps != 0 && mbps != u32::MAX).then(|| Rate::from_mbps(mbps.into()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    pub name: String,
    /// A PCI NIC's address.
    pub bus: String,
}

pub fn driver(device: &str) -> Option<Driver> {
    // In `struct ethtool_drvinfo`, strings of 32 bytes follow the command.
    let words = query::<49>(device, GET_DRIVER).ok()?;
    let text = |nth: usize| {
        Some(
            CStr::from_bytes_until_nul(bytemuck::cast_slice(&words[1 + 8 * nth..]))
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    Some(Driver {
        name: text(0)?,
        bus: text(3)?,
    })
}

/// Whether the NIC merges received segments itself, which attaching XDP turns off.
pub fn has_lro(device: &str) -> bool {
    const LRO: u32 = 1 << 15;
    query::<2>(device, GET_FLAGS).is_ok_and(|[_, flags]| flags & LRO != 0)
}

/// Runs a command whose structure is `WORDS` long and starts with the command's number.
pub fn query<const WORDS: usize>(device: &str, command: u32) -> io::Result<[u32; WORDS]> {
    let mut words = [0; WORDS];
    words[0] = command;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (to, byte) in ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(device.bytes())
    {
        *to = byte as libc::c_char;
    }
    let mut request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: words.as_mut_ptr().cast(),
        },
    };
    let socket = UnixDatagram::unbound()?;
    // SAFETY: `request` names a device and points to `words`, which the caller sized for the
    // command.
    nix::errno::Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request)
    })?;
    Ok(words)
}
