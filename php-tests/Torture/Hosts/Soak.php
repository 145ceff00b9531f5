<?php

namespace BatonTests\Torture\Hosts;

use BatonTests\Support\Build;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Torture\Cohorts;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Growth;
use BatonTests\Torture\Ledger;
use BatonTests\Torture\Progress;
use BatonTests\Torture\Violation;

use function BatonTests\Support\now;
use function BatonTests\Support\scratch;

/**
 * Three hosts of five workers, one of them released, share names on one Redis while members of cohorts are
 * killed and stopped. Nobody is stopped for a TTL, so no overlap and no lost lock is excused.
 */
final class Soak
{
    public const EVENTS = ['SIGKILLs in a cohort', 'SIGSTOPs in a cohort', 'acquisitions by released workers'];

    private const HOSTS = 3;
    private const SEATS = 15;
    private const ACQUISITIONS_PER_FAULT = 250;

    private readonly Redis $redis;
    private readonly Ledger $ledger;
    private readonly string $directory;
    private array $workers = [];
    private array $processes = [];
    private array $figures;

    public function __construct(int $seed, private readonly int $acquisitions, ?Flaw $flaw = null)
    {
        mt_srand($seed);
        [$this->redis, $this->directory, $key] = [new Redis(), scratch(), random_int(1, 1 << 30)];
        [$this->ledger, $this->figures] = [new Ledger($key), array_fill_keys(self::EVENTS, 0)];
        for ($seat = 0; $seat < self::SEATS; $seat++) {
            $isReleased = $seat >= self::SEATS - self::HOSTS;
            $this->workers[] = new Worker($this->redis->url(), $key, "$this->directory/$seat", $isReleased, $flaw);
        }
    }

    /** @return array<string, int|string> The figures. */
    public function run(): array
    {
        try {
            array_map($this->start(...), array_keys($this->workers));
            $growth = $this->watch();
            array_map(fn ($process) => $process->tell(), $this->processes);
            array_map(fn ($it) => $it->wait() === 0 || throw new Violation($it->log()), $this->processes);
        } finally {
            $this->processes = [];
            $this->ledger->delete();
        }
        for ($end = now() + 5 * Worker::TTL; $this->redis->call('DBSIZE') > 0; usleep(10_000)) {
            now() < $end || throw new Violation('Growth: keys stay behind');
        }
        $released = $this->count(array_filter($this->workers, fn ($worker) => $worker->isReleased));
        $counts = ['acquisitions' => $this->count($this->workers), self::EVENTS[2] => $released];
        return $counts + $this->figures + $growth;
    }

    private function watch(): array
    {
        [$progress, $growth, $faults, $samples] = [new Progress('hosts'), new Growth(), 0, 0];
        for ($share = 0; $share < 1; usleep(2000)) {
            array_map(fn ($it) => $it->isRunning() || throw new Violation($it->log()), $this->processes);
            $done = $this->count($this->workers);
            $faults += (int) ($done > $faults * self::ACQUISITIONS_PER_FAULT && $this->harmMember());
            // The first worker of each host is never killed, so that it would show a leak.
            for ($share = $done / $this->acquisitions; $samples < 40 * $share; $samples++) {
                array_map(fn ($it) => $growth->sample($it->pid), array_slice($this->processes, 0, self::HOSTS));
            }
            $progress->show($share, number_format($done) . " acquisitions, $faults faults");
        }
        return $growth->check();
    }

    private function harmMember(): bool
    {
        if (!$member = Cohorts::stopMember($this->redis, $this->processes)) {
            return false;
        }
        // Around the time after which the others leave the cohort, and sometimes far beyond it.
        usleep(mt_rand(0, mt_rand(0, 19) ? 25_000 : 300_000));
        $seat = array_search($member, $this->processes, true);
        $dies = $seat >= self::HOSTS && mt_rand(0, 1);
        $this->figures[self::EVENTS[$dies ? 0 : 1]]++;
        $member->signal($dies ? Process::KILL : Process::CONTINUE);
        $dies && $this->start($seat);
        return true;
    }

    private function start(int $seat)
    {
        [$worker, $seed] = [$this->workers[$seat], mt_rand()];
        $ini = ['baton.table' => "$this->directory/table-" . $seat % self::HOSTS];
        $build = $worker->isReleased ? Build::Released : Build::Current;
        $this->processes[$seat] = Process::php(fn () => $worker->run($seed), $ini, $build->wrapper());
    }

    private function count(array $workers): int
    {
        return array_sum(array_map(fn ($worker) => $worker->acquisitions(), $workers));
    }
}
