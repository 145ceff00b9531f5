//! When waiters are woken, overtaken and made to look, on a clock that the test moves.

use super::super::queue::FRONT;
use super::bench::Bench;
use super::stage::vanish;
use super::*;

const NANOSECOND: Duration = Duration::from_nanos(1);

fn members<const N: usize>() -> (TempDir, &'static Bench, [Rc<Table>; N]) {
    let (directory, settings) = settings();
    (directory, Bench::install(), [(); N].map(|()| Table::attach(&settings).unwrap()))
}

fn poll(ticket: &mut Ticket) -> bool {
    ticket.wait(Duration::ZERO).unwrap()
}

/// How long `ticket` sleeps when nobody wakes it.
fn sleep_of(bench: &Bench, ticket: &mut Ticket) -> Duration {
    let start = bench.clock.get();
    assert!(!ticket.wait(Duration::MAX).unwrap());
    Duration::from_nanos(bench.clock.get() - start)
}

fn nest(table: &Rc<Table>, text: &str) -> Ticket {
    let claims = claims(text);
    match table.enter(&Request { nesting: Nesting::Owner, ..request(&claims) }, true, 0).unwrap() {
        Entry::Queued(ticket) => ticket,
        _ => panic!("{text} is free"),
    }
}

#[test]
fn a_waking_waiter_may_be_overtaken_for_a_millisecond() {
    let (_directory, bench, [runner, sleeper]) = members();
    let (mut held, mut waiting) = (hold(&runner, "a"), queue(&sleeper, "a", false));
    held.leave().unwrap();
    bench.pass(MILLISECOND - NANOSECOND);
    assert!(is_free(&runner, "a") && is_free(&runner, "a"));
    bench.pass(NANOSECOND);
    assert!(!is_free(&runner, "a"));
    assert!(poll(&mut waiting));
}

#[test]
fn a_release_after_that_millisecond_hands_the_lock_over() {
    let (_directory, bench, [runner, sleeper]) = members();
    let (mut held, _waiting) = (hold(&runner, "a"), queue(&sleeper, "a", false));
    held.leave().unwrap();
    let mut held = hold(&runner, "a");
    bench.pass(MILLISECOND);
    held.leave().unwrap();
    assert_ne!(runner.map.first(&runner.map.gate(claims("a")[0].hash).word), 0);
}

#[test]
fn a_waiter_that_woke_to_a_taken_lock_is_not_overtaken_again() {
    let (_directory, _, [runner, sleeper]) = members();
    let (mut held, mut waiting) = (hold(&runner, "a"), queue(&sleeper, "a", false));
    held.leave().unwrap();
    let mut held = hold(&runner, "a");
    assert!(!poll(&mut waiting));
    held.leave().unwrap();
    assert!(!is_free(&runner, "a") && poll(&mut waiting));
}

#[test]
fn a_waiter_that_only_looked_may_still_be_overtaken() {
    let (_directory, _, [runner, sleeper]) = members();
    let (mut held, mut waiting) = (hold(&runner, "a"), queue(&sleeper, "a", false));
    assert!(!waiting.last_look().unwrap());
    held.leave().unwrap();
    assert!(is_free(&runner, "a"));
}

#[test]
fn nobody_overtakes_a_queue_with_a_fair_waiter_or_a_reader_in_it() {
    for (text, fair) in [("a", true), ("a/0", false)] {
        let (_directory, _, [runner, sleeper]) = members();
        let (mut held, mut first) = (hold(&runner, "a"), queue(&sleeper, "a", false));
        let _behind = [queue(&sleeper, "a", false), queue(&sleeper, text, fair)];
        held.leave().unwrap();
        assert!(!is_free(&runner, "a") && poll(&mut first));
    }
}

#[test]
fn a_fair_request_overtakes_nobody() {
    let (_directory, _, [runner, sleeper]) = members();
    let (mut held, mut first) = (hold(&runner, "a"), queue(&sleeper, "a", false));
    held.leave().unwrap();
    let mut second = queue(&runner, "a", true);
    assert!(!poll(&mut second) && poll(&mut first));
}

