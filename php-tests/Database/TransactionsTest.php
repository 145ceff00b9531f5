<?php

namespace BatonTests\Database;

use Baton\DeadlockException;
use Baton\Guard;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

final class TransactionsTest extends DatabaseCase
{
    /** @dataProvider servers */
    public function testWaitsTimeoutsAndReleasesLeaveTheTransactionAsItWas($class)
    {
        [$pdo, $at] = [$this->on($class), $this->at];
        $table = $this->table($pdo);
        $this->holder(fn () => $at->lock('busy'));
        $settings = $class === Postgres::class
            ? "SELECT current_setting('lock_timeout') || current_setting('statement_timeout')"
            : 'SELECT @@autocommit';
        foreach (['rollBack' => 1, 'commit' => 2] as $end => $expected) {
            $before = $pdo->query($settings)->fetchColumn();
            $pdo->beginTransaction();
            $pdo->exec("UPDATE $table SET n = 2");
            self::assertRefuses(TimeoutException::class, '', $this->lock($pdo, 'busy'), 0.05);
            self::assertTrue($this->lock($pdo)->synchronized(fn (Guard $guard) => $guard->isHeld()));
            self::assertSame([true, true], [$pdo->inTransaction(), $this->isFree()]);
            self::assertSame($before, $pdo->query($settings)->fetchColumn());
            $guard = $this->lock($pdo)->acquire();
            $pdo->$end();
            self::assertSame([true, false], [$guard->isHeld(), $this->isFree()]);
            $guard->release();
            self::assertEquals($expected, $at->pdo()->query("SELECT n FROM $table")->fetchColumn());
        }
        self::assertFalse($this->lock($pdo)->synchronized($pdo->inTransaction(...)));
    }

    public function testLockBeginsNoTransactionWithoutAutocommit()
    {
        $pdo = $this->on(MariaDb::class, [\PDO::ATTR_AUTOCOMMIT => false]);
        self::assertFalse($this->lock($pdo)->synchronized($pdo->inTransaction(...)) || $pdo->inTransaction());
    }

    public function testVictimOfARowDeadlockCanStillRollBack()
    {
        [$pdo, $at] = [$this->on(MariaDb::class), $this->at];
        [$one, $two] = [$this->table($pdo), $this->table($pdo)];
        $pdo->beginTransaction();
        $pdo->exec("UPDATE $one SET n = 2");
        $rival = $this->spawn(function () use ($at, $one, $two) {
            // InnoDB spares the transaction that has changed more.
            $at->pdo()->exec("BEGIN; UPDATE $two SET n = 2; INSERT INTO $two VALUES (3), (4), (5)");
            $at->pdo()->exec(say() ?? "UPDATE $one SET n = 3");
        });
        $rival->next();
        $cross = fn () => $this->lock($pdo)->synchronized(fn () => $pdo->exec("UPDATE $two SET n = 3"));
        self::assertThrows(\PDOException::class, 'Deadlock', $cross);
        self::assertTrue($pdo->rollBack());
    }

    public static function rollbacks()
    {
        return [['rollBack'], ['commit'], ['exec'], ['query'], ['execute'], ['to a savepoint']];
    }

    /** @dataProvider rollbacks */
    public function testLockOfAFailedTransactionEndsWithIt($how)
    {
        $pdo = $this->on(Postgres::class);
        $prepared = $pdo->prepare('ROLLBACK', [\PDO::ATTR_EMULATE_PREPARES => true]);
        $pdo->beginTransaction();
        $pdo->exec('SAVEPOINT own');
        $fail = fn (Guard $guard) => thrown(fn () => $pdo->exec('nonsense')) && $guard->isHeld();
        self::assertTrue($this->lock($pdo, 'order:1')->synchronized($fail));
        self::assertSame([true, false], [$pdo->inTransaction(), $this->isFree('order:1')]);
        self::assertRefuses(UnavailableException::class, 'Roll it back', $this->lock($pdo, 'b'));
        match ($how) {
            'rollBack', 'commit' => $pdo->$how(),
            'exec', 'query' => $pdo->$how('ROLLBACK'),
            'execute' => $prepared->execute(),
            'to a savepoint' => $pdo->exec('ROLLBACK TO own'),
        };
        $locks = $this->server->column("SELECT pid FROM pg_locks WHERE locktype = 'advisory'");
        self::assertNotContains($this->server->sessionOf($pdo), $locks);
        self::assertSame($how === 'to a savepoint', $pdo->inTransaction());
    }

    public function testLockOfAFailedTransactionEndsWithAConnectionThatIsDropped()
    {
        $pdo = $this->on(Postgres::class);
        thrown(fn () => $this->lock($pdo)->synchronized(fn () => $pdo->beginTransaction() && $pdo->exec('nonsense')));
        self::assertFalse($this->isFree());
        $weak = \WeakReference::create($pdo);
        unset($pdo);
        self::assertNull($weak->get());
        until($this->isFree(...));
    }

