<?php

namespace BatonTests\Database;

use Baton\DatabaseMutex;
use Baton\Guard;
use Baton\LockLostException;
use Baton\Monitor;
use Baton\UnavailableException;
use BatonTests\Contract\Ending;
use BatonTests\Support\Fpm;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Support\Process;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** The PDO is the application's, in whatever state and with whatever settings. */
final class ConnectionTest extends DatabaseCase
{
    /** @dataProvider servers */
    public function testSettingsAndSubclassesNeitherMatterNorChange($class)
    {
        $this->on($class);
        $settings = [
            \PDO::ATTR_ERRMODE => \PDO::ERRMODE_SILENT, \PDO::ATTR_STRINGIFY_FETCHES => true,
            \PDO::ATTR_DEFAULT_FETCH_MODE => \PDO::FETCH_OBJ, \PDO::ATTR_CASE => \PDO::CASE_UPPER,
        ];
        foreach ([true, false] as $emulates) {
            $options = $settings + [\PDO::ATTR_EMULATE_PREPARES => $emulates];
            $pdo = new class ($this->at->url, null, null, $options) extends \PDO {
                public function query($query, $mode = null, ...$arguments): \PDOStatement
                {
                    throw new \LogicException();
                }

                public function prepare($query, $options = []): \PDOStatement
                {
                    throw new \LogicException();
                }
            };
            $pdo->exec('nonsense');
            $error = $pdo->errorInfo();
            self::assertFalse($this->lock($pdo)->synchronized(fn (Guard $it) => !$it->isHeld() || $this->isFree()));
            self::assertSame([true, $error], [$this->isFree(), $pdo->errorInfo()]);
            $guard = $this->lock(new \PDO($this->at->url))->acquire();
            self::assertFalse(isFree($this->lock($pdo)));
            $guard->release();
        }
    }

    public function testLastInsertIdOutlastsTheChecksAndTheRelease()
    {
        $pdo = $this->on(MariaDb::class);
        $pdo->exec('CREATE TEMPORARY TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT) AUTO_INCREMENT = 42');
        $this->lock($pdo)->synchronized(fn (Guard $it) => $pdo->exec('INSERT INTO orders VALUES ()') && $it->isHeld());
        self::assertSame('42', $pdo->lastInsertId());
    }

    public function testRefusesWhatIsNoUsableConnection()
    {
        $pdo = $this->on(MariaDb::class);
        $unconnected = (new \ReflectionClass(\PDO::class))->newInstanceWithoutConstructor();
        foreach (['RedisMutex' => new \PDO('sqlite::memory:'), 'wraps' => $unconnected] as $advice => $wrong) {
            self::assertThrows(\LogicException::class, $advice, fn () => $this->lock($wrong));
            self::assertRefuses(\LogicException::class, $advice, $this->lock(fn () => $wrong));
        }
        foreach (['mysql:', null, 'time', new \stdClass()] as $wrong) {
            self::assertThrows(\TypeError::class, 'PDO|Closure', fn () => $this->lock($wrong));
            self::assertRefuses(\TypeError::class, 'must return a PDO', $this->lock(fn () => $wrong));
        }
        foreach (['', str_repeat('x', 1025)] as $name) {
            self::assertThrows(\ValueError::class, '1 to 1024 bytes', fn () => new DatabaseMutex($pdo, $name));
        }
        self::assertThrows(\ValueError::class, '$maxWaiters', fn () => $this->lock($pdo, maxWaiters: -1));
        self::assertThrows(\LogicException::class, 'RedisMutex', $this->lock($pdo)->wide(...));
        self::assertRefuses(\LogicException::class, 'PostgreSQL', $this->lock(fn () => $pdo)->wide());
        self::assertThrows(\LogicException::class, 'RedisMutex', $this->lock($pdo)->status(...));
        $fence = fn () => $this->lock($pdo)->synchronized(fn (Guard $guard) => $guard->fence());
        self::assertThrows(\LogicException::class, 'RedisMutex', $fence);
        self::assertTrue($this->isFree());
    }

    /** @dataProvider servers */
    public function testClosureThatFailsTakesNothing($class)
    {
        $this->on($class);
        $own = new \DomainException();
        self::assertSame($own, thrown(fn () => $this->lock(fn () => throw $own)->synchronized('time')));
        $url = $this->server->url('test_missing');
        $refusal = self::assertRefuses(UnavailableException::class, 'connect', $this->lock(fn () => new \PDO($url)));
        self::assertInstanceOf(\PDOException::class, $refusal->getPrevious());
        self::assertSame(1, $this->at->lock()->synchronized(fn () => 1, 1));
    }

