<?php

return [
    'default' => 'sqlite',
    'connections' => [
        'sqlite' => ['type' => 'sqlite', 'database' => root_path() . 'shop.sqlite'],
    ],
];