#[test]
fn the_front_of_a_queue_looks_often_and_the_rest_rarely() {
    let (_directory, bench, [table]) = members();
    let _held = hold(&table, "a");
    let mut waiters = Vec::from_iter((0..=FRONT).map(|_| queue(&table, "a", true)));
    assert_eq!(sleep_of(bench, &mut waiters[FRONT - 1]), 8 * MILLISECOND);
    assert_eq!(sleep_of(bench, &mut waiters[FRONT - 1]), 8 * MILLISECOND);
    assert_eq!(sleep_of(bench, &mut waiters[FRONT]), 64 * MILLISECOND);
    assert_eq!(sleep_of(bench, &mut waiters[FRONT]), 80 * MILLISECOND);
}

#[test]
fn a_waiter_far_back_is_woken_as_it_nears_the_front() {
    for is_served in [true, false] {
        let (_directory, bench, [table]) = members();
        let mut held = hold(&table, "a");
        let mut waiters = Vec::from_iter((0..=FRONT).map(|_| queue(&table, "a", true)));
        if is_served {
            held.leave().unwrap();
        }
        waiters[..FRONT - 1].iter_mut().for_each(|ticket| ticket.leave().unwrap());
        assert_eq!(sleep_of(bench, &mut waiters[FRONT]), Duration::ZERO);
        assert_eq!(sleep_of(bench, &mut waiters[FRONT]), 8 * MILLISECOND);
    }
}

#[test]
fn a_release_disturbs_no_waiter_that_it_does_not_admit() {
    let (_directory, bench, [first, second, third]) = members();
    let (mut held, _other) = (hold(&first, "a"), hold(&third, "b"));
    let _next = queue(&second, "a", true);
    let (mut plain, mut nested) = (queue(&second, "a", true), nest(&third, "a"));
    let mut last = queue(&second, "a", true);
    held.leave().unwrap();
    last.leave().unwrap();
    assert_eq!(sleep_of(bench, &mut plain), 8 * MILLISECOND);
    bench.clock.set(bench.clock.get() - 8_000_000);
    assert_eq!(sleep_of(bench, &mut nested), 8 * MILLISECOND);
}

#[test]
fn a_release_tells_a_waiter_that_it_may_now_pass() {
    let (_directory, bench, [owner, other, stranger]) = members();
    let (_own, mut held) = (hold(&owner, "a"), hold(&stranger, "b"));
    let (mut blocked, mut plain) = (queue(&other, "a b", true), queue(&stranger, "b", true));
    let mut passer = nest(&owner, "b");
    held.leave().unwrap();
    assert_eq!(sleep_of(bench, &mut plain), 8 * MILLISECOND);
    bench.clock.set(bench.clock.get() - 8_000_000);
    assert!(poll(&mut passer) && !poll(&mut blocked));
}

#[test]
fn a_sleep_ends_with_its_limit() {
    let (_directory, bench, [table]) = members();
    let (_held, mut waiting) = (hold(&table, "a"), queue(&table, "a", true));
    let start = bench.clock.get();
    assert!(!waiting.wait(MILLISECOND).unwrap());
    assert_eq!(bench.clock.get() - start, 1_000_000);
}

#[test]
fn the_last_look_asks_the_kernel_whether_the_holder_lives() {
    let (_directory, _, [dying, table]) = members();
    let (_held, mut waiting) = (hold(&dying, "a"), queue(&table, "a", true));
    assert!(table.seems_alive(dying.me));
    vanish(&dying);
    assert!(!poll(&mut waiting) && waiting.last_look().unwrap());
}

#[test]
fn a_deadlock_is_searched_for_after_20_ms_and_then_every_second() {
    let (_directory, bench, [first, second]) = members();
    let (_a, mut b) = (hold(&first, "a"), hold(&second, "b"));
    let mut early = nest(&first, "b");
    bench.pass(20 * MILLISECOND);
    assert!(!early.last_look().unwrap());
    let mut late = nest(&second, "a");
    bench.pass(20 * MILLISECOND - NANOSECOND);
    assert!(!late.last_look().unwrap());
    bench.pass(NANOSECOND);
    assert_eq!(late.last_look().unwrap_err().kind(), Kind::Deadlock);
    late.leave().unwrap();

    let mut late = nest(&second, "a");
    bench.pass(980 * MILLISECOND - NANOSECOND);
    assert!(!early.last_look().unwrap());
    bench.pass(NANOSECOND);
    assert_eq!(early.last_look().unwrap_err().kind(), Kind::Deadlock);
    [&mut late, &mut b].into_iter().for_each(|ticket| ticket.leave().unwrap());
    assert!(is_free(&first, "b"));
}

