<?php

namespace BatonTests;

use BatonTests\Support\Place;

final class FlockMutexTest extends Contract\LockContract
{
    protected function place(): Place
    {
        return new Place('flock');
    }
}
