//! The screen: the verdict, a graph for each rail, the peers, and the paths to one of them.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use braid_diagnosis::Findings;
use braid_maps::{Mac, Rate};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{List, ListState, RenderDirection, Sparkline};

use super::history::History;
use crate::report::table::{self, Table};
use crate::report::verdict::{Verdict, worst_first};
use crate::report::{cluster, status, text};
use crate::snapshot::{Path, Peer, Snapshot, State};

const PROBLEM_LINES: usize = 3;

pub struct View {
    history: History,
    /// Of the whole cluster.
    pub findings: Option<Findings>,
    /// Why the last sample failed.
    error: Option<anyhow::Error>,
    /// The peer whose paths are shown. Until one is chosen, it is the worst.
    selected: Option<Mac>,
    scroll: ListState,
}

impl View {
    pub fn new(history: History) -> Self {
        Self {
            history,
            findings: None,
            error: None,
            selected: None,
            scroll: ListState::default(),
        }
    }

    pub fn update(&mut self, sample: Result<Snapshot>, time: Instant) {
        self.error = sample
            .map(|snapshot| self.history.record(snapshot, time))
            .err();
    }

    pub fn move_selection(&mut self, rows: isize) {
        let peers = worst_first(&self.history.snapshot.peers);
        let row = self.selected_row(&peers).saturating_add_signed(rows);
        self.selected = peers.get(row).or(peers.last()).map(|peer| peer.mac);
    }

    fn selected_row(&self, peers: &[&Peer]) -> usize {
        peers
            .iter()
            .position(|peer| Some(peer.mac) == self.selected)
            .unwrap_or(0)
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let snapshot = &self.history.snapshot;
        let peers = worst_first(&snapshot.peers);
        let row = self.selected_row(&peers);
        let sent = |peer: &Peer, paths: &[Path]| text::rate(self.history.sent(peer, paths));

        let header = self.header(frame.area().width.into());
        let quarter = frame.area().height / 4;
        let rails = snapshot.rails.len().max(1) as u16;
        let graph_height = (quarter / rails).clamp(1, 4);
        let paths = peers.get(row).map_or(0, |peer| peer.paths.len().max(1));
        let [top, graphs, tables] = Layout::vertical([
            Length(header.height() as u16),
            Length(1 + rails * graph_height),
            Fill(1),
        ])
        .spacing(1)
        .areas(frame.area());
        let [tables, help] = Layout::vertical([Fill(1), Length(1)]).areas(tables);
        let peer_rows = usize::from(tables.height / 2)
            .max(usize::from(tables.height).saturating_sub(paths + 2));
        let [peer_area, path_area] =
            Layout::vertical([Length(peer_rows.min(peers.len() + 1) as u16), Fill(1)])
                .spacing(1)
                .areas(tables);

        frame.render_widget(header, top);
        self.draw_rails(frame, graphs, graph_height);
        self.scroll.select(Some(row));
        draw_table(
            frame,
            peer_area,
            &table::peers(&peers, &sent),
            &mut self.scroll,
        );
        let paths = table::paths(peers.get(row..=row).unwrap_or_default(), &sent);
        draw_table(frame, path_area, &paths, &mut ListState::default());
        frame.render_widget("Up/Down: choose a peer   q: quit".dim(), help);
    }

    fn header(&self, width: usize) -> Text<'static> {
        let wrap = |line: String| {
            let lines = textwrap::wrap(
                &line,
                textwrap::Options::new(width).subsequent_indent("    "),
            );
            lines
                .into_iter()
                .map(|line| Line::from(line.into_owned()))
                .collect::<Vec<_>>()
        };
        let verdict = Verdict::of(&self.history.snapshot);
        let Verdict { level, summary, .. } = &verdict;
        let (tone, headline) = match &self.error {
            Some(error) => (State::Down, format!("OUT OF DATE: {error:#}")),
            None => (level.tone(), format!("{level}: {summary}")),
        };
        let mut header = Text::from(status::title(&self.history.snapshot));
        header.extend(
            wrap(headline)
                .into_iter()
                .map(|line| line.fg(colour(tone)).bold()),
        );
        if self.error.is_none() {
            let faults = self.findings.iter().flat_map(Findings::faults);
            let faults = faults.flat_map(|it| wrap(format!("  ! {}", cluster::sentence(it))));
            header.extend(
                faults
                    .take(PROBLEM_LINES)
                    .map(|it| it.fg(colour(State::Down))),
            );
            let problems = verdict.lines().flat_map(|it| wrap(format!("  - {it}")));
            header.extend(problems.take(PROBLEM_LINES));
        }
        header
    }

    fn draw_rails(&self, frame: &mut Frame<'_>, area: Rect, graph_height: u16) {
        let rails = &self.history.snapshot.rails;
        let names = rails
            .iter()
            .map(|rail| rail.device.len())
            .max()
            .unwrap_or(0)
            .max(4);
        let columns = [
            Length(names as u16 + 10),
            Length(9),
            Fill(1),
            Length(9),
            Fill(1),
        ];
        let columns = Layout::horizontal(columns).spacing(1);
        let heights = [1].into_iter().chain(rails.iter().map(|_| graph_height));
        let rows = Layout::vertical(heights.map(Length)).split(area);

        // All graphs share one scale, so that rails can be compared by eye.
        let [label, sent, graph, received, other_graph] = columns.areas(rows[0]);
        let all = self.history.rails.values().flatten();
        let shown =
            all.flat_map(|rates| rates.iter().take(graph.width.max(other_graph.width).into()));
        let peak = shown.copied().max().unwrap_or_default();
        frame.render_widget(format!("{:names$}  STATE", "RAIL").bold(), label);
        frame.render_widget(Line::from("SENT").bold().right_aligned(), sent);
        frame.render_widget(Line::from("RECEIVED").bold().right_aligned(), received);
        frame.render_widget(format!("graphs to {}", text::rate(peak)).dim(), graph);

        for (index, (rail, &row)) in rails.iter().zip(&rows[1..]).enumerate() {
            let [label, sent, sent_graph, received, received_graph] = columns.areas(row);
            let name = text::printable(&format!("{:names$}  {}", rail.device, rail.state));
            frame.render_widget(Line::styled(name, row_style(rail.state)), last_line(label));
            // Neighbouring graphs touch, so they alternate in colour.
            let colour = [Color::Blue, Color::Magenta][index % 2];
            let graphs = self.history.rails.get(&rail.device).into_iter().flatten();
            for (rates, areas) in graphs.zip([[sent, sent_graph], [received, received_graph]]) {
                draw_graph(frame, areas, rates, peak, colour);
            }
        }
    }
}

