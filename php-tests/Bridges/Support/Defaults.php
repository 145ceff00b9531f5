<?php

namespace BatonTests\Bridges\Support;

use Baton\Locks;
use Baton\Monitor;
use Baton\RedisMutex;
use BatonTests\Support\Build;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

/** An application that sets as little as it can. */
trait Defaults
{
    /** The command for a PHP on a host of its own: it shares no lock table. */
    private static function container(...$variables)
    {
        $directory = scratch();
        file_put_contents("$directory/zz.ini", "baton.table=$directory/table\nbaton.table_size=3M");
        // The settings that come last on a command line win, so the shell drops those of the test.
        $php = 'php=$1; shift 3; exec "$php" "$@"';
        $scan = 'PHP_INI_SCAN_DIR=' . getenv('PHP_INI_SCAN_DIR') . ":$directory";
        return ['env', $scan, ...$variables, 'sh', '-c', $php, '-', PHP_BINARY];
    }

    /** Whether a worker of $second finds a name free that one of $first holds. */
    private function isIndependent(App $first, array $firstPhp, App $second, array $secondPhp)
    {
        $name = basename(scratch());
        $hold = fn () => app(Locks::class)->lock($name)->synchronized(fn () => say() ?? hear());
        ($holder = $first->start($hold, $firstPhp))->next();
        $isFree = $second->run(fn () => isFree(app(Locks::class)->lock($name)), $secondPhp);
        $holder->tell()->wait();
        return $isFree;
    }

    public function testContainersWhoseCacheIsOnRedisExcludeEachOther()
    {
        $app = $this->app()->resetBaton()->cacheOn(Redis::shared());
        self::assertFalse($this->isIndependent($app, self::container(), $app, self::container()));
        $blank = ['BATON_DRIVER=', 'BATON_NAMESPACE=', 'BATON_REDIS_CONNECTION=', 'BATON_REDIS_URL=', 'BATON_TIMEOUT='];
        self::assertFalse($this->isIndependent($app, self::container(), $app, self::container(...$blank)));
        $local = 'BATON_DRIVER=local';
        self::assertTrue($this->isIndependent($app, self::container($local), $app, self::container($local)));
    }

    public function testDriverOfTheEnvironmentCountsAlsoInAPublishedFile()
    {
        $app = $this->app()->useRedis(Redis::shared())->configure('cache', ['default' => 'file']);
        $app->configure('cache', ['stores' => ['file' => ['driver' => 'array']]]);
        $variable = $app instanceof LaravelApp ? 'BATON_DRIVER' : 'baton.driver';
        $containers = fn () => [self::container('BATON_DRIVER=redis'), $app, self::container('BATON_DRIVER=redis')];
        foreach (['[]', "['driver' => env('$variable', 'local')]"] as $file) {
            $app->write('config/baton.php', "<?php return $file;");
            self::assertFalse($this->isIndependent($app, ...$containers()));
            self::assertTrue($this->isIndependent($app, self::container(), $app, self::container('BATON_DRIVER=')));
        }
    }

    public function testSharedStoreWithoutADriverAsksForAChoice()
    {
        [$app, $baton] = [$this->app()->resetBaton(), static::FACADE];
        $store = ['driver' => 'memcached', 'type' => 'memcached'];
        $app->configure('cache', ['default' => 'mine', 'stores' => ['mine' => $store]]);
        // ThinkPHP's Db would connect to it.
        $app->configure('database', ['cache_store' => 'file']);
        $take = fn () => thrown(fn () => $baton::lock('a')->synchronized('time'))?->getMessage();
        self::assertMatchesRegularExpression('/store "mine" \(memcached\) .* Set BATON_DRIVER/', $app->run($take));
        self::assertNull($app->run($take, ['env', 'BATON_DRIVER=local', PHP_BINARY]));
    }

