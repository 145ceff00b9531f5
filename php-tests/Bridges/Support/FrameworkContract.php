<?php

namespace BatonTests\Bridges\Support;

use Baton\LockLostException;
use Baton\Locks;
use Baton\Mutex;
use BatonTests\Support\Fpm;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

/** What the Laravel and the ThinkPHP bridge both promise. The closures run in a booted application. */
abstract class FrameworkContract extends TestCase
{
    use DatabaseDriver;
    use Defaults;
    use Routes;
    use Snapshots;

    /** The facade's class. */
    protected const FACADE = '';
    /** The database facade's class, and its method that begins a transaction. */
    protected const DATABASE = ['', ''];

    abstract protected function app(array $baton = []): App;

    /**
     * @testWith ["local"]
     *           ["redis"]
     */
    public function testFiftyBuyersUnderFpmGetExactlyTheTenItems($driver)
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $app = $this->app();
        $driver === 'redis' && $app->useRedis(Redis::shared());
        $app->command('shop:open');
        $fpm = new Fpm(50, ini: ['opcache.file_update_protection' => 0]);
        // ThinkPHP's rewrite rule passes the path as "s".
        $post = fn ($uri) => $fpm->start("$app->directory/public/index.php", "$uri?s=$uri", 'POST');
        self::assertSame(410, $fpm->finish($post('/buy/2/1'))[0], $app->log());

        $answers = array_map($fpm->finish(...), array_map(fn ($user) => $post("/buy/1/$user"), range(1, 50)));
        self::assertEquals([201 => 10, 410 => 40], array_count_values(array_column($answers, 0)), $app->log());
        $clicks = array_column(array_map($fpm->finish(...), array_map(fn () => $post('/pay/1'), range(1, 8))), 0);
        self::assertSame([200], array_values(array_diff($clicks, [409, 410])), $app->log());

