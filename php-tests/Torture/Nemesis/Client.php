<?php

namespace BatonTests\Torture\Nemesis;

use Baton\Guard;
use Baton\LockLostException;
use Baton\Monitor;
use Baton\RedisMutex;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Torture\Flaw;

use function BatonTests\Support\hear;
use function BatonTests\Support\now;
use function BatonTests\Support\say;

/** A process that reads and increments the store's counters under their locks. Clients gives it its orders. */
final class Client
{
    /** On a Cluster of three, one on each primary. */
    public const NAMES = ['a', 'b', 'c'];
    public const SHORT_TTL = 1.0;
    /** Outlasts a failover. */
    public const LONG_TTL = 5.0;

    private readonly Store $store;
    private int $sections = 0;

    public function __construct(private readonly string $url, string $store, int $seed, private readonly ?Flaw $flaw)
    {
        mt_srand($seed);
        Monitor::onAlert(fn () => null);
        $this->store = new Store($store);
    }

    /** An order cuts a hold short. */
    public function run()
    {
        while (($order = hear()) !== 'stop') {
            $order === 'rest' && say();
            while ($order !== 'rest' && !self::hasOrder(0)) {
                match ($order) {
                    'hurry' => $this->hurry(),
                    'crowd' => $this->section(self::SHORT_TTL, mt_rand(0, 3_000) / 1e6, 30, self::NAMES[0], true),
                    default => $this->dwell($order),
                };
            }
        }
    }

    /** For a second at a time most want the same name, so that cohorts form. */
    private function hurry()
    {
        $name = mt_rand(0, 2) ? self::NAMES[time() % count(self::NAMES)] : null;
        $hold = mt_rand(0, mt_rand(0, 299) ? 5_000 : 3_000_000) / 1e6;
        $ttl = mt_rand(0, 1) ? self::SHORT_TTL : self::LONG_TTL;
        $this->section($ttl, $hold, [0.0, 0.05, 3.0, 3.0][mt_rand(0, 3)], $name);
    }

    /** Half of the holds need renewals, and so does a process's first. The rest keep the queues moving. */
    private function dwell(float $ttl)
    {
        $hold = $this->sections === 0 || mt_rand(0, 1) ? $ttl * mt_rand(120, 180) / 100 : mt_rand(0, 5_000) / 1e6;
        $this->section($ttl, $hold, 2 * $ttl);
    }

    private function section(float $ttl, float $hold, float $timeout, ?string $name = null, ?bool $writes = null)
    {
        [$section, $name] = [getmypid() . ".$this->sections", $name ?? self::NAMES[array_rand(self::NAMES)]];
        $lock = new RedisMutex($this->url, $name, ttl: $ttl, prefix: '');
        $writes ??= mt_rand(0, 3) > 0;
        $lock = $writes ? $lock : $lock->shared();
        $asked = now();
        $code = function (Guard $guard) use ($section, $name, $writes, $ttl, $asked, $hold) {
            $this->sections++;
            $this->store->begin($section, $name, $ttl, $asked, now());
            $value = $this->store->enter($section, $name, $guard->fence(), $writes);
            self::hasOrder($hold);
            mt_rand(0, 9) || $guard->isHeld();
            $this->store->leave($section, $writes ? $value + 1 : null);
        };
        try {
            $this->flaw ? $this->flaw->synchronized($lock, $code, $timeout) : $lock->synchronized($code, $timeout);
            $this->store->end($section, 'held');
        } catch (LockLostException $lost) {
            $this->store->end($section, 'lost', $lost->getMessage());
        } catch (TimeoutException | UnavailableException) {
            usleep(10_000);
        }
    }

    private static function hasOrder(float $within): bool
    {
        [$input, $none] = [[STDIN], null];
        return (bool) @stream_select($input, $none, $none, 0, (int) ($within * 1e6));
    }
}
