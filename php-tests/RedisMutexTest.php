<?php

namespace BatonTests;

use BatonTests\Support\Place;
use BatonTests\Support\Redis;

final class RedisMutexTest extends Contract\LockContract
{
    use Contract\Hierarchy;
    use Contract\OwnGrants;
    use Contract\Queueing;

    protected function place(): Place
    {
        return new Place('redis', Redis::shared()->url());
    }
}
