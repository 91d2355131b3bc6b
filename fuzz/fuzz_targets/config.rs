//! A config. Whatever is accepted is within the limits that the maps rely on.
#![no_main]

use std::path::Path;

use braid::config::Config;
use braid_maps::limits;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(config) = Config::parse(text, Path::new("braid.toml")) {
        let entries = config.rules.iter().map(|rule| rule.ports.len().max(1));
        assert!(entries.sum::<usize>() <= limits::RULES);
        assert!(config.rails.len() <= limits::RAILS);
        assert!((1..=limits::PEERS).contains(&config.max_peers));
    }
});
