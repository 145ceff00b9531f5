<?php

// Transfers in opposite directions. all() takes both accounts without a deadlock.

declare(strict_types=1);

namespace BatonExamples;

use Baton\Mutex;

use function Baton\all;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

Database::create('baton_accounts', 'id INT PRIMARY KEY, balance INT', '0, 1000', '1, 1000');

inParallel(8, static fn (int $worker): \Closure => static function () use ($worker): void {
    [$db, $from, $to] = [new Database(), $worker % 2, 1 - $worker % 2];
    $accounts = unlessUnlocked(all(new Mutex("example:account:$from"), new Mutex("example:account:$to")));
    for ($i = 0; $i < 25; $i++) {
        $accounts->synchronized(static function () use ($db, $from, $to, $worker): void {
            $amount = 1 + $worker;
            $source = $db->number('SELECT balance FROM baton_accounts WHERE id = ?', $from);
            $db->run('UPDATE baton_accounts SET balance = balance + ? WHERE id = ?', $amount, $to);
            usleep(300);
            $db->run('UPDATE baton_accounts SET balance = ? WHERE id = ?', $source - $amount, $from);
        });
    }
});

report('Money in both accounts', (new Database())->number('SELECT SUM(balance) FROM baton_accounts'), 2000);
