//! Tables and statistics files with content that Baton did not write.
//!
//! Each case runs in a child, so that a crash or a hang is reported with its seed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use fastrand::Rng;

use super::super::layout::{FIXED_SIZE, HEADER_SIZE};
use super::bench::Bench;
use super::child::{Child, limit_cpu};
use super::invariants::used_gates;
use super::scenarios::Act;
use super::stage::{Actor, GRANTED};
use super::*;
use crate::model::{Asking, Model};
use crate::{Limits, Lock, Thread, acquire, configure};

const HARMLESS: u64 = 0;
const REFUSED: u64 = 1;
const SECOND_HOLDER: u64 = 2;

const REQUESTS: [&str; 12] =
    ["a", "a", "a/0", "a:1", "b/0", "b/0", "b", "c/2", "c/2", "c/2", "a d", "a*"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Harm {
    /// One word that is checked before a grant relies on it, or that no grant relies on.
    Checked,
    /// One word that nothing else in the table can contradict.
    Trusted,
    /// Up to 50 words of any kind, or a run of bytes.
    Havoc,
}

/// Offsets in the file of the 32-bit words in use, that are `Checked` and that are `Trusted`.
fn targets(map: &Mapping) -> [Vec<u64>; 2] {
    fn at<T>(map: &Mapping, part: &T) -> u64 {
        (std::ptr::from_ref(part).addr() - std::ptr::from_ref(map.header()).addr()) as u64
    }
    // These offsets are those of `docs/table.md`.
    let mut checked = vec![0, 8, 12, 16, 128, 132, 136, 144, 148, 192, 196, 200];
    let mut trusted = vec![64, 140];
    for member in (0..4).map(|slot| at(map, map.member(slot))) {
        checked.extend([4, 8, 16].map(|field| member + field));
        trusted.push(member);
    }
    for id in map.ids() {
        let (record, details) = (at(map, map.record(id)), at(map, map.details(id)));
        checked.extend([16, 20, 16, 20, 40, 48, 52, 56, 60, 64, 72].map(|field| record + field));
        checked.extend([details, details + 8]);
        trusted.extend([0, 4, 8, 12, 24, 28].map(|field| record + field));
        let is_fast = map.gate_of(id).word.load(Relaxed) == id;
        let identity = [record + 32, record + 36, details + 248, details + 256];
        if is_fast { &mut trusted } else { &mut checked }.extend(identity);
    }
    for gate in used_gates(map).into_iter().map(|index| &map.gates()[index]) {
        checked.push(at(map, &gate.waiters));
        trusted.push(at(map, &gate.holders));
        let is_closed = gate.word.load(Relaxed) == CLOSED;
        if is_closed { &mut checked } else { &mut trusted }.push(at(map, &gate.word));
    }
    [checked, trusted]
}

/// Writes a value that is likely to mean something, or one with a bit flipped, or any.
fn spoil_word(file: &File, offset: u64, rng: &mut Rng) {
    let mut old = [0; 4];
    file.read_exact_at(&mut old, offset).unwrap();
    let value = match rng.u8(..8) {
        0 => 0,
        1..4 => rng.u32(..20),
        4 => CLOSED | rng.u32(..20),
        5 => u32::from_le_bytes(old) ^ 1 << rng.u8(..32),
        6 => u32::MAX,
        _ => rng.u32(..),
    };
    file.write_all_at(&value.to_le_bytes(), offset).unwrap();
}

fn spoil_run(file: &File, offset: u64, rng: &mut Rng) {
    let mut bytes = vec![[0, 0xff][rng.usize(..2)]; 1 << rng.u8(..14)];
    if rng.bool() {
        rng.fill(&mut bytes);
    }
    file.write_all_at(&bytes, offset).unwrap();
}

fn open(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

/// Four members, and who of them was told that it holds what.
struct Users<'a> {
    settings: &'a Settings,
    bench: &'static Bench,
    actors: [Actor; 4],
    holders: Model,
    outcome: u64,
}

impl Users<'_> {
    fn act(&mut self, rng: &mut Rng, is_filling: bool) {
        let (thread, id) = (rng.usize(..4), rng.usize(..REQUESTS.len()));
        // One id for each text.
        let id = REQUESTS.iter().position(|&text| text == REQUESTS[id]).unwrap();
        let (text, actor) = (REQUESTS[id], &mut self.actors[thread]);
        let act = match (actor.tickets.contains_key(text), rng.u8(..30)) {
            (_, 0) => Act::Vanish,
            (_, 1) if !is_filling => Act::VanishLatched,
            (_, 2) => Act::Sweep,
            (_, 3) => Act::Inspect(text),
            (_, 4..7) => Act::Pause(25),
            (true, 7..18) => Act::Look(text),
            (true, _) => Act::Leave(text),
            (false, 7..12) => Act::Try(text),
            (false, 12..18) => Act::Rush(text),
            (false, 18..22) => Act::Nest(text),
            (false, _) => Act::Ask(text),
        };
        let played = actor.play(act, self.settings, self.bench);
        assert!(!is_filling || played.is_ok(), "{played:?} before any damage");
        let has = |id: usize| actor.tickets.contains_key(REQUESTS[id]);
        self.holders.0.retain(|it| it.thread != thread || has(it.id / 4));
        let id = id * 4 + thread;
        match played {
            Ok(GRANTED) if self.holders.0.iter().all(|it| it.id != id) => {
                let (claims, nesting) = (claims(text), Nesting::None);
                let asking = Asking { id, thread, owner: 0, nesting, claims, held: true };
                if !self.holders.blockers(&asking, &|_| false).is_empty() {
                    self.outcome = SECOND_HOLDER;
                }
                self.holders.0.push(asking);
            }
            Ok(_) => {}
            Err(_) => self.outcome = self.outcome.max(REFUSED),
        }
    }
}

