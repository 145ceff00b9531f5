<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Lock;
use Baton\QueueFullException;
use Baton\TimeoutException;

/** @internal synchronized() for middleware, which must tell its own busy lock from one further in. */
final class Attempt
{
    /**
     * @param float $wait Seconds.
     * @param \Closure(): mixed $code
     * @param \Closure(TimeoutException|QueueFullException): mixed $ifBusy
     */
    public static function run(Lock $lock, float $wait, \Closure $code, \Closure $ifBusy): mixed
    {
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
