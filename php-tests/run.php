<?php

// PHPUnit's own command insists on mbstring, which some PHP builds lack.
extension_loaded('mbstring') || require 'Symfony/Polyfill/Mbstring/autoload.php';
require 'PHPUnit/Autoload.php';

PHPUnit\TextUI\Command::main();
