<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Guard;
use Baton\Lock;

/** @internal For the facades: a `@method` line cannot tell every type checker what the code returns. */
trait TypedTransaction
{
    /**
     * @param string $method
     * @param array<array-key, mixed> $arguments
     * @return mixed
     */
    abstract public static function __callStatic($method, $arguments);

    /**
     * @template T
     * @param (callable(): T)|(callable(Guard): T) $code
     * @return T
     * @throws \Baton\LockException
     * @see \Baton\Locks::transaction()
     */
    public static function transaction(
        Lock|string|int|\Stringable $lock,
        callable $code,
        string|int|null $connection = null,
        ?float $timeout = null,
        int $attempts = 1,
    ): mixed {
        /** @var T */
        return self::__callStatic('transaction', func_get_args());
    }
}
