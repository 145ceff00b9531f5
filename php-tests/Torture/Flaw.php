<?php

namespace BatonTests\Torture;

use Baton\Guard;
use Baton\Lock;
use Baton\LockLostException;
use Baton\Mutex;
use Baton\RedisMutex;

use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

/** Ways to break a lock on purpose, to see that the checkers notice. */
enum Flaw
{
    case AdmitsEveryone;
    case StaysHeld;
    case Leaks;
    case HidesLosses;
    case LosesLocks;

    /** As Lock::synchronized(), with the flaw. */
    public function synchronized(Lock $lock, callable $code, ?float $timeout = null)
    {
        static $kept = [];
        switch ($this) {
            case self::AdmitsEveryone:
                return (new Mutex('only:' . getmypid()))->synchronized($code);
            case self::StaysHeld:
                $result = $lock->synchronized($code, $timeout);
                if (PHP_SAPI === 'cli') {
                    $kept[] = $lock->acquire($timeout);
                } elseif ($lock instanceof RedisMutex) {
                    // Only a lease outlives a request. A shared lock has none.
                    thrown(fn () => $lock->lease(null)->tryAcquire());
                }
                return $result;
            case self::Leaks:
                if (mt_rand(0, 19) === 0) {
                    $file = scratch() . '/leak';
                    new \PDO("sqlite:$file", options: [\PDO::ATTR_PERSISTENT => true]);
                }
                return $lock->synchronized($code, $timeout);
            case self::HidesLosses:
                try {
                    return $lock->synchronized($code, $timeout);
                } catch (LockLostException $lost) {
                    return $lost->getPrevious() ? throw $lost->getPrevious() : $lost->getResult();
                }
            case self::LosesLocks:
                return $lock->synchronized(function (Guard $guard) use ($lock, $code) {
                    $code($guard);
                    // Only a shared lock has no lease.
                    mt_rand(0, 9) || thrown(fn () => $lock->lease(1)->forceRelease());
                }, $timeout);
        }
    }
}
