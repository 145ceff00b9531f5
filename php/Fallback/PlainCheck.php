<?php

declare(strict_types=1);

namespace Baton\Fallback;

/** @internal Baton\DoubleCheck where there is no extension. */
final class PlainCheck
{
    /** @param \Closure(): mixed $check */
    public function __construct(private readonly PlainLock $lock, private readonly \Closure $check)
    {
    }

    /**
     * @param callable(): mixed $code
     * @param (callable(): mixed)|null $otherwise
     */
    public function then(callable $code, ?callable $otherwise = null): mixed
    {
        $run = PlainLock::callback($code);
        $ifNeeded = fn (PlainGuard $guard): array => boolval(($this->check)()) ? [$run($guard)] : [];
        /**
         * @var list<mixed> $results
         * @mago-expect analysis:invalid-argument Guard is an alias of PlainGuard here.
         */
        $results = boolval(($this->check)()) ? $this->lock->synchronized($ifNeeded) : [];
        return $results === [] ? ($otherwise === null ? false : $otherwise()) : $results[0];
    }
}
