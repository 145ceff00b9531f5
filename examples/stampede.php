<?php

// 50 processes miss the cache at once. One rebuilds it, and the others use its result.

declare(strict_types=1);

namespace BatonExamples;

use Baton\Mutex;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

Database::create('baton_cache', 'value INT');

inParallel(50, static fn (): \Closure => static function (): void {
    $db = new Database();
    unlessUnlocked(new Mutex('example:cache:home'))
        ->check(static fn (): bool => $db->number('SELECT COUNT(*) FROM baton_cache') === 0)
        ->then(static function () use ($db): void {
            usleep(200_000); // The slow query.
            $db->run('INSERT INTO baton_cache VALUES (42)');
        });
});

report('Rebuilds', (new Database())->number('SELECT COUNT(*) FROM baton_cache'), 1);