    /** @dataProvider servers */
    public function testConnectionThatOnlyTheLockHasEndsWithTheHold($class)
    {
        [, $url, $made] = [$this->on($class), $this->at->url, new \WeakMap()];
        $lock = $this->lock(fn () => [$pdo = new \PDO($url), $made[$pdo] = true][0]);
        self::assertSame('again', $lock->synchronized(fn () => $lock->synchronized(fn () => 'again', 0)));
        self::assertCount(0, $made);
        $guard = $lock->acquire();
        self::assertFalse(isFree($lock));
        self::assertCount(1, $made);
        $guard->release();
        self::assertCount(0, $made);
    }

    /** @dataProvider servers */
    public function testOwnerOfALockAndOfItsClosureIsCollectedAndShowsNoPassword($class)
    {
        [, $url] = [$this->on($class), $this->at->url];
        $service = new \stdClass();
        $lock = $this->lock(fn () => $service->pdo ??= new \PDO($url));
        $service->kept = [$lock, $lock->shared(), \Baton\all($lock), $lock->check('time'), $lock->acquire()];
        self::assertStringNotContainsString('hunter2', print_r($service, true) . var_export($lock, true));
        $weak = \WeakReference::create($service);
        unset($service, $lock);
        gc_collect_cycles();
        self::assertSame([null, true], [$weak->get(), $this->isFree()]);
    }

    /** @dataProvider servers */
    public function testCutConnectionIsALossAndTakesTheTransactionWithIt($class)
    {
        $pdo = $this->on($class, [\PDO::ATTR_ERRMODE => \PDO::ERRMODE_WARNING]);
        [$table, $session] = [$this->table($pdo), $this->server->sessionOf($pdo)];
        $code = function (Guard $guard) use ($pdo, $table, $session) {
            $pdo->beginTransaction();
            $pdo->exec("UPDATE $table SET n = 2");
            $this->server->kill($session);
            $commit = fn () => @$pdo->commit() || throw new \PDOException();
            return [$guard->isHeld(), $this->isFree(), thrown($commit) === null, Monitor::isCut($pdo)];
        };
        $lost = self::assertThrows(LockLostException::class, 'cut', fn () => $this->lock($pdo)->synchronized($code));
        self::assertSame([false, true, false, true], $lost->getResult());
        self::assertEquals(1, $this->at->pdo()->query("SELECT n FROM $table")->fetchColumn());
        self::assertRefuses(UnavailableException::class, 'closed', $this->lock($pdo));
    }

    /** @dataProvider servers */
    public function testReplacedConnectionIsALossAndLeavesNoLock($class)
    {
        [$pdo, $url] = [$this->on($class), $this->at->url];
        $lock = $this->lock(function () use (&$pdo) {
            return $pdo;
        });
        $replace = function () use (&$pdo, $url) {
            $pdo = new \PDO($url);
        };
        $reconnect = function () use (&$pdo, $replace) {
            $this->server->kill($this->server->sessionOf($pdo));
            $replace();
        };
        $construct = function () use (&$pdo, $url) {
            $pdo->__construct($url);
        };
        $unlock = function () use (&$pdo, $class) {
            $pdo->exec($class === Postgres::class ? 'DISCARD ALL' : 'DO RELEASE_ALL_LOCKS()');
        };
        foreach ([$replace, $reconnect, $construct, $unlock] as $mishap) {
            self::assertThrows(LockLostException::class, 'Lost', fn () => $lock->synchronized($mishap));
            until($this->isFree(...));
            $check = fn (Guard $guard) => $mishap() ?? $guard->isHeld();
            $lost = self::assertThrows(LockLostException::class, 'Lost', fn () => $lock->synchronized($check));
            self::assertFalse($lost->getResult());
            until($this->isFree(...));
        }
    }

    /** @dataProvider servers */
    public function testFailedSecondConstructorCallIsALoss($class)
    {
        $pdo = $this->on($class);
        $wreck = fn () => thrown(fn () => $pdo->__construct('sqlite:/nowhere/file'));
        self::assertThrows(LockLostException::class, 'replaced', fn () => $this->lock($pdo)->synchronized($wreck));
        until($this->isFree(...));
    }

