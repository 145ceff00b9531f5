//! Compiles `src/zend/shim/` against the PHP that `PHP_CONFIG`, or else `php-config`, names.

use std::process::Command;

fn main() {
    println!("cargo:rerun-if-changed=src/zend/shim");
    for variable in ["PHP", "PHP_CONFIG", "PATH"] {
        println!("cargo:rerun-if-env-changed={variable}");
    }
    let php_config = std::env::var_os("PHP_CONFIG").unwrap_or("php-config".into());
    let includes = Command::new(php_config).arg("--includes").output();
    let includes = includes.expect("php-config is missing: install PHP's headers (php-dev)").stdout;
    let includes = String::from_utf8_lossy(&includes);
    let directories = includes.split_whitespace().map(|flag| flag.trim_start_matches("-I"));
    let mut shim = cc::Build::new();
    for directory in directories {
        shim.flag("-isystem").flag(directory);
    }
    let files = ["callable", "macros", "mysqlnd", "owner", "pdo", "signals", "temporary"]
        .map(|name| format!("src/zend/shim/{name}.c"));
    shim.define("_GNU_SOURCE", None)
        .flag("-Werror=implicit-function-declaration")
        .files(files)
        .compile("shim");

    // Baton's threads and fork handlers outlive PHP's dlclose().
    println!("cargo:rustc-link-arg=-Wl,-z,nodelete");
}
