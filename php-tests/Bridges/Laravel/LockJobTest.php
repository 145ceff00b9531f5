<?php

namespace BatonTests\Bridges\Laravel;

use Baton\Laravel\Baton;
use Baton\Laravel\LockJob;
use Baton\Mutex;
use BatonTests\Bridges\Jobs\Job;
use BatonTests\Bridges\Jobs\Listener;
use BatonTests\Bridges\Jobs\UniqueJob;
use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\LaravelApp;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;
use Illuminate\Support\Facades\DB;
use Illuminate\Support\Facades\Event;
use Illuminate\Support\Facades\Queue;

use function BatonTests\Support\thrown;

final class LockJobTest extends TestCase
{
    private static function workOnce(LaravelApp $app, ...$options)
    {
        return $app->startCommand('queue:work', '--once', '--sleep=0', ...$options);
    }

    private static function app($queue)
    {
        $app = new LaravelApp();
        $database = ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default'];
        $app->configure('queue', ['default' => $queue, 'connections' => ['database' => $database]]);
        $app->run(fn () => DB::statement('CREATE TABLE jobs (id INTEGER PRIMARY KEY, queue TEXT, payload TEXT,
            attempts INT, reserved_at INT, available_at INT, created_at INT)'));
        return $app;
    }

    public function testLocksAndRulesAreQueuedWithoutThePassword()
    {
        $redis = new Redis(password: 'hunter2');
        $url = "redis://:hunter2@127.0.0.1:$redis->port";
        $app = self::app('database')->configure('baton', ['driver' => 'redis', 'url' => $url]);
        self::assertStringNotContainsString('hunter2', $app->run(function () {
            Event::listen('sold', Listener::class);
            event('sold');
            dispatch((new Job('through'))->through([new LockJob(Baton::wide('order:1'))]));
            return DB::table('jobs')->pluck('payload')->implode('');
        }));
        $holders = function () use ($app) {
            $describe = fn ($it) => [str_replace($app->scope, '', $it->name), $it->mode, $it->wide, $it->file];
            return array_map(fn ($status) => $describe($status->holders[0]), Baton::statuses());
        };
        $read = fn ($name) => [$name, 'shared', false, Listener::class];
        $expected = [
            'listener' => [$read('goods:1'), $read('goods:2'), $read('user:3')],
            'through' => [['order:1', 'exclusive', true, Job::class]],
        ];
        foreach ($expected as $job => $claims) {
            self::assertSame($job, ($worker = self::workOnce($app))->next());
            self::assertSame($claims, $app->run($holders));
            App::succeed($worker->tell());
        }
    }

    /**
     * @testWith ["redis"]
     *           ["database"]
     */
    public function testBusyJobRunsLaterUnderAStockWorkerAndKeepsItsChainAndItsUniqueness($queue)
    {
        $app = self::app($queue);
        $guard = (new Mutex("{$app->scope}a"))->acquire();
        $dispatch = function () {
            $job = (new UniqueJob('first'))->through([new LockJob('a', releaseAfter: 0)]);
            dispatch($job->chain([new Job('second')]));
            return Queue::size();
        };
        for ($round = 0; $round < 3; $round++) {
            self::assertSame(1, $app->run($dispatch));
            self::assertStringNotContainsString("\n@", App::succeed(self::workOnce($app)));
        }
        $guard->release();
        foreach (['first', 'second'] as $job) {
            self::assertSame($job, ($worker = self::workOnce($app))->next());
            App::succeed($worker->tell());
        }
        self::assertSame([0, false], [$app->run(fn () => Queue::size()), str_contains($app->log(), 'ERROR')]);
    }

    /**
     * @testWith [3, [], 3]
     *           [null, ["--tries=3"], 2]
     */
    public function testWaitingWinsBackNoAttemptThatAFailureSpent($tries, $options, $runs)
    {
        $app = self::app('redis');
        $app->run(function () use ($tries) {
            $job = (new Job('throws'))->through([new LockJob('a', releaseAfter: 0)]);
            $job->tries = $tries;
            Queue::push($job);
        });
        $output = '';
        foreach ([false, true, false, false, false] as $isBusy) {
            $guard = $isBusy ? (new Mutex("{$app->scope}a"))->acquire() : null;
            $output .= App::succeed(self::workOnce($app, ...$options)->tell());
        }
        self::assertSame([$runs, 0], [substr_count($output, "\n@"), $app->run(fn () => Queue::size())]);
    }

    public function testRulesNameIsNotTakenForALocks()
    {
        $refusal = (new LaravelApp())->run(function () {
            return thrown(fn () => (new LockJob('checkout'))->handle(new Job('quiet'), 'time'))->getMessage();
        });
        self::assertStringContainsString('"checkout" is a rule', $refusal);
    }
}
