<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Lock;
use Baton\Locks;
use Baton\Support\Decorator;
use Baton\Support\TypedTransaction;
use Baton\Testing\FakeLocks;
use think\Container;
use think\Facade;

/**
 * @phpcs:ignore Generic.Files.LineLength
 * @method static Decorator lock(string $name, ?float $timeout = null, int $permits = 1, ?int $maxWaiters = null, bool $guardsRows = true, ?float $maxHold = null)
 * @method static Decorator wide(string $name, ?float $timeout = null, bool $guardsRows = true)
 * @method static Lock all(Lock ...$locks)
 * @method static Lock rule(string $ruleName, mixed ...$values)
 * @method static list<\Baton\Status> statuses()
 * @method static FakeLocks busy(string ...$names)
 * @method static FakeLocks free(string ...$names)
 * @method static list<string> locked()
 * @method static void assertLocked(string $name, ?int $times = null, ?bool $shared = null, ?bool $wide = null)
 * @method static void assertNotLocked(string $name)
 * @method static void assertNothingLocked()
 * @see Locks
 */
final class Baton extends Facade
{
    use TypedTransaction;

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
