use std::os::unix::fs::FileExt;
use std::sync::mpsc::channel;
use std::time::Duration;

use tempfile::TempDir;

use super::*;

fn host() -> (TempDir, Settings) {
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings { table: directory.path().join("table"), ..Settings::default() };
    (directory, settings)
}

const SERVER: Server = [1, 2];

fn slot_for(hash: u64, settings: &Settings) -> Option<Slot> {
    Host::attached(settings)?.slot(SERVER, b"index", Some(Subject { hash, is_fair: false }))
}

fn take(settings: &Settings) -> Slot {
    slot_for(7, settings).unwrap()
}

fn found(settings: &Settings, server: Server) -> Vec<Dead> {
    Host::attached(settings).unwrap().find_dead(server, Search::First)
}

fn in_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// The request of a thread that has ended while it was inside. Returns its group and its id.
fn orphan(settings: &Settings) -> (u64, Id) {
    in_thread(|| {
        let slot = take(settings);
        slot.note_grant(true);
        assert!(slot.enter());
        (slot.group, slot.id)
    })
}

#[test]
fn requests_for_a_name_share_a_group_for_as_long_as_any_is_left() {
    let (_directory, settings) = host();
    let (first, second) = (take(&settings), take(&settings));
    let group = first.group;
    assert!(!first.has_company && second.has_company && first.id != second.id);
    drop(first);
    assert_eq!(in_thread(|| take(&settings).group), group);
    assert_ne!(slot_for(7 + 256, &settings).unwrap().group, group);
    drop(second);
    assert_ne!(take(&settings).group, group);
}

#[test]
fn a_copy_of_the_file_is_another_host() {
    let ((_one, original), (_other, clone)) = (host(), host());
    let slot = take(&original);
    std::fs::copy(file::path(&original), file::path(&clone)).unwrap();
    assert_ne!(in_thread(|| take(&clone).group), slot.group);
}

#[test]
fn nobody_is_dead_in_a_copy_of_the_file() {
    let ((_one, original), (_other, clone)) = (host(), host());
    let slot = take(&original);
    std::fs::copy(file::path(&original), file::path(&clone)).unwrap();
    let (group, id) = (slot.group, slot.id);
    in_thread(|| {
        assert!(Host::attached(&clone).unwrap().dead(group, id).is_none());
        assert!(found(&clone, SERVER).is_empty());
    });
}

#[test]
fn only_the_whole_token_of_an_ended_thread_is_dead_and_passes_on_no_group() {
    let (_directory, settings) = host();
    let ((group, id), slot) = (orphan(&settings), take(&settings));
    assert!(slot.group != group && !slot.has_company);
    let host = Host::attached(&settings).unwrap();
    let dead = host.dead(group, id).unwrap();
    assert_eq!((dead.was_inside, &*dead.place), (true, &b"index"[..]));
    let (living, strangers) = ((slot.group, slot.id), [(group + 1, id), (group, id + 4096)]);
    assert!(strangers.iter().all(|&(group, id)| host.dead(group, id).is_none()));
    assert!(in_thread(|| Host::attached(&settings).unwrap().dead(living.0, living.1).is_none()));
}

#[test]
fn a_search_finds_the_dead_of_its_server_by_either_name_again_and_again_until_they_are_settled() {
    let (_directory, settings) = host();
    let (_, id) = orphan(&settings);
    assert!(found(&settings, [3, 4]).is_empty());
    assert_eq!(found(&settings, [1, 4])[0].id, id);
    let later = |milliseconds| {
        std::thread::sleep(Duration::from_millis(milliseconds));
        found(&settings, [3, 2])
    };
    Host::attached(&settings).unwrap().settle(&later(40)[0]);
    assert!(later(80).is_empty());
}

#[test]
fn a_waiter_wakes_to_search_unless_it_is_alone_and_less_often_in_a_crowd() {
    let (_directory, settings) = host();
    let (_own, host) = (take(&settings), Host::attached(&settings).unwrap());
    assert_eq!(
        [true, false].map(|has_slot| host.pause(SERVER, has_slot).as_millis() == 40),
        [false, true]
    );
    let _crowd = [(); 200].map(|()| take(&settings));
    [SERVER, [3, 4]].into_iter().for_each(|server| drop(found(&settings, server)));
    assert!((0..100).map(|_| host.pause(SERVER, true)).sum::<Duration>() > Duration::from_secs(20));
    assert_eq!(host.pause([3, 4], true).as_millis(), 40);
}

#[test]
fn a_request_has_finished_once_it_says_so_or_its_entry_has_another() {
    let (_directory, settings) = host();
    let (slot, other) = (take(&settings), take(&settings));
    let id = other.id;
    assert!(other.enter() && !slot.has_finished(id));
    other.finish();
    assert!(slot.has_finished(id));
    drop(other);
    let next = take(&settings);
    assert_eq!(entry_of(next.id), entry_of(id));
    assert_eq!([id, next.id].map(|id| slot.has_finished(id)), [true, false]);
}

#[test]
fn finishing_wakes_whoever_waits_for_it() {
    let (_directory, settings) = host();
    let (slot, (tell, done)) = (take(&settings), channel());
    let id = slot.id;
    std::thread::spawn(move || {
        let follower = take(&settings);
        tell.send(false).unwrap();
        follower.wait_for(id, Duration::MAX);
        tell.send(follower.has_finished(id))
    });
    done.recv().unwrap();
    assert!(done.recv_timeout(Duration::from_millis(20)).is_err());
    slot.finish();
    assert_eq!(done.recv_timeout(Duration::from_secs(30)), Ok(true));
}

#[test]
fn a_request_is_either_barred_or_inside() {
    let (_directory, settings) = host();
    let (slot, other) = (take(&settings), take(&settings));
    assert!(slot.bar(other.id) && !slot.has_finished(other.id));
    assert!(!other.enter());
    assert!(other.enter() && !slot.bar(other.id));
}

#[test]
fn an_interrupt_reaches_only_the_group() {
    let (_directory, settings) = host();
    let slots = [7, 7, 7 + 256].map(|subject| slot_for(subject, &settings).unwrap());
    slots[0].interrupt_group();
    assert_eq!(slots.each_ref().map(Slot::interrupts), [1, 1, 0]);
}

#[test]
fn damage_never_shows_a_request_as_finished_nor_passes_on_a_group() {
    for fill in [Some(0), Some(0xff), Some(3), None] {
        let (_directory, settings) = host();
        in_thread(|| {
            let (slot, other) = (take(&settings), take(&settings));
            let file = std::fs::File::options().write(true).open(file::path(&settings)).unwrap();
            let length = file.metadata().unwrap().len();
            match fill {
                Some(byte) => file.write_all_at(&vec![byte; length as usize - 64], 64).unwrap(),
                None => file.set_len(0).unwrap(),
            }
            assert!(!slot.has_finished(other.id) && found(&settings, SERVER).is_empty());
            assert!(slot_for(7, &settings).is_none_or(|slot| !slot.has_company));
        });
    }
}

#[test]
fn without_a_usable_file_or_with_too_many_requests_there_is_no_slot() {
    let (_directory, settings) = host();
    let slots = Vec::from_iter(std::iter::from_fn(|| slot_for(7, &settings)).take(300));
    assert_eq!(slots.len(), 256);
    let nowhere = Settings { table: "/nowhere/table".into(), ..settings };
    assert!(in_thread(|| slot_for(7, &nowhere).is_none()));
}
