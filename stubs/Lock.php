<?php

namespace Baton;

/** A lock that its owner, the running Fiber or else the request, may enter again. */
interface Lock
{
    /**
     * Runs $code under the lock, and releases however it ends. If its first parameter is required,
     * it receives the Guard.
     *
     * @template T
     * @param (callable(): T)|(callable(Guard): T) $code
     * @param float|null $timeout Seconds to wait: 0 tries once, INF waits for ever, null is the lock's own.
     * @return T
     * @throws AcquireException The code did not run.
     * @throws LockLostException The code ran, but not wholly under the lock.
     */
    public function synchronized(callable $code, ?float $timeout = null): mixed;

    /**
     * Runs $code under the lock or, if that is busy, $otherwise without it. An outage throws.
     *
     * @template T
     * @template U = null
     * @param (callable(): T)|(callable(Guard): T) $code
     * @param (callable(): U)|null $otherwise
     * @return T|U
     * @throws LockException
     */
    public function trySynchronized(callable $code, ?callable $otherwise = null): mixed;

    /**
     * Takes the lock until the Guard is released or destroyed. The Guard must be kept.
     *
     * @param float|null $timeout Seconds, as for synchronized().
     * @throws AcquireException
     */
    public function acquire(?float $timeout = null): Guard;

    /**
     * Starts a double check: `check($isStale)->then($rebuild)`.
     *
     * @param callable(): mixed $check Runs without the lock and, if true, again under it.
     */
    public function check(callable $check): DoubleCheck;

    /**
     * Runs $attempt without the lock, again whenever it throws ConflictException, and after $tries
     * conflicts under the lock until it succeeds or the lock's timeout runs out.
     *
     * @template T
     * @param callable(): T $attempt
     * @return T
     * @throws LockException
     */
    public function optimistic(callable $attempt, int $tries = 3): mixed;

    /** The same lock, for readers. */
    public function shared(): Lock;
}
