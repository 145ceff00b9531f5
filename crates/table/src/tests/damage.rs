//! Particular kinds of damage, and what each member is told. `fuzz.rs` tries random ones.

use std::os::unix::fs::FileExt;

use super::super::layout::CLOSED;
use super::bench::Bench;
use super::*;

/// A hold that is in no list.
fn hold_fast(table: &Rc<Table>, text: &str) -> Ticket {
    assert!(is_free(table, text));
    hold(table, text)
}

#[test]
fn damage_that_one_member_finds_stops_all_until_the_table_is_deleted() {
    let (_directory, settings) = settings();
    let [first, second, third] = [(); 3].map(|()| Table::attach(&settings).unwrap());
    hold(&third, "b").leave().unwrap();
    let (mut held, mut waiting) = (hold(&first, "a"), queue(&second, "a", true));
    first.map.gate(claims("a")[0].hash).word.0.store(0, Relaxed);

    assert_eq!(held.leave().unwrap_err().kind(), Kind::Lost);
    assert_damaged(try_once(&third, "b"));
    assert_damaged(waiting.last_look());
    assert_damaged(survey(&settings.table, None));
    assert_damaged(Table::attach(&settings));
    std::fs::remove_file(&settings.table).unwrap();
    assert!(is_free(&Table::attach(&settings).unwrap(), "a"));
}

#[test]
fn a_holder_whose_gate_was_put_back_is_told_that_it_lost_the_lock() {
    let (_directory, settings) = settings();
    let table = Table::attach(&settings).unwrap();
    let (mut listed, mut held) = (hold(&table, "b"), hold_fast(&table, "a"));
    assert!(held.check(true).is_ok() && listed.check(true).is_ok());
    table.map.write(&table.map.gate(claims("a")[0].hash).word, 0);
    assert_eq!(held.check(true).unwrap_err().kind(), Kind::Lost);
    assert_eq!(held.leave().unwrap_err().kind(), Kind::Lost);
}

#[test]
fn no_change_to_one_bit_of_a_fast_hold_admits_another() {
    let (_directory, settings) = settings();
    let holder = Table::attach(&settings).unwrap();
    let (_held, map, file) = (hold_fast(&holder, "a:1"), &holder.map, open(&settings.table));
    let gate = map.gate(claims("a:1")[0].hash);
    let id = map.read(&gate.word);
    let parts = [
        (map.offset_of(gate), 16),
        (map.offset_of(map.record(id)), 128),
        (map.offset_of(&map.details(id).name), 16),
        (map.offset_of(map.member(holder.me)), 16),
        (64, 8),
        (128, 48),
    ];
    let (whole, mut rng) = (std::fs::read(&settings.table).unwrap(), fastrand::Rng::with_seed(0));
    for at in parts.into_iter().flat_map(|(start, length)| start..start + length) {
        let bits = if is_thorough() { (0..8).collect() } else { vec![rng.u8(..8)] };
        for (bit, text) in bits.into_iter().flat_map(|bit| [(bit, "a:1/0"), (bit, "a*/0")]) {
            file.write_all_at(&[whole[at as usize] ^ 1 << bit], at).unwrap();
            let entry = Table::attach(&settings).and_then(|table| try_once(&table, text));
            assert!(!matches!(entry, Ok(Entry::Granted(_))), "{text} after bit {bit} of byte {at}");
            file.write_all_at(&whole, 0).unwrap();
        }
    }
}

/// `other` keeps `owner` from `b`: by holding it, which is a deadlock, or by waiting ahead.
#[test]
fn no_spoilt_word_hides_that_a_wait_is_for_the_own_hold() {
    let bench = Bench::install();
    let ask = |table: &Rc<Table>, text| {
        let claims = claims(text);
        let request = Request { owner: 7, nesting: Nesting::Owner, ..request(&claims) };
        table.enter(&request, true, 0).map(|entry| match entry {
            Entry::Granted(ticket) | Entry::Queued(ticket) => ticket,
            Entry::Busy => unreachable!(),
        })
    };
    let first_record = layout::FIXED_SIZE as u64 + 128;
    for at in (128..176).chain(first_record..first_record + 3 * 128).step_by(8) {
        for (texts, byte) in [(&["b", "a"][..], 0), (&["a b"], 0), (&["a b"], 0xff)] {
            let (_directory, settings) = settings();
            let [owner, other] = [(); 2].map(|()| Table::attach(&settings).unwrap());
            let _held = ask(&owner, "a");
            let _others = Vec::from_iter(texts.iter().map(|text| ask(&other, text)));
            open(&settings.table).write_all_at(&[byte; 8], at).unwrap();
            let Ok(mut asking) = ask(&owner, "b") else { continue };
            bench.pass(20 * MILLISECOND);
            let ends = (0..2).any(|_| asking.last_look().unwrap_or(true));
            assert!(ends, "{texts:?}, with {byte} at {at}");
        }
    }
}

