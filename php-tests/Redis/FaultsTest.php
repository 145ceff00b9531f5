<?php

namespace BatonTests\Redis;

use Baton\LockLostException;
use Baton\RedisMutex;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\asStranger;
use function BatonTests\Support\freePort;
use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\now;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

/** RedisMutex on a bad network. */
final class FaultsTest extends TestCase
{
    private Redis $redis;
    private Proxy $proxy;
    private Place $direct;
    private Place $at;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->proxy = new Proxy($this->redis);
        $this->direct = new Place('redis', $this->redis->url());
        $this->at = $this->direct->via($this->proxy->url());
        $this->direct->lock()->synchronized('time');
    }

    public function testRedisThatIsNotRunningIsAnOutageNotABusyLock()
    {
        $lock = new RedisMutex('redis://127.0.0.1:' . freePort(), 'a');
        self::assertRefuses(UnavailableException::class, 'Connection refused', $lock);
        self::assertThrows(UnavailableException::class, '127.0.0.1', fn () => $lock->trySynchronized('time', 'time'));
    }

    public function testRetriesOutlastAnOutage()
    {
        $at = $this->direct;
        $this->redis->process->kill();
        $child = $this->contender(fn () => $at->lock(retries: 100));
        self::assertTrue($child->isSilent(0.2));
        $this->redis->start();
        self::assertSame('in', $child->next());
    }

    /**
     * @testWith ["loseReplyTo", "/acquire/"]
     *           ["loseReplyTo", "/release/"]
     *           ["loseCommand", "/acquire/"]
     *           ["loseCommand", "/release/"]
     */
    public function testLostMessageIsHarmless($fault, $command)
    {
        $this->proxy->fail(...[$fault => $command]);
        self::assertFalse($this->at->lock()->synchronized(fn () => isFree($this->direct->lock())));
        $this->proxy->awaitFault();
        self::assertTrue(isFree($this->direct->lock()));
    }

    public function testHolderWhoseAcquireWasRepeatedLearnsOfAForcedRelease()
    {
        $lock = $this->at->via($this->proxy->url())->lock();
        $lock->synchronized('time');
        $this->proxy->fail(loseReplyTo: '/acquire/');
        $force = $this->direct->lock()->lease(1)->forceRelease(...);
        $lost = self::assertThrows(LockLostException::class, '', fn () => $lock->synchronized($force));
        self::assertTrue($lost->getResult());
    }

    public function testRenewalGoesOnAfterOneFails()
    {
        $guard = $this->at->mortal()->acquire();
        $this->proxy->fail(closeOn: '/renew/');
        $before = $this->redis->info('total_connections_received');
        until(fn () => $this->redis->info('total_connections_received') >= ( $before + 2 ), 'a renewal to fail');
        $this->proxy->fail();
        asStranger(fn () => self::assertRefuses(TimeoutException::class, '', $this->direct->lock(), 0));
        usleep(1200000);
        self::assertTrue($guard->isHeld());
    }

    public function testShortLeaseIsRenewedOverASlowLink()
    {
        $guard = $this->at->via($this->proxy->url('?proxy=1'))->lock(ttl: 1.5)->acquire();
        $this->proxy->fail(delay: 0.3);
        usleep(2000000);
        self::assertTrue($guard->isHeld());
    }

    public function testUnreachableRedisAtReleaseKeepsTheResultAndIsFinishedLater()
    {
        $lock = $this->at->via($this->proxy->url('?timeout=0.4'))->lock();
        self::assertSame('result', $lock->synchronized(fn () => $this->proxy->fail(blackHole: true) ?? 'result'));
        self::assertFalse(isFree($this->direct->lock()));
        $this->proxy->fail();
        self::assertSame(1, $this->direct->lock()->synchronized(fn () => 1, 5));
    }

    public function testLeaseThatRunsOutInAPartitionIsALoss()
    {
        $guard = $this->at->via($this->proxy->url('?timeout=0.2'))->mortal()->acquire();
        $this->proxy->fail(blackHole: true);
        self::assertTrue($guard->isHeld());
        $this->holder($this->directLock());
        self::assertFalse($guard->isHeld());
        self::assertThrows(LockLostException::class, 'TTL ran out', $guard->release(...));
    }

    private function directLock()
    {
        $at = $this->direct;
        return fn () => $at->lock();
    }

    public function testHangingServerDoesNotCostTheLocksOnAnother()
    {
        $stuck = $this->at->lock('stuck', ttl: 5)->acquire();
        $healthy = $this->direct->mortal()->acquire();
        $this->proxy->fail(blackHole: true);
        usleep(2500000);
        self::assertTrue($healthy->isHeld());
        $this->proxy->fail();
        thrown($stuck->release(...));
    }

    public function testNoCallOutlivesItsTimeoutByMoreThanTheIoTimeout()
    {
        $silent = stream_socket_server('tcp://127.0.0.1:0');
        $full = stream_socket_server('tcp://127.0.0.1:0', context: stream_context_create(['socket' => [
            'backlog' => 0,
        ]]));
        $filler = stream_socket_client('tcp://' . stream_socket_get_name($full, false));
        $urls = [
            'connect' => 'redis://' . stream_socket_get_name($full, false),
            'TLS' => 'rediss://' . stream_socket_get_name($silent, false),
            'read' => 'redis://' . stream_socket_get_name($silent, false),
            'Sentinel' => 'redis+sentinel://' . stream_socket_get_name($silent, false) . '/shop',
        ];
        foreach ($urls as $hang => $url) {
            $start = now();
            self::assertRefuses(UnavailableException::class, 'in time', new RedisMutex("$url?timeout=0.2", 'a'), 0.1);
            self::assertLessThan(1.5, now() - $start, $hang);
        }
    }

    public function testNameServerThatHangsIsAnOutageInTime()
    {
        self::needsRoot();
        file_put_contents($resolver = $this->at->file('resolv.conf'), "nameserver 127.0.0.1\n");
        $isolated = "ip link set lo up && mount --bind $resolver /etc/resolv.conf && exec \"\$@\"";
        $child = $this->spawn(
            function () {
                $silent = stream_socket_server('udp://127.0.0.1:53', flags: STREAM_SERVER_BIND);
                say(
                    thrown(
                        fn () => ( new RedisMutex('redis://redis.test?timeout=0.2', 'a') )->synchronized('time'),
                    )->getMessage(),
                );
            },
            [],
            ['unshare', '-mn', 'sh', '-c', $isolated, '-'],
        );
        self::assertStringContainsString('looking up its name timed out', $child->next(3));
    }

    public function testWaiterCutOffUntilItsTimeoutReportsTheOutage()
    {
        $at = $this->at->via($this->proxy->url('?timeout=0.2'));
        $guard = $this->direct->lock()->acquire();
        $waiter = $this->waiter($this->direct->lock(), fn () => $at->lock(timeout: 1));
        $this->proxy->fail(blackHole: true);
        self::assertStringContainsString('UnavailableException', $waiter->next(3));
    }

    public function testReleaseBetweenAWaitersAttemptAndItsSleepIsNotMissed()
    {
        $at = $this->at;
        $guard = $this->direct->lock()->acquire();
        $this->proxy->fail(delay: 0.1);
        $waiter = $this->waiter($this->direct->lock(), fn () => $at->lock());
        $guard->release();
        $this->proxy->fail(closeOn: '/acquire/');
        self::assertSame('in', $waiter->next(1.5));
    }

    public function testKilledWaitersAreSkippedByTheRelease()
    {
        $at = $this->direct;
        $guard = $at->lock()->acquire();
        $waiters = array_map(fn () => $this->waiter($at->lock(), $this->directLock()), range(0, 20));
        $survivor = array_pop($waiters);
        array_map(fn ($waiter) => $waiter->kill(), $waiters);
        until(fn () => count($this->redis->call('PUBSUB', 'CHANNELS')) === 2);
        $guard->release();
        self::assertStringContainsString(
            "pid $survivor->pid ",
            thrown(fn () => $at->lock()->synchronized('time', 0))->getMessage(),
        );
        self::assertSame('in', $survivor->next());
    }

    public function testVanishedWaitersCostOneTtlTogether()
    {
        $at = $this->at;
        $guard = $this->direct->lock()->acquire();
        for ($i = 0; $i < 20; $i++) {
            $this->waiter($this->direct->lock(), fn () => $at->lock(ttl: 3));
        }
        $this->proxy->fail(blackHole: true);
        $guard->release();
        self::assertSame(1, $this->direct->lock()->synchronized(fn () => 1, 6));
    }

    public function testConnectionClosedByTheServerIsReplacedAndAWaiterKeepsItsPlace()
    {
        $at = $this->direct;
        $guard = $at->lock()->acquire();
        [$first, $second] = array_map(fn () => $this->waiter($at->lock(), $this->directLock()), [1, 2]);
        $first->signal(Process::STOP);
        array_map(fn ($type) => $this->redis->call('CLIENT', 'KILL', 'TYPE', $type), ['pubsub', 'normal']);
        until(fn () => count($this->redis->call('PUBSUB', 'CHANNELS')) === 1);
        $first->signal(Process::CONTINUE);
        until(fn () => waiting($at->lock()) === 2 && count($this->redis->call('PUBSUB', 'CHANNELS')) === 3);
        usleep(50000);
        $guard->release();
        self::assertSame(['in', true], [$first->next(), $second->isSilent()]);
    }

    public function testNothingIsRenewedAfterInterruptedCalls()
    {
        self::needsPcntl();
        $at = $this->at;
        $start = fn () => $this->spawn(
            function () use ($at) {
                pcntl_async_signals(true);
                pcntl_signal(SIGTERM, fn () => ( $GLOBALS['armed'] ?? false ) && throw new \Exception());
                for (say(), $i = 0; $i < 300; $i++) {
                    try {
                        $GLOBALS['armed'] = true;
                        $at->lock(ttl: 0.6)->synchronized(fn () => usleep(300));
                        $GLOBALS['armed'] = false;
                    } catch (\Exception) {
                        $GLOBALS['armed'] = false;
                    }
                }
                say();
                hear();
            },
        );
        $workers = [$start(), $start(), $start()];
        array_map(fn ($worker) => $worker->next(), $workers);
        while ($busy = array_filter($workers, fn ($worker) => $worker->isSilent(0.002) && $worker->isRunning())) {
            $busy[array_rand($busy)]->signal(Process::TERM);
            rand(0, 9) || $this->proxy->fail(...[rand(0, 1) ? 'loseReplyTo' : 'loseCommand' => '/acquire|release/']);
        }
        self::assertTrue(until(fn () => !$this->redis->call('EXISTS', $at->key()), 'the key to go', 3));
        usleep(700000);
        $calls = $this->redis->scriptCalls();
        usleep(700000);
        self::assertSame($calls, $this->redis->scriptCalls());
    }
}
