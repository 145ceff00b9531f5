<?php

namespace BatonTests;

use BatonTests\Support\Cluster;
use BatonTests\Support\Place;

final class RedisMutexOnClusterTest extends Contract\LockContract
{
    use Contract\Hierarchy;
    use Contract\OwnGrants;
    use Contract\Queueing;

    private static $servers;

    /** Names spread over the slots, except for the tests of what needs them in one. */
    protected function place(): Place
    {
        $test = $this->getName(false);
        $needsOneSlot = method_exists(Contract\Hierarchy::class, $test) || str_contains($test, 'AllHoldsNothing');
        $options = $needsOneSlot ? ['prefix' => '{baton}:'] : [];
        return new Place('redis', (self::$servers ??= new Cluster())->url(), $options);
    }

    public static function tearDownAfterClass(): void
    {
        self::$servers = null;
    }
}
