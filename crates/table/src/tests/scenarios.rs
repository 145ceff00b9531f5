//! Scripts in which one process, the victim, is to die. All other actors live.

use fastrand::Rng;
use model::names;

pub const VICTIM: usize = 0;
pub const ACTORS: usize = 5;

/// What an actor does next. Requests are known by their claims, as `claims` reads them.
#[derive(Debug, Clone, Copy)]
pub enum Act {
    /// Waits for its turn if need be, and lets nobody overtake.
    Ask(&'static str),
    /// As `Ask`, without `fair`.
    Rush(&'static str),
    /// As `Ask`, by an owner that keeps its other holds meanwhile.
    Nest(&'static str),
    Try(&'static str),
    Look(&'static str),
    Fence(&'static str),
    Leave(&'static str),
    /// Leaves while the latch cannot be had.
    Abandon(&'static str),
    Inspect(&'static str),
    /// Attaches anew, in the slot of this actor if that is free.
    Join(usize),
    Sweep,
    /// Ends without a release.
    Vanish,
    /// Ends with the latch.
    VanishLatched,
    /// Milliseconds go by.
    Pause(u32),
}

pub type Script = Vec<(usize, Act)>;

#[rustfmt::skip]
pub fn written() -> Vec<(&'static str, Script)> {
    use Act::*;
    const V: usize = VICTIM;
    let many = &*Vec::from_iter((0..130).map(|number| format!("m{number}"))).join(" ").leak();
    let bystanders = [(3, Ask("z")), (4, Ask("z")), (3, Ask("y"))];
    let scripts = [
        ("fast path", vec![(V, Ask("a")), (V, Leave("a")), (V, Ask("b")), (1, Try("b")),
            (1, Leave("b")), (V, Leave("b")), (V, Ask("b")), (V, Leave("b")), (1, Ask("b"))]),
        ("fences", vec![(V, Ask("a")), (V, Fence("a")), (V, Leave("a")), (1, Ask("a")),
            (1, Look("a")), (1, Fence("a"))]),
        ("closing a gate", vec![(1, Ask("a")), (1, Leave("a")), (1, Ask("a")), (V, Try("a")),
            (2, Ask("a")), (V, Inspect("a"))]),
        ("queueing", vec![(1, Ask("a")), (2, Rush("a")), (V, Ask("a")), (3, Ask("a")),
            (V, Look("a")), (V, Leave("a"))]),
        ("hand-off", vec![(V, Ask("a")), (1, Ask("a")), (2, Ask("a")), (V, Leave("a")),
            (V, Ask("a")), (1, Look("a")), (1, Leave("a")), (2, Look("a")), (2, Leave("a")),
            (V, Look("a")), (1, Ask("a")), (V, Leave("a"))]),
        ("overtaking", vec![(V, Rush("a")), (1, Rush("a")), (2, Rush("a")), (V, Leave("a")),
            (V, Rush("a")), (1, Look("a")), (V, Leave("a")), (V, Rush("a"))]),
        ("waking", vec![(1, Rush("a")), (V, Rush("a")), (2, Rush("a")), (1, Leave("a")),
            (V, Look("a")), (V, Leave("a"))]),
        ("readers", vec![(V, Ask("a")), (1, Ask("a/0")), (2, Ask("a/0")), (3, Ask("a")),
            (4, Ask("a/0")), (V, Leave("a")), (V, Ask("a/0"))]),
        ("permits", vec![(V, Ask("a/2")), (1, Ask("a/2")), (2, Ask("a/2")), (3, Ask("a/2")),
            (4, Ask("a/3")), (V, Leave("a/2")), (V, Ask("a/2"))]),
        ("wide", vec![(1, Ask("b")), (1, Leave("b")), (1, Ask("a:1")), (V, Ask("a*")),
            (2, Ask("a:2")), (3, Ask("a:1:x/0")), (1, Leave("a:1")), (V, Look("a*")),
            (V, Leave("a*"))]),
        ("beneath a wide claim", vec![(V, Ask("b")), (V, Leave("b")), (V, Ask("a:1")),
            (1, Ask("a*")), (2, Ask("a:1")), (V, Leave("a:1")), (V, Ask("a:2"))]),
        ("several claims", vec![(1, Ask("b")), (V, Ask("a b c*")), (2, Ask("a c:1")),
            (3, Ask("b/0 d")), (1, Leave("b")), (V, Look("a b c*")), (V, Leave("a b c*"))]),
        ("passing", vec![(V, Ask("a")), (1, Ask("a b")), (V, Nest("b")), (V, Leave("a")),
            (V, Leave("b"))]),
        ("joining", vec![(1, Ask("a")), (1, Ask("b c")), (2, Ask("a")), (3, Ask("c")),
            (1, Vanish), (V, Join(1)), (V, Ask("a"))]),
        ("reaping", vec![(1, Ask("a*")), (1, Ask("b")), (1, Leave("b")), (V, Ask("a:1")),
            (2, Ask("a:2")), (1, Vanish), (V, Pause(10)), (V, Look("a:1")), (V, Sweep)]),
        ("abandoned", vec![(1, Ask("a")), (2, Ask("a")), (1, Abandon("a")), (V, Ask("a")),
            (V, Abandon("a")), (3, Ask("a"))]),
        ("repairing", vec![(1, Ask("a b*")), (2, Ask("a/0")), (3, Ask("b:1 c")), (4, Ask("c")),
            (1, VanishLatched), (V, Ask("a/0"))]),
        ("compacting", vec![(1, Ask(many)), (1, Leave(many)), (V, Ask("a*")), (2, Ask("a:1 b c d e"))]),
        ("deadlock victim", vec![(V, Ask("a")), (1, Ask("b")), (1, Nest("a")), (V, Nest("b")),
            (2, Ask("b")), (V, Pause(30)), (V, Look("b")), (V, Leave("a"))]),
    ];
    scripts.map(|(name, script)| (name, [&bystanders[..], &script].concat())).into()
}

pub fn random(rng: &mut Rng) -> Script {
    thread_local!(static NAMES: Vec<String> = names());
    let (mut script, mut asked) = (Vec::new(), Vec::new());
    for _ in 0..16 {
        let actor = if rng.bool() { VICTIM } else { rng.usize(1..ACTORS) };
        if asked.len() > 2 && rng.u8(..5) < 2 {
            let (actor, text) = asked.swap_remove(rng.usize(..asked.len()));
            script.extend([(actor, Act::Look(text)), (actor, Act::Leave(text))]);
            continue;
        }
        let words = (0..[1, 1, 2, 3][rng.usize(..4)]).map(|_| {
            let name = NAMES.with(|names| names[rng.usize(..names.len())].clone());
            name + ["", "", "", "/0", "/0", "/2", "*", "*/0"][rng.usize(..8)]
        });
        let text = &*Vec::from_iter(words).join(" ").leak();
        if !asked.contains(&(actor, text)) {
            asked.push((actor, text));
            script.push((actor, Act::Ask(text)));
        }
    }
    script
}
