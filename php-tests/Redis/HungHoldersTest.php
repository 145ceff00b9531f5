<?php

namespace BatonTests\Redis;

use Baton\Guard;
use Baton\LockLostException;
use Baton\Locks;
use Baton\RedisMutex;
use BatonTests\Support\HostsCase;
use BatonTests\Support\Process;

use function Baton\all;
use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\now;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** `maxHold`, and `baton release` by holder. */
final class HungHoldersTest extends HostsCase
{
    /**
     * @testWith [600.0]
     *           [0.05]
     */
    public function testHoldEndsAtItsLimitAndNoSoonerAndTheHolderIsTold($ttl)
    {
        $at = $this->at;
        $holder = $this->spawn(fn () => say((string) \BatonTests\Support\thrown(fn () => $at
            ->lock(ttl: $ttl, maxHold: 0.6)
            ->synchronized(fn () => say(now()) ?? hear()))), $this->host());
        $entered = $holder->next();
        // The hold begins a moment before its first instruction.
        self::assertGreaterThan($entered + 0.55, $at->lock()->synchronized(fn () => now()));
        self::assertStringContainsString('it reached its maxHold of 0.6 s', $holder->tell()->next());
    }

    public function testHolderKnowsOfTheEndBeforeAnotherCanEnter()
    {
        $code = function (Guard $guard) {
            self::assertTrue($guard->isHeld());
            until(fn () => isFree($this->at->lock()));
            return $guard->isHeld();
        };
        $lock = $this->at->lock(maxHold: 0.5);
        $lost = self::assertThrows(LockLostException::class, 'maxHold', fn () => $lock->synchronized($code));
        self::assertFalse($lost->getResult());
    }

    public function testLimitAlsoEndsTheHoldOfAPausedProcess()
    {
        $at = $this->at;
        $holder = $this->holder(fn () => $at->lock(maxHold: 0.5), $this->host())->signal(Process::STOP);
        self::assertSame('in', $at->lock()->synchronized(fn () => 'in'));
        self::assertStringContainsString('maxHold', $holder->signal(Process::CONTINUE)->tell()->next());
    }

    public function testRenewalsAskForNoMoreThanIsLeft()
    {
        $guard = $this->at->lock(maxHold: 3.0)->acquire();
        self::assertTrue($guard->isHeld());
        self::assertLessThan(3100, $this->redis->call('PTTL', $this->at->key()));
    }

    public function testLimitCountsFromTheGrantAndAnewForEachHold()
    {
        [$at, $guard] = [$this->at, $this->at->lock()->acquire()];
        $waiter = $this->spawn(function () use ($at) {
            $lock = $at->lock(maxHold: 1.0);
            say(array_map(fn () => $lock->synchronized(fn () => usleep(400_000) ?? 'whole'), range(1, 3)));
        });
        until(fn () => $at->lock()->status()->waiters);
        usleep(1_100_000);
        $guard->release();
        self::assertSame(['whole', 'whole', 'whole'], $waiter->next());
    }

    public function testShortestLimitEndsAllAndNoLimitEndsALease()
    {
        $lease = $this->at->lock('lease', maxHold: 0.01)->lease(600);
        $lease->acquire();
        $guard = all($this->at->lock('a', ttl: 1.0), $this->at->lock('b', maxHold: 0.1))->acquire();
        until(fn () => isFree($this->at->lock('a')));
        self::assertThrows(LockLostException::class, 'maxHold', $guard->release(...));
        usleep(300_000);
        self::assertTrue($lease->release());
    }

    public function testLocksTakeTheLimitFromTheCallTheRuleOrTheSetting()
    {
        $rules = ['brief' => ['a', 'max_hold' => 0.02]];
        $locks = new Locks(['driver' => 'redis', 'url' => $this->at->url, 'max_hold' => '0.05', 'rules' => $rules]);
        $hang = fn ($lock) => fn () => $lock->synchronized(fn () => usleep(100_000) ?? 'whole');
        self::assertThrows(LockLostException::class, 'maxHold of 0.05 s', $hang($locks->lock('a')));
        self::assertThrows(LockLostException::class, 'maxHold of 0.02 s', $hang($locks->rule('brief')));
        self::assertSame('whole', $hang($locks->lock('a', maxHold: INF))());
        self::assertSame('whole', $hang($locks->rule('brief', maxHold: 60))());
        self::assertThrows(\InvalidArgumentException::class, 'max_hold', fn () => new Locks(['max_hold' => 0]));
    }

    public function testLimitIsAPositiveTimeOrNone()
    {
        foreach ([0.0, -1.0, NAN, 1e10] as $limit) {
            self::assertThrows(\ValueError::class, '$maxHold', fn () => $this->at->lock(maxHold: $limit));
        }
        self::assertTrue(isFree(new RedisMutex($this->at->url, 'a', maxHold: INF)));
    }

    private function command(...$arguments)
    {
        $command = new Process(['baton', 'release', '--redis', $this->at->url, ...$arguments]);
        return [$command->wait(), $command->log()];
    }

    /** @dataProvider servers */
    public function testCommandEndsAllHoldsOfOneProcessAndNothingElse($kind)
    {
        $this->useServers($kind);
        [$at, $reader] = [$this->at, $this->at->lock('b')->shared()->acquire()];
        $holder = $this->spawn(function () use ($at) {
            $at->lock('lease')->lease(600)->acquire();
            $many = array_map(fn ($number) => $at->lock("many:$number")->acquire(), range(1, 100));
            \BatonTests\Support\Holder::run(all($at->lock('a'), $at->lock('b')->shared()));
        });
        $holder->next();
        $waiter = $this->waiterOn('there');
        self::assertSame(1, $this->command('--host', 'another', '--pid', $holder->pid)[0]);

        [$status, $output] = $this->command(...$it = ['--host', gethostname(), '--pid', $holder->pid]);
        self::assertSame([0, 102, 'in'], [$status, substr_count($output, 'Released "'), $waiter->next()]);
        self::assertStringStartsWith(LockLostException::class, $holder->tell()->next());
        self::assertSame([true, false], [$reader->isHeld(), isFree($at->lock('lease'))]);
        self::assertStringContainsString('holds no lock', $this->command(...$it)[1]);
    }

    public function testCommandWantsANameOrBothHostAndPid()
    {
        foreach ([[], ['--pid', 1], ['--host', 'h'], ['a', '--host', 'h', '--pid', 1]] as $arguments) {
            self::assertSame(2, $this->command(...$arguments)[0]);
        }
    }
}
