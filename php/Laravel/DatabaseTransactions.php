<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\LockLostException;
use Baton\Monitor;
use Baton\Support\Snapshot;
use Baton\Support\Transactions;
use Illuminate\Container\Container;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Database\Connection;
use Illuminate\Database\DatabaseManager;
use Illuminate\Database\Events\ConnectionEvent;
use Illuminate\Database\Events\QueryExecuted;
use Illuminate\Database\Events\TransactionBeginning;
use Illuminate\Database\Events\TransactionCommitted;
use Illuminate\Database\Events\TransactionRolledBack;

/** @internal Follows Laravel's transactions through its events. */
final class DatabaseTransactions extends Transactions
{
    /** @var \WeakMap<Connection, true> */
    private \WeakMap $guarded;

    public function __construct()
    {
        $this->guarded = new \WeakMap();
    }

    public function subscribe(Dispatcher $events): void
    {
        // By name, for Laravel 8 lacks it.
        $events->listen('Illuminate\Database\Events\TransactionCommitting', $this->beforeCommit(...));
        $events->listen(TransactionBeginning::class, $this->afterBegin(...));
        $events->listen([TransactionCommitted::class, TransactionRolledBack::class], $this->afterEnd(...));
        $events->listen(QueryExecuted::class, $this->afterQuery(...));
    }

    /**
     * @template T
     * @param \Closure(): T $code
     * @return T
     */
    public function run(\Closure $code, ?string $connection, int $attempts): mixed
    {
        /** @var T */
        return self::database()->connection($connection)->transaction($code, $attempts);
    }

    protected function connect(string $connection): \PDO
    {
        $connection = self::database()->connection($connection);
        $pdo = $this->pdo($connection);
        $isCut = $pdo !== null && $connection->transactionLevel() === 0 && Monitor::isCut($pdo);
        if ($isCut || $connection->getRawPdo() === null) {
            $connection->reconnect();
        }
        if (!isset($this->guarded[$connection])) {
            $this->guarded[$connection] = true;
            $this->guardReconnects($connection);
        }
        return $connection->getPdo();
    }

    /** Laravel repeats a statement on a new connection, where it would run without the lock. */
    private function guardReconnects(Connection $connection): void
    {
        /** @var (callable(Connection): mixed)|null $reconnect */
        $reconnect = (new \ReflectionProperty($connection, 'reconnector'))->getValue($connection);
        if ($reconnect === null) {
            return;
        }
        $connection->setReconnector(function (Connection $it) use ($reconnect): mixed {
            $pdo = $this->pdo($it);
            return $pdo !== null && Monitor::hasLocks($pdo)
                ? throw new LockLostException('The connection to the database was lost, and with it its locks.')
                : $reconnect($it);
        });
    }

    protected function connections(): array
    {
        /** @var array<Connection> */
        return Container::getInstance()->resolved('db') ? self::database()->getConnections() : [];
    }

    protected function isOpen(object $connection): bool
    {
        $level = $connection instanceof Connection ? $connection->transactionLevel() : 0;
        $begunAt = Snapshot::of($connection)->level;
        if ($level === 0) {
            // One that Laravel began and gave up has lost its connection, whose PDO goes on reporting it.
            return $begunAt === 0 && $this->isInTransaction($connection);
        }
        return $begunAt === 0 ? !self::isTest() : $level >= $begunAt;
    }

    protected function pdo(object $connection): ?\PDO
    {
        $pdo = $connection instanceof Connection ? $connection->getRawPdo() : null;
        return $pdo instanceof \PDO ? $pdo : null;
    }

    private function afterBegin(TransactionBeginning $event): void
    {
        [$snapshot, $level] = [Snapshot::of($event->connection), $event->connection->transactionLevel()];
        if ($level === 1 || $level <= $snapshot->level || ($snapshot->level === 0 && self::isTest())) {
            $snapshot->begin($level);
        }
        if (!$snapshot->isHooked) {
            // A statement that fails has no event, and can fix a snapshot all the same.
            $event->connection->beforeExecuting(static fn (string $sql) => $snapshot->notice($sql));
            $snapshot->isHooked = true;
        }
    }

    private function afterQuery(QueryExecuted $event): void
    {
        $snapshot = Snapshot::of($event->connection);
        if (!$snapshot->isHooked) {
            $snapshot->notice($event->sql);
        }
        // A failed commit and a lost connection end a transaction with no event.
        $this->afterEnd($event);
    }

    private function afterEnd(ConnectionEvent|QueryExecuted $event): void
    {
        $snapshot = Snapshot::of($event->connection);
        if ($snapshot->level > $event->connection->transactionLevel()) {
            $snapshot->end();
        }
        $this->releaseEnded(committed: $event instanceof TransactionCommitted);
    }

    private function beforeCommit(ConnectionEvent $event): void
    {
        try {
            $this->assertHeld($event->connection);
        } catch (LockLostException $lost) {
            // Laravel does not roll back when a commit throws.
            $event->connection->rollBack(0);
            throw $lost;
        }
    }

    /** RefreshDatabase and DatabaseTransactions wrap a test in a transaction, which they begin with no event. */
    private static function isTest(): bool
    {
        return class_exists(\PHPUnit\Framework\TestCase::class, false) || config('app.env') === 'testing';
    }

    /** Of the current container, which Octane replaces for each request. */
    private static function database(): DatabaseManager
    {
        /** @var DatabaseManager */
        return Container::getInstance()->make('db');
    }
}
