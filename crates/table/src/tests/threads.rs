//! The whole core under real threads, as under ZTS.

use baton_core::{Limits, Lock};
use baton_flock::LockFile;
use model::race;

use super::*;

#[test]
fn threads_exclude_each_other_in_every_mode() {
    let (directory, settings) = settings();
    let local = |name: &str, limits| Lock::local(name.as_bytes(), fastrand::bool(), limits);
    let file = || Rc::new(LockFile::at(&directory.path().join("file")));
    race(&settings, 5000, local, || Lock::on(file(), b"", Limits::default()).ok());
    assert_empty(&Table::attach(&settings).unwrap());
}
