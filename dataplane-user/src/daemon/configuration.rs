//! The config in force, where it comes from, and the metrics server that it names.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;

use crate::config::{Setup, Source};
use crate::control::Call;
use crate::metrics;

pub struct Configuration {
    source: Source,
    setup: Setup,
    calls: mpsc::Sender<Call>,
    metrics: Option<(SocketAddr, metrics::Server)>,
}

impl Configuration {
    pub fn new(source: Source, setup: Setup, calls: mpsc::Sender<Call>) -> Self {
        Self {
            source,
            setup,
            calls,
            metrics: None,
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Reads the config again, and refuses what cannot be put in force now.
    pub fn read_again(&self) -> Result<Setup> {
        let setup = Setup::load(self.source.load()?)?;
        ensure!(
            setup.config.max_peers == self.setup.config.max_peers,
            "max-peers = {}: it sizes the maps, so it takes a restart, which loses no packet",
            setup.config.max_peers
        );
        let listen = setup.config.metrics_listen;
        if let Some(listen) = listen.filter(|_| listen != self.setup.config.metrics_listen)
            && let Err(error) = TcpListener::bind(listen)
        {
            let mut addresses = setup.config.addresses.iter();
            let will_pass = match error.kind() {
                ErrorKind::AddrNotAvailable => addresses.any(|net| net.addr() == listen.ip()),
                ErrorKind::AddrInUse => {
                    (self.metrics.iter()).any(|it| it.0.port() == listen.port())
                }
                _ => false,
            };
            if !will_pass {
                return Err(error).context(cannot_listen(listen));
            }
        }
        Ok(setup)
    }

    /// Puts a config in force, and returns the old one.
    pub fn replace(&mut self, setup: Setup) -> Setup {
        std::mem::replace(&mut self.setup, setup)
    }

    /// Listens where the config says, unless it does so already.
    pub fn serve_metrics(&mut self) -> Result<()> {
        let wanted = self.setup.config.metrics_listen;
        let old = self.metrics.take_if(|(listen, _)| Some(*listen) != wanted);
        let Some(listen) = wanted.filter(|_| self.metrics.is_none()) else {
            return Ok(());
        };
        match metrics::serve(listen, self.calls.clone()) {
            Ok(server) => self.metrics = Some((listen, server)),
            // The old server lets go of its port only when the runtime gets to it.
            Err(_) if old.is_some() => {}
            Err(error) => return Err(error).context(cannot_listen(listen)),
        }
        Ok(())
    }
}

fn cannot_listen(listen: SocketAddr) -> String {
    format!(
        "metrics.listen = \"{listen}\": cannot listen, which takes a free port on an address of this node"
    )
}
