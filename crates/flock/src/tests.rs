use contract::backend::{Nesting, Site};
use contract::time::Deadline;

use super::*;

#[test]
fn a_release_ends_the_sleep_of_a_timed_waiter() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().lock().unwrap();
    let claims = [Claim::new(b"", Mode::EXCLUSIVE)];
    let (nesting, site) = (Nesting::None, Site::default());
    let request = Request { claims: &claims, owner: 0, nesting, queue: true, site };
    let entry = Rc::new(LockFile::at(file.path())).enter(&request, &Settings::default());
    let Ok(Entry::Queued(mut ticket)) = entry else { panic!("the file is free") };
    assert!(!ticket.wait(Duration::from_millis(1)).unwrap());

    let deadline = Deadline::after(Duration::from_secs(30));
    let (waiter, holder) = (rustix::thread::gettid().as_raw_nonzero(), file.as_file());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let stat =
                || std::fs::read_to_string(format!("/proc/self/task/{waiter}/stat")).unwrap();
            while !stat().contains(") S ") {
                std::thread::yield_now();
            }
            holder.unlock().unwrap();
        });
        assert!(ticket.wait(Duration::from_secs(30)).unwrap() && !deadline.has_passed());
    });
}
