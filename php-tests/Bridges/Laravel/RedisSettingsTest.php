<?php

namespace BatonTests\Bridges\Laravel;

use Baton\Laravel\Baton;
use Baton\Laravel\RedisConnection;
use Baton\Locks;
use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\LaravelApp;
use BatonTests\Support\Cluster;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\Sentinel;
use BatonTests\Support\TestCase;
use Illuminate\Cache\CacheManager;
use Illuminate\Support\Facades\Cache;

use function BatonTests\Support\freePort;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

/** Baton reaches the very server and database that Laravel's own client does, and a flush there spares its locks. */
final class RedisSettingsTest extends TestCase
{
    private const PASSWORD = 'hunter2@#&/%41';

    /** Tries each `database.redis` whose client this PHP has. */
    private static function assertMeetsLaravel(array ...$settings)
    {
        $settings = array_filter($settings, fn ($redis) => $redis['client'] === 'predis' || extension_loaded('redis'));
        $app = new LaravelApp(['driver' => 'redis', 'cache_locks' => true, 'namespace' => '']);
        $app->configure('cache', ['stores' => ['redis' => ['connection' => 'default']]]);
        $seen = $app->run(function () use ($settings) {
            return array_map(function ($redis) {
                config(['database.redis' => array_replace_recursive(['options' => ['prefix' => 'app:']], $redis)]);
                app()->forgetInstance('redis');
                app()->forgetInstance(Locks::class);
                Cache::forgetDriver('redis');
                [$old, $new] = [(new CacheManager(app()))->lock('a', 60), Cache::lock('a', 60)];
                return [
                    app(Locks::class)->lock('a')->synchronized(fn () => (bool) app('redis')->exists('baton:a')),
                    $new->get(fn () => !$old->get()),
                    $old->get(fn () => !$new->get()),
                    app(Locks::class)->lock('b')->synchronized(function () {
                        array_map(fn ($key) => Cache::put($key, 1), range('a', 'z'));
                        return Cache::flush() && !array_filter(range('c', 'z'), fn ($key) => Cache::has($key));
                    }),
                ];
            }, $settings);
        });
        self::assertSame(array_fill_keys(array_keys($settings), [true, true, true, true]), $seen);
    }

    public function testPasswordsDatabasesUrlsAndSockets()
    {
        $redis = new Redis(password: self::PASSWORD);
        $redis->call('ACL', 'SETUSER', 'shop', 'on', '>other', '~*', '+@all');
        $server = ['host' => '127.0.0.1', 'port' => "$redis->port", 'password' => self::PASSWORD, 'database' => '2'];
        $url = 'redis://:' . rawurlencode(self::PASSWORD) . "@127.0.0.1:$redis->port/5";
        $socket = "$redis->directory/redis.sock";
        self::assertMeetsLaravel(
            ['client' => 'phpredis', 'default' => $server + ['url' => null, 'username' => null]],
            ['client' => 'predis', 'default' => $server],
            ['client' => 'phpredis', 'default' => ['url' => $url, 'host' => 'localhost', 'port' => 1]],
            ['client' => 'phpredis', 'default' => ['password' => ['shop', 'other']] + $server],
            ['client' => 'phpredis', 'default' => ['host' => $socket, 'port' => 0] + $server],
            ['client' => 'predis', 'default' => ['scheme' => 'unix', 'path' => $socket, 'password' => self::PASSWORD]],
            ['client' => 'phpredis', 'default' => $server + ['options' => ['prefix' => 'own:']]],
        );
    }

