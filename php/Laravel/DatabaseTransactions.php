<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\LockLostException;
use Baton\Support\Transactions;
use Illuminate\Container\Container;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Database\Connection;
use Illuminate\Database\DatabaseManager;
use Illuminate\Database\Events\ConnectionEvent;
use Illuminate\Database\Events\QueryExecuted;
use Illuminate\Database\Events\TransactionCommitted;
use Illuminate\Database\Events\TransactionRolledBack;

/** @internal Follows Laravel's transactions through its events. */
final class DatabaseTransactions extends Transactions
{
    public function subscribe(Dispatcher $events): void
    {
        // By name, for Laravel 8 lacks it.
        $events->listen('Illuminate\Database\Events\TransactionCommitting', $this->beforeCommit(...));
        $events->listen(TransactionCommitted::class, fn () => $this->releaseEnded(committed: true));
        // A failed commit and a lost connection end a transaction with no event, so queries count too.
        $events->listen([TransactionRolledBack::class, QueryExecuted::class], fn () => $this->releaseEnded());
    }

    public function run(\Closure $code, ?string $connection): mixed
    {
        return self::database()->connection($connection)->transaction($code);
    }

    protected function connections(): array
    {
        /** @var array<Connection> */
        return Container::getInstance()->resolved('db') ? self::database()->getConnections() : [];
    }

    protected function isOpen(object $connection): bool
    {
        return $connection instanceof Connection && $connection->transactionLevel() > 0;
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

    /** Of the current container, which Octane replaces for each request. */
    private static function database(): DatabaseManager
    {
        /** @var DatabaseManager */
        return Container::getInstance()->make('db');
    }
}
