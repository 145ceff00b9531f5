<?php

declare(strict_types=1);

return [
    // auto: as far as the default cache store reaches. local: this host. flock: files in "directory".
    // redis, database: every host.
    'driver' => env('BATON_DRIVER') ?: 'auto',

    // Put before every name, as 'shop/', to keep applications apart. True is the application's own.
    'namespace' => env('BATON_NAMESPACE') ?: true,

    // Seconds to wait for a lock. Null is the INI setting baton.timeout.
    'timeout' => env('BATON_TIMEOUT'),

    // With this many waiting for a lock, refuse at once. Null is no limit.
    'max_waiters' => null,

    // Locks that are taken together: Baton::rule('checkout', goods: 1, user: 2).
    'rules' => [
        // 'checkout' => ['goods:{goods}', 'user:{user}', 'catalog' => 'shared', 'timeout' => 3],
    ],

    // Keep a lock that is taken inside a database transaction until that transaction ends.
    'hold_in_transactions' => true,

    // Let Cache::lock() on Redis stores wait in Baton's queue, whatever the driver above.
    'cache_locks' => env('BATON_CACHE_LOCKS', false),

    // A connection of config/database.php. For the database driver, null is the default one. For the redis
    // driver, it is the one for the cache store's locks under "auto", and otherwise "default".
    'connection' => env('BATON_CONNECTION') ?: env('BATON_REDIS_CONNECTION'),

    // The redis driver: a URL in place of the connection, and what its keys begin with.
    'url' => env('BATON_REDIS_URL') ?: env('BATON_URL'),
    'prefix' => 'baton:',

    // The redis driver: seconds that a dead holder keeps its lock. A living one is renewed.
    'ttl' => 30,

    // The redis driver: seconds after which a hold ends, even if its code hangs. Null is no limit.
    'max_hold' => null,

    // The flock driver.
    'directory' => storage_path('framework/locks'),
];
