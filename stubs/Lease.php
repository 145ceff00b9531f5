<?php

namespace Baton;

/** A Redis lock with a fixed TTL. It is not reentrant, and nothing releases it by itself. */
final class Lease
{
    private function __construct()
    {
    }

    /**
     * @param float|null $timeout Seconds to wait; null is the lock's own.
     * @throws AcquireException
     */
    public function acquire(?float $timeout = null): void
    {
    }

    /** False if the name is held, even by the same owner. */
    public function tryAcquire(): bool
    {
    }

    /** Starts the TTL anew. False if the owner does not have the lease. */
    public function refresh(): bool
    {
    }

    /**
     * Makes the owner's lease shared or exclusive, as this object is, with no gap, and starts the TTL anew.
     * False if the owner has none, or if other readers keep it from being exclusive.
     */
    public function convert(): bool
    {
    }

    /** Whether the owner has the lease, shared or exclusive. */
    public function isHeld(): bool
    {
    }

    /** False if the owner did not have the lease. */
    public function release(): bool
    {
    }

    /** Frees the name, whoever holds it, and the rest of their all(). False if nobody did. */
    public function forceRelease(): bool
    {
    }

    /** The token, with which any process can refresh or release the lease. */
    public function owner(): string
    {
    }
}
