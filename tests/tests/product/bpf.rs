//! Other people's BPF programs, and a count of those on a hook.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::Result;
use braid_lab::Host;
use nix::errno::Errno;
use nix::libc;

const PROG_LOAD: u32 = 5;
const PROG_QUERY: u32 = 16;
const LINK_CREATE: u32 = 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Xdp = 37,
    Ingress = 46,
    Egress = 47,
}

/// Runs a command inside the host on the leading words of `union bpf_attr`.
///
/// # Safety
///
/// Words that the command takes for a pointer must be valid for what it does there.
unsafe fn bpf(host: &Host, command: u32, words: &mut [u32; 16]) -> Result<i32> {
    host.enter(|| {
        // SAFETY: the length is that of `words`, and the caller answers for the pointers.
        let result = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                command,
                words.as_mut_ptr(),
                size_of_val(words),
            )
        };
        Ok(Errno::result(result)? as i32)
    })
}

fn attributes(leading: &[u32]) -> [u32; 16] {
    std::array::from_fn(|index| leading.get(index).copied().unwrap_or(0))
}

fn index(host: &Host, device: &str) -> Result<u32> {
    Ok(serde_json::from_value(
        host.link(device)?["ifindex"].take(),
    )?)
}

/// How many programs TCX runs on the hook, or `None` if the kernel has no TCX.
pub fn tcx_programs(host: &Host, device: &str, hook: Hook) -> Result<Option<u32>> {
    const COUNT: usize = 6;
    let mut query = attributes(&[index(host, device)?, hook as u32]);
    // SAFETY: without a buffer for their ids, the command only counts the programs.
    Ok(unsafe { bpf(host, PROG_QUERY, &mut query) }
        .ok()
        .map(|_| query[COUNT]))
}

/// Attaches a program, by TCX last on its hook, that drops frames of one length and passes the
/// others on. It stays for as long as the descriptor does.
pub fn drop_frames(host: &Host, device: &str, hook: Hook, length: u32) -> Result<OwnedFd> {
    let instruction = |code: u64, to: u64, from: u64, offset: u64, value: u32| {
        code | to << 8 | from << 12 | offset << 16 | u64::from(value) << 32
    };
    let load = |to, offset| instruction(0x61, to, 1, offset, 0);
    let verdict = |value| instruction(0xb7, 0, 0, 0, value);
    let (kind, pass, drop, mut code) = match hook {
        // The end of the data less its start.
        Hook::Xdp => (
            6,
            2,
            1,
            vec![load(2, 4), load(3, 0), instruction(0x1f, 2, 3, 0, 0)],
        ),
        Hook::Ingress | Hook::Egress => (3, u32::MAX, 2, vec![load(2, 0)]),
    };
    let (skip_unless_equal, exit) = (instruction(0x55, 2, 0, 1, length), 0x95);
    code.extend([verdict(pass), skip_unless_equal, verdict(drop), exit]);

    let [text, license] =
        [code.as_ptr() as u64, c"GPL".as_ptr() as u64].map(|at| [at as u32, (at >> 32) as u32]);
    let mut program = attributes([[kind, code.len() as u32], text, license].as_flattened());
    // SAFETY: the command reads the instructions and the string, and returns a new descriptor.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(host, PROG_LOAD, &mut program)?) };
    let mut link = attributes(&[
        program.as_raw_fd() as u32,
        index(host, device)?,
        hook as u32,
    ]);
    // SAFETY: the command takes no pointer, and returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(host, LINK_CREATE, &mut link)?) })
}