#[test]
fn a_waiter_outlasts_a_member_that_stopped_with_the_latch() {
    let (_directory, _, [stopped, holder, table]) = members();
    let (mut held, mut waiting) = (hold(&holder, "a"), queue(&table, "a", true));
    let latched = stopped.latch(LATCH_TIMEOUT).unwrap();
    held.leave().unwrap();
    assert!(!waiting.last_look().unwrap());
    drop(latched);
    assert!(poll(&mut waiting) || waiting.last_look().unwrap());
}

#[test]
fn a_granted_waiter_needs_no_latch_to_enter() {
    let (_directory, _, [stopped, holder, table]) = members();
    let (mut held, mut waiting) = (hold(&holder, "a"), queue(&table, "a", true));
    held.leave().unwrap();
    let _latched = stopped.latch(LATCH_TIMEOUT).unwrap();
    assert!(poll(&mut waiting));
}

#[test]
fn a_member_that_stopped_while_it_reaped_its_predecessor_is_named() {
    let (_directory, _, [stopped, table]) = members();
    stopped.map.member(stopped.me).pid.store(0, Relaxed);
    let _latched = stopped.latch(LATCH_TIMEOUT).unwrap();
    let message = table.latch(LATCH_TIMEOUT).err().unwrap().to_string();
    assert!(message.contains(&format!("pid {} has stopped", std::process::id())), "{message}");
}

#[test]
fn the_fast_path_needs_no_latch() {
    let (_directory, _, [stopped, table]) = members();
    // With no spare record yet, these go through the lists.
    for mut ticket in ["a", "b", "c", "d"].map(|text| hold(&table, text)) {
        ticket.leave().unwrap();
    }
    let _latched = stopped.latch(LATCH_TIMEOUT).unwrap();
    for mut ticket in ["a", "b", "c"].map(|text| hold(&table, text)) {
        ticket.leave().unwrap();
    }
    assert_eq!(table.spares.borrow().len(), SPARES);
    assert!(is_free(&table, "a"));
}

#[test]
fn a_member_that_detaches_gives_back_its_spare_records() {
    let (_directory, _, [leaving, table]) = members();
    assert!(is_free(&leaving, "a"));
    let spare = leaving.spares.borrow()[0];
    drop(leaving);
    assert_eq!(table.map.state(spare), state::FREE);
}

#[test]
fn a_wide_claim_leaves_other_names_on_the_fast_path() {
    let (_directory, _, [narrow, wide]) = members();
    assert!(is_free(&narrow, "b:1"));
    let _held = [hold(&narrow, "b:1"), hold(&wide, "a*")];
    assert!(narrow.map.read(&narrow.map.gate(claims("b:1")[0].hash).word) < CLOSING);
}

#[test]
fn a_release_admits_a_reader_behind_one_that_is_blocked_elsewhere() {
    for blocked in ["a*/0", "a/0 a:1", "0:1 a/0"] {
        let (_directory, _, [table]) = members();
        let (mut held, _elsewhere) = (hold(&table, "a"), hold(&table, "0:1 a:1"));
        let (mut first, mut second) = (queue(&table, blocked, true), queue(&table, "a/0", true));
        held.leave().unwrap();
        assert!(!poll(&mut first) && poll(&mut second), "behind {blocked}");
    }
}

#[test]
fn a_release_tells_a_waiter_with_several_claims_that_it_may_pass() {
    let (_directory, _, [owner, other]) = members();
    let (_own, mut held) = (hold(&owner, "a"), hold(&other, "b"));
    let (_blocked, mut passer) = (queue(&other, "a b", true), nest(&owner, "b c"));
    held.leave().unwrap();
    assert!(poll(&mut passer));
}

#[test]
fn a_release_that_wakes_the_first_waiter_lets_the_second_sleep() {
    let (_directory, bench, [table]) = members();
    let (mut held, _first) = (hold(&table, "a"), queue(&table, "a", false));
    let claims = claims("a");
    let nested = Request { nesting: Nesting::Owner, owner: 1, ..request(&claims) };
    let Ok(Entry::Queued(mut second)) = table.enter(&nested, false, 0) else { panic!("a is free") };
    held.leave().unwrap();
    assert_eq!(sleep_of(bench, &mut second), 8 * MILLISECOND);
}

