<?php

namespace BatonTests;

use BatonTests\Support\Place;

final class MutexTest extends Contract\LockContract
{
    use Contract\Hierarchy;
    use Contract\OwnGrants;
    use Contract\Queueing;

    protected function place(): Place
    {
        return new Place('mutex');
    }
}
