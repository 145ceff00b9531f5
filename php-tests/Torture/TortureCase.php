<?php

namespace BatonTests\Torture;

use BatonTests\Support\Fpm;
use BatonTests\Support\Process;
use BatonTests\Support\Script;
use BatonTests\Support\TestCase;

use function BatonTests\Support\say;
use function BatonTests\Support\scratch;

/** For tests that run a torture in a process and a lock table of its own. */
abstract class TortureCase extends TestCase
{
    public const SEED = 20270102;

    /** The figures of the torture that $make returns, or the message of its Violation. */
    protected static function outcome(\Closure $make): array|string
    {
        $script = Script::write($make, '\\BatonTests\\Torture\\TortureCase::report(%s);');
        $process = new Process([PHP_BINARY, ...Process::flags(['baton.table' => scratch() . '/table']), $script]);
        $outcome = $process->next(300);
        $process->wait();
        return $outcome;
    }

    public static function report(object $torture)
    {
        try {
            say($torture->run());
        } catch (Violation $violation) {
            say($violation->getMessage());
        }
    }

    protected static function needsSoak()
    {
        self::needsPcntl();
        self::needs(extension_loaded('shmop'), 'a PHP with shmop, for the checker');
    }

    protected static function needsFpm()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        self::needs(extension_loaded('shmop'), 'a PHP with shmop, for the checker');
    }
}
