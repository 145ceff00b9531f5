<?php

declare(strict_types=1);

// Composer loads this file. Without the extension, it supplies the types that the flock driver and
// the fake need, and makes every other lock say what is missing.

namespace Baton;

if (!extension_loaded('baton') && !function_exists('Baton\all')) {
    require __DIR__ . '/Fallback/functions.php';
    spl_autoload_register(Fallback\MissingExtension::autoload(...));
}
