<?php

namespace BatonTests\Bridges\Laravel;

use Baton\Laravel\Baton;
use Baton\Mutex;
use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\FrameworkContract;
use BatonTests\Bridges\Support\LaravelApp;
use BatonTests\Support\Redis;
use Illuminate\Cache\RedisStore;
use Illuminate\Foundation\Testing\DatabaseTransactions;
use Illuminate\Routing\Middleware\SubstituteBindings;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;
use Illuminate\Support\Facades\Route;

use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

final class BridgeTest extends FrameworkContract
{
    protected const FACADE = Baton::class;
    protected const DATABASE = [DB::class, 'beginTransaction'];

    protected function app(array $baton = []): App
    {
        return new LaravelApp($baton);
    }

    public function testConfigIsPublishedAndSurvivesCaching()
    {
        $app = $this->app();
        unlink("$app->directory/config/baton.php");
        $app->command('vendor:publish', '--tag=baton-config');
        self::assertFileEquals(App::ROOT . '/php/Laravel/config.php', "$app->directory/config/baton.php");
        $app->configure('baton', ['driver' => 'redis', 'rules' => ['mine' => [$app->scope]]])->command('config:cache');
        self::assertSame(1, $app->run(fn () => \Baton::rule('mine')->synchronized(fn () => 1)));
    }

    public function testMiddlewareTakesRulesWaitsAndStatuses()
    {
        $app = $this->app();
        $guard = ($user = new Mutex("{$app->scope}user:a%3Ab"))->acquire();
        $child = $app->start(function () {
            Route::pattern('user', '.+');
            Route::post('/rule/{goods}/{user}', fn () => 'ok')->middleware('baton:checkout,, 429');
            $inner = fn () => Baton::lock('user:a%3Ab', 0)->synchronized('time');
            Route::post('/inner', $inner)->middleware('baton:x:y,0,429');
            Route::post('/typo/{user}', fn () => 'ok')->middleware('baton:user:{usr}');
            Route::post('/soon', fn () => 'ok')->middleware('baton:x:y,soon');
            Route::post('/wait/{user}', fn () => 'ok')->middleware('baton:user:{user},20');
            $uris = ['/rule/1/a:b', '/rule/1/a', '/inner', '/typo/1', '/soon', '/wait/a:b'];
            return array_map(fn ($uri) => LaravelApp::post($uri)[0], $uris);
        });
        until(fn () => waiting($user) === 1 || !$child->isRunning());
        $guard->release();
        self::assertSame([429, 200, 409, 422, 500, 200], $child->next());
        self::assertStringContainsString('then the seconds to wait', $app->log());
    }

    public function testFullQueueAnswers429()
    {
        $app = $this->app(['max_waiters' => 0]);
        $guard = (new Mutex("{$app->scope}x:y"))->acquire();
        self::assertSame(429, $app->run(function () {
            Route::post('/x', fn () => 'ok')->middleware('baton:x:y,20');
            return LaravelApp::post('/x')[0];
        }));
        $guard->release();
    }

    public function testBusyLockInAViewAnswers409()
    {
        $app = $this->app();
        $guard = (new Mutex("{$app->scope}a"))->acquire();
        $app->write('page.blade.php', '{{ Baton::lock("a", 0)->synchronized("time") }}');
        self::assertSame(409, $app->run(function () {
            Route::post('/page', fn () => view()->file(base_path('page.blade.php')));
            return LaravelApp::post('/page')[0];
        }));
        $guard->release();
    }

    public function testModelsAreBoundUnderTheLock()
    {
        $app = $this->app();
        self::assertSame('locked', $app->run(function () use ($app) {
            Route::bind('thing', fn ($id) => isFree(new Mutex("{$app->scope}thing:$id")) ? 'stale' : 'locked');
            Route::post('/{thing}', fn ($thing) => $thing)
                ->middleware([SubstituteBindings::class, 'baton:thing:{thing}']);
            return LaravelApp::post('/3')[1];
        }));
    }

    public function testTransactionThatWrapsATestDoesNotCount()
    {
        $app = $this->app()->configure('app', ['env' => 'testing']);
        $app->command('shop:open');
        self::assertSame([true, [false, true], true], $app->run(function () use ($app) {
            // As a migration does.
            DB::transaction(fn () => DB::table('goods')->count());
            $test = new class {
                use DatabaseTransactions;

                public $app;

                public function beforeApplicationDestroyed()
                {
                }
            };
            $test->app = app();
            $test->beginDatabaseTransaction();
            [$read, $lock] = [fn () => DB::table('goods')->count(), Baton::lock('a')];
            $isFree = fn () => isFree(new Mutex("{$app->scope}a"));
            $late = fn () => DB::transaction(fn () => $read() && $lock->synchronized($read));
            return [
                $read() && $lock->shared()->synchronized($read) && Baton::transaction($lock, $read) && $isFree(),
                [DB::transaction(fn () => $lock->synchronized($read) && $isFree()), $isFree()],
                thrown($late) instanceof \LogicException,
            ];
        }));
    }