fn use_damaged_table(settings: &Settings, harm: Harm, rng: &mut Rng) -> u64 {
    let (bench, (actors, holders)) = (Bench::install(), Default::default());
    let mut users = Users { settings, bench, actors, holders, outcome: HARMLESS };
    (0..rng.u8(4..30)).for_each(|_| users.act(rng, true));
    let (file, [checked, trusted]) =
        (open(&settings.table), targets(&Table::attach(settings).unwrap().map));
    let any = |rng: &mut Rng| match harm {
        Harm::Checked => *rng.choice(&checked).unwrap(),
        Harm::Havoc if rng.bool() => *rng.choice(&checked).unwrap(),
        _ => *rng.choice(&trusted).unwrap(),
    };
    match harm {
        Harm::Havoc if rng.bool() => spoil_run(&file, any(rng), rng),
        Harm::Havoc => (0..rng.u8(2..50)).for_each(|_| spoil_word(&file, any(rng), rng)),
        _ => spoil_word(&file, any(rng), rng),
    }
    for _ in 0..4 {
        if survey(&settings.table, None).is_err() {
            users.outcome = users.outcome.max(REFUSED);
        }
        (0..15).for_each(|_| users.act(rng, false));
    }
    users.outcome
}

/// Runs `case` for each seed, and counts its outcomes.
fn fuzz(slice: u64, case: impl Fn(&Settings, &mut Rng) -> u64, may_admit_two: bool) -> [u64; 3] {
    let (first, mut counts) = (setting("BATON_SEED", 0), [0; 3]);
    for seed in first..first + setting("BATON_CASES", slice) {
        let (_directory, settings) = settings();
        let outcome = Child::run(|| {
            limit_cpu(5);
            case(&settings, &mut Rng::with_seed(seed))
        });
        match outcome {
            Ok(outcome) if may_admit_two || outcome != SECOND_HOLDER => {
                counts[outcome as usize] += 1
            }
            _ => panic!("{outcome:?}. Replay with BATON_SEED={seed} BATON_CASES=1"),
        }
    }
    let [harmless, refused, two] = counts;
    println!("{harmless} cases went on, {refused} were refused, {two} had a second holder");
    counts
}

#[test]
fn damage_to_a_checked_word_never_admits_a_second_holder() {
    let counts = fuzz(150, |settings, rng| use_damaged_table(settings, Harm::Checked, rng), false);
    assert_eq!(counts[SECOND_HOLDER as usize], 0);
}

#[test]
fn damage_to_a_trusted_word_causes_no_crash_or_hang() {
    let counts = fuzz(150, |settings, rng| use_damaged_table(settings, Harm::Trusted, rng), true);
    assert_ne!(counts, [0; 3]);
}

#[test]
fn damage_to_many_words_causes_no_crash_or_hang() {
    let counts = fuzz(150, |settings, rng| use_damaged_table(settings, Harm::Havoc, rng), true);
    assert_ne!(counts, [0; 3]);
}

/// Damages a file that an earlier process left: its fingerprint, its length or its content.
fn spoil_unused(path: &Path, content: u64, rng: &mut Rng) {
    let file = open(path);
    let length = file.metadata().unwrap().len();
    match rng.u8(..6) {
        0 => spoil_word(&file, 4 * rng.u64(..5), rng),
        1 => file.set_len([rng.u64(..40), rng.u64(..2 * length)][rng.usize(..2)]).unwrap(),
        2 => (0..200).for_each(|_| spoil_run(&file, rng.u64(20..length - 8192), rng)),
        _ => spoil_run(&file, content + rng.u64(..512), rng),
    }
}

