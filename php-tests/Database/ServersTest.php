<?php

namespace BatonTests\Database;

use Baton\DatabaseMutex;
use Baton\Guard;
use Baton\LockLostException;
use Baton\UnavailableException;
use BatonTests\Support\MariaDb;
use BatonTests\Support\PgBouncer;
use BatonTests\Support\Place;
use BatonTests\Support\Postgres;

use function Baton\all;
use function BatonTests\Support\freePort;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** What the connection leads to. */
final class ServersTest extends DatabaseCase
{
    /** @dataProvider servers */
    public function testDatabasesOfOneServerAreApart($class)
    {
        [, $at] = [$this->on($class), $this->at];
        $other = $at->via($this->server->newDatabase());
        $this->holder(fn () => $at->lock());
        for ($i = 0; $i < 3; $i++) {
            $this->waiter($at->lock(), fn () => $at->lock());
        }
        self::assertTrue(isFree($other->lock()));
        self::assertSame(1, $this->lock(new \PDO($other->url))->synchronized(fn () => 1, 5));
    }

    /** @dataProvider servers */
    public function testNameInAnotherDatabaseIsNoReentryAndAnotherSpellingIs($class)
    {
        [$pdo, $at] = [$this->on($class), $this->at];
        $other = $at->via($this->server->newDatabase());
        $this->holder(fn () => $other->lock());
        $guard = $this->lock($pdo)->acquire();
        self::assertNull($other->lock()->trySynchronized(fn () => 'entered'));
        self::assertSame('entered', $this->lock($this->server->admin())->trySynchronized(fn () => 'entered'));
    }

    public function testLockFollowsUse()
    {
        [$pdo, $at] = [$this->on(MariaDb::class), $this->at];
        $other = $at->via($this->server->newDatabase());
        $this->holder(fn () => $other->lock());
        $guard = $this->lock($pdo)->acquire();
        $pdo->exec('USE ' . $other->pdo()->query('SELECT DATABASE()')->fetchColumn());
        self::assertNull($this->lock($pdo)->trySynchronized(fn () => 'entered'));
        $guard->release();
        self::assertSame([false, true], [isFree($this->lock($pdo)), $this->isFree()]);
        self::assertFalse(isFree($this->lock($pdo)));
    }

    public function testLockTellsDatabasesApartThatDifferInCase()
    {
        [$pdo, $name] = [$this->on(MariaDb::class), 'test_case' . rand()];
        $this->server->admin()->exec("CREATE DATABASE {$name}x; CREATE DATABASE {$name}X");
        $pdo->exec("SET sql_mode = HIGH_NOT_PRECEDENCE; USE {$name}x");
        isFree($this->lock($pdo));
        $guard = $this->lock(new \PDO($this->server->url("{$name}X")))->acquire();
        $pdo->exec("USE {$name}X");
        self::assertFalse(isFree($this->lock($pdo)));
    }

    public function testAllOrdersServersAndDatabasesAlikeHoweverTheyAreReached()
    {
        $this->on(MariaDb::class);
        $this->on(Postgres::class);
        $urls = [[MariaDb::shared()->url(), MariaDb::shared()->dsn], [$this->server->url(), $this->server->dsn]];
        [$urls[], $at] = [array_fill(0, 2, $this->server->newDatabase()), $this->at];
        $this->race(4, function () use ($urls, $at) {
            for ($i = 0; $i < 25; $i++) {
                $locks = [new \Baton\Mutex($at->scope), new \Baton\FlockMutex($at->file('lock'))];
                foreach ($urls as $spellings) {
                    $locks[] = $at->via($spellings[rand(0, 1)])->lock('a');
                    $locks[] = new DatabaseMutex($at->via($spellings[rand(0, 1)])->pdo(), $at->scope . 'b');
                }
                shuffle($locks);
                all(...array_filter($locks, fn ($it) => $it instanceof DatabaseMutex || rand(0, 3) === 0))
                    ->synchronized(fn () => increment($at->file('count'), 1), 20);
            }
        });
        self::assertStringEqualsFile($at->file('count'), '100');
    }

    /**
     * @testWith ["transaction"]
     *           ["statement"]
     *           ["session"]
     */
    public function testPoolerIsRefused($mode)
    {
        $this->on(Postgres::class);
        $pooler = new PgBouncer($this->server, $mode);
        $pdo = new \PDO($this->server->url(port: $pooler->port));
        self::assertRefuses(UnavailableException::class, 'pooler', $this->lock($pdo));
        self::assertRefuses(UnavailableException::class, 'pooler', $this->lock($pdo), 0);
        self::assertTrue($this->isFree());
        if ($mode === 'session') {
            $pdo->exec('SET baton.session_pooling = on');
            self::assertFalse($this->lock($pdo)->synchronized(fn () => $this->isFree()));
        }
    }

