<?php

namespace BatonTests\Torture\Nemesis;

use Baton\Guard;
use Baton\LockLostException;
use Baton\Monitor;
use Baton\RedisMutex;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Torture\Flaw;

/** A process that reads and increments the store's counters under their locks, until it is told anything. */
final class Client
{
    /** On a Cluster of three, one on each primary. */
    public const NAMES = ['a', 'b', 'c'];
    public const SHORT_TTL = 1.0;
    /** Outlasts a failover. */
    public const LONG_TTL = 5.0;

    public static function run(string $url, string $address, int $seed, ?Flaw $flaw)
    {
        mt_srand($seed);
        Monitor::onAlert(fn () => null);
        $store = new Store($address);
        for ($count = 0; !self::isDismissed(); $count++) {
            [$section, $name] = [getmypid() . ".$count", self::NAMES[array_rand(self::NAMES)]];
            $lock = new RedisMutex($url, $name, ttl: mt_rand(0, 1) ? self::SHORT_TTL : self::LONG_TTL, prefix: '');
            $writes = mt_rand(0, 3) > 0;
            $lock = $writes ? $lock : $lock->shared();
            $code = function (Guard $guard) use ($store, $section, $name, $writes) {
                $value = $store->enter($section, $name, $guard->fence(), $writes);
                usleep(mt_rand(0, mt_rand(0, 299) ? 5_000 : 3_000_000));
                mt_rand(0, 9) || $guard->isHeld();
                $store->leave($section, $writes ? $value + 1 : null);
            };
            $timeout = [0.0, 0.05, 3.0, 3.0][mt_rand(0, 3)];
            try {
                $flaw ? $flaw->synchronized($lock, $code, $timeout) : $lock->synchronized($code, $timeout);
                $store->end($section, 'held');
            } catch (LockLostException) {
                // If the loss came before fence(), the section never reached the store.
                in_array($section, $store->open(), true) && $store->end($section, 'lost');
            } catch (TimeoutException | UnavailableException) {
                usleep(10_000);
            }
        }
    }

    private static function isDismissed(): bool
    {
        [$input, $none] = [[STDIN], null];
        return (bool) @stream_select($input, $none, $none, 0);
    }
}
