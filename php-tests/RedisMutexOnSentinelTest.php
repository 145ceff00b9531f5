<?php

namespace BatonTests;

use BatonTests\Support\Place;
use BatonTests\Support\Sentinel;

final class RedisMutexOnSentinelTest extends Contract\LockContract
{
    use Contract\Hierarchy;
    use Contract\OwnGrants;
    use Contract\Queueing;

    private static $servers;

    protected function place(): Place
    {
        return new Place('redis', (self::$servers ??= new Sentinel())->url());
    }

    public static function tearDownAfterClass(): void
    {
        self::$servers = null;
    }
}
