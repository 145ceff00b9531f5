//! The real code under loom, which tries the interleavings and the stale reads that the memory
//! model allows. Each model must also fail once the machine has a flaw.
//!
//! `BATON_PREEMPTIONS` is added to each model's bound on preemptions.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU64, Ordering};

use loom::cell::UnsafeCell;
use os::machine;

use super::super::layout::{FIXED_SIZE, FORMAT, HEADER_SIZE, MEMBERS};
use super::child::Child;
use super::loom_machine::{Flaw, LoomMachine, SCAN};
use super::*;

const LATCH: Range<usize> = 128..136;
const GATES: Range<usize> = HEADER_SIZE + MEMBERS * size_of::<layout::Member>()..FIXED_SIZE;
const RECORDS: Range<usize> = FIXED_SIZE..usize::MAX;
/// How loom reports two holders, or one that need not see what the last one wrote.
const RACE: &str = "Causality violation";
const LOST_WAKE_UP: &str = "deadlock";

/// One execution.
struct World {
    members: &'static [Rc<Table>; 3],
    machine: &'static LoomMachine,
    /// What the lock protects.
    data: UnsafeCell<()>,
}

type Role = Box<dyn FnOnce(&World)>;

fn role(work: impl FnOnce(&World) + 'static) -> Role {
    Box::new(work)
}

impl World {
    fn write_and_leave(&self, mut ticket: Ticket) {
        self.data.with_mut(|_| ());
        ticket.leave().unwrap();
    }

    fn acquire(&self, member: usize, text: &str, fair: bool) -> Ticket {
        match self.members[member].enter(&request(&claims(text)), fair, 0).unwrap() {
            Entry::Granted(ticket) | Entry::Queued(ticket) => granted(ticket),
            Entry::Busy => unreachable!(),
        }
    }

    fn write(&self, member: usize, text: &str, fair: bool) {
        self.write_and_leave(self.acquire(member, text, fair));
    }
}

fn granted(mut ticket: Ticket) -> Ticket {
    while !ticket.wait(Duration::MAX).unwrap() {}
    ticket
}

fn writer(member: usize, text: &'static str, fair: bool) -> Role {
    role(move |world| world.write(member, text, fair))
}

fn waiter(ticket: Ticket) -> Role {
    role(|world| world.write_and_leave(granted(ticket)))
}

/// `cast` prepares the table, unseen by loom, and gives each thread its role. Returns the number
/// of executions. In a child, as a failure leaves loom's threads in no state to unwind.
fn explore(bound: usize, flaw: Flaw, cast: Cast) -> std::result::Result<u64, String> {
    static EXECUTIONS: AtomicU64 = AtomicU64::new(0);
    type Parts = (&'static [Rc<Table>; 3], &'static LoomMachine);
    thread_local!(static PARTS: Cell<Option<Parts>> = const { Cell::new(None) });
    let (_directory, settings) = settings();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(bound + setting("BATON_PREEMPTIONS", 0) as usize);
    builder.max_branches = 5000;
    Child::run(|| {
        let members = &*Box::leak(Box::new([(); 3].map(|()| Table::attach(&settings).unwrap())));
        let mappings = members.iter().map(|table| {
            let start = std::ptr::from_ref(table.map.header()).addr();
            start..start + FIXED_SIZE + table.map.capacity() as usize * FORMAT.entry_size as usize
        });
        PARTS.set(Some((members, machine::install(LoomMachine::new(flaw, mappings.collect())))));
        builder.check(move || {
            let (members, machine) = PARTS.get().unwrap();
            execute(Rc::new(World { members, machine, data: UnsafeCell::new(()) }), cast);
            EXECUTIONS.fetch_add(1, Ordering::Relaxed);
        });
        EXECUTIONS.load(Ordering::Relaxed)
    })
}

fn execute(world: Rc<World>, cast: Cast) {
    world.machine.reset();
    for table in world.members {
        // Each has a spare record for the fast path, and has just been found alive.
        table.spares.take();
        table.check_wide_at.set(u64::MAX);
        table.compact_at.set(u64::MAX);
        hold(table, "a:1").leave().unwrap();
        assert!(table.seems_alive(table.me));
    }
    let mut roles = cast(&world);
    let own = roles.remove(0);
    world.machine.begin();
    let threads = Vec::from_iter(roles.into_iter().map(|role| {
        let world = Rc::clone(&world);
        loom::thread::spawn(move || role(&world))
    }));
    own(&world);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    let map = &world.members[0].map;
    assert_eq!(map.read(&map.header().latched.0.latch), 0);
    assert_eq!(map.wide_claims(), 0);
    for claim in claims("a a:1 b") {
        let gate = map.gate(claim.hash);
        assert_eq!([map.read(&gate.word), map.first(&gate.waiters)], [0; 2]);
    }
    assert!(!map.is_damaged());
}

type Cast = fn(&World) -> Vec<Role>;