#[test]
fn a_waiter_for_a_permit_is_held_up_through_every_waiter_ahead() {
    let (_directory, _, [owner, other]) = members();
    let _held = [hold(&owner, "b"), hold(&other, "a/2"), hold(&other, "a/2")];
    let _waiting = [queue(&other, "a/2 b", true), queue(&other, "a/2 c", true)];
    let claims = claims("c");
    let nested = Request { nesting: Nesting::Owner, ..request(&claims) };
    assert!(matches!(owner.enter(&nested, true, 0), Ok(Entry::Granted(_))));
}

#[test]
fn a_dead_wide_claim_that_blocks_nobody_is_looked_for_once_a_second() {
    let (_directory, _, [dying, table]) = members();
    let _held = hold(&dying, "a*");
    let wide_claims_after_a_request_at = |now| {
        let entry = table.enter(&request(&claims("b")), false, now).unwrap();
        entry.map(|mut ticket| ticket.leave().unwrap());
        table.map.wide_claims()
    };
    assert_eq!(wide_claims_after_a_request_at(5), 1);
    vanish(&dying);
    table.map.member(dying.me).seen.store(0, Relaxed);
    assert_eq!(wide_claims_after_a_request_at(1_000_000_004), 1);
    assert_eq!(wide_claims_after_a_request_at(1_000_000_005), 0);
}

#[test]
fn only_the_living_fill_a_queue() {
    let (_directory, bench, [holder, dying, table]) = members();
    let (_held, _waiting) = (hold(&holder, "a"), queue(&dying, "a", true));
    let claims = [Claim { max_waiters: Some(1), ..claims("a").remove(0) }];
    let refusal = table.enter(&request(&claims), true, 0).err();
    assert_eq!(refusal.map(|error| error.kind()), Some(Kind::QueueFull));
    vanish(&dying);
    bench.pass(4 * MILLISECOND);
    assert!(matches!(table.enter(&request(&claims), true, 0), Ok(Entry::Queued(_))));
}

#[test]
fn only_the_holds_of_the_dead_count_as_recoveries() {
    let (_directory, settings) = settings();
    let [dying, table] = [(); 2].map(|()| Table::attach(&settings).unwrap());
    let _others = hold(&table, "awaited");
    let (_listed, _waiting) = (hold(&dying, "listed"), queue(&dying, "awaited", true));
    let mut abandoned = hold(&dying, "abandoned");
    assert!(is_free(&dying, "released other"));
    let _fast = hold(&dying, "fast");
    assert!(is_free(&dying, "released"));
    let latched = table.latch(LATCH_TIMEOUT).unwrap();
    abandoned.leave().unwrap();
    vanish(&dying);
    latched.sweep();

    baton_core::configure(settings.clone());
    baton_core::end_request();
    let mut counted = Vec::from_iter(
        baton_core::monitor::statistics().unwrap().into_iter().map(|row| row.pattern),
    );
    counted.sort();
    assert_eq!(counted, [&b"fast"[..], b"listed"]);
}

#[test]
fn in_a_settled_queue_only_the_first_two_look_often_and_the_rest_by_their_place() {
    let (_directory, bench, [table]) = members();
    let mut held = hold(&table, "a");
    let mut waiters = Vec::from_iter((0..=2 * FRONT).map(|_| queue(&table, "a", true)));
    bench.pass(100 * MILLISECOND);
    for (place, milliseconds) in [(1, 8), (2 * FRONT, 320), (2, 80)] {
        assert!(!poll(&mut waiters[place]));
        assert_eq!(sleep_of(bench, &mut waiters[place]), milliseconds * MILLISECOND);
    }
    held.leave().unwrap();
    assert_eq!(sleep_of(bench, &mut waiters[2]), Duration::ZERO);
    assert_eq!(sleep_of(bench, &mut waiters[2]), 8 * MILLISECOND);
}

#[test]
fn a_waiter_behind_a_wide_one_looks_often_once_that_holds() {
    let (_directory, bench, [table]) = members();
    let (mut held, _wide) = (hold(&table, "a:1"), queue(&table, "a*", true));
    let mut narrow = queue(&table, "a:2", true);
    bench.pass(100 * MILLISECOND);
    assert!(!poll(&mut narrow));
    assert_eq!(sleep_of(bench, &mut narrow), 80 * MILLISECOND);
    held.leave().unwrap();
    assert_eq!(sleep_of(bench, &mut narrow), Duration::ZERO);
    assert_eq!(sleep_of(bench, &mut narrow), 8 * MILLISECOND);
}

