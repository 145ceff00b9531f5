<?php

namespace Baton;

/** A lock on a file, which also excludes PHP's flock() and the flock command. */
class FlockMutex implements Lock
{
    /**
     * @param string|\Stringable|resource $file A path, created if need be, or a stream on a plain file.
     * @param float|null $timeout Seconds to wait; null is baton.timeout.
     */
    public function __construct(mixed $file, ?float $timeout = null)
    {
    }

    public function synchronized(callable $code, ?float $timeout = null): mixed
    {
    }

    public function trySynchronized(callable $code, ?callable $otherwise = null): mixed
    {
    }

    public function acquire(?float $timeout = null): Guard
    {
    }

    public function check(callable $check): DoubleCheck
    {
    }

    public function optimistic(callable $attempt, int $tries = 3): mixed
    {
    }

    public function shared(): Lock
    {
    }
}
