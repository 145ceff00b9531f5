<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Lock;
use Baton\Locks;
use Baton\Testing\FakeLocks;
use think\Container;
use think\Facade;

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
        $fake = self::createFacade()->fake();
        Container::getInstance()->instance(Locks::class, $fake);
        return $fake;
    }

    protected static function getFacadeClass(): string
    {
        return Locks::class;
    }
}
