//! The output of `braid cluster --json`, read as any outside program would read it.

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::Host;

#[derive(Clone, Debug, Deserialize)]
pub struct Survey {
    #[serde(skip)]
    pub exit_code: Option<i32>,
    pub nodes: Vec<SurveyedNode>,
    pub suspects: Vec<Suspect>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SurveyedNode {
    pub name: String,
    pub answered: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Suspect {
    pub kind: String,
    pub ends: Vec<String>,
    pub fault: String,
    pub group: usize,
    pub alone: bool,
}

impl Survey {
    /// Each suspect as in `cut cable leaf1:swp3 spine1:swp1`, sorted.
    pub fn lines(&self) -> Vec<String> {
        let line = |it: &Suspect| format!("{} {} {}", it.fault, it.kind, it.ends.join(" "));
        let mut lines: Vec<_> = self.suspects.iter().map(line).collect();
        lines.sort();
        lines
    }

    /// The nodes that did not answer.
    pub fn silent(&self) -> Vec<&str> {
        let silent = self.nodes.iter().filter(|node| !node.answered);
        silent.map(|node| &*node.name).collect()
    }
}

impl Host {
    /// Runs `braid cluster`.
    pub fn survey(&self) -> Result<Survey> {
        let output = self.braid_command("cluster --json").output()?;
        let survey = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("cannot read this survey: {output:?}"))?;
        Ok(Survey {
            exit_code: output.status.code(),
            ..survey
        })
    }
}
