<?php

namespace BatonTests\Contract;

/** The flock driver's contract, for PlainPhpTest to run on a PHP without the extension. */
final class InPlainPhp extends DirectoryContract
{
    /** What only the extension can do, by test and data set. docs/flock-driver.md has the same. */
    private const BEYOND_PHP = [
        '/FreeBeforeShutdown.*(error|limit)/i' => 'PHP frees nothing after a fatal error until the request ends',
        '/DiscardingOrOnlyTesting|KeptMayGoInAnyWay/' => 'PHP code sees lines, not statements',
        '/ChildrenDoNotProlong/' => 'PHP code cannot close files in a child as it is forked',
        '/TimeoutNames|TimeoutComesFrom/' => 'It knows neither the holder nor the INI settings',
        '/Swoole/' => 'It knows no coroutines but Fibers',
    ];

    protected function setUp(): void
    {
        self::assertFalse(extension_loaded('baton'));
        foreach (self::BEYOND_PHP as $tests => $reason) {
            preg_match($tests, $this->getName()) && self::markTestSkipped($reason);
        }
        parent::setUp();
    }
}
