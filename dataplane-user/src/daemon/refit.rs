//! The changes that can reset a rail's NIC: its MTU, and whether it runs XDP.
//!
//! A NIC that carries traffic gets them only in [its turn](super::turns). A larger MTU is all or
//! nothing: if one NIC refuses it, the others are lowered again.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};

use super::nic::{Claimed, Tools};
use super::now;
use super::rail::ManagedRail;
use super::rails::Rails;
use super::turns::{LONGEST_RETURN, Outlook, Step, Turns};
use super::xdp::{self, Program};
use crate::config::Xdp;
use crate::driver::{self, Change};
use crate::health::{Moment, Network};
use crate::os::Link;
use crate::snapshot::{Path, Peer, State};

/// A network manager that insists on its own MTU is not fought harder.
const MTU_PAUSE: Duration = Duration::from_secs(60);
/// Looking at all paths is too much work for every tick.
const LOOK_PERIOD: Duration = Duration::from_millis(150);

/// What a reload asks of the NICs. It is put in force only if they all take it.
pub struct Trial {
    pub mtu: Option<u32>,
    pub xdp: Xdp,
    /// The rails that it does without.
    pub leaving: Vec<u8>,
}

#[derive(Default)]
pub struct Refits {
    trial: Option<Trial>,
    /// The MTU that the rails are to have at least, and what holds for XDP.
    goal: (Option<u32>, Xdp),
    /// By interface index.
    nics: BTreeMap<u32, Dealings>,
    /// The rail that did not return from its change, and the words for that.
    mishap: Option<(u8, String)>,
    /// Why the goal has been given up.
    refusal: Option<String>,
    troubles: Vec<String>,
    /// The rails that wait for their turns.
    needy: Vec<u8>,
    turns: Turns,
    next_look: Moment,
}

/// What has passed between us and one NIC over its MTU.
#[derive(Default)]
struct Dealings {
    /// From where to where it was raised, while that may yet have to be undone.
    raise: Option<(u32, u32)>,
    refusal: Option<String>,
    /// Whether it has had the goal's MTU, so that giving it that again is a repair.
    has_reached: bool,
    next_repair: Moment,
}

/// How a NIC is to be.
#[derive(Clone, Copy)]
struct Fit {
    mtu: u32,
    has_xdp: bool,
}

impl Refits {
    pub fn begin_trial(&mut self, trial: Trial) {
        self.trial = Some(trial);
        self.forget_refusals();
    }

    pub fn end_trial(&mut self) {
        self.trial = None;
    }

    fn forget_refusals(&mut self) {
        self.mishap = None;
        for nic in self.nics.values_mut() {
            *nic = Dealings {
                raise: nic.raise,
                ..Dealings::default()
            };
        }
    }

    /// For when the NICs cannot even be looked at: nobody should wait for them then.
    pub fn forget_needs(&mut self) {
        self.needy.clear();
    }

    /// `None` while NICs are being changed, and then whether they have taken the trial.
    pub fn verdict(&self) -> Option<Result<(), &str>> {
        let has_mtu = self.trial.as_ref().is_some_and(|it| it.mtu.is_some());
        let refusal = (self.refusal.as_deref()).filter(|_| has_mtu || self.mishap.is_some());
        self.is_settled().then(|| refusal.map_or(Ok(()), Err))
    }

