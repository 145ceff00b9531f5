<?php

// A back-office batch needs 20 consecutive order ids. Purchases of different goods run in
// parallel under narrow locks; the batch takes the wide lock above them.

declare(strict_types=1);

namespace BatonExamples;

use Baton\Mutex;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

Database::create('baton_orders', 'id INTEGER PRIMARY KEY, is_batch INT');

inParallel(5, static fn (int $worker): \Closure => static function () use ($worker): void {
    $db = new Database();
    $insert = static function (int $count) use ($db, $worker): void {
        for ($i = 0; $i < $count; $i++) {
            $db->run('INSERT INTO baton_orders (is_batch) VALUES (?)', (int) ($worker === 0));
            usleep(2000);
        }
    };
    if ($worker === 0) {
        unlessUnlocked((new Mutex('example:order'))->wide())->synchronized(static fn (): mixed => $insert(20));
        return;
    }
    for ($i = 0; $i < 50; $i++) {
        (new Mutex("example:order:goods:$worker"))->synchronized(static fn (): mixed => $insert(1));
    }
});

$span = (new Database())->number('SELECT MAX(id) - MIN(id) + 1 FROM baton_orders WHERE is_batch');
report('Ids that the batch of 20 spans', $span, 20);
