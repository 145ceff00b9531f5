<?php

return [
    'default' => 'sqlite',
    'connections' => [
        'sqlite' => ['driver' => 'sqlite', 'database' => storage_path('shop.sqlite')],
    ],

    // For CACHE_STORE=redis.
    'redis' => [
        'client' => 'phpredis',
        'default' => ['url' => env('REDIS_URL'), 'host' => '127.0.0.1', 'port' => 6379],
    ],
];
