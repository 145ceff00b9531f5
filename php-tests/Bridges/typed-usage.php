<?php

// What a user's type checker must accept. scripts/lint checks it; nothing runs it.

declare(strict_types=1);

namespace BatonTests\Bridges;

use Baton\FlockMutex;
use Baton\Guard;
use Baton\Laravel\Baton;
use Baton\Locks;
use Baton\Mutex;
use Baton\RedisMutex;

/** @return list<int> */
function results(Locks $locks, Mutex $mutex, FlockMutex $file, RedisMutex $redis): array
{
    $count = static fn (): int => count($locks->lock('a')->status()->holders);
    Baton::assertLocked('a', times: 1);
    Baton::fake()->assertNothingLocked();
    return [
        $mutex->synchronized($count),
        $mutex->wide()->shared()->optimistic($count),
        $file->trySynchronized($count, $count),
        $redis->synchronized(static fn (Guard $guard): int => $guard->fence()),
        $locks->lock('a')->wide()->synchronized($count),
        $locks->rule('checkout', goods: 1)->synchronized($count),
        $locks->transaction('a', $count, 3),
        Baton::lock('a')->wide()->synchronized($count),
        count(Baton::wide('a')->status()->waiters),
        Baton::transaction('a', $count),
        Baton::transaction('a', static fn (Guard $guard): int => $guard->fence(), timeout: 1),
    ];
}