    /** @dataProvider servers */
    public function testGuardThatGoesWithItsFiberClosesItsConnection($class)
    {
        [, $url, $made] = [$this->on($class), $this->at->url, new \WeakMap()];
        $lock = $this->lock(fn () => [$pdo = new \PDO($url), $made[$pdo] = true][0]);
        ($fiber = new \Fiber(fn () => [$lock->acquire(), \Fiber::suspend()]))->start();
        unset($fiber);
        self::assertCount(0, $made);
    }

    public function testChildClosesAConnectionWithTlsQuietly()
    {
        self::needsPcntl();
        $this->on(MariaDb::class);
        [$key, $certificate] = [$this->at->file('key'), $this->at->file('certificate')];
        $make = ['openssl', 'req', '-x509', '-nodes', '-subj', '/CN=db', '-keyout', $key, '-out', $certificate];
        (new Process($make, true))->wait();
        $url = ($server = new MariaDb(["--ssl-key=$key", "--ssl-cert=$certificate"]))->url();
        $parent = $this->spawn(function () use ($url, $certificate) {
            $option = fn ($name) => constant((PHP_VERSION_ID < 80400 ? 'PDO::MYSQL_' : 'Pdo\Mysql::') . "ATTR_$name");
            $tls = [$option('SSL_CA') => $certificate, $option('SSL_VERIFY_SERVER_CERT') => false];
            $pdo = new \PDO($url, options: $tls);
            say((new DatabaseMutex($pdo, 'a'))->synchronized(function (Guard $guard) use ($pdo) {
                pcntl_fork() === 0 && exit;
                pcntl_wait($status);
                return [$status, $guard->isHeld(), $pdo->query("SHOW STATUS LIKE 'Ssl_cipher'")->fetchColumn(1) !== ''];
            }));
        });
        self::assertSame([0, true, true], $parent->next());
        self::assertStringNotContainsString('Warning', $parent->log());
    }

    /** @dataProvider servers */
    public function testServerThatHangsIsGivenUp($class)
    {
        $pdo = $this->on($class);
        [$lock, $session] = [$this->lock($pdo), $this->server->sessionOf($pdo)];
        $signal = fn ($it) => $class === Postgres::class ? posix_kill($session, $it) : $this->server->signal($it);
        try {
            self::assertThrows(LockLostException::class, 'did not answer', fn () => $lock->synchronized(fn () => [
                $signal(19), usleep(50_000),
            ]));
        } finally {
            $signal(18);
        }
        until($this->isFree(...));
    }

    public static function readings()
    {
        return [['fetchAll'], ['foreach'], ['closeCursor'], ['unset']];
    }

    /** @dataProvider readings */
    public function testUnreadResultKeepsItsRowsAndTheLockUntilItIsRead($how)
    {
        foreach ([true, false] as $emulates) {
            $pdo = $this->on(MariaDb::class, [\PDO::ATTR_EMULATE_PREPARES => $emulates]);
            $constants = PHP_VERSION_ID < 80400 ? 'PDO::MYSQL_' : 'Pdo\Mysql::';
            $pdo->setAttribute(constant($constants . 'ATTR_USE_BUFFERED_QUERY'), false);
            $query = fn () => $pdo->query('SELECT 1 UNION SELECT 2', \PDO::FETCH_COLUMN, 0);
            $rows = $this->lock($pdo)->synchronized($query);
            self::assertFalse($this->isFree());
            self::assertRefuses(UnavailableException::class, 'unread result', $this->lock($pdo, 'b'));
            match ($how) {
                'fetchAll' => self::assertEquals([1, 2], $rows->fetchAll()),
                'foreach' => self::assertEquals([1, 2], [...$rows]),
                'closeCursor' => $rows->closeCursor(),
                'unset' => $rows = null,
            };
            self::assertTrue($this->isFree());
        }
    }

    public function testPendingResultSetsDelayTheRelease()
    {
        $pdo = $this->on(MariaDb::class);
        $sets = $this->lock($pdo)->synchronized(fn () => $pdo->query('SELECT 1; SELECT 2'));
        self::assertEquals([1, false], [$sets->fetchColumn(), $this->isFree()]);
        self::assertEquals([true, true, 2], [$sets->nextRowset(), $this->isFree(), $sets->fetchColumn()]);
    }