/// Takes a lock and reads the statistics, as a new process would.
fn visit(settings: &Settings) -> [bool; 2] {
    let visitor = || {
        configure(settings.clone());
        let lock = |name: &str| Lock::local(name.as_bytes(), false, Limits::default());
        let took = ["a", "b:1", "c"].into_iter().all(|name| {
            acquire(&lock(name), Some(Duration::ZERO), &Thread).is_ok_and(|it| it.release().is_ok())
        });
        let rows = crate::monitor::statistics().inspect(|rows| {
            for row in rows {
                assert!(row.wait.quantile(0.99) >= 0.0 && row.since(row).hold.count() == 0);
            }
        });
        [took, survey(&settings.table, None).is_ok() && rows.is_ok()]
    };
    std::thread::scope(|scope| scope.spawn(visitor).join().unwrap())
}

#[test]
fn a_damaged_table_that_nobody_uses_works_or_is_refused() {
    let case = |settings: &Settings, rng: &mut Rng| {
        assert_eq!(visit(settings), [true; 2]);
        let content = [20, HEADER_SIZE, FIXED_SIZE][rng.usize(..3)];
        spoil_unused(&settings.table, content as u64, rng);
        u64::from(visit(settings) != [true; 2])
    };
    assert_ne!(fuzz(60, case, false), [0; 3]);
}

#[test]
fn damaged_statistics_never_keep_a_lock_from_working() {
    let case = |settings: &Settings, rng: &mut Rng| {
        assert_eq!(visit(settings), [true; 2]);
        spoil_unused(&settings.table.with_extension("stats"), 4096, rng);
        let [took, read] = visit(settings);
        assert!(took);
        u64::from(!read)
    };
    assert_ne!(fuzz(60, case, false), [0; 3]);
}

#[test]
fn damage_that_one_member_finds_stops_all_until_the_table_is_deleted() {
    let (_directory, settings) = settings();
    let [first, second, third] = [(); 3].map(|()| Table::attach(&settings).unwrap());
    hold(&third, "b").leave().unwrap();
    let (mut held, mut waiting) = (hold(&first, "a"), queue(&second, "a", true));
    first.map.gate(claims("a")[0].hash).holders.store(u32::MAX, Relaxed);

    assert_eq!(held.leave().unwrap_err().kind(), Kind::Lost);
    let refusal = third.enter(&request(&claims("b")), false, 0).err();
    for error in [waiting.last_look().err(), refusal, survey(&settings.table, None).err()] {
        assert!(error.unwrap().to_string().contains("damaged. Delete it"));
    }
    std::fs::remove_file(&settings.table).unwrap();
    assert!(is_free(&Table::attach(&settings).unwrap(), "a"));
}

#[test]
fn a_holder_whose_gate_was_wiped_is_told_that_it_lost_the_lock() {
    let (_directory, settings) = settings();
    let table = Table::attach(&settings).unwrap();
    hold(&table, "a").leave().unwrap();
    let mut held = hold(&table, "a");
    table.map.gate(claims("a")[0].hash).word.store(0, Relaxed);
    assert_eq!(held.leave().unwrap_err().kind(), Kind::Lost);
}

#[test]
fn damage_that_the_next_request_meets_is_refused() {
    /// Takes the table, the holder of `a:1` and a spare record.
    type Spoil = fn(&Mapping, Id, Id);
    let cases: [(&str, Spoil); 7] = [
        ("a:1", |map, held, _| map.details(held).name.store(b"a:2")),
        ("a*", |map, held, _| map.details(held).name.store(b"b:1")),
        ("a:1", |map, held, _| map.record(held).state.store(state::WAITING, Relaxed)),
        ("a:1", |map, held, _| map.gate_of(held).word.store(0, Relaxed)),
        ("a:1", |map, held, spare| map.record(held).next.store(spare, Relaxed)),
        ("b c", |map, _, spare| map.record(spare).member.store(NOBODY, Relaxed)),
        ("b", |map, held, _| {
            let gate = map.gate(claims("b")[0].hash);
            gate.word.store(CLOSED, Relaxed);
            gate.holders.store(held, Relaxed);
        }),
    ];
    for (at, (text, spoil)) in cases.into_iter().enumerate() {
        let (_directory, settings) = settings();
        let [holder, table] = [(); 2].map(|()| Table::attach(&settings).unwrap());
        let _held = hold(&holder, "a:1");
        assert!(is_free(&table, "z"));
        let held = table.map.gate(claims("a:1")[0].hash).holders.load(Relaxed);
        spoil(&table.map, held, table.spares.borrow()[0]);
        let error = table.enter(&request(&claims(text)), false, 0).err();
        assert!(error.is_some_and(|it| it.to_string().contains("damaged")), "case {at}");
    }
}

#[test]
fn a_table_of_another_version_is_refused_with_advice() {
    let (_directory, settings) = settings();
    drop(Table::attach(&settings).unwrap());
    open(&settings.table).write_all_at(&2u32.to_le_bytes(), 8).unwrap();
    for error in [Table::attach(&settings).err(), survey(&settings.table, None).err()] {
        let message = error.unwrap().to_string();
        assert!(message.contains("it has format 2") && message.contains("Upgrade"), "{message}");
    }
}