    public function testTransactionBegunThroughPdoCountsAsHavingRead()
    {
        $app = $this->app();
        self::assertSame([true, false, true], $app->run(function () use ($app) {
            DB::transaction(fn () => DB::getPdo());
            DB::getPdo()->beginTransaction();
            $refusal = thrown(fn () => Baton::lock('a')->synchronized('time'))->getMessage();
            Baton::lock('a', guardsRows: false)->synchronized('time');
            $seen = [str_contains($refusal, 'does not follow'), isFree($lock = new Mutex("{$app->scope}a"))];
            return [...$seen, DB::getPdo()->commit() && DB::select('SELECT 1') && isFree($lock)];
        }));
    }

    public function testDefaultDriverFollowsTheStoresConnectionOrDatabase()
    {
        $app = $this->app()->resetBaton(['namespace' => '']);
        $app->configure('cache', ['stores' => [
            'old' => ['driver' => 'redis', 'connection' => 'cache'],
            'both' => ['driver' => 'failover', 'stores' => ['redis', 'array']],
            'file' => ['driver' => 'database'],
            'server' => ['driver' => 'database', 'connection' => 'mysql'],
        ]]);
        $app->configure('database', ['connections' => ['mysql' => ['driver' => 'mysql']]]);
        $where = function () use ($app) {
            $isOn = fn ($connection) => app('redis')->connection($connection)->exists("baton:$app->scope");
            $look = fn () => implode(array_filter(['default', 'cache'], $isOn)) ?: 'local';
            if (thrown(fn () => Baton::lock('a'))) {
                return 'refused';
            }
            return thrown(fn () => Baton::statuses()) ? 'database' : Baton::lock($app->scope)->synchronized($look);
        };
        $expected = ['redis' => 'default', 'old' => 'cache', 'both' => 'default', 'file' => 'local'];
        foreach ($expected + ['server' => 'database', 'redsi' => 'refused'] as $store => $place) {
            self::assertSame($place, $app->configure('cache', ['default' => $store])->run($where), $store);
        }
    }

    public function testFlushingLaravelsLocksSparesBatons()
    {
        $app = $this->app()->useRedis($redis = new Redis());
        self::needs($app->run(fn () => method_exists(RedisStore::class, 'flushLocks')), 'a Laravel with flushLocks()');
        self::assertTrue($app->run(function () {
            Cache::lock('stuck')->get();
            return Baton::lock('a')->synchronized(fn () => Cache::flushLocks() && Cache::lock('stuck')->get());
        }));
    }

    public function testBusyLockIsReportedWhereNoClientIsToldAndTheApplicationsAnswerComesFirst()
    {
        $app = $this->app();
        $guard = (new Mutex("{$app->scope}a"))->acquire();
        $app->write('app/Handler.php', '<?php namespace App;
            class Handler extends \Illuminate\Foundation\Exceptions\Handler {
                public function register() {
                    $this->renderable(fn (\Baton\TimeoutException $e) => response("Mine", 503));
                }
            }');
        $bootstrap = file_get_contents("$app->directory/bootstrap/app.php");
        $app->write('bootstrap/app.php', str_replace('Foundation\Exceptions\Handler', 'App\Handler', $bootstrap));
        self::assertSame(503, $app->run(function () {
            $take = fn () => Baton::lock('a', 0)->synchronized('time');
            Route::post('/a', $take);
            $status = LaravelApp::post('/a')[0];
            report(thrown($take));
            return $status;
        }));
        self::assertSame(1, substr_count($app->log(), '.ERROR'));
        $guard->release();
    }

    public function testLockOfACommitThatFailedGoesWithTheNextQuery()
    {
        $app = $this->app();
        self::assertSame(['after commit', true], $app->run(function () use ($app) {
            $failure = thrown(fn () => DB::transaction(function () {
                Baton::lock('a')->synchronized(fn () => DB::afterCommit(fn () => throw new \Exception('after commit')));
            }));
            DB::select('SELECT 1');
            return [$failure->getMessage(), isFree(new Mutex("{$app->scope}a"))];
        }));
    }
}
