//! Who holds one VIP: the state machine of VRRP (RFC 9568, section 6.4), with no clock and no socket.
//!
//! It departs from the RFC in four ways. A node whose service does not work keeps listening but never stands, so it
//! need not wait again when it recovers. A holder is pre-empted only by a node of a better [`Fitness`], never by one
//! that merely ranks higher, since every move breaks connections. A holder that yields says so once more, so that
//! the winner learns that neighbours may have the wrong MAC. And a holder that was kept from running yields to whoever
//! has taken its place, whatever its rank.

use std::{net::IpAddr, time::Duration};

pub const INTERVAL: Duration = Duration::from_millis(500);
/// A dead holder's address lapses within a few seconds of its successor's start, and may answer ARP until then.
const FIRST_ANNOUNCEMENTS: u32 = 8;
/// For neighbours that learnt another MAC behind a partition, from a holder that has since died.
const ANNOUNCE_EVERY: u32 = 20;
const FIT_FROM: u8 = 20;
const PREFERRED_BUT_LEAVING_FROM: u8 = 120;
const PREFERRED_FROM: u8 = 130;

/// How well the VIP's service works on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    Unfit,
    /// It is handing over, and keeps the VIP only while no other node is fit.
    LastResort,
    Fit,
    /// It is handing over, but not to a node on which the VIP's service does not answer.
    PreferredButLeaving,
    Preferred,
}

impl Fitness {
    fn of_priority(priority: u8) -> Self {
        match priority {
            0 => Self::Unfit,
            1..FIT_FROM => Self::LastResort,
            FIT_FROM..PREFERRED_BUT_LEAVING_FROM => Self::Fit,
            PREFERRED_BUT_LEAVING_FROM..PREFERRED_FROM => Self::PreferredButLeaving,
            PREFERRED_FROM.. => Self::Preferred,
        }
    }

    /// The same node's fitness while it would rather that another held the VIP.
    pub fn handing_over(self) -> Self {
        match self {
            Self::Preferred => Self::PreferredButLeaving,
            Self::Fit => Self::LastResort,
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Add the address, or renew its lifetime.
    Hold,
    Release,
    /// Tell the other members, with this priority.
    Advertise(u8),
    /// Tell the link's neighbours.
    Announce,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// The holder counts as gone from `vacant_at` on.
    Backup {
        vacant_at: Duration,
    },
    Active {
        next_advert: Duration,
        adverts: u32,
    },
}

/// Times are durations since any one fixed moment.
#[derive(Clone, Debug)]
pub struct Election {
    own: IpAddr,
    rank: u8,
    /// Between two of its own adverts.
    interval: Duration,
    fitness: Fitness,
    fit_since: Duration,
    state: State,
    /// Who was last heard holding it, and until when that is believed.
    heard: Option<(IpAddr, Duration)>,
}

impl Election {
    /// `holding` is for a node that still has the address from an earlier agent: it carries on without a gap.
    pub fn new(own: IpAddr, slot: u16, fitness: Fitness, holding: bool, now: Duration) -> Self {
        let state = match holding && fitness != Fitness::Unfit {
            true => State::Active { next_advert: now, adverts: 0 },
            false => State::Backup { vacant_at: now + INTERVAL * 3 },
        };
        // Ranks lie 40 ms of skew apart, so that usually only one backup steps forward.
        Self { own, rank: 100 - (slot % 5) as u8 * 20, interval: INTERVAL, fitness, fit_since: now, state, heard: None }
    }

    pub fn with_interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    fn priority(&self) -> u8 {
        match self.fitness {
            Fitness::LastResort => self.rank / 20,
            Fitness::Unfit | Fitness::Fit => self.rank,
            Fitness::PreferredButLeaving => PREFERRED_BUT_LEAVING_FROM + self.rank / 20,
            Fitness::Preferred => PREFERRED_FROM + self.rank,
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Active { .. })
    }

    pub fn holder(&self, now: Duration) -> Option<IpAddr> {
        let heard = self.heard.filter(|(_, until)| now < *until).map(|(holder, _)| holder);
        if self.is_active() { Some(self.own) } else { heard }
    }

    /// When [`Self::tick`] next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        let skew = self.interval * (256 - u32::from(self.priority())) / 256;
        match self.state {
            State::Active { next_advert, .. } => Some(next_advert),
            State::Backup { vacant_at } => {
                (self.fitness != Fitness::Unfit).then(|| vacant_at.max(self.fit_since) + skew)
            }
        }
    }

    pub fn tick(&mut self, now: Duration) -> Vec<Action> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        let adverts = if let State::Active { adverts, .. } = self.state { adverts } else { 0 };
        self.state = State::Active { next_advert: now + self.interval, adverts: adverts.wrapping_add(1) };
        let announce = adverts < FIRST_ANNOUNCEMENTS || adverts.is_multiple_of(ANNOUNCE_EVERY);
        [Action::Hold, Action::Advertise(self.priority())]
            .into_iter()
            .chain(announce.then_some(Action::Announce))
            .collect()
    }

