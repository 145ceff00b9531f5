<?php

namespace Baton;

/** One acquisition of a lock. It releases when nothing refers to it any more, or after the request. */
final class Guard
{
    private function __construct()
    {
    }

    /**
     * Does nothing the second time.
     *
     * @throws LockLostException
     */
    public function release(): void
    {
    }

    /** Finds out afresh; for RedisMutex that is a round trip. */
    public function isHeld(): bool
    {
    }

    /** @throws LockLostException */
    public function assertHeld(): void
    {
    }

    /**
     * A number larger than that of every earlier exclusive holder.
     *
     * @throws \LogicException For a file, several permits, or a Guard that has ended.
     */
    public function fence(): int
    {
    }

    /** @throws LockLostException If the lock was lost and nothing has said so yet. */
    public function __destruct()
    {
    }
}
