<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use think\db\ConnectionInterface;
use think\db\connector;

/** @internal ThinkPHP's Db, with connections that tell when a transaction ends. The ORM has no event for that. */
class Db extends \think\Db
{
    protected function createConnection(string|array $name): ConnectionInterface
    {
        $stock = parent::createConnection($name);
        $config = $stock->getConfig();
        $connection = match ($stock::class) {
            connector\Mysql::class => new class ($config) extends connector\Mysql {
                use ReportsTransactions;
            },
            connector\Pgsql::class => new class ($config) extends connector\Pgsql {
                use ReportsTransactions;
            },
            connector\Sqlite::class => new class ($config) extends connector\Sqlite {
                use ReportsTransactions;
            },
            connector\Sqlsrv::class => new class ($config) extends connector\Sqlsrv {
                use ReportsTransactions;
            },
            connector\Oracle::class => new class ($config) extends connector\Oracle {
                use ReportsTransactions;
            },
            default => $stock,
        };
        $connection->setDb($this);
        if ($this->cache) {
            $connection->setCache($this->cache);
        }
        return $connection;
    }
}
