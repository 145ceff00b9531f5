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

    /**
     * The lock of that name in an existing directory. Unlike that on a file, it can be wide and have permits.
     *
     * @param string $directory An absolute path.
     * @return FlockMutex
     */
    public static function inDirectory(string $directory, string $name, ?float $timeout = null, int $permits = 1): Lock
    {
    }

    /**
     * @return FlockMutex
     * @throws \LogicException Unless it is from inDirectory(): a file has no names beneath it.
     */
    public function wide(): Lock
    {
    }

    /** @throws \LogicException Always: the holders of a file are not recorded. */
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

    /** @return FlockMutex */
    public function shared(): Lock
    {
    }
}
