<?php

namespace BatonTests\Contract;

use Baton\QueueFullException;

use function Baton\all;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

/** For the classes that grant by Baton's own rule, with permits and fences: Mutex and RedisMutex. */
trait OwnGrants
{
    public function testFencesGrowFromHolderToHolder()
    {
        $at = $this->at;
        $this->race(4, function () use ($at) {
            for ($i = 0; $i < 50; $i++) {
                $at->lock()->synchronized(fn ($guard) => file_put_contents(
                    $at->file('f'),
                    "{$guard->fence()}\n",
                    FILE_APPEND,
                ));
            }
        });
        $fences = array_map('intval', file($at->file('f')));
        $sorted = array_unique($fences);
        sort($sorted);
        self::assertCount(200, $fences);
        self::assertSame($sorted, $fences);
        $at->lock()->synchronized(
            fn ($outer) => self::assertSame($outer->fence(), $at->lock()->synchronized(fn ($inner) => $inner->fence())),
        );
    }

    public function testPermitsAdmitThatManyAndComeBackFromTheDead()
    {
        $at = $this->at;
        $this->holder(fn () => $at->mortal(permits: 2));
        $doomed = $this->holder(fn () => $at->mortal(permits: 2));
        $third = $this->waiter($at->lock(), fn () => $at->lock(permits: 2));
        self::assertTrue($third->isSilent());
        $doomed->kill();
        self::assertSame('in', $third->next());
        self::assertFalse(isFree($at->lock(permits: 2)));
    }

    public function testChangedNumberOfPermitsDrainsFirst()
    {
        $at = $this->at;
        $old = $this->holder(fn () => $at->lock(permits: 2));
        self::assertFalse(isFree($at->lock(permits: 3)) || isFree($at->lock()) || isFree($at->lock()->shared()));
        self::release($old);
        self::assertTrue(isFree($at->lock(permits: 3)));
    }

    public function testPermitsCannotBeSharedWideOrFenced()
    {
        $lock = $this->at->lock(permits: 2);
        self::assertThrows(\LogicException::class, 'permits', $lock->shared(...));
        self::assertThrows(\LogicException::class, 'permits', $lock->wide(...));
        self::assertThrows(
            \LogicException::class,
            'permits',
            fn () => $lock->synchronized(fn ($guard) => $guard->fence()),
        );
        self::assertThrows(\ValueError::class, '($permits)', fn () => $this->at->lock(permits: 0));
    }

    public function testRetriesOutlastAFullQueueAndRunTheCodeOnce()
    {
        $at = $this->at;
        $guard = $at->lock()->acquire();
        $patient = $this->spawn(function () use ($at) {
            say(get_class(thrown(fn () => $at->lock(maxWaiters: 0, retries: 2)->synchronized('time'))));
            say(get_class(thrown(fn () => $at->lock(maxWaiters: 0, retries: 1000)->synchronized('time', 0.1))));
            $at->lock(maxWaiters: 0, retries: 100)->synchronized(fn () => increment($at->file('count')));
        });
        self::assertSame([QueueFullException::class, QueueFullException::class], [$patient->next(), $patient->next()]);
        self::assertTrue($patient->isSilent());
        $guard->release();
        self::assertSame(0, $patient->wait());
        self::assertStringEqualsFile($at->file('count'), '1');
    }

    public function testAllHoldsNothingWhileItWaitsButKeepsItsPlace()
    {
        $at = $this->at;
        $guard = $at->lock('b')->acquire();
        $both = $this->waiter($at->lock('b'), fn () => all($at->lock('a'), $at->lock('b')));
        self::assertFalse(isFree($at->lock('a')));
        self::assertSame(1, $at->lock('a')->synchronized(fn () => 1, 0));
        $guard->release();
        self::assertSame('in', $both->next());
    }
}
