<?php

namespace BatonTests\Contract;

use Baton\LockLostException;
use BatonTests\Support\Place;

use function Baton\all;
use function Baton\suspendWith;
use function BatonTests\Support\isFree;
use function BatonTests\Support\until;

/** What the flock driver promises, with the extension and without. */
abstract class DirectoryContract extends LockContract
{
    use Hierarchy;

    protected function place(): Place
    {
        return new Place('directory');
    }

    public function testWideLockWaitsForNarrowHoldersAndHoldsBackNewOnes()
    {
        self::markTestSkipped('Files have no queue, so a waiter holds nobody back');
    }

    public function testOwnerPassesTheWaiterThatItBlocks()
    {
        $at = $this->at;
        $guard = $at->lock('order:1')->acquire();
        $batch = $this->waiter($at->lock('order')->wide(), fn () => $at->lock('order')->wide());
        foreach ([$at->lock('order:2'), $at->lock('order:2')->shared(), $at->lock('order')] as $lock) {
            self::assertSame(1, $lock->synchronized(fn () => 1, 5));
        }
        self::assertTrue($batch->isSilent());
        $guard->release();
        self::assertSame('in', $batch->next());
    }

    public function testSetMayHaveAWideReaderAndAWriterBeneathIt()
    {
        $at = $this->at;
        $guard = all($at->lock('order')->wide()->shared(), $at->lock('order:1'))->acquire(0);
        $others = [$at->lock('order:1')->shared(), $at->lock('order:2'), $at->lock('order:2')->shared()];
        self::assertSame([false, false, true], array_map(isFree(...), $others));
        $guard->release();
    }

    public function testPermitsAdmitSoManyAndNoOtherMode()
    {
        $at = $this->at;
        $first = $this->holder(fn () => $at->lock(permits: 2));
        self::assertSame(
            [true, false, false, false],
            array_map(isFree(...), [$at->lock(permits: 2), $at->lock(permits: 3), $at->lock(), $at->lock()->shared()]),
        );
        $second = $this->holder(fn () => $at->lock(permits: 2));
        $third = $this->contender(fn () => $at->lock(permits: 2));
        self::assertTrue($third->isSilent(0.3));
        $first->kill();
        self::assertSame('in', $third->next());
        self::release($second);
        self::release($third);
        self::assertTrue(isFree($at->lock()->shared()) && isFree($at->lock(permits: 3)));
    }

    public function testWaiterKeepsWhatItHasReentered()
    {
        [$at, $guards] = [$this->at, new \ArrayObject()];
        $guards['y'] = $at->lock('y')->acquire();
        suspendWith(fn () => \Fiber::suspend());
        $fiber = new \Fiber(function () use ($at, $guards) {
            $guards['x'] = $at->lock('x')->acquire();
            return all($at->lock('x'), $at->lock('y'))->synchronized(fn () => isFree($at->lock('x')));
        });
        $fiber->start();
        array_map(fn ($guard) => $guard->release(), (array) $guards);
        until(fn () => $fiber->resume() ?? $fiber->isTerminated());
        self::assertSame([false, true], [$fiber->getReturn(), isFree($at->lock('x'))]);
    }

    public function testGuardThatIsDroppedOnTheSpotIsAnError()
    {
        self::assertThrows(\LogicException::class, 'must be kept', function () {
            $this->at->lock()->acquire();
        });
    }

    public function testFileThatIsReplacedIsALossWithTheResult()
    {
        $replace = fn () => unlink($file = $this->at->file('a.lock')) && touch($file) ? 7 : 0;
        $lock = $this->at->lock();
        $lost = self::assertThrows(LockLostException::class, 'replaced', fn () => $lock->synchronized($replace));
        self::assertSame(7, $lost->getResult());
    }
}
