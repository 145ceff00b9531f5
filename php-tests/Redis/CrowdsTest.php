<?php

namespace BatonTests\Redis;

use Baton\RedisMutex;
use Baton\TimeoutException;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\Scheduler;
use BatonTests\Support\TestCase;

use function BatonTests\Support\asStranger;
use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** Many waiters, holders or expired leases, of which one script handles only a share. What that saves is benchmarked. */
final class CrowdsTest extends TestCase
{
    private const EVICTING = "maxmemory 1gb\nmaxmemory-policy volatile-lru";

    private Redis $redis;
    private Place $at;

    protected function setUp(): void
    {
        $this->start();
    }

    private function start($settings = '')
    {
        $this->redis = new Redis($settings);
        $this->at = new Place('redis', $this->redis->url());
    }

    private function indexSize()
    {
        return $this->redis->call('ZCARD', 'baton:#baton#index');
    }

    /** A process with $count Fibers that wait, and that says when all of them are inside at once. */
    private function crowd($count, $kind)
    {
        [$at, $before] = [$this->at, $this->indexSize()];
        $crowd = $this->spawn(function () use ($at, $count, $kind) {
            [$loop, $guards] = [new Scheduler(), new \ArrayObject()];
            foreach (range(1, $count) as $number) {
                $lock = match ($kind) {
                    'readers' => $at->lock()->shared(),
                    'blocked readers' => \Baton\all($at->lock()->shared(), $at->lock('busy')),
                    'narrow' => $at->lock("a:$number"),
                };
                $loop->go(fn () => $guards[] = $lock->acquire(60));
            }
            $loop->run();
            say(count($guards));
            hear();
        });
        $members = $kind === 'blocked readers' ? 4 : 3;
        until(fn () => $this->indexSize() >= $before + $members * $count, 'the crowd to queue');
        return $crowd;
    }

    /**
     * @testWith ["readers"]
     *           ["narrow"]
     */
    public function testReleaseAdmitsAShareAndTheAdmittedPassItOn($kind)
    {
        $guard = $this->at->lock()->wide()->acquire();
        $crowd = $this->crowd(300, $kind)->signal(Process::STOP);
        $this->redis->call('CONFIG', 'RESETSTAT');
        $guard->release();
        preg_match('/cmdstat_publish:calls=(\d+)/', $this->redis->call('INFO', 'commandstats'), $notices);
        self::assertThat($notices[1], self::logicalAnd(self::greaterThan(10), self::lessThan(100)));
        self::assertSame(300, $crowd->signal(Process::CONTINUE)->next());
    }

    public function testAdmissionGoesOnBeyondManyThatAreBlockedElsewhereAndThenEnds()
    {
        [$busy, $guard] = [$this->at->lock('busy')->acquire(), $this->at->lock()->acquire()];
        [$blocked, $behind] = [$this->crowd(120, 'blocked readers'), $this->crowd(1, 'readers')];
        $behind->signal(Process::STOP);
        $before = $this->redis->scriptCalls();
        $guard->release();
        until(fn () => $this->redis->call('GET', $this->at->key()), 'the hand-off', 1);
        usleep(500_000);
        self::assertLessThan(400, $this->redis->scriptCalls() - $before);
        self::assertSame(1, $behind->signal(Process::CONTINUE)->next());
    }

    public function testReleaseBehindWhichManyWaitersHaveDiedTellsALivingOneToAsk()
    {
        $guard = $this->at->lock()->acquire();
        [$dead, $living] = [$this->crowd(200, 'readers'), $this->crowd(1, 'readers')];
        $living->signal(Process::STOP);
        $clients = $this->redis->info('connected_clients');
        $dead->kill();
        until(fn () => $this->redis->info('connected_clients') < $clients);
        $this->redis->call('CONFIG', 'RESETSTAT');
        $guard->release();
        self::assertStringStartsWith('calls=1,', (string) $this->redis->info('cmdstat_publish'));
        self::assertSame(1, $living->signal(Process::CONTINUE)->next());
    }

    public function testWaiterThatAsksSeldomAsksOnceMoreBeforeItTimesOut()
    {
        [$at, $lease] = [$this->at, $this->at->lock()->lease(60)];
        $lease->acquire();
        $crowd = $this->crowd(600, 'readers');
        $last = $this->spawn(fn () => say($at->lock()->shared()->synchronized(fn () => 'in', 3)));
        usleep(2_500_000);
        $crowd->kill();
        $this->redis->call('FLUSHALL');
        self::assertSame('in', $last->next());
    }

