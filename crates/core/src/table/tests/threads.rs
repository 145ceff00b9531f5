//! The whole core under real threads, as under ZTS.

use super::*;
use crate::Lock;
use crate::model::race;

#[test]
fn threads_exclude_each_other_in_every_mode() {
    let (directory, settings) = settings();
    let local = |name: &str, limits| Lock::local(name.as_bytes(), fastrand::bool(), limits);
    race(&settings, 5000, local, || Some(Lock::file(&directory.path().join("file"), None)));
    assert_empty(&Table::attach(&settings).unwrap());
}