    public function testStandbyIsRefused()
    {
        $this->on(Postgres::class);
        $standby = new Postgres();
        $lock = fn () => $this->lock(new \PDO($standby->url()));
        self::assertTrue(isFree($lock()));
        $standby->crash();
        touch("$standby->directory/data/standby.signal");
        $standby->start();
        self::assertRefuses(UnavailableException::class, 'standby', $lock());
    }

    public function testDemotedPrimaryTellsItsHoldersAndIsRefused()
    {
        $this->on(MariaDb::class);
        $lock = $this->lock(new \PDO($this->server->url()));
        $demote = fn (Guard $guard) => [$this->server->admin()->exec('SET GLOBAL read_only = 1'), $guard->isHeld()][1];
        try {
            $lost = self::assertThrows(LockLostException::class, 'read-only', fn () => $lock->synchronized($demote));
            self::assertFalse($lost->getResult());
            self::assertRefuses(UnavailableException::class, 'read-only', $lock);
        } finally {
            $this->server->admin()->exec('SET GLOBAL read_only = 0');
        }
        self::assertTrue($this->isFree() && isFree($lock));
    }

    public function testReplicaThatTakesWritesIsRefused()
    {
        $this->on(MariaDb::class);
        [$primary, $replica] = [new MariaDb(['--log-bin=log']), new MariaDb()];
        $primary->admin()->exec('GRANT REPLICATION SLAVE ON *.* TO clerk');
        $from = "_HOST = '127.0.0.1', _PORT = $primary->port, _USER = 'clerk', _PASSWORD = 'hunter2'";
        $replica->admin()->exec(MariaDb::isMySql()
            ? 'CHANGE REPLICATION SOURCE TO ' . str_replace('_', 'SOURCE_', $from)
            : 'CHANGE MASTER TO ' . str_replace('_', 'MASTER_', $from));
        // From the start, it would make the user again, and stop.
        $replica->admin()->exec("DROP USER clerk; START REPLICA");
        MariaDb::isMySql() || until(fn () => $replica->column("SELECT 1 FROM mysql.user WHERE user = 'clerk'"));
        $pdo = MariaDb::isMySql() ? $replica->admin() : until(fn () => $this->tryToConnect($replica->url()));
        self::assertRefuses(UnavailableException::class, 'a replica', $this->lock($pdo));
        self::assertTrue(isFree($this->lock(new \PDO($primary->url()))));
    }

    private function tryToConnect($url)
    {
        return thrown(fn () => new \PDO($url)) ? null : new \PDO($url);
    }

    public function testGaleraIsRefused()
    {
        $this->on(MariaDb::class);
        $provider = '/usr/lib/galera/libgalera_smm.so';
        self::needs(!MariaDb::isMySql() && is_file($provider), 'MariaDB with Galera');
        $node = new MariaDb([
            '--wsrep-on', "--wsrep-provider=$provider", '--wsrep-cluster-address=gcomm://', '--binlog-format=ROW',
            '--wsrep-node-address=127.0.0.1',
            '--wsrep-provider-options=gcache.size=4M;gmcast.listen_addr=tcp://127.0.0.1:' . freePort(),
        ]);
        self::assertRefuses(UnavailableException::class, 'Galera', $this->lock(new \PDO($node->url())));
    }

    /** @dataProvider servers */
    public function testHolderThatSendsNothingOutlastsTheServersIdleLimit($class)
    {
        $this->on($class);
        $this->server = new $class([$class === Postgres::class ? '--idle-session-timeout=1s' : '--wait-timeout=1']);
        $this->at = new Place('database', $this->server->url());
        $idler = $this->server->sessionOf($idle = new \PDO($this->at->url));
        $guard = $this->lock(new \PDO($this->at->url))->acquire();
        ($pdo = new \PDO($this->at->url))->beginTransaction();
        $ofTransaction = $this->lock($pdo, 'b')->acquire();
        $pdo->rollBack();
        until(fn () => !in_array($idler, $this->server->sessions()), 'the limit to work');
        usleep(300_000);
        self::assertFalse($this->isFree() || $this->isFree('b'));
    }

    /** @dataProvider servers */
    public function testThousandsOfNamesAreTakenAndReleasedWhole($class)
    {
        $pdo = $this->on($class);
        $names = array_map(fn ($number) => "goods:$number", range(1, 2000));
        $lock = fn ($name) => crc32($name) % 2 ? $this->lock($pdo, $name) : $this->lock($pdo, $name)->shared();
        $all = all(...array_map($lock, $names));
        $free = fn () => array_map($this->isFree(...), ['goods:1', 'goods:1000', 'goods:999']);
        $seen = $all->synchronized(fn (Guard $guard) => [$guard->isHeld(), ...$free()]);
        self::assertSame([true, false, false, false], $seen);
        $guard = $this->lock(new \PDO($this->at->url), 'goods:999')->acquire();
        self::assertFalse(isFree($all));
        self::assertSame([true, true, false], $free());
    }
}