    public function testNamespaceFollowsTheNameAndTheEnvironmentButNotThePathOrARequest()
    {
        $deploy = function ($name, $environment) {
            $app = $this->app()->resetBaton()->configure('cache', ['default' => 'file']);
            $app->configure('cache', ['stores' => ['file' => ['driver' => 'array']]]);
            $app->write('.env', "APP_ENV=$environment");
            return $app->configure('app', ['name' => $name, 'env' => $environment]);
        };
        [$live, $php] = [$deploy('商店 a:b', 'production'), [PHP_BINARY]];
        self::assertFalse($this->isIndependent($live, $php, $deploy('商店 a:b', 'production'), $php));
        self::assertTrue($this->isIndependent($live, $php, $deploy('商店 a:b', 'staging'), $php));
        self::assertTrue($this->isIndependent($live, $php, $deploy('blog', 'production'), $php));
        self::assertSame('商店 a_b/production/a', $live->run(function () {
            app()->bound('events') ? config(['app.name' => 'Tenant']) : config(['name' => 'Tenant'], 'app');
            return app(Locks::class)->lock('a')->status()->name;
        }));
    }

    /**
     * @testWith ["the step of the changelog", false]
     *           ["a published file", false]
     *           ["a published file on Redis", false]
     *           ["nothing", true]
     */
    public function testReleasedAndCurrentWorkersExcludeEachOtherAfter($preparation, $isIndependent)
    {
        self::needs(is_file(Build::Released->extension()), 'the released extension, which scripts/test builds');
        [$app, $library] = [$this->app()->cacheOn(Redis::shared()), scratch()];
        $unpack = 'source scripts/common.sh; git archive "$released_commit" php | tar -xC "$0"';
        App::succeed(new Process(['env', '-C', App::ROOT, 'bash', '-c', $unpack, $library]));
        preg_match("/^```php\n(.*?)^```/ms", file_get_contents(App::ROOT . '/CHANGELOG.md'), $step);
        $published = "$library/php/" . ($app instanceof LaravelApp ? 'Laravel' : 'ThinkPHP') . '/config.php';
        $app->write('config/baton.php', match ($preparation) {
            'the step of the changelog' => "<?php $step[1]",
            'nothing' => '<?php return [];',
            default => file_get_contents($published),
        });
        $driver = str_ends_with($preparation, 'Redis') ? ['BATON_DRIVER=redis', 'PHP_BATON_DRIVER=redis'] : [];
        $old = [...Build::Released->wrapper(), "LIBRARY=$library", ...$driver, PHP_BINARY];
        $new = ['env', ...$driver, PHP_BINARY];
        $isOld = fn () => [!method_exists(Monitor::class, 'holds'), method_exists(Locks::class, 'findRule')];
        self::assertSame([true, true], $app->run($isOld, $old));
        self::assertSame($isIndependent, $this->isIndependent($app, $old, $app, $new));
        self::assertSame($isIndependent, $this->isIndependent($app, $new, $app, $old));
    }

    /**
     * @testWith [false]
     *           [true]
     */
    public function testClearingTheCacheSparesHeldLocks($byUrl)
    {
        self::needs(extension_loaded('redis'), 'a PHP with phpredis');
        $redis = new Redis();
        $app = $this->app()->resetBaton($byUrl ? ['url' => $redis->url()] : [])->cacheOn($redis);
        $app->configure('database', ['redis' => ['cache' => ['database' => 0]]]);
        ($holder = $app->start(fn () => app(Locks::class)->wide('a')->synchronized(fn () => say() ?? hear())))->next();
        $neighbour = (new RedisMutex($redis->url(), 'a', prefix: 'staging:baton:'))->acquire();
        $held = $redis->call('DBSIZE');
        self::assertSame([true, null, false], $app->run(function () {
            array_map(fn ($key) => app('cache')->set("key $key", 1), range(1, 2500));
            return [app('cache')->clear(), app('cache')->get('key 1'), isFree(app(Locks::class)->lock('a:1'))];
        }));
        self::assertSame($held, $redis->call('DBSIZE'));
        self::assertSame('go', $holder->tell()->next());
        $neighbour->release();

        $app->configure('baton', ['prefix' => '']);
        $refusal = $app->run(fn () => thrown(fn () => app('cache')->clear())?->getMessage());
        self::assertStringContainsString('cannot be told from held locks', $refusal);
    }
}
