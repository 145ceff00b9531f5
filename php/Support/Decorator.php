<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\DoubleCheck;
use Baton\Guard;
use Baton\Lock;
use Baton\QueueFullException;
use Baton\TimeoutException;

/** @internal A lock that does something of its own whenever it is taken, by whichever method. */
abstract class Decorator implements Lock
{
    public function __construct(protected readonly Lock $lock)
    {
    }

    /** Runs just before the inner lock is asked for, or just after it was granted. It may refuse by throwing. */
    abstract protected function enter(?float $timeout): void;

    /**
     * @template T
     * @param (callable(): T)|(callable(Guard): T) $code
     * @return T
     * @throws LockException
     */
    public function synchronized(callable $code, ?float $timeout = null): mixed
    {
        $this->enter($timeout);
        return $this->lock->synchronized($code, $timeout);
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
        try {
            $this->enter(0.0);
        } catch (TimeoutException | QueueFullException) {
            return $otherwise === null ? null : $otherwise();
        }
        return $this->lock->trySynchronized($code, $otherwise);
    }

    public function acquire(?float $timeout = null): Guard
    {
        $this->enter($timeout);
        return $this->lock->acquire($timeout);
    }

    public function check(callable $check): DoubleCheck
    {
        $hasEntered = false;
        return $this->lock->check(function () use ($check, &$hasEntered): bool {
            /** @var bool $hasEntered */
            [$isSecondLook, $hasEntered] = [$hasEntered, false];
            $passes = boolval($check());
            if ($passes && !$isSecondLook) {
                $this->enter(null);
                $hasEntered = true;
            }
            return $passes;
        });
    }

    /**
     * @template T
     * @param callable(): T $attempt
     * @return T
     * @throws LockException
     */
    public function optimistic(callable $attempt, int $tries = 3): mixed
    {
        $made = 0;
        return $this->lock->optimistic(function () use ($attempt, $tries, &$made): mixed {
            if ($made++ === $tries) {
                $this->enter(null);
            }
            return $attempt();
        }, $tries);
    }
}
