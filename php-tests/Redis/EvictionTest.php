<?php

namespace BatonTests\Redis;

use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Support\Place;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function Baton\all;
use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** Locks on a server that is also a cache. */
final class EvictionTest extends TestCase
{
    private Redis $redis;
    private Place $at;

    protected function setUp(): void
    {
        $this->redis = new Redis("maxmemory 8mb\nmaxmemory-policy volatile-lru");
        $this->at = new Place('redis', $this->redis->url());
    }

    private function setPolicy($policy)
    {
        $this->redis->call('CONFIG', 'SET', 'maxmemory-policy', $policy);
    }

    /** Evicts every key that can be. */
    private function squeeze()
    {
        for ($i = 0; $i < 300; $i++) {
            $this->redis->call('SET', "cache:$i", str_repeat('x', 100_000), 'EX', 3600);
        }
        $this->redis->call('CONFIG', 'SET', 'maxmemory', 1);
        until(fn () => str_starts_with($this->redis->call('SET', 'cache:0', 'x', 'EX', 1), 'OOM'));
        $this->redis->call('CONFIG', 'SET', 'maxmemory', '8mb');
        self::assertGreaterThan(200, (int) $this->redis->info('evicted_keys'));
    }

    private function keys()
    {
        return $this->redis->call('KEYS', 'baton:*');
    }

    /**
     * @testWith ["volatile-lru", ""]
     *           ["volatile-ttl", ""]
     *           ["volatile-random", "-info"]
     */
    public function testEveryKindOfHoldSurvivesAFullCache($policy, $rules)
    {
        $this->setPolicy($policy);
        $at = $rules ? $this->at->via($this->redis->userUrl($rules)) : $this->at;
        $locks = [$at->lock(), $at->lock('read')->shared(), $at->lock('pool', permits: 2), $at->lock('all')->wide()];
        $guards = array_map(fn ($lock) => $lock->acquire(), $locks);
        ($lease = $at->lock('lease')->lease(60))->acquire();
        $blocker = $at->lock('handed')->acquire();
        $handed = $this->waiter($at->lock('handed'), fn () => $at->lock('handed'));
        $blocker->release();
        self::assertSame('in', $handed->next());

        $this->squeeze();
        foreach (['a', 'read', 'pool', 'all:1', 'lease', 'handed'] as $name) {
            self::assertFalse(isFree($at->lock($name)), $name);
        }
        array_map(fn ($guard) => $guard->release(), $guards);
        self::release($handed);
        self::assertTrue($lease->refresh() && $lease->release());
        until(fn () => !$this->keys(), 'the keys to go', 1);
    }

    public function testDeadHolderIsReplacedAfterItsTtl()
    {
        $at = $this->at;
        $this->vanish(fn () => all($at->mortal(), $at->mortal('b'), $at->mortal('c')->shared()));
        self::assertSame(-1, $this->redis->call('PTTL', $at->key()));
        self::assertSame(1, $at->lock()->synchronized(fn () => 1, 3));
        self::assertSame([true, true], [isFree($at->lock('b')), isFree($at->lock('c'))]);
        until(fn () => !$this->keys(), 'the keys to go', 1);
    }

    public function testKeysOfExpiredLeasesGoWithLocksOnOtherNames()
    {
        array_map(fn ($i) => $this->at->lock("lease$i")->lease(0.5)->acquire(), range(1, 200));
        until(fn () => isFree($this->at->lock()) && !$this->keys(), 'the keys to go', 5);
        self::assertSame([], $this->keys());
    }

    public function testSingleTryFindsAnOverdueKeyFreeBehindManyOthers()
    {
        $at = $this->at;
        $this->vanish(fn () => all(...array_map(fn ($i) => $at->lock("n$i", ttl: 0.3), range(100, 299))));
        until(fn () => !$at->lock('n100')->status()->holders, 'the hold to expire');
        self::assertSame([true, true], [isFree($at->lock('n100')), isFree($at->lock('n299'))]);
    }

    public function testExpiredLeaseIsNeitherRefreshedNorReleased()
    {
        $leases = array_map(fn ($name) => $this->at->lock($name)->lease(0.05), ['a', 'b', 'c']);
        array_map(fn ($lease) => $lease->acquire(), $leases);
        usleep(60_000);
        $outcomes = [$leases[0]->refresh(), $leases[1]->release(), $leases[2]->forceRelease()];
        self::assertSame([false, false, false], $outcomes);
    }

