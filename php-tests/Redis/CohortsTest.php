<?php

namespace BatonTests\Redis;

use Baton\Guard;
use Baton\LockLostException;
use Baton\Monitor;
use Baton\QueueFullException;
use Baton\TimeoutException;
use BatonTests\Support\Build;
use BatonTests\Support\Holder;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** A host is a table of its own, and is named by a letter. */
final class CohortsTest extends TestCase
{
    private Redis $redis;
    private Place $at;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->at = new Place('redis', $this->redis->url());
    }

    private function on($host, \Closure $code, Build $build = Build::Current)
    {
        return $this->spawn($code, ['baton.table' => $this->at->file($host)], $build->wrapper());
    }

    private function queue($host, \Closure $code, Build $build = Build::Current)
    {
        $waiter = $this->on($host, $code, $build);
        until(fn () => in_array($waiter->pid, array_column($this->at->lock()->status()->waiters, 'pid')));
        return $waiter;
    }

    /** Queues a waiter on each of $hosts, a fair one for a capital, and returns their numbers in order of entry. */
    private function order($hosts, $hold = 0)
    {
        [$at, $guard] = [$this->at, $this->at->lock()->acquire()];
        foreach (str_split($hosts) as $number => $host) {
            $waiters[] = $this->queue(strtolower($host), function () use ($at, $host, $hold) {
                $lock = $at->lock(fair: $host < 'a');
                say($lock->synchronized(fn (Guard $it) => [hrtime(true), $it->fence(), usleep($hold)]));
                hear();
            });
        }
        $guard->release();
        $entries = array_map(fn ($waiter) => $waiter->next(), $waiters);
        asort($entries);
        $fences = $sorted = array_column($entries, 1);
        sort($sorted);
        self::assertSame($sorted, array_unique($fences), 'Fences must grow in order of entry');
        return array_keys($entries);
    }

    public function testBriefHoldsGoAHostAtATimeAndInOrderWithinEach()
    {
        $order = $this->order('ababababab');
        self::assertNotSame(range(0, 9), $order);
        foreach ([0, 1] as $host) {
            self::assertSame(range($host, 9, 2), array_values(array_filter($order, fn ($it) => $it % 2 === $host)));
        }
    }

    public function testNobodyIsPassedWhileHoldsLast20Milliseconds()
    {
        self::assertSame(range(0, 7), $this->order('abababab', 20_000));
    }

    public function testFairWaitersKeepTheOrderOfArrival()
    {
        self::assertSame(range(0, 7), $this->order('ABAABBAB'));
    }

    public function testFairWaiterIsNotPassedByThoseThatAreNot()
    {
        self::assertSame(range(0, 5), $this->order('aaBaaa'));
    }

    public function testWithoutAUsableHostFileTheOrderIsThatOfArrival()
    {
        array_map(fn ($host) => mkdir($this->at->file("$host.host-" . posix_geteuid())), ['a', 'b']);
        self::assertSame(range(0, 5), $this->order('ababab'));
    }

    /**
     * Makes a cohort whose first member is inside until it is told to go on, and whose second is stopped,
     * so that it stays a member. Behind them waits one of another host. Returns the three.
     */
    private function frozenCohort(Build $ofWaiter = Build::Current, ...$options)
    {
        [$at, $guard] = [$this->at, $this->at->lock()->acquire()];
        $contend = function () use ($at, $options) {
            Monitor::onAlert(fn ($alert) => $alert->kind === 'dead_holder' && say($alert->message));
            Holder::run($at->lock(...$options));
        };
        // Only a brief hold passes the lock to a cohort.
        $this->queue('c', fn () => $at->lock()->synchronized('time'));
        [$first, $second] = [$this->queue('a', $contend), $this->queue('a', $contend)];
        $waiter = $this->queue('b', $contend, $ofWaiter);
        $second->signal(Process::STOP);
        $guard->release();
        self::assertSame('in', $first->next());
        self::assertSame('baton:#baton#index', $this->redis->call('GET', $at->key()), 'No cohort has formed');
        return [$first, $second, $waiter];
    }

    public function testMemberThatWaitsShowsAsAWaiterAndCountsForMaxWaiters()
    {
        [$first, $second, $waiter] = $this->frozenCohort();
        $status = $this->at->lock()->status();
        self::assertSame([$first->pid], array_column($status->holders, 'pid'));
        self::assertSame([$second->pid, $waiter->pid], array_column($status->waiters, 'pid'));
        self::assertGreaterThan($status->waiters[1]->seconds, $status->waiters[0]->seconds);
        self::assertSame(['exclusive'], array_unique(array_column([...$status->holders, ...$status->waiters], 'mode')));
        self::assertRefuses(QueueFullException::class, '', $this->at->lock(maxWaiters: 2), 5);
        self::assertRefuses(TimeoutException::class, '2 waiting', $this->at->lock(maxWaiters: 3), 0.01);
    }

    public function testNewcomerJoinsOnlyTheCohortOfItsOwnHostAndOnlyWhileNobodyWaits()
    {
        [[$first, $second, $waiter], $at] = [$this->frozenCohort(), $this->at];
        $index = fn () => $this->redis->call('ZRANGE', 'baton:#baton#index', 0, -1);
        $stopped = function () use ($at) {
            $fiber = new \Fiber(fn () => $at->lock()->synchronized('time'));
            \Baton\suspendWith(fn () => \Fiber::suspend());
            $fiber->start();
            say($fiber->isTerminated());
            hear();
        };
        foreach ([['a', 2], ['b', 2], ['a', 3]] as [$host, $expected]) {
            $newcomer = $this->on($host, $stopped);
            self::assertFalse($newcomer->next(), 'It entered beside the holder');
            self::assertSame($expected, count(preg_grep('/^N.*1000001$/s', $index())), $host);
            array_map(fn ($it) => $it->signal(Process::TERM)->wait(), [$waiter, $newcomer]);
        }
    }

    public function testMemberGoesBackToItsPlaceBehindALongHold()
    {
        [$first, $second, $waiter] = $this->frozenCohort();
        $second->signal(Process::CONTINUE);
        self::assertTrue($second->isSilent(0.1));
        self::release($first);
        self::assertSame('in', $second->next());
        self::assertTrue($waiter->isSilent());
        self::release($second);
        self::assertSame('in', $waiter->next());
    }

    public function testMemberThatIsKilledWhileItWaitsHoldsNobodyUp()
    {
        [$first, $second, $waiter] = $this->frozenCohort(ttl: 600.0);
        $second->kill();
        self::release($first);
        self::assertSame('in', $waiter->next());
    }

    public function testMemberThatIsPausedWhileItWaitsLosesItsTurnAndNeverEntersBesideAnother()
    {
        [$first, $second, $waiter] = $this->frozenCohort(ttl: 600.0);
        usleep(2_100_000);
        self::release($first);
        self::assertSame('in', $waiter->next());
        self::assertTrue($second->signal(Process::CONTINUE)->isSilent(0.2));
        self::release($waiter);
        self::assertSame('in', $second->next());
    }

    public function testMemberThatIsKilledInsideIsReportedAndItsHostGoesOn()
    {
        [$first, $second, $waiter] = $this->frozenCohort(ttl: 600.0);
        $first->kill();
        self::assertSame('in', $second->signal(Process::CONTINUE)->next());
        self::assertStringContainsString("pid $first->pid ", $second->tell()->next());
        self::assertSame('in', $waiter->next());
    }

    public function testMemberThatIsPausedInsideHoldsOthersUpOnlyForItsTtlAndIsTold()
    {
        [$first, $second, $waiter] = $this->frozenCohort(ttl: 1.0);
        $first->signal(Process::STOP);
        self::assertTrue($second->signal(Process::CONTINUE)->isSilent(0.5));
        self::assertSame('in', $second->next());
        self::assertStringStartsWith(LockLostException::class, $first->signal(Process::CONTINUE)->tell()->next());
        self::assertTrue($waiter->isSilent());
    }

    public function testForcedReleaseEndsOnlyTheMemberInsideAndTheNextHasItsTurn()
    {
        [$first, $second, $waiter] = $this->frozenCohort();
        self::assertTrue($this->at->lock()->lease(1)->forceRelease());
        self::assertTrue($waiter->isSilent());
        self::assertSame('in', $second->signal(Process::CONTINUE)->next());
        self::assertStringStartsWith(LockLostException::class, $first->tell()->next());
        self::release($second);
        self::assertSame('in', $waiter->next());
    }

    public function testCohortThatDiesWithItsHostIsOneDeadHolder()
    {
        [$first, $second, $waiter] = $this->frozenCohort(ttl: 8.0);
        array_map(fn ($member) => $member->kill(), [$first, $second]);
        $said = [$waiter->next(), $waiter->tell()->next()];
        self::assertCount(1, preg_grep("/pid $first->pid /", $said));
        self::assertCount(0, preg_grep("/pid $second->pid /", [...$said, $waiter->next()]));
    }

    public function testMemberLearnsAtItsOwnReleaseThatTheKeyWasDeleted()
    {
        [$first] = $this->frozenCohort();
        $this->redis->call('DEL', $this->at->key());
        self::assertStringStartsWith(LockLostException::class, $first->tell()->next());
    }

    public function testReleasedWorkerTakesACohortForAHolderAndGetsItsTurn()
    {
        self::needs(is_file(Build::Released->extension()), 'the released extension, which scripts/test builds');
        [[$first, $second, $waiter], $at] = [$this->frozenCohort(Build::Released), $this->at];
        $tries = fn () => say(array_map(isFree(...), [$at->lock(), $at->lock()->wide(), $at->lock(permits: 1000000)]));
        self::assertSame([false, false, false], $this->on('b', $tries, Build::Released)->next());
        self::release($first);
        self::assertSame('in', $second->signal(Process::CONTINUE)->next());
        self::assertTrue($waiter->isSilent());
        self::release($second);
        self::assertSame('in', $waiter->next());
    }

    public function testMemberDoesNotEnterBeforeTheReplicaHasItsGrant()
    {
        $replica = $this->redis->replica();
        [$first, $second] = $this->frozenCohort();
        $replica->process->signal(Process::STOP);
        $first->tell();
        self::assertTrue($second->signal(Process::CONTINUE)->isSilent(0.3));
        $replica->process->signal(Process::CONTINUE);
        self::assertSame('in', $second->next());
    }

    /**
     * @testWith ["zeroed"]
     *           ["emptied"]
     *           ["deleted"]
     */
    public function testDamagedHostFileAdmitsNobodyBesideTheHolder($damage)
    {
        [$first, $second] = $this->frozenCohort();
        $file = $this->at->file('a.host-' . posix_geteuid());
        match ($damage) {
            'zeroed' => fwrite(fopen($file, 'r+'), str_repeat("\0", filesize($file))),
            'emptied' => file_put_contents($file, ''),
            'deleted' => unlink($file),
        };
        self::assertTrue($second->signal(Process::CONTINUE)->isSilent(0.2));
        self::release($first);
        self::assertSame('in', $second->next());
    }
}
