<?php

declare(strict_types=1);

namespace BatonBench;

use Baton\Lock;
use BatonTests\Support\Cluster;
use BatonTests\Support\Fpm;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\Script;
use Closure;

use function Baton\all;
use function BatonTests\Support\freePort;
use function BatonTests\Support\hear;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\until;

/** What Baton's other paths cost. Each public method is a section. */
final class Costs
{
    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function modes(): void
    {
        $alone = fn (Closure $make): Closure => fn (Place $at): float => $this->measure->alone(
            $make($at)->synchronized(...),
        );
        $this->table(
            __FUNCTION__,
            'Modes and sizes, uncontended',
            ['mutex', 'redis'],
            [
                'exclusive' => $alone(static fn (Place $at): Lock => $at->lock('goods:1')),
                'shared()' => $alone(static fn (Place $at): Lock => $at->lock('goods:1')->shared()),
                'permits: 5' => $alone(static fn (Place $at): Lock => $at->lock('goods:1', permits: 5)),
                'wide()' => $alone(static fn (Place $at): Lock => $at->lock('goods')->wide()),
                'all() of 2' => $alone(static fn (Place $at): Lock => all($at->lock('goods:1'), $at->lock('user:2'))),
                'all() of 20' => $alone(static fn (Place $at): Lock => all(...array_map($at->lock(...), range(1, 20)))),
                'a name of 1,024 bytes' => $alone(static fn (Place $at): Lock => $at->lock(str_pad(
                    '',
                    1024 - strlen($at->scope),
                    'goods:',
                ))),
                'acquire() and release()' => fn (Place $at): float => $this->measure->alone(
                    ( static fn (Lock $lock): Closure => static fn (): mixed => $lock->acquire()->release() )(
                        $at->lock(),
                    ),
                ),
                'narrow, 10 others held' => fn (Place $at): float => $this->beside(10, $at, $at->lock('goods:1')),
                'narrow, 10,000 others held' => fn (Place $at): float => $this->beside(
                    10000,
                    $at,
                    $at->lock('goods:1'),
                ),
                'wide, 10,000 others held' => fn (Place $at): float => $this->beside(
                    10000,
                    $at,
                    $at->lock('goods')->wide(),
                ),
            ],
        );
    }

    private function beside(int $count, Place $at, Lock $lock): float
    {
        $holder = Process::php(function () use ($count, $at) {
            $guards = array_map(fn ($id) => $at->lock("user:$id")->acquire(), range(1, $count));
            say();
            hear();
        });
        $holder->next();
        $time = $this->measure->alone($lock->synchronized(...));
        $holder->tell()->wait();
        return $time;
    }

    public function queues(): void
    {
        $this->table(
            __FUNCTION__,
            'Queues',
            ['mutex', 'redis'],
            [
                'a release with 10 waiters' => fn (Place $at): float => self::release($at, 10),
                'a release with 1,000 waiters' => fn (Place $at): float => self::release($at, 1000),
                'a turn among 500 processes' => function (Place $at): float {
                    $contender = $at->url ? new Contender('RedisMutex', url: $at->url) : new Contender('Mutex, fair');
                    return (
                        1e9
                        / $this->measure->contended(
                            $contender,
                            new Load((int) ( 500 * $this->measure->scale ), 2),
                        )->perSecond
                    );
                },
            ],
        );
    }

    /** The waiters are Fibers, and each that has had its turn queues again. */
    private static function release(Place $at, int $waiters): float
    {
        $child = Process::php(function () use ($at, $waiters) {
            [$loop, $lock, $times] = [new \BatonTests\Support\Scheduler(), $at->fair(), new \ArrayObject()];
            for ($i = 0; $i <= $waiters; $i++) {
                $loop->go(function () use ($loop, $lock, $times) {
                    while (count($times) < 200) {
                        $guard = $lock->acquire();
                        $loop->sleep(0);
                        $start = hrtime(true);
                        $guard->release();
                        count($times) < 200 && ( $times[] = hrtime(true) - $start );
                    }
                });
            }
            $loop->run();
            say(Measure::quantile((array) $times, 0.5));
        });
        return $child->next(120);
    }

    public function waiting(): void
    {
        $this->table(
            __FUNCTION__,
            'Waiting',
            ['mutex', 'flock', 'redis'],
            [
                'CPU for a second of waiting' => function (Place $at): float {
                    $guard = $at->lock()->acquire();
                    return Process::php(function () use ($at) {
                        $cpu = fn () => (int) file_get_contents('/proc/self/schedstat');
                        \BatonTests\Support\isFree($at->lock());
                        $before = $cpu();
                        \BatonTests\Support\thrown(fn () => $at->lock()->synchronized('time', 1));
                        say($cpu() - $before);
                    })->next();
                },
                'from SIGKILL to the next holder, at worst (ttl: 1)' => fn (Place $at): float => max(array_map(
                    static fn (): float => self::recovery($at),
                    range(1, $at->url ? 2 : 20),
                )),
            ],
        );
    }