    pub fn set_fitness(&mut self, fitness: Fitness, now: Duration) -> Vec<Action> {
        if std::mem::replace(&mut self.fitness, fitness) == Fitness::Unfit {
            self.fit_since = now;
        }
        if fitness != Fitness::Unfit || !self.is_active() {
            return Vec::new();
        }
        self.state = State::Backup { vacant_at: now + INTERVAL * 3 };
        self.heard = None;
        vec![Action::Release, Action::Advertise(0)]
    }

    pub fn hear(&mut self, from: IpAddr, priority: u8, interval: Duration, now: Duration) -> Vec<Action> {
        let believed_until = if priority == 0 { now } else { now + interval * 3 };
        self.heard = Some((from, believed_until));
        match self.state {
            State::Active { next_advert, .. } if priority != 0 && now > next_advert + self.interval * 2 => {
                self.state = State::Backup { vacant_at: believed_until };
                return vec![Action::Release];
            }
            State::Backup { .. } if priority != 0 && Fitness::of_priority(priority) < self.fitness => {}
            State::Backup { .. } => self.state = State::Backup { vacant_at: believed_until },
            State::Active { .. } if (priority, from) > (self.priority(), self.own) => {
                self.state = State::Backup { vacant_at: believed_until };
                return vec![Action::Release, Action::Advertise(self.priority())];
            }
            State::Active { .. } => {
                self.state = State::Active { next_advert: now, adverts: 0 };
                return self.tick(now);
            }
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Fitness::*, *};

    const STEP: Duration = Duration::from_millis(10);

    /// Nodes on a network that takes one step to deliver, and that may be cut into sides.
    struct Segment {
        now: Duration,
        nodes: Vec<Election>,
        sides: Vec<u8>,
        holding: Vec<bool>,
        sent: Vec<(usize, u8)>,
        announced: Option<usize>,
    }

    impl Segment {
        fn new(fitness: &[Fitness]) -> Self {
            let node = |(index, fitness): (usize, &Fitness)| {
                Election::new([192, 0, 2, index as u8].into(), index as u16, *fitness, false, Duration::ZERO)
            };
            let nodes = fitness.iter().enumerate().map(node).collect();
            let count = fitness.len();
            Self {
                now: Duration::ZERO,
                nodes,
                sides: vec![0; count],
                holding: vec![false; count],
                sent: vec![],
                announced: None,
            }
        }

        fn act(&mut self, node: usize, event: impl FnOnce(&mut Election, Duration) -> Vec<Action>) {
            for action in event(&mut self.nodes[node], self.now) {
                match action {
                    Action::Hold | Action::Release => self.holding[node] = action == Action::Hold,
                    Action::Advertise(priority) => self.sent.push((node, priority)),
                    Action::Announce => self.announced = Some(node),
                }
            }
        }

        fn set(&mut self, node: usize, fitness: Fitness) -> &mut Self {
            self.act(node, |election, now| election.set_fitness(fitness, now));
            self
        }

        fn run(&mut self, millis: u64) -> Vec<usize> {
            for _ in 0..millis / 10 {
                self.now += STEP;
                for (from, priority) in std::mem::take(&mut self.sent) {
                    let address = self.nodes[from].own;
                    let side = self.sides[from];
                    for to in
                        (0..self.nodes.len()).filter(|to| *to != from && self.sides[*to] == side).collect::<Vec<_>>()
                    {
                        self.act(to, |election, now| election.hear(address, priority, INTERVAL, now));
                    }
                }
                (0..self.nodes.len()).for_each(|node| self.act(node, Election::tick));
            }
            (0..self.nodes.len()).filter(|node| self.holding[*node]).collect()
        }
    }

    #[test]
    fn a_silent_holder_is_replaced_within_two_seconds() {
        let mut segment = Segment::new(&[Fit; 3]);
        assert_eq!(segment.run(3000), [0]);
        segment.sides[0] = 1;
        assert_eq!(segment.run(2000), [0, 1]);
        assert_eq!(segment.nodes[2].holder(segment.now), Some(segment.nodes[1].own));
    }

    #[test]
    fn when_a_partition_heals_the_winner_announces_itself_at_once() {
        for millis in [6000, 6100, 6250, 6400] {
            let mut segment = Segment::new(&[Fit; 2]);
            segment.sides[0] = 1;
            assert_eq!(segment.run(millis), [0, 1]);
            segment.sides[0] = 0;
            segment.announced = None;
            assert_eq!((segment.run(600), segment.announced), (vec![0], Some(0)));
        }
    }

    #[test]
    fn a_holder_that_thaws_leaves_the_vip_to_its_successor_and_goes_on_if_there_is_none() {
        let mut segment = Segment::new(&[Fit; 2]);
        assert_eq!(segment.run(3000), [0]);
        let frozen = segment.nodes[0].clone();
        segment.sides[0] = 1;
        segment.run(5000);
        assert!(frozen.clone().tick(segment.now).contains(&Action::Hold));
        segment.nodes[0] = frozen;
        segment.sides[0] = 0;
        // What the successor has sent meanwhile waits in the socket.
        let successor = segment.nodes[1].clone();
        segment.act(0, |election, now| election.hear(successor.own, successor.priority(), INTERVAL, now));
        for _ in 0..500 {
            assert_eq!(segment.run(10), [1]);
        }
    }

    #[test]
    fn an_unfit_holder_hands_over_at_once_and_does_not_take_it_back() {
        let mut segment = Segment::new(&[Fit; 3]);
        segment.run(3000);
        assert_eq!(segment.set(0, Unfit).run(500), [1]);
        assert_eq!(segment.set(0, Fit).run(10_000), [1]);
        assert_eq!(segment.set(2, Preferred).run(2000), [2]);
    }

    #[test]
    fn a_holder_that_hands_over_keeps_the_vip_until_another_has_it() {
        let mut segment = Segment::new(&[Fit, Unfit]);
        segment.run(3000);
        assert_eq!(segment.set(0, LastResort).run(10_000), [0]);
        segment.set(1, Fit);
        for _ in 0..250 {
            assert!(!segment.run(10).is_empty());
        }
        assert_eq!(segment.run(10), [1]);
    }

    #[test]
    fn the_first_to_be_fit_has_no_need_to_wait_for_a_holder() {
        let mut segment = Segment::new(&[Unfit; 3]);
        assert!(segment.run(5000).is_empty());
        assert_eq!(segment.set(2, Fit).run(500), [2]);
    }

    #[test]
    fn a_restarted_agent_carries_on_only_while_it_is_fit() {
        let resumed =
            |fitness| Election::new([192, 0, 2, 1].into(), 0, fitness, true, Duration::ZERO).tick(Duration::ZERO);
        assert_eq!(resumed(Fit), [Action::Hold, Action::Advertise(100), Action::Announce]);
        assert_eq!(resumed(Unfit), []);
    }

    fn fitness() -> impl Strategy<Value = Fitness> {
        prop::sample::select(vec![Unfit, LastResort, Fit, PreferredButLeaving, Preferred])
    }

    proptest! {
        #[test]
        fn after_any_history_one_of_the_fittest_holds_it_and_keeps_it(
            start in prop::collection::vec(fitness(), 1..8),
            history in prop::collection::vec((0_usize..8, fitness(), 0_u8..2, 0_u64..2500), 0..12),
        ) {
            let mut segment = Segment::new(&start);
            for (node, fitness, side, millis) in history {
                segment.sides[node % start.len()] = side;
                let holders = segment.set(node % start.len(), fitness).run(millis);
                prop_assert!(holders.iter().all(|node| segment.nodes[*node].fitness != Unfit));
            }
            segment.sides.fill(0);
            let holders = segment.run(3000);
            let best = segment.nodes.iter().map(|node| node.fitness).max().filter(|best| *best != Unfit);
            prop_assert_eq!(holders.iter().map(|node| segment.nodes[*node].fitness).collect::<Vec<_>>(), Vec::from_iter(best));
            prop_assert_eq!(&segment.run(10_000), &holders);
            prop_assert!(best.is_none() || segment.announced == Some(holders[0]), "the neighbours know another MAC");
        }
    }
}
