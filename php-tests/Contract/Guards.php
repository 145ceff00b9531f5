<?php

namespace BatonTests\Contract;

use Baton\Guard;
use Baton\LockLostException;

use function BatonTests\Support\isFree;

trait Guards
{
    public function testGuardHoldsUntilItIsReleasedOrDestroyed()
    {
        $lock = $this->at->lock();
        $guard = $lock->acquire();
        $guard->assertHeld();
        self::assertSame([true, false], [$guard->isHeld(), isFree($lock)]);
        $guard->release();
        self::assertSame([false, true], [$guard->isHeld(), isFree($lock)]);
        self::assertThrows(LockLostException::class, 'released', $guard->assertHeld(...));

        $second = $lock->acquire();
        $guard->release();
        self::assertFalse(isFree($lock));
        unset($second);
        self::assertTrue(isFree($lock));
    }

    public function testCallbackGetsAGuardThatEndsWithTheCall()
    {
        $lock = $this->at->lock();
        [$guard, $wasHeld] = $lock->synchronized(fn (Guard $guard) => [$guard, $guard->isHeld()]);
        self::assertSame([true, false, true], [$wasHeld, $guard->isHeld(), isFree($lock)]);
        self::assertSame([], $lock->synchronized(fn ($optional = null) => func_get_args()));
    }

    public function testCallbackMayReleaseEarly()
    {
        $lock = $this->at->lock();
        self::assertTrue($lock->synchronized(function (Guard $guard) use ($lock) {
            $guard->release();
            return isFree($lock);
        }));
    }

    public function testDiscardingOrOnlyTestingAGuardIsAnError()
    {
        $lock = $this->at->lock();
        $mistakes = [
            function () use ($lock) {
                $lock->acquire();
            },
            function () use ($lock) {
                @$lock?->acquire();
            },
            function () use ($lock) {
                if ($lock->acquire()) {
                    self::fail('This would run unlocked');
                }
            },
            function () use ($lock) {
                $lock->acquire() ?: self::fail();
            },
            fn () => !(new class ($lock) {
                public function __construct(private $lock)
                {
                }

                public function acquire(): Guard
                {
                    return $this->lock->acquire();
                }
            })->acquire(),
            fn () => !$lock->acquire(0),
            fn () => $lock->acquire() && true,
            fn () => $lock->acquire() ? 1 : 0,
            fn () => $lock->acquire() === true,
            fn () => $lock->acquire() !== null,
            fn () => (bool) @$lock->acquire(),
        ];
        foreach ($mistakes as $mistake) {
            self::assertThrows(\LogicException::class, 'must be kept', $mistake);
        }
        if ($guard = $lock->acquire()) {
            self::assertTrue($guard->isHeld());
        }
    }
}
