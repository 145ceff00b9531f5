<?php

namespace BatonTests\Contract;

use Baton\DeadlockException;

use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\until;

/** For the classes that have wide(). */
trait Hierarchy
{
    public function testWideLockCoversTheNamesBeneathIt()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock('jy:order')->wide());
        $expected = [
            'jy:order' => false,
            'jy:order:goods:3' => false,
            'jy:order:' => false,
            'jy:orders' => true,
            'jy' => true,
        ];
        foreach ($expected as $name => $isFree) {
            self::assertSame($isFree, isFree($at->lock($name)), $name);
        }
        self::assertFalse(isFree($at->lock('jy')->wide()) || isFree($at->lock('jy:order:goods')->wide()));
    }

    public function testWideLockWaitsForNarrowHoldersAndHoldsBackNewOnes()
    {
        $at = $this->at;
        $three = $this->holder(fn () => $at->lock('order:goods:3'));
        $four = $this->holder(fn () => $at->lock('order:goods:4'));
        $batch = $this->waiter($at->lock('order')->wide(), fn () => $at->lock('order')->wide());
        $late = $this->waiter($at->lock('order:goods:5'), fn () => $at->lock('order:goods:5'));
        self::release($three);
        self::assertTrue($batch->isSilent() && $late->isSilent(0));
        self::release($four);
        self::assertSame('in', $batch->next());
        self::assertTrue($late->isSilent());
        self::release($batch);
        self::assertSame('in', $late->next());
    }

    public function testWideReaderAdmitsOnlyReaders()
    {
        $guard = $this->at->lock('order')->wide()->shared()->acquire();
        self::assertSame([true, false], [
            isFree($this->at->lock('order:1')->shared()),
            isFree($this->at->lock('order:1')),
        ]);
        self::assertRefuses(DeadlockException::class, 'upgrade', $this->at->lock('order:1'));
    }

    public function testNarrowInWideEntersAndWideInNarrowFails()
    {
        [$wide, $narrow] = [$this->at->lock('order')->wide(), $this->at->lock('order:1')];
        self::assertSame(1, $wide->synchronized(fn () => $narrow->synchronized(fn () => 1, 0)));
        $narrow->synchronized(fn () => self::assertRefuses(DeadlockException::class, 'upgrade', $wide));
    }

    public function testOwnerPassesTheWaiterThatItBlocks()
    {
        $at = $this->at;
        $guard = $at->lock('order:1')->acquire();
        $batch = $this->waiter($at->lock('order')->wide(), fn () => $at->lock('order')->wide());
        // A DatabaseMutex is in its host's queue a moment before it is in the server's.
        $at->kind === 'database' && until(fn () => !isFree($at->lock('order:2')));
        self::assertFalse(isFree($at->lock('order:2')));
        self::assertSame(1, $at->lock('order:2')->synchronized(fn () => 1, 0));
        $guard->release();
        self::assertSame('in', $batch->next());
    }

    public function testWideAndNarrowNeverOverlapUnderLoad()
    {
        $at = $this->at;
        $this->race(6, function () use ($at) {
            for ($i = 0; $i < 100; $i++) {
                $file = $at->file('count' . ( $i % 2 ));
                $lock = rand(0, 4) ? $at->lock('order:' . ( $i % 2 )) : $at->lock('order')->wide();
                $lock->synchronized(fn () => increment($file, 1));
            }
        });
        self::assertSame(['300', '300'], [
            file_get_contents($at->file('count0')),
            file_get_contents($at->file('count1')),
        ]);
    }
}
