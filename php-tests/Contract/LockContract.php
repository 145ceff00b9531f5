<?php

namespace BatonTests\Contract;

use BatonTests\Support\Place;
use BatonTests\Support\TestCase;

/** What every lock class promises. A class with more to promise adds traits. */
abstract class LockContract extends TestCase
{
    use Calls;
    use Endings;
    use Exclusion;
    use Forks;
    use Guards;
    use Patterns;
    use Readers;
    use Reentry;
    use Suspension;
    use UnderFpm;
    use Waits;

    protected Place $at;

    abstract protected function place(): Place;

    protected function setUp(): void
    {
        $this->at = $this->place();
    }
}
