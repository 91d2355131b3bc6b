//! Line charts and grouped bar charts, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const SIZE: (u32, u32) = (900, 460);
const HEADER_HEIGHT: u32 = 70;
const LEFT_MARGIN: i32 = 80;
/// Colours that stay apart for colour-blind readers (Okabe and Ito).
const PALETTE: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(90, 90, 90),
];
const GRID: RGBColor = RGBColor(225, 225, 225);
/// The space above the highest value, as a factor, which leaves room for labels.
const HEADROOM: f64 = 1.15;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// One line, or one bar of every group.
#[derive(Clone, Debug)]
pub struct Series<T> {
    pub name: String,
    pub values: Vec<T>,
}

impl<T> Series<T> {
    pub fn new(name: &str, values: impl IntoIterator<Item = T>) -> Self {
        Self {
            name: name.to_owned(),
            values: values.into_iter().collect(),
        }
    }
}

/// Lines through (x, y) points. Both axes start at zero.
#[derive(Clone, Debug, Default)]
pub struct LineChart {
    pub title: String,
    pub x_axis: String,
    pub y_axis: String,
    pub lines: Vec<Series<(f64, f64)>>,
    /// Labelled vertical rules, at these values of x.
    pub events: Vec<(f64, String)>,
}

/// Groups of bars, with each bar's value written above it.
#[derive(Clone, Debug, Default)]
pub struct BarChart {
    pub title: String,
    pub x_axis: String,
    pub y_axis: String,
    pub groups: Vec<String>,
    /// Each has one value for every group.
    pub bars: Vec<Series<f64>>,
}

impl LineChart {
    pub fn to_svg(&self) -> Result<String> {
        let points = || self.lines.iter().flat_map(|line| &line.values);
        let right = highest(points().map(|point| point.0));
        let top = highest(points().map(|point| point.1)) * HEADROOM;
        draw(&self.title, &self.lines, |area| {
            let mut chart = axes(area).build_cartesian_2d(0.0..right, 0.0..top)?;
            let mut mesh = chart.configure_mesh();
            mesh.x_desc(&self.x_axis).y_desc(&self.y_axis);
            mesh.x_label_formatter(&tick).y_label_formatter(&tick);
            mesh.disable_x_mesh().max_light_lines(0);
            mesh.bold_line_style(GRID).label_style(font(16)).draw()?;
            for (x, label) in &self.events {
                let rule = PathElement::new([(*x, 0.0), (*x, top)], BLACK.mix(0.35));
                let label =
                    EmptyElement::at((*x, top)) + Text::new(label.clone(), (6, 4), font(16));
                chart.plotting_area().draw(&rule)?;
                chart.plotting_area().draw(&label)?;
            }
            for (line, colour) in self.lines.iter().zip(PALETTE.iter().cycle()) {
                let points = line.values.iter().copied();
                chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
            }
            Ok(())
        })
    }
}

impl BarChart {
    pub fn to_svg(&self) -> Result<String> {
        /// How much of a group's width its bars fill.
        const FILL: f64 = 0.8;
        let values = self.bars.iter().flat_map(|bars| &bars.values);
        let top = highest(values.copied()) * HEADROOM;
        let right = self.groups.len().max(1) as f64;
        let centred = |size, edge| font(size).pos(Pos::new(HPos::Center, edge));
        draw(&self.title, &self.bars, |area| {
            let mut chart = axes(area).build_cartesian_2d(0.0..right, 0.0..top)?;
            let mut mesh = chart.configure_mesh();
            mesh.x_desc(&self.x_axis).y_desc(&self.y_axis);
            mesh.x_labels(0).y_label_formatter(&tick).max_light_lines(0);
            mesh.bold_line_style(GRID).label_style(font(16)).draw()?;
            for (group, name) in self.groups.iter().enumerate() {
                let (x, y) = chart.backend_coord(&(group as f64 + 0.5, 0.0));
                let below_axis = (x, y - area.get_base_pixel().1 + 8);
                area.draw_text(name, &centred(16, VPos::Top), below_axis)?;
            }
            let plot = chart.plotting_area();
            let width = FILL / self.bars.len() as f64;
            for (place, (bars, colour)) in self.bars.iter().zip(PALETTE.iter().cycle()).enumerate()
            {
                for (group, &value) in bars.values.iter().enumerate() {
                    let left = group as f64 + (1.0 - FILL) / 2.0 + place as f64 * width;
                    let corners = [(left, 0.0), (left + width, value)];
                    plot.draw(&Rectangle::new(corners, colour.filled()))?;
                    let label = Text::new(rounded(value), (0, -3), centred(14, VPos::Bottom));
                    plot.draw(&(EmptyElement::at((left + width / 2.0, value)) + label))?;
                }
            }
            Ok(())
        })
    }
}

/// Draws the title and the legend, and gives the space below them to `plot`.
fn draw<T>(
    title: &str,
    series: &[Series<T>],
    plot: impl FnOnce(&Area) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        let (header, body) = page.split_vertically(HEADER_HEIGHT);
        header.draw_text(title, &font(22), (LEFT_MARGIN, 14))?;
        let mut x = LEFT_MARGIN;
        for (series, colour) in series.iter().zip(PALETTE.iter().cycle()) {
            header.draw(&Rectangle::new([(x, 46), (x + 12, 58)], colour.filled()))?;
            header.draw_text(&series.name, &font(16), (x + 18, 47))?;
            // The viewer chooses the font, so the width of a name is an estimate.
            x += 36 + 7 * i32::try_from(series.name.chars().count())?;
        }
        plot(&body)?;
        page.present()?;
    }
    Ok(svg)
}

fn axes<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'a, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin_right(24).margin_bottom(10);
    builder
        .x_label_area_size(48)
        .y_label_area_size(LEFT_MARGIN - 10)
        .margin_left(10);
    builder
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into()
}

/// The end of an axis: the highest value, or 1 where there is none above zero.
fn highest(values: impl Iterator<Item = f64>) -> f64 {
    let positive = values.filter(|value| value.is_finite() && *value > 0.0);
    positive.reduce(f64::max).unwrap_or(1.0)
}

fn tick(value: &f64) -> String {
    ((value * 1e6).round() / 1e6).to_string()
}

/// A value with about three digits.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        let name = "<script>a & b</script>";
        let bars = BarChart {
            title: name.into(),
            groups: vec![name.into()],
            bars: vec![Series::new(name, [956.2])],
            ..BarChart::default()
        };
        let svg = bars.to_svg().unwrap();
        assert_eq!(svg.matches("&lt;script&gt;a &amp; b").count(), 3);
        assert!(!svg.contains("<script>") && svg.contains("\n956\n"));
    }

    #[test]
    fn a_chart_of_nothing_but_zeros_still_has_axes() {
        let lines = LineChart {
            lines: vec![Series::new("idle", [(0.0, 0.0)])],
            ..LineChart::default()
        };
        assert!(lines.to_svg().unwrap().contains("\n0.5\n"));
    }
}
