<?php

namespace Baton;

/** Several locks as one, from all(). */
final class LockSet implements Lock
{
    private function __construct()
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
