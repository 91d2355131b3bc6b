//! `braid topology`: writes the cabling file of a regular topology.

use std::io::{self, Write};
use std::str::FromStr;

use anyhow::{Context, Result};
use braid_maps::Rate;
use braid_plan::{Kind, Topology};
use clap::builder::RangedU64ValueParser;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    shape: Shape,
    /// Hosts on each edge switch
    #[arg(long, global = true, value_name = "N", value_parser = positive())]
    #[arg(default_value_t = Topology::DEFAULT_HOSTS_PER_SWITCH)]
    hosts_per_switch: usize,
    /// Separate copies of the switches; each host has a port on each
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = positive().range(1..=8))]
    rails: usize,
    /// Speed of every cable
    #[arg(long, global = true, value_name = "RATE", default_value_t = Topology::DEFAULT_SPEED)]
    speed: Rate,
}

#[derive(clap::Subcommand)]
enum Shape {
    /// One root switch above the leaves
    Tree {
        /// Switches below each switch
        #[arg(long, value_name = "N", value_parser = positive(), default_value_t = 4)]
        #[arg(visible_alias = "leaves")]
        fanout: usize,
        /// Levels of switches, the root and the leaves included
        #[arg(long, value_name = "N", value_parser = positive(), default_value_t = 2)]
        levels: usize,
    },
    /// Every leaf cabled to every spine, in two levels or three
    FatTree {
        /// Leaves, in each pod if there are pods
        #[arg(long, value_name = "N", value_parser = positive(), default_value_t = 4)]
        leaves: usize,
        /// Spines, in each pod if there are pods
        #[arg(long, value_name = "N", value_parser = positive(), default_value_t = 4)]
        spines: usize,
        /// Three levels: this many pods below leaves x spines core switches
        #[arg(long, value_name = "N", value_parser = positive())]
        pods: Option<usize>,
    },
    /// Three stages, with hosts on the first and the last
    Clos {
        /// Switches in the first stage, and in the last
        #[arg(long, value_name = "N", value_parser = positive(), default_value_t = 2)]
        edges: usize,
        /// Switches in the middle stage
        #[arg(long, value_name = "N", value_parser = positive(), default_value_t = 4)]
        middles: usize,
    },
    /// A folded omega network: a butterfly with hosts on its first stage
    Omega {
        /// Cables from each switch to the next stage
        #[arg(long, value_name = "K", value_parser = positive(), default_value_t = 2)]
        radix: usize,
        /// Stages of radix^(stages-1) switches each
        #[arg(long, value_name = "N", value_parser = positive(), default_value_t = 3)]
        stages: usize,
    },
    /// A grid of any dimension
    Mesh(Grid),
    /// A grid whose lines are closed into rings
    Torus(Grid),
    /// A grid of side 2
    Hypercube {
        /// How many dimensions
        #[arg(value_parser = positive())]
        dimensions: usize,
    },
    /// A grid in which a crossbar switch joins each line
    HyperCrossbar(Grid),
}

#[derive(clap::Args)]
struct Grid {
    /// Switches along each dimension, such as 4x4 or 8x8x4
    sides: Sides,
}

#[derive(Clone)]
struct Sides(Vec<usize>);

impl FromStr for Sides {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let side = |side: &str| side.trim().parse().ok().filter(|&side| side > 0);
        let sides: Option<_> = text.split(['x', 'X', '×']).map(side).collect();
        sides
            .map(Self)
            .context("write sizes from 1 up with an x between them, such as 4x4")
    }
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

pub fn run(args: Args) -> Result<()> {
    let kind = match args.shape {
        Shape::Tree { fanout, levels } => Kind::Tree { fanout, levels },
        Shape::FatTree {
            leaves,
            spines,
            pods,
        } => Kind::FatTree {
            leaves,
            spines,
            pods,
        },
        Shape::Clos { edges, middles } => Kind::Clos { edges, middles },
        Shape::Omega { radix, stages } => Kind::Omega { radix, stages },
        Shape::Mesh(grid) => Kind::Mesh(grid.sides.0),
        Shape::Torus(grid) => Kind::Torus(grid.sides.0),
        Shape::Hypercube { dimensions } => Kind::Hypercube(dimensions),
        Shape::HyperCrossbar(grid) => Kind::HyperCrossbar(grid.sides.0),
    };
    let topology = Topology {
        kind,
        hosts_per_switch: args.hosts_per_switch,
        rails: args.rails,
        speed: args.speed,
    };
    Ok(io::stdout().write_all(topology.to_dot()?.as_bytes())?)
}
