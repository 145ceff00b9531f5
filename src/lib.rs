//! The `baton` extension: PHP's types in and out. The locking rules are in `baton_core`.

mod alerts;
mod caller;
mod classes;
mod connections;
mod ending;
mod extension;
mod ini;
mod zend;

use ext_php_rs::prelude::*;

#[php_module]
pub fn get_module(module: ModuleBuilder) -> ModuleBuilder {
    let functions = classes::functions().into_iter().map(|function| function.function());
    functions.fold(zend::module::with_hooks::<extension::Baton>(module), ModuleBuilder::function)
}
