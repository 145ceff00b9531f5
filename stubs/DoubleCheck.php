<?php

namespace Baton;

/** A check that waits for its code, from Lock::check(). */
final class DoubleCheck
{
    private function __construct()
    {
    }

    /**
     * Runs $code under the lock if the check holds both without and under it; else $otherwise, without it.
     *
     * @template T
     * @template U = false
     * @param (callable(): T)|(callable(Guard): T) $code
     * @param (callable(): U)|null $otherwise
     * @return T|U
     * @throws LockException
     */
    public function then(callable $code, ?callable $otherwise = null): mixed
    {
    }
}
