<?php

declare(strict_types=1);

namespace Baton\Symfony;

use Baton\Lease;
use Baton\Locks;
use Baton\Support\Secret;
use Symfony\Component\Lock\BlockingSharedLockStoreInterface;
use Symfony\Component\Lock\BlockingStoreInterface;
use Symfony\Component\Lock\Exception\LockConflictedException;
use Symfony\Component\Lock\Key;
use Symfony\Component\Lock\Store\ExpiringStoreTrait;

/** Symfony's RedisStore on Baton's queue. A lock lasts for its TTL, and any process with its Key can release it. */
final class LeaseStore implements BlockingStoreInterface, BlockingSharedLockStoreInterface
{
    use ExpiringStoreTrait;

    /** Microseconds between the tries of a reader to become the writer. It cannot queue without letting go. */
    private const CONVERSION_PAUSE = 20_000;
    private const SHORTEST_TTL = 0.01;

    private readonly Locks $locks;
    /** @var \WeakMap<Key, true> It need not ask Redis about these. A Key's own state is also other stores'. */
    private readonly \WeakMap $released;

    /**
     * @param Locks|string $redis A Redis URL or DSN, or a Locks with the redis driver.
     * @param float $initialTtl Seconds that a lock lasts until its own TTL is set.
     * @param float $timeout Seconds that a blocking acquire waits.
     */
    public function __construct(
        #[\SensitiveParameter] Locks|string $redis,
        private readonly float $initialTtl = 300.0,
        private readonly float $timeout = INF,
    ) {
        // Replaced in the argument itself, which PHP 8.1 would show in a trace.
        $redis = is_string($redis) ? new Secret($redis) : $redis;
        $this->locks = $redis instanceof Locks ? $redis : new Locks(['driver' => 'redis', 'url' => $redis]);
        $this->released = new \WeakMap();
        if (!($initialTtl > 0) || !($timeout >= 0)) {
            throw new \ValueError('A LeaseStore needs a TTL of more than 0 seconds, and a timeout of 0 or more.');
        }
    }

    public function save(Key $key): void
    {
        $this->take($key, false, 0.0);
    }

    public function saveRead(Key $key): void
    {
        $this->take($key, true, 0.0);
    }

    public function waitAndSave(Key $key): void
    {
        $this->take($key, false, $this->timeout);
    }

    public function waitAndSaveRead(Key $key): void
    {
        $this->take($key, true, $this->timeout);
    }

    public function exists(Key $key): bool
    {
        return $this->mayHold($key) && Failures::translate($this->lease($key)->isHeld(...));
    }

    public function putOffExpiration(Key $key, float $ttl): void
    {
        $key->reduceLifetime($ttl);
        if (!Failures::translate($this->lease($key, $ttl)->refresh(...))) {
            throw new LockConflictedException('The Key does not hold its lock.');
        }
        $this->checkNotExpired($key);
    }

    public function delete(Key $key): void
    {
        if ($key->hasState(self::class)) {
            Failures::translate($this->lease($key)->release(...));
            $this->released->offsetSet($key, true);
        }
    }

    private function take(Key $key, bool $toRead, float $timeout): void
    {
        $mayHold = $this->mayHold($key);
        $this->released->offsetUnset($key);
        $lease = $this->lease($key, $this->initialTtl, $toRead);
        Failures::translate(static function () use ($lease, $mayHold, $timeout): void {
            $end = hrtime(true) / 1e9 + $timeout;
            if (!$mayHold || !$lease->isHeld()) {
                $lease->acquire($timeout);
                return;
            }
            while (!$lease->convert()) {
                // To take it anew would hide that another writer may have been in between.
                if (hrtime(true) / 1e9 >= $end || !$lease->isHeld()) {
                    throw new LockConflictedException('The lock has other readers, or has expired meanwhile.');
                }
                usleep(self::CONVERSION_PAUSE);
            }
        });
        // The wait is no part of its life.
        $key->resetLifetime();
        $key->reduceLifetime($this->initialTtl);
    }

    private function mayHold(Key $key): bool
    {
        return $key->hasState(self::class) && !$this->released->offsetExists($key);
    }

    /** The token is of the Key, and not of this store, so that a store in another process finds it. */
    private function lease(Key $key, ?float $ttl = null, bool $isShared = false): Lease
    {
        if (!$key->hasState(self::class)) {
            $key->setState(self::class, bin2hex(random_bytes(16)));
        }
        $ttl = $ttl === null ? null : max($ttl, self::SHORTEST_TTL);
        return $this->locks->lease("$key", $ttl, (string) $key->getState(self::class), $isShared);
    }
}
