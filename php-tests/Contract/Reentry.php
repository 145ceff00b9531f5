<?php

namespace BatonTests\Contract;

use Baton\DeadlockException;
use Baton\TimeoutException;

use function BatonTests\Support\asStranger;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;

trait Reentry
{
    public function testOutsidersWaitForTheOuterExit()
    {
        $at = $this->at;
        $at->lock()->synchronized(function () use ($at) {
            self::assertSame('inner', $at->lock()->trySynchronized(fn () => 'inner'));
            self::assertFalse($this->spawn(fn () => say(isFree($at->lock())))->next());
        });
        self::assertTrue(isFree($at->lock()));
    }

    public function testHoldLastsUntilItsLastGuardInAnyOrder()
    {
        $lock = $this->at->lock();
        [$first, $second, $third] = [$lock->acquire(), $lock->acquire(), $lock->shared()->acquire()];
        $first->release();
        $second->release();
        self::assertFalse(isFree($lock->shared()));
        $third->release();
        self::assertTrue(isFree($lock));
    }

    public function testBlockingOnAnotherFiberOfTheThreadIsADeadlock()
    {
        $lock = $this->at->lock();
        $fiber = new \Fiber(fn () => $lock->synchronized(fn () => \Fiber::suspend()));
        $fiber->start();
        self::assertRefuses(DeadlockException::class, 'suspendWith', $lock);
        self::assertRefuses(TimeoutException::class, 'Timed out', $lock, 0);
        $fiber->resume();
        self::assertTrue(isFree($lock));
    }

    public function testNewFiberDoesNotInheritFromOneThatEnded()
    {
        $lock = $this->at->lock();
        $guard = asStranger(fn () => $lock->acquire());
        for ($i = 0; $i < 10; $i++) {
            self::assertFalse(isFree($lock));
        }
        $guard->release();
        self::assertTrue(isFree($lock));
    }
}
