//! Random requests for one name from three hosts. Which of them form cohorts depends on the clock,
//! so this checks what must hold of any order of entry.

use std::collections::hash_map::Entry::{Occupied, Vacant};

use contract::backend::{Nesting, Site};
use contract::claim::Mode;
use fastrand::Rng;

use super::*;

const HOSTS: u64 = 3;
const STEPS: usize = 80;

struct Asker {
    id: usize,
    host: u64,
    /// It neither passes nor is passed.
    is_fair: bool,
    ticket: Ticket,
    /// For each other host: how many requests had come when the first of its passed this one.
    passed_at: HashMap<u64, usize>,
}

struct Run<'a> {
    redis: &'a Redis,
    keyspace: Keyspace,
    settings: &'a Settings,
    rng: Rng,
    arrivals: usize,
    holder: Option<Asker>,
    /// In order of arrival.
    waiters: Vec<Asker>,
    last_fence: u64,
    /// The last hold was long, so the first waiter is next.
    is_slow: bool,
    passes: usize,
}

impl Run<'_> {
    fn step(&mut self, may_kill: bool) {
        let any = self.rng.choice(0..self.waiters.len());
        match (self.rng.u8(..40), any) {
            (0..19, _) => self.arrive(),
            (19..21, Some(at)) => self.waiters.remove(at).ticket.leave().unwrap(),
            (21..23, Some(at)) => _ = self.waiters[at].ticket.0.beat(Deadline::NEVER).unwrap(),
            (23, Some(at)) if may_kill => {
                let hold = self.waiters.remove(at).ticket.0.hold;
                expire(self.redis, &self.keyspace, &hold);
                self.waiters.iter_mut().for_each(|it| _ = it.ticket.0.beat(Deadline::NEVER));
            }
            (24, Some(_)) => self.hold_long(),
            _ => self.release(),
        }
        self.poll();
    }

    fn arrive(&mut self) {
        let (host, kind) = (self.rng.u64(..HOSTS), self.rng.u8(..24));
        // To the host file, another hash is as good as another host.
        let plain = Claim { hash: host, ..Claim::new(b"a:1", Mode::EXCLUSIVE) };
        let claims = match kind {
            0 => vec![Claim { wide: true, ..Claim::new(b"a", Mode::EXCLUSIVE) }],
            1 => vec![plain, Claim::new(b"b", Mode::EXCLUSIVE)],
            _ => vec![plain],
        };
        let (id, is_fair) = (self.arrivals, kind < 5);
        let (nesting, site) = (Nesting::None, Site::default());
        let request = Request { claims: &claims, owner: id as u64, nesting, queue: true, site };
        let keyspace = self.keyspace.clone().fair(is_fair);
        let (Entry::Granted(ticket) | Entry::Queued(ticket)) =
            Ticket::enter(&keyspace, &request, self.settings).unwrap()
        else {
            panic!("a request that may queue was refused")
        };
        self.arrivals += 1;
        self.waiters.push(Asker { id, host, is_fair, ticket, passed_at: HashMap::new() });
    }

    /// Lets each waiter act once, in any order.
    fn poll(&mut self) {
        let mut order = Vec::from_iter(self.waiters.iter().map(|it| it.id));
        self.rng.shuffle(&mut order);
        for id in order {
            let at = self.waiters.iter().position(|it| it.id == id).unwrap();
            let ticket = &mut self.waiters[at].ticket;
            if ticket.fence().is_ok() || ticket.wait(Duration::ZERO).unwrap() {
                self.enter(at);
            }
        }
    }

    fn enter(&mut self, at: usize) {
        let mut asker = self.waiters.remove(at);
        assert!(self.holder.is_none(), "{} entered beside the holder", asker.id);
        let fence = asker.ticket.fence().unwrap();
        assert!(std::mem::replace(&mut self.last_fence, fence) < fence, "a fence went back");
        for passed in &mut self.waiters[..at] {
            assert!(!self.is_slow, "{} was passed after a long hold", passed.id);
            assert!(!asker.is_fair && !passed.is_fair, "{} passed {}", asker.id, passed.id);
            assert_ne!(asker.host, passed.host, "{} was passed by its own host", passed.id);
            match passed.passed_at.entry(asker.host) {
                Occupied(first) => assert!(asker.id < *first.get(), "a second cohort passed"),
                Vacant(first) => _ = first.insert(self.arrivals),
            }
            self.passes += 1;
        }
        (self.holder, self.is_slow) = (Some(asker), false);
    }

    fn await_holder(&mut self) {
        let deadline = Deadline::after(Duration::from_secs(10));
        while self.holder.is_none() && !self.waiters.is_empty() {
            assert!(!deadline.has_passed(), "nobody gets the free lock");
            self.poll();
        }
    }

    fn hold_long(&mut self) {
        self.await_holder();
        // So that each has heard its news before the time that counts.
        self.poll();
        let end = Deadline::after(Duration::from_millis(20));
        while !end.has_passed() {
            self.poll();
        }
        self.release();
        self.is_slow = true;
    }

    fn release(&mut self) {
        self.await_holder();
        if self.rng.u8(..4) == 0 {
            self.check_listing();
        }
        self.holder.take().into_iter().for_each(|mut it| it.ticket.leave().unwrap());
    }

    fn check_listing(&self) {
        let parties = self.keyspace.parties(None).unwrap();
        let parties = Vec::from_iter(parties.iter().filter(|it| it.name() != b"b"));
        assert!(parties.iter().all(|it| it.claim.mode == Mode::EXCLUSIVE));
        let holders = parties.iter().filter(|it| it.is_holder).count();
        assert_eq!(
            (holders, parties.len() - holders),
            (self.holder.iter().len(), self.waiters.len())
        );
    }
}

#[test]
fn cohorts_keep_exclusion_fences_and_the_bounds_on_passing() {
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings { table: directory.path().join("table"), ..Default::default() };
    let servers = [Redis::start(), Redis::evicting()];
    let (first, mut passes) = (model::setting("BATON_SEED", 0), 0);
    for seed in first..first + model::setting("BATON_CASES", 300) / 3 + 1 {
        println!("Replay with BATON_SEED={seed} BATON_CASES=1");
        let redis = &servers[seed as usize % 2];
        let mut run = Run {
            redis,
            keyspace: redis.keyspace(),
            settings: &settings,
            rng: Rng::with_seed(seed),
            arrivals: 0,
            holder: None,
            waiters: Vec::new(),
            last_fence: 0,
            is_slow: false,
            passes: 0,
        };
        (0..STEPS).for_each(|_| run.step(seed % 2 == 0));
        while run.holder.is_some() || !run.waiters.is_empty() {
            run.release();
        }
        redis.assert_empty();
        passes += run.passes;
    }
    assert!(passes > 0, "no cohort ever passed anybody");
}
