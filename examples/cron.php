<?php

// Cron starts a job that is still running. The later starts walk away.

declare(strict_types=1);

namespace BatonExamples;

use Baton\Mutex;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

Database::create('baton_starts', 'pid INT');

$runs = inParallel(3, static fn (): \Closure => static function (): int {
    $db = new Database();
    $note = static fn (): int => $db->run('INSERT INTO baton_starts VALUES (?)', (int) getmypid());
    return unlessUnlocked(new Mutex('example:cron:invoices'))->trySynchronized(
        static function () use ($db, $note): int {
            // A job that lasts until cron has started all three.
            for ($note(); $db->number('SELECT COUNT(*) FROM baton_starts') < 3;) {
                usleep(1000);
            }
            return 1;
        },
        otherwise: static fn (): int => $note() - 1,
    );
});

report('Jobs that ran', array_sum($runs), 1);
