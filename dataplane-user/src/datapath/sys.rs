//! The few BPF commands that aya does not offer: on links, pins and maps of any type.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use aya::maps::MapData;
use aya_obj::generated::bpf_cmd;
use nix::errno::Errno;

/// Runs a command on `union bpf_attr`, given as its leading 64-bit words.
///
/// # Safety
///
/// Every word that the command takes for a pointer must be valid for what it does there.
unsafe fn bpf<const WORDS: usize>(command: bpf_cmd, mut words: [u64; WORDS]) -> io::Result<i32> {
    // SAFETY: the length is that of `words`, and the caller answers for the pointers among them.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as u32,
            words.as_mut_ptr(),
            size_of_val(&words),
        )
    };
    Ok(Errno::result(result)? as i32)
}

/// A map or a link, which lives at least as long as this.
pub struct Object(OwnedFd);

impl Object {
    /// `None` if there is no such pin.
    pub fn open(pin: &Path) -> io::Result<Option<Self>> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        // SAFETY: the command reads a string, and returns a new descriptor.
        match unsafe {
            bpf(bpf_cmd::BPF_OBJ_GET, [path.as_ptr() as u64]).map(|fd| OwnedFd::from_raw_fd(fd))
        } {
            Ok(fd) => Ok(Some(Self(fd))),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn link_by_id(id: u32) -> io::Result<Self> {
        // SAFETY: the command takes no pointer, and returns a new descriptor.
        let fd = unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_LINK_GET_FD_BY_ID, [id.into()])?) };
        Ok(Self(fd))
    }

    pub fn pin(&self, pin: &Path) -> io::Result<()> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        // SAFETY: the command reads a string.
        unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, [path.as_ptr() as u64, self.with(0)]) }.map(drop)
    }

    /// The index of a link's device. `None` once the link is detached, or the device has gone.
    pub fn device(&self) -> Option<u32> {
        // The start of `struct bpf_link_info`, which ends in what the link is attached to.
        let mut info = [0_u32; 5];
        let words = [
            self.with(size_of_val(&info) as u32),
            info.as_mut_ptr() as u64,
        ];
        // SAFETY: the command writes at most the length that it is given.
        unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, words) }.ok()?;
        Some(info[4]).filter(|&index| index != 0)
    }

    /// Makes a link run another program. If it runs that one already, no driver is asked.
    pub fn replace_program(&self, program: impl AsFd) -> io::Result<()> {
        let program = program.as_fd().as_raw_fd() as u32;
        // SAFETY: the command takes no pointer.
        unsafe { bpf(bpf_cmd::BPF_LINK_UPDATE, [self.with(program)]) }.map(drop)
    }

    pub fn detach(&self) -> io::Result<()> {
        // SAFETY: the command takes no pointer.
        unsafe { bpf(bpf_cmd::BPF_LINK_DETACH, [self.with(0)]) }.map(drop)
    }

    /// A word that holds the descriptor, and then `next`.
    fn with(&self, next: u32) -> u64 {
        bytemuck::cast([self.0.as_raw_fd() as u32, next])
    }
}

/// Detaches now. Removing the pin alone would leave the program running while anybody holds it.
pub fn remove_link(pin: &Path) -> io::Result<()> {
    match Object::open(pin)? {
        Some(link) => link.detach().and_then(|()| fs::remove_file(pin)),
        None => Ok(()),
    }
}

/// A map whose keys and values are just bytes.
pub struct RawMap {
    map: MapData,
    key_size: usize,
    /// Of one CPU's value, padded as the kernel pads it.
    pub value_size: usize,
    values: usize,
}

impl RawMap {
    pub fn open(pin: &Path) -> anyhow::Result<Self> {
        let map = MapData::from_pin(pin)?;
        let info = map.info()?;
        let size = info.value_size() as usize;
        let (value_size, values) = match info.map_type()? {
            aya::maps::MapType::PerCpuArray => (
                size.next_multiple_of(8),
                aya::util::nr_cpus().map_err(|(_, error)| error)?,
            ),
            _ => (size, 1),
        };
        Ok(Self {
            map,
            key_size: info.key_size() as usize,
            value_size,
            values,
        })
    }

    pub fn blank_value(&self) -> Vec<u8> {
        vec![0; self.value_size * self.values]
    }

    /// Every key with its value, which for a per-CPU map is one for each CPU.
    pub fn entries(&self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let next = |key: Option<&Vec<u8>>| {
            let mut next = vec![0; self.key_size];
            let key = key.map_or(0, |key| key.as_ptr() as u64);
            // SAFETY: both keys are of the map's size, and no key at all asks for the first.
            unsafe {
                bpf(
                    bpf_cmd::BPF_MAP_GET_NEXT_KEY,
                    [self.fd(), key, next.as_mut_ptr() as u64],
                )
            }
            .ok()
            .map(|_| next)
        };
        std::iter::successors(next(None), move |key| next(Some(key))).filter_map(|key| {
            let mut value = self.blank_value();
            // SAFETY: the key and the value are of the map's sizes.
            unsafe {
                bpf(
                    bpf_cmd::BPF_MAP_LOOKUP_ELEM,
                    [self.fd(), key.as_ptr() as u64, value.as_mut_ptr() as u64],
                )
            }
            .ok()?;
            Some((key, value))
        })
    }

    pub fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        assert_eq!(
            (key.len(), value.len()),
            (self.key_size, self.value_size * self.values)
        );
        // SAFETY: the key and the value are of the map's sizes, as just checked.
        unsafe {
            bpf(
                bpf_cmd::BPF_MAP_UPDATE_ELEM,
                [self.fd(), key.as_ptr() as u64, value.as_ptr() as u64],
            )
        }
        .map(drop)
    }

    fn fd(&self) -> u64 {
        self.map.fd().as_fd().as_raw_fd() as u64
    }
}
