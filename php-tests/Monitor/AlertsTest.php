<?php

namespace BatonTests\Monitor;

use Baton\LockLostException;
use Baton\Monitor;
use Baton\Mutex;
use BatonTests\Support\Place;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

final class AlertsTest extends TestCase
{
    private $alerts = [];
    private Redis $redis;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        isFree(new Mutex('delivers pending alerts'));
        // Not those about the dead holders that other tests left in the table.
        Monitor::onAlert(fn ($alert) => str_ends_with($alert->name, 'fate') && $this->alerts[] = $alert);
    }

    protected function tearDown(): void
    {
        Monitor::onAlert(null);
        array_map('ini_restore', ['baton.slow_wait', 'baton.slow_hold']);
        parent::tearDown();
    }

    private function place($kind)
    {
        return new Place($kind, $this->redis->url());
    }

    /**
     * @testWith ["mutex"]
     *           ["flock"]
     *           ["redis"]
     */
    public function testSlowWaitAndSlowHoldAreToldOutsideTheLock($kind)
    {
        $at = $this->place($kind);
        $this->spawn(fn () => $at->lock('slow')->synchronized(
            fn () => say() ?? until(fn () => waiting($at->lock('slow'))) && usleep(50000),
        ))->next();
        ini_set('baton.slow_wait', '0.04');
        ini_set('baton.slow_hold', '0.02');
        Monitor::onAlert(
            fn ($alert) => $this->alerts[] = [$alert->kind, $alert->seconds >= 0.03, isFree($at->lock('slow'))],
        );
        $at->lock('slow')->synchronized(
            fn () => $at->lock('slow')->synchronized(fn () => usleep(30000)) ?? self::assertSame([], $this->alerts),
        );
        self::assertSame([['slow_wait', true, true], ['slow_hold', true, true]], $this->alerts);
    }

    public function testOffMeansNoAlert()
    {
        $at = $this->place('mutex');
        $holder = $this->holder(fn () => $at->lock('off'));
        $wait = function () use ($at) {
            say(ini_set('baton.slow_hold', 'Off'));
            $at->lock('off')->synchronized(fn () => 1);
        };
        $waiter = $this->spawn($wait, ['baton.slow_wait' => 'Off', 'error_log' => '/dev/stderr']);
        self::assertSame('30', $waiter->next());
        until(fn () => ($at->lock('off')->status()->waiters[0]->seconds ?? 0) > 5.1, 'the default to pass');
        self::release($holder);
        self::assertSame(0, $waiter->wait());
        self::assertStringNotContainsString('Baton', $waiter->log());
    }

    public function testGuardThatOutlivesTheScriptStillReports()
    {
        $at = $this->place('redis');
        $hold = function () use ($at) {
            $GLOBALS['guard'] = $at->lock('last')->acquire();
            say() ?? hear() ?? usleep(30000);
        };
        $ini = ['baton.slow_hold' => '0.01', 'error_log' => '/dev/stderr'];
        ($slow = $this->spawn($hold, $ini))->next();
        self::assertSame(0, $slow->tell(null)->wait());
        self::assertMatchesRegularExpression('/Baton: .*last"/', $slow->log());
        ($lost = $this->spawn($hold, $ini))->next();
        $this->redis->call('FLUSHALL');
        self::assertSame(255, $lost->tell()->wait());
        self::assertStringContainsString('Uncaught Baton\LockLostException', $lost->log());
    }

    /**
     * @testWith ["mutex"]
     *           ["redis"]
     */
    public function testTimeoutDeadHolderAndDeadlock($kind)
    {
        $at = $this->place($kind);
        $holder = $this->holder(fn () => $at->mortal('fate'));
        $timeout = thrown(fn () => $at->lock('fate')->synchronized('time', 0.01));
        isFree($at->lock('fate'));
        $holder->kill();
        $at
            ->lock('fate')
            ->shared()
            ->synchronized(fn () => thrown(fn () => $at->lock('fate')->synchronized('time')));
        self::assertEqualsCanonicalizing(['timeout', 'dead_holder', 'deadlock'], array_column($this->alerts, 'kind'));
        self::assertSame(["{$at->scope}fate"], array_unique(array_column($this->alerts, 'name')));
        $messages = array_column($this->alerts, 'message', 'kind');
        self::assertSame($timeout->getMessage(), $messages['timeout']);
        self::assertStringContainsString("from pid $holder->pid on", $messages['dead_holder']);
    }

    public function testListenerThatThrowsOrLocksBreaksNothing()
    {
        ini_set('baton.slow_hold', '0.000001');
        [$lock, $own] = [$this->place('redis')->lock('listener'), new \DomainException()];
        Monitor::onAlert(function ($alert) use ($lock) {
            $this->alerts[] = $lock->synchronized(fn () => $alert->kind);
            throw new \Error();
        });
        self::assertSame('result', $lock->synchronized(fn () => 'result'));
        self::assertSame([$own, null], [
            thrown(fn () => $lock->synchronized(fn () => throw $own)),
            $own->getPrevious(),
        ]);
        self::assertThrows(
            LockLostException::class,
            '',
            fn () => $lock->synchronized(fn () => $lock->lease(1)->forceRelease()),
        );
        self::assertSame(['slow_hold', 'slow_hold', 'slow_hold', 'lost'], $this->alerts);
    }

    public function testWithoutAListenerAlertsGoToTheLogAtALimitedRate()
    {
        $log = scratch() . '/log';
        $this->race(
            3,
            function () {
                for ($i = 0; $i < 50; $i++) {
                    ( new Mutex("flood\n\e:" . getmypid()) )->synchronized(fn () => usleep(200));
                }
            },
            ['error_log' => $log, 'baton.slow_hold' => 0.0001],
        );
        self::assertEqualsWithDelta(11, count(file($log)), 1);
        self::assertStringContainsString('Baton: Held "flood\n\x1b:', file($log)[0]);
    }
}
