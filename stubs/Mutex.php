<?php

namespace Baton;

/** A lock among all processes and threads of one host. */
class Mutex implements Lock
{
    /**
     * @param string $name Any 1 to 1,024 bytes.
     * @param float|null $timeout Seconds to wait; null is baton.timeout.
     * @param bool $fair Never overtake a waiter, not even one that is still waking.
     * @param int $permits How many may hold it at once.
     * @param int|null $maxWaiters With this many waiting, throw QueueFullException at once.
     * @param int $retries Further attempts after a full queue or an outage, within the timeout.
     */
    public function __construct(
        string $name,
        ?float $timeout = null,
        bool $fair = false,
        int $permits = 1,
        ?int $maxWaiters = null,
        int $retries = 0,
    ) {
    }

    /**
     * The same lock, and every name beneath it: `order` covers `order:3`.
     *
     * @return Mutex
     */
    public function wide(): Lock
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

    /** @return Mutex */
    public function shared(): Lock
    {
    }
}
