<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal A string that no dump, export or trace of this object shows. */
final class Secret
{
    /** @var \WeakMap<self, string>|null */
    private static ?\WeakMap $values = null;

    public function __construct(#[\SensitiveParameter] string $value)
    {
        self::$values ??= new \WeakMap();
        self::$values[$this] = $value;
    }

    /** Wraps a string, and leaves anything else as it is. */
    public static function of(#[\SensitiveParameter] mixed $value): mixed
    {
        return is_string($value) && $value !== '' ? new self($value) : $value;
    }

    public function reveal(): string
    {
        return self::$values[$this] ?? throw new \LogicException('A Redis URL does not survive serialization.');
    }
}
