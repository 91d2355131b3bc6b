//! `braid check`

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::{self, Config, Setup, Source};
use crate::report::text::{count, some_of};

#[derive(clap::Args)]
pub struct Args {
    /// The config, whose key file and plan are read too
    #[arg(default_value = config::DEFAULT_FILE)]
    file: PathBuf,
    /// Check the plan for this node, instead of the one that the config or the host name gives
    #[arg(long)]
    name: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = Source {
        file: Some(args.file.clone()),
        ..Source::default()
    }
    .load()?;
    config.name = args.name.unwrap_or(config.name);
    let file = args.file.display();
    let contents = contents(&config).with_context(|| file.to_string())?;
    println!("{file} is valid: {}", contents.join(", "));
    Ok(())
}

fn contents(config: &Config) -> Result<Vec<String>> {
    let (plan, rails) = Setup::plan(config)?;
    let nics = some_of(rails.iter().map(|rail| &rail.nic));
    let mut parts = vec![
        format!("node {}", config.name),
        format!("{} ({nics})", count(rails.len(), "rail")),
    ];
    if !config.rules.is_empty() {
        parts.push(count(config.rules.len(), "rule"));
    }
    if let Some(path) = &config.key_file {
        parts.push(keys(path)?);
    }
    parts.extend(plan.map(|_| "a plan".to_owned()));
    Ok(parts)
}

fn keys(path: &Path) -> Result<String> {
    let denied = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
    match config::read_keys(path) {
        Ok(keys) => Ok(count(keys.len(), "key")),
        // That is how a key file should be.
        Err(error) if error.downcast_ref().is_some_and(denied) => {
            Ok("a key file that this user may not read (not checked)".to_owned())
        }
        Err(error) => Err(error),
    }
}
