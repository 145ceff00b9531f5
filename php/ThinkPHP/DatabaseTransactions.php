<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Support\Transactions;
use think\Container;
use think\db\PDOConnection;

/** @internal Asks PDO about ThinkPHP's transactions, so that it sees those of any connector. */
final class DatabaseTransactions extends Transactions
{
    /** Null in an application without the service. */
    public static function current(): ?self
    {
        $app = Container::getInstance();
        return $app->exists(self::class) ? $app->get(self::class) : null;
    }

    public function run(\Closure $code, ?string $connection): mixed
    {
        return Container::getInstance()->make('db')->connect($connection)->transaction($code);
    }

    protected function connections(): array
    {
        $app = Container::getInstance();
        return $app->exists('db') ? $app->make('db')->getInstance() : [];
    }

    protected function isOpen(object $connection): bool
    {
        $pdo = $connection instanceof PDOConnection ? $connection->getPdo() : false;
        return $pdo instanceof \PDO && $pdo->inTransaction();
    }
}
