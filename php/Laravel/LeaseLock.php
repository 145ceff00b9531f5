<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Lease;
use Baton\RedisMutex;
use Baton\TimeoutException;
use Illuminate\Cache\RedisLock;
use Illuminate\Contracts\Cache\LockTimeoutException;
use Illuminate\Redis\Connections\Connection;
use Illuminate\Redis\Connections\PhpRedisConnection;

/** What Cache::lock() returns: a lease, which like Laravel's lock outlives its process and is not reentrant. */
final class LeaseLock extends RedisLock
{
    public function __construct(
        private readonly RedisMutex $mutex,
        Connection $redis,
        string $name,
        int $seconds,
        ?string $owner,
    ) {
        parent::__construct($redis, $name, $seconds, $owner);
    }

    public function acquire(): bool
    {
        return $this->lease($this->seconds)->tryAcquire();
    }

    /**
     * @param int|float $seconds
     * @param callable|null $callback
     * @throws LockTimeoutException
     */
    public function block($seconds, $callback = null): mixed
    {
        try {
            $this->lease($this->seconds)->acquire(max(0.0, (float) $seconds));
        } catch (TimeoutException $timeout) {
            throw new LockTimeoutException($timeout->getMessage(), 0, $timeout);
        }
        if (!is_callable($callback)) {
            return true;
        }
        try {
            return $callback();
        } finally {
            $this->release();
        }
    }

    /** @param int|null $seconds The new TTL; null is the first one. */
    public function refresh($seconds = null): bool
    {
        return $this->lease((int) ($seconds ?? $this->seconds))->refresh();
    }

    public function release(): bool
    {
        return $this->lease(0)->release();
    }

    public function forceRelease(): void
    {
        $this->lease(0)->forceRelease();
    }

    /** Its value is the owner as phpredis would serialize and compress it. */
    private function lease(int $seconds): Lease
    {
        $value = $this->redis instanceof PhpRedisConnection ? $this->redis->pack([$this->owner])[0] : $this->owner;
        return $this->mutex->lease($seconds > 0 ? $seconds : null, $value);
    }
}
