//! The `baton` extension: PHP's types in and out. The locking rules are in `baton_core`.

mod caller;
mod classes;
mod ini;
mod zend;

use ext_php_rs::prelude::*;

#[php_module]
pub fn get_module(module: ModuleBuilder) -> ModuleBuilder {
    let functions = classes::functions().into_iter().map(|function| function.function());
    functions.fold(zend::module::with_hooks(module), ModuleBuilder::function)
}

/// Lets go of PHP's values while they can still be destroyed.
fn wind_down() {
    drop(caller::replace_sleep(None));
}

fn end_request() {
    // One that was set after `wind_down` has gone with the request's heap.
    std::mem::forget(caller::replace_sleep(None));
    baton_core::end_request();
}
