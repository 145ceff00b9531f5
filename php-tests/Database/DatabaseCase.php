<?php

namespace BatonTests\Database;

use Baton\DatabaseMutex;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Place;
use BatonTests\Support\Postgres;
use BatonTests\Support\SqlServer;
use BatonTests\Support\TestCase;

use function BatonTests\Support\isFree;
use function BatonTests\Support\scratch;
use function BatonTests\Support\until;

abstract class DatabaseCase extends TestCase
{
    protected SqlServer $server;
    protected Place $at;

    public static function servers()
    {
        return ['MySQL' => [MariaDb::class], 'PostgreSQL' => [Postgres::class]];
    }

    /** Returns a new connection to the shared server of that class. */
    protected function on($class, array $options = [])
    {
        self::needs($class::isAvailable(), "a PHP with the driver for $class, and that server");
        $this->server = $class::shared();
        $this->at = new Place('database', $this->server->url());
        return new \PDO($this->at->url, options: $options);
    }

    protected function lock($connection, $name = 'a', ...$options)
    {
        return new DatabaseMutex($connection, $this->at->scope . $name, ...$options);
    }

    /** For another owner, on another connection. */
    protected function isFree($name = 'a')
    {
        return isFree($this->lock(new \PDO($this->at->url), $name));
    }

    protected static function elsewhere()
    {
        return ['baton.table' => scratch() . '/table', 'baton.table_size' => '3M'];
    }

    protected function awaitWaiters($count)
    {
        return until(fn () => count($waiting = $this->server->waiting()) >= $count ? $waiting : null, 'a waiter');
    }

    protected function table(\PDO $pdo)
    {
        $table = 't' . bin2hex(random_bytes(5));
        $pdo->exec("CREATE TABLE $table (n INT)");
        $pdo->exec("INSERT INTO $table VALUES (1)");
        return $table;
    }
}
