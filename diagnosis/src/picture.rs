//! The cluster's switches, cables and nodes as a picture, with the suspects in red.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use braid_plan::{Layout, natural, xml_text};
use petgraph::unionfind::UnionFind;
use serde::{Deserialize, Serialize};

use crate::inference::Group;
use crate::model::Model;
use crate::ways::Part;
use crate::{NodeState, naming};

const MARGIN: f64 = 24.0;
const LINE: f64 = 20.0;
const CHARACTER: f64 = 7.2;
/// From a switch to its first row of nodes, and from each row to the next.
const DROP: f64 = 48.0;
const ROW: f64 = 30.0;
const STYLE: &str = "text{font:12px sans-serif;fill:#222;text-anchor:middle}\
    .caption{text-anchor:start;font-size:13px}path{fill:none;stroke:#9ab;stroke-width:1.2}\
    rect{fill:#dcebf7;stroke:#345}.node{fill:#fff}.silent{fill:#eee;stroke-dasharray:3 3}\
    path.suspect{stroke:#d7191c;stroke-width:4}rect.suspect{fill:#fdd;stroke:#d7191c;stroke-width:3}";

/// All that the picture shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Map {
    switches: Vec<Item>,
    trunks: Vec<([usize; 2], Item)>,
    /// In the order of their nodes' names.
    rails: Vec<Spur>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Item {
    name: String,
    is_suspect: bool,
}

/// A node under one of its switches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Spur {
    switch: usize,
    cable: Item,
    node: Item,
    state: NodeState,
}

impl Map {
    pub(crate) fn new(model: &Model, groups: &[Group]) -> Self {
        let blamed = groups.iter().flatten().map(|blame| match blame.part {
            // An unknown cable has no line, so its switch stands in.
            Part::Uplink(switch, _) => Part::Switch(switch),
            part => part,
        });
        let blamed: Vec<_> = blamed.collect();
        let item = |part, name: &str| Item {
            name: name.into(),
            is_suspect: blamed.contains(&part),
        };
        let states = naming::states(model);
        let spur = |(place, rail): (usize, &crate::model::Rail)| {
            let ends = [Some(model.rail_name(place)), model.socket_name(rail.socket)];
            let ends: Vec<_> = ends.into_iter().flatten().collect();
            Spur {
                switch: rail.socket.switch,
                cable: item(Part::Rail(place), &ends.join(" -- ")),
                node: item(Part::Node(rail.node), &model.reports[rail.node].name),
                state: states[rail.node],
            }
        };
        let mut rails: Vec<_> = model.rails.iter().enumerate().map(spur).collect();
        rails.sort_by(|a, b| natural(&a.node.name, &b.node.name));
        let trunks = model.switching().into_iter().flat_map(|switching| {
            let trunks = switching.trunks().iter().enumerate();
            trunks.map(move |(place, trunk)| {
                let name = switching.ends(place).join(" -- ");
                (trunk.switches, item(Part::Trunk(place), &name))
            })
        });
        let switch =
            |(place, name): (_, &Option<_>)| item(Part::Switch(place), name.unwrap_or("switch"));
        Self {
            switches: model.switches.iter().enumerate().map(switch).collect(),
            trunks: trunks.collect(),
            rails,
        }
    }

    /// An SVG file: some lines of text, and below them each set of joined switches.
    pub fn picture(&self, caption: &[String]) -> impl Display {
        let panels = self.panels();
        let widths = caption.iter().map(|line| width_of(line));
        let widths = widths.chain(panels.iter().map(|panel| panel.size[0]));
        let width = widths.fold(0.0, f64::max) + 2.0 * MARGIN;
        let top = MARGIN + LINE * (caption.len() + 1) as f64;
        let height = top + panels.iter().map(|panel| panel.size[1]).sum::<f64>();
        fmt::from_fn(move |f| {
            writeln!(
                f,
                r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}"><style>{STYLE}</style><rect width="100%" height="100%" style="fill:#fff;stroke:none"/>"##
            )?;
            for (line, text) in caption.iter().enumerate() {
                let (y, text) = (MARGIN + LINE * line as f64, xml_text(text));
                writeln!(
                    f,
                    r#"<text class="caption" x="{MARGIN}" y="{y}" xml:space="preserve">{text}</text>"#
                )?;
            }
            let mut top = top;
            for panel in &panels {
                writeln!(f, r#"<g transform="translate({MARGIN} {top:.0})">"#)?;
                self.draw(f, panel)?;
                writeln!(f, "</g>")?;
                top += panel.size[1];
            }
            writeln!(f, "</svg>")
        })
    }

