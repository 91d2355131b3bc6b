//! The kernel programs as they ship, frame by frame, and the formats that outlive a release.

mod control;
mod egress;
mod formats;
mod frames;
mod guests;
mod hints;
mod ingress;
mod layout1;
mod malformed;
mod outcome;
mod overload;
mod paths;
mod plain;
mod probes;
mod programs;
mod protect;
mod repeats;
mod rig;
mod seeds;
mod states;
mod tunnels;
mod upgrades;
mod wires;
mod xdp;
