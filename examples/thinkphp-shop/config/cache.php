<?php

return [
    'default' => 'file',
    'stores' => [
        'file' => ['type' => 'File'],

        // For BATON_DRIVER=redis.
        'redis' => ['type' => 'redis', 'host' => '127.0.0.1', 'port' => 6379],
    ],
];
