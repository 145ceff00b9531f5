<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\ConflictException;
use Baton\DoubleCheck;
use Baton\Guard;
use Baton\Lock;
use Baton\QueueFullException;
use Baton\Status;
use Baton\TimeoutException;

/**
 * A lock from a bridge or a fake. It does something of its own whenever it is taken, by any method.
 *
 * @phpstan-import-type Shape from Spec
 */
abstract class Decorator implements Lock
{
    /** @param list<Shape>|null $specs Null if a part of it was not made by a Locks. */
    public function __construct(protected readonly Lock $lock, public readonly ?array $specs)
    {
    }

    abstract public function shared(): self;

    abstract public function wide(): self;

    abstract public function status(): Status;

    /** @internal The same lock, whose holder is shown by that name. */
    abstract public function takenBy(string $taker): self;

    /** Runs just before the inner lock is asked for. It may refuse by throwing. */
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
        if ($tries === 0) {
            $this->enter(null);
        }
        $conflicts = 0;
        return $this->lock->optimistic(function () use ($attempt, $tries, &$conflicts): mixed {
            try {
                return $attempt();
            } catch (ConflictException $conflict) {
                if (++$conflicts === $tries) {
                    $this->enter(null);
                }
                throw $conflict;
            }
        }, $tries);
    }

    protected static function notSingle(string $method): \LogicException
    {
        return new \LogicException("Only a single lock has $method(), not a rule or all().");
    }
}
