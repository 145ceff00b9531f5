<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Locks;

/** @internal What the frameworks' route middleware has in common. */
abstract class RouteLock
{
    /** The framework's exception for an HTTP status. */
    abstract protected function refusal(int $status, \RuntimeException $cause): \Throwable;

    /**
     * @param string $route Shown as the holder.
     * @param string $pattern The name of a rule, or a lock name with {route parameters}.
     * @param array<array-key, mixed> $parameters The route's.
     * @param mixed $wait Seconds; null is the rule's timeout, or else 0.
     * @param mixed $status For a busy lock. A full queue is always 429.
     * @param \Closure(): mixed $next
     */
    protected function run(
        Locks $locks,
        string $route,
        string $pattern,
        array $parameters,
        mixed $wait,
        mixed $status,
        \Closure $next,
    ): mixed {
        $isStatus = in_array($status, [409, 429, '409', '429'], true);
        $seconds = is_numeric($wait) ? (float) $wait : null;
        if ($pattern === '' || ($wait !== null && ($seconds ?? -1) < 0) || !$isStatus) {
            throw new \InvalidArgumentException(
                'The baton middleware takes a lock name or a rule, then the seconds to wait, then 409 or 429.',
            );
        }
        $rule = $locks->ruleOrPattern($pattern);
        $lock = $rule->lock($locks, array_intersect_key($parameters, array_flip($rule->placeholders())));
        $refuse = fn (\RuntimeException $busy): mixed
            => throw $this->refusal(Busy::status($busy, (int) $status), $busy);
        return Attempt::run($lock, $route, $seconds ?? $rule->timeout ?? 0.0, $next, $refuse);
    }
}
