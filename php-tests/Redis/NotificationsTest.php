<?php

namespace BatonTests\Redis;

use Baton\QueueFullException;
use BatonTests\Support\Place;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** A subscription that was accepted proves nothing. Waiters poll unless notifications arrive. */
final class NotificationsTest extends TestCase
{
    private Redis $redis;
    private Place $at;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->at = new Place('redis', $this->redis->url());
    }

    /** Heartbeats alone would take 25 s for as many calls. */
    private function assertPolls()
    {
        $before = $this->redis->scriptCalls();
        self::assertTrue(until(fn () => $this->redis->scriptCalls() > $before + 100, 'polling', 10));
    }

    private function assertServedInOrderByPolling(Place $at)
    {
        $holder = $this->holder(fn () => $at->lock());
        $make = fn () => $at->lock();
        $waiters = [$this->waiter($at->lock(), $make), $this->waiter($at->lock(), $make)];
        $this->assertPolls();
        self::assertRefuses(QueueFullException::class, '', $at->lock(maxWaiters: 2));
        foreach ($waiters as $waiter) {
            self::release($holder);
            self::assertSame('in', ($holder = $waiter)->next());
        }
    }

    public function testWaiterThatIsNotifiedDoesNotPoll()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $this->waiter($at->lock(), fn () => $at->lock());
        $before = $this->redis->scriptCalls();
        usleep(500_000);
        self::assertLessThan($before + 6, $this->redis->scriptCalls());
    }

    public function testScriptsMayNotPublish()
    {
        $this->assertServedInOrderByPolling($this->at->via($this->redis->userUrl('-publish')));
    }

    public function testSubscriptionIsOnAnotherShard()
    {
        $proxy = new Proxy($this->redis);
        $proxy->fail(rewriteCommands: ['/(SUBSCRIBE\r\n\S+\r\n)baton/' => '$1other']);
        $this->assertServedInOrderByPolling($at = $this->at->via($proxy->url()));

        // Beyond the short paths too, it is not taken for dead.
        $guard = $this->at->lock('b')->acquire();
        $reader = $this->contender(fn () => $at->lock('b')->shared());
        until(fn () => $this->at->lock('b')->status()->waiters, 'the reader to count as a waiter');
    }

    public function testProxyDropsTheMessages()
    {
        $proxy = new Proxy($this->redis);
        $proxy->fail(rewrite: ['/(>3\r\n\$7\r\n)message/' => '$1ignored']);
        $this->assertServedInOrderByPolling($this->at->via($proxy->url()));
    }

    public function testOnlyTheHolderMayNotPublish()
    {
        [$at, $mute] = [$this->at, $this->at->via($this->redis->userUrl('-publish'))];
        $guard = $mute->lock()->acquire();
        $waiter = $this->spawn(function () use ($at) {
            while (true) {
                say($at->lock()->synchronized(fn () => 'in'));
                hear();
            }
        });
        until(fn () => $at->lock()->status()->waiters);
        $guard->release();
        self::assertSame('in', $waiter->next());
        $guard = $mute->lock()->acquire();
        $waiter->tell();
        $this->assertPolls();
    }
}
