<?php

namespace BatonTests;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Place;

final class DatabaseMutexOnMySqlTest extends Contract\LockContract
{
    use Contract\Queueing;

    protected function place(): Place
    {
        self::needs(MariaDb::isAvailable(), 'a PHP with pdo_mysql');
        return new Place('database', MariaDb::shared()->url());
    }
}
