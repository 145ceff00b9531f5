<?php

namespace BatonTests\Redis;

use Baton\LockLostException;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Support\Fpm;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;
use BatonTests\Torture\Progress;

use function Baton\all;
use function BatonTests\Support\entries;
use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** What RedisMutex keeps in Redis, and what happens when that changes under it. */
final class KeysTest extends TestCase
{
    private Redis $redis;
    private Place $at;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->at = new Place('redis', $this->redis->url());
    }

    public function testConnectsOnFirstUseAndThenTakesOneRoundTripEachWay()
    {
        [$lock, $connections] = [$this->at->lock(), $this->redis->info('total_connections_received')];
        self::assertSame('1', $connections);
        $lock->synchronized('time');
        foreach ([$lock, all($lock, $this->at->lock('b')->shared(), $this->at->lock('c')->wide())] as $locks) {
            $before = $this->redis->scriptCalls();
            $locks->synchronized(fn () => $lock->synchronized('time'));
            self::assertSame($before + 2, $this->redis->scriptCalls());
        }
        self::assertSame('2', $this->redis->info('total_connections_received'));
    }

    public function testConnectionPersistsBetweenFpmRequests()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        [$at, $fpm] = [$this->at, new Fpm()];
        for ($i = 0; $i < 5; $i++) {
            self::assertTrue($fpm->run(fn () => isFree($at->lock())));
        }
        self::assertSame('2', $this->redis->info('total_connections_received'));
    }

    public function testHoldIsAPlainStringWithATtl()
    {
        foreach ([$this->at->lock(), $this->at->lock()->shared(), $this->at->lock(permits: 2)] as $lock) {
            $lock->synchronized(function () {
                self::assertSame('string', $this->redis->call('TYPE', $this->at->key()));
                foreach ($this->redis->call('KEYS', '*') as $key) {
                    self::assertEqualsWithDelta(32500, $this->redis->call('PTTL', $key), 2500);
                }
            });
            self::assertSame([], $this->redis->call('KEYS', '*'));
        }
    }

    public function testReleaseHandsTheKeyOverForItsWholeTtl()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiter = $this->waiter($at->lock(), fn () => $at->lock())->signal(Process::STOP);
        $mine = $this->redis->call('GET', $at->key());
        $guard->release();
        self::assertNotContains($this->redis->call('GET', $at->key()), [$mine, null]);
        self::assertGreaterThan(30000, $this->redis->call('PTTL', $at->key()));
        self::assertGreaterThan(30000, $this->redis->call('PTTL', 'baton:#baton#index'));
        self::assertSame('in', $waiter->signal(Process::CONTINUE)->next());
    }

    public function testWatchdogKeepsTheLockThroughABlockingCall()
    {
        $at = $this->at;
        $holder = $this->spawn(fn () => say($at->mortal()->synchronized(fn () => say() ?? sleep(5))));
        $holder->next();
        self::assertRefuses(TimeoutException::class, '', $at->lock(), 3.5);
        self::assertSame(0, $holder->next());
    }

    public function testPausedHolderLosesToALargerFence()
    {
        $at = $this->at;
        $paused = $this->spawn(function () use ($at) {
            $lost = thrown(fn () => $at->mortal()->synchronized(fn ($guard) => say($guard->fence()) ?? hear()));
            say([get_class($lost), $lost->getResult()]);
        });
        $fence = $paused->next();
        $paused->signal(Process::STOP);
        $guard = $at->lock()->acquire();
        self::assertGreaterThan($fence, $guard->fence());
        self::assertSame([LockLostException::class, 'go'], $paused->signal(Process::CONTINUE)->tell()->next());
        self::assertTrue($guard->isHeld());
    }

    public function testWaiterPausedThroughItsHandOffDoesNotEnterLate()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiter = $this->waiter($at->lock(), fn () => $at->mortal())->signal(Process::STOP);
        $guard->release();
        $guard = $at->lock()->acquire();
        self::assertTrue($waiter->signal(Process::CONTINUE)->isSilent(0.3));
        $guard->release();
        self::assertSame('in', $waiter->next());
    }

    public function testDeletedKeyIsALossThatCarriesTheOutcome()
    {
        [$lock, $delete] = [$this->at->lock(), fn () => $this->redis->call('DEL', $this->at->key())];
        $lost = self::assertThrows(LockLostException::class, 'deleted', fn () => $lock->synchronized($delete));
        self::assertSame([1, null], [$lost->getResult(), $lost->getPrevious()]);
        $own = new \DomainException();
        $lost = self::assertThrows(
            LockLostException::class,
            '',
            fn () => $lock->synchronized(fn () => $delete() && throw $own),
        );
        self::assertSame([null, $own], [$lost->getResult(), $lost->getPrevious()]);
        self::assertSame([], $this->redis->call('KEYS', '*'));
    }

    public function testReleaseFreesItsKeyThoughTheIndexWasEvicted()
    {
        $evict = fn () => $this->redis->call('DEL', 'baton:#baton#index');
        foreach ([$this->at->lock(), $this->at->lock()->shared()] as $lock) {
            $lost = self::assertThrows(LockLostException::class, '', fn () => $lock->synchronized($evict));
            self::assertSame([1, []], [$lost->getResult(), $this->redis->call('KEYS', '*')]);
        }
    }

    public function testHolderLearnsOfALossAndNeitherRetakesNorReenters()
    {
        $guard = ( $lock = $this->at->mortal() )->acquire();
        $this->redis->call('SET', $this->at->key(), 'theirs');
        self::assertFalse($guard->isHeld());
        self::assertThrows(LockLostException::class, 'deleted', $guard->assertHeld(...));
        self::assertRefuses(UnavailableException::class, 'was lost', $lock);
        self::assertThrows(LockLostException::class, '', $guard->release(...));
        self::assertSame(['theirs', -1], [
            $this->redis->call('GET', $this->at->key()),
            $this->redis->call('TTL', $this->at->key()),
        ]);
    }

    public function testScriptFlushHarmsNeitherRenewalNorRelease()
    {
        $guard = $this->at->mortal()->acquire();
        $this->redis->call('SCRIPT', 'FLUSH');
        usleep(1200000);
        $this->redis->call('SCRIPT', 'FLUSH');
        $guard->release();
        self::assertSame([], $this->redis->call('KEYS', '*'));
    }

    public function testRestartIsALossAndFencesStillGrow()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $waiter = $this->waiter($at->lock(), fn () => $at->lock());
        $fence = $guard->fence();
        $this->redis->restart();
        self::assertSame('in', $waiter->next());
        self::assertThrows(LockLostException::class, 'lost it', $guard->release(...));
        self::release($waiter);
        self::assertGreaterThan($fence, $at->lock()->synchronized(fn ($guard) => $guard->fence()));
    }

    public function testOutOfMemoryRefusesNewLocksButKeepsAndReleasesOldOnes()
    {
        $guard = $this->at->lock()->acquire();
        $this->redis->call('CONFIG', 'SET', 'maxmemory', 1);
        self::assertRefuses(UnavailableException::class, 'OOM', $this->at->lock('b'));
        self::assertTrue($guard->isHeld());
        $guard->release();
        self::assertSame([], $this->redis->call('KEYS', '*'));
    }

    public function testKeyOfAnotherTypeIsAnotherProgramsHold()
    {
        $this->redis->call('ZADD', $this->at->key(), 1, 'x');
        self::assertRefuses(TimeoutException::class, 'held by another program', $this->at->lock(), 0.05);
        $this->redis->call('PEXPIRE', $this->at->key(), 100);
        self::assertSame(1, $this->at->lock()->synchronized(fn () => 1, 1.5));
    }

    public function testIndexOfAnUnknownFormatIsRefused()
    {
        $this->redis->call('ZADD', 'baton:#baton#index', 0, '!2:');
        self::assertRefuses(UnavailableException::class, 'Upgrade Baton', $this->at->lock());
    }

    public function testDeadHoldersOfForgottenNamesAreCollected()
    {
        $at = $this->at;
        $guard = $at->lock('busy')->acquire();
        $members = $this->redis->call('ZCARD', 'baton:#baton#index');
        $this->vanish(fn () => all(...array_map(fn ($i) => $at->lock("n$i", ttl: 0.3), range(1, 50))));
        until(fn () => isFree($at->lock('other')) && $this->redis->call('ZCARD', 'baton:#baton#index') === $members);
        self::assertTrue(until(fn () => count($this->redis->call('KEYS', '*')) === 2, 'the keys to expire', 1));
    }

    /** scripts/torture raises the count to a million. */
    public function testNamesThatComeAndGoLeaveNoKeysThreadsOrConnections()
    {
        [$at, $count] = [$this->at, (int) ( getenv('BATON_NAMES') ?: 20000 )];
        $child = $this->spawn(function () use ($at, $count) {
            $guards = array_map(fn ($i) => $at->mortal("long$i")->acquire(), range(1, 200));
            $memory = fn () => (int) explode(' ', file_get_contents('/proc/self/statm'))[1];
            for ($i = 0; $i < $count; $i++) {
                $at->lock("n$i")->synchronized('time');
                $before = $i > ( $count / 2 ) ? $before : $memory();
                $i % 10000 || say($i);
            }
            unset($guards);
            say([entries('/proc/self/task'), $memory() - $before]);
            hear();
        });
        for ($progress = new Progress('names'); is_int($said = $child->next(120));) {
            getenv('BATON_NAMES') && $progress->show($said / $count, number_format($said) . ' names');
        }
        [$threads, $grownPages] = $said;
        self::assertSame([3, [], '2'], [
            $threads,
            $this->redis->call('KEYS', '*'),
            $this->redis->info('connected_clients'),
        ]);
        self::assertLessThan(100, $grownPages);
    }
}
