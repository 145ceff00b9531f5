use std::os::unix::fs::FileExt;
use std::sync::mpsc::channel;

use tempfile::TempDir;

use super::*;

fn host() -> (TempDir, Settings) {
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings { table: directory.path().join("table"), ..Settings::default() };
    (directory, settings)
}

fn take(settings: &Settings) -> Slot {
    Slot::take(7, false, settings).unwrap()
}

fn in_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// The request of a thread that has ended without leaving. Returns its group and its id.
fn orphan(settings: &Settings, is_inside: bool) -> (u64, Id) {
    in_thread(|| {
        let slot = take(settings);
        assert!(!is_inside || slot.enter());
        let (found, at) = ((slot.group, slot.id), entry_of(slot.id));
        let (file, word) = (Rc::clone(&slot.file), slot.entry(slot.id).state.load(SeqCst));
        drop(slot);
        file.layout().entries[at].state.store(word, SeqCst);
        list(&file, 7, at, true);
        found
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
    assert_ne!(Slot::take(7 + 256, false, &settings).unwrap().group, group);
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
fn the_dead_pass_on_no_group_and_tell_whether_they_were_inside() {
    let (_directory, settings) = host();
    let ((group, waiting), (_, inside)) = (orphan(&settings, false), orphan(&settings, true));
    let slot = take(&settings);
    assert!(slot.group != group && !slot.has_company);
    assert_eq!([waiting, inside].map(|id| slot.fate(id)), [Fate::Gone, Fate::DiedInside]);
}

#[test]
fn a_request_is_present_until_it_is_dropped_and_finished_before_that() {
    let (_directory, settings) = host();
    let (slot, other) = (take(&settings), take(&settings));
    let (id, seen) = (other.id, |id| (slot.has_finished(id), slot.fate(id)));
    assert!(other.enter());
    assert_eq!(seen(id), (false, Fate::Present));
    other.finish();
    assert_eq!(seen(id), (true, Fate::Present));
    drop(other);
    let next = take(&settings);
    assert_eq!(entry_of(next.id), entry_of(id));
    assert_eq!([id, next.id].map(seen), [(true, Fate::Gone), (false, Fate::Present)]);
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
    let slots = [7, 7, 7 + 256].map(|subject| Slot::take(subject, false, &settings).unwrap());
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
            assert!(!slot.has_finished(other.id) && slot.fate(other.id) == Fate::Present);
            assert!(Slot::take(7, false, &settings).is_none_or(|slot| !slot.has_company));
        });
    }
}

#[test]
fn without_a_usable_file_or_with_too_many_requests_there_is_no_slot() {
    let (_directory, settings) = host();
    let slots = Vec::from_iter(std::iter::from_fn(|| Slot::take(7, false, &settings)).take(100));
    assert_eq!(slots.len(), 64);
    let nowhere = Settings { table: "/nowhere/table".into(), ..settings };
    assert!(in_thread(|| Slot::take(7, false, &nowhere).is_none()));
}
