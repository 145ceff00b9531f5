<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Lock;
use Baton\Monitor;
use Baton\QueueFullException;
use Baton\TimeoutException;

/** @internal synchronized() for middleware, which must tell its own busy lock from one further in. */
final class Attempt
{
    /**
     * @param string $taker Shown as the holder, since only the framework is on the stack.
     * @param float|null $wait Seconds; null is the lock's own.
     * @param \Closure(): mixed $code
     * @param \Closure(TimeoutException|QueueFullException): mixed $ifBusy
     */
    public static function run(Lock $lock, string $taker, ?float $wait, \Closure $code, \Closure $ifBusy): mixed
    {
        $lock = match (true) {
            $lock instanceof Decorator => $lock->takenBy($taker),
            (new \ReflectionObject($lock))->isInternal() => Monitor::takenBy($lock, $taker),
            default => $lock,
        };
        $hasEntered = false;
        try {
            return $lock->synchronized(static function () use ($code, &$hasEntered): mixed {
                $hasEntered = true;
                return $code();
            }, $wait);
        } catch (TimeoutException | QueueFullException $busy) {
            return $hasEntered ? throw $busy : $ifBusy($busy);
        }
    }
}