fn draw_graph(
    frame: &mut Frame<'_>,
    [figure, graph]: [Rect; 2],
    rates: &VecDeque<Rate>,
    peak: Rate,
    colour: Color,
) {
    let latest = text::rate(rates.front().copied().unwrap_or_default());
    frame.render_widget(Line::from(latest).right_aligned(), last_line(figure));
    let sparkline = Sparkline::default()
        .data(rates.iter().map(|rate| rate.bps()))
        .direction(RenderDirection::RightToLeft)
        // The headroom keeps a full graph apart from the one above.
        .max(peak.bps() + peak.bps() / 8)
        .fg(colour);
    frame.render_widget(sparkline, graph);
}

fn last_line(area: Rect) -> Rect {
    area.rows().next_back().unwrap_or(area)
}

fn draw_table(frame: &mut Frame<'_>, area: Rect, table: &Table, scroll: &mut ListState) {
    let lines = table.lines().into_iter();
    let mut lines = lines.map(|(state, line)| Line::styled(line, row_style(state)));
    let [headings, rows] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    frame.render_widget(lines.next().unwrap_or_default().bold(), headings);
    let list = List::new(lines).highlight_style(Style::new().reversed());
    frame.render_stateful_widget(list, rows, scroll);
}

fn row_style(state: State) -> Style {
    match state {
        State::Up => Style::new(),
        _ => Style::new().fg(colour(state)),
    }
}

fn colour(state: State) -> Color {
    Color::Indexed(anstyle::Ansi256Color::from_ansi(table::colour(state)).index())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::report::samples::{HOSTILE_NAME, cluster, fail, findings};

    fn screen(view: &mut View, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    /// A second in which eth1 sent 800 Mb/s.
    fn view_of(mut snapshot: Snapshot) -> View {
        let start = Instant::now();
        let mut view = View::new(History::new(snapshot.clone(), start));
        snapshot.rails[0].tx_bytes += 100_000_000;
        view.update(Ok(snapshot), start + Duration::from_secs(1));
        view
    }

    #[test]
    fn the_worst_peers_paths_are_shown_until_another_is_chosen() {
        let mut snapshot = cluster(1000, 2, 0);
        fail(&mut snapshot, |peer, path| {
            peer == "n500" && path.rail == "eth2"
        });
        let mut view = view_of(snapshot);
        let first = screen(&mut view, 80, 24);
        for part in ["DEGRADED", "800 Mb/s", "█", "n500  eth2 -> eth2  down"] {
            assert!(first.contains(part), "no {part} in\n{first}");
        }
        view.move_selection(isize::MAX);
        let last = screen(&mut view, 80, 24);
        assert!(last.contains("n1001  eth1 -> eth1"), "{last}");
    }

    #[test]
    fn the_clusters_suspects_stand_under_the_verdict() {
        let mut view = view_of(cluster(1, 2, 0));
        view.findings = Some(findings("n2"));
        let screen = screen(&mut view, 200, 24);
        assert!(screen.contains("the cable of n2:eth2 is cut"), "{screen}");
    }

    #[test]
    fn a_silent_daemon_replaces_the_verdict() {
        let mut view = view_of(cluster(1, 2, 0));
        view.update(Err(anyhow::anyhow!("no daemon")), Instant::now());
        let screen = screen(&mut view, 80, 24);
        assert!(
            screen.contains("OUT OF DATE: no daemon") && !screen.contains("OK"),
            "{screen}"
        );
    }

    #[test]
    fn any_cluster_draws_on_any_screen_without_escapes() {
        for mut snapshot in [cluster(0, 1, 0), cluster(3, 8, 8)] {
            snapshot
                .peers
                .iter_mut()
                .for_each(|peer| peer.name = HOSTILE_NAME.into());
            let mut view = view_of(snapshot);
            view.move_selection(1);
            for (width, height) in [(1, 0), (1, 1), (20, 5), (80, 24), (300, 90)] {
                assert!(!screen(&mut view, width, height).contains('\x1b'));
            }
        }
    }
}
