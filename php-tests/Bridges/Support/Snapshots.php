<?php

namespace BatonTests\Bridges\Support;

use Baton\ConflictException;
use Baton\Guard;
use Baton\Mutex;
use Baton\TimeoutException;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

/** Transactions on real database servers. */
trait Snapshots
{
    /** @return array{App, string} The application, with 10 items in stock, and a DSN for its database. */
    private function shopOn($kind, array $baton = [])
    {
        self::needs(extension_loaded("pdo_$kind"), "a PHP with pdo_$kind");
        self::needs($kind === 'mysql' || Postgres::binaries(), "Debian's PostgreSQL");
        [$app, $server] = [$this->app($baton), $kind === 'mysql' ? MariaDb::shared() : Postgres::shared()];
        (new \PDO($server->dsn))->exec('DROP TABLE IF EXISTS goods, other, rates; CREATE TABLE rates (id INT);
            CREATE TABLE goods (id INT PRIMARY KEY, stock INT); INSERT INTO goods VALUES (1, 10);
            CREATE TABLE other (id INT PRIMARY KEY, note INT); INSERT INTO other VALUES (1, 0), (2, 0)');
        return [$app->useDatabase($server), $server->dsn];
    }

    public static function histories()
    {
        [$committed, $repeatable] = ['ISOLATION LEVEL READ COMMITTED', 'ISOLATION LEVEL REPEATABLE READ'];
        yield 'MariaDB' => ['mysql', [
            'BEGIN' => 'fresh',
            'BEGIN; SELECT * FROM other' => 'refused',
            "BEGIN; /* a */ -- b\n (select note from other)" => 'refused',
            'BEGIN; WITH it AS (SELECT * FROM other) SELECT * FROM it' => 'refused',
            'BEGIN; SELECT (SELECT MAX(note) FROM other it) FROM other FOR UPDATE' => 'refused',
            'BEGIN; INSERT INTO other VALUES (3, 0); UPDATE other SET note = 1; DELETE FROM other' => 'fresh',
            'BEGIN; SELECT * FROM other FOR UPDATE' => 'needless',
            'BEGIN; SHOW FULL COLUMNS FROM other; SET @a = 1' => MariaDb::isMySql() ? 'refused' : 'fresh',
            'BEGIN; DELETE FROM other; BEGIN; SELECT * FROM other; ROLLBACK' => 'refused',
            'BEGIN; SELECT (SELECT id FROM other) FROM goods' => 'refused',
            'BEGIN; SELECT * FROM other; COMMIT; BEGIN' => 'fresh',
            'SELECT * FROM other; BEGIN' => 'fresh',
            'START TRANSACTION; SELECT * FROM other' => 'refused',
            "SET TRANSACTION $committed; BEGIN; SELECT * FROM other" => 'fresh',
            "SET TRANSACTION $committed; SELECT * FROM other; BEGIN; SELECT * FROM other" => 'refused',
            "BEGIN; SET SESSION TRANSACTION $committed; SELECT * FROM other" => 'refused',
            "SET SESSION TRANSACTION $committed; BEGIN; SELECT * FROM other" => 'fresh',
            "SET TRANSACTION $repeatable; BEGIN; SELECT * FROM other" => 'refused',
            "SET TRANSACTION $repeatable; START TRANSACTION; SELECT * FROM other" => 'refused',
        ]];
        $trigger = 'CREATE TRIGGER it BEFORE INSERT ON other FOR EACH ROW';
        yield 'stored code' => ['mysql', [
            "$trigger SET NEW.note = 1; BEGIN; INSERT INTO other VALUES (3, 0)" => 'fresh',
            "DROP TRIGGER it; $trigger SELECT MAX(id) INTO @a FROM rates; BEGIN" => 'fresh',
            'BEGIN; INSERT INTO other VALUES (3, 0)' => 'refused',
            'DROP TRIGGER it; CREATE FUNCTION most() RETURNS INT READS SQL DATA '
                . 'BEGIN SELECT MAX(id) INTO @a FROM rates;RETURN @a;END; '
                . 'BEGIN; UPDATE other SET note = most()' => 'refused',
            'DROP FUNCTION most; BEGIN; UPDATE other SET note = 1' => 'fresh',
        ]];
        yield 'PostgreSQL' => ['pgsql', [
            "BEGIN; SET TRANSACTION $repeatable; SELECT 1" => 'refused',
            'BEGIN; SELECT * FROM other' => 'fresh',
            'BEGIN; UPDATE other SET note = 1' => 'fresh',
            "SET SESSION CHARACTERISTICS AS TRANSACTION $repeatable; BEGIN" => 'fresh',
            'BEGIN; SHOW timezone' => 'refused',
            "SET TRANSACTION $committed; BEGIN; SELECT 1" => 'refused',
            'BEGIN; UPDATE other SET note = 2' => 'refused',
            'BEGIN; SELECT * FROM other FOR UPDATE' => 'refused',
            "SET default_transaction_isolation = 'serializable'; BEGIN; SELECT 1" => 'refused',
        ]];
    }

    /**
     * The server is the judge: after each history somebody else changes the stock.
     *
     * @dataProvider histories
     */
    public function testLockIsRefusedJustWhereTheTransactionWouldReadOldRows($kind, array $histories)
    {
        [[$app, $dsn], $baton, [$db, $begin]] = [$this->shopOn($kind), static::FACADE, static::DATABASE];
        self::assertSame($histories, $app->run(function () use ($app, $dsn, $baton, $db, $begin, $histories) {
            [$rival, $methods] = [new \PDO($dsn), ['BEGIN' => $begin, 'COMMIT' => 'commit', 'ROLLBACK' => 'rollback']];
            foreach (array_keys($histories) as $number => $history) {
                foreach (explode('; ', $history) as $step) {
                    match (true) {
                        isset($methods[$step]) => $db::{$methods[$step]}(),
                        (bool) preg_match('/^(CREATE|DROP)/', $step) => $rival->exec($step),
                        default => thrown(fn () => $app::sql($step)),
                    };
                }
                $rival->exec("UPDATE goods SET stock = $number");
                $isRefused = thrown(fn () => $baton::lock('a')->synchronized('time')) instanceof \LogicException;
                $isOld = (int) $app::sql('SELECT stock FROM goods') !== $number;
                $seen[$history] = $isOld ? ($isRefused ? 'refused' : 'OLD ROWS') : ($isRefused ? 'needless' : 'fresh');
                str_contains($history, 'START') ? $app::sql('ROLLBACK') : $db::rollback();
            }
            return $seen;
        }));
    }

    public function testBuyersWhoHaveReadAreRefusedAndThoseWhoLockFirstSellExactlyTheStock()
    {
        [[$app], $baton, [$db]] = [$this->shopOn('mysql'), static::FACADE, static::DATABASE];
        $buy = function () use ($baton, $db) {
            $sell = function () use ($db) {
                $stock = $db::table('goods')->value('stock');
                usleep(2000);
                return $stock > 0 && $db::table('goods')->where('id', 1)->update(['stock' => $stock - 1]) !== null;
            };
            $late = thrown(fn () => $db::transaction(function () use ($baton, $db, $sell) {
                $db::table('other')->count() && (say() ?? hear());
                $baton::transaction('goods:1', $sell);
            }));
            $early = fn () => $db::transaction(fn () => $baton::lock('goods:1')->synchronized($sell));
            return [$late?->getMessage(), $early() + $early() + $baton::transaction('goods:1', $sell)];
        };
        $buyers = array_map(fn () => $app->start($buy), range(1, 6));
        array_map(fn ($buyer) => $buyer->next(), $buyers);
        array_map(fn ($buyer) => $buyer->tell(), $buyers);
        $results = array_map(fn ($buyer) => $buyer->next(), $buyers);
        foreach (array_column($results, 0) as $refusal) {
            self::assertMatchesRegularExpression('/"goods:1": .* already read.* Take the lock first/', "$refusal");
        }
        self::assertSame(10, array_sum(array_column($results, 1)));
    }

    /**
     * @testWith [true, false]
     *           [false, false]
     *           [true, true]
     */
    public function testOnlyReentryAndLocksThatGuardNoRowsPassAfterARead($holds, $isFake)
    {
        $rules = ['mail' => ['mail:{to}', 'guards_rows' => false]];
        $app = $this->app(['hold_in_transactions' => $holds, 'rules' => $rules]);
        [$baton, [$db]] = [static::FACADE, static::DATABASE];
        $app->command('shop:open');
        [$passes, $refusals] = $app->run(function () use ($baton, $db, $isFake) {
            $isFake && $baton::fake();
            $read = fn () => $db::table('goods')->count();
            $try = function ($way) use ($baton, $read) {
                $run = fn () => $baton::transaction($baton::wide('held'), fn () => $read() && $way());
                return thrown($run)?->getMessage();
            };
            $mail = fn () => $baton::lock('mail', guardsRows: false);
            return [array_map($try, [
                fn () => $baton::lock('held')->synchronized($read),
                fn () => $baton::transaction($baton::lock('held:1')->shared(), $read),
                fn () => $mail()->synchronized(fn () => $baton::lock('held')->synchronized($read)),
                fn () => $baton::wide('mail', guardsRows: false)->shared()->synchronized($read),
                fn () => $baton::rule('mail', to: 1)->synchronized($read),
                fn () => $baton::rule('checkout', goods: 1, user: 2, guardsRows: false)->synchronized($read),
            ]), array_map($try, [
                fn () => $baton::lock('a')->synchronized($read),
                fn () => $baton::lock('a')->trySynchronized($read),
                fn () => $guard = $baton::lock('a')->shared()->acquire(),
                fn () => $baton::lock('a')->check($read)->then($read),
                fn () => $baton::lock('a')->optimistic($read, 0),
                fn () => $baton::lock('a', 0.01)->optimistic(fn () => throw new ConflictException()),
                fn () => $baton::all($baton::lock('held'), $baton::lock('a'))->synchronized($read),
                fn () => $baton::all($mail(), $baton::lock('a'))->synchronized($read),
                fn () => $baton::transaction($baton::rule('checkout', goods: 1, user: 2), $read),
                fn () => $mail()->synchronized(fn () => $baton::lock('mail')->synchronized($read)),
            ])];
        });
        self::assertSame(array_fill(0, 6, null), $passes);
        self::assertSame($refusals, preg_grep('/Take the lock first/', $refusals));
    }

    /**
     * @testWith ["mysql", "KILL CONNECTION_ID()"]
     *           ["pgsql", "SELECT pg_terminate_backend(pg_backend_pid())"]
     */
    public function testTransactionWhoseConnectionIsLostKeepsAndRefusesNoLock($kind, $kill)
    {
        [[$app], $baton, [$db]] = [$this->shopOn($kind), static::FACADE, static::DATABASE];
        self::assertSame([true, 1, true], $app->run(function () use ($app, $baton, $db, $kill) {
            $failure = thrown(fn () => $db::transaction(fn () => $baton::lock('a')->synchronized(
                fn () => thrown(fn () => $app::sql($kill)) && $app::sql('SELECT 1'),
            )));
            $result = $baton::lock('b')->synchronized(fn () => 1);
            return [$failure !== null, $result, isFree(new Mutex("{$app->scope}a"))];
        }));
    }

    public function testCursorCountsAsARead()
    {
        [$app, $baton, [$db]] = [$this->app(), static::FACADE, static::DATABASE];
        $app->command('shop:open');
        self::assertStringContainsString('has already read', $app->run(function () use ($baton, $db) {
            $late = fn () => [...$db::table('goods')->cursor()] && $baton::lock('a')->synchronized('time');
            return thrown(fn () => $db::transaction($late))?->getMessage();
        }));
    }

    public function testFakeTakesATransactionThatIsOpenAlreadyForTheTests()
    {
        [$app, $baton, [$db, $begin]] = [$this->app(), static::FACADE, static::DATABASE];
        $app->command('shop:open');
        self::assertSame(201, $app->run(function () use ($app, $baton, $db, $begin) {
            $db::$begin();
            $baton::fake();
            return $db::table('goods')->count() ? $app::post('/buy/1/2')[0] : null;
        }));
    }

    public function testTransactionLendsTheGuardAndTakesATimeout()
    {
        [$app, $baton] = [$this->app(), static::FACADE];
        $busy = (new Mutex("{$app->scope}busy"))->acquire();
        $refusals = [TimeoutException::class, \ValueError::class, \ValueError::class];
        self::assertSame([true, [], $refusals], $app->run(function () use ($baton) {
            return [
                $baton::transaction('a', fn (Guard $guard) => $guard->isHeld() && $guard->fence() > 0),
                $baton::transaction(7, fn ($optional = null) => func_get_args()),
                array_map(fn ($mistake) => get_class(thrown($mistake)), [
                    fn () => $baton::transaction('busy', 'time', timeout: 0.01),
                    fn () => $baton::transaction('a', 'time', 0),
                    fn () => $baton::transaction('a', 'time', 2, attempts: 3),
                ]),
            ];
        }));
        self::assertStringContainsString('Timed out after 0.01 s', $app->log());
        $busy->release();
    }

    /**
     * @testWith ["mysql"]
     *           ["pgsql"]
     */
    public function testTransactionIsRepeatedAfterADeadlockWhileTheLockStaysHeld($kind)
    {
        [[$app, $dsn], $baton] = [$this->shopOn($kind), static::FACADE];
        $child = $app->start(function () use ($app, $baton, $kind) {
            $kind === 'pgsql' && $app::sql("SET deadlock_timeout = '200ms'");
            $runs = 0;
            $code = function () use ($app, &$runs) {
                $app::sql('UPDATE goods SET stock = stock - 1');
                say(++$runs) ?? hear();
                $app::sql('UPDATE other SET note = 5 WHERE id = 1');
            };
            $baton::transaction('a', $code, 3);
            $mistake = function () use ($app, &$runs) {
                $app::sql('SELECT mistake' . $runs++);
            };
            $other = thrown(fn () => $baton::transaction('a', $mistake, attempts: 3));
            return [$runs, $other !== null, (int) $app::sql('SELECT stock FROM goods')];
        });
        self::assertSame(1, $child->next());
        // MariaDB ends the transaction that has changed less, and PostgreSQL the one that looks first.
        $rival = $this->spawn(function () use ($dsn, $kind) {
            $pdo = new \PDO($dsn);
            $kind === 'pgsql' && $pdo->exec("SET deadlock_timeout = '20s'");
            $pdo->exec('BEGIN; UPDATE other SET note = 1; INSERT INTO other VALUES (3, 0), (4, 0), (5, 0)');
            say();
            $pdo->exec('UPDATE goods SET stock = stock + 100; COMMIT');
        });
        $rival->next();
        self::assertSame(2, $child->tell()->next());
        self::assertFalse(isFree(new Mutex("{$app->scope}a")));
        self::assertSame([3, true, 109], $child->tell()->next());
    }
}
