<?php

declare(strict_types=1);

namespace BatonBench;

use Baton\Mutex;
use BatonTests\Support\Fpm;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;

/** Baton beside its peers, on the same work. Each public method is a section. */
final class Contests
{
    private const REDIS = ['RedisMutex', 'php-lock', 'Symfony', 'Laravel', 'SET NX, 1 ms'];
    private const BUSY = ['Turns' => '/s', 'p99 wait' => 'ns', 'Longest wait' => 'ns'];

    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function uncontended(): void
    {
        $labels = ['Mutex', 'FlockMutex', 'FlockMutex, stream', 'flock()', 'sysvsem', 'php-lock', 'Symfony'];
        $contenders = [
            ...Contender::each(0, ...$labels, ...['Baton\Locks', 'Symfony on Baton']),
            ...Contender::optional(),
        ];
        [$measure, $fpm] = [$this->measure, new Fpm()];
        $rows = self::rows($contenders, static fn (Contender $contender): array => [
            $measure->loop($contender->loop()),
            $fpm->run(fn () => $measure->loop($contender->loop())),
        ]);
        $this->report->table(__FUNCTION__, 'One process, an empty closure', ['CLI' => 'ns', 'FPM' => 'ns'], $rows);
    }

    public function newNames(): void
    {
        [$id, $directory] = [0, getenv('BATON_SCRATCH')];
        $code = static function (): void {
        };
        $this->report->table(
            __FUNCTION__,
            'A new name each time',
            ['Time' => 'ns'],
            [
                'Mutex' => [$this->measure->loop(static function (int $count) use (&$id, $code): void {
                    for ($end = $id + $count; $id < $end; $id++) {
                        ( new Mutex("goods:$id") )->synchronized($code);
                    }
                })],
                'fopen() and flock()' => [$this->measure->loop(static function (int $count) use (
                    &$id,
                    $code,
                    $directory,
                ): void {
                    for ($end = $id + $count; $id < $end; $id++) {
                        flock($file = fopen("$directory/goods-$id.lock", 'c'), LOCK_EX);
                        $code();
                        fclose($file);
                    }
                })],
            ],
        );
    }

    public function hammered(): void
    {
        $contenders = [...Contender::each(0, 'Mutex', 'Mutex, fair', 'flock()', 'sysvsem'), ...Contender::optional()];
        $rows = self::rows($contenders, function (Contender $contender): array {
            $outcome = $this->measure->contended($contender, new Load(8, 2 * $this->measure->scale));
            return [$outcome->perSecond, $outcome->longestWait];
        });
        $this->report->table(
            __FUNCTION__,
            '8 processes, no hold, no pause',
            ['Turns' => '/s', 'Longest wait' => 'ns'],
            $rows,
        );
    }

    public function busy(): void
    {
        $contenders = Contender::each(0, 'Mutex', 'Mutex, fair', 'FlockMutex', 'flock()', 'sysvsem');
        $this->busyTable(__FUNCTION__, 'On one host', [...$contenders, ...Contender::optional()]);
    }

    public function busyUnderFpm(): void
    {
        $contenders = Contender::each(0, 'Mutex', 'FlockMutex', 'php-lock, timed');
        $this->busyTable(__FUNCTION__, 'Under FPM, with timeouts', $contenders, underFpm: true);
    }

    public function busyOnRedis(): void
    {
        $this->busyTable(__FUNCTION__, 'On Redis', Contender::each(Redis::shared()->port, ...self::REDIS));
    }

    public function busyOnDistantRedis(): void
    {
        $proxy = new Proxy(Redis::shared());
        $proxy->fail(delay: 0.001);
        $this->busyTable(__FUNCTION__, 'On a Redis 1 ms away', Contender::each($proxy->port, ...self::REDIS));
    }

    /** @param list<Contender> $contenders */
    private function busyTable(string $section, string $where, array $contenders, bool $underFpm = false): void
    {
        $load = new Load(16, 4 * $this->measure->scale, hold: 200, pause: 6000);
        $run = $underFpm ? $this->measure->contendedUnderFpm(...) : $this->measure->contended(...);
        $rows = self::rows($contenders, static function (Contender $contender) use ($run, $load): array {
            $outcome = $run($contender, $load);
            return [$outcome->perSecond, $outcome->p99Wait, $outcome->longestWait];
        });
        $this->report->table($section, "$where: 16 processes, 200 µs hold, 0 to 6 ms pause", self::BUSY, $rows);
    }

    public function buyers(): void
    {
        $contenders = Contender::each(Redis::shared()->port, ...self::REDIS, ...['Laravel on Baton']);
        $rows = self::rows($contenders, fn (Contender $contender): array => [$this->measure->median(
            $contender->label === 'Laravel' ? 1 : 5,
            fn (): float => $this->measure->contended($contender, new Load(50, 0, hold: 1000))->time,
        )]);
        $this->report->table(
            __FUNCTION__,
            'On Redis: 50 buyers at once, 1 ms hold',
            ['Until all are served' => 'ns'],
            $rows,
        );
    }

    public function uncontendedOnRedis(): void
    {
        $redis = Redis::shared();
        $used = static fn (): array => [
            ( $redis->info('used_cpu_user') + $redis->info('used_cpu_sys') ) * 1e9,
            (int) $redis->info('total_commands_processed'),
        ];
        $contenders = Contender::each($redis->port, ...self::REDIS, ...['Laravel on Baton']);
        $rows = self::rows($contenders, function (Contender $contender) use ($used): array {
            $time = $this->measure->alone($synchronized = $contender->synchronizer());
            [$before, $count] = [$used(), (int) ( 5000 * $this->measure->scale )];
            array_map(static fn (): mixed => $synchronized('time'), range(1, $count));
            return [
                $time,
                ...array_map(static fn (float $now, float $then): float => ( $now - $then ) / $count, $used(), $before),
            ];
        });
        $columns = ['Time' => 'ns', "Redis's CPU" => 'ns', 'Commands, with those in scripts' => ''];
        $this->report->table(__FUNCTION__, 'On Redis: one process, an empty closure', $columns, $rows);
    }

    /** @param list<Contender> $contenders */
    private static function rows(array $contenders, \Closure $measure): \Generator
    {
        foreach ($contenders as $contender) {
            yield $contender->label => $measure($contender);
        }
    }
}
