<?php

namespace BatonTests\Bridges;

use Baton\Mutex;
use Baton\ThinkPHP\Baton;
use Baton\TimeoutException;
use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\FrameworkContract;
use BatonTests\Bridges\Support\ThinkApp;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Redis;
use think\exception\Handle;
use think\facade\Db;
use think\facade\Route;
use think\Model;
use think\Response;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

final class ThinkPhpTest extends FrameworkContract
{
    protected const FACADE = Baton::class;
    protected const DATABASE = [Db::class, 'startTrans'];

    protected function app(array $baton = []): App
    {
        return new ThinkApp($baton);
    }

    public function testConfigIsPublished()
    {
        $app = $this->app();
        unlink("$app->directory/config/baton.php");
        $app->command('vendor:publish');
        self::assertFileEquals(App::ROOT . '/php/ThinkPHP/config.php', "$app->directory/config/baton.php");
        self::assertSame(1, $app->run(fn () => Baton::lock($app->scope)->synchronized(fn () => 1)));
    }

    public function testMiddlewareTakesRulesWaitsAndStatuses()
    {
        $app = $this->app();
        $guard = (new Mutex("{$app->scope}user:2"))->acquire();
        self::assertSame([429, 200, 422], $app->run(function () {
            Route::post('rule/:goods/:user', fn () => 'ok')->middleware('baton', 'checkout', 0.01, 429);
            Route::post('typo/:user', fn () => 'ok')->middleware('baton', 'user:{usr}');
            return array_map(fn ($uri) => ThinkApp::post($uri)[0], ['/rule/1/2', '/rule/1/3', '/typo/1']);
        }));
        $guard->release();
    }

    public function testUserMayComeFromAnyKeyOfTheSession()
    {
        $app = $this->app(['user' => 'member.id']);
        self::assertSame([401, 200, ['user:9']], $app->run(function () {
            ThinkApp::route('mine', fn () => 'ok', 'user:{user}');
            [$fake, $guest] = [Baton::fake(), ThinkApp::post('/mine', user: 7)[0]];
            session('member.id', 9);
            return [$guest, ThinkApp::post('/mine')[0], $fake->locked()];
        }));
        self::assertSame(1, $app->run(fn () => Baton::lock('a')->synchronized(fn () => 1)));
    }

    public function testRedisSettingsComeFromTheCacheStore()
    {
        $redis = new Redis(password: 'p@ss&w/rd%41');
        $app = $this->app()->useRedis($redis);
        $store = ['password' => 'p@ss&w/rd%41', 'select' => 3, 'prefix' => 'shop:'];
        $app->configure('cache', ['stores' => ['redis' => $store]]);
        foreach ([3 => null, 4 => 4] as $database => $select) {
            $holder = $app->configure('baton', ['select' => $select])->start(function () {
                Baton::lock('a')->synchronized(fn () => say() ?? hear());
            });
            $holder->next();
            $redis->call('SELECT', $database);
            self::assertSame(1, $redis->call('EXISTS', "shop:baton:{$app->scope}a"));
        }
        $app->configure('baton', ['store' => 'file']);
        $message = $app->run(fn () => thrown(fn () => Baton::lock('a'))->getMessage());
        self::assertStringContainsString('has no Redis store "file"', $message);
    }

    public function testRedisStoreThatWouldClearTheLocksIsRefused()
    {
        $app = $this->app()->useRedis(Redis::shared());
        $app->write('app/OwnRedis.php', '<?php namespace app; class OwnRedis extends \think\cache\driver\Redis {}');
        $app->configure('cache', ['stores' => ['redis' => ['type' => '\app\OwnRedis']]]);
        $take = fn () => thrown(fn () => Baton::lock('a')->synchronized('time'))?->getMessage();
        self::assertStringContainsString('would free held locks', $app->run($take));
        self::assertNull($app->configure('baton', ['select' => 5])->run($take));
        $app->configure('baton', ['url' => Redis::shared()->url()]);
        self::assertStringContainsString('would free held locks', $app->run($take));
    }