    private static function recovery(Place $at): float
    {
        $holder = Process::php(fn () => $at->mortal()->synchronized(fn () => say() ?? hear()));
        $holder->next();
        $waiter = Process::php(fn () => say($at->lock()->synchronized(fn () => hrtime(true))));
        until(static fn (): int => \BatonTests\Support\waiting($at->lock()));
        usleep(random_int(0, 8000));
        $start = hrtime(true);
        $holder->signal(Process::KILL);
        return $waiter->next() - $start;
    }

    public function deadlock(): void
    {
        $this->table(__FUNCTION__, 'Two processes in a deadlock', ['mutex'], [
            'until one is told' => function (Place $at): float {
                $guard = $at->lock('a')->acquire();
                $other = Process::php(fn () => $at->lock('b')->synchronized(fn () => $at->lock('a')->acquire()));
                until(static fn (): array => $at->lock('a')->status()->waiters);
                usleep(50000);
                $start = hrtime(true);
                \BatonTests\Support\thrown(static fn (): mixed => $at->lock('b')->synchronized('time'));
                return hrtime(true) - $start;
            },
        ]);
    }

    public function firstUse(): void
    {
        $fpm = new Fpm();
        $first = static function (Place $at): Closure {
            return function () use ($at) {
                $lock = $at->lock();
                $start = hrtime(true);
                $lock->synchronized('time');
                return hrtime(true) - $start;
            };
        };
        $inCli = static fn (Closure $code): float => ( new Process([
            PHP_BINARY,
            Script::write($code, '\BatonTests\Support\say(%s);'),
        ]) )->next();
        $this->table(
            __FUNCTION__,
            'The first lock',
            ['mutex', 'flock', 'redis'],
            [
                'of a CLI process' =>
                    fn (Place $at): float => $this->measure->median(21, static fn (): float => $inCli($first($at))),
                'of an FPM request' =>
                    fn (Place $at): float => $this->measure->median(101, static fn (): float => $fpm->run($first($at))),
            ],
        );
    }

    public function idle(): void
    {
        file_put_contents($script = scratch() . '/empty.php', '<?php echo 1;');
        $directory = scratch();
        foreach (preg_grep('/baton\.ini$/', glob(getenv('PHP_INI_SCAN_DIR') . '/*'), PREG_GREP_INVERT) as $ini) {
            copy($ini, "$directory/" . basename($ini));
        }
        $pools = ['with Baton' => new Fpm(), 'without it' => new Fpm(wrapper: ['env', "PHP_INI_SCAN_DIR=$directory"])];
        $at = new Place('redis', Redis::shared()->url());
        $ownMemory = function () use ($at) {
            if (extension_loaded('baton')) {
                all(new \Baton\Mutex('a'), new \Baton\FlockMutex(__FILE__), $at->lock())->synchronized('time');
            }
            preg_match('/Anonymous: *(\d+)/', file_get_contents('/proc/self/smaps_rollup'), $kilobytes);
            return $kilobytes[1] * 1024;
        };
        $measure = fn (Fpm $fpm): array => [
            $this->measure->alone(static fn (): array => $fpm->finish($fpm->start($script))),
            $fpm->run($ownMemory),
        ];
        $columns = ['A request that takes no lock' => 'ns', 'Own memory after using all three classes' => 'bytes'];
        $this->report->table(__FUNCTION__, 'An FPM worker', $columns, array_map($measure, $pools));
    }

    public function topologies(): void
    {
        [$cluster, $primary, $tls] = [
            new Cluster(),
            new Redis(),
            Redis::withTls($port = freePort(), $keys = scratch()),
        ];
        [$replica, $cache] = [$primary->replica(), new Redis("maxmemory 1gb\nmaxmemory-policy volatile-lru")];
        $urls = [
            'TCP' => Redis::shared()->url(),
            'unix socket' => "unix://$tls->directory/redis.sock",
            'TLS' =>
                "rediss://localhost:$port?cafile=$keys/ca.crt"
                    . "&local_cert=$keys/client.crt&local_pk=$keys/client.key",
            'Cluster' => $cluster->url(),
            'with a replica' => $primary->url(),
            'under volatile-lru' => $cache->url(),
            'by host name' => 'redis://localhost:' . Redis::shared()->port,
        ];
        $measure = fn (string $url): array => $this->measure->aloneAndBusy(new Contender('RedisMutex', url: $url));
        $columns = ['Uncontended' => 'ns', ...Outcome::COLUMNS];
        $title = 'Ways to reach Redis: alone, and 16 processes';
        $this->report->table(__FUNCTION__, $title, $columns, array_map($measure, $urls));
    }

    /**
     * @param list<string> $kinds
     * @param array<string, Closure(Place): float> $rows
     */
    private function table(string $section, string $title, array $kinds, array $rows): void
    {
        $classes = array_intersect_key([
            'mutex' => 'Mutex',
            'flock' => 'FlockMutex',
            'redis' => 'RedisMutex',
        ], array_flip($kinds));
        $place = static fn (string $kind): Place => new Place($kind, $kind === 'redis' ? Redis::shared()->url() : '');
        $measure = static fn (Closure $row): array => array_map(static fn (string $kind): float => $row($place(
            $kind,
        )), $kinds);
        $this->report->table($section, $title, array_fill_keys($classes, 'ns'), array_map($measure, $rows));
    }
}
