<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Support\Snapshot;
use Baton\Support\Transactions;
use think\Container;
use think\db\exception\PDOException;
use think\db\PDOConnection;

/** @internal Asks PDO about ThinkPHP's transactions, so that it sees those of any connector. */
final class DatabaseTransactions extends Transactions
{
    /** A deadlock or a failure to serialize; MySQL's lock wait timeout and changed record; a locked SQLite. */
    private const DEADLOCK = '/^SQLSTATE\[(40001|40P01)\]|^SQLSTATE\[HY000\]: General error: (1205|1020|5|6) /';

    /** Null in an application without the service. */
    public static function current(): ?self
    {
        $app = Container::getInstance();
        return $app->exists(self::class) ? $app->get(self::class) : null;
    }

    public function run(\Closure $code, ?string $connection, int $attempts): mixed
    {
        $database = Container::getInstance()->make('db')->connect($connection);
        // A deadlock ends the outer transaction too, which only its own code can repeat.
        for ($left = $this->isOpen($database) ? 1 : $attempts; true; $left--) {
            try {
                return $database->transaction($code);
            } catch (\PDOException | PDOException $failure) {
                if ($left === 1 || preg_match(self::DEADLOCK, $failure->getMessage()) !== 1) {
                    throw $failure;
                }
            }
        }
    }

    protected function connections(): array
    {
        $app = Container::getInstance();
        return $app->exists('db') ? $app->make('db')->getInstance() : [];
    }

    protected function isOpen(object $connection): bool
    {
        return $this->pdo($connection)?->inTransaction() === true && !Snapshot::of($connection)->isLost;
    }

    protected function pdo(object $connection): ?\PDO
    {
        return ($connection instanceof PDOConnection ? $connection->getPdo() : null) ?: null;
    }
}
