//! A living request's entry.
//!
//! Requests for one name that overlap in time share a *group*: the random first half of their
//! tokens, which each took from the entry of a living other. By it the server tells who can pass
//! the lock on among themselves.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use os::futex;

use crate::dead::WITHHELD;
use crate::file::{ENTRIES, Entry, HostFile, PLACE_WORDS, Phase, State, checksum};
use crate::{Host, Id, Server, entry_of, tag_of};

thread_local! {
    static LAST_TIME: Cell<u64> = const { Cell::new(0) };
}

/// What a request wants, if it can be in a cohort.
#[derive(Clone, Copy)]
pub struct Subject {
    /// Of the name.
    pub hash: u64,
    pub is_fair: bool,
}

/// One request's entry, until this is dropped.
pub struct Slot {
    file: Rc<HostFile>,
    /// While it is in a group.
    subject: Cell<Option<u64>>,
    pub group: u64,
    pub id: Id,
    /// Whether it found the group, and did not start it.
    pub has_company: bool,
}

/// The group of the entry `at`, if that has a living request for `subject`.
fn living_group(file: &HostFile, subject: u64, at: usize) -> Option<u64> {
    let entry = &file.layout().entries[at];
    if entry.subject.load(SeqCst) != subject {
        return None;
    }
    if !file.is_alive(at)? {
        file.bucket(subject).set(at, false);
        return None;
    }
    let (state, group) = (State::unseal(entry.state.load(SeqCst), at)?, entry.group.load(SeqCst));
    (state.phase != Phase::Gone && entry.checksum.load(SeqCst) == checksum(group, subject))
        .then_some(group)
}

impl Host {
    /// `None` if the file is full. Whoever finds the request dead is given its `place`, if that fits.
    pub fn slot(&self, server: Server, place: &[u8], subject: Option<Subject>) -> Option<Slot> {
        let (file, at) = (Rc::clone(&self.0), self.0.take()?);
        let (kind, subject) =
            subject.map_or((0, None), |it| (2 | u64::from(it.is_fair), Some(it.hash)));
        let found = subject.and_then(|subject| {
            file.bucket(subject).entries().find_map(|other| living_group(&file, subject, other))
        });
        LAST_TIME.set((os::now() / 1000).max(LAST_TIME.get() + 1));
        let id = kind << 62 | ((LAST_TIME.get() % (1 << 50)) * ENTRIES as u64) | at as u64;
        let (group, has_company) = (found.unwrap_or_else(os::random), found.is_some());
        let place = if place.len() <= 8 * PLACE_WORDS { place } else { &[] };

        let entry = &file.layout().entries[at];
        entry.place.store(place);
        for (field, value) in [
            (&entry.subject, subject.unwrap_or(0)),
            (&entry.group, group),
            (&entry.checksum, subject.map_or(0, |subject| checksum(group, subject))),
            (&entry.id, id),
            (&entry.proof, file.proof(group, id, place) ^ WITHHELD.load(Relaxed)),
            (&entry.tries, 0),
            (&entry.next_try, 0),
            (&entry.server[0], server[0]),
            (&entry.server[1], server[1]),
        ] {
            field.store(value, Relaxed);
        }
        let slot = Slot { file, subject: subject.into(), group, id, has_company };
        slot.set(Phase::Waiting);
        slot.note_grant(false);
        subject.inspect(|&subject| slot.file.bucket(subject).set(at, true));
        Some(slot)
    }
}

impl Slot {
    fn entry(&self, id: Id) -> &Entry {
        &self.file.layout().entries[entry_of(id)]
    }

    fn set(&self, phase: Phase) {
        let state = State { tag: tag_of(self.id), phase };
        self.entry(self.id).state.store(state.seal(entry_of(self.id)), SeqCst);
    }

    /// The phase of the request `id` by the state `word` of its entry. `None` if that is damaged.
    fn phase(id: Id, word: u64) -> Option<Phase> {
        let State { tag, phase } = State::unseal(word, entry_of(id))?;
        Some(if tag == tag_of(id) { phase } else { Phase::Gone })
    }

    /// Searches for the dead look at the granted first.
    pub fn note_grant(&self, is_granted: bool) {
        let (layout, at) = (self.file.layout(), entry_of(self.id));
        let (to, from) = match is_granted {
            true => (&layout.granted, &layout.waiting),
            false => (&layout.waiting, &layout.granted),
        };
        to.set(at, true);
        from.set(at, false);
    }

    /// For one that holds alone, which nobody follows.
    pub fn leave_group(&self) {
        self.subject.take().inspect(|&it| self.file.bucket(it).set(entry_of(self.id), false));
    }

    pub fn is_in_group(&self) -> bool {
        self.subject.get().is_some()
    }

    /// Returns false if it was barred, which this lifts.
    pub fn enter(&self) -> bool {
        let may_enter = self.change(self.id, Phase::Waiting, Phase::Inside);
        if !may_enter {
            self.set(Phase::Waiting);
        }
        may_enter
    }

    /// Makes the next `enter` of `id`, a request of this group, fail. Returns false unless it is waiting.
    pub fn bar(&self, id: Id) -> bool {
        self.change(id, Phase::Waiting, Phase::Barred)
    }

    fn change(&self, id: Id, from: Phase, to: Phase) -> bool {
        let [from, to] =
            [from, to].map(|phase| State { tag: tag_of(id), phase }.seal(entry_of(id)));
        self.entry(id).state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    /// Lets those go on that wait for this request.
    pub fn finish(&self) {
        self.set(Phase::Finished);
        if self.is_in_group() {
            futex::wake_all(&self.entry(self.id).state);
        }
    }

    /// Whether the code of `id`, a request of this group, has ended or will never run.
    pub fn has_finished(&self, id: Id) -> bool {
        Self::phase(id, self.entry(id).state.load(SeqCst)) >= Some(Phase::Finished)
    }

    /// Sleeps until `id` finishes, for `limit` at most. May return sooner.
    pub fn wait_for(&self, id: Id, limit: Duration) {
        let state = &self.entry(id).state;
        let word = state.load(SeqCst);
        if Self::phase(id, word) < Some(Phase::Finished) {
            futex::wait(state, word as u32, limit);
        }
    }

    /// Changes whenever a request of the group calls `interrupt_group`.
    pub fn interrupts(&self) -> u64 {
        self.entry(self.id).interrupts.load(SeqCst)
    }

    pub fn interrupt_group(&self) {
        let Some(subject) = self.subject.get() else { return };
        let entries = self.file.bucket(subject).entries().map(|at| &self.file.layout().entries[at]);
        let entries: Vec<_> = entries.filter(|it| it.group.load(SeqCst) == self.group).collect();
        entries.iter().for_each(|entry| _ = entry.interrupts.fetch_add(1, SeqCst));
        entries.iter().for_each(|entry| futex::wake_all(&entry.state));
    }
}

/// A forked child leaves its parent's entries alone. A thread that ends inside is left to be found dead.
impl Drop for Slot {
    fn drop(&mut self) {
        let (layout, at) = (self.file.layout(), entry_of(self.id));
        let is_inside =
            || Self::phase(self.id, layout.entries[at].state.load(SeqCst)) == Some(Phase::Inside);
        if !self.file.is_inherited() && !is_inside() {
            self.set(Phase::Gone);
            self.leave_group();
            layout.waiting.set(at, false);
            layout.granted.set(at, false);
            self.file.give_back(at);
        }
    }
}
