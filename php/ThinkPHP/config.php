<?php

declare(strict_types=1);

return [
    // auto: as far as the default cache store reaches. local: this host. flock: files in "directory".
    // redis, database: every host.
    'driver' => env('baton.driver') ?: 'auto',

    // Put before every name, as 'shop/', to keep applications apart. True is the application's own.
    'namespace' => env('baton.namespace') ?: true,

    // Seconds to wait for a lock. Null is the INI setting baton.timeout.
    'timeout' => env('baton.timeout'),

    // With this many waiting for a lock, refuse at once. Null is no limit.
    'max_waiters' => null,

    // Locks that are taken together: Baton::rule('checkout', goods: 1, user: 2).
    'rules' => [
        // 'checkout' => ['goods:{goods}', 'user:{user}', 'catalog' => 'shared', 'timeout' => 3],
    ],

    // Where the middleware finds {user}: a property that your own middleware sets on the request, or else
    // a key of the session.
    'user' => 'user_id',

    // Keep a lock that is taken inside a database transaction until that transaction ends.
    'hold_in_transactions' => true,

    // The redis driver: a store of config/cache.php, unless a URL is given.
    // Null is the default store under "auto", and otherwise "redis".
    'store' => null,
    'url' => env('baton.url') ?: env('baton.redis_url'),
    'prefix' => 'baton:',

    // The redis driver: a database other than the store's.
    'select' => null,

    // The redis driver: seconds that a dead holder keeps its lock. A living one is renewed.
    'ttl' => 30,

    // The redis driver: seconds after which a hold ends, even if its code hangs. Null is no limit.
    'max_hold' => null,

    // The database driver: a connection of config/database.php. Null is the default one.
    'connection' => env('baton.connection'),

    // The flock driver. Not runtime_path(), which differs between the applications of one project.
    'directory' => root_path() . 'runtime/locks',
];
