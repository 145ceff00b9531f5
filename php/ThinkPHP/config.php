<?php

declare(strict_types=1);

return [
    // local: every process of this host. flock: files in "directory". redis: every host.
    'driver' => env('baton.driver', 'local'),

    // Put before every name, to keep applications on one host apart.
    'namespace' => env('baton.namespace', ''),

    // Seconds to wait for a lock. Null is the INI setting baton.timeout.
    'timeout' => env('baton.timeout'),

    // With this many waiting for a lock, refuse at once. Null is no limit.
    'max_waiters' => null,

    // Locks that are taken together: Baton::rule('checkout', goods: 1, user: 2).
    'rules' => [
        // 'checkout' => ['goods:{goods}', 'user:{user}', 'catalog' => 'shared'],
    ],

    // Keep a lock that is taken inside a database transaction until that transaction ends.
    'hold_in_transactions' => true,

    // The redis driver: a store of config/cache.php, unless a URL is given.
    'store' => 'redis',
    'url' => env('baton.url'),
    'prefix' => 'baton:',

    // The redis driver: a database other than the store's, which Cache::clear() empties.
    'select' => null,

    // The redis driver: seconds that a dead holder keeps its lock. A living one is renewed.
    'ttl' => 30,

    // The flock driver. Not runtime_path(), which differs between the applications of one project.
    'directory' => root_path() . 'runtime/locks',
];
