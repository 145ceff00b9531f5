use super::*;

const SECOND: Duration = Duration::from_secs(1);
const WELL: &str = "ip=a,port=6379,state=online,offset=9,lag=0";
const OTHER: &str = "ip=b,port=6379,state=online,offset=9,lag=1";
const SILENT: &str = "ip=b,port=6379,state=online,offset=5,lag=3";

fn list(replicas: &mut Replicas, lines: &[&str]) {
    let numbered = lines.iter().enumerate().map(|(at, line)| format!("slave{at}:{line}\r\n"));
    let info = format!("connected_slaves:{}\r\n{}", lines.len(), numbered.collect::<String>());
    replicas.list(Some(&InfoDict::new(&info)));
}

fn listing(lines: &[&str]) -> Replicas {
    let mut replicas = Replicas::default();
    list(&mut replicas, lines);
    replicas
}

/// `prompt` followers answer at once, and the rest after `time`.
fn answer(replicas: &mut Replicas, prompt: u32, time: Duration, may_excuse_all: bool) {
    if !replicas.answered_promptly(prompt, replicas.expected(), false) {
        replicas.answered_late(prompt, time, may_excuse_all);
    }
}

#[test]
fn a_replica_that_has_hung_counts_only_if_it_is_the_last() {
    assert_eq!(listing(&[WELL, OTHER]).required(), 2);
    assert_eq!(listing(&[WELL, SILENT]).required(), 1);
    assert_eq!(listing(&[SILENT, SILENT]).required(), 1);
    assert_eq!(listing(&["ip=a,port=6379,state=wait_bgsave,offset=0,lag=0"]).required(), 0);
}

#[test]
fn the_lag_of_dragonfly_is_not_taken_for_seconds() {
    let lines = ["ip=a,port=1,state=online,lag=0", "ip=b,port=1,state=stable_sync,lag=250"];
    assert_eq!(listing(&lines).required(), 2);
}

#[test]
fn a_follower_without_a_port_counts_only_alone_and_while_it_answers() {
    let tool = "ip=c,port=0,state=online,offset=9,lag=0";
    assert_eq!(listing(&[WELL, tool]).required(), 1);
    assert_eq!(listing(&[tool]).required(), 1);
    assert_eq!(listing(&["ip=c,port=0,state=online,offset=0,lag=40"]).required(), 0);
}

#[test]
fn replicas_that_are_counted_but_not_listed_are_not_taken_for_none() {
    let mut replicas = Replicas::default();
    replicas.list(Some(&InfoDict::new("role:master\r\nconnected_slaves:1\r\n")));
    assert!(!replicas.is_listed() && listing(&[]).is_listed());
}

#[test]
fn a_follower_is_excused_after_two_late_answers_and_reinstated_after_two_prompt_ones() {
    let mut replicas = listing(&[WELL, OTHER]);
    let required = [1, 2, 1, 1, 1, 2, 2].map(|prompt| {
        answer(&mut replicas, prompt, SECOND, true);
        replicas.required()
    });
    assert_eq!(required, [2, 2, 2, 1, 1, 1, 2]);
}

#[test]
fn replicas_that_have_been_prompt_are_not_excused_until_one_comes_or_goes() {
    let mut replicas = listing(&[WELL, OTHER]);
    (0..PROMPT_TO_PROVE).for_each(|_| answer(&mut replicas, 2, SECOND, true));
    (0..9).for_each(|_| answer(&mut replicas, 1, SECOND, true));
    assert_eq!(replicas.required(), 2);
    list(&mut replicas, &[WELL]);
    list(&mut replicas, &[WELL, OTHER]);
    (0..2).for_each(|_| answer(&mut replicas, 1, SECOND, true));
    assert_eq!(replicas.required(), 1);
    list(&mut replicas, &[OTHER]);
    assert!(replicas.required() == 1 && replicas.has_lost_one);
}

#[test]
fn the_only_follower_is_excused_neither_for_its_distance_nor_where_it_may_be_promoted() {
    for (time, may_excuse_all, required) in
        [(SECOND / 5, true, 1), (SECOND, false, 1), (SECOND, true, 0)]
    {
        let mut replicas = listing(&[WELL]);
        (0..9).for_each(|_| answer(&mut replicas, 0, time, may_excuse_all));
        assert_eq!(replicas.required(), required);
    }
}

#[test]
fn the_only_follower_is_excused_neither_for_one_slow_lock_nor_after_a_prompt_one() {
    for answers in [&[0, 0][..], &[1, 1, 0, 0, 0, 0]] {
        let mut replicas = listing(&[WELL]);
        answers.iter().for_each(|&prompt| answer(&mut replicas, prompt, SECOND, true));
        assert_eq!(replicas.required(), 1);
    }
}

#[test]
fn without_a_list_the_last_replica_is_waited_for_longer_than_the_others() {
    let mut replicas = Replicas::default();
    replicas.found(2);
    let required =
        [(1, Duration::ZERO), (1, HUNG), (0, HUNG), (0, DROPPED)].map(|(answers, time)| {
            replicas.record.missing_since = Instant::now().checked_sub(time);
            replicas.answered_too_few(answers);
            replicas.required()
        });
    assert_eq!(required, [2, 1, 1, 0]);
}