    public static function wrecks()
    {
        foreach (['exit', 'E_USER_ERROR', 'memory limit', 'time limit'] as $ending) {
            yield "$ending with an unread result" => [MariaDb::class, 'unread', $ending];
            yield "$ending in a failed transaction" => [Postgres::class, 'failed', $ending];
        }
        foreach (self::servers() as $name => [$class]) {
            yield "a fatal error in a transaction on $name" => [$class, 'open', 'E_USER_ERROR'];
        }
    }

    /** @dataProvider wrecks */
    public function testPersistentConnectionKeepsNoLockAfter($class, $state, $ending)
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        [$table, $at, $fpm] = [$this->table($this->on($class)), $this->at, new Fpm()];
        $sql = $class === Postgres::class ? 'SELECT pg_backend_pid()' : 'SELECT CONNECTION_ID()';
        $session = fn () => $fpm->run(
            fn () => $at->lock()->synchronized(fn () => $at->pdo()->query($sql)->fetchColumn(), 0),
        );
        $before = $session();
        $fpm->run(function () use ($at, $state, $ending, $table) {
            $GLOBALS['guard'] = $at->lock('guard')->acquire();
            $at->lock()->synchronized(function () use ($at, $state, $ending, $table) {
                $at->pdo()->beginTransaction();
                $at->pdo()->exec("UPDATE $table SET n = 2");
                $state === 'failed' && thrown(fn () => $at->pdo()->exec('nonsense'));
                $GLOBALS['rows'] = $state === 'unread' ? $at->pdo()->query('SELECT 1; SELECT 2') : null;
                // PHP frees a global that has no other reference early.
                $GLOBALS['again'] = $GLOBALS['rows'];
                Ending::by($ending);
            });
        });
        // Only an unread result costs the connection, whose end the server sees a moment later.
        $state === 'unread' && until(fn () => $this->isFree() && $this->isFree('guard'));
        self::assertTrue($this->isFree() && $this->isFree('guard'));
        self::assertSame($state !== 'unread', $before === $session());
        self::assertEquals(1, $at->pdo()->query("SELECT n FROM $table")->fetchColumn());
    }

    /** @dataProvider servers */
    public function testChildCannotLockOnItsParentsConnection($class)
    {
        self::needsPcntl();
        [, $url, $name] = [$this->on($class), $this->at->url, $this->at->scope . 'a'];
        $parent = $this->spawn(function () use ($url, $name) {
            $lock = new DatabaseMutex(new \PDO($url), $name);
            $try = fn () => thrown(fn () => $lock->trySynchronized('time'))?->getMessage();
            [$one, $other] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
            if (pcntl_fork() === 0) {
                fgetc($one) && say($try());
                fgetc($one) && exit;
            }
            $lost = thrown(fn () => $lock->synchronized(function (Guard $guard) use ($try, $other) {
                pcntl_fork() === 0 && exit(say($try()) ?? 0);
                pcntl_wait($status);
                say($guard->isHeld());
                fwrite($other, 'x') && hear();
                fwrite($other, 'x') && pcntl_wait($status);
                until(fn () => !$guard->isHeld());
            }));
            say(get_class($lost));
        });
        self::assertStringContainsString('parent process', $parent->next(), 'A child of the hold');
        self::assertTrue($parent->next());
        self::assertStringContainsString('connect anew', $parent->next(), 'A child from before the first lock');
        self::assertSame(LockLostException::class, $parent->tell()->next(), 'That one closes the session');
    }

    /** @dataProvider servers */
    public function testUncontendedLockIsOneStatementInAndOneOut($class)
    {
        [, $url, $trace] = [$this->on($class), $this->at->url, $this->at->file('trace')];
        $this->spawn(function () use ($url) {
            $lock = new DatabaseMutex(new \PDO($url), 'shop:goods:' . getmypid());
            $lock->synchronized('time');
            echo 'from';
            for ($i = 0; $i < 10; $i++) {
                ($i % 2 ? $lock : $lock->shared())->synchronized('time');
            }
            echo 'to';
        }, wrapper: ['strace', '-e', 'trace=write,sendto', '-o', $trace])->wait();
        preg_match('/"from".*"to"/s', file_get_contents($trace), $between);
        self::assertSame(20, substr_count($between[0], 'sendto('));
    }
}
