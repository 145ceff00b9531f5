<?php

declare(strict_types=1);

namespace Baton\Support;

/**
 * @internal A value that no dump, export or trace of this object shows.
 *
 * @template T = string
 */
final class Secret
{
    /** @var \WeakMap<self, mixed>|null */
    private static ?\WeakMap $values = null;

    /** @param T $value */
    public function __construct(#[\SensitiveParameter] mixed $value)
    {
        self::$values ??= new \WeakMap();
        self::$values[$this] = $value;
    }

    /** Wraps a string, and leaves anything else as it is. */
    public static function of(#[\SensitiveParameter] mixed $value): mixed
    {
        return is_string($value) && $value !== '' ? new self($value) : $value;
    }

    /** @return T */
    public function reveal(): mixed
    {
        /** @var T */
        return self::$values[$this] ?? throw new \LogicException('A secret does not survive serialization.');
    }
}
