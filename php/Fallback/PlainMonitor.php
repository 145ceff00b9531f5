<?php

declare(strict_types=1);

namespace Baton\Fallback;

/** @internal Baton\Monitor where there is no extension: what the bridges need of it. */
final class PlainMonitor
{
    public static function holds(PlainLock $lock): bool
    {
        return $lock->isHeldByCaller();
    }

    public static function takenBy(PlainLock $lock, string $taker): PlainLock
    {
        return $lock;
    }

    public static function nonReentrant(PlainLock $lock): PlainLock
    {
        return $lock->nonReentrant();
    }

    public static function supports(PlainLock $lock, string $feature): bool
    {
        return in_array($feature, ['shared', 'wide', 'permits'], true);
    }

    /** @param array<mixed> $arguments */
    public static function __callStatic(string $method, #[\SensitiveParameter] array $arguments): never
    {
        throw MissingExtension::error();
    }
}
