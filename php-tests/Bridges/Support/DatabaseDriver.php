<?php

namespace BatonTests\Bridges\Support;

use Baton\Guard;
use Baton\LockLostException;
use Baton\Locks;
use Baton\UnavailableException;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

/** Locks on the application's own database. */
trait DatabaseDriver
{
    public static function databases()
    {
        return ['MySQL' => ['mysql', MariaDb::class], 'PostgreSQL' => ['pgsql', Postgres::class]];
    }

    /** @dataProvider databases */
    public function testContainersWhoseCacheIsInTheDatabaseSellExactlyTheStock($kind)
    {
        [$app, $dsn] = $this->shopOn($kind);
        $app->resetBaton(['rules' => ['checkout' => ['goods:{goods}', 'catalog' => 'shared']]]);
        $store = ['driver' => 'database', 'type' => 'database'];
        $app->configure('cache', ['default' => 'sql', 'stores' => ['sql' => $store]]);
        $app->configure('database', ['cache_store' => 'file']);
        self::assertFalse($this->isIndependent($app, self::container(), $app, self::container()));

        [$baton, $class, $hosts] = [static::FACADE, $app::class, [self::container(), self::container()]];
        $buy = function () use ($baton, $class) {
            for (say(), hear(), $sold = $i = 0; $i < 5; $i++) {
                $sold += $baton::transaction($baton::rule('checkout', goods: 1), function () use ($class) {
                    $stock = $class::sql('SELECT stock FROM goods');
                    usleep(2000);
                    $stock > 0 && $class::sql('UPDATE goods SET stock = ' . ($stock - 1));
                    return (int) ($stock > 0);
                });
            }
            return $sold;
        };
        $buyers = array_map(fn ($number) => $app->start($buy, $hosts[$number % 2]), range(1, 6));
        array_map(fn ($buyer) => $buyer->next(), $buyers);
        array_map(fn ($buyer) => $buyer->tell(), $buyers);
        self::assertSame(10, array_sum(array_map(fn ($buyer) => $buyer->next(), $buyers)));
        self::assertEquals(0, (new \PDO($dsn))->query('SELECT stock FROM goods')->fetchColumn());
    }

    /** @dataProvider databases */
    public function testKilledSessionTakesItsTransactionAndTheWorkerLocksAgain($kind, $server)
    {
        [$app, $dsn] = $this->shopOn($kind, ['driver' => 'database']);
        [$baton, $class] = [static::FACADE, $app::class];
        $id = $kind === 'mysql' ? 'SELECT CONNECTION_ID()' : 'SELECT pg_backend_pid()';
        $worker = $app->start(function () use ($baton, $class, $id) {
            say(get_class(thrown(fn () => $baton::transaction('a', function () use ($class, $id) {
                $class::sql('UPDATE goods SET stock = 0');
                say($class::sql($id)) ?? hear();
            }))));
            say($baton::lock('a')->synchronized(fn () => $class::sql($id), 5)) ?? hear();
            return $baton::transaction('a', fn () => $class::sql('SELECT stock FROM goods'));
        });
        $server::shared()->kill($worker->next());
        self::assertSame(LockLostException::class, $worker->tell()->next());
        // And while it is idle, as a queue worker is.
        $server::shared()->kill($worker->next());
        self::assertEquals(10, $worker->tell()->next());
    }

    /** @dataProvider databases */
    public function testFrameworkDoesNotReconnectAndWriteUnderALostLock($kind, $server)
    {
        [$app, $dsn] = $this->shopOn($kind, ['driver' => 'database']);
        $app->configure('database', ['connections' => ['server' => ['break_reconnect' => true]]]);
        [$baton, $class] = [static::FACADE, $app::class];
        $id = $kind === 'mysql' ? 'SELECT CONNECTION_ID()' : 'SELECT pg_backend_pid()';
        $worker = $app->start(function () use ($baton, $class, $id) {
            say(get_class(thrown(fn () => $baton::lock('a')->synchronized(function () use ($class, $id) {
                say($class::sql($id)) ?? hear();
                $sell = fn () => $class::sql('UPDATE goods SET stock = 0');
                array_map(thrown(...), [$sell, $sell, fn () => app('db')->transaction($sell)]);
            }))));
            return $class::sql('SELECT stock FROM goods');
        });
        $server::shared()->kill($worker->next());
        self::assertEquals([LockLostException::class, 10], [$worker->tell()->next(), $worker->next()]);
    }

    /** @dataProvider databases */
    public function testLockIsOnTheChosenConnectionWithItsTransactionAndFreeAfterAFailure($kind)
    {
        [$app] = $this->shopOn($kind, ['driver' => 'database', 'connection' => 'server']);
        $app->configure('database', ['default' => 'sqlite']);
        [$baton, $isLaravel] = [static::FACADE, $app instanceof LaravelApp];
        $worker = $app->start(function () use ($baton, $isLaravel) {
            $database = $isLaravel ? app('db')->connection('server') : app('db')->connect('server');
            say($baton::transaction('a', fn () => $database->getPdo()->inTransaction()));
            $fail = fn () => $database->getPdo()->exec('nonsense');
            say(get_class(thrown(fn () => $baton::transaction('a', $fail))));
            say(get_class(thrown(fn () => $database->transaction(fn () => $baton::lock('b')->synchronized($fail)))));
            return hear();
        });
        self::assertSame([true, 'PDOException', 'PDOException'], [$worker->next(), $worker->next(), $worker->next()]);
        self::assertTrue($app->run(fn () => isFree($baton::all($baton::lock('a'), $baton::lock('b')))));
    }

    public function testLockIsOnTheConnectionThatWrites()
    {
        [$app] = $this->shopOn('mysql', ['driver' => 'database']);
        [$socket, $baton] = [MariaDb::shared()->socket, static::FACADE];
        $dsns = [MariaDb::shared()->dsn, 'mysql:unix_socket=/nowhere'];
        $app->configure('database', ['connections' => ['server' => $app instanceof LaravelApp
            ? ['read' => ['unix_socket' => '/nowhere'], 'write' => ['unix_socket' => $socket]]
            : ['deploy' => 1, 'rw_separate' => true, 'hostname' => 'a,b', 'dsn' => implode(',', $dsns)]]]);
        self::assertTrue($app->run(fn () => $baton::lock('a')->synchronized(fn (Guard $guard) => $guard->isHeld())));
    }

    public function testDatabaseDriverSaysWhatItCannotDo()
    {
        [$app] = $this->shopOn('mysql', ['driver' => 'database']);
        $refusals = $app->run(fn () => array_map(fn ($it) => [get_class($it = thrown($it)), $it->getMessage()], [
            fn () => app(Locks::class)->wide('a')->synchronized('time'),
            fn () => app(Locks::class)->lock('a', permits: 2),
            fn () => app(Locks::class)->statuses(),
            fn () => (new Locks(['driver' => 'database', 'connection' => 'time'(...), 'retries' => 1]))->lock('a'),
        ]));
        foreach ($refusals as [$class, $message]) {
            self::assertSame(\LogicException::class, $class);
            self::assertMatchesRegularExpression('/ Use .*redis/i', $message);
        }
        $nowhere = ['unix_socket' => '/nowhere', 'dsn' => 'mysql:unix_socket=/nowhere'];
        $app->configure('database', ['connections' => ['server' => $nowhere]]);
        $take = fn () => get_class(thrown(fn () => app(Locks::class)->lock('a')->synchronized('time')));
        self::assertSame(UnavailableException::class, $app->run($take));
    }
}