    /// Why the wanted MTU has been given up.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    fn is_settled(&self) -> bool {
        self.needy.is_empty() && self.turns.current().is_none()
    }

    /// Why this rail's NIC lacks the MTU that it should have.
    pub fn refusal_of(&self, rail: &ManagedRail, links: &[Link]) -> Option<String> {
        let link = &rail.nic()?.link;
        let mtu = self.goal.0.filter(|&mtu| link.mtu < mtu)?;
        let most = driver::largest_mtu(link, links);
        let why = match self.nics.get(&link.index).and_then(|it| it.refusal.clone()) {
            _ if mtu > most => format!("it takes at most {most}"),
            refusal => refusal?,
        };
        Some(format!(
            "{} refuses an MTU of {mtu} ({why}): choose a lower `mtu`",
            link.name
        ))
    }

    /// What is not as it should be, and will not be set right soon.
    pub fn troubles(&self) -> &[String] {
        &self.troubles
    }

    /// Makes the changes that need no turn, and the one whose turn it is. Returns the wanted MTU
    /// once the interface may have it.
    pub fn work(
        &mut self,
        rails: &mut Rails,
        links: &[Link],
        interface_mtu: u32,
        tools: &mut Tools,
    ) -> Option<u32> {
        let goal = match &self.trial {
            Some(trial) => (trial.mtu.or(tools.wanted_mtu), trial.xdp),
            None => (tools.wanted_mtu, tools.config.xdp),
        };
        if std::mem::replace(&mut self.goal, goal) != goal {
            self.forget_refusals();
        }
        (self.nics).retain(|&index, _| rails.links().any(|link| link.index == index));
        // A refusal changes what is wanted of the NICs that came before it.
        loop {
            let refusals = self.refusals(rails, links);
            let is_in_force = goal.0.is_none_or(|mtu| interface_mtu >= mtu);
            let refusal = refusals.first().filter(|_| !is_in_force);
            self.refusal = (self.mishap.as_ref().map(|it| &it.1).or(refusal)).cloned();
            self.troubles = Vec::from_iter(self.mishap.iter().map(|it| it.1.clone()));
            self.troubles.extend_from_slice(&refusals);
            self.needy.clear();
            for rail in rails.iter_mut() {
                if let Err(error) = self.work_on(rail, links, tools) {
                    (self.troubles).push(format!("rail {}: {error:#}", rail.name()));
                }
                rail.set_resting(self.turns.is_drained(rail.number()));
            }
            if self.refusals(rails, links).len() <= refusals.len() {
                break;
            }
        }

        let granted = (tools.wanted_mtu)
            .filter(|&mtu| interface_mtu >= mtu || rails.links().all(|link| link.mtu >= mtu));
        if self.trial.is_none() {
            for nic in self.nics.values_mut() {
                nic.raise.take_if(|&mut (_, to)| Some(to) <= granted);
            }
        }
        granted
    }

    fn stays(&self, rail: &ManagedRail) -> bool {
        let is_leaving = |trial: &Trial| trial.leaving.contains(&rail.number());
        !rail.is_leaving() && !self.trial.as_ref().is_some_and(is_leaving)
    }

    fn refusals(&self, rails: &Rails, links: &[Link]) -> Vec<String> {
        let staying = rails.iter().filter(|rail| self.stays(rail));
        (staying.filter_map(|rail| self.refusal_of(rail, links))).collect()
    }

    fn work_on(&mut self, rail: &mut ManagedRail, links: &[Link], tools: &mut Tools) -> Result<()> {
        let (number, stays) = (rail.number(), self.stays(rail));
        let may_rise = self.refusal.is_none() && self.refusal_of(rail, links).is_none();
        let Some(nic) = rail.nic_mut().filter(|_| stays) else {
            return Ok(());
        };
        let mtu = self.mtu_for(&nic.link, may_rise);
        let program = xdp::find(&nic.link, tools);
        let xdp = match (&self.mishap, &self.refusal) {
            (Some((lost, _)), _) if *lost == number => Xdp::Off,
            (Some(_), _) => Xdp::Auto,
            (None, Some(_)) => tools.config.xdp,
            (None, None) => self.goal.1,
        };
        if xdp != Xdp::On {
            (tools.journal).update_nic(nic.link.index, |changes| changes.xdp_refusal = None)?;
        }
        let changes_mtu = mtu != nic.link.mtu;
        let toggle_resets = nic.driver.resets_for(Change::ToggleXdp);
        let changes_xdp = match (xdp, program) {
            (Xdp::On, Program::Running) | (Xdp::Auto | Xdp::Off, Program::Absent) => false,
            // Only a reload may reset a NIC for the sake of a newer program.
            (Xdp::On, Program::Idle) if self.trial.is_none() => false,
            (Xdp::On, _) => xdp::obstacle(&nic.link, tools).is_none(),
            (Xdp::Auto, _) => !toggle_resets,
            (Xdp::Off, _) => true,
        };
        if !changes_mtu && !changes_xdp {
            return Ok(());
        }

        let resets = changes_mtu && nic.driver.resets_for(Change::Mtu) || toggle_resets;
        let has_turn = self.turns.current() == Some((number, Step::Changing));
        if resets && !has_turn && !nic.is_new && nic.link.has_carrier() {
            self.needy.push(number);
            return Ok(());
        }
        let has_xdp = xdp == Xdp::On;
        let result = self.refit(nic, Fit { mtu, has_xdp }, tools);
        if has_turn {
            self.turns.note_change(now());
        }
        result.and(nic.look_again(tools))
    }

    fn mtu_for(&mut self, link: &Link, may_rise: bool) -> u32 {
        let nic = self.nics.entry(link.index).or_default();
        let least = self.goal.0.filter(|_| may_rise).unwrap_or(0);
        nic.has_reached |= may_rise && link.mtu >= least;
        if link.mtu < least && now() < nic.next_repair {
            self.troubles.push(format!(
                "something keeps lowering the MTU of {}, which is raised to {least} once a minute",
                link.name
            ));
            return link.mtu;
        }
        nic.raise.map_or(link.mtu, |(from, _)| from).max(least)
    }

    /// XDP comes off first, since drivers refuse a large MTU under it, or drop the large frames.
    fn refit(&mut self, nic: &mut Claimed, fit: Fit, tools: &mut Tools) -> Result<()> {
        let link = &mut nic.link;
        xdp::detach(link, tools).context("cannot detach the XDP program")?;
        if fit.mtu != link.mtu {
            let dealings = self.nics.entry(link.index).or_default();
            let from = dealings.raise.take().map_or(link.mtu, |(from, _)| from);
            let is_raise = fit.mtu > link.mtu;
            match set_mtu(link, fit.mtu, tools) {
                Ok(()) if is_raise && dealings.has_reached => {
                    dealings.next_repair = now() + MTU_PAUSE;
                    tools.repairs.push(format!("the MTU of {}", link.name));
                }
                Ok(()) => {}
                Err(error) => dealings.refusal = Some(format!("{error:#}")),
            }
            // A NIC that cannot be lowered again is left as it is.
            if link.mtu > from && (is_raise || link.mtu == fit.mtu) {
                dealings.raise = Some((from, link.mtu));
            }
        }
        if fit.has_xdp && xdp::obstacle(link, tools).is_none() {
            xdp::attach(link, tools)?;
        }
        Ok(())
    }

    /// Lets time pass. Tells whether [`Self::work`] has something new to do.
    pub fn take_turns(&mut self, now: Moment, rails: &Rails, network: &Network) -> bool {
        if self.is_settled() {
            self.turns = Turns::default();
            return false;
        }
        if now < self.next_look {
            return false;
        }
        self.next_look = now + LOOK_PERIOD;
        let peers = Vec::from_iter(network.peers().map(|peer| network.describe(peer, &[])));
        // A peer finds the path at its next probe, and then needs a few more answers.
        let lag = network.periods().down + Duration::from_secs(1);
        let before = self.turns.current();
        let lost = (self.turns).advance(now, &self.needy, lag, |it| outlook(it, rails, &peers));
        // A reload may have removed it.
        if let Some(rail) = rails.iter().find(|rail| Some(rail.number()) == lost) {
            let words = format!(
                "rail {} was not back {LONGEST_RETURN:?} after a change of its MTU or of XDP, so \
                 the change is undone: check its link, and reload",
                rail.name()
            );
            self.mishap = Some((rail.number(), words));
        }
        self.turns.current() != before
    }
}

