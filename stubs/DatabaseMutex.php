<?php

namespace Baton;

/** A lock for every host that reaches one MySQL, MariaDB or PostgreSQL, on the application's own connection. */
class DatabaseMutex implements Lock
{
    /**
     * @param \PDO|(\Closure(): \PDO) $connection A Closure is called once the caller is first in its host's queue.
     * @param string $name 1 to 1,024 bytes.
     * @param float|null $timeout Seconds to wait; null is baton.timeout.
     * @param int|null $maxWaiters With this many waiting on this host, throw QueueFullException.
     */
    public function __construct(
        \PDO|\Closure $connection,
        string $name,
        ?float $timeout = null,
        ?int $maxWaiters = null,
    ) {
    }

    /**
     * The same lock, and every name beneath it.
     *
     * @return DatabaseMutex
     * @throws \LogicException On MySQL and MariaDB.
     */
    public function wide(): Lock
    {
    }

    /** @throws \LogicException Always: the server knows a lock only by a hash. */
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

    /** @return DatabaseMutex */
    public function shared(): Lock
    {
    }
}
