<?php

namespace Baton;

/** Several locks as one, from all(). */
final class LockSet implements Lock
{
    private function __construct()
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

    public function shared(): Lock
    {
    }
}
