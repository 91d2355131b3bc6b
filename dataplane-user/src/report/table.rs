//! The tables of rails, peers and paths that `status` and `top` share.

use std::cmp::Reverse;
use std::{fmt, iter};

use anstyle::{AnsiColor, Style};
use braid_maps::Rate;
use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, ColumnConstraint};

use super::text::{self, printable};
use super::verdict::{self, works};
use crate::snapshot::{Path, Peer, Rail, State};

/// Marks the heading of a column that is aligned to the right.
const RIGHT: char = '>';

pub struct Table {
    headings: Vec<&'static str>,
    rows: Vec<(State, Vec<String>)>,
}

impl Table {
    pub fn new(headings: &[&'static str]) -> Self {
        Self {
            headings: headings.to_vec(),
            rows: Vec::new(),
        }
    }

    /// Adds a row in the colour of `state`. Its cells may hold text from the network.
    pub fn push(&mut self, state: State, cells: &[String]) {
        assert_eq!(cells.len(), self.headings.len());
        self.rows
            .push((state, cells.iter().map(|cell| printable(cell)).collect()));
    }

    /// The headings, and then the rows. Columns with nothing in them are left out.
    pub fn lines(&self) -> Vec<(State, String)> {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING);
        table.set_header(self.headings.iter().map(|it| it.trim_start_matches(RIGHT)));
        table.add_rows(self.rows.iter().map(|(_, cells)| cells));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.headings[index].starts_with(RIGHT) {
                column.set_cell_alignment(CellAlignment::Right);
            }
            if self.rows.iter().all(|(_, cells)| cells[index].is_empty()) {
                column.set_constraint(ColumnConstraint::Hidden);
            }
        }
        let states = self.rows.iter().map(|&(state, _)| state);
        let lines = table.lines().map(|line| line.trim_end().to_owned());
        iter::once(State::Up).chain(states).zip(lines).collect()
    }
}

/// In colour, which `anstream` removes where it is not wanted.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (state, line)) in self.lines().into_iter().enumerate() {
            let style = match state {
                State::Up if index == 0 => Style::new().bold(),
                State::Up => Style::new(),
                _ => colour(state).on_default(),
            };
            writeln!(f, "{style}{line}{style:#}")?;
        }
        Ok(())
    }
}

pub fn colour(state: State) -> AnsiColor {
    match state {
        State::Up => AnsiColor::Green,
        State::Degraded => AnsiColor::Yellow,
        State::Drained => AnsiColor::Cyan,
        State::Down => AnsiColor::Red,
    }
}

/// Says how much goes over some of a peer's paths: in total, or lately.
pub type Sent<'a> = &'a dyn Fn(&Peer, &[Path]) -> String;

pub fn rails(rails: &[Rail]) -> Table {
    let mut table = Table::new(&[
        "RAIL",
        "STATE",
        ">SPEED",
        ">MTU",
        "VLANS",
        "MODE",
        "SWITCH",
        "PORT",
        ">SENT",
        ">RECEIVED",
        "REASON",
    ]);
    for rail in rails {
        let is_tagged = rail.vlans.iter().any(Option::is_some);
        let cells = [
            rail.device.clone(),
            rail.state.to_string(),
            shown_if(
                rail.speed_bps > 0,
                text::rate(Rate::from_bps(rail.speed_bps)),
            ),
            or_empty(rail.mtu),
            shown_if(is_tagged, text::vlans(rail.vlans.iter().copied())),
            shown_if(rail.hook.is_some(), rail.mode.clone()),
            or_empty(rail.switch.as_ref()),
            or_empty(rail.switch_port.as_ref()),
            text::bytes(rail.tx_bytes),
            text::bytes(rail.rx_bytes),
            or_empty(rail.reason.as_ref()),
        ];
        table.push(rail.state, &cells);
    }
    table
}

pub fn peers(peers: &[&Peer], sent: Sent<'_>) -> Table {
    let mut table = Table::new(&[
        "PEER",
        "ADDRESS",
        "STATE",
        ">PATHS UP",
        ">RTT",
        ">SENT",
        "REASON",
    ]);
    for peer in peers {
        let up = peer.paths.iter().filter(|path| path.state == State::Up);
        let rtts = up.clone().map(|path| path.rtt_us).filter(|&rtt| rtt > 0.0);
        let cells = [
            peer.name.clone(),
            or_empty(peer.addresses.first()),
            peer.state.to_string(),
            format!("{}/{}", up.count(), peer.paths.len()),
            or_empty(rtts.reduce(f64::min).map(text::microseconds)),
            sent(peer, &peer.paths),
            or_empty(verdict::reason(peer)),
        ];
        table.push(peer.state, &cells);
    }
    table
}

pub fn paths(peers: &[&Peer], sent: Sent<'_>) -> Table {
    let mut table = Table::new(&[
        "PEER", "PATH", ">VLAN", "STATE", ">SHARE", ">RTT", ">LOSS", ">MTU", ">SENT", "REASON",
    ]);
    for peer in peers {
        if peer.paths.is_empty() {
            let mut cells: [String; 10] = Default::default();
            let [name, _, _, state, .., reason] = &mut cells;
            (*name, *state, *reason) = (
                peer.name.clone(),
                peer.state.to_string(),
                or_empty(peer.reason.as_ref()),
            );
            table.push(peer.state, &cells);
        }
        let mut paths: Vec<_> = peer.paths.iter().collect();
        paths.sort_by_key(|path| Reverse(path.state));
        for path in paths {
            let works = works(path.state);
            let cells = [
                peer.name.clone(),
                format!("{} -> {}", path.rail, path.peer_rail),
                or_empty(path.vlan),
                path.state.to_string(),
                shown_if(works, format!("{:.0}%", 100.0 * path.share)),
                shown_if(works && path.rtt_us > 0.0, text::microseconds(path.rtt_us)),
                shown_if(works, format!("{:.1}%", 100.0 * path.loss)),
                shown_if(works && path.mtu > 0, path.mtu.to_string()),
                sent(peer, std::slice::from_ref(path)),
                or_empty(path.reason.as_ref()),
            ];
            table.push(path.state, &cells);
        }
    }
    table
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn shown_if(known: bool, cell: String) -> String {
    if known { cell } else { String::new() }
}
