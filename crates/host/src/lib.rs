//! What the processes of one host know of each other's requests to a server.
//!
//! Requests for one name that overlap in time on one host share a *group*: a random number that
//! each took from the entry of a living other. No host name or inode could say as much, since
//! containers and cloned machines share those. So a request that the server lists with my group has
//! its entry in my file, where I can see it finish.

mod file;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use contract::settings::Settings;
use os::futex;

use self::file::{ENTRIES, Entry, HostFile, Phase, State, checksum};

/// In nanoseconds: how often a thread checks that its file is still the host's, or tries to attach.
const CHECK_EVERY: u64 = 1_000_000_000;

thread_local! {
    /// The file, and when to check it.
    static ATTACHED: RefCell<(Option<Rc<HostFile>>, u64)> = RefCell::default();
    static LAST_TIME: Cell<u64> = const { Cell::new(0) };
}

/// Names a request within its group. From the top: a 1, a 1 if it is fair, the time in
/// microseconds, and its entry.
pub type Id = u64;

fn entry_of(id: Id) -> usize {
    id as usize % ENTRIES
}

fn tag_of(id: Id) -> u32 {
    (id / ENTRIES as u64) as u32 % (1 << 29)
}

/// What has become of a request of the group.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    /// It lives, or nothing can be told.
    Present,
    /// It will not release, or has already, and its code does not run.
    Gone,
    /// As `Gone`, because it died while its code ran.
    DiedInside,
}

/// One request's entry, until this is dropped.
pub struct Slot {
    file: Rc<HostFile>,
    subject: u64,
    pub group: u64,
    pub id: Id,
    /// Whether it found the group, and did not start it.
    pub has_company: bool,
}

/// Back ends work without the file, so a failure is only tried again later.
fn attached(settings: &Settings) -> Option<Rc<HostFile>> {
    ATTACHED.with_borrow_mut(|(file, check_at)| {
        let now = os::coarse_now();
        if file.take_if(|file| file.is_inherited()).is_some() || now >= *check_at {
            *check_at = now + CHECK_EVERY;
            if !file.as_ref().is_some_and(|file| file.is_current()) {
                let attached = HostFile::attach(settings);
                // Another process is making it.
                if matches!(attached, Err(os::Failure::Passing(_))) {
                    *check_at = now + CHECK_EVERY / 20;
                }
                *file = attached.ok().map(Rc::new);
            }
        }
        file.clone()
    })
}

/// The entries that may have a request for `subject`.
fn candidates(file: &HostFile, subject: u64) -> impl Iterator<Item = usize> {
    let buckets = &file.layout().buckets;
    buckets[subject as usize % buckets.len()].iter().enumerate().flat_map(|(at, word)| {
        let rests = std::iter::successors(Some(word.load(SeqCst)), |bits| {
            Some(bits & bits.wrapping_sub(1))
        });
        rests
            .take_while(|&bits| bits != 0)
            .map(move |bits| at * 64 + bits.trailing_zeros() as usize)
    })
}

fn list(file: &HostFile, subject: u64, at: usize, is_listed: bool) {
    let buckets = &file.layout().buckets;
    let (word, bit) = (&buckets[subject as usize % buckets.len()][at / 64], 1 << (at % 64));
    if is_listed {
        word.fetch_or(bit, SeqCst)
    } else {
        word.fetch_and(!bit, SeqCst)
    };
}

/// The group of the entry `at`, if that has a living request for `subject`.
fn living_group(file: &HostFile, subject: u64, at: usize) -> Option<u64> {
    let entry = &file.layout().entries[at];
    if entry.subject.load(SeqCst) != subject {
        return None;
    }
    if !file.is_alive(at)? {
        list(file, subject, at, false);
        return None;
    }
    let (state, group) = (State::unseal(entry.state.load(SeqCst), at)?, entry.group.load(SeqCst));
    (state.phase != Phase::Gone && entry.checksum.load(SeqCst) == checksum(group, subject))
        .then_some(group)
}

impl Slot {
    /// For a request on the name with the hash `subject`. `None` if the file is full or unusable.
    pub fn take(subject: u64, is_fair: bool, settings: &Settings) -> Option<Self> {
        let file = attached(settings)?;
        let at = file.take()?;
        let found =
            candidates(&file, subject).find_map(|other| living_group(&file, subject, other));
        LAST_TIME.set((os::now() / 1000).max(LAST_TIME.get() + 1));
        let id = 1 << 63
            | u64::from(is_fair) << 62
            | ((LAST_TIME.get() % (1 << 50)) * ENTRIES as u64)
            | at as u64;
        let group = found.unwrap_or_else(os::random);
        let slot = Self { file, subject, group, id, has_company: found.is_some() };
        let entry = slot.entry(id);
        entry.subject.store(subject, Relaxed);
        entry.group.store(group, Relaxed);
        entry.checksum.store(checksum(group, subject), Relaxed);
        slot.set(Phase::Waiting);
        list(&slot.file, subject, at, true);
        Some(slot)
    }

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
        futex::wake_all(&self.entry(self.id).state);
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

    pub fn fate(&self, id: Id) -> Fate {
        // In this order: what a dead thread has left is final.
        let is_dead = self.file.is_alive(entry_of(id)) == Some(false);
        match Self::phase(id, self.entry(id).state.load(SeqCst)) {
            Some(Phase::Inside) if is_dead => Fate::DiedInside,
            Some(phase) if is_dead || phase == Phase::Gone => Fate::Gone,
            _ => Fate::Present,
        }
    }

    /// Changes whenever a request of the group calls `interrupt_group`.
    pub fn interrupts(&self) -> u64 {
        self.entry(self.id).interrupts.load(SeqCst)
    }

    pub fn interrupt_group(&self) {
        let entries =
            candidates(&self.file, self.subject).map(|at| &self.file.layout().entries[at]);
        let entries: Vec<_> = entries.filter(|it| it.group.load(SeqCst) == self.group).collect();
        entries.iter().for_each(|entry| _ = entry.interrupts.fetch_add(1, SeqCst));
        entries.iter().for_each(|entry| futex::wake_all(&entry.state));
    }
}

/// A forked child leaves its parent's entries alone.
impl Drop for Slot {
    fn drop(&mut self) {
        if !self.file.is_inherited() {
            self.set(Phase::Gone);
            list(&self.file, self.subject, entry_of(self.id), false);
            self.file.give_back(entry_of(self.id));
        }
    }
}
