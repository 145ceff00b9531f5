<?php

// An optimistic update with cas, on the Memcached at MEMCACHED. It needs the memcached extension.
// With --unlocked a conflict is dropped, as when nothing retries.

declare(strict_types=1);

namespace BatonExamples;

use Baton\ConflictException;
use Baton\Mutex;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

$address = getenv('MEMCACHED') ?: exit("Set MEMCACHED, such as 127.0.0.1:11211\n");
$connect = static function () use ($address): \Memcached {
    $server = parse_url("//$address") ?: [];
    $memcached = new \Memcached();
    $memcached->addServer($server['host'] ?? '', $server['port'] ?? 11211);
    return $memcached;
};
if (!$connect()->set('example:points', 0)) {
    exit("Cannot reach Memcached at $address\n");
}

inParallel(8, static fn (): \Closure => static function () use ($connect): void {
    $memcached = $connect();
    $addPoint = static function () use ($memcached): bool {
        /** @var array{value: int, cas: int} $item */
        $item = $memcached->get('example:points', null, \Memcached::GET_EXTENDED);
        usleep(300);
        return $memcached->cas($item['cas'], 'example:points', $item['value'] + 1);
    };
    // cas keeps the count right on any number of hosts. The lock only ends a run of conflicts.
    $lock = new Mutex('example:points');
    for ($i = 0; $i < 25; $i++) {
        isUnlocked()
            ? $addPoint()
            : $lock->optimistic(static fn (): bool => $addPoint() ?: throw new ConflictException());
    }
});

report('Points', (int) $connect()->get('example:points'), 200);
