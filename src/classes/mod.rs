//! The classes and functions of the `Baton` namespace. `stubs/` declares the same for tools.

mod arguments;
mod double_check;
pub mod exceptions;
mod guard;
mod lease;
pub mod lock;
pub mod monitor;
mod mutexes;
mod optimistic;

use ext_php_rs::flags::{ClassFlags, DataType, MethodFlags};

use crate::zend::{Call, Flow, Method, Parameter};
use crate::{caller, method};

pub fn register() {
    crate::zend::show_to_collector(|object| {
        let lock = object.payload().or(guard::lock_of(object)).or(double_check::lock_of(object));
        lock.map(|lock: &lock::PhpLock| &lock.connections[..])
    });
    exceptions::register();
    guard::register();
    double_check::register();
    lease::register();
    lock::register();
    monitor::register();
    mutexes::register();
}

pub fn functions() -> [Method; 2] {
    [
        method!("Baton\\all" => mutexes::all, [
            Parameter::required("locks", DataType::object("Baton\\Lock")).variadic(),
        ], lock::LOCK.kind()),
        method!("Baton\\suspendWith" => suspend_with, [
            Parameter::required("sleep", DataType::Callable).or_null(),
        ], DataType::Void),
    ]
}

const SEALED: ClassFlags = ClassFlags::Final.union(ClassFlags::NoDynamicProperties);

/// For a class whose objects only the extension makes.
fn private_constructor() -> Method {
    method!("__construct" => |_| Ok(()), []).with_flags(MethodFlags::Private)
}

fn suspend_with(call: &Call) -> Flow {
    let sleep = call.optional_callable(1)?.map(|sleep| sleep.to_closure()).transpose()?;
    caller::replace_sleep(sleep).map(crate::zend::is_true).transpose().map(drop)
}