    public function testCrowdThatAsksSeldomKeepsItsPlacesAndIsAdmitted()
    {
        $guard = $this->at->lock()->acquire();
        $crowd = $this->crowd(600, 'readers');
        sleep(2);
        $before = $this->redis->scriptCalls();
        usleep(2_500_000);
        self::assertLessThan(600 * 2, $this->redis->scriptCalls() - $before);
        self::assertCount(600, $this->at->lock()->status()->waiters);
        $guard->release();
        self::assertSame(600, $crowd->next());
    }

    public function testAboveManyHoldersAWideWaiterIsPassedOnlyByThoseThatHoldItUp()
    {
        $at = $this->at;
        $many = $this->spawn(function () use ($at) {
            $guards = array_map(fn ($number) => $at->lock("a:held:$number")->acquire(), range(1, 600));
            say();
            hear();
        });
        $many->next();
        $beneath = $at->lock('a:mine')->acquire();
        $this->contender(fn () => $at->lock()->wide());
        until(fn () => $at->lock()->status()->waiters);
        $stranger = $this->spawn(function () use ($at) {
            $elsewhere = $at->lock('b')->acquire();
            say($at->lock('a:free')->trySynchronized(fn () => true, fn () => false));
        });
        self::assertFalse($stranger->next());
        self::assertSame('in', $at->lock('a:free')->synchronized(fn () => 'in', 0));
    }

    public function testAboveManyHoldersAWideWaiterIsPassedByOneThatHoldsItUpThroughAnother()
    {
        [$at, $guard] = [$this->at, $this->at->lock('b')->acquire()];
        $many = $this->spawn(function () use ($at) {
            $guards = array_map(fn ($number) => $at->lock("a:held:$number")->acquire(), range(1, 600));
            say();
            hear();
        });
        $many->next();
        $this->spawn(fn () => $at->lock('a:theirs')->synchronized(fn () => $at->lock('b')->synchronized('time')));
        until(fn () => $at->lock('b')->status()->waiters);
        $this->contender(fn () => $at->lock()->wide());
        until(fn () => $at->lock()->status()->waiters);
        self::assertSame('in', $at->lock('a:free')->synchronized(fn () => 'in', 0));
    }

    private function leaveLeases($count, $ttl)
    {
        [$at, $lasting] = [$this->at, $this->at->lock('lasting')->lease(600)];
        $lasting->acquire();
        $taker = $this->spawn(function () use ($at, $count, $ttl) {
            array_map(fn ($number) => $at->lock("a:$number")->lease($ttl)->acquire(), range(1, $count));
            say();
            hear();
        });
        $taker->next();
        return $taker;
    }

    public static function servers()
    {
        return ['keeping' => [''], 'evicting' => [self::EVICTING]];
    }

    /** @dataProvider servers */
    public function testExpiredLeasesGoWithoutAnybodyAskingForThem($settings)
    {
        $this->start($settings);
        $taker = $this->leaveLeases(1000, 0.5);
        until(fn () => $this->indexSize() <= 6, 'the index to shrink');
        self::assertSame(2, $this->redis->call('DBSIZE'));
    }

    /** @dataProvider servers */
    public function testUnrelatedLockSetsOffTheClearingOfLeasesWhoseProcessHasEnded($settings)
    {
        $this->start($settings);
        $this->leaveLeases(500, 1.5)->kill();
        usleep(1_500_000);
        self::assertTrue(isFree($this->at->lock('other')));
        until(fn () => $this->indexSize() <= 6, 'the index to shrink');
    }

    public function testWideLockClearsExpiredLeasesOutOfItsWayInSeveralScripts()
    {
        $this->leaveLeases(1000, 1.5)->kill();
        usleep(1_500_000);
        $before = $this->redis->scriptCalls();
        self::assertTrue(isFree($this->at->lock()->wide()));
        self::assertGreaterThan(5, $this->redis->scriptCalls() - $before);
    }

    public function testManyPermitsAdmitExactlyTheirNumber()
    {
        $lock = $this->at->lock(permits: 200);
        $guards = array_map(fn () => asStranger($lock->acquire(...)), range(1, 200));
        self::assertRefuses(TimeoutException::class, '', $lock, 0);
        array_pop($guards)->release();
        self::assertTrue(isFree($lock));
    }

    public function testManyUrlsInRotationKeepTheirConnections()
    {
        $urls = array_map(fn ($it) => $this->redis->url() . "?timeout=2.$it", range(10, 59));
        $before = $this->redis->info('total_connections_received');
        $rotation = fn () => say(array_map(fn ($it) => isFree(new RedisMutex($it, 'a')), [...$urls, ...$urls]));
        self::assertSame(array_fill(0, 100, true), $this->spawn($rotation)->next());
        self::assertSame(50, $this->redis->info('total_connections_received') - $before);
    }
}
