<?php

declare(strict_types=1);

namespace BatonBench;

use Baton\RedisMutex;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\Scheduler;
use Closure;

use function BatonTests\Support\hear;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** What many waiters, holders or expired leases cost everybody else. Each public method is a section. */
final class Crowds
{
    private const INDEX = 'baton:#baton#index';

    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function crowdsInTheTable(): void
    {
        $rows = array_map(fn (Closure $load): array => $this->whileStill($load, null), $this->loads());
        $columns = ["Waiters' share of a core" => '%', 'An unrelated lock' => 'ns'];
        $this->report->table(__FUNCTION__, 'Crowds on Mutex, while nothing changes', $columns, $rows);
    }

    public function crowdsOnRedis(): void
    {
        $rows = array_map(fn (Closure $load): array => $this->whileStill($load, self::redis()), $this->loads());
        $columns = [
            "Waiters' share of a core" => '%', 'An unrelated lock' => 'ns',
            'Share of Redis' => '%', 'Longest script' => 'ns',
        ];
        $this->report->table(__FUNCTION__, 'Crowds on RedisMutex, while nothing changes', $columns, $rows);
    }

    /** @return array<string, Closure(Crowd): Crowd> */
    private function loads(): array
    {
        $n = $this->scaled(...);
        $wide = static fn (Crowd $it, int $held): Crowd => $it->holding($n($held), 'a:%d')->waiting(1, 'a', wide: true);
        return [
            'nobody waits' => static fn (Crowd $it): Crowd => $it->holding(1, 'a'),
            '1,000 wait for one name' => static fn (Crowd $it): Crowd => $it->holding(1, 'a')->waiting($n(1000), 'a'),
            '3,000 wait for one name' => static fn (Crowd $it): Crowd => $it->holding(1, 'a')->waiting($n(3000), 'a'),
            'a wide waiter above 1,000 held names, and 10 nested waiters' =>
                static fn (Crowd $it): Crowd => $wide($it, 1000)->waiting(10, 'a:new:%d', nested: true),
            'one process holds 10,000 names' => static fn (Crowd $it): Crowd => $it->holding($n(10000), 'a:%d'),
            'the same, a wide waiter above them, and 50 nested waiters' =>
                static fn (Crowd $it): Crowd => $wide($it, 10000)->waiting(50, 'a:new:%d', nested: true),
            '200 wait behind a wide waiter, each for its own name' =>
                static fn (Crowd $it): Crowd => $wide($it, 1)->waiting($n(200), 'a:new:%d'),
            '1,000 processes hold all permits' => static fn (Crowd $it): Crowd => $it->holdingAll($n(1000), 'a'),
            'the same, and 300 wait' =>
                static fn (Crowd $it): Crowd => $it->holdingAll($n(1000), 'a')->waiting($n(300), 'a', $n(1000)),
        ];
    }

    /** @return list<float> */
    private function whileStill(Closure $load, ?Redis $redis): array
    {
        $at = $redis ? new Place('redis', $redis->url()) : new Place('mutex');
        $crowd = $load(new Crowd($at));
        $this->sleep(5);
        $redis?->call('SLOWLOG', 'RESET');
        [$usage, $cpu, $start] = [$redis ? Usage::of($redis) : null, $crowd->cpu(), hrtime(true)];
        $this->sleep(10);
        [$used, $percent] = [$redis ? Usage::of($redis)->since($usage) : null, (hrtime(true) - $start) / 100];
        $ofRedis = $redis ? [$used->cpu / $percent, self::longestScript($redis)] : [];
        $ofCore = ($crowd->cpu() - $cpu) / $percent;
        return [$ofCore, $this->measure->alone($at->lock('b:1')->synchronized(...)), ...$ofRedis];
    }

