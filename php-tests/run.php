<?php

// PHPUnit's own command requires mbstring, which some PHP builds lack.
extension_loaded('mbstring') || require 'Symfony/Polyfill/Mbstring/autoload.php';

// From PHP 8.4 on, merely compiling PHPUnit 9 raises deprecations. Those in Baton's code still count.
@require 'PHPUnit/Autoload.php';
foreach (spl_autoload_functions() as $load) {
    spl_autoload_unregister($load);
    spl_autoload_register(fn ($class) => @$load($class));
}

PHPUnit\TextUI\Command::main();
