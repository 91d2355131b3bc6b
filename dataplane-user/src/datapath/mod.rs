//! The kernel side as the daemon sees it: loads, pins and attaches the programs, and reads and
//! writes their maps. No other module uses aya.

mod hooks;
mod inspect;
mod layout1;
mod maps;
mod memory;
mod migrate;
mod pins;
mod preflight;
mod route;
mod routes;
mod states;
mod sys;
mod table;

use anyhow::{Context, Result};
use aya::programs::{Program, SchedClassifier, Xdp};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use tracing::Level;

pub use self::hooks::{Attached, Hook, Role, detach, detach_xdp, is_attached};
pub use self::inspect::{Hooked, chain, has_tcx, try_programs};
pub use self::maps::Maps;
pub use self::memory::MAPS_BY_PEER;
use self::migrate::Migration;
use self::pins::Held;
pub use self::pins::Pins;
pub use self::preflight::{check_bpffs, check_kernel, check_privileges};

/// The programs as they ship.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/braid.bpf.o"));

pub const GATE: &str = "braid_gate";
pub const EGRESS: &str = "braid_egress";
pub const INGRESS: &str = "braid_ingress";
pub const XDP: &str = "braid_xdp";

/// Where the programs get the time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Monotonic,
    /// From [`Maps::set_clock`], so that no pause of the machine can spoil a test.
    Stopped,
}

pub struct Datapath {
    pub maps: Maps,
    ebpf: Ebpf,
    pins: Pins,
    held: Held,
    migration: Migration,
    maps_id: u32,
}

impl Datapath {
    /// Loads the TC programs on the pinned maps, making those that are missing and copying those
    /// whose shape has changed. Programs that are attached already go on undisturbed.
    pub fn load(pins: Pins, max_peers: u32) -> Result<Self> {
        Self::load_with_clock(pins, max_peers, Clock::Monotonic)
    }

    pub fn load_with_clock(pins: Pins, max_peers: u32, clock: Clock) -> Result<Self> {
        let sizes = [
            ("peers", max_peers),
            // A peer's new route is made before its old one goes.
            ("routes", max_peers + 1),
            ("states", max_peers),
            ("active", max_peers),
        ];
        let migration = Migration::plan(&pins, &sizes)?;

        // At level 0 the verifier removes every log statement as dead code.
        let log_level: u8 = if tracing::enabled!(Level::TRACE) {
            5
        } else if tracing::enabled!(Level::DEBUG) {
            4
        } else {
            0
        };
        let is_stopped = u8::from(clock == Clock::Stopped);
        let mut loader = EbpfLoader::new();
        // Nothing refers to kernel types, and parsing the kernel's BTF would take megabytes.
        loader
            .btf(None)
            .override_global(aya_log::LEVEL, &log_level, true)
            .override_global("CLOCK_IS_STOPPED", &is_stopped, true);
        if log_level == 0 {
            loader.map_max_entries("AYA_LOGS", 1);
        }
        for (name, size) in sizes {
            loader.map_max_entries(name, size);
        }
        for (name, path) in migration.pin_paths() {
            loader.map_pin_path(name, path);
        }
        let mut ebpf = loader.load(OBJECT).context("cannot create the BPF maps")?;
        load_classifiers(&mut ebpf)?;
        migration.copy()?;
        let mut maps = Maps::take(&mut ebpf)?;
        if migration.converts() {
            maps.convert(layout1::peers(&pins.maps())?)
                .context(migrate::TOO_MANY)?;
        }
        Ok(Self {
            maps,
            ebpf,
            pins,
            held: Held::default(),
            maps_id: migration.settings_id()?,
            migration,
        })
    }

    /// Makes migrated maps the pinned ones. Call it once every hook runs the new programs.
    pub fn commit(&mut self) -> Result<()> {
        self.migration.commit()?;
        self.held.hold_maps(&self.pins)
    }

    /// Pins again whatever has lost its pin, and tells whether anything had.
    pub fn restore_pins(&mut self) -> Result<bool> {
        self.held.restore(&self.pins)
    }

    /// Names the maps. An XDP program that was attached under another name has been made idle.
    pub fn maps_id(&self) -> u32 {
        self.maps_id
    }

    /// Forwards what the kernel programs log, for as long as the runtime lives.
    pub fn forward_logs(&mut self) -> Result<()> {
        let mut logger = crate::os::watch(EbpfLogger::init(&mut self.ebpf)?)?;
        tokio::spawn(async move {
            while let Ok(mut readiness) = logger.readable_mut().await {
                readiness.get_inner_mut().flush();
                readiness.clear_ready();
            }
        });
        Ok(())
    }

    /// One of [`GATE`], [`EGRESS`], [`INGRESS`] and [`XDP`], loaded.
    pub fn program(&mut self, name: &str) -> Result<&mut Program> {
        if name == XDP {
            self.xdp()?;
        }
        self.ebpf
            .program_mut(name)
            .with_context(|| format!("there is no program {name}"))
    }

    /// Loaded on first use, since many nodes never need it.
    fn xdp(&mut self) -> Result<&mut Xdp> {
        let program: &mut Xdp = self
            .ebpf
            .program_mut(XDP)
            .expect("the object has it")
            .try_into()?;
        if program.fd().is_err() {
            program
                .load()
                .with_context(|| format!("the kernel refused the program {XDP}"))?;
        }
        Ok(program)
    }
}

fn load_classifiers(ebpf: &mut Ebpf) -> Result<()> {
    for name in [GATE, EGRESS, INGRESS] {
        classifier(ebpf, name)
            .load()
            .with_context(|| format!("the kernel refused the program {name}"))?;
    }
    Ok(())
}

fn classifier<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut SchedClassifier {
    let program = ebpf.program_mut(name).expect("the object has it");
    program.try_into().expect("it is a classifier")
}