/// The model holds, and each flaw makes it fail in the given way.
fn verify(bound: usize, flaws: &[(Flaw, &str)], cast: Cast) {
    let executions = explore(bound, Flaw::None, cast).unwrap_or_else(|error| panic!("{error}"));
    for (flaw, symptom) in flaws {
        let outcome = explore(bound, flaw.clone(), cast);
        assert!(outcome.as_ref().is_err_and(|it| it.contains(symptom)), "{flaw:?}: {outcome:?}");
    }
    println!("{executions} executions, {} flaws found", flaws.len());
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn the_fast_path_admits_one_at_a_time() {
    verify(3, &[(Flaw::Relax(GATES), RACE)], |_| {
        vec![writer(0, "a", false), writer(1, "a", false)]
    });
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_wide_claim_and_a_fast_one_see_each_other() {
    verify(3, &[(Flaw::NoFence(SeqCst), RACE)], |_| {
        vec![writer(0, "a:1", false), writer(1, "a*", false)]
    });
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_wide_claim_sees_a_fast_one_whose_record_had_another_name() {
    verify(3, &[(Flaw::NoFence(SeqCst), RACE)], |world| {
        hold(&world.members[0], "b").leave().unwrap();
        vec![writer(0, "a:1", false), writer(1, "a*", false)]
    });
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_wide_claim_sees_the_writes_of_a_holder_that_moved_on() {
    verify(2, &[(Flaw::NoFence(Release), RACE)], |world| {
        let held = hold(&world.members[0], "a:1");
        let mover = role(|world| {
            world.write_and_leave(held);
            world.acquire(0, "b", false).leave().unwrap();
        });
        vec![mover, writer(1, "a*", false)]
    });
}

fn latcher(member: usize) -> Role {
    role(move |world| {
        let _latched = world.members[member].latch(LATCH_TIMEOUT).unwrap();
        world.data.with_mut(|_| ());
    })
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn the_latch_admits_one_at_a_time_and_wakes_every_sleeper() {
    let flaws = [(Flaw::Relax(LATCH), RACE), (Flaw::NoWake(LATCH), LOST_WAKE_UP)];
    verify(2, &flaws, |_| (0..3).map(latcher).collect());
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_member_that_just_joined_is_not_taken_for_dead() {
    verify(3, &[(Flaw::Relax(LATCH), SCAN)], |world| {
        let (map, newcomer) = (&world.members[0].map, world.members[0].me);
        map.write(&map.member(newcomer).id, 0);

        map.header().next_slot.store(newcomer.into(), Relaxed);
        let joiner = role(move |world| {
            let table = &world.members[0];
            assert_eq!(members::join(&table.map, &table.locks).unwrap().0, newcomer);
            drop(table.latch(LATCH_TIMEOUT).unwrap());
        });
        vec![joiner, role(|world| drop(world.members[1].latch(LATCH_TIMEOUT).unwrap()))]
    });
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_hand_off_wakes_each_waiter_in_turn() {
    let flaws = [(Flaw::Relax(RECORDS), RACE), (Flaw::NoWake(RECORDS), LOST_WAKE_UP)];
    verify(2, &flaws, |World { members, .. }| {
        let held = hold(&members[0], "a");
        let [next, last] = [1, 2].map(|member| waiter(queue(&members[member], "a", true)));
        vec![role(|world| world.write_and_leave(held)), next, last]
    });
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_release_wakes_a_waiter_that_is_just_arriving() {
    verify(3, &[(Flaw::NoWake(RECORDS), LOST_WAKE_UP)], |World { members, .. }| {
        let held = hold(&members[0], "a");
        vec![role(|world| world.write_and_leave(held)), writer(1, "a", true)]
    });
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_release_wakes_every_reader() {
    verify(2, &[(Flaw::NoWake(RECORDS), LOST_WAKE_UP)], |World { members, .. }| {
        let held = hold(&members[0], "a");
        let [first, second] = [1, 2].map(|member| {
            let ticket = queue(&members[member], "a/0", false);
            role(|world| {
                let mut ticket = granted(ticket);
                world.data.with(|_| ());
                ticket.leave().unwrap();
            })
        });
        vec![role(|world| world.write_and_leave(held)), first, second]
    });
}

fn timing_out(World { members, .. }: &World, fair: bool) -> Vec<Role> {
    let held = hold(&members[0], "a");
    let [mut late, last] = [1, 2].map(|member| queue(&members[member], "a", fair));
    let late = role(|world| {
        if late.last_look().unwrap() { world.write_and_leave(late) } else { late.leave().unwrap() }
    });
    vec![role(|world| world.write_and_leave(held)), late, waiter(last)]
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_grant_that_meets_a_timeout_is_used_or_passed_on() {
    verify(2, &[(Flaw::NoWake(RECORDS), LOST_WAKE_UP)], |world| timing_out(world, true));
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn a_wake_up_that_meets_a_timeout_is_used_or_passed_on() {
    verify(2, &[(Flaw::NoWake(RECORDS), LOST_WAKE_UP)], |world| timing_out(world, false));
}

#[test]
#[ignore = "run by scripts/torture-core interleavings"]
fn an_overtaken_waiter_is_served() {
    let flaws = [(Flaw::NoWake(RECORDS), LOST_WAKE_UP)];
    verify(3, &flaws, |World { members, .. }| {
        let (held, next) = (hold(&members[0], "a"), queue(&members[1], "a", false));
        let overtaker = role(|world| {
            world.write_and_leave(held);
            let again = world.acquire(0, "a", false);
            // The time for overtaking ends during this hold.
            world.machine.clock.set(machine::now() + 2_000_000);
            world.write_and_leave(again);
        });
        vec![overtaker, waiter(next)]
    });
}