    public static function levels()
    {
        return [
            [MariaDb::class, 'REPEATABLE READ', 2], [MariaDb::class, 'READ COMMITTED', 2],
            [Postgres::class, 'READ COMMITTED', 2],
            [Postgres::class, 'REPEATABLE READ', 'refused'], [Postgres::class, 'SERIALIZABLE', 'refused'],
        ];
    }

    /** @dataProvider levels */
    public function testTransactionSeesWhatTheHolderBeforeItWrote($class, $level, $expected)
    {
        [$table, $at, $isPostgres] = [$this->table($this->on($class)), $this->at, $class === Postgres::class];
        $guard = $at->lock()->acquire();
        $waiter = $this->spawn(function () use ($at, $table, $level, $isPostgres) {
            $isPostgres || $at->pdo()->exec("SET TRANSACTION ISOLATION LEVEL $level");
            $at->pdo()->exec($isPostgres ? "BEGIN ISOLATION LEVEL $level" : 'BEGIN');
            $read = fn () => (int) $at->pdo()->query("SELECT n FROM $table")->fetchColumn();
            try {
                say($at->lock()->synchronized($read));
            } catch (\LogicException) {
                say('refused') ?? hear();
                say($read());
            }
        });
        $expected === 'refused' ? self::assertSame('refused', $waiter->next()) : $this->awaitWaiters(1);
        $at->pdo()->exec("UPDATE $table SET n = 2");
        $guard->release();
        self::assertSame(2, $waiter->tell()->next(), 'Not even a refusal fixes the snapshot');
    }

    public function testStrictTransactionMayBeginUnderTheLockAndEnterItAgain()
    {
        $lock = $this->lock($pdo = $this->on(Postgres::class));
        $pdo->exec("SET default_transaction_isolation = 'repeatable read'");
        self::assertTrue($lock->synchronized(fn () => $pdo->beginTransaction()
            && $lock->synchronized(fn (Guard $guard) => $guard->isHeld()) && $pdo->commit()));
    }

    public static function deadlocks()
    {
        foreach (self::servers() as $name => [$class]) {
            yield $name => [$class, false];
            yield "$name, behind other waiters" => [$class, true];
        }
    }

    /** @dataProvider deadlocks */
    public function testDeadlockHasOneVictimWhoseTransactionGoesOn($class, $isCrowded)
    {
        [$table, $at] = [$this->table($this->on($class)), $this->at];
        $start = fn ($first, $second) => $this->spawn(
            fn () => say($at->lock($first)->synchronized(function () use ($at, $second, $table) {
                $at->pdo()->beginTransaction();
                $at->pdo()->exec("INSERT INTO $table VALUES (2)");
                say() ?? hear();
                $thrown = thrown(fn () => $at->lock($second)->synchronized('time'));
                return $at->pdo()->commit() && $thrown ? get_class($thrown) : 'entered';
            })),
        );
        $pair = [$start('a', 'b'), $start('b', 'a')];
        array_map(fn ($it) => $it->next(), $pair);
        foreach ($isCrowded ? ['a', 'b'] : [] as $number => $name) {
            $this->spawn(fn () => $at->lock($name)->synchronized('time'));
            $this->awaitWaiters($number + 1);
        }
        // Two searches at the same instant could each find a victim.
        self::assertTrue($pair[0]->tell()->isSilent(0.2));
        $pair[1]->tell();
        self::assertEqualsCanonicalizing([DeadlockException::class, 'entered'], [$pair[0]->next(), $pair[1]->next()]);
        self::assertEquals(3, $at->pdo()->query("SELECT COUNT(*) FROM $table")->fetchColumn());
    }

    /** @dataProvider servers */
    public function testWaitOutlastsStatementLimitsAndCancels($class)
    {
        [, $at] = [$this->on($class), $this->at];
        $limit = match (true) {
            $class === Postgres::class => 'SET statement_timeout = 100; SET lock_timeout = 20',
            MariaDb::isMySql() => 'SET max_execution_time = 100',
            default => 'SET max_statement_time = 0.1',
        };
        $guard = $at->lock()->shared()->acquire();
        $waiter = $this->contender(function () use ($at, $limit) {
            $at->pdo()->exec($limit);
            $at->pdo()->beginTransaction();
            return $at->lock();
        });
        for ($i = 0; $i < 3; $i++) {
            $this->server->interrupt($this->awaitWaiters(1)[0]);
            self::assertTrue($waiter->isSilent(0.15));
        }
        self::assertSame(1, waiting($at->lock()));
        $guard->release();
        self::assertSame('in', $waiter->next());
        self::release($waiter);
        self::assertTrue($this->isFree() && isFree($at->lock()->shared()));
    }
}
