<?php

namespace BatonTests\Bridges\Laravel;

use Baton\Laravel\Baton;
use Baton\Mutex;
use Baton\TimeoutException;
use BatonTests\Bridges\Jobs\Job;
use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\LaravelApp;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Queue;
use Illuminate\Support\Facades\Route;
use Laravel\Octane;

use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;

/** Job middleware, and what long-lived workers leave behind. */
final class WorkersTest extends TestCase
{
    private static function work(LaravelApp $app, ...$jobs)
    {
        $app->run(fn () => array_map(fn ($name) => Queue::push(new Job($name)), $jobs));
        return $app->startCommand('queue:work', '--stop-when-empty', '--sleep=0', '--tries=1');
    }

    public function testJobRunsUnderItsLockOrGoesBackOnTheQueue()
    {
        $app = new LaravelApp();
        $first = self::work($app, 'locked');
        self::assertSame('locked', $first->next());
        self::assertSame(Job::class, (new Mutex("{$app->scope}user:2"))->status()->holders[0]->file);

        self::assertStringNotContainsString("\n@", App::succeed(self::work($app, 'locked', 'dropped')));
        self::assertSame(TimeoutException::class, $app->run(function () {
            return get_class(thrown(fn () => Queue::connection('sync')->push(new Job('locked'))));
        }));
        App::succeed($first->tell());
        self::assertSame(1, $app->run(fn () => Queue::size()));
    }

    public function testJobThatRunsIntoItsTimeoutDoesNotCostTheNextItsOnlyTry()
    {
        self::needsPcntl();
        $app = (new LaravelApp(['ttl' => 600]))->useRedis(Redis::shared());
        self::assertSame(-Process::KILL, self::work($app, 'hangs')->wait());
        self::assertSame('after it', self::work($app, 'after it')->next());
    }

    /**
     * @testWith ["leaks"]
     *           ["leaks and throws"]
     */
    public function testGuardLeftByAJobIsReleasedAndReportedBeforeTheNext($job)
    {
        $app = new LaravelApp();
        [$worker, $lock] = [self::work($app, $job, 'next'), new Mutex("{$app->scope}leak")];
        self::assertSame($job, $worker->next());
        self::assertFalse(isFree($lock), 'A sync job inside it must not end its hold');
        self::assertSame('next', $worker->tell()->next());
        self::assertTrue(isFree($lock));
        self::assertMatchesRegularExpression('/WARNING.* The job \S+Job left .*-leak".*Job.php:\d+/', $app->log());
    }

    public function testTransactionLeftOpenByAJobIsRolledBackWithItsLock()
    {
        $app = new LaravelApp();
        $app->command('shop:open');
        $worker = self::work($app, 'leaks a transaction', 'counts');
        $worker->next();
        self::assertFalse(isFree($lock = new Mutex("{$app->scope}leak")));
        self::assertSame(10, $worker->tell()->next());
        self::assertTrue(isFree($lock));
        self::assertStringContainsString('now rolled back', $app->log());
    }

    public function testOctaneEventsEndOnlyTheGuardsOfTheirOwnWork()
    {
        $app = new LaravelApp();
        $seen = $app->run(function () use ($app) {
            $workersOwn = Baton::lock('worker')->acquire();
            $endings = [
                'RequestReceived' => ['RequestTerminated', 'WorkerErrorOccurred', 'RequestReceived'],
                'TaskReceived' => ['TaskTerminated'],
                'TickReceived' => ['TickTerminated'],
            ];
            foreach ($endings as $start => $ends) {
                foreach ($ends as $end) {
                    event("Laravel\\Octane\\Events\\$start");
                    $guard = Baton::lock('leak')->acquire();
                    event("Laravel\\Octane\\Events\\$end");
                    $seen[] = !$guard->isHeld() && isFree(new Mutex("{$app->scope}leak")) && $workersOwn->isHeld();
                }
            }
            return $seen;
        });
        self::assertSame(array_fill(0, 5, true), $seen);
        self::assertSame(5, substr_count($app->log(), 'left a lock held'));
    }

    public function testRealOctaneWorker()
    {
        $app = new LaravelApp();
        self::needs($app->run(fn () => class_exists(Octane\Worker::class)), 'laravel/octane in LARAVEL_AUTOLOAD');
        $app->configure('app', ['providers' => [99 => Octane\OctaneServiceProvider::class]]);
        $app->configure('octane', ['listeners' => [], 'warm' => ['db', 'router']]);
        self::assertSame(['held', 'free'], $app->run(function () use ($app) {
            $client = new Octane\Testing\Fakes\FakeClient([Request::create('/leak'), Request::create('/look')]);
            $worker = new Octane\Testing\Fakes\FakeWorker(new Octane\ApplicationFactory($app->directory), $client);
            $worker->boot();
            $look = fn () => isFree(new Mutex("{$app->scope}leak")) ? 'free' : 'held';
            Route::get('/leak', fn () => ($GLOBALS['guard'] = Baton::lock('leak')->acquire()) ? $look() : '');
            Route::get('/look', $look);
            $worker->run();
            return array_map(fn ($response) => $response->getContent(), $client->responses);
        }));
        self::assertStringContainsString('An Octane Request left a lock held', $app->log());
    }
}
