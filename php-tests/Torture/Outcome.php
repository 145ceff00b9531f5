<?php

namespace BatonTests\Torture;

use BatonTests\Support\Process;
use BatonTests\Support\Script;

use function BatonTests\Support\say;
use function BatonTests\Support\scratch;

/** Runs a torture for a test, in a process and a lock table of its own. */
final class Outcome
{
    /** The figures of the torture that $make returns, or the message of its Violation. */
    public static function of(\Closure $make): array|string
    {
        $script = Script::write($make, '\\' . self::class . '::report(%s);');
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
}
