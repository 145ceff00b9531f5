<?php

declare(strict_types=1);

namespace Baton\Fallback;

use Baton\ConflictException;
use Baton\DoubleCheck;
use Baton\Guard;
use Baton\Lock;
use Baton\TimeoutException;

/** @internal What a fake lock runs its callbacks with where there is no extension. It excludes nobody. */
final class FreeLock implements Lock
{
    /** Stands for the timeout of optimistic(). */
    private const MOST_LOCKED_ATTEMPTS = 1000;

    /** @var \WeakMap<FreeGuard, int> Each with the id of its Fiber, or 0. */
    private \WeakMap $guards;

    public function __construct()
    {
        $this->guards = new \WeakMap();
        // A type check loads no class, and these names are aliases that have to be loaded.
        if (!class_exists(Guard::class) || !class_exists(DoubleCheck::class)) {
            throw MissingExtension::error();
        }
    }

    /**
     * @template T
     * @param (callable(): T)|(callable(Guard): T) $code
     * @return T
     */
    public function synchronized(callable $code, ?float $timeout = null): mixed
    {
        $function = new \ReflectionFunction($code(...));
        if ($function->isGenerator()) {
            throw new \ValueError('The body of a generator would run after the release.');
        }
        $guard = $this->guard($timeout);
        try {
            /** @var T */
            return $function->invokeArgs($function->getNumberOfRequiredParameters() > 0 ? [$guard] : []);
        } finally {
            $guard->release();
        }
    }

    public function trySynchronized(callable $code, ?callable $otherwise = null): mixed
    {
        return $this->synchronized($code);
    }

    public function acquire(?float $timeout = null): Guard
    {
        // @mago-expect analysis:invalid-return-statement Guard is an alias of it here.
        return $this->guard($timeout)->mustBeKept();
    }

    public function check(callable $check): DoubleCheck
    {
        // @mago-expect analysis:invalid-return-statement DoubleCheck is an alias of it here.
        return new FreeCheck($this, $check(...));
    }

    public function optimistic(callable $attempt, int $tries = 3): mixed
    {
        for ($made = 0; $made - self::MOST_LOCKED_ATTEMPTS < $tries; $made++) {
            try {
                return $attempt();
            } catch (ConflictException) {
                continue;
            }
        }
        throw new TimeoutException('Timed out under a fake lock: every attempt ended in a conflict.');
    }

    public function shared(): Lock
    {
        return $this;
    }

    public function isHeld(bool $byCaller): bool
    {
        foreach ($this->guards as $guard => $owner) {
            if ($guard->isHeld() && (!$byCaller || $owner === self::owner())) {
                return true;
            }
        }
        return false;
    }

    private function guard(?float $timeout): FreeGuard
    {
        if ($timeout !== null && !($timeout >= 0)) {
            throw new \ValueError('A timeout must be 0 or more seconds.');
        }
        $this->guards[$guard = new FreeGuard()] = self::owner();
        return $guard;
    }

    private static function owner(): int
    {
        $fiber = \Fiber::getCurrent();
        return $fiber === null ? 0 : spl_object_id($fiber);
    }
}
