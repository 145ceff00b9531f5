<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Lock;

/**
 * @internal One name that a lock claims, as the application asked for it. It has no settings of the
 * driver, and is a plain array, so that it can wait in a job's payload across a deploy.
 *
 * @phpstan-type Shape array{
 *     name: string, timeout: ?float, permits: int, maxWaiters: ?int, guardsRows: bool, maxHold: ?float,
 *     shared: bool, wide: bool
 * }
 */
final class Spec
{
    /** @return Shape */
    public static function of(
        string $name,
        ?float $timeout = null,
        int $permits = 1,
        ?int $maxWaiters = null,
        bool $guardsRows = true,
        ?float $maxHold = null,
    ): array {
        return [
            'name' => $name, 'timeout' => $timeout, 'permits' => $permits, 'maxWaiters' => $maxWaiters,
            'guardsRows' => $guardsRows, 'maxHold' => $maxHold, 'shared' => false, 'wide' => false,
        ];
    }

    /**
     * @param array<Lock> $locks
     * @return list<Shape>|null Null if one of them has none.
     */
    public static function join(array $locks): ?array
    {
        $specs = [];
        foreach ($locks as $lock) {
            if (!$lock instanceof Decorator || $lock->specs === null) {
                return null;
            }
            array_push($specs, ...$lock->specs);
        }
        return $specs;
    }

    /**
     * @param list<Shape> $specs
     * @param 'shared'|'wide' $mode
     * @return list<Shape>
     */
    public static function make(array $specs, string $mode): array
    {
        /** @var list<Shape> */
        return array_map(static fn (array $spec): array => [$mode => true] + $spec, $specs);
    }

    /**
     * Whether $outer claims every name that $inner does.
     *
     * @param Shape $outer
     * @param Shape $inner
     */
    public static function spans(array $outer, array $inner): bool
    {
        return $outer['wide']
            ? str_starts_with("$inner[name]:", "$outer[name]:")
            : $outer['name'] === $inner['name'] && !$inner['wide'];
    }

    /**
     * @param Shape $one
     * @param Shape $other
     */
    public static function overlap(array $one, array $other): bool
    {
        return self::spans($one, $other) || self::spans($other, $one);
    }
}