    public function testCacheAndDbMayBeUsedBeforeTheServiceIsRegistered()
    {
        self::needs(extension_loaded('redis'), 'a PHP with phpredis');
        $app = $this->app()->cacheOn($redis = new Redis());
        $app->write('app/event.php', '<?php return ["listen" => ["AppInit" => [function () {
            cache("a");
            app()->db->listen(fn () => $GLOBALS["heard"] = true);
            app()->db->query("SELECT 1");
        }]]];');
        self::assertSame([true, true, true], $app->run(function () {
            $GLOBALS['heard'] = false;
            $model = new class extends Model {
                protected $table = 'sqlite_master';
            };
            $work = fn () => [app('cache')->clear(), $model->db()->getConnection() === Db::connect()];
            $seen = Db::transaction(fn () => Baton::lock('a')->synchronized($work));
            return [...$seen, Db::query('SELECT 1') && $GLOBALS['heard']];
        }));
    }

    public function testProjectWithoutANameIsToldFromOthersByItsDatabase()
    {
        $app = $this->app()->resetBaton();
        $name = fn () => Baton::lock('a')->status()->name;
        self::assertSame('thinkphp/a', $app->run($name));
        $shell = ['env', 'APP_ENV=production', 'PHP_APP_NAME=shop', PHP_BINARY, '-d', 'variables_order=EGPCS'];
        self::assertSame('thinkphp/a', $app->run($name, $shell));
        $mysql = ['type' => 'mysql', 'database' => 'shop_staging', 'hostname' => 'db.invalid'];
        $app->configure('database', ['default' => 'mysql', 'connections' => ['mysql' => $mysql]]);
        self::assertSame('thinkphp/shop_staging/a', $app->run($name));
    }

    public function testApplicationsOwnAnswerToABusyLockComesFirst()
    {
        $app = $this->app();
        $guard = (new Mutex("{$app->scope}a"))->acquire();
        self::assertSame(503, $app->run(function () {
            app()->bind(Handle::class, new class (app()) extends Handle {
                public function render($request, \Throwable $e): Response
                {
                    return $e instanceof TimeoutException ? response('Mine', 503) : parent::render($request, $e);
                }
            });
            Route::post('a', fn () => Baton::lock('a', 0)->synchronized('time'));
            return ThinkApp::post('/a')[0];
        }));
        $guard->release();
    }

    public function testLockOfAnUnknownConnectorLastsUntilTheRequestEnds()
    {
        $app = $this->app();
        $app->write('app/Own.php', '<?php namespace app; class Own extends \think\db\connector\Sqlite {}');
        $own = ['type' => '\app\Own', 'builder' => '\think\db\builder\Sqlite'];
        $app->configure('database', ['connections' => ['sqlite' => $own]]);
        self::assertSame([true, false, true], $app->run(function () use ($app) {
            $lock = new Mutex("{$app->scope}a");
            $take = fn ($guardsRows) => Baton::lock('a', guardsRows: $guardsRows)->synchronized(fn () => null);
            $refusal = thrown(fn () => Db::transaction(fn () => $take(true)))->getMessage();
            $inside = Db::transaction(fn () => $take(false) ?? isFree($lock));
            app()->http->end(response());
            return [str_contains($refusal, 'that Baton does not follow'), $inside, isFree($lock)];
        }));
    }

    public function testMySqlTransactionsXaAndClosing()
    {
        $app = $this->app();
        self::needs(extension_loaded('pdo_mysql'), 'a PHP with pdo_mysql');
        $app->useDatabase(MariaDb::shared());
        self::assertSame([false, true, false, true, false, true], $app->run(function () use ($app) {
            $lock = new Mutex("{$app->scope}a");
            $enter = fn () => Baton::lock('a')->synchronized(fn () => null) ?? isFree($lock);
            return [
                Db::transaction($enter), isFree($lock),
                Db::connect()->transactionXa($enter), isFree($lock),
                Db::startTrans() ?? $enter(), Db::connect()->close() && isFree($lock),
            ];
        }));
    }
}
