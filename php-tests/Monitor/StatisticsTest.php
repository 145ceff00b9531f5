<?php

namespace BatonTests\Monitor;

use Baton\FlockMutex;
use Baton\Monitor;
use Baton\Mutex;
use Baton\RedisMutex;
use BatonTests\Support\Fpm;
use BatonTests\Support\Place;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

final class StatisticsTest extends TestCase
{
    private $ini;
    /** Of its own, since whoever finds another test's dead holder would count it. */
    private Redis $redis;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->ini = ['baton.table' => scratch() . '/table', 'baton.table_size' => '3M'];
    }

    private function stats()
    {
        $rows = $this->spawn(fn () => say(Monitor::stats()), $this->ini)->next();
        return array_combine(array_map(fn ($row) => "$row[class] $row[pattern]", $rows), $rows);
    }

    public function testCountsOfAllProcessesAndClassesAreExactAndGroupedByPattern()
    {
        $url = $this->redis->url();
        $this->race(
            4,
            function () use ($url) {
                for ($i = 0; $i < 20000; $i++) {
                    ( new Mutex('goods:' . ( $i % 3 )) )->synchronized(
                        fn () => ( $i % 100 ) || ( new Mutex("user:$i:cart") )->synchronized('time'),
                    );
                }
                ( new RedisMutex($url, 'goods:7') )->synchronized(fn () => usleep(20000));
                ( new FlockMutex(getenv('BATON_SHM') . '/goods-7.lock') )->synchronized('time');
                Monitor::stats();
            },
            $this->ini,
        );
        $stats = $this->stats();
        self::assertSame([80000, 800, 4, 4], array_column($stats, 'acquisitions'));
        self::assertSame([80000, 800, 4, 4], array_column(array_column($stats, 'hold'), 'count'));
        self::assertSame(
            ['Mutex goods:*', 'Mutex user:*:cart', 'RedisMutex goods:*'],
            array_slice(array_keys($stats), 0, 3),
        );
        self::assertMatchesRegularExpression('/^FlockMutex .*goods-\*.lock$/', array_key_last($stats));
        ['contended' => $contended, 'wait' => $wait, 'hold' => $hold] = $stats['RedisMutex goods:*'];
        self::assertSame([4, 4], [$wait['count'], array_sum(array_column($wait['buckets'], 'count'))]);
        self::assertGreaterThan(0, $contended);
        self::assertGreaterThanOrEqual(0.02, min($hold['p50'], $hold['seconds'] / 4, $wait['p99'] * 2));
    }

    public function testFailuresAreCounted()
    {
        $doomed = $this->holder(fn () => new Mutex('a'), $this->ini);
        $url = $this->redis->url();
        $user = $this->spawn(function () use ($url) {
            thrown(fn () => ( new Mutex('a') )->synchronized('time', 0.01));
            thrown(fn () => ( new Mutex('a', maxWaiters: 0) )->synchronized('time'));
            isFree(new Mutex('a'));
            say();
            hear();
            thrown(fn () => (new Mutex('a'))
                ->shared()
                ->synchronized(fn () => ( new Mutex('a') )->synchronized('time')));
            thrown(fn () => ( $lost = new RedisMutex($url, 'counted') )->synchronized(
                fn () => $lost->lease(1)->forceRelease(),
            ));
        }, $this->ini);
        $user->next();
        $doomed->kill();
        $user->tell()->wait();
        $stats = $this->stats();
        $expected = [
            'acquisitions' => 2,
            'timeouts' => 1,
            'refusals' => 2,
            'deadlocks' => 1,
            'losses' => 0,
            'recoveries' => 1,
        ];
        self::assertSame($expected, array_intersect_key($stats['Mutex a'], $expected));
        self::assertSame(1, $stats['RedisMutex counted']['losses']);
    }

    public function testStatisticsOutliveFpmRequests()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $fpm = new Fpm(2, 'pm.max_requests = 2', $this->ini);
        for ($i = 0; $i < 5; $i++) {
            $fpm->run(fn () => array_map(fn () => isFree(new Mutex('web')), range(1, 1000)));
        }
        self::assertSame(5000, $this->stats()['Mutex web']['acquisitions']);
    }

    public function testEndlessPatternsFitInFixedMemory()
    {
        $this->spawn(function () {
            for (
                $word = 'aaaa', $i = 0;
                $i < 20000;
                $i++, $word = strtr(base_convert($i, 10, 16), '0123456789', 'ghijklmnop')
            ) {
                isFree(new Mutex($i < 10000 ? "user:$word" : "$word:x"));
            }
        }, $this->ini)->wait();
        $stats = $this->stats();
        self::assertLessThanOrEqual(1024, count($stats));
        self::assertSame(20000, array_sum(array_column($stats, 'acquisitions')));
        self::assertGreaterThan(9900, $stats['Mutex user:*']['acquisitions']);
        self::assertLessThan(3e6, filesize("{$this->ini['baton.table']}.stats"));
    }

    public function testOddNamesDoNotCrowdOutABusyPattern()
    {
        $this->spawn(function () {
            for ($i = 0; $i < 5000; $i++) {
                $word = strtr(base_convert($i, 10, 16), '0123456789', 'ghijklmnop');
                array_map(fn ($it) => isFree(new Mutex($it)), ["$word:x", "cron:$word", "mail:$word.lee@x.example"]);
            }
            for ($daemon = new Mutex('cron:invoices'), $i = 0; $i < 1000; $i++) {
                isFree(new Mutex("orders:$i")) && isFree($daemon);
            }
        }, $this->ini)->wait();
        $counts = array_map(fn ($row) => $row['acquisitions'], $this->stats());
        self::assertSame([17000, 5000], [array_sum($counts), $counts['Mutex mail:*']]);
        self::assertGreaterThan(800, min($counts['Mutex orders:*'] ?? 0, $counts['Mutex cron:invoices'] ?? 0));
    }

    public function testRedisAndFileLocksWorkWithoutAUsableTable()
    {
        foreach ([new Place('flock'), new Place('redis', $this->redis->url())] as $at) {
            $holder = $this->holder(fn () => $at->lock(), ['baton.table' => '/nowhere/table']);
            self::assertFalse(isFree($at->lock()));
            self::release($holder);
        }
    }
}
