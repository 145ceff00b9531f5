<?php

require_once __DIR__ . '/Support/functions.php';

spl_autoload_register(function ($class) {
    $roots = ['BatonTests\\' => __DIR__, 'BatonBench\\' => __DIR__ . '/../bench', 'Baton\\' => __DIR__ . '/../php'];
    foreach ($roots as $namespace => $directory) {
        $file = $directory . '/' . strtr(substr($class, strlen($namespace)), '\\', '/') . '.php';
        if (str_starts_with($class, $namespace) && is_file($file)) {
            require $file;
        }
    }
});

require_once __DIR__ . '/../php/bootstrap.php';