    fn panels(&self) -> Vec<Panel<'_>> {
        let mut spurs = vec![Vec::new(); self.switches.len()];
        self.rails
            .iter()
            .for_each(|spur| spurs[spur.switch].push(spur));
        let mut joined = UnionFind::new(self.switches.len());
        self.trunks
            .iter()
            .for_each(|&([a, b], _)| _ = joined.union(a, b));
        let mut fabrics = BTreeMap::<_, Vec<_>>::new();
        for (switch, fabric) in joined.into_labeling().into_iter().enumerate() {
            fabrics.entry(fabric).or_default().push(switch);
        }
        let mut fabrics: Vec<_> = fabrics.into_values().collect();
        fabrics.retain(|switches| switches.iter().any(|&switch| !spurs[switch].is_empty()));
        fabrics.sort();
        (fabrics.into_iter())
            .map(|switches| self.panel(switches, &spurs))
            .collect()
    }

    fn panel<'a>(&self, mut switches: Vec<usize>, spurs: &[Vec<&'a Spur>]) -> Panel<'a> {
        let name = |switch: usize| &*self.switches[switch].name;
        let is_transit = |switch: usize| spurs[switch].is_empty();
        switches
            .sort_by(|&a, &b| (is_transit(a).cmp(&is_transit(b))).then(natural(name(a), name(b))));
        let places: BTreeMap<_, _> = switches.iter().zip(0..).collect();
        let link = |([a, b], _): &([usize; 2], _)| Some([*places.get(a)?, *places.get(b)?]);
        let links: Vec<_> = self.trunks.iter().filter_map(link).collect();
        let leaves = switches.partition_point(|&switch| !is_transit(switch));
        let layout = Layout::of_links(switches.len(), leaves, &links);

        let own = || switches.iter().map(|&switch| &spurs[switch]);
        let most = own().map(Vec::len).max().unwrap_or(1);
        let columns = most.min(((4 * most).isqrt()).max(4));
        let chip = own()
            .flatten()
            .map(|it| width_of(&it.node.name))
            .fold(0.0, f64::max)
            + 6.0;
        let names = switches.iter().map(|&switch| width_of(name(switch)));
        let cell = [
            names.fold(chip * columns as f64, f64::max).max(96.0) + MARGIN,
            DROP + ROW * (most.div_ceil(columns) + 1) as f64,
        ];
        let span = [0, 1].map(|axis| (layout.extent[axis] - 1.0) * cell[axis]);
        let mut panel = Panel {
            size: [span[0] + cell[0], span[1] + cell[1]],
            ..Panel::default()
        };
        for (&switch, [x, y]) in switches.iter().zip(layout.points) {
            let [x, y] = [cell[0] / 2.0 + x * span[0], y * span[1]];
            panel.switches.insert(switch, [x, y]);
            for (row, spurs) in spurs[switch].chunks(columns).enumerate() {
                let left = x - (spurs.len() - 1) as f64 * chip / 2.0;
                let at = |column| [left + f64::from(column) * chip, y + DROP + ROW * row as f64];
                panel.spurs.extend(spurs.iter().copied().zip((0..).map(at)));
            }
        }
        panel
    }

    fn draw(&self, f: &mut Formatter, panel: &Panel) -> fmt::Result {
        let at = |switch| panel.switches.get(switch).copied();
        let trunks = self
            .trunks
            .iter()
            .filter_map(|([a, b], it)| Some((it, at(a)?, at(b)?, 0.08)));
        let spurs = panel.spurs.iter();
        let spurs = spurs.filter_map(|(spur, to)| Some((&spur.cable, at(&spur.switch)?, *to, 0.0)));
        let mut cables: Vec<_> = trunks.chain(spurs).collect();
        cables.sort_by_key(|(cable, ..)| cable.is_suspect);
        for (cable, [x0, y0], [x1, y1], bow) in cables {
            // A bow keeps a trunk off the switches and nodes that lie in line with it.
            let (x, y) = (
                (x0 + x1) / 2.0 + bow * (y1 - y0),
                (y0 + y1) / 2.0 - bow * (x1 - x0),
            );
            writeln!(
                f,
                r#"<path class="{}" d="M{x0:.0} {y0:.0}Q{x:.0} {y:.0} {x1:.0} {y1:.0}"><title>{}</title></path>"#,
                cable.class("cable"),
                text(&cable.name)
            )?;
        }
        for (&switch, &at) in &panel.switches {
            self.switches[switch].draw(f, "switch", at)?;
        }
        for &(spur, at) in &panel.spurs {
            let class = if spur.state == NodeState::Silent {
                "silent"
            } else {
                "node"
            };
            spur.node.draw(f, class, at)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Panel<'a> {
    size: [f64; 2],
    switches: BTreeMap<usize, [f64; 2]>,
    spurs: Vec<(&'a Spur, [f64; 2])>,
}

impl Item {
    fn class(&self, otherwise: &'static str) -> &'static str {
        if self.is_suspect {
            "suspect"
        } else {
            otherwise
        }
    }

    fn draw(&self, f: &mut Formatter, class: &'static str, [x, y]: [f64; 2]) -> fmt::Result {
        let (class, width, name) = (self.class(class), width_of(&self.name), text(&self.name));
        let (left, top, baseline) = (x - width / 2.0, y - 10.0, y + 4.0);
        writeln!(
            f,
            r#"<rect class="{class}" x="{left:.0}" y="{top:.0}" width="{width:.0}" height="20" rx="4"/><text x="{x:.0}" y="{baseline:.0}">{name}</text>"#
        )
    }
}

fn width_of(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER + 12.0
}

/// XML allows no control characters, even escaped.
fn text(name: &str) -> String {
    xml_text(&name.escape_debug().to_string())
}
