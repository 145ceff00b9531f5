<?php

declare(strict_types=1);

namespace BatonBench;

use Closure;

/** What each of several processes does with one lock. */
final class Load
{
    /**
     * @param float $seconds How long to go on; 0 for a single turn.
     * @param int $hold Microseconds of sleep under the lock.
     * @param int $pause The most microseconds between two turns.
     */
    public function __construct(
        public readonly int $processes,
        private readonly float $seconds,
        private readonly int $hold = 0,
        private readonly int $pause = 0,
    ) {
    }

    public function run(Closure $synchronized, Counter $counter): Turns
    {
        [$memory, $hold, $entered, $waits, $longest] = [$counter->open(), $this->hold, 0, [], 0];
        $code = static function () use ($memory, $hold, &$entered): void {
            $entered = hrtime(true);
            $count = (int) shmop_read($memory, 0, Counter::DIGITS);
            $hold && usleep($hold);
            shmop_write($memory, (string) ($count + 1), 0);
        };
        $start = $asked = hrtime(true);
        for ($count = 0, $end = $start + $this->seconds * 1e9; $count === 0 || $asked < $end; $count++) {
            $synchronized($code);
            $longest = max($longest, $entered - $asked);
            $hold && $waits[] = $entered - $asked;
            $this->pause && usleep(random_int(0, $this->pause));
            $asked = hrtime(true);
        }
        return new Turns($count, $start, $asked, $waits, $longest);
    }

    /** One turn, as a request takes it. */
    public function once(): self
    {
        return new self(1, 0, $this->hold);
    }

    /** As run(), where $request takes a turn elsewhere and returns its wait. */
    public function send(Closure $request): Turns
    {
        for ($start = hrtime(true), $waits = []; hrtime(true) < $start + $this->seconds * 1e9;) {
            $waits[] = $request();
            usleep(random_int(0, $this->pause));
        }
        return new Turns(count($waits), $start, hrtime(true), $waits, max($waits));
    }
}