    public function testTls()
    {
        [$directory, $port] = [scratch(), freePort()];
        $make = 'openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2';
        App::succeed(new Process(['sh', '-c', "cd $directory && $make -subj /CN=ca -keyout ca.key -out ca.crt"
            . " && $make -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
            . ' -addext subjectAltName=DNS:localhost -subj /CN=localhost -keyout me.key -out me.crt']));
        $failure = thrown(function () use (&$redis, $directory, $port) {
            $redis = new Redis("tls-port $port\ntls-cert-file $directory/me.crt\n"
                . "tls-key-file $directory/me.key\ntls-ca-cert-file $directory/ca.crt");
        });
        self::needs(!str_contains((string) $failure, 'Bad directive'), 'a Redis built with TLS');
        $tls = ['local_cert' => "$directory/me.crt", 'local_pk' => "$directory/me.key"];
        $tls['cafile'] = "$directory/ca.crt";
        [$server, $context] = [['host' => 'localhost', 'port' => $port], ['context' => ['stream' => $tls]]];
        self::assertMeetsLaravel(
            ['client' => 'phpredis', 'default' => $server + ['scheme' => 'tls'] + $context],
            ['client' => 'phpredis', 'default' => ['host' => 'tls://localhost'] + $server, 'options' => $context],
            ['client' => 'phpredis', 'default' => ['url' => "rediss://localhost:$port"] + $context],
            ['client' => 'predis', 'default' => $server + ['scheme' => 'tls', 'ssl' => $tls]],
        );
    }

    public function testCluster()
    {
        $cluster = new Cluster();
        $nodes = array_map(fn ($node) => ['host' => '127.0.0.1', 'port' => $node->port], $cluster->nodes);
        $settings = ['options' => ['cluster' => 'redis'], 'clusters' => ['default' => $nodes]];
        self::assertMeetsLaravel(['client' => 'phpredis'] + $settings, ['client' => 'predis'] + $settings);
    }

    public function testPredisSentinel()
    {
        $sentinel = new Sentinel();
        $options = ['replication' => 'sentinel', 'service' => 'shop', 'parameters' => ['database' => 2]];
        $nodes = array_map(fn ($node) => "tcp://127.0.0.1:$node->port", $sentinel->sentinels);
        self::assertMeetsLaravel(['client' => 'predis', 'default' => $nodes + ['options' => $options]]);
    }

    public function testBatonsOwnOptionsAreTakenFromTheConnection()
    {
        $redis = new Redis("maxmemory 8mb\nmaxmemory-policy allkeys-lru");
        self::assertMeetsLaravel(
            ['client' => 'phpredis', 'default' => ['url' => $redis->url() . '?allow_eviction=1&replicas=0']],
            ['client' => 'predis', 'default' => ['port' => $redis->port, 'allow_eviction' => true]],
        );
    }

    public function testWhatBatonCannotFollowIsRefused()
    {
        $messages = (new LaravelApp())->run(function () {
            $nodes = [['host' => '127.0.0.1', 'port' => 1], ['host' => '127.0.0.1', 'port' => 2]];
            return array_map(function ($redis) {
                config(['database.redis' => $redis]);
                return thrown(fn () => (new RedisConnection('default'))->url())?->getMessage();
            }, [
                'is not in config/database.php' => [],
                'is sharded' => ['client' => 'predis', 'clusters' => ['default' => $nodes]],
                'custom client' => ['client' => 'own', 'default' => $nodes[0]],
                'malformed URL' => ['default' => ['url' => 'redis://:secret@:x']],
            ]);
        });
        foreach ($messages as $expected => $message) {
            self::assertStringContainsString($expected, (string) $message);
        }
    }

    public function testPasswordReachesNoMessageTraceOrLog()
    {
        $app = (new LaravelApp())->useRedis($redis = new Redis(password: 'right'));
        $app->configure('database', ['redis' => ['default' => ['password' => self::PASSWORD]]]);
        $text = $app->run(function () {
            ini_set('zend.exception_ignore_args', 0);
            ini_set('zend.exception_string_param_max_len', 1000);
            report($refusal = thrown(fn () => Baton::lock('a')->synchronized('time')));
            return $refusal . print_r([Baton::getFacadeRoot(), Baton::lock('a')], true);
        });
        self::assertStringContainsString('refused the user name or password', $text);
        self::assertStringNotContainsString('hunter2', $text . $app->log());
    }
}
