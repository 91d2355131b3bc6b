//! A picture of each fabric, and below it a small one of each of its VLANs.

mod layout;

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Display, Formatter};

use braid_maps::VlanId;
pub use layout::Layout;
use layout::Point;

use super::{some_of, vlan_list};
use crate::cabling::Plug;
use crate::forwarding::Design;
use crate::graph::Fabric;
use crate::plan::Plan;

const MARGIN: f64 = 24.0;
const HEADING: f64 = 36.0;
const MIN_WIDTH: f64 = 960.0;
const MIN_PANEL_WIDTH: f64 = 240.0;
const CHARACTER_WIDTH: f64 = 7.5;
/// The switches and links that one fabric's small pictures may have, so that viewers cope.
const MAX_PANEL_SHAPES: usize = 70_000;
const COLOURS: [&str; 7] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a",
];
const STYLE: &str = "text{font:12px sans-serif;fill:#222;text-anchor:middle}\
    .heading{font-size:16px;font-weight:bold;text-anchor:start}.small{font-size:10px;fill:#555}\
    path{fill:none;stroke-linecap:round}.leaf{fill:#dcebf7;stroke:#345}.transit{fill:#fff;stroke:#345}";

impl Plan {
    pub(super) fn picture(&self) -> impl Display {
        let drawings: Vec<_> = self
            .fabrics
            .iter()
            .map(|(fabric, design)| Drawing::new(self, fabric, design))
            .collect();
        let width = drawings
            .iter()
            .map(|drawing| drawing.width)
            .fold(0.0, f64::max)
            + 2.0 * MARGIN;
        let height = drawings.iter().map(Drawing::height).sum::<f64>() + MARGIN;
        fmt::from_fn(move |f| {
            writeln!(
                f,
                r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}">"#
            )?;
            writeln!(
                f,
                r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##
            )?;
            let mut top = 0.0;
            for (number, drawing) in (1..).zip(&drawings) {
                writeln!(f, r#"<g transform="translate({MARGIN} {top:.0})">"#)?;
                drawing.draw(f, number)?;
                writeln!(f, "</g>")?;
                top += drawing.height();
            }
            writeln!(f, "</svg>")
        })
    }
}

/// Text as the content of an XML element.
pub fn xml_text(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// A rectangle in which the layout's points are placed.
#[derive(Clone, Copy)]
struct Frame {
    corner: Point,
    size: Point,
    inset: Point,
}

impl Frame {
    fn place(self, point: Point) -> Point {
        [0, 1].map(|i| {
            self.corner[i] + self.inset[i] + point[i] * (self.size[i] - 2.0 * self.inset[i])
        })
    }
}

struct Drawing<'a> {
    plan: &'a Plan,
    fabric: &'a Fabric,
    design: &'a Design,
    layout: Layout,
    vlans: Vec<VlanId>,
    /// How far each link bows out, as a share of its length.
    bows: Vec<f64>,
    width: f64,
    overview: Frame,
    panels: usize,
    panel_size: Point,
    columns: usize,
}

impl<'a> Drawing<'a> {
    fn new(plan: &'a Plan, fabric: &'a Fabric, design: &'a Design) -> Self {
        let layout = Layout::new(fabric);
        let ports = design.trunks.iter().chain(&design.accesses);
        let vlans = Vec::from_iter(BTreeSet::from_iter(ports.flat_map(|port| port.vlans())));
        let names = fabric
            .switches()
            .map(|switch| plan.switch_name(fabric, switch).chars().count());
        let pitch = names.max().unwrap_or(0).max(7) as f64 * CHARACTER_WIDTH + 32.0;
        let [across, down] = layout.extent;
        let width = (across * pitch).max(MIN_WIDTH);
        let used = (across * pitch * 1.6).min(width);
        let height = (down * 90.0).max(used / 8.0);
        let columns = (width / (across * 8.0).max(MIN_PANEL_WIDTH)).max(1.0) as usize;
        let panel_width = width / columns as f64;
        Self {
            bows: bows(fabric, &layout),
            width,
            overview: Frame {
                corner: [(width - used) / 2.0, HEADING + 8.0],
                size: [used, height],
                inset: [pitch / 2.0, 36.0],
            },
            panels: vlans
                .len()
                .min(MAX_PANEL_SHAPES / (fabric.size() + fabric.links.len())),
            panel_size: [panel_width, panel_width * (down / across).clamp(0.55, 1.0)],
            columns,
            plan,
            fabric,
            design,
            layout,
            vlans,
        }
    }

    fn panel_top(&self) -> f64 {
        self.overview.corner[1] + self.overview.size[1]
    }

    fn height(&self) -> f64 {
        self.panel_top() + self.panels.div_ceil(self.columns) as f64 * self.panel_size[1]
    }

    fn draw(&self, f: &mut Formatter, number: usize) -> fmt::Result {
        let (switches, ports, vlans) = (
            self.fabric.size(),
            self.fabric.accesses.len(),
            self.vlans.len(),
        );
        let shown = match self.panels < vlans {
            true => format!(", {} of them shown", self.panels),
            false => String::new(),
        };
        writeln!(
            f,
            r#"<text class="heading" y="{HEADING}">Fabric {number} ({}): {switches} switches, {ports} host ports, {vlans} VLANs{shown}</text>"#,
            self.plan.title()
        )?;
        self.draw_overview(f)?;
        (0..self.panels).try_for_each(|index| self.draw_panel(f, index))
    }