fn large_table<const N: usize>() -> (TempDir, &'static Bench, [Rc<Table>; N]) {
    let (directory, settings) = settings();
    let settings = Settings { table_size: 6 << 20, ..settings };
    (directory, Bench::install(), [(); N].map(|()| Table::attach(&settings).unwrap()))
}

fn hold_many(table: &Rc<Table>, count: usize) -> Vec<Ticket> {
    Vec::from_iter((0..count).map(|number| hold(table, &format!("many:{number}"))))
}

#[test]
fn in_a_large_table_a_waiter_far_back_takes_the_latch_only_once_somebody_ahead_has_died() {
    let (_directory, bench, [doomed, last, other]) = large_table();
    let _many = hold_many(&other, 1100);
    let ahead = [hold(&doomed, "a"), queue(&doomed, "a", true), queue(&doomed, "a", true)];
    let mut waiter = queue(&last, "a", true);
    bench.pass(100 * MILLISECOND);
    assert!(!poll(&mut waiter));
    let latched = other.latch(LATCH_TIMEOUT).unwrap();
    assert_eq!(sleep_of(bench, &mut waiter), 80 * MILLISECOND);
    drop((latched, ahead));
    vanish(&doomed);
    assert!(waiter.wait(Duration::MAX).unwrap());
}

#[test]
fn in_a_large_table_a_waiter_far_back_looks_once_the_lock_has_gone_to_the_dead() {
    let (_directory, bench, [doomed, last, other]) = large_table();
    let _many = hold_many(&other, 2000);
    let mut ahead = [hold(&other, "a"), queue(&other, "a", true), queue(&other, "a", true)];
    let dead = [(); 3].map(|()| queue(&doomed, "a", true));
    let mut waiter = queue(&last, "a", true);
    bench.pass(100 * MILLISECOND);
    assert!(!poll(&mut waiter));
    drop(dead);
    vanish(&doomed);
    ahead.iter_mut().for_each(|ticket| ticket.leave().unwrap());
    assert!(waiter.wait(Duration::MAX).unwrap());
}

#[test]
fn in_a_large_table_a_nested_waiter_passes_at_its_next_look() {
    let (_directory, bench, [passer, blocked, other]) = large_table();
    let _many = hold_many(&other, 2000);
    let _held = [hold(&passer, "a"), hold(&other, "c"), queue(&blocked, "b c", true)];
    let mut waiter = nest(&passer, "b");
    bench.pass(100 * MILLISECOND);
    assert!(!poll(&mut waiter));
    let _closes_the_cycle = nest(&other, "a");
    assert!(waiter.wait(Duration::MAX).unwrap());
}

#[test]
fn a_waiter_that_is_woken_while_the_latch_is_stalled_looks_again_at_once() {
    let (_directory, bench, [holder, sleeper]) = members();
    let (mut held, mut waiter) = (hold(&holder, "a"), queue(&sleeper, "a", false));
    held.leave().unwrap();
    let latched = holder.latch(LATCH_TIMEOUT).unwrap();
    let start = bench.clock.get();
    assert!(!poll(&mut waiter));
    bench.clock.set(start);
    drop(latched);
    assert!(poll(&mut waiter));
}

#[test]
fn a_dead_holder_of_one_among_many_permits_is_found() {
    let (_directory, _, [doomed, last, one, other]) = large_table();
    let _held = Vec::from_iter((0..99).map(|at| hold([&one, &other][at % 2], "a/100")));
    let (held, mut waiter) = (hold(&doomed, "a/100"), queue(&last, "a/100", true));
    drop(held);
    vanish(&doomed);
    assert!((0..26).any(|_| waiter.wait(Duration::MAX).unwrap()));
}

#[test]
fn a_wide_claim_does_not_search_the_records_that_were_once_in_use() {
    for end in ["in order", "in reverse", "by death"] {
        let (_directory, bench, [many, bystander, wide]) = large_table();
        let mut tickets = hold_many(&many, 1000);
        assert!(is_free(&bystander, "b"));
        if end == "in reverse" {
            tickets.reverse();
        }
        tickets.into_iter().filter(|_| end != "by death").for_each(|mut it| it.leave().unwrap());
        if end == "by death" {
            vanish(&many);
        }
        bench.pass(10 * MILLISECOND);
        wide.latch(LATCH_TIMEOUT).unwrap().compact();
        bystander.free_high_spares();
        assert!(is_free(&wide, "a*"));
        assert!(wide.map.ids().count() < 10, "{end}: {:?}", wide.map.ids());
    }
}
