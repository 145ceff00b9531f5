//! Tables and statistics files with random damage.
//!
//! Each case runs in a child, so that a crash or a hang is reported with its seed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use baton_core::{Limits, Lock, Thread, acquire, configure};
use fastrand::Rng;
use model::{Asking, Model};

use super::super::layout::{CLOSED, FIXED_SIZE, HEADER_SIZE};
use super::bench::Bench;
use super::child::{Child, limit_cpu};
use super::scenarios::Act;
use super::stage::{Actor, GRANTED};
use super::*;

const HARMLESS: u64 = 0;
const REFUSED: u64 = 1;

const REQUESTS: [&str; 12] =
    ["a", "a", "a/0", "a:1", "b/0", "b/0", "b", "c/2", "c/2", "c/2", "a d", "a*"];

/// Offsets in the file of the 32-bit halves of every word in use.
fn targets(map: &Mapping) -> Vec<u64> {
    let mut parts = vec![(0, 24), (64, 8), (128, 48), (192, 24)];
    parts.extend((0..8).map(|slot| (map.offset_of(map.member(slot)), 48)));
    for id in map.ids() {
        let details = map.details(id);
        parts.extend([(map.offset_of(map.record(id)), 128), (map.offset_of(details), 16)]);
        parts.extend([(map.offset_of(&details.name), 16), (map.offset_of(map.gate_of(id)), 16)]);
    }
    parts.into_iter().flat_map(|(start, length)| (start..start + length).step_by(4)).collect()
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

/// Copies whole words from elsewhere: from nearby, from other pages, or from other words in use.
fn splice(file: &File, offset: u64, targets: &[u64], rng: &mut Rng) {
    let sources = [offset + 8 * rng.u64(1..64), offset + 4096 * rng.u64(1..4), any(targets, rng)];
    let mut bytes = vec![0; 8 << rng.u8(..10)];
    file.read_exact_at(&mut bytes, rng.choice(sources).unwrap() & !7).unwrap();
    file.write_all_at(&bytes, offset & !7).unwrap();
}

/// Cuts the file short, and sometimes lets it grow back as zeros.
fn truncate(file: &File, offset: u64, rng: &mut Rng) {
    let length = file.metadata().unwrap().len();
    file.set_len([0, offset, rng.u64(..length)][rng.usize(..3)]).unwrap();
    if rng.bool() {
        file.set_len(length).unwrap();
    }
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
        let text = REQUESTS[id];
        let act = match (self.actors[thread].tickets.contains_key(text), rng.u8(..30)) {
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
        self.play(thread, id, act);
        assert!(!is_filling || self.outcome == HARMLESS, "{act:?} failed before any damage");
    }

    /// `act` is about `REQUESTS[id]`, if about any.
    fn play(&mut self, thread: usize, id: usize, act: Act) {
        let (text, actor) = (REQUESTS[id], &mut self.actors[thread]);
        let played = actor.play(act, self.settings, self.bench);
        if played.is_err() && matches!(act, Act::Look(_)) {
            let _ = actor.play(Act::Leave(text), self.settings, self.bench);
        }
        let has = |id: usize| actor.tickets.contains_key(REQUESTS[id]);
        self.holders.0.retain(|it| it.thread != thread || has(it.id / 4));
        let id = id * 4 + thread;
        match played {
            Ok(GRANTED) if self.holders.0.iter().all(|it| it.id != id) => {
                let (claims, nesting) = (claims(text), Nesting::None);
                let asking = Asking { id, thread, owner: 0, nesting, claims, held: true };
                assert!(
                    self.holders.blockers(&asking, &|_| false).is_empty(),
                    "a second holder of {text}"
                );
                self.holders.0.push(asking);
            }
            Ok(_) => {}
            Err(_) => self.outcome = REFUSED,
        }
    }

    /// Each releases whatever it gets, so every wait must end, in a grant or in an error.
    fn drain(&mut self) {
        for _ in 0..=4 * REQUESTS.len() {
            self.bench.pass(25 * MILLISECOND);
            for (thread, (id, text)) in
                (0..4).flat_map(|it| std::iter::repeat(it).zip(REQUESTS.into_iter().enumerate()))
            {
                if self.actors[thread].tickets.contains_key(text) {
                    self.play(thread, id, Act::Look(text));
                }
                if self.holders.0.iter().any(|it| it.id == id * 4 + thread) {
                    self.play(thread, id, Act::Leave(text));
                }
            }
        }
        assert!(self.actors.iter().all(|it| it.tickets.is_empty()), "a wait does not end");
    }
}

/// `harm` gets the file and the offsets of its words in use. It comes between acts or within one.
fn use_damaged_table(settings: &Settings, rng: &mut Rng, harm: fn(&File, &[u64], &mut Rng)) -> u64 {
    let (bench, (actors, holders)) = (Bench::install(), Default::default());
    let mut users = Users { settings, bench, actors, holders, outcome: HARMLESS };
    (0..rng.u8(4..30)).for_each(|_| users.act(rng, true));
    let targets = targets(&Table::attach(settings).unwrap().map);
    let (file, mut own_rng) = (open(&settings.table), rng.fork());
    let accesses = if rng.bool() { 0 } else { rng.u64(..1500) };
    bench.interrupt(accesses, move || harm(&file, &targets, &mut own_rng));
    (0..60).for_each(|_| users.act(rng, false));
    users.drain();
    // Last, as it reads every record and would find the damage for the others.
    if survey(&settings.table, None).is_err() { REFUSED } else { users.outcome }
}

/// Runs `case` for each seed. None may crash, hang or panic.
fn fuzz(slice: u64, case: impl Fn(&Settings, &mut Rng) -> u64) {
    let (first, cases, mut refused) = (setting("BATON_SEED", 0), setting("BATON_CASES", slice), 0);
    for seed in first..first + cases {
        let (_directory, settings) = settings();
        let outcome = Child::run(|| {
            limit_cpu(5);
            case(&settings, &mut Rng::with_seed(seed))
        });
        refused += outcome
            .unwrap_or_else(|error| panic!("{error}. Replay with BATON_SEED={seed} BATON_CASES=1"));
    }
    assert!(refused > 0 || cases < slice, "nothing was damaged");
    println!("{} cases went on, {refused} were refused", cases - refused);
}

fn fuzz_in_use(harm: fn(&File, &[u64], &mut Rng)) {
    fuzz(120, |settings, rng| use_damaged_table(settings, rng, harm));
}

fn any(targets: &[u64], rng: &mut Rng) -> u64 {
    *rng.choice(targets).unwrap()
}

#[test]
fn one_spoilt_word_admits_no_second_holder() {
    fuzz_in_use(|file, targets, rng| spoil_word(file, any(targets, rng), rng));
}

#[test]
fn many_spoilt_words_admit_no_second_holder() {
    fuzz_in_use(|file, targets, rng| {
        (0..rng.u8(2..50)).for_each(|_| spoil_word(file, any(targets, rng), rng));
    });
}

#[test]
fn a_run_of_other_bytes_admits_no_second_holder() {
    fuzz_in_use(|file, targets, rng| spoil_run(file, any(targets, rng), rng));
}

#[test]
fn misplaced_words_admit_no_second_holder() {
    fuzz_in_use(|file, targets, rng| splice(file, any(targets, rng), targets, rng));
}

#[test]
fn truncation_admits_no_second_holder() {
    fuzz_in_use(|file, targets, rng| truncate(file, any(targets, rng), rng));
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
        let rows = baton_core::monitor::statistics().inspect(|rows| {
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
    fuzz(60, case);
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
    fuzz(60, case);
}
