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
        $wrapper = fn () => $lock->acquire();
        $throughVariable = function () use ($lock) {
            $guard = $lock->acquire();
            $guard->assertHeld();
            return $guard;
        };
        $abortUnless = function ($condition) {
            if (!$condition) {
                self::fail();
            }
        };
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
            fn () => $lock->acquire()->fence(),
            fn () => $lock->acquire()->isHeld() && self::fail(),
            fn () => $lock?->acquire()?->assertHeld(),
            fn () => $wrapper() && self::fail(),
            fn () => $wrapper()->isHeld(),
            fn () => (fn () => $wrapper())() instanceof Guard,
            fn () => $throughVariable() && self::fail(),
            $wrapper,
            $throughVariable,
            function () use ($wrapper) {
                $guard = $wrapper();
                return $guard;
            },
            function () use ($lock) {
                try {
                    return $lock->acquire();
                } finally {
                    clearstatcache();
                }
            },
            function () use ($wrapper) {
                array_map($wrapper, [1]);
            },
            $lock->acquire(...),
            fn () => $abortUnless($lock->acquire(0), strrev('busy')),
            fn () => boolval($wrapper()),
        ];
        foreach ($mistakes as $mistake) {
            self::assertThrows(\LogicException::class, 'must be kept', $mistake);
            self::assertTrue(isFree($lock));
        }
    }

    public function testGuardThatWasKeptMayGoInAnyWay()
    {
        [$lock, $guards] = [$this->at->lock(), []];
        if ($guard = $lock->acquire()) {
            self::assertTrue($guard->isHeld());
        }
        $guard = null;
        $lock->acquire()->release();
        self::assertFalse((fn ($guard) => !$guard->isHeld() || isFree($lock))($lock->acquire()));
        self::assertFalse((fn ($guard) => !$guard || isFree($lock))($lock->acquire()));
        (function ($guard) use (&$guards) {
            $guards[] = $guard ?: null;
        })($lock->acquire());
        $guards = [];
        (function ($isWanted) use ($lock) {
            $guard = $lock->acquire();
            if ($isWanted) {
                return $guard;
            }
        })(false);
        $guards[] = $lock->acquire();
        array_pop($guards);
        $guards[] = $lock->acquire();
        self::assertTrue(array_pop($guards)->isHeld());
        for ($guards[] = $lock->acquire(); array_pop($guards);) {
            self::assertTrue(isFree($lock));
        }
        $rotate = function () use ($lock, &$guards) {
            $guards[] = $lock->acquire();
            return count($guards) > 1 ? array_shift($guards) : null;
        };
        for ($round = 0; $round < 3; $round++) {
            $rotate() && self::assertFalse(isFree($lock));
        }
        $guards = [];
        $owner = fn () => new \ArrayObject([$lock->acquire()]);
        self::assertSame([1, true], [$owner()->count(), (bool) $owner()]);
        (function () use ($lock) {
            $scoped = $lock->acquire();
        })();
        self::assertTrue(isFree($lock));
    }

    public function testGuardInACycleHoldsThroughTheOtherDestructors()
    {
        $guard = ($lock = $this->at->lock())->acquire();
        $owner = new class ($guard) {
            public $itself;

            public function __construct(private $guard)
            {
                $this->itself = $this;
            }

            public function __destruct()
            {
                $this->guard->assertHeld();
            }
        };
        unset($guard, $owner);
        gc_collect_cycles();
        self::assertTrue(isFree($lock));
    }
}
