<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Locks;

/** @internal What the frameworks' route middleware has in common. */
abstract class RouteLock
{
    /** The framework's exception for a busy lock. */
    abstract protected function refusal(int $status, \RuntimeException $cause): \Throwable;

    /** The framework's exception with that status and message. */
    abstract protected function rejection(BadRequest $bad): \Throwable;

    /**
     * @param string $route Shown as the holder.
     * @param string $pattern The name of a rule, or a lock name with {placeholders}.
     * @param float|string|null $wait Seconds; null or blank is the rule's timeout, or else 0.
     * @param int|string $status For a busy lock. A full queue is always 429.
     * @param \Closure(): mixed $next
     */
    protected function run(
        Locks $locks,
        string $route,
        string $pattern,
        RequestValues $values,
        float|string|null $wait,
        int|string $status,
        \Closure $next,
    ): mixed {
        [$wait, $status] = [trim((string) $wait), trim((string) $status)];
        $seconds = is_numeric($wait) ? (float) $wait : null;
        if ($pattern === '' || ($wait !== '' && ($seconds ?? -1) < 0) || !in_array($status, ['409', '429'], true)) {
            throw new \InvalidArgumentException(sprintf(
                'The baton middleware takes a lock name or a rule, then the seconds to wait, then 409 or 429. '
                . 'On %s it has %s.',
                Text::quote($route),
                Text::quoteAll([$pattern, $wait, $status]),
            ));
        }
        $rule = $locks->ruleOrPattern($pattern);
        try {
            $lock = $rule->lock($locks, $values->fill($rule->placeholders()));
        } catch (BadRequest $bad) {
            throw $this->rejection($bad);
        }
        $refuse = fn (\RuntimeException $busy): mixed
            => throw $this->refusal(Busy::status($busy, (int) $status), $busy);
        return Attempt::run($lock, $route, $seconds ?? $rule->timeout ?? 0.0, $next, $refuse);
    }
}
