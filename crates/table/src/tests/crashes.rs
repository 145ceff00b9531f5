//! A process is killed at each of its changes to the table, and another while it repairs.

use fastrand::Rng;

use super::bench::Bench;
use super::scenarios::{self, Act, VICTIM};
use super::stage::Stage;
use super::*;

/// Whoever joins next has to repair.
const REPAIRER: &[(usize, Act)] = &[(VICTIM, Act::Sweep)];

/// Says where a failure happened.
struct Point<'a>(&'a str, &'a [u64]);

impl Drop for Point<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let seed = setting("BATON_SEED", 0);
            eprintln!("In {:?}, killed at changes {:?}, with BATON_SEED={seed}", self.0, self.1);
        }
    }
}

/// Kills the victim at `fuses[0]`, and a repairer at each further one. Returns false, having
/// checked the recovery all the same, if the last of them got to its end.
fn crash(bench: &'static Bench, name: &str, script: &[(usize, Act)], fuses: &[u64]) -> bool {
    let (_point, mut stage) = (Point(name, fuses), Stage::new(bench));
    let rest = stage.play_until_death(script, fuses[0]);
    let mut died = rest.is_some();
    for &fuse in &fuses[1..] {
        died = stage.is_latched() && stage.play_until_death(REPAIRER, fuse).is_some();
    }
    rest.into_iter().flatten().for_each(|&(actor, act)| stage.play(actor, act));
    stage.assert_recovery();
    died
}

/// Every `stride`th change, from a random one of the first.
fn points(rng: &mut Rng, stride: u64) -> impl Iterator<Item = u64> + use<> {
    (rng.u64(1..=stride)..).step_by(stride as usize)
}

#[test]
fn the_table_survives_a_death_at_any_change() {
    let (bench, mut rng) = (Bench::install(), Rng::with_seed(setting("BATON_SEED", 0)));
    let mut total = 0;
    for (name, script) in scenarios::written() {
        let fuses = points(&mut rng, if is_thorough() { 1 } else { 7 });
        let count = fuses.take_while(|&fuse| crash(bench, name, &script, &[fuse])).count();
        assert!(count > 0, "the victim of {name:?} changes nothing");
        println!("{name}: {count} crash points");
        total += count;
    }
    println!("{total} crash points in written scripts");
}

#[test]
fn the_table_survives_a_death_at_any_change_of_a_random_script() {
    let (bench, first, mut total) = (Bench::install(), setting("BATON_SEED", 0), 0);
    for seed in first..first + setting("BATON_CASES", 4) {
        let mut rng = Rng::with_seed(seed);
        let (name, script) = (format!("script {seed}"), scenarios::random(&mut rng));
        let fuses = points(&mut rng, if is_thorough() { 1 } else { 23 });
        let count = fuses.take_while(|&fuse| crash(bench, &name, &script, &[fuse])).count();
        println!("{name}: {count} crash points");
        total += count;
    }
    assert!(total > 0);
    println!("{total} crash points in random scripts");
}

/// `BATON_STRIDE` thins out the first deaths.
#[test]
fn the_table_survives_a_second_death_during_the_repair() {
    let (bench, mut rng) = (Bench::install(), Rng::with_seed(setting("BATON_SEED", 0)));
    let (stride, mut total) = (setting("BATON_STRIDE", 97), 0);
    for (name, script) in scenarios::written() {
        let mut count = 0;
        for first in points(&mut rng, stride).take_while(|&it| crash(bench, name, &script, &[it])) {
            let fuses = points(&mut rng, if is_thorough() { 1 } else { 11 });
            count += fuses.take_while(|&fuse| crash(bench, name, &script, &[first, fuse])).count();
        }
        println!("{name}: {count} pairs of crash points");
        total += count;
    }
    assert!(total > 0);
    println!("{total} pairs of crash points");
}
