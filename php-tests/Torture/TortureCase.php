<?php

namespace BatonTests\Torture;

use BatonTests\Support\Build;
use BatonTests\Support\Fpm;
use BatonTests\Support\TestCase;

/** What the tortures need of PHP. */
abstract class TortureCase extends TestCase
{
    protected static function needsLedger()
    {
        self::needs(extension_loaded('shmop'), 'a PHP with shmop, for the checker');
    }

    protected static function needsSoak()
    {
        self::needsPcntl();
        self::needsLedger();
    }

    protected static function needsReleasedBuild()
    {
        self::needs(is_file(Build::Released->extension()), 'the released extension, which scripts/test builds');
    }

    protected static function needsFpm()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        self::needsLedger();
    }
}
