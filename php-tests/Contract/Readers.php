<?php

namespace BatonTests\Contract;

use Baton\DeadlockException;

use function BatonTests\Support\isFree;

trait Readers
{
    public function testReadersRunTogetherAndAWriterAlone()
    {
        $at = $this->at;
        $first = $this->holder(fn () => $at->lock()->shared());
        $second = $this->holder(fn () => $at->lock()->shared());
        $writer = $this->waiter($at->lock(), fn () => $at->lock());
        self::release($first);
        self::assertTrue($writer->isSilent());
        self::release($second);
        self::assertSame('in', $writer->next());
        self::assertFalse(isFree($at->lock()->shared()));
    }

    public function testEachReadersDeathIsItsOwn()
    {
        $at = $this->at;
        $doomed = $this->holder(fn () => $at->mortal()->shared());
        $survivor = $this->holder(fn () => $at->mortal()->shared());
        $writer = $this->waiter($at->lock(), fn () => $at->lock());
        $doomed->kill();
        self::assertTrue($writer->isSilent($at->kind === 'redis' ? 1.3 : 0.1));
        self::release($survivor);
        self::assertSame('in', $writer->next());
    }

    public function testReaderThatAsksToWriteFailsAtOnce()
    {
        $lock = $this->at->lock(timeout: INF);
        $guard = $lock->shared()->acquire();
        self::assertRefuses(DeadlockException::class, 'upgrade', $lock);
        self::assertThrows(DeadlockException::class, 'upgrade', fn () => $lock->trySynchronized(fn () => 1));
        self::assertTrue($guard->isHeld());
    }

    public function testReaderEntersAgainWhileAWriterWaits()
    {
        $at = $this->at;
        $guard = $at->lock()->shared()->acquire();
        $this->waiter($at->lock(), fn () => $at->lock());
        self::assertSame(1, $at->lock()->shared()->synchronized(fn () => 1, 0));
    }

    public function testReadersNeverSeeHalfAWrite()
    {
        $at = $this->at;
        $torn = $this->race(6, function () use ($at) {
            [$lock, $half] = [$at->lock(), $at->file('half')];
            for ($torn = $i = 0; $i < 100; $i++) {
                $guard = rand(0, 2) ? $lock->shared()->acquire() : $writer = $lock->acquire();
                isset($writer) && touch($half);
                usleep(1);
                clearstatcache();
                isset($writer) ? unlink($half) : $torn += (int) is_file($half);
                unset($guard, $writer);
            }
            return $torn;
        });
        self::assertSame(0, array_sum($torn));
    }
}
