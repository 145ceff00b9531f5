<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Locks;
use Baton\QueueFullException;

/** @internal What the frameworks' route middleware has in common. */
abstract class RouteLock
{
    /** For the client, so it names neither the lock nor its holder. */
    protected const MESSAGE = 'Another request is working on this. Try again shortly.';
    protected const HEADERS = ['Retry-After' => '1'];

    /** The framework's exception for an HTTP status. */
    abstract protected function refusal(int $status, \RuntimeException $cause): \Throwable;

    /**
     * @param string $pattern The name of a rule, or a lock name with {route parameters}.
     * @param array<array-key, mixed> $parameters The route's.
     * @param mixed $wait Seconds.
     * @param mixed $status For a busy lock. A full queue is always 429.
     * @param \Closure(): mixed $next
     */
    protected function run(
        Locks $locks,
        string $pattern,
        array $parameters,
        mixed $wait,
        mixed $status,
        \Closure $next,
    ): mixed {
        $isStatus = in_array($status, [409, 429, '409', '429'], true);
        if ($pattern === '' || !is_numeric($wait) || (float) $wait < 0 || !$isStatus) {
            throw new \InvalidArgumentException(
                'The baton middleware takes a lock name or a rule, then the seconds to wait, then 409 or 429.',
            );
        }
        $rule = $locks->findRule($pattern) ?? Rule::of($pattern, $pattern);
        $lock = $rule->lock($locks, array_intersect_key($parameters, array_flip($rule->placeholders())));
        return Attempt::run($lock, (float) $wait, $next, fn (\RuntimeException $busy): mixed => throw $this->refusal(
            $busy instanceof QueueFullException ? 429 : (int) $status,
            $busy,
        ));
    }
}