        $database = new \PDO('sqlite:' . current(glob("$app->directory/{,storage/}shop.sqlite", GLOB_BRACE)));
        $totals = 'SELECT (SELECT stock FROM goods), COUNT(DISTINCT user), SUM(payments) FROM orders';
        self::assertSame([0, 10, 1], $database->query($totals)->fetch(\PDO::FETCH_NUM));
    }

    public function testFacadeIsDiscoveredAndFollowsTheDriver()
    {
        [$app, $baton] = [$this->app(), static::FACADE];
        $hold = fn () => $baton::lock('a')->synchronized(fn () => say() ?? hear());
        ($holder = $app->start($hold))->next();
        self::assertFalse(isFree(new Mutex("{$app->scope}a")));

        $app->configure('baton', ['driver' => 'flock']);
        ($holder = $app->start($hold))->next();
        $file = current(glob("$app->directory/{runtime,storage/framework}/locks/*a.lock", GLOB_BRACE));
        self::assertFalse(flock(fopen($file, 'r'), LOCK_EX | LOCK_NB));

        $app->useRedis(Redis::shared());
        ($holder = $app->start($hold))->next();
        self::assertCount(1, Redis::shared()->call('KEYS', "*baton:{$app->scope}a"));
    }

    public function testLockTakenInATransactionLastsUntilItEnds()
    {
        [$app, $baton, [$db, $begin]] = [$this->app(), static::FACADE, static::DATABASE];
        $seen = $app->run(function () use ($app, $baton, $db, $begin) {
            $ways = [
                'synchronized' => fn ($lock) => $lock->synchronized(fn () => 1),
                'trySynchronized' => fn ($lock) => $lock->trySynchronized(fn () => 1),
                'acquire' => fn ($lock) => $lock->acquire()->release(),
                'check' => fn ($lock) => $lock->check(fn () => true)->then(fn () => 1),
                'optimistic' => fn ($lock) => $lock->optimistic(fn () => 1, 0),
                'shared' => fn ($lock) => $lock->shared()->synchronized(fn () => 1),
                'wide' => fn ($lock) => $lock->wide()->synchronized(fn () => 1),
                'all' => fn ($lock) => $baton::all($lock, $baton::lock('b'))->synchronized(fn () => 1),
                'rule' => fn () => $baton::rule('checkout', goods: 1, user: 2)->synchronized(fn () => 1),
                'transaction' => fn ($lock) => $baton::transaction($lock, fn () => 1),
                'throwing' => fn ($lock) => thrown(fn () => $lock->synchronized(fn () => throw new \Exception())),
            ];
            [$lock, $raw] = [$baton::lock('goods:1'), new Mutex("{$app->scope}goods:1")];
            foreach ($ways as $name => $way) {
                $way($lock);
                $free = [isFree($raw)];
                foreach (['commit', 'rollback'] as $end) {
                    $db::$begin();
                    $db::$begin();
                    $way($lock);
                    $db::$end();
                    $free[] = isFree($raw);
                    $db::$end();
                    $free[] = isFree($raw);
                }
                $seen[$name] = $free;
            }
            return $seen;
        });
        self::assertSame(array_fill_keys(array_keys($seen), [true, false, true, false, true]), $seen);
    }

    public function testTransactionKeepsOnlyLocksThatWereEntered()
    {
        [$app, $baton, [$db]] = [$this->app(), static::FACADE, static::DATABASE];
        $busy = (new Mutex("{$app->scope}busy"))->acquire();
        self::assertSame(['otherwise', false, 1, true], $app->run(function () use ($app, $baton, $db) {
            return $db::transaction(fn () => [
                $baton::lock('busy')->trySynchronized(fn () => 'ran', fn () => 'otherwise'),
                $baton::lock('a')->check(fn () => false)->then(fn () => 'ran'),
                $baton::lock('a')->optimistic(fn () => 1),
                isFree(new Mutex("{$app->scope}a")),
            ]);
        }));
        $busy->release();
    }

    public function testLockWaitsForEveryConnectionThatWasInATransaction()
    {
        [$app, $baton, [, $begin]] = [$this->app(), static::FACADE, static::DATABASE];
        $other = ['driver' => 'sqlite', 'type' => 'sqlite', 'database' => ':memory:'];
        $app->configure('database', ['connections' => ['other' => $other]]);
        self::assertSame([false, true], $app->run(function () use ($app, $baton, $begin) {
            $connect = method_exists(app('db'), 'connection') ? app('db')->connection(...) : app('db')->connect(...);
            $connections = [$connect('sqlite'), $connect('other')];
            array_map(fn ($connection) => $connection->$begin(), $connections);
            $baton::lock('a')->synchronized(fn () => 1);
            return array_map(fn ($each) => $each->commit() ?? isFree(new Mutex("{$app->scope}a")), $connections);
        }));
    }

    public function testHoldingInTransactionsCanBeTurnedOff()
    {
        [$app, $baton, [$db]] = [$this->app(['hold_in_transactions' => false]), static::FACADE, static::DATABASE];
        self::assertTrue($app->run(function () use ($app, $baton, $db) {
            $take = fn () => $baton::lock('a')->synchronized(fn () => null);
            return $db::transaction(fn () => $take() ?? isFree(new Mutex("{$app->scope}a")));
        }));
    }

    public function testHelperLocksBeforeItBeginsAndRollsBackALostLock()
    {
        [$app, $baton, [$db]] = [$this->app()->useRedis(Redis::shared()), static::FACADE, static::DATABASE];
        $app->command('shop:open');
        $child = $app->start(function () use ($baton, $db) {
            $sell = fn () => $db::table('goods')->where('id', 1)->update(['stock' => 9]) && (say('in') ?? hear());
            say(get_class(thrown(fn () => $baton::transaction('a', $sell))));
            say(get_class(thrown(fn () => $baton::transaction('a', fn () => yield))));
            return [$db::table('goods')->value('stock'), $baton::transaction('a', fn () => 'result')];
        });
        self::assertSame('in', $child->next());
        self::assertSame(1, Redis::shared()->call('DEL', ...Redis::shared()->call('KEYS', "*{$app->scope}a")));
        self::assertSame(LockLostException::class, $child->tell()->next());
        self::assertSame(\ValueError::class, $child->next());
        self::assertEquals([10, 'result'], $child->next());
        self::assertMatchesRegularExpression('/error\W+Baton: .*-a"/i', $app->log());
    }

    public function testLockLostInsideTheApplicationsTransactionIsAnException()
    {
        [$app, $baton, [$db]] = [$this->app()->useRedis(Redis::shared()), static::FACADE, static::DATABASE];
        $app->command('shop:open');
        $child = $app->start(function () use ($baton, $db) {
            $lost = thrown(fn () => $db::transaction(function () use ($baton, $db) {
                $baton::lock('a')->synchronized(fn () => $db::table('goods')->where('id', 1)->update(['stock' => 9]));
                say('in') ?? hear();
            }));
            $isToldFirst = !app()->bound('events') || class_exists('Illuminate\Database\Events\TransactionCommitting');
            return [get_class($lost), $isToldFirst, (int) $db::table('goods')->value('stock')];
        });
        self::assertSame('in', $child->next());
        Redis::shared()->call('DEL', ...Redis::shared()->call('KEYS', "*{$app->scope}a"));
        [$class, $isToldFirst, $stock] = $child->tell()->next();
        self::assertSame([LockLostException::class, $isToldFirst ? 10 : 9], [$class, $stock]);
    }

    public function testListingShowsHoldersAndWaitersAsPlainText()
    {
        [$app, $baton] = [$this->app(), static::FACADE];
        self::assertStringContainsString('No lock is held', $app->command('baton:locks'));
        $name = "<error>é\e[2J\n";
        $holder = $app->start(function () use ($baton, $name) {
            $baton::lock($name)->synchronized(fn () => say() ?? hear());
        });
        $holder->next();
        $waiter = $this->waiter(new Mutex($app->scope . $name), fn () => (new Mutex($app->scope . $name))->shared());
        $foreign = (new Mutex('of another application'))->acquire();
        self::assertMatchesRegularExpression(
            "/^Driver local, .*\n\"$app->scope<error>é\\\\x1b\\[2J\\\\x0a\"\n"
            . " +held .* s +exclusive +pid $holder->pid on .*script.php:\\d+\n"
            . " +waiting .* s +shared +pid $waiter->pid on .* behind \"$app->scope<error>.*\n$/D",
            $app->command('baton:locks'),
        );
        $foreign->release();
    }

    public function testAlertsReachTheLogOnOneLine()
    {
        [$app, $baton] = [$this->app(), static::FACADE];
        $guard = (new Mutex("{$app->scope}{name}\nforged"))->acquire();
        $app->run(function () use ($baton) {
            thrown(fn () => $baton::lock("{name}\nforged")->synchronized(fn () => 1, 0.01));
        });
        self::assertMatchesRegularExpression('/warning\W+Baton: Timed out .*forged/i', $app->log());
        self::assertDoesNotMatchRegularExpression('/^forged/m', $app->log());
        $guard->release();
    }

    public function testCommandsUseAndShowTheApplicationsDriverPrefixAndNamespace()
    {
        [$app, $baton] = [$this->app()->useRedis($redis = new Redis()), static::FACADE];
        $finish = fn (...$words) => [($command = $app->startCommand(...$words))->wait(), $command->log()];
        $holder = $app->start(function () use ($baton) {
            $lost = thrown(fn () => $baton::lock('cron:invoices')->synchronized(fn () => say() ?? hear()));
            return $lost::class;
        });
        $holder->next();
        $where = "/^Driver redis, prefix \".*baton:\", namespace \"$app->scope\"/";
        $steps = [
            [0, "pid $holder->pid", 'baton:locks'],
            [0, 'Skipped', 'baton:run', 'cron:invoices', '--skip', '--', 'shop:open'],
            [75, "pid $holder->pid", 'baton:run', 'cron:invoices', '--timeout=0.05', '--', 'shop:open'],
            [1, 'Did you mean "cron:invoices"?', 'baton:release', 'invoices'],
            [0, "pid $holder->pid", 'baton:release', "{$app->scope}cron:invoices"],
            [0, 'baton:run', 'baton:run', 'cron:invoices', '--', 'baton:locks'],
            [null, 'The application can lock', 'baton:doctor'],
            [null, "127.0.0.1:$redis->port", 'baton:doctor'],
        ];
        foreach ($steps as $step) {
            [$status, $output] = $finish(...array_slice($step, 2));
            self::assertSame($step[0] ?? (int) str_contains($output, 'PROBLEM'), $status, $output);
            self::assertMatchesRegularExpression($where, $output);
            self::assertStringContainsString($step[1], $output);
        }
        self::assertSame(\Baton\LockLostException::class, $holder->tell()->next());
        $redis->process->kill();
        self::assertSame([1, 69], [$finish('baton:doctor')[0], $finish('baton:run', 'a', '--', 'shop:open')[0]]);
        $app->configure('baton', ['driver' => 'flock']);
        self::assertStringContainsString('free as soon as its holder ends', $finish('baton:release', 'a')[1]);
        self::assertStringContainsString('has no listing', $finish('baton:locks')[1]);
    }

    public function testShopRunsOnALaptopWithoutTheExtension()
    {
        [$app, $baton] = [$this->app(['driver' => 'auto'])->cacheOn(Redis::shared()), static::FACADE];
        $app instanceof LaravelApp
            ? $app->configure('app', ['env' => 'local'])->configure('baton', ['cache_locks' => true])
            : $app->write('.env', 'APP_ENV=local');
        $app->configure('baton', ['max_waiters' => 50])->command('shop:open');
        $visit = function () use ($app, $baton) {
            $baton::transaction($baton::wide('order'), fn () => say() ?? hear());
            $isLaravels = !$app instanceof LaravelApp || cache()->lock('a')::class !== \Baton\Laravel\LeaseLock::class;
            return [$app::post('/buy/1/2')[0], $app::post('/pay/1')[0], $isLaravels];
        };
        ($laptop = $app->start($visit, App::phpWithoutBaton()))->next();
        $isFree = fn () => isFree($baton::lock('order:1'));
        self::assertFalse($app->run($isFree, App::phpWithoutBaton()));
        self::assertTrue($app->run($isFree), 'With the extension, auto is Redis');
        self::assertFalse($app->configure('baton', ['driver' => 'flock', 'max_waiters' => null])->run($isFree));
        self::assertSame([201, 200, true], $laptop->tell()->next());
    }

    public function testApplicationTestsRunOnTheFakeWithoutTheExtension()
    {
        [$app, $baton] = [$this->app(), static::FACADE];
        $app->command('shop:open');
        [$refusal, $statuses, $locked] = $app->run(function () use ($app, $baton) {
            $refusal = thrown(fn () => $baton::lock('a'))->getMessage();
            $fake = $baton::fake()->busy('pay:1');
            $statuses = [$app::post('/buy/1/2')[0], $app::post('/pay/1')[0]];
            return [$refusal, [...$statuses, app(Locks::class) === $fake], $fake->locked()];
        }, App::phpWithoutBaton());
        self::assertStringContainsString('extension=baton', $refusal);
        self::assertSame([[201, 409, true], ['goods:1', 'user:2']], [$statuses, $locked]);
    }
}
