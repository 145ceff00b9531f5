<?php

declare(strict_types=1);

namespace Baton\Fallback;

/** @internal Baton\DoubleCheck where there is no extension. */
final class FreeCheck
{
    /** @param \Closure(): mixed $check */
    public function __construct(private readonly FreeLock $lock, private readonly \Closure $check)
    {
    }

    /**
     * @param callable(): mixed $code
     * @param (callable(): mixed)|null $otherwise
     */
    public function then(callable $code, ?callable $otherwise = null): mixed
    {
        if (boolval(($this->check)()) && boolval(($this->check)())) {
            return $this->lock->synchronized($code);
        }
        return $otherwise === null ? false : $otherwise();
    }
}
