//! Releasing every request of a process that is about to end.
//!
//! That is learnt in a signal handler, on a thread that may have been stopped anywhere: inside
//! `malloc`, or with a connection locked. So the handler only wakes a thread that stands by, and waits
//! for it for a limited time.
//!
//! | Phase | Means | Next |
//! |---|---|---|
//! | `RUNNING` | Nothing is asked | `ASKED`, by the handler |
//! | `ASKED` | The thread gathers the requests | `RELEASING`; or `DEFERRED`, by the handler |
//! | `DEFERRED` | The thread was stuck on what the stopped one had locked, so the handler has returned | `RUNNING`, and the thread sends the signal again |
//! | `RELEASING` | The handler will never return | `DONE` |

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use contract::time::Deadline;
use os::{PerProcess, futex};
use redis_client::watchdog::Watched;
use redis_client::{Client, Token};

use crate::hold::Hold;

/// FPM follows SIGTERM with SIGKILL after a second.
pub const LONGEST_DELAY: Duration = Duration::from_millis(750);
/// After this long a step is taken to be stuck, and another way is tried.
const STUCK_AFTER: Duration = Duration::from_millis(50);

const RUNNING: u64 = 0;
const ASKED: u64 = 1;
const DEFERRED: u64 = 2;
const RELEASING: u64 = 3;
const DONE: u64 = 4;

static PROCESS: PerProcess<Process> = PerProcess::new();
/// One more than the generation whose thread stands by. A handler may not make `PROCESS`.
static STANDS_BY: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
struct Process {
    /// Each with its thread, from before its first call until its release is done or given up.
    requests: Mutex<BTreeMap<Token, (usize, Weak<Hold>)>>,
    phase: AtomicU64,
    /// When the process was first asked to end, and by which signal.
    asked_at: AtomicU64,
    signal: AtomicI32,
    /// Whose requests to release, or 0 for those of all threads.
    thread: AtomicUsize,
}

/// What [`release_and_end`] has done.
pub enum Ending {
    /// No code under a lock may run any more.
    Released,
    NothingReleased,
    /// The signal will come again in a moment.
    Deferred,
}

impl Process {
    fn advance(&self, from: u64, to: u64) -> bool {
        let has_moved = self.phase.compare_exchange(from, to, SeqCst, SeqCst).is_ok();
        futex::wake_all(&self.phase);
        has_moved
    }

    fn wait_while(&self, phase: u64, deadline: Deadline) {
        while self.phase.load(SeqCst) == phase && !deadline.has_passed() {
            futex::wait(&self.phase, phase as u32, deadline.left());
        }
    }

    fn by_server(&self) -> BTreeMap<u64, Vec<Arc<Hold>>> {
        // Too large for `malloc`'s cache, so it shows whether that can be used.
        std::hint::black_box(Vec::<u8>::with_capacity(4096));
        let (wanted, mut by_server) = (self.thread.load(SeqCst), BTreeMap::<_, Vec<_>>::new());
        let requests = Vec::from_iter(os::lock(&self.requests).values().cloned());
        let is_wanted = |(thread, _): &&(usize, _)| wanted == 0 || wanted == *thread;
        for hold in requests.iter().filter(is_wanted).filter_map(|(_, hold)| hold.upgrade()) {
            by_server.entry(hold.client.server_id(hold.keys.slot)).or_default().push(hold);
        }
        by_server
    }

    fn stand_by(&self) {
        let by_server = loop {
            self.wait_while(RUNNING, Deadline::NEVER);
            let by_server = self.by_server();
            if self.advance(ASKED, RELEASING) {
                break by_server;
            }
            drop(by_server);
            if self.advance(DEFERRED, RUNNING) {
                os::signal::send_to_self(self.signal.load(SeqCst));
            }
        };
        // Side by side, since one server may hang.
        let (running, finished) = mpsc::channel::<()>();
        for holds in by_server.into_values() {
            let running = running.clone();
            let _ = os::spawn("baton-release", move || {
                release_either_way(holds);
                drop(running);
            });
        }
        drop(running);
        let _ = finished.recv();
        self.advance(RELEASING, DONE);
    }
}

/// The connection in use may be stuck with the stopped thread, and a new one may be refused.
fn release_either_way(holds: Vec<Arc<Hold>>) {
    let (tell, done) = mpsc::channel();
    let start = |client: Arc<Client>, tell: mpsc::Sender<()>| {
        let holds = holds.clone();
        let _ = os::spawn("baton-release", move || {
            let mut calls = Vec::from_iter(holds.iter().map(|hold| hold.late_release()));
            client.run_all(&mut calls, Deadline::after(LONGEST_DELAY)).then(|| tell.send(()));
        });
    };
    start(Arc::clone(&holds[0].client), tell.clone());
    if done.recv_timeout(STUCK_AFTER).is_err() {
        start(Arc::new(Client::new(Arc::clone(&holds[0].client.endpoint))), tell);
        let _ = done.recv();
    }
}

/// Without the thread, which is tried again with the next request, holds end as after a kill.
pub fn list(hold: &Arc<Hold>) {
    let process = PROCESS.get();
    let mut requests = os::lock(&process.requests);
    if STANDS_BY.load(SeqCst) != os::generation() + 1
        && os::spawn("baton-ending", || process.stand_by()).is_ok()
    {
        STANDS_BY.store(os::generation() + 1, SeqCst);
    }
    requests.insert(hold.token, (os::signal::thread(), Arc::downgrade(hold)));
}

pub fn unlist(token: Token) {
    os::lock(&PROCESS.get().requests).remove(&token);
}

/// Ends the holds and waits of one `thread` or of all, whose code under locks must be stopped. It may
/// be called in the handler of a `signal`, and takes `LONGEST_DELAY` at most from its first call.
pub fn release_and_end(signal: Option<i32>, thread: Option<usize>) -> Ending {
    if STANDS_BY.load(SeqCst) != os::generation() + 1 {
        return Ending::NothingReleased;
    }
    let (process, now) = (PROCESS.get(), os::now());
    process.signal.store(signal.unwrap_or(0), SeqCst);
    process.thread.store(thread.unwrap_or(0), SeqCst);
    let first = process.asked_at.compare_exchange(0, now, SeqCst, SeqCst).err().unwrap_or(now);
    let deadline = Deadline::after(LONGEST_DELAY.saturating_sub(Duration::from_nanos(now - first)));
    // In this order, since the thread moves from the first to the second.
    let _ = process.advance(DEFERRED, ASKED) || process.advance(RUNNING, ASKED);
    let may_return = signal.is_some() && deadline.left() > 2 * STUCK_AFTER;
    process.wait_while(ASKED, if may_return { Deadline::after(STUCK_AFTER) } else { deadline });
    if may_return && process.advance(ASKED, DEFERRED) {
        return Ending::Deferred;
    }
    process.wait_while(RELEASING, deadline);
    Ending::Released
}