#[test]
fn a_member_does_not_join_a_table_that_another_may_be_setting_up() {
    let (_directory, settings) = settings();
    drop(Table::attach(&settings).unwrap());
    let file = open(&settings.table);
    Bench::install().interrupt(0, move || file.write_all_at(&[0; 4], 16).unwrap());
    assert_damaged(Table::attach(&settings));
}

/// These have valid seals, as words from an earlier state of the table would.
#[test]
fn damage_that_the_next_request_meets_is_refused() {
    /// Takes the table, the holder of `a:1` and a spare record.
    type Spoil = fn(&Mapping, Id, Id);
    let cases: [(&str, Spoil); 7] = [
        ("a:1", |map, held, _| map.details(held).name.store(b"a:2")),
        ("a*", |map, held, _| map.details(held).name.store(b"b:1")),
        ("a:1", |map, held, _| map.write(&map.record(held).state, state::WAITING)),
        ("a:1", |map, held, _| map.write(&map.gate_of(held).word, held)),
        ("a:1", |map, held, spare| map.write(&map.record(held).next, spare)),
        ("b c", |map, _, spare| map.write(&map.record(spare).member, NOBODY)),
        ("b", |map, held, _| map.write(&map.gate(claims("b")[0].hash).word, CLOSED | held)),
    ];
    for (at, (text, spoil)) in cases.into_iter().enumerate() {
        let (_directory, settings) = settings();
        let [holder, table] = [(); 2].map(|()| Table::attach(&settings).unwrap());
        let _held = hold(&holder, "a:1");
        assert!(is_free(&table, "z"));
        let held = table.map.first(&table.map.gate(claims("a:1")[0].hash).word);
        spoil(&table.map, held, table.spares.borrow()[0]);
        let error = try_once(&table, text).err();
        assert!(error.is_some_and(|it| it.to_string().contains("damaged")), "case {at}");
    }
}

#[test]
fn damage_that_wipes_the_latch_admits_nobody_beside_its_holder() {
    let (_directory, settings) = settings();
    let [inside, table] = [(); 2].map(|()| Table::attach(&settings).unwrap());
    let latched = inside.latch(LATCH_TIMEOUT).unwrap();
    latched.fields().latch.0.store(0, Relaxed);
    assert_damaged(table.latch(LATCH_TIMEOUT));
}

#[test]
fn damage_that_an_overtaker_meets_stops_it() {
    let (_directory, settings) = settings();
    Bench::install();
    let [runner, sleeper] = [(); 2].map(|()| Table::attach(&settings).unwrap());
    let (mut held, _waiting) = (hold(&runner, "a"), queue(&sleeper, "a", false));
    held.leave().unwrap();
    let waiter = runner.map.first(&runner.map.gate(claims("a")[0].hash).waiters);
    runner.map.record(waiter).flags.0.store(0, Relaxed);
    assert_damaged(try_once(&runner, "a"));
}

#[test]
fn damage_that_raises_the_last_fence_is_not_handed_out() {
    let (_directory, settings) = settings();
    let table = Table::attach(&settings).unwrap();
    let [mut first, mut second, mut third] = ["a", "b", "c"].map(|text| hold(&table, text));
    let (fence, last) = (first.fence().unwrap(), &table.map.header().last_fence);
    assert!(second.fence().unwrap() > fence);
    last.store(fence ^ 1 << 60, Relaxed);
    assert_damaged(third.fence());
}

#[test]
fn a_table_of_another_version_is_refused_with_advice() {
    let (_directory, settings) = settings();
    drop(Table::attach(&settings).unwrap());
    open(&settings.table).write_all_at(&7u32.to_le_bytes(), 8).unwrap();
    for error in [Table::attach(&settings).err(), survey(&settings.table, None).err()] {
        let message = error.unwrap().to_string();
        assert!(message.contains("it has format 7") && message.contains("Upgrade"), "{message}");
    }
}
