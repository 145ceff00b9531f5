<?php

namespace BatonTests\Redis;

use Baton\LockLostException;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;
use BatonTests\Support\Sentinel;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\now;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** A holder keeps its lock unless it is cut off for its whole ttl. */
final class WholeTtlTest extends TestCase
{
    private Redis $redis;
    private Place $at;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->at = new Place('redis', $this->redis->url());
    }

    /** For $seconds, the key keeps its value. */
    private function assertKeeps($seconds, $key, ?Redis $redis = null)
    {
        $redis ??= $this->redis;
        self::assertNotNull($value = $redis->call('GET', $key));
        usleep((int) ($seconds * 1e6));
        self::assertSame($value, $redis->call('GET', $key));
    }

    /**
     * @testWith [false]
     *           [true]
     */
    public function testStallJustAfterAHandOffAdmitsNobodyElse($toReader)
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $next = $this->waiter($at->lock(), fn () => $toReader ? $at->lock()->shared() : $at->lock());
        $last = $this->waiter($at->lock(), fn () => $at->lock());
        $guard->release();
        self::assertSame('in', $next->next());
        $this->redis->call('CLIENT', 'PAUSE', 2500);
        self::assertTrue($last->isSilent(3.2));
        self::release($next);
        self::assertSame('in', $last->next());
    }

    public function testWholeTtlIsLeftAtEveryMomentOfAHold()
    {
        $guard = $this->at->lock(ttl: 8)->acquire();
        for ($end = now() + 2, $least = INF; now() < $end; usleep(10_000)) {
            $least = min($least, $this->redis->call('PTTL', $this->at->key()));
        }
        self::assertGreaterThanOrEqual(8000, $least);
    }

    public function testGrantThatWasLongOnItsWayIsRenewedBeforeTheCodeRuns()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiter = $this->spawn(fn () => say($at->lock(ttl: 4)->synchronized(fn () => $at->lock()->status())
            ->holders[0]->lease));
        until(fn () => $at->lock()->status()->waiters);
        $waiter->signal(Process::STOP);
        $guard->release();
        usleep(600_000);
        self::assertGreaterThanOrEqual(4.0, $waiter->signal(Process::CONTINUE)->next());
    }

    public function testShortTtlIsGrantedOverALinkThatTakesAThirdOfIt()
    {
        $proxy = new Proxy($this->redis);
        ($lock = $this->at->via($proxy->url())->lock(ttl: 0.6))->synchronized('time');
        $proxy->fail(delay: 0.2);
        $lock->synchronized(fn () => $this->assertKeeps(1.0, $this->at->key()));
    }

    /**
     * @testWith [false]
     *           [true]
     */
    public function testRenewalNeedsNoNewConnection($stalls)
    {
        $guard = $this->at->lock(ttl: 2)->acquire();
        $this->redis->call('CONFIG', 'SET', 'maxclients', 1);
        $stalls && $this->redis->call('CLIENT', 'PAUSE', 1500);
        $this->assertKeeps(2.5, $this->at->key());
        $guard->release();
        self::assertSame(0, $this->redis->call('EXISTS', $this->at->key()));
    }

    public function testFullServerIsRefusedBeforeTheCodeRuns()
    {
        $this->redis->call('CONFIG', 'SET', 'maxclients', 1);
        self::assertRefuses(UnavailableException::class, 'max number of clients', $this->at->lock());
    }

    public function testRenewalNeedsNoNewDescriptor()
    {
        $at = $this->at;
        $holder = $this->spawn(fn () => say($at->mortal()->synchronized(function () {
            posix_setrlimit(POSIX_RLIMIT_NOFILE, 3, 3);
            return say() ?? hear();
        })));
        $holder->next();
        $this->assertKeeps(1.5, $at->key());
        self::assertSame('go', $holder->tell()->next());
    }

    public function testRenewalNeedsNoSentinel()
    {
        $servers = new Sentinel();
        $primary = $servers->primary();
        $guard = ($at = $this->at->via($servers->url() . '?replicas=0'))->mortal()->acquire();
        array_map(fn ($sentinel) => $sentinel->process->kill(), $servers->sentinels);
        $this->assertKeeps(2.5, $at->key(), $primary);
        // Nobody could say that the primary still is one.
        self::assertThrows(LockLostException::class, 'TTL ran out', $guard->release(...));
        self::assertSame(0, $primary->call('EXISTS', $at->key()));
    }

    public function testRenewalsCountThoughTheyTakeLongerThanTheTimeout()
    {
        $proxy = new Proxy($this->redis);
        $guard = $this->at->via($proxy->url('?timeout=0.2'))->lock(ttl: 2)->acquire();
        $proxy->fail(delay: 0.3);
        $this->assertKeeps(2.5, $this->at->key());
        self::assertTrue($guard->isHeld());
        $proxy->fail();
    }

    public function testConnectionThatABalancerForgotIsReplacedInTime()
    {
        $proxy = new Proxy($this->redis);
        $guard = $this->at->via($proxy->url())->lock(ttl: 2)->acquire();
        $proxy->forgetConnections();
        $this->assertKeeps(2.5, $this->at->key());
        $guard->release();
    }

    public function testReconnectionThatIsNeverAnsweredDoesNotUseUpTheTtl()
    {
        $proxy = new Proxy($this->redis);
        $guard = $this->at->via($proxy->url())->lock(ttl: 3)->acquire();
        $proxy->fail(loseCommand: '/renew/', delayCommands: 60);
        $proxy->awaitFault();
        usleep(400_000);
        $proxy->fail();
        $this->assertKeeps(3.2, $this->at->key());
        $guard->release();
    }

    public function testCutJustShortOfTheTtlCostsNothingThoughOnlyNewConnectionsWorkAfterIt()
    {
        $proxy = new Proxy($this->redis);
        $guard = $this->at->via($proxy->url())->lock(ttl: 4)->acquire();
        $proxy->fail(delayCommands: 60);
        usleep(3_800_000);
        $proxy->fail();
        $this->assertKeeps(1.0, $this->at->key());
        $guard->release();
    }

    public function testForgottenConnectionIsReplacedOverASlowLinkToo()
    {
        $proxy = new Proxy($this->redis);
        $proxy->fail(delay: 0.3);
        $guard = $this->at->via($proxy->url('?timeout=10'))->lock(ttl: 2)->acquire();
        $proxy->forgetConnections();
        $this->assertKeeps(3.2, $this->at->key());
        $proxy->fail();
        $guard->release();
    }

    public function testLossIsToldThoughARenewalFindsItDuringTheRelease()
    {
        $proxy = new Proxy($this->redis);
        $guard = $this->at->via($proxy->url())->lock(ttl: 4)->acquire();
        $proxy->fail(delay: 0.2);
        $calls = $this->redis->scriptCalls();
        $this->redis->call('DEL', $this->at->key());
        until(fn () => $this->redis->scriptCalls() > $calls, 'a renewal');
        self::assertThrows(LockLostException::class, 'deleted', $guard->release(...));
    }

    public function testRenewalJustBehindTheReleaseIsNoLoss()
    {
        $replica = $this->redis->replica();
        $at = $this->at;
        self::assertSame(array_fill(0, 8, 0), $this->race(8, function () use ($at) {
            // As long as from one renewal to the next.
            $hold = fn () => $at->lock($GLOBALS['me'], ttl: 1)->synchronized(fn () => usleep(rand(99_000, 100_200)));
            return count(array_filter(array_map(fn () => thrown($hold), range(1, 30))));
        }));
    }

    public function testConnectionSendsKeepAlives()
    {
        isFree($this->at->lock());
        $sockets = new Process(['ss', '-tno', 'state', 'established', 'dport', '=', $this->redis->port]);
        $sockets->wait();
        self::assertMatchesRegularExpression('/keepalive,\d+sec/', $sockets->log());
    }

    public function testRenewalsGoOnWhileAReplicaHangsAndCountOnceItIsBack()
    {
        $replica = $this->redis->replica();
        $guard = $this->at->mortal()->acquire();
        $replica->process->signal(Process::STOP);
        $this->assertKeeps(2.5, $this->at->key());
        $replica->process->signal(Process::CONTINUE);
        $guard->release();
    }

    public function testErrorForOneRenewalCostsNoOtherLock()
    {
        $locks = array_map(fn ($prefix) => $this->at->mortal(prefix: $prefix), ['a:', 'b:', 'c:']);
        [$first, $broken, $last] = array_map(fn ($lock) => $lock->acquire(), $locks);
        $this->redis->call('SET', 'b:#baton#index', 'of another type');
        usleep(1_500_000);
        self::assertSame([true, false, true], [$first->isHeld(), $broken->isHeld(), $last->isHeld()]);
        thrown($broken->release(...));
    }

    public function testHoldIsRenewedWhileItsThreadWaitsForAnotherLockOnTheSameConnection()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock('busy'));
        $guard = $at->lock(ttl: 0.5)->acquire();
        self::assertRefuses(TimeoutException::class, '', $at->lock('busy'), 1.5);
        self::assertSame([true, '3'], [$guard->isHeld(), $this->redis->info('connected_clients')]);
        self::assertFalse(isFree($at->lock()));
    }
}
