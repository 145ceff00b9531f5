<?php

declare(strict_types=1);

namespace BatonBench;

use Baton\RedisMutex;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use Closure;

use function BatonTests\Support\freePort;
use function BatonTests\Support\hear;
use function BatonTests\Support\say;

/** RedisMutex beside its peers, on the same work. Each public method is a section. */
final class RedisContests
{
    private const FAST_PEERS = ['php-lock', 'SET NX, 1 ms'];
    private const ALL = ['RedisMutex', ...self::FAST_PEERS, 'Symfony', 'Laravel'];
    private const LOAD = '16 processes, 200 µs hold, 0 to 6 ms pause';

    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function busyOnRedis(): void
    {
        $this->busyTable(__FUNCTION__, 'On Redis: ' . self::LOAD, self::everyone(Redis::shared()->port), 3);
    }

    public function busyOnDistantRedis(): void
    {
        $proxy = Measure::delay(Redis::shared()->port, $port = freePort());
        $this->busyTable(__FUNCTION__, 'On a Redis 1 ms away: ' . self::LOAD, self::everyone($port), 3);
    }

    public function longerHolds(): void
    {
        $proxy = Measure::delay(Redis::shared()->port, $port = freePort());
        $title = 'On a Redis 1 ms away: 16 processes, 2 ms hold, 0 to 6 ms pause';
        $this->busyTable(__FUNCTION__, $title, self::fastest($port), hold: 2000);
    }

    public function replicated(): void
    {
        $replica = ($primary = new Redis())->replica();
        $proxy = Measure::delay($primary->port, $port = freePort());
        $title = 'On a Redis 1 ms away, with a replica that only Baton waits for: ' . self::LOAD;
        $this->busyTable(__FUNCTION__, $title, self::fastest($port));
    }

    public function requests(): void
    {
        $proxy = Measure::delay(Redis::shared()->port, $port = freePort());
        $contenders = Contender::each($port, 'RedisMutex', ...self::FAST_PEERS);
        $title = 'On a Redis 1 ms away, under FPM, a request and a new lock for each turn: ' . self::LOAD;
        $this->busyTable(__FUNCTION__, $title, $contenders, run: $this->measure->contendedByRequests(...));
    }

    /** @return list<Contender> */
    private static function everyone(int $port): array
    {
        return [
            ...Contender::each($port, 'RedisMutex', 'RedisMutex, fair'),
            ...Contender::onHosts($port, 2, 4, 16),
            ...Contender::each($port, ...array_slice(self::ALL, 1)),
        ];
    }

    /** @return list<Contender> */
    private static function fastest(int $port): array
    {
        return [
            new Contender('RedisMutex', $port),
            ...Contender::onHosts($port, 4),
            ...Contender::each($port, ...self::FAST_PEERS),
        ];
    }

    /** @param list<Contender> $contenders */
    private function busyTable(
        string $section,
        string $title,
        array $contenders,
        int $rounds = 1,
        int $hold = 200,
        ?Closure $run = null,
    ): void {
        $rows = $this->measure->busy($contenders, $rounds, $hold, $run);
        $this->report->table($section, $title, Outcome::COLUMNS, $rows);
    }

    public function buyers(): void
    {
        $rows = [];
        foreach (Contender::each(Redis::shared()->port, ...self::ALL, ...['Laravel on Baton']) as $contender) {
            $rows[$contender->label] = [$this->measure->median(
                $contender->label === 'Laravel' ? 1 : 5,
                fn (): float => $this->measure->contended($contender, new Load(50, 0, hold: 1000))->time,
            )];
        }
        $columns = ['Until all are served' => 'ns'];
        $this->report->table(__FUNCTION__, 'On Redis: 50 buyers at once, 1 ms hold', $columns, $rows);
    }

    public function uncontendedOnRedis(): void
    {
        [$redis, $crowded, $runs] = [Redis::shared(), new Redis(), []];
        $url = $crowded->url();
        $holder = Process::php(function () use ($url) {
            $guards = array_map(fn ($id) => (new RedisMutex($url, "user:$id"))->acquire(), range(1, 10000));
            say();
            hear();
        });
        $holder->next();
        for ($round = 0; $round < 5 * $this->measure->scale; $round++) {
            foreach (Contender::each($redis->port, ...self::ALL, ...['Laravel on Baton']) as $contender) {
                $runs[$contender->label][] = $this->alone($redis, $contender);
            }
            $beside = new Contender('RedisMutex, 10,000 others held', $crowded->port);
            $runs[$beside->label][] = $this->alone($crowded, $beside);
        }
        $rows = array_map(Measure::medians(...), $runs);
        $columns = [
            'Time' => 'ns', "On Redis's core" => 'ns',
            "Redis's CPU" => 'ns', 'Of that in scripts' => 'ns', 'Commands, with theirs' => '',
        ];
        $this->report->table(__FUNCTION__, 'On Redis: one process, an empty closure', $columns, $rows);
    }

    /** @return list<float> */
    private function alone(Redis $redis, Contender $contender): array
    {
        // Left to the scheduler, a run would have either of two times, as sharing a core saves two wake-ups.
        [$synchronized, $cores] = [$contender->synchronizer(), self::cores()];
        self::pin($redis->process->pid, $cores[0]);
        self::pin(getmypid(), $cores[0]);
        $onOneCore = $this->measure->alone($synchronized);
        self::pin(getmypid(), end($cores));
        $time = $this->measure->alone($synchronized);
        [$before, $count] = [Usage::of($redis), (int) (2000 * $this->measure->scale)];
        array_map(static fn (): mixed => $synchronized('time'), range(1, $count));
        $used = Usage::of($redis)->since($before);
        self::pin($redis->process->pid, ...$cores);
        self::pin(getmypid(), ...$cores);
        return [$time, $onOneCore, $used->cpu / $count, $used->inScripts / $count, $used->commands / $count];
    }

    /** @return list<int> Those that this process may run on. */
    private static function cores(): array
    {
        preg_match('/^Cpus_allowed_list:\s*(.*)/m', file_get_contents('/proc/self/status'), $list);
        $range = static fn (string $it): array => range((int) $it, (int) preg_replace('/.*-/', '', $it));
        return array_merge(...array_map($range, explode(',', $list[1])));
    }

    private static function pin(int $pid, int ...$cores): void
    {
        (new Process(['taskset', '-pc', implode(',', $cores), $pid], quiet: true))->wait();
    }
}
