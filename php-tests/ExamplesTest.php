<?php

namespace BatonTests;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

final class ExamplesTest extends TestCase
{
    private static function example($name, array $arguments = [], array $environment = [])
    {
        self::needsPcntl();
        $command = [PHP_BINARY, ...Process::flags(), __DIR__ . "/../examples/$name.php", ...$arguments];
        // On the shared server, an example would report the dead holders that other tests leave.
        $redis = new Redis();
        $process = new Process($command, false, $environment + ['REDIS_URL' => $redis->url()]);
        return [$process->wait(120), $process->log()];
    }

    /**
     * @testWith ["transfer"]
     *           ["batch"]
     *           ["stampede"]
     *           ["cron"]
     *           ["optimistic-sql"]
     *           ["optimistic-redis"]
     */
    public function testIsRightWithItsLockAndWrongWithout($name)
    {
        $name === 'optimistic-redis' && self::needs(extension_loaded('redis'), 'a PHP with phpredis');
        [$status, $output] = self::example($name);
        self::assertSame(0, $status, $output);
        self::assertMatchesRegularExpression('/^[\w ]+: \d+$/', $output);
        self::assertStringContainsString('WRONG', self::example($name, ['--unlocked'])[1]);
    }

    private static function assertSellsOut(array $ways, array $environment = [])
    {
        [$status, $output] = self::example('flash-sale', [], $environment);
        self::assertSame(0, $status, $output);
        self::assertMatchesRegularExpression('/^no lock .* oversold$/m', $output);
        foreach ([...$ways, 'Mutex', 'FlockMutex', 'RedisMutex'] as $way) {
            self::assertMatchesRegularExpression("/^$way +10 /m", $output);
        }
    }

    public function testFlashSaleOnSqlite()
    {
        self::assertSellsOut([]);
    }

    public function testFlashSaleOnMariaDb()
    {
        self::needs(extension_loaded('pdo_mysql'), 'a PHP with pdo_mysql');
        $server = new MariaDb();
        self::assertSellsOut(['FOR UPDATE', 'conditional UPDATE'], ['DSN' => $server->dsn]);
    }
}
