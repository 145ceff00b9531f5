<?php

namespace Baton;

/** A lock among all hosts that reach one Redis or Valkey. */
class RedisMutex implements Lock
{
    /**
     * @param string $url Such as `redis://:password@host:6379/0`.
     * @param string $name Any 1 to 1,024 bytes.
     * @param float|null $timeout Seconds to wait; null is baton.timeout.
     * @param float $ttl Seconds that a holder may be cut off without losing the lock.
     * @param int $permits How many may hold it at once.
     * @param int|null $maxWaiters With this many waiting, throw QueueFullException at once.
     * @param int $retries Further attempts after a full queue or an outage, within the timeout.
     * @param string $prefix Put before the name to make the key.
     * @param bool $fair Serve strictly in order of arrival, and not a host at a time.
     * @param float|null $maxHold Seconds after which a hold ends, even if its code still runs. No limit by default.
     */
    public function __construct(
        #[\SensitiveParameter] string $url,
        string $name,
        ?float $timeout = null,
        float $ttl = 30.0,
        int $permits = 1,
        ?int $maxWaiters = null,
        int $retries = 0,
        string $prefix = 'baton:',
        bool $fair = false,
        ?float $maxHold = null,
    ) {
    }

    /**
     * The same lock, and every name beneath it: `order` covers `order:3`.
     *
     * @return RedisMutex
     */
    public function wide(): Lock
    {
    }

    /**
     * A hold on this name that belongs to a token and outlives the process.
     *
     * @param float|null $ttl Seconds; null never expires.
     * @param string|null $owner The token; random by default.
     */
    public function lease(?float $ttl, ?string $owner = null): Lease
    {
    }

    /** Who holds this name and who waits for it, without taking the lock. */
    public function status(): Status
    {
    }

    /**
     * @template T
     * @param (callable(): T)|(callable(Guard): T) $code
     * @return T
     * @throws LockException
     */
    public function synchronized(callable $code, ?float $timeout = null): mixed
    {
    }

    /**
     * @template T
     * @template U = null
     * @param (callable(): T)|(callable(Guard): T) $code
     * @param (callable(): U)|null $otherwise
     * @return T|U
     * @throws LockException
     */
    public function trySynchronized(callable $code, ?callable $otherwise = null): mixed
    {
    }

    public function acquire(?float $timeout = null): Guard
    {
    }

    public function check(callable $check): DoubleCheck
    {
    }

    /**
     * @template T
     * @param callable(): T $attempt
     * @return T
     * @throws LockException
     */
    public function optimistic(callable $attempt, int $tries = 3): mixed
    {
    }

    /** @return RedisMutex */
    public function shared(): Lock
    {
    }
}
