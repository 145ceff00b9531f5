<?php

namespace BatonTests;

use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\freePort;
use function BatonTests\Support\until;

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
     *           ["optimistic-memcached"]
     */
    public function testIsRightWithItsLockAndWrongWithout($name)
    {
        $name === 'optimistic-redis' && self::needs(extension_loaded('redis'), 'a PHP with phpredis');
        if ($name === 'optimistic-memcached') {
            self::needs(extension_loaded('memcached'), 'a PHP with memcached');
            $server = new Process(['memcached', '-u', 'nobody', '-l', '127.0.0.1', '-p', $port = freePort()], true);
            until(fn () => @stream_socket_client("tcp://127.0.0.1:$port"), 'Memcached');
        }
        $environment = isset($port) ? ['MEMCACHED' => "127.0.0.1:$port"] : [];
        [$status, $output] = self::example($name, [], $environment);
        self::assertSame(0, $status, $output);
        self::assertMatchesRegularExpression('/^[\w ]+: \d+$/', $output);
        self::assertStringContainsString('WRONG', self::example($name, ['--unlocked'], $environment)[1]);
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

    /** @dataProvider \BatonTests\Database\DatabaseCase::servers */
    public function testFlashSaleOn($class)
    {
        self::needs($class::isAvailable(), "a PHP with the driver for $class, and that server");
        self::assertSellsOut(['FOR UPDATE', 'conditional UPDATE', 'DatabaseMutex'], ['DSN' => $class::shared()->url()]);
    }
}
