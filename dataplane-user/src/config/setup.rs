//! A config together with the files that it names.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use braid_maps::{Key, Rate, VlanId};
use braid_plan::{NodePlan, Port};

use super::{Config, Nic, RailConfig, file, read_keys};
use crate::report::text::some_of;

/// Holds the whole plan for over a thousand switches with hosts. A node's own part is far smaller.
const PLAN_MEBIBYTES: u64 = 256;

pub struct Setup {
    pub config: Config,
    pub keys: Vec<Key>,
    pub plan: Option<Rc<NodePlan>>,
    pub rails: Vec<RailSetup>,
}

/// A rail with what the plan says of it filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct RailSetup {
    pub nic: Nic,
    /// At least one.
    pub vlans: Vec<Option<VlanId>>,
    pub speed: Option<Rate>,
    /// Its place among the node's ports in the plan.
    pub port: Option<u8>,
    pub required: bool,
}

impl Setup {
    pub fn load(config: Config) -> Result<Self> {
        let keys = config
            .key_file
            .as_deref()
            .map(read_keys)
            .transpose()?
            .unwrap_or_default();
        let keys = keys
            .iter()
            .map(|key| bytemuck::pod_read_unaligned(key))
            .collect();
        let (plan, rails) = Self::plan(&config)?;
        Ok(Self {
            config,
            keys,
            plan: plan.map(Rc::new),
            rails,
        })
    }

    /// The part of loading that needs no privileges.
    pub fn plan(config: &Config) -> Result<(Option<NodePlan>, Vec<RailSetup>)> {
        let Some(path) = &config.plan else {
            return Ok((
                None,
                config
                    .rails
                    .iter()
                    .map(|rail| RailSetup::new(rail, None))
                    .collect(),
            ));
        };
        let planned = || {
            let plan = NodePlan::from_json(&file::read_up_to(path, PLAN_MEBIBYTES)?, &config.name)?;
            let rails = planned_rails(&config.rails, plan.ports())?;
            anyhow::Ok((Some(plan), rails))
        };
        planned().with_context(|| format!("plan = {path:?}"))
    }
}

impl RailSetup {
    fn new(rail: &RailConfig, port: Option<(usize, &Port)>) -> Self {
        let mut vlans = rail.vlans.clone();
        let planned = port
            .iter()
            .flat_map(|(_, port)| &port.vlans)
            .map(|&vlan| Some(vlan));
        vlans.extend(planned.filter(|vlan| !rail.vlans.contains(vlan)));
        if vlans.is_empty() {
            vlans.push(None);
        }
        let speed = rail.speed.or_else(|| port?.1.speed);
        Self {
            nic: rail.nic.clone(),
            vlans,
            speed,
            port: port.map(|(index, _)| index as u8),
            required: rail.required,
        }
    }
}

/// Pairs each rail with the port of its name, or if no rail has a port's name, with that of its
/// place.
fn planned_rails(rails: &[RailConfig], ports: &[Port]) -> Result<Vec<RailSetup>> {
    let names = || {
        some_of(
            ports
                .iter()
                .map(|port| format!("{:?}", port.name.as_deref().unwrap_or_default())),
        )
    };
    if rails.is_empty() {
        let of_port = |(index, port): (usize, &Port)| {
            let name = port.name.clone().context(
                "the cabling file names no ports of this node: list its rails in the config, in \
                 the order of their cables",
            )?;
            let rail = RailConfig {
                nic: Nic::Device(name),
                vlans: Vec::new(),
                speed: None,
                port: None,
                required: false,
            };
            Ok(RailSetup::new(&rail, Some((index, port))))
        };
        return ports.iter().enumerate().map(of_port).collect();
    }
    let by_name = |rail: &RailConfig| {
        let device = if let Nic::Device(device) = &rail.nic {
            Some(device)
        } else {
            None
        };
        let name = rail.port.as_ref().or(device)?;
        ports
            .iter()
            .position(|port| port.name.as_ref() == Some(name))
    };
    let by_place = rails.len() == ports.len()
        && rails
            .iter()
            .all(|rail| rail.port.is_none() && by_name(rail).is_none());
    let mut setups = Vec::<RailSetup>::new();
    for (place, rail) in rails.iter().enumerate() {
        let Some(index) = by_name(rail).or(by_place.then_some(place)) else {
            bail!(
                "rail {} is none of this node's ports in the plan ({}): say which with `port` in \
                 its [[rail]]",
                rail.nic,
                names()
            );
        };
        ensure!(
            setups.iter().all(|setup| setup.port != Some(index as u8)),
            "rail {} is given the same port of the plan as another rail",
            rail.nic
        );
        setups.push(RailSetup::new(rail, Some((index, &ports[index]))));
    }
    Ok(setups)
}