/// The journal has the earlier MTU for as long as the NIC has another.
fn set_mtu(link: &mut Link, mtu: u32, tools: &mut Tools) -> Result<()> {
    tools.journal.update_nic(link.index, |changes| {
        changes.earlier_mtu.get_or_insert(link.mtu);
    })?;
    let result = tools.netlink.set_mtu(link.index, mtu);
    if result.is_ok() {
        link.mtu = mtu;
    }
    tools.journal.update_nic(link.index, |changes| {
        changes.earlier_mtu.take_if(|earlier| *earlier == link.mtu);
    })?;
    Ok(result?)
}

fn outlook(number: u8, rails: &Rails, peers: &[Peer]) -> Outlook {
    let with_carrier = rails.iter().filter(|rail| rail.has_carrier());
    let (own, others): (Vec<_>, Vec<_>) = with_carrier.partition(|it| it.number() == number);
    let [own, others] = [own, others].map(|it| Vec::from_iter(it.iter().map(|rail| rail.name())));
    let works_here = |path: &&Path| own.contains(&path.rail) && path.state != State::Down;
    let needs_it = |peer: &Peer| {
        let elsewhere = peer.paths.iter().filter(|path| others.contains(&path.rail));
        let mut states = elsewhere.map(|path| path.state).peekable();
        peer.paths.iter().any(|path| works_here(&path))
            && states.peek().is_some()
            && states.all(|state| matches!(state, State::Drained | State::Down))
    };
    let paths = peers.iter().flat_map(|peer| &peer.paths);
    Outlook {
        has_carrier: !own.is_empty(),
        paths: paths.filter(works_here).count(),
        is_needed: peers.iter().any(needs_it),
    }
}