    public function testExpiredLeaseIsNotRefreshedBesideTheWideLockThatDroppedIt()
    {
        $leases = array_map(fn ($i) => $this->at->lock("a:$i")->lease(0.5), range(1, 200));
        array_map(fn ($lease) => $lease->acquire(), $leases);
        usleep(510_000);
        self::assertFalse($this->at->lock()->wide()->synchronized(end($leases)->refresh(...)));
    }

    public function testThousandWideClaimsAreHeldRenewedAndLeaveNothing()
    {
        $guard = all(...array_map(fn ($i) => $this->at->lock("n$i")->wide(), range(1, 1000)))->acquire();
        self::assertSame([true, -1], [$guard->isHeld(), $this->redis->call('TTL', $this->at->key('n1000'))]);
        $guard->release();
        self::assertSame([], $this->keys());
    }

    public function testKeyThatNothingWillExpireIsNamedWithTheWayOut()
    {
        $this->at->lock()->lease(1)->acquire();
        $this->redis->call('DEL', 'baton:#baton#index');
        self::assertRefuses(TimeoutException::class, 'no TTL, so if that program is gone, use', $this->at->lock(), 0);
    }

    public function testSweepAfterADeadReaderSparesTheKeyOfALivingOne()
    {
        $at = $this->at;
        $reader = $this->holder(fn () => $at->lock()->shared());
        $this->vanish(fn () => $at->lock(ttl: 0.1)->shared());
        until(fn () => count($at->lock()->status()->holders) === 1, 'the hold to expire');
        self::assertSame([true, false], [isFree($at->lock('b')), isFree($at->lock())]);
        self::release($reader);
    }

    public function testReaderThatLeavesKeepsTheKeyOfTheOthersFromEviction()
    {
        $at = $this->at;
        $reader = $this->holder(fn () => $at->lock()->shared());
        $at->lock()->shared()->synchronized('time');
        $this->squeeze();
        self::assertFalse(isFree($at->lock()));
        self::release($reader);
    }

    /**
     * @testWith ["allkeys-lru"]
     *           ["allkeys-random"]
     */
    public function testPolicyThatEvictsAnyKeyIsRefusedBeforeAnyWrite($policy)
    {
        $this->setPolicy($policy);
        $refusal = self::assertRefuses(UnavailableException::class, "policy \"$policy\"", $this->at->lock());
        self::assertMatchesRegularExpression('/volatile-lru or noeviction.*allow_eviction=1/', $refusal->getMessage());
        self::assertThrows(UnavailableException::class, $policy, $this->at->lock()->lease(1)->tryAcquire(...));
        self::assertSame([0, 1], [$this->redis->scriptCalls(), $refusal->getCode()]);

        $accepting = $this->at->via($this->redis->url() . '?allow_eviction=1')->lock();
        self::assertGreaterThan(0, $accepting->synchronized(fn () => $this->redis->call('TTL', $this->at->key())));
        $this->redis->call('CONFIG', 'SET', 'maxmemory', 0);
        until(fn () => !thrown(fn () => isFree($this->at->lock())), 'the change to be noticed', 3);
    }

    public function testChangeOfPolicyReachesHoldsAndIdleConnections()
    {
        $this->setPolicy('noeviction');
        $idle = $this->at->via($this->redis->url() . '?timeout=3');
        $other = $this->at->via($this->redis->url() . '?timeout=4');
        array_map(fn ($at) => isFree($at->lock()), [$idle, $other]);
        $guard = $this->at->lock(ttl: 2)->acquire();
        $this->setPolicy('volatile-lru');
        usleep(1_000_000);
        self::assertSame(-1, $idle->lock('b')->synchronized(fn () => $this->redis->call('TTL', $idle->key('b'))));
        until(fn () => $this->redis->call('TTL', $this->at->key()) === -1, 'the hold to lose its TTL', 3);

        $this->setPolicy('allkeys-lfu');
        self::assertRefuses(UnavailableException::class, 'allkeys-lfu', $other->lock('c'));
        until(fn () => !$this->redis->call('EXISTS', $other->key('c')), 'the grant to be undone', 3);
        $guard->release();
    }
}
