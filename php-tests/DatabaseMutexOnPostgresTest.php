<?php

namespace BatonTests;

use BatonTests\Support\Place;
use BatonTests\Support\Postgres;

final class DatabaseMutexOnPostgresTest extends Contract\LockContract
{
    use Contract\Hierarchy;
    use Contract\Queueing;

    protected function place(): Place
    {
        self::needs(Postgres::isAvailable(), 'a PHP with pdo_pgsql, and PostgreSQL');
        return new Place('database', Postgres::shared()->url());
    }
}
