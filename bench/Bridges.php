<?php

declare(strict_types=1);

namespace BatonBench;

use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\LaravelApp;
use BatonTests\Bridges\Support\ThinkApp;
use BatonTests\Support\Fpm;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;

use function BatonTests\Support\say;
use function BatonTests\Support\scratch;

/** What the frameworks' bridges cost, in the example shops. */
final class Bridges
{
    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function laravelOnRedis(): void
    {
        [$measure, $redis] = [$this->measure, Redis::shared()];
        $app = (new LaravelApp())->useRedis($redis);
        $ways = Contender::each($redis->port, 'Laravel', 'Laravel on Baton');
        $this->report->table(
            __FUNCTION__,
            'Laravel on Redis, a new lock each time: alone, and 16 processes with 200 µs hold and 0 to 6 ms pause',
            ['Uncontended' => 'ns', ...Outcome::COLUMNS],
            [
                'Baton::lock()' => $app->run(fn () => $measure->aloneAndBusy(new Contender('Baton::lock()'))),
                'Cache::lock()' => $measure->aloneAndBusy($ways[0]),
                'Cache::lock() on Baton' => $measure->aloneAndBusy($ways[1]),
            ],
        );
    }

    public function librariesOnOneHost(): void
    {
        [$measure, $directory] = [$this->measure, scratch()];
        $time = function () use ($measure, $directory) {
            Peers::load();
            $files = new \Baton\Locks(['driver' => 'flock', 'directory' => $directory]);
            $symfony = fn ($store) => fn ($code) => Peers::symfony($store, 'goods:1')($code);
            say(array_map($measure->alone(...), [
                fn ($code) => $files->lock('goods:1')->synchronized($code),
                $symfony(new \Baton\Symfony\BatonStore(extension_loaded('baton') ? new \Baton\Locks() : $files)),
                $symfony(new \Symfony\Component\Lock\Store\FlockStore($directory)),
            ]));
        };
        $ini = ['include_path' => '/usr/share/php'];
        $times = static fn (array $wrapper): array => Process::php($time, $ini, $wrapper)->next();
        $rows = array_map(null, $times([]), $times(array_slice(App::phpWithoutBaton(), 0, -1)));
        $this->report->table(
            __FUNCTION__,
            'Through a library on one host, a new lock each time',
            ['With the extension' => 'ns', 'Without, on files' => 'ns'],
            array_combine(['Baton\Locks, flock driver', 'Symfony, BatonStore', 'Symfony, FlockStore'], $rows),
        );
    }

    public function symfonyOnRedis(): void
    {
        $rows = [];
        foreach (Contender::each(Redis::shared()->port, 'BatonStore', 'LeaseStore', 'Symfony') as $it) {
            $rows[$it->label === 'Symfony' ? 'RedisStore' : $it->label] = $this->measure->aloneAndBusy($it);
        }
        $title = 'Symfony Lock on Redis: alone, and 16 processes with 200 µs hold and 0 to 6 ms pause';
        $this->report->table(__FUNCTION__, $title, ['Uncontended' => 'ns', ...Outcome::COLUMNS], $rows);
    }

    public function sessions(): void
    {
        [$measure, $fpm] = [$this->measure, new Fpm()];
        $ways = Contender::each(Redis::shared()->port, 'LockingHandler', 'phpredis, 2 ms', 'phpredis, 20 ms');
        $rows = $measure->busy($ways, 3, run: $measure->contendedByRequests(...));
        foreach ($ways as $way) {
            array_unshift($rows[$way->label], $fpm->run(fn () => $measure->alone($way->synchronizer())));
        }
        $title = 'One session in Redis under FPM: alone, and 16 clients with 200 µs hold and 0 to 6 ms pause';
        $this->report->table(__FUNCTION__, $title, ['Uncontended' => 'ns', ...Outcome::COLUMNS], $rows);
    }

    public function bridges(): void
    {
        $laravel = [\Baton\Laravel\Baton::class, \Illuminate\Support\Facades\DB::class];
        $columns = ['Laravel' => self::times(new LaravelApp(), ...$laravel)];
        if (ThinkApp::framework()) {
            $columns['ThinkPHP'] = self::times(new ThinkApp(), \Baton\ThinkPHP\Baton::class, \think\facade\Db::class);
        }
        $rows = [];
        foreach (array_keys($columns['Laravel']) as $label) {
            $rows[$label] = array_map(static fn (array $times): ?float => $times[$label] ?? null, $columns);
        }
        $title = 'Through a bridge: the local driver, MariaDB, a new lock each time';
        $this->report->table(__FUNCTION__, $title, array_fill_keys(array_keys($columns), 'ns'), $rows);
    }

    /** @return array<string, float> */
    private static function times(App $app, string $baton, string $db): array
    {
        $app->useDatabase(MariaDb::shared())->configure('baton', ['namespace' => true]);
        $app->configure('cache', ['stores' => ['file' => ['driver' => 'file', 'path' => "$app->directory/cache"]]]);
        $app->configure('database', ['connections' => ['server' => ['trigger_sql' => false]]]);
        return $app->run(function () use ($app, $baton, $db) {
            $app::sql('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
            $read = fn () => $app::sql('SELECT 1');
            $ways = [
                'Baton::lock()' => fn ($code) => $baton::lock('goods:1')->synchronized($code),
                'Baton::rule() of 2' => fn ($code) => $baton::rule('checkout', goods: 1, user: 2)->synchronized($code),
                'Baton::rule() of 201' =>
                    fn ($code) => $baton::rule('checkout', goods: range(1, 200), user: 2)->synchronized($code),
                'a transaction with one query, and no lock' => fn () => $db::transaction($read),
                'Baton::transaction() around it' => fn () => $baton::transaction('goods:1', $read),
                'Baton::lock() in it, after the query' =>
                    fn ($code) => $db::transaction(fn () => $read() && $baton::lock('goods:1')->synchronized($code)),
            ];
            if ($app instanceof LaravelApp) {
                $files = app('cache')->store('file');
                $ways['Cache::lock() on the file store'] = fn ($code) => $files->lock('a', 60)->get($code);
            }
            return array_map((new Measure(1.0))->alone(...), $ways);
        });
    }
}
