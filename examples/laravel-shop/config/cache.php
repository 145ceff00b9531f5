<?php

// Locks reach as far as this store does.
return [
    'default' => env('CACHE_STORE', 'array'),
    'stores' => [
        'array' => ['driver' => 'array'],
        'redis' => ['driver' => 'redis'],
    ],
];