    public function leftovers(): void
    {
        $columns = ['Takes' => 'ns', 'Longest script' => 'ns', 'Memory left in Redis' => 'bytes'];
        $this->report->table(__FUNCTION__, 'Bursts, and what they leave behind', $columns, [
            '100,000 leases expire unreleased, and go unasked' => $this->expiredLeases(wide: false),
            'the same, but their process has ended, and then `wide()`' => $this->expiredLeases(wide: true),
            '1,000 readers are admitted at once' => $this->readers(),
            'a wide lock in a table in which 18,000 names were once held' => [$this->wideAfterBurst(), null, null],
            'a lock on each of 17 Redis URLs in rotation' => [$this->rotation(), null, null],
        ]);
    }

    /** @return list<float> */
    private function expiredLeases(bool $wide): array
    {
        [$redis, $count, $seconds] = [self::redis(), $this->scaled(100_000), 30 * $this->measure->scale];
        $at = new Place('redis', $redis->url());
        $at->lock('lasting')->lease(600)->acquire();
        [$size, $memory] = [$redis->call('ZCARD', self::INDEX), $redis->info('used_memory')];
        $end = microtime(true) + $seconds;
        $taker = Process::php(function () use ($at, $count, $end) {
            foreach (range(1, $count) as $number) {
                $at->lock("a:$number")->lease($end - microtime(true))->acquire();
            }
            say();
            hear();
        });
        $taker->next(60);
        $wide && $taker->kill();
        time_sleep_until($end);
        $redis->call('SLOWLOG', 'RESET');
        $haveGone = static fn (): bool => usleep(100_000) ?? $redis->call('ZCARD', self::INDEX) <= $size;
        $wide ? $at->lock()->wide()->synchronized('time', 60) : until($haveGone, patience: 300);
        $time = (microtime(true) - $end) * 1e9;
        return [$time, self::longestScript($redis), max(0, $redis->info('used_memory') - $memory)];
    }

    /** @return list<float|null> */
    private function readers(): array
    {
        [$redis, $count] = [self::redis(), $this->scaled(1000)];
        $guard = ($at = new Place('redis', $redis->url()))->lock()->acquire();
        $readers = Process::php(function () use ($at, $count) {
            [$loop, $guards] = [new Scheduler(), new \ArrayObject()];
            foreach (range(1, $count) as $reader) {
                $loop->go(fn () => $guards[] = $at->lock()->shared()->acquire());
            }
            $loop->run();
            say(hrtime(true));
            hear();
        });
        until(static fn (): bool => $redis->call('ZCARD', self::INDEX) > 3 * $count + 3);
        $redis->call('SLOWLOG', 'RESET');
        $start = hrtime(true);
        $guard->release();
        return [$readers->next() - $start, self::longestScript($redis), null];
    }

    private function wideAfterBurst(): float
    {
        (new Crowd($at = new Place('mutex')))->holding(18_000, 'a:%d');
        return $this->measure->alone($at->lock()->wide()->synchronized(...));
    }

    private function rotation(): float
    {
        $url = Redis::shared()->url();
        $locks = array_map(static fn (int $it): RedisMutex => new RedisMutex("$url?timeout=2.$it", 'a'), range(10, 26));
        return $this->measure->alone(static function (Closure $code) use ($locks): void {
            array_map(static fn (RedisMutex $lock): mixed => $lock->synchronized($code), $locks);
        }) / count($locks);
    }

    private static function redis(): Redis
    {
        return new Redis("slowlog-log-slower-than 100\nslowlog-max-len 100000");
    }

    /** None if all took under 100 µs. */
    private static function longestScript(Redis $redis): ?float
    {
        $isScript = static fn (array $entry): bool => str_starts_with(strtoupper($entry[3][0]), 'EVAL');
        $times = array_column(array_filter($redis->call('SLOWLOG', 'GET', 100_000), $isScript), 2);
        return $times ? 1000 * max($times) : null;
    }

    private function scaled(int $count): int
    {
        return (int) ceil($count * $this->measure->scale);
    }

    private function sleep(float $seconds): void
    {
        usleep((int) ($seconds * 1e6 * $this->measure->scale));
    }
}
