<?php

declare(strict_types=1);

namespace Baton\Symfony;

use Baton\DeadlockException;
use Baton\LockException;
use Baton\QueueFullException;
use Baton\TimeoutException;
use Symfony\Component\Lock\Exception\LockConflictedException;
use Symfony\Component\Lock\Exception\LockStorageException;

/** @internal Baton's exceptions in Symfony's terms. */
final class Failures
{
    public static function of(LockException $failure): LockConflictedException|LockStorageException
    {
        $isBusy = $failure instanceof TimeoutException || $failure instanceof QueueFullException
            || $failure instanceof DeadlockException;
        return $isBusy
            ? new LockConflictedException($failure->getMessage(), 0, $failure)
            : new LockStorageException($failure->getMessage(), 0, $failure);
    }

    /**
     * @template T
     * @param \Closure(): T $work
     * @return T
     */
    public static function translate(\Closure $work): mixed
    {
        try {
            return $work();
        } catch (LockException $failure) {
            throw self::of($failure);
        }
    }
}
