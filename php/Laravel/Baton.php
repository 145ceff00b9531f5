<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Lock;
use Baton\Locks;
use Baton\Testing\FakeLocks;
use Illuminate\Support\Facades\Facade;

/**
 * @method static Lock lock(string $name, ?float $timeout = null, int $permits = 1, ?int $maxWaiters = null)
 * @method static Lock wide(string $name, ?float $timeout = null)
 * @method static Lock all(Lock ...$locks)
 * @method static Lock rule(string $ruleName, mixed ...$values)
 * @method static mixed transaction(Lock|string $lock, callable $code, ?string $connection = null)
 * @method static list<\Baton\Status> statuses()
 * @see Locks
 */
final class Baton extends Facade
{
    /** Replaces the application's Locks, for the facade, injection and the middleware. */
    public static function fake(): FakeLocks
    {
        /** @var Locks $locks */
        $locks = self::getFacadeRoot();
        self::swap($fake = $locks->fake());
        return $fake;
    }

    protected static function getFacadeAccessor(): string
    {
        return Locks::class;
    }
}
