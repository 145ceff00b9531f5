<?php

namespace BatonTests\Torture\Hosts;

use Baton\Guard;
use Baton\Monitor;
use Baton\RedisMutex;
use Baton\TimeoutException;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Ledger;
use BatonTests\Torture\Violation;

use function Baton\all;

/** A process that takes two names on Redis, mostly for brief holds, until its input ends. Any exception ends it too. */
final class Worker
{
    public const TTL = 1.0;

    private const NAMES = ['goods:0', 'goods:1'];

    /** $tally is a file, in which it counts its acquisitions on from where its predecessor stopped. */
    public function __construct(
        private readonly string $url,
        private readonly int $ledgerKey,
        public readonly string $tally,
        public readonly bool $isReleased,
        private readonly ?Flaw $flaw,
    ) {
    }

    public function acquisitions(): int
    {
        return (int) @file_get_contents($this->tally);
    }

    public function run(int $seed)
    {
        mt_srand($seed);
        Monitor::onAlert(fn () => null);
        stream_set_blocking(STDIN, false);
        [$ledger, $count, $tally] = [new Ledger($this->ledgerKey), $this->acquisitions(), fopen($this->tally, 'c')];
        while (fgets(STDIN) === false && !feof(STDIN)) {
            $count += (int) $this->turn($ledger);
            rewind($tally) && fwrite($tally, $count);
            usleep(mt_rand(0, mt_rand(0, 3) ? 1000 : 6000));
        }
    }

    private function turn(Ledger $ledger): bool
    {
        [$cell, $dice, $stamp] = [mt_rand(0, 3) ? 0 : 1, mt_rand(0, 99), mt_rand(10 ** 15, 10 ** 16 - 1)];
        $lock = fn ($cell, ...$more) => new RedisMutex($this->url, self::NAMES[$cell], ...$more, ttl: self::TTL);
        // Holds of around 10 ms decide whether a cohort forms, and whether it lasts.
        $inside = fn () => usleep(mt_rand(0, mt_rand(0, 199) ? 200 : 30_000));
        $write = fn (Guard $guard)
            => $ledger->write($cell, 1, $stamp, fn () => [$ledger->fence($cell, $guard->fence()), $inside()]);
        [$lock, $code] = match (true) {
            $dice < 1 => [$lock($cell)->shared(), fn () => $ledger->read($cell, 1, $stamp, $inside)],
            $dice < 2 => [all($lock(0), $lock(1)), fn () => $ledger->write(0, 2, $stamp, $inside)],
            $dice < 6 && !$this->isReleased => [$lock($cell, fair: true), $write],
            default => [$lock($cell), $write],
        };
        $timeout = mt_rand(0, 19) ? 60 : mt_rand(0, 5000) / 1e6;
        try {
            $this->flaw ? $this->flaw->synchronized($lock, $code, $timeout) : $lock->synchronized($code, $timeout);
            return true;
        } catch (TimeoutException $timedOut) {
            return $timeout < 60 ? false : throw new Violation('Stuck: ' . $timedOut->getMessage());
        }
    }
}
