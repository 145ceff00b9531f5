<?php

// An optimistic update on a version column. It takes the lock only after three conflicts.
// With --unlocked a conflict is dropped, as when nothing retries.

declare(strict_types=1);

namespace BatonExamples;

use Baton\ConflictException;
use Baton\Mutex;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

Database::create('baton_wallets', 'points INT, version INT', '0, 0');

inParallel(8, static fn (): \Closure => static function (): void {
    $db = new Database();
    $addPoint = static function () use ($db): bool {
        $version = $db->number('SELECT version FROM baton_wallets');
        $points = $db->number('SELECT points FROM baton_wallets');
        usleep(300);
        $update = 'UPDATE baton_wallets SET points = ?, version = version + 1 WHERE version = ?';
        return $db->run($update, $points + 1, $version) === 1;
    };
    $lock = new Mutex('example:wallet:1');
    for ($i = 0; $i < 25; $i++) {
        isUnlocked()
            ? $addPoint()
            : $lock->optimistic(static fn (): bool => $addPoint() ?: throw new ConflictException());
    }
});

report('Points', ( new Database() )->number('SELECT points FROM baton_wallets'), 200);
