<?php

namespace BatonTests\Bridges\Laravel;

use Baton\Laravel\Baton;
use Baton\Mutex;
use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\FrameworkContract;
use BatonTests\Bridges\Support\LaravelApp;
use Illuminate\Routing\Middleware\SubstituteBindings;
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
            Route::post('/rule/{goods}/{user}', fn () => 'ok')->middleware('baton:checkout,0,429');
            Route::post('/inner', fn () => Baton::lock('user:a%3Ab', 0)->synchronized('time'))->middleware('baton:x');
            Route::post('/typo/{user}', fn () => 'ok')->middleware('baton:user:{usr}');
            Route::post('/soon', fn () => 'ok')->middleware('baton:x,soon');
            Route::post('/wait/{user}', fn () => 'ok')->middleware('baton:user:{user},20');
            $uris = ['/rule/1/a:b', '/rule/1/a', '/inner', '/typo/1', '/soon', '/wait/a:b'];
            return array_map(fn ($uri) => LaravelApp::post($uri)[0], $uris);
        });
        until(fn () => waiting($user) === 1 || !$child->isRunning());
        $guard->release();
        self::assertSame([429, 200, 500, 500, 500, 200], $child->next());
        self::assertStringContainsString('takes the named values "usr"', $app->log());
        self::assertStringContainsString('then the seconds to wait', $app->log());
    }

    public function testFullQueueAnswers429()
    {
        $app = $this->app(['max_waiters' => 0]);
        $guard = (new Mutex("{$app->scope}x"))->acquire();
        self::assertSame(429, $app->run(function () {
            Route::post('/x', fn () => 'ok')->middleware('baton:x,20');
            return LaravelApp::post('/x')[0];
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
