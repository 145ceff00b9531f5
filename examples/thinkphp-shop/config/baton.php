<?php

return [
    'rules' => [
        'checkout' => ['goods:{goods}', 'user:{user}'],
    ],
];