    /// The path data of a link.
    fn curve(&self, frame: Frame, link: usize) -> String {
        let mut ends = self.fabric.links[link].ends;
        ends.sort_unstable();
        let [[x0, y0], [x1, y1]] = ends.map(|end| frame.place(self.layout.points[end]));
        let bow = self.bows[link];
        let (x, y) = (
            (x0 + x1) / 2.0 + bow * (y1 - y0),
            (y0 + y1) / 2.0 - bow * (x1 - x0),
        );
        format!("M{x0:.0} {y0:.0}Q{x:.0} {y:.0} {x1:.0} {y1:.0}")
    }

    fn draw_overview(&self, f: &mut Formatter) -> fmt::Result {
        let (plan, fabric) = (self.plan, self.fabric);
        for (index, link) in fabric.links.iter().enumerate() {
            let label = xml_text(&plan.cabling.cable_label(Plug::new(link.cable, 0)));
            let (vlans, dashes) = match plan.vlans_on(link.cable) {
                vlans if vlans.is_empty() => ("none".to_owned(), "3 5"),
                vlans => (vlan_list(&vlans), "none"),
            };
            writeln!(
                f,
                r##"<path d="{}" stroke="#789" stroke-width="1.5" stroke-dasharray="{dashes}"><title>{label}, VLANs {vlans}</title></path>"##,
                self.curve(self.overview, index)
            )?;
        }
        for switch in fabric.switches() {
            let [x, y] = self.overview.place(self.layout.points[switch]);
            let name = plan.switch_name(fabric, switch);
            let accesses = &fabric.accesses[fabric.accesses_of(switch)];
            let hosts = xml_text(&some_of(
                accesses
                    .iter()
                    .map(|access| &plan.cabling.hosts()[access.host]),
            ));
            let half = name.chars().count().max(6) as f64 * CHARACTER_WIDTH / 2.0 + 6.0;
            let (class, height) = if accesses.is_empty() {
                ("transit", 24)
            } else {
                ("leaf", 34)
            };
            write!(
                f,
                r#"<g transform="translate({x:.0} {y:.0})"><title>hosts: {hosts}</title>"#
            )?;
            write!(
                f,
                r#"<rect class="{class}" x="-{half}" y="-14" width="{}" height="{height}" rx="4"/>"#,
                2.0 * half
            )?;
            write!(f, r#"<text y="2">{}</text>"#, xml_text(name))?;
            match accesses.len() {
                0 => {}
                1 => write!(f, r#"<text class="small" y="15">1 host</text>"#)?,
                count => write!(f, r#"<text class="small" y="15">{count} hosts</text>"#)?,
            }
            writeln!(f, "</g>")?;
        }
        Ok(())
    }

    fn draw_panel(&self, f: &mut Formatter, index: usize) -> fmt::Result {
        let (vlan, colour) = (self.vlans[index], COLOURS[index % COLOURS.len()]);
        let [width, height] = self.panel_size;
        let left = (index % self.columns) as f64 * width;
        let top = self.panel_top() + (index / self.columns) as f64 * height;
        let frame = Frame {
            corner: [left, top + 18.0],
            size: [width, height - 18.0],
            inset: [24.0, 16.0],
        };
        writeln!(
            f,
            r#"<text x="{:.0}" y="{:.0}">VLAN {vlan}</text>"#,
            left + width / 2.0,
            top + 18.0
        )?;
        let carries = |link: &usize| {
            self.design.trunks[2 * link..][..2]
                .iter()
                .any(|end| end.has(vlan))
        };
        let (own, others): (Vec<_>, Vec<_>) = (0..self.fabric.links.len()).partition(carries);
        for (links, colour, width) in [(others, "#e2e2e2", 1), (own, colour, 2)] {
            let curves: String = links
                .into_iter()
                .map(|link| self.curve(frame, link))
                .collect();
            writeln!(
                f,
                r#"<path d="{curves}" stroke="{colour}" stroke-width="{width}"/>"#
            )?;
        }
        for switch in self.fabric.switches() {
            let [x, y] = frame.place(self.layout.points[switch]);
            let class = if switch < self.fabric.leaves {
                "leaf"
            } else {
                "transit"
            };
            write!(
                f,
                r#"<circle class="{class}" cx="{x:.0}" cy="{y:.0}" r="3"/>"#
            )?;
        }
        writeln!(f)
    }
}

/// Parallel cables fan out, and a cable that would run through its row's switches arches over them.
fn bows(fabric: &Fabric, layout: &Layout) -> Vec<f64> {
    let mut seen = HashMap::new();
    let bow = |link: &crate::graph::Link| {
        let [a, b] = link.ends;
        let nth: &mut i32 = seen.entry((a.min(b), a.max(b))).or_default();
        *nth += 1;
        let [across, down] = [0, 1]
            .map(|i| (layout.points[a][i] - layout.points[b][i]).abs() * (layout.extent[i] - 1.0));
        match down < 0.01 && across > 1.5 && fabric.leaves < fabric.size() {
            true => 0.1 + 0.05 * f64::from(*nth),
            false => 0.14 * f64::from(*nth / 2 * (1 - *nth % 2 * 2)) / across.hypot(down).max(1.0),
        }
    };
    fabric.links.iter().map(bow).collect()
}
