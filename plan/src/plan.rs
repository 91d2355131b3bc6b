//! A plan for a whole cabling file, and the options that shape it.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use braid_maps::VlanId;
use serde::{Deserialize, Serialize};

use crate::analysis::{Metrics, Pattern, Saturation, deadlock};
use crate::cabling::{Cabling, Device, Plug};
use crate::forwarding::{Design, Membership};
use crate::graph::{Channel, Fabric, Turns};
use crate::previous::{Changes, Inheritance, Previous};
use crate::{host_tagged, switch_tagged};

/// Who tags the frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Hosts run Braid and choose a VLAN for each destination
    #[default]
    HostTagged,
    /// Hosts run nothing, and switches tag frames by the port they come in on
    SwitchTagged,
}

/// How switch-tagged mode uses VLAN ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Assignment {
    /// Each id is one tree across the fabric
    #[default]
    Simple,
    /// Ids are local to each switch, which needs no more than its degree
    Reuse,
}

/// The ids that a plan may use, written `FIRST-LAST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VlanRange {
    first: VlanId,
    last: VlanId,
}

impl VlanRange {
    pub(crate) fn ids(self) -> Vec<VlanId> {
        (self.first.get()..=self.last.get())
            .filter_map(VlanId::new)
            .collect()
    }
}

impl Default for VlanRange {
    fn default() -> Self {
        "101-164".parse().expect("a valid range")
    }
}

impl FromStr for VlanRange {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (first.parse()?, last.parse()?);
        ensure!(
            first <= last,
            "the range runs backwards; write {last}-{first}"
        );
        Ok(Self { first, last })
    }
}

impl fmt::Display for VlanRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub mode: Mode,
    /// For switch-tagged mode.
    pub assignment: Assignment,
    pub vlans: VlanRange,
    /// Whether routes must be free of deadlock under PAUSE and PFC.
    pub lossless: bool,
    /// The plan whose ids and routes to keep where possible.
    pub previous: Option<Previous>,
}

/// The options that a plan records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub mode: Mode,
    pub assignment: Option<Assignment>,
    pub vlan_range: VlanRange,
    pub lossless: bool,
}

/// The VLANs and routes for one cabling file.
pub struct Plan {
    pub(crate) cabling: Cabling,
    pub(crate) settings: Settings,
    pub(crate) fabrics: Vec<(Fabric, Design)>,
    /// For each [`Plug`]. Those of hosts are empty.
    memberships: Vec<Membership>,
    /// For each switch, its fabric and its number there. A switch that no host reaches has none.
    pub(crate) places: Vec<Option<(usize, usize)>>,
    pub(crate) metrics: Metrics,
    pub(crate) changes: Option<Changes>,
    /// The MTU that the switches' configs provide for.
    pub(crate) mtu: Option<u32>,
    /// The JSON that ends every node's own plan.
    pub(crate) common_json: OnceLock<Vec<u8>>,
}

impl Plan {
    pub fn new(cabling: &Cabling, options: &Options) -> Result<Self> {
        let mut plan = Self {
            cabling: cabling.clone(),
            settings: Settings {
                mode: options.mode,
                assignment: (options.mode == Mode::SwitchTagged).then_some(options.assignment),
                vlan_range: options.vlans,
                lossless: options.lossless,
            },
            fabrics: Vec::new(),
            memberships: vec![Membership::default(); 2 * cabling.cables().len()],
            places: vec![None; cabling.switches().len()],
            metrics: Metrics::default(),
            changes: None,
            mtu: None,
            common_json: OnceLock::new(),
        };
        let previous = options.previous.as_ref();
        for fabric in Fabric::all(cabling)? {
            if options.mode == Mode::SwitchTagged {
                switch_tagged::check_macs(cabling, &fabric)?;
            }
            let past = previous.map(|previous| previous.bequeath(cabling, &fabric, plan.settings));
            let design = design(&fabric, plan.settings, &past.unwrap_or_default());
            plan.add(fabric, design);
        }
        plan.metrics = Metrics::of(&plan);
        plan.changes = previous.map(|previous| previous.changes(&plan));
        Ok(plan)
    }

    fn add(&mut self, fabric: Fabric, design: Design) {
        for (channel, membership) in design.trunks.iter().enumerate() {
            self.memberships[fabric.plug(Channel(channel)).0] = membership.clone();
        }
        for (access, membership) in fabric.accesses.iter().zip(&design.accesses) {
            self.memberships[access.plug.0] = membership.clone();
        }
        for (number, &switch) in fabric.switches.iter().enumerate() {
            self.places[switch] = Some((self.fabrics.len(), number));
        }
        self.fabrics.push((fabric, design));
    }

    pub fn cabling(&self) -> &Cabling {
        &self.cabling
    }

    pub fn mode(&self) -> Mode {
        self.settings.mode
    }

    /// The predicted rate at which `pattern` fills the first cable. `None` if no host sends in it.
    pub fn saturation(&self, pattern: Pattern) -> Option<Saturation> {
        self.metrics.throughput.get(&pattern)?.plan
    }

    pub(crate) fn membership(&self, plug: Plug) -> &Membership {
        &self.memberships[plug.0]
    }

    /// The VLANs that either end sends on a cable.
    pub(crate) fn vlans_on(&self, cable: usize) -> Vec<VlanId> {
        self.vlans_at(&[0, 1].map(|side| Plug::new(cable, side)))
    }

    /// The VLANs that a switch has.
    pub(crate) fn vlans_of(&self, switch: usize) -> Vec<VlanId> {
        self.vlans_at(self.cabling.plugs(Device::Switch(switch)))
    }

    fn vlans_at(&self, plugs: &[Plug]) -> Vec<VlanId> {
        let mut vlans: Vec<_> = plugs
            .iter()
            .flat_map(|&plug| self.membership(plug).vlans())
            .collect();
        vlans.sort_unstable();
        vlans.dedup();
        vlans
    }

    /// The name of one of a fabric's switches.
    pub(crate) fn switch_name(&self, fabric: &Fabric, switch: usize) -> &str {
        &self.cabling.switches()[fabric.switches[switch]]
    }
}

fn design(fabric: &Fabric, settings: Settings, past: &Inheritance) -> Design {
    let ids = settings.vlan_range.ids();
    let design_with = |turns: Turns| match settings.assignment {
        None => host_tagged::design(&turns, &ids, past),
        Some(Assignment::Simple) => switch_tagged::simple(&turns, &ids, past),
        Some(Assignment::Reuse) => switch_tagged::reuse(fabric, &ids),
    };
    // Fat trees, and meshes in dimension order, are free of deadlock as they are.
    let design = design_with(Turns::any(fabric));
    if settings.lossless && deadlock::find_cycle(fabric, &design).is_some() {
        design_with(Turns::up_down(fabric))
    } else {
        design
    }
}
