//! The live view.

mod history;
mod view;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use braid_diagnosis::Findings;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use self::history::History;
use self::view::View;
use crate::control;
use crate::node::Node;
use crate::snapshot::Snapshot;

enum Input {
    Sample(Box<Result<Snapshot>>, Instant),
    Findings(Option<Findings>),
    Terminal(std::io::Result<Event>),
}

pub fn run(node: &Node, interval: Duration) -> Result<()> {
    let history = History::new(control::status(node, false)?, Instant::now());
    let mut terminal = ratatui::try_init()?;
    let outcome = show(&mut terminal, history, inputs(node.clone(), interval));
    ratatui::restore();
    outcome
}

/// Each source has a thread, so that keys work while a paused daemon keeps a sample waiting.
fn inputs(node: Node, interval: Duration) -> mpsc::Receiver<Input> {
    let (samples, inputs) = mpsc::sync_channel(1);
    let keys = samples.clone();
    thread::spawn(move || while keys.send(Input::Terminal(event::read())).is_ok() {});
    thread::spawn(move || {
        loop {
            thread::sleep(interval);
            let sample = Input::Sample(Box::new(control::status(&node, false)), Instant::now());
            // A daemon of the first release has none.
            let findings = || Input::Findings(control::watch(&node).ok().flatten());
            if samples.send(sample).is_err() || samples.send(findings()).is_err() {
                break;
            }
        }
    });
    inputs
}

fn show(
    terminal: &mut DefaultTerminal,
    history: History,
    inputs: mpsc::Receiver<Input>,
) -> Result<()> {
    let mut view = View::new(history);
    loop {
        terminal.draw(|frame| view.draw(frame))?;
        match inputs.recv()? {
            Input::Sample(sample, time) => view.update(*sample, time),
            Input::Findings(findings) => view.findings = findings,
            Input::Terminal(event) => {
                let Some(key) = event?.as_key_press_event() else {
                    continue;
                };
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Up | KeyCode::Char('k') => view.move_selection(-1),
                    KeyCode::Down | KeyCode::Char('j') => view.move_selection(1),
                    KeyCode::PageUp => view.move_selection(-10),
                    KeyCode::PageDown => view.move_selection(10),
                    KeyCode::Home => view.move_selection(isize::MIN),
                    KeyCode::End => view.move_selection(isize::MAX),
                    _ => {}
                }
            }
        }
    }
}
