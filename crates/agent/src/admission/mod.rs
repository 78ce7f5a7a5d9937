//! Has firewalld, ufw and Docker's rules admit the cluster's traffic, each through its own interface. An accept in a
//! table of ours could not override a drop in theirs.
//!
//! Each opening is noted on the disk before it is made, and only those that are noted are ever closed again. One that
//! the administrator had made already stays theirs.

mod opening;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use formwork_api::node::traffic::Traffic;
use serde::{Deserialize, Serialize};

use self::opening::{Manager, Opening};
use crate::{record::Record, state::StateDir};

/// firewalld and ufw are slow to ask, and keep what they are told. They are asked again after this long.
const RECHECK: Duration = Duration::from_secs(600);

/// Held by whoever changes the ledger and the firewalls.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    openings: BTreeSet<Opening>,
    /// The one that is being made.
    unfinished: Option<Opening>,
}

impl Record for Ledger {
    const FILE: &str = "admitted.json";
}

impl Ledger {
    fn load(state: &StateDir) -> Result<Self> {
        Ok(state.load()?.unwrap_or_default())
    }

    async fn open(&mut self, state: &StateDir, opening: &Opening) -> Result<()> {
        if !opening.is_made().await? {
            self.openings.insert(opening.clone());
            self.unfinished = Some(opening.clone());
            state.store(self)?;
            opening.make().await?;
        } else if self.unfinished.as_ref() == Some(opening) {
            opening.finish().await?;
        } else {
            return Ok(());
        }
        self.unfinished = None;
        state.store(self)
    }

    async fn close(&mut self, state: &StateDir, is_unwanted: impl Fn(&Opening) -> bool) -> Result<()> {
        for opening in self.openings.clone().iter().filter(|opening| is_unwanted(opening)) {
            opening.undo().await?;
            self.openings.remove(opening);
            state.store(self)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Admitter {
    /// What the firewalls that keep their rules were last told, and when.
    told: Option<(Traffic, Vec<Manager>, Instant)>,
}

impl Admitter {
    /// Does nothing on a host that runs none of these firewalls.
    pub async fn admit(&mut self, state: &StateDir, traffic: &Traffic) -> Result<()> {
        let _turn = TURN.lock().await;
        let active = Manager::active().await;
        let is_current = |(told, managers, at): &(Traffic, Vec<Manager>, Instant)| {
            told == traffic && *managers == active && at.elapsed() < RECHECK && state.has(Ledger::FILE)
        };
        let was_told = self.told.as_ref().is_some_and(is_current);
        let mut ledger = Ledger::load(state)?;
        for manager in active.iter().filter(|manager| !(was_told && manager.keeps_rules())) {
            let wanted = manager.openings(traffic).await?;
            for opening in &wanted {
                ledger.open(state, opening).await?;
            }
            ledger.close(state, |opening| opening.manager() == *manager && !wanted.contains(opening)).await?;
        }
        if !was_told {
            self.told = Some((traffic.clone(), active, Instant::now()));
        }
        Ok(())
    }
}

pub fn has_openings(state: &StateDir) -> bool {
    state.has(Ledger::FILE)
}

/// Closes every opening that the agent has made.
pub async fn withdraw(state: &StateDir) -> Result<()> {
    withdraw_if(state, || true).await
}

/// `is_unneeded` is asked once nobody else can be changing the openings.
pub async fn withdraw_if(state: &StateDir, is_unneeded: impl FnOnce() -> bool) -> Result<()> {
    let _turn = TURN.lock().await;
    if has_openings(state) && is_unneeded() {
        Ledger::load(state)?.close(state, |_| true).await?;
        std::fs::remove_file(state.path(Ledger::FILE))?;
    }
    Ok(())
}
